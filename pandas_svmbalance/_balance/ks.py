"""The exact Kolmogorov-Smirnov distance between arms, without sorting every row.

    ks = max over x of |F[first](x) - F[second](x)|

Counts in bins give each distribution function `F` at the bins' edges, and bound it between them.
Only the values in bins that could hold a wider gap are sorted.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from .._core.types import Floats, Indices, Mask

KS_LIMIT = 0.1  # the usual threshold, like that of the SMD
_SORT_BELOW = 20_000  # rows
_MOST_BINS = 32_000  # so that a bin's number fits in 16 bits
_PROBE = 256  # values of each arm, whose range the bins span

Weighted = tuple[Floats, Floats | None]  # an arm's values, and any weights


def ks_distance(arms: list[Weighted]) -> Floats:
    """The largest gap between each pair of arms' distribution functions; 0 if one is empty."""
    if (rows := sum(len(values) for values, _ in arms)) < _SORT_BELOW:
        steps = [_steps(*arm) for arm in arms]
        return np.array([_gap(steps[i], steps[j]) for i, j in zip(*pairs(len(arms)), strict=True)])
    bins = Bins.spanning([values for values, _ in arms], rows)
    places = bins.places(arms)
    counts = bins.counts(arms, places)
    unsure = unsure_bins(counts)
    return bins.distances(counts, unsure, pick(arms, places, unsure))


class Bins(NamedTuple):
    """Equal steps of a number. Its far tails fall in the first and the last."""

    low: float
    high: float
    size: int

    @classmethod
    def spanning(cls, arms: list[Floats], rows: int) -> "Bins":
        """For so many rows, from any of their values."""
        probe = np.sort(np.concatenate([x[:: len(x) // _PROBE + 1] for x in arms]))
        low, high = probe[[len(probe) // 100, -1 - len(probe) // 100]] if len(probe) else (0, 0)
        return cls(float(low), float(high), min(10 * math.isqrt(rows), _MOST_BINS))

    def places(self, arms: list[Weighted]) -> list[Indices]:
        return [self._place(values) for values, _ in arms]

    def _place(self, values: Floats) -> Indices:
        position = values.clip(self.low, self.high)
        position -= self.low
        position *= (self.size - 1) / (self.high - self.low) if self.high > self.low else 0.0
        return position.astype(np.int16)

    def counts(self, arms: list[Weighted], places: list[Indices]) -> Floats:
        """Each arm's weight in each bin."""
        each = zip(places, arms, strict=True)
        return np.array([np.bincount(at, w, self.size) for at, (_, w) in each], dtype=float)

    def distances(self, counts: Floats, unsure: Mask, picked: list[Weighted]) -> Floats:
        """From the weights in all bins, and the values in those that are `unsure`."""
        points = np.sort(np.concatenate([values for values, _ in picked]))
        settled = np.where(unsure, 0.0, counts).cumsum(axis=1)
        inner = settled[:, self._place(points)] + cumulative(picked, points)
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


def pick(arms: list[Weighted], places: list[Indices], unsure: Mask) -> list[Weighted]:
    """The values in these bins."""
    first, last = int(unsure.argmax()), len(unsure) - 1 - int(unsure[::-1].argmax())
    picked = []
    for (values, weights), bins in zip(arms, places, strict=True):
        near = np.flatnonzero((bins >= first) & (bins <= last))
        at = near[unsure.take(bins.take(near))]
        picked.append((values.take(at), None if weights is None else weights.take(at)))
    return picked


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
