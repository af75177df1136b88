"""The exact Kolmogorov-Smirnov distance between arms, without sorting every row.

    ks = max over x of |F[first](x) - F[second](x)|

Counts in bins give each distribution function `F` at the bins' edges, and bound it between them.
Only the values in bins that could hold a wider gap are sorted.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from .._core.partitions import RUN, rows_by_code, runs
from .._core.types import Floats, Indices, Mask

KS_LIMIT = 0.1  # the usual threshold, like that of the SMD
_MOST_BINS = 32_000  # so that a bin's number fits in 16 bits
_PROBE = 1_000  # values whose range the bins span

Weighted = tuple[Floats, Floats | None]  # an arm's values, and any weights


class Observed(NamedTuple):
    """A number's values, with no gaps, and the arm and any weight of each."""

    values: Floats
    arms: Indices
    weights: Floats | None
    arm_count: int

    def take(self, at: Indices) -> Observed:
        weights = None if self.weights is None else self.weights.take(at)
        return Observed(self.values.take(at), self.arms.take(at), weights, self.arm_count)

    def by_arm(self) -> list[Weighted]:
        return [
            (self.values.take(at), None if self.weights is None else self.weights.take(at))
            for at in rows_by_code(self.arms, self.arm_count)
        ]


def ks_by_sorting(arms: list[Weighted]) -> Floats:
    """The largest gap between each pair of arms' distribution functions; 0 if one is empty."""
    steps = [_steps(*arm) for arm in arms]
    return np.array([_gap(steps[i], steps[j]) for i, j in zip(*pairs(len(arms)), strict=True)])


def ks_by_bins(number: Observed) -> Floats:
    """The same, for many rows."""
    bins = Bins.spanning(number.values, len(number.values))
    counts = bins.counts(number, places := bins.places(number.values))
    unsure = unsure_bins(counts)
    return bins.distances(counts, unsure, pick(number, places, unsure))


class Bins(NamedTuple):
    """Equal steps of a number. Its far tails fall in the first and the last."""

    low: float
    high: float
    size: int

    @classmethod
    def spanning(cls, values: Floats, rows: int) -> Bins:
        """For so many rows, from any of their values."""
        probe = np.sort(values[:: len(values) // _PROBE + 1])
        low, high = probe[[len(probe) // 200, -1 - len(probe) // 200]] if len(probe) else (0, 0)
        return cls(float(low), float(high), min(10 * math.isqrt(rows) + 1, _MOST_BINS))

    def places(self, values: Floats) -> Indices:
        places, scratch = np.empty(len(values), np.uint16), np.empty(min(RUN, len(values)))
        for run in runs(len(values)):
            position = values[run].clip(self.low, self.high, out=scratch[: run.stop - run.start])
            position -= self.low
            position *= (self.size - 1) / (self.high - self.low) if self.high > self.low else 0.0
            places[run] = position
        return places

    def counts(self, number: Observed, places: Indices) -> Floats:
        """Each arm's weight in each bin."""
        counts = np.zeros(number.arm_count * self.size)
        step = np.min_scalar_type(len(counts)).type(self.size)
        for run in runs(len(places)):
            cells = number.arms[run] * step + places[run]
            np.add.at(counts, cells, 1.0 if number.weights is None else number.weights[run])
        return counts.reshape(-1, self.size)

    def distances(self, counts: Floats, unsure: Mask, picked: list[Weighted]) -> Floats:
        """From the weights in all bins, and the values in those that are `unsure`."""
        points = np.sort(np.concatenate([values for values, _ in picked]))
        settled = np.where(unsure, 0.0, counts).cumsum(axis=1)
        inner = settled[:, self.places(points)] + cumulative(picked, points)
        return _widest_gaps(np.hstack([counts.cumsum(axis=1), inner]) / _totals(counts))


def unsure_bins(counts: Floats) -> Mask:
    """Those that could hold a wider gap than their edges show."""
    upper = counts.cumsum(axis=1) / _totals(counts)
    lower, gaps = upper - counts / _totals(counts), _widest_gaps(upper)
    unsure = np.zeros(counts.shape[1], dtype=bool)
    # With many arms, only the worst pair and those that may break the promise need to be exact.
    least = gaps.clip(min(gaps.max(), KS_LIMIT))
    for one, other, gap in zip(*pairs(len(counts)), least, strict=True):
        unsure |= np.maximum(upper[one] - lower[other], upper[other] - lower[one]) > gap
    return unsure


def pick(number: Observed, places: Indices, unsure: Mask) -> list[Weighted]:
    """Each arm's values in these bins."""
    first, last = int(unsure.argmax()), len(unsure) - 1 - int(unsure[::-1].argmax())
    near = np.flatnonzero((places >= first) & (places <= last))
    return number.take(near[unsure.take(places.take(near))]).by_arm()


def _totals(counts: Floats) -> Floats:
    totals = counts.sum(axis=1, keepdims=True)
    return np.where(totals > 0, totals, np.nan)


def _widest_gaps(curves: Floats) -> Floats:
    """For each pair of rows. One row at a time, since the pairs can be a thousand."""
    each = [np.abs(curves[at + 1 :] - curve).max(axis=1) for at, curve in enumerate(curves[:-1])]
    return np.nan_to_num(np.concatenate(each))


@cache
def pairs(arms: int) -> tuple[Indices, Indices]:
    first, second = np.triu_indices(arms, 1)
    return first, second


def _steps(values: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """The sorted values, and the weight of the first none, one, two and so on of them."""
    if weights is None:
        return np.sort(values), np.arange(len(values) + 1.0)
    order = values.argsort()
    return values[order], np.append(0.0, weights[order].cumsum())


def _gap(one: tuple[Floats, Floats], other: tuple[Floats, Floats]) -> float:
    # The widest gap is just before or just after a step of either arm, so take the shorter.
    (points, own), (values, theirs) = sorted([one, other], key=lambda steps: len(steps[0]))
    if not len(points):
        return 0.0
    own, theirs = own / own[-1], theirs / theirs[-1]
    after = own[1:] - theirs[values.searchsorted(points, "right")]
    before = theirs[values.searchsorted(points)] - own[:-1]
    return max(after.max(), before.max())


def cumulative(arms: list[Weighted], points: Floats) -> Floats:
    """Each arm's weight at or below each point."""
    steps = (_steps(*arm) for arm in arms)
    return np.array([running[values.searchsorted(points, "right")] for values, running in steps])
