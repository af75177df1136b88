"""The exact Kolmogorov-Smirnov distance between arms, without sorting every row."""

from functools import cache

import numpy as np

from ._study import Array
from ._threads import chunks

_SORT_BELOW = 4_000  # rows
_ROWS_PER_BIN = 16
_MOST_BINS = 8_192
_CHUNK = 40_000  # rows that stay in the cache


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
        curves = cumulative(arms, weights, np.sort(np.concatenate(arms)))
    else:
        curves = _binned(arms, weights, np.array(totals))
    curves /= np.array(totals)[:, None]
    return np.abs(curves[first] - curves[second]).max(axis=1)


@cache
def _pairs(arms: int) -> tuple[Array, Array]:
    first, second = np.triu_indices(arms, 1)
    return first, second


def cumulative(arms: list[Array], weights: list[Array | None], points: Array) -> Array:
    """Each arm's weight at or below each point."""
    curves = np.empty((len(arms), len(points)))
    for curve, arm, weight in zip(curves, arms, weights, strict=True):
        if weight is None:
            curve[:] = np.sort(arm).searchsorted(points, "right")
        else:
            order = arm.argsort()
            running = np.append(0.0, weight[order].cumsum())
            curve[:] = running[arm[order].searchsorted(points, "right")]
    return curves


def _binned(arms: list[Array], weights: list[Array | None], totals: Array) -> Array:
    """Cumulative weights at bin edges, and at every value in bins that could hold a wider gap."""
    rows = sum(map(len, arms))
    count = min(rows // _ROWS_PER_BIN, _MOST_BINS)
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
    points = np.unique(np.concatenate(values))
    masses = [None if w is None else w.take(at) for w, at in zip(weights, picked, strict=True)]
    settled = np.where(unsure, 0.0, inside).cumsum(axis=1)
    return np.hstack([edges, settled[:, bin_of(points)] + cumulative(values, masses, points)])
