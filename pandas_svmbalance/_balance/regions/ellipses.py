"""Regions with a curved edge: the rows within some distances of a point, in two numbers.

    distance^2 = (u + shear v)^2 + (stretch v)^2,     where (u, v) is a row less the point

A catchment area is one, and so is a normal range of two measurements. Corners follow such an edge
only roughly, so an ellipse is tried wherever two numbers are found unbalanced together.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from ..._core.types import Floats
from .region import Condition, Region, Summand
from .search import Finding, Search

_MOST_PAIRS = 2  # of numbers, in one search
_FEWEST_ROWS = 200  # on each side: fewer could not tell a curve from a corner
_CENTRES = (-1.5, -0.75, 0.0, 0.75, 1.5)  # in standard deviations: where the climb may start
_STEPS, _MOST_MOVES = (0.4, 0.2, 0.1, 0.05, 0.025, 0.012, 0.006), 6  # of each size
_FEWEST_BINS, _MOST_BINS, _FARTHEST = 64, 256, 4.0  # of the distance
_FITTED = 7.0  # the logarithm of the tries that fitting the point is like


def ellipses(search: Search, found: list[Finding]) -> list[Finding]:
    """Those that explain an imbalance better than any corner `found` in the same two numbers."""
    terms = search.grid.space.terms
    places = {term.covariate: at for at, term in enumerate(terms) if not term.binary}
    best: dict[tuple[int, ...], float] = {}
    for finding in found if search.fewest_rows >= _FEWEST_ROWS else ():
        if len(used := finding.region.covariates) == 2 and used <= places.keys():
            pair = tuple(sorted(places[covariate] for covariate in used))
            best[pair] = max(best.get(pair, 0.0), search.finding(finding.region).merit)
    curved = []
    for pair, merit in list(best.items())[:_MOST_PAIRS]:
        region = search.climber.refined(_fitted(search, *pair))
        if (finding := search.finding(region, _FITTED)).merit > merit:
            curved.append(finding)
    return curved


def _fitted(search: Search, first: int, second: int) -> Region:
    (x, y), signed, variance = search.grid.standard[[first, second]], search.signed, search.variance
    count = int(np.clip(len(x) ** 0.5, _FEWEST_BINS, _MOST_BINS))

    def best_band(shape: Floats) -> tuple[float, int, int]:
        """The largest z of the rows between two distances, and the bins at which those lie."""
        u, v = x - float(shape[0]), y - float(shape[1])
        distance = np.hypot(u + float(shape[2]) * v, float(np.exp(shape[3])) * v)
        bins = (distance * (count / _FARTHEST)).clip(max=count - 1).astype(np.intp)
        sums = (np.append(0, np.bincount(bins, w, count).cumsum()) for w in (signed, variance))
        z = np.triu(search.z(*(total - total[:, None] for total in sums)), 1).astype(np.float32)
        return float(z.max()), *divmod(int(z.argmax()), count + 1)

    shape = max((np.array([*at, 0, 0]) for at in product(_CENTRES, repeat=2)), key=best_band)
    z, low, high = best_band(shape)
    for size in (size for size in _STEPS if size > 1 / count):
        for _ in range(_MOST_MOVES):
            moved = max(shape + size * np.vstack([np.eye(4), -np.eye(4)]), key=best_band)
            if (here := best_band(moved))[0] <= z:
                break
            shape, (z, low, high) = moved, here

    # The same in the numbers' own units, with the first coefficient at 1.
    (a, a_unit), (b, b_unit) = (search.grid.scaling(at) for at in (first, second))
    one, other = (search.grid.space.terms[at].covariate for at in (first, second))
    a, b, ratio = a + shape[0] * a_unit, b + shape[1] * b_unit, a_unit / b_unit
    variable = (
        Summand(one, None, 1.0, a, (one, a)),
        Summand(other, None, (shape[2] ** 2 + np.exp(2 * shape[3])) * ratio**2, b, (other, b)),
        Summand(one, None, 2 * shape[2] * ratio, a, (other, b)),
    )
    inner, outer = (
        Condition(variable, (at * _FARTHEST / count * a_unit) ** 2) for at in (low, high)
    )
    edges = [inner] * (low > 0) + [replace(outer, holds=False)] * (high < count or not low)
    return Region(tuple(edges))
