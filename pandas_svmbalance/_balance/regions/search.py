"""Find regions in which a signed sum over the rows is further from zero than chance allows.

Each row has a `signed` value and its `variance` in an experiment. With their sums `D` and `V` in a
region, and `T` the variance of all rows,

    z = D / sqrt(V (1 - V / T))

With the grid's indicators `C`, the matrix `C diag(signed) C'` holds `D` for every corner of two
splits at once. The best few are extended to three conditions, and their edges are then moved to the
best values. The limit on `z` is Bonferroni's, for the number of regions of that shape.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import starmap
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from ..._core.partitions import partition
from ..._core.types import Floats, Indices, Mask, Numbers
from .climber import HillClimber, turnable_slopes
from .grid import Grid
from .region import Region

FALSE_ALARMS = 0.01  # the share of experiments in which any region may pass its limit
_SHAPES = 5  # one to three conditions, sets of values, and surfaces: each has a part of that share
_REFINING = 2  # moving an edge is like trying this many times as many cuts
_TURNING = 1.5  # the logarithm of the tries that improving one slope is like
_MAIN_TERM = 0.3  # of the largest slope: smaller ones are mostly noise
_SEEDS = 8  # the best corners, whose edges are then moved
_EXTENDED = 3.0  # the z from which a corner is tried with a third condition
ONCE_REAL = 1.0  # further lenience beside a clear finding, since such patterns seldom come alone
_ROWS_TO_SPARE = 2_500  # on each side, for that
_HESSIAN_RIDGE = 0.2  # keeps correlated covariates from giving a wild direction
_PROMISING = 1.2  # how far under its limit a region's z may be before its edges are moved
_MOST_TRIPLE_WORK, _MOST_IN_TRIPLES = 2e9, 64  # rows times variables cubed; variables


class Finding(NamedTuple):
    region: Region
    z: float
    limit: float

    @property
    def merit(self) -> float:
        return abs(self.z) ** 2 - self.limit**2


def log_comparisons(grid: Grid, conditions: int) -> float:
    """The logarithm of how many regions with so many conditions a search can choose from."""
    each = 2 * _REFINING * max(len(grid.splits), 1)
    return conditions * math.log(each) - math.lgamma(conditions + 1)


def main_terms(slopes: Floats) -> Mask:
    """Which slopes are large beside the largest. Most rules use a few covariates, and are far
    better estimated without the others."""
    return np.abs(slopes) > _MAIN_TERM * np.abs(slopes).max()


class Search:
    """A search of one grid. A sum counts only as far as it exceeds `slack`."""

    def __init__(self, grid: Grid, signed: Floats, variance: Floats, slack: float = 0.0) -> None:
        self.grid, self.variance, self.slack = grid, variance, slack
        self.total = max(float(variance.sum()), 1e-300)
        self.signed = signed - variance * (signed.sum() / self.total)

    @property
    def fewest_rows(self) -> int:
        """Those of the smaller side."""
        return int(min((self.signed > 0).sum(), (self.signed < 0).sum()))

    def z(self, signed: Numbers, variance: Numbers) -> Floats:
        spread_of_sum = np.maximum(variance * (1 - variance / self.total), 1e-5 * self.total)
        return np.maximum(np.abs(signed) - self.slack, 0) / np.sqrt(spread_of_sum)

    def limit(self, log_tries: float) -> float:
        tries = log_tries + math.log(2 * _SHAPES * len(self.grid.space.contrasts) / FALSE_ALARMS)
        return -float(special.ndtri_exp(-tries))

    def finding(self, region: Region, fitted: float = 0.0) -> Finding:
        """`fitted` adds to the logarithm of the regions that were tried."""
        inside = self.grid.mask(region)
        signed = self.signed @ inside
        z = math.copysign(self.z(signed, self.variance @ inside), signed)
        tries = log_comparisons(self.grid, len(region.conditions)) + fitted
        tries += _TURNING * turnable_slopes(region)
        return Finding(region, z, self.limit(tries))

    @property
    def climber(self) -> HillClimber:
        """Not cached: it refers back to the search, and that cycle would keep the grid alive."""
        return HillClimber(self.grid, self.signed, self.variance, self.z)

    def seeds(self) -> list[Region]:
        """The most promising regions whose edges are on the grid."""
        if not self.grid.splits:
            return []
        return [*self._pairs(), *self._triples()]

    def run(self, seeds: list[Region], lenience: float = 0.0) -> list[Finding]:
        """The regions whose z is within `lenience` of its limit or past it, strongest first."""
        starts, climber = [], self.climber
        for seed in seeds:
            tried = [self.finding(seed)]
            if len(seed.conditions) == 2 and not seed.parity and abs(tried[0].z) > _EXTENDED:
                tried.append(self.finding(climber.extended(seed)))
            starts.append(max(tried, key=lambda found: found.merit))
        if lenience and self.fewest_rows > _ROWS_TO_SPARE and any(s.merit > 0 for s in starts):
            lenience += ONCE_REAL
        starts.sort(key=lambda start: -start.merit)
        candidates = [
            climber.refined(region)
            for region, z, limit in starts
            if abs(z) > limit - lenience - _PROMISING
        ]
        for at in [at for at, region in enumerate(candidates) if turnable_slopes(region)][:2]:
            candidates[at] = climber.turned(candidates[at])
        found: list[Finding] = []
        left = self
        while candidates:
            best = max(map(left.finding, candidates), key=lambda finding: finding.merit)
            if abs(best.z) <= best.limit - lenience:
                break
            found.append(best)
            candidates.remove(best.region)
            left = left._without(best.region)
        return found

    def add_hessian_directions(self) -> None:
        """Search the directions too along which the signed values curve beyond chance.

        These are Li's (1992) principal Hessian directions, cut down to their main terms. They show
        patterns that lie across the axes, such as a band in the difference of two covariates.
        """
        z = self.grid.standard
        if len(z) < 2:
            return
        covariance = (z @ z.T / z.shape[1]).astype(float) + _HESSIAN_RIDGE * np.eye(len(z))
        curvature = (z * self.signed.astype(np.float32)) @ z.T / math.sqrt(self.total)
        values, vectors = linalg.eigh(curvature.astype(float), covariance)
        for at in {0, len(z) - 1}:
            if abs(values[at]) > 2 * math.sqrt(len(z)) + 1:  # the edge of a noise matrix's spectrum
                used = np.flatnonzero(main_terms(vectors[:, at]))
                among, slopes = np.ix_(used, used), np.zeros(len(z))
                main = linalg.eigh(curvature[among], covariance[among])[1][:, -1 if at else 0]
                slopes[used] = main
                self.grid.add_index(slopes)

    def without_fitted_trend(self, slopes: Floats) -> Search:
        """Take out the trend along an index, if it is no more than fitting the slopes explains.

        An index that was fitted to the treatment has a trend in an experiment too.
        """
        index = slopes.astype(np.float32) @ self.grid.standard
        pull = self.variance * (index - self.variance @ index / self.total)
        trend, spread_of_trend = self.signed @ index, max(float(pull @ index), 1e-300)
        if trend**2 / spread_of_trend > special.chdtri(len(slopes), FALSE_ALARMS / _SHAPES):
            return self
        signed = self.signed - pull * (trend / spread_of_trend)
        return Search(self.grid, signed, self.variance, self.slack)

    def _without(self, region: Region) -> Search:
        """The search for what this region does not explain."""
        inside = self.grid.mask(region).astype(np.intp)
        means = np.bincount(inside, self.signed) / (np.bincount(inside, self.variance) + 1e-300)
        return Search(
            self.grid, self.signed - self.variance * means[inside], self.variance, self.slack
        )

    @cached_property
    def crossed(self) -> Floats:
        """Both sums for each pair of splits. Approximate variances halve the work."""
        masks, sums = self.grid.masks, np.zeros((2, *[len(self.grid.splits)] * 2))
        for sign in (1, -1):
            rows = np.flatnonzero(sign * self.signed > 0)
            size = np.abs(self.signed[rows])
            unit = size.mean() if len(rows) else 1.0
            roots = np.sqrt(size / unit).astype(np.float32)

            def gram(run: slice, rows: Indices = rows, roots: Floats = roots) -> list[Floats]:
                block = masks.take(rows[run], axis=1) * roots[run]
                return [block @ block.T]

            (found,) = partition(len(rows), len(masks)).sum(gram)
            factors = np.array([sign * unit, self.variance[rows].sum() / max(len(rows), 1)])
            sums += np.multiply.outer(factors, found)
        return sums

    def _pairs(self) -> Iterator[Region]:
        splits, both = self.grid.splits, self.crossed
        one = np.diagonal(both, axis1=1, axis2=2)[:, :, None]
        other, whole = one.transpose(0, 2, 1), np.array([0.0, self.total])[:, None, None]
        singles = self.z(*one[:, :, 0])
        for at in best_distinct(singles, lambda at: splits[at].variable, _SEEDS // 2):
            above = self.variance @ self.grid.masks[at] < self.total / 2
            yield Region((replace(splits[at], holds=bool(above)),))
        # Both above; the first above; neither above; and just one of them above.
        cells = both, one - both, whole - one - other + both, one + other - 2 * both
        z = np.array([self.z(*cell) for cell in cells])
        z[:, np.arange(len(splits)), np.arange(len(splits))] = 0
        # A corner is no news where one of its sides is as unbalanced alone.
        z[z <= np.maximum.outer(singles, singles)] = 0

        def variables(at: int) -> frozenset:
            return frozenset(splits[i].variable for i in np.unravel_index(at, z.shape)[1:])

        for at in best_distinct(z.ravel(), variables, _SEEDS):
            cell, i, j = map(int, np.unravel_index(at, z.shape))
            first = replace(splits[i], holds=cell != 2)
            second = replace(splits[j], holds=cell in (0, 3))
            yield Region((first, second), parity=cell == 3)

    def _triples(self) -> Iterator[Region]:
        """The best product of three median splits, of which no pair need show anything."""
        splits = self.grid.splits
        firsts = [
            at for at, s in enumerate(splits) if not at or s.variable != splits[at - 1].variable
        ]
        affordable = round((_MOST_TRIPLE_WORK / len(self.grid)) ** (1 / 3))
        firsts = firsts[: min(affordable, _MOST_IN_TRIPLES)]
        masks, scaled = self.grid.masks, (self.signed / math.sqrt(self.total)).astype(np.float32)

        def products(run: slice) -> list[Floats]:
            """For each split, the sums with each earlier one and each later one."""
            signs = masks[firsts, run] * np.float32(2) - 1
            weighted, each = signs * scaled[run], range(1, len(firsts) - 1)
            return [(signs[:j] * weighted[j]) @ signs[j + 1 :].T for j in each]

        def best(j: int, sums: Floats) -> tuple[float, int, int, int]:
            i, k = divmod(int(np.abs(sums).argmax()), sums.shape[1])
            return abs(sums[i, k]), i, j, j + 1 + k

        sums = partition(len(scaled), len(firsts) ** 2).sum(products)
        for size, *chosen in sorted(starmap(best, enumerate(sums, 1)), reverse=True)[:2]:
            if size > 0:
                yield Region(tuple(splits[firsts[at]] for at in chosen), parity=True)


def best_distinct(z: Floats, kind: Callable[[int], Hashable], most: int) -> list[int]:
    """The positions of the largest positive values, with no two of a kind."""
    z = z.astype(np.float32)
    count = min(40 * most, len(z))
    top = np.flatnonzero((z >= np.partition(z, -count)[-count]) & (z > 0))
    firsts: dict[Hashable, int] = {}
    for at in top[np.argsort(-z[top], kind="stable")][:count].tolist():
        firsts.setdefault(kind(at), at)
        if len(firsts) == most:
            break
    return list(firsts.values())
