"""What an estimate must know of all the rows before any fit, in a form that partitions can merge.

Means and variances are merged as by Chan, Golub and LeVeque (1983).
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from .._core.study import Study
from .._core.types import Floats, Indices


class Spread(NamedTuple):
    """Of some numbers."""

    size: int = 0
    mean: float = 0.0
    deviation: float = 0.0
    low: float = np.inf
    high: float = -np.inf
    lows: int = 0  # how many are at each end
    highs: int = 0

    @classmethod
    def of(cls, values: Floats) -> Spread:
        if not len(values):
            return cls()
        low, high = float(values.min()), float(values.max())
        ends = int(np.count_nonzero(values == low)), int(np.count_nonzero(values == high))
        if low == high:
            return cls(len(values), low, 0.0, low, high, *ends)
        deviation = (high - low) * float((values / (high - low)).std())
        return cls(len(values), float(values.mean()), deviation, low, high, *ends)

    def merged(self, other: Spread) -> Spread:
        if not (self.size and other.size):
            return self if self.size else other
        size, step = self.size + other.size, other.mean - self.mean
        first, second = math.sqrt(self.size / size), math.sqrt(other.size / size)
        deviation = math.hypot(
            first * self.deviation, second * other.deviation, first * second * step
        )
        low, high = min(self.low, other.low), max(self.high, other.high)
        ends = (self.at(end) + other.at(end) for end in (low, high))
        return Spread(size, self.mean + step * other.size / size, deviation, low, high, *ends)

    def at(self, end: float) -> int:
        """How many equal a value that none is beyond."""
        return self.lows if end == self.low else self.highs if end == self.high else 0

    def is_within(self, low: float, high: float) -> bool:
        """Whether every number is one of these two."""
        has_others = self.lows + self.highs < self.size
        return not self.size or (not has_others and {self.low, self.high} <= {low, high})


class Totals(NamedTuple):
    rows: Indices  # in each group
    outcomes: tuple[Spread, ...]  # in each group
    treatment: Spread  # of the rows that have an outcome, if it is a dose
    weight: float  # of those rows

    @classmethod
    def of(cls, study: Study, outcome: Floats, weights: Floats) -> Totals:
        seen, groups, rows = ~np.isnan(outcome), study.groups, study.group_sizes()
        # Sorted, so that the sums ignore the rows' order.
        each = [np.sort(outcome.compress(seen & (groups == at))) for at in range(len(rows))]
        doses = Spread() if study.design.arms else Spread.of(study.treatment[seen])
        return cls(rows, tuple(map(Spread.of, each)), doses, float(weights.sum()))

    def merged(self, other: Totals) -> Totals:
        return Totals(
            self.rows + other.rows,
            tuple(map(Spread.merged, self.outcomes, other.outcomes, strict=True)),
            self.treatment.merged(other.treatment),
            self.weight + other.weight,
        )

    @property
    def seen(self) -> Indices:
        """Each group's rows that have an outcome."""
        return np.array([each.size for each in self.outcomes])

    @property
    def outcome(self) -> Spread:
        return reduce(Spread.merged, self.outcomes)

    @property
    def is_binary(self) -> bool:
        return self.outcome.is_within(0, 1)

    @property
    def is_coded_one_two(self) -> bool:
        return self.outcome.is_within(1, 2) and self.outcome.high == 2
