"""The exact Kolmogorov-Smirnov distance between arms, without sorting every row."""

import math
from functools import cache

import numpy as np

from ._study import Array
from ._threads import chunks

_SORT_BELOW = 20_000  # rows
_MOST_BINS = 32_000
_CHUNK = 120_000  # rows: few enough for the cache, and enough to keep threads off the lock


def ks_distance(arms: list[Array], weights: list[Array | None], binary: bool) -> Array:
    """The largest gap between the distribution functions of each pair of arms."""
    totals = [len(arm) if w is None else w.sum() for arm, w in zip(arms, weights, strict=True)]
    first, second = _pairs(len(arms))
    if min(totals) == 0:
        # An empty arm has no distribution: compare the others.
        present = np.flatnonzero(totals)
        distance = np.zeros(len(first))
        if len(present) > 1:
            both = np.isin(first, present) & np.isin(second, present)
            some = [arms[at] for at in present], [weights[at] for at in present]
            distance[both] = ks_distance(*some, binary)
        return distance
    if binary:
        top = max(arm.max() for arm in arms)
        pairs = zip(arms, weights, strict=True)
        below = [np.count_nonzero(arm < top) if w is None else w @ (arm < top) for arm, w in pairs]
        curves = np.array(below, dtype=float)[:, None]
    elif sum(map(len, arms)) < _SORT_BELOW:
        steps = [_steps(arm, weight) for arm, weight in zip(arms, weights, strict=True)]
        return np.array([_gap(steps[i], steps[j]) for i, j in zip(first, second, strict=True)])
    else:
        curves = _binned(arms, weights, np.array(totals))
    curves /= np.array(totals)[:, None]
    return np.abs(curves[first] - curves[second]).max(axis=1)


@cache
def _pairs(arms: int) -> tuple[Array, Array]:
    first, second = np.triu_indices(arms, 1)
    return first, second


def _steps(values: Array, weights: Array | None) -> tuple[Array, Array]:
    """The sorted values, and the weight of the first none, one, two and so on of them."""
    if weights is None:
        return np.sort(values), np.arange(len(values) + 1.0)
    order = values.argsort()
    return values[order], np.append(0.0, weights[order].cumsum())


def _gap(one: tuple[Array, Array], other: tuple[Array, Array]) -> float:
    # The widest gap is just before or just after a step of either arm, so take the shorter.
    (points, own), (values, theirs) = sorted([one, other], key=lambda steps: len(steps[0]))
    own, theirs = own / own[-1], theirs / theirs[-1]
    after = own[1:] - theirs[values.searchsorted(points, "right")]
    before = theirs[values.searchsorted(points)] - own[:-1]
    return max(after.max(), before.max())


def cumulative(arms: list[Array], weights: list[Array | None], points: Array) -> Array:
    """Each arm's weight at or below each point."""
    steps = map(_steps, arms, weights)
    return np.array([running[values.searchsorted(points, "right")] for values, running in steps])


def _binned(arms: list[Array], weights: list[Array | None], totals: Array) -> Array:
    """Cumulative weights at bin edges, and at every value in bins that could hold a wider gap."""
    rows = sum(map(len, arms))
    count = min(10 * math.isqrt(rows), _MOST_BINS)
    sample = np.sort(np.concatenate([arm[:: len(arm) // 256 + 1] for arm in arms]))
    low, high = sample[len(sample) // 100], sample[-1 - len(sample) // 100]
    stretch = (count - 1) / (high - low) if high > low else 0.0

    def bin_of(values: Array) -> Array:
        position = values.clip(low, high)
        position -= low
        position *= stretch
        return position.astype(np.int16)

    bins = [np.empty(len(arm), dtype=np.int16) for arm in arms]
    inside = np.zeros((len(arms), count))
    for arm, weight, own, counts in zip(arms, weights, bins, inside, strict=True):
        for part in chunks(len(arm), _CHUNK):
            own[part] = bin_of(arm[part])
            counts += np.bincount(own[part], None if weight is None else weight[part], count)
    edges = inside.cumsum(axis=1)

    upper, lower = edges / totals[:, None], (edges - inside) / totals[:, None]
    unsure = np.zeros(count, dtype=bool)
    for one, other in zip(*_pairs(len(arms)), strict=True):
        reach = np.maximum(upper[one] - lower[other], upper[other] - lower[one])
        unsure |= reach > np.abs(upper[one] - upper[other]).max()

    first, last = int(unsure.argmax()), count - 1 - int(unsure[::-1].argmax())
    near = [np.flatnonzero((own >= first) & (own <= last)) for own in bins]
    picked = [at[unsure.take(own.take(at))] for own, at in zip(bins, near, strict=True)]
    values = [arm.take(at) for arm, at in zip(arms, picked, strict=True)]
    points = np.sort(np.concatenate(values))
    masses = [None if w is None else w.take(at) for w, at in zip(weights, picked, strict=True)]
    settled = np.where(unsure, 0.0, inside).cumsum(axis=1)
    return np.hstack([edges, settled[:, bin_of(points)] + cumulative(values, masses, points)])
