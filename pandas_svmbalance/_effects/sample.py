"""One outcome on the kept rows, with everything that an estimate needs.

In memory, a sample holds every row and is its own one partition. Otherwise it holds only the rows
of any `subsample`, and its `parts` have them all. So whatever concerns all rows comes from `totals`
or from a pass over `partitions`, but for clusters, strata and follow-up, which are only in memory.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._core.partitions import Partitions, local
from .._core.study import Study
from .._core.types import Floats, Indices, Mask, Values
from .._features.encoding import indicators
from .._matching.result import OutsideFacts
from .assignment import Assignment
from .order import first_of_each, quotas
from .totals import Spread, Totals


class Tally(NamedTuple):
    """The events behind an outcome that is made of pseudo-observations."""

    events: Floats  # of each row
    top: float | None  # an arm's mean lies between zero and this; None if it has no bounds


@dataclass(frozen=True)
class Sample:
    study: Study
    outcome: Floats  # NaN where missing
    order: Indices  # of the rows, whatever the frame's sorting
    target: Floats  # each row's share of the population that the estimand names
    clusters: Indices | None = None
    # How much of the variation in these rows' make-up is error. It is below one where they were
    # balanced to a larger table, and zero where the effect in these very rows is wanted.
    target_spread: float = 1.0
    stratum_weights: Floats | None = None  # a further factor on each row's weight
    assignment: Assignment | None = None
    flattening: Floats | None = None  # and another
    outside: OutsideFacts | None = None  # an outside population whose make-up is uncertain
    time: Floats | None = None  # each row's follow-up
    tally: Tally | None = None
    corrects_leverage: bool = True  # in its robust errors
    rare_means: Floats | None = None  # the target's, if it is more than these rows
    parts: Partitions[Sample] | None = None
    given_totals: Totals | None = None  # those of all the rows, if they are known already

    @property
    def partitions(self) -> Partitions[Sample]:
        return local([self]) if self.parts is None else self.parts

    @property
    def rare_sums(self) -> Floats | None:
        """The slopes of the sums that stand for any rare indicators."""
        rare = self.assignment and self.assignment.rare
        return rare.slopes if rare else None

    def _changed(self, change: Callable[[Sample], Sample]) -> Sample:
        """With the same change to the rows that it holds and to every partition."""
        return replace(change(self), parts=None if self.parts is None else self.parts.map(change))

    @cached_property
    def totals(self) -> Totals:
        return self.given_totals or Totals.of(self.study, self.outcome, self._unscaled)

    @cached_property
    def outcomes(self) -> Spread:
        """Of all the groups together."""
        return self.totals.outcome

    def without_outcomes(self, hidden: Callable[[Study], Mask]) -> Sample:
        def hide(part: Sample) -> Sample:
            outcome = np.where(hidden(part.study), np.nan, part.outcome)
            return replace(part, outcome=outcome, given_totals=None)

        rest = self._changed(hide)
        totals = rest.partitions.map(lambda part: part.totals).reduce(Totals.merged)
        return rest._changed(lambda part: replace(part, given_totals=totals))

    @cached_property
    def seen(self) -> Mask:
        return ~np.isnan(self.outcome)

    @cached_property
    def shares_clusters(self) -> bool:
        """Whether any two rows are in one cluster."""
        return self.clusters is not None and bool(np.bincount(self.clusters).max() > 1)

    @cached_property
    def _unflattened(self) -> Floats:
        weights = self.seen * self.study.mass
        return weights if self.stratum_weights is None else weights * self.stratum_weights

    @property
    def _unscaled(self) -> Floats:
        return self._unflattened if self.flattening is None else self._unflattened * self.flattening

    @cached_property
    def weights(self) -> Floats:
        """Each row's weight in a fit: zero with no outcome, and one on average otherwise."""
        return self._unscaled / (self.totals.weight / self.outcomes.size)

    def flattened(self, power: float) -> Sample:
        """The sample with any balancing weights raised to this power in a fit."""
        if self.study.balancing is None:
            return self

        def factors(part: Sample) -> tuple[Floats, Indices]:
            """Each arm keeps its weight, in every stratum if the strata are weighted."""
            study, cells = part.study, part.study.groups
            assert study.balancing is not None
            if part.stratum_weights is not None:
                cells = cells + study.strata * arms
            return study.balancing ** (power - 1), cells

        def sums(part: Sample) -> list[Values]:
            factor, cells = factors(part)
            return [np.bincount(cells, part._unflattened * each, arms) for each in (1.0, factor)]

        def flatten(part: Sample) -> Sample:
            factor, cells = factors(part)
            flattening = factor * (had / np.maximum(has, 1e-300))[cells]
            return replace(part, flattening=flattening, given_totals=totals)

        arms = len(self.totals.rows)
        had, has = self.partitions.sum(sums)
        totals = self.totals._replace(weight=float(had.sum()))
        return self._changed(flatten)

    @property
    def two_values(self) -> tuple[float, float] | None:
        """The values of a yes/no outcome, however it is coded."""
        ends = self.outcomes.low, self.outcomes.high
        return ends if self.outcomes.is_within(*ends) else None

    @property
    def limits(self) -> tuple[float, float] | None:
        """Those of any mean of the outcome, if it has them."""
        if self.tally is None:
            return self.two_values
        return None if self.tally.top is None else (0.0, self.tally.top)

    @property
    def events(self) -> Values | None:
        """Each group's count of events, if the outcome is yes/no or comes from follow-up."""
        if self.tally is not None:
            arms = len(self.totals.rows)
            return np.bincount(self.study.groups, self.tally.events * self.seen, arms)
        ones = np.array([each.at(1) for each in self.totals.outcomes], dtype=float)
        return ones if self.totals.is_binary else None

    @cached_property
    def scaled(self) -> tuple[Floats, float, float]:
        """The standardised outcome, zero where missing, with its mean and SD."""
        centre, scale = self.outcomes.mean, self.outcomes.deviation or 1.0
        return np.where(self.seen, (self.outcome - centre) / scale, 0.0), centre, scale

    def deviation(self, values: Floats) -> float:
        weights = self._unflattened[self.seen]
        return float(np.sqrt(np.cov(values[self.seen], aweights=weights)))

    def design_effect(self, rows: Indices, scores: Floats) -> float:
        """How much the weights and clusters of these rows inflate a slope's variance (Kish, 1965).

        `scores` has a row for each variable: its values, times the residuals. Balancing weights do
        not count, since a row that they make light still shows the outcome's shape.
        """
        balancing = self.study.balancing
        weights = self.study.mass[rows] / (1.0 if balancing is None else balancing[rows])
        effect = float(np.mean((weights / weights.mean()) ** 2))
        if self.clusters is not None and len(scores):
            units = np.unique(self.clusters[rows], return_inverse=True)[1]
            sums = scores @ indicators(units, int(units.max()) + 1)
            ratios = (sums**2).sum(axis=1) / ((scores**2).sum(axis=1) + 1e-300)
            effect *= float(np.clip(ratios.mean(), 1, len(rows) / (units.max() + 1)))
        return effect

    def subsample(self, most: int | None = None) -> Indices:
        """Up to `most` rows that have an outcome, in a fixed order, sparing the small arms.

        By default, and at most, they are as many as any sample holds.
        """
        rows = self.order[self.seen[self.order]]
        if np.array_equal(counts := quotas(self.totals.seen, most), self.totals.seen):
            return rows
        return rows[first_of_each(self.study.groups[rows], counts)]
