"""The kinds of feature block.

Each has a `kind`, a `scale` that gives each feature its natural size, and a method `fill`, which
writes the features of the rows `at`, whose linear features are given. No block holds any rows.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from .._core.partitions import take
from .._core.types import Floats, Indices, Rows
from .encoding import single
from .rows import RowVariable, SortedRows

_FARTHEST_FACTOR = 3.0  # in standard deviations, so that no product is dominated by one row
FARTHEST_SCORE = 5.0  # likewise for its square


@dataclass(frozen=True, eq=False)
class Ramps:
    """Each rises between two values of a variable. Together they balance its distribution."""

    kind: str
    variables: RowVariable  # a row each
    source: Indices  # each ramp's variable
    knots: Floats  # where each starts, and where it ends

    @classmethod
    def of(cls, kind: str, variables: RowVariable, edges: dict[int, Floats]) -> Ramps:
        source, knots = [], []
        for row, values in edges.items():
            if len(values := np.unique(values).astype(float)) < 2:
                continue
            # A steep ramp past each end counts the rows that lie outside the target's range.
            below, above = np.diff(values)[[0, -1]] / 8
            ends = single(np.array([values[0] - below, *values, values[-1] + above]))
            steps = [(low, high) for low, high in pairwise(ends) if high - low > 1e-20]
            source += [row] * len(steps)
            knots += steps
        table = np.array(knots, dtype=np.float32).reshape(-1, 2).T.copy()[:, :, None]
        return cls(kind, variables, np.array(source, dtype=np.intp), table)

    @cached_property
    def scale(self) -> Floats:
        return 1 / np.diff(self.knots[:, :, 0].astype(float), axis=0)[0]

    @cached_property
    def _alike(self) -> list[tuple[slice, slice]]:
        """Runs of variables with equally many ramps, which one call can fill, and their ramps."""
        variables, starts, counts = np.unique(self.source, return_index=True, return_counts=True)
        breaks = 1 + np.flatnonzero((np.diff(counts) != 0) | (np.diff(variables) != 1))
        return [
            (
                slice(variables[a], variables[a] + b - a),
                slice(starts[a], starts[a] + counts[a:b].sum()),
            )
            for a, b in pairwise([0, *breaks, len(counts)])
        ]

    def fill(self, out: Floats, linear: Floats, rows: SortedRows, at: Rows) -> None:
        values = take(rows.derived(self.variables), at)
        for variables, run in self._alike:
            count = variables.stop - variables.start
            shape = count, (run.stop - run.start) // count
            own = out[run].reshape(*shape, out.shape[1])
            values[variables, None].clip(*self.knots[:, run].reshape(2, *shape, 1), out=own)
        if self.kind == "score":
            # A tail's slope can be huge, and times an offset it would swamp every row's margin.
            out -= np.float32(0).clip(*self.knots)


@dataclass(frozen=True, eq=False)
class Tails:
    """The square of the standardised score above its mean, and that below.

    They are straight between the knots of the score's ramps. A thin tail gives them a huge
    coefficient, and a curve that the ramps cannot offset would put ripples in every row's share.
    """

    score: RowVariable  # as a matrix of one row
    mean: float
    deviation: float
    knots: Floats
    kind: str = "score"

    @cached_property
    def scale(self) -> Floats:
        return np.ones(2)

    def standard(self, rows: SortedRows, at: Rows = slice(None)) -> Floats:
        unit = (take(rows.derived(self.score)[0], at) - self.mean) / self.deviation
        return unit.clip(-FARTHEST_SCORE, FARTHEST_SCORE)

    def fill(self, out: Floats, linear: Floats, rows: SortedRows, at: Rows) -> None:
        unit, (starts, ends, slopes, level) = self.standard(rows, at), self._chords
        np.maximum(_one_sided_squares(unit), slopes @ unit.clip(starts, ends) + level, out=out)

    @cached_property
    def _chords(self) -> list[Floats]:
        """The straight parts as a sum of ramps, which is quicker than `np.interp`."""
        knots = (self.knots.astype(float) - self.mean) / self.deviation
        heights = _one_sided_squares(knots)
        slopes = np.diff(heights) / np.diff(knots)
        level = heights[:, :1] - slopes @ knots[:-1, None]
        return [x.astype(np.float32) for x in (knots[:-1, None], knots[1:, None], slopes, level)]


def _one_sided_squares(values: Floats) -> Floats:
    return np.array([np.maximum(values, 0), np.minimum(values, 0)]) ** 2


@dataclass(frozen=True, eq=False)
class Pairs:
    """Products of two standardised covariates, for interactions."""

    factors: Indices  # positions among the linear features
    centre: Floats
    unit: Floats
    partners: list[tuple[int, slice]]  # a factor, and the run of factors that it multiplies
    kind: str = "pairs"

    @cached_property
    def scale(self) -> Floats:
        return np.ones(sum(run.stop - run.start for _, run in self.partners))

    @cached_property
    def places(self) -> tuple[Indices, Indices]:
        """Each product's two factors."""
        each = [(first, at) for first, run in self.partners for at in range(run.start, run.stop)]
        first, second = np.array(each).T
        return first, second

    def standard(self, linear: Floats, out: Floats | None = None) -> Floats:
        z = linear.take(self.factors, axis=0, out=out, mode="wrap")  # that mode needs no buffer
        z -= self.centre
        z *= self.unit
        return z.clip(-_FARTHEST_FACTOR, _FARTHEST_FACTOR, out=z)

    def fill(self, out: Floats, linear: Floats, rows: SortedRows, at: Rows) -> None:
        z, start = self.standard(linear), 0
        for first, run in self.partners:
            np.multiply(z[run], z[first], out=out[start : (start := start + run.stop - run.start)])


@dataclass(frozen=True, eq=False)
class Tensor:
    """Each ramp of one linear feature times each of another's: any smooth surface in the two."""

    factors: tuple[int, int]
    knots: tuple[Floats, Floats]
    kind: str = "surfaces"

    @property
    def scale(self) -> Floats:
        return np.ones(len(self.knots[0]) * len(self.knots[1]))

    def fill(self, out: Floats, linear: Floats, rows: SortedRows, at: Rows) -> None:
        def ramps(factor: int, knots: Floats) -> Floats:
            rising = ((linear[factor] - knots[:-1, None]) / np.diff(knots)[:, None]).clip(0, 1)
            return np.vstack([linear[0], rising - np.float32(0.5)])

        first, second = map(ramps, self.factors, self.knots, strict=True)
        out[:] = (first[:, None] * second).reshape(len(out), -1)


@dataclass(frozen=True, eq=False)
class Stored:
    """Features that are worked out once, for every row."""

    kind: str
    values: RowVariable
    count: int

    @property
    def scale(self) -> Floats:
        return np.ones(self.count)

    def fill(self, out: Floats, linear: Floats, rows: SortedRows, at: Rows) -> None:
        out[:] = take(rows.derived(self.values), at)


FeatureBlock = Ramps | Tails | Pairs | Tensor | Stored
