"""Find a region in which an arm has no rows, or nearly none, where chance would have put some.

A linear logit gives each row's chance `e` of being in the arm. The evidence for a region is the log
likelihood ratio of the arm's being all but absent there: the sum of `-log(1 - e)` over its rows,
less a cost for each row of the arm. It is set against the number of regions that were tried.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special
lazy from scipy.optimize import minimize  # scipy.optimize is slow to import

from ..._core.threads import parallel_map
from ..._core.types import Floats, Indices, Mask
from ..criteria import ks_limits
from .climber import HillClimber
from .region import Condition, Region, Variable, cut_between
from .search import Search, log_comparisons, main_terms

FALSE_LACKS = 0.001  # the chance of naming a region of some shape that chance alone has emptied
NEARLY_NONE = 0.02  # rows of the arm for each other row, such as coding errors leave
# Where the logit expects no rows of the arm, their absence is no surprise, but it is still a lack.
_LEAST_EVIDENCE = 0.1  # for each row
_FITTED_SLOPE = 3.0  # the evidence that one freely fitted slope can find in noise, with room
_DEPLETED = 0.7  # the part of its expected rows under which a corner may hide an empty one
_HINT = 3.0  # the z of a tail from which its direction is worth fitting
_HINT_PER_SLOPE = 1.2  # what each slope that was free to turn adds to that z, squared
_STARTS, _CLIMBS = 24, 8  # directions tried, and steps from each
_SORTING = 4  # the cost of a value that is sorted, against one that is only read
_TAIL_ROWS = 3_000  # the outermost rows, on which an edge is fitted


class Candidate(NamedTuple):
    region: Region
    evidence: float
    needed: float


class EmptyRegionSearch:
    """The search for one arm's absence. `in_arm` marks its rows in the grid."""

    def __init__(self, search: Search, in_arm: Mask, chance: Floats, sign: int) -> None:
        self.search, self.grid, self.in_arm, self.sign = search, search.grid, in_arm, sign
        least = min(_LEAST_EVIDENCE, -math.log1p(-in_arm.mean()))
        self.chance = chance
        self.surprise = -np.log1p(-chance.clip(max=0.999))
        self.gain = np.maximum(self.surprise, least)
        self.evidence = np.where(in_arm, math.log(NEARLY_NONE), self.gain)
        self.climber = HillClimber(self.grid, self.evidence, self.gain, lambda total, _: total)

    def needed(self, log_tries: float) -> float:
        return log_tries + math.log(len(self.grid.space.contrasts) / FALSE_LACKS)

    def is_surprising(self, candidate: Candidate) -> bool:
        """Whether the evidence suffices with the logit's own chances alone."""
        lent = (self.gain - self.surprise) @ (self.grid.mask(candidate.region) & ~self.in_arm)
        return bool(candidate.evidence - lent > candidate.needed)

    def candidates(self, seeds: list[Region], slopes: Floats) -> list[Candidate]:
        """Regions on one number, on a few covariates, and past a cut on a sum; the best first."""
        tried = [*self._corners(seeds), *self._half_spaces(slopes)]
        found = [Candidate(r, self.climber.value(r), self.needed(tries)) for r, tries in tried]
        found += self._on_one_number()
        return sorted(found, key=lambda c: c.needed - c.evidence)

    def _on_one_number(self) -> Iterator[Candidate]:
        """Each number's two ends, and the fullest gap between the arm's values."""
        space = self.grid.space
        tries = math.log(2 * len(space.variables))
        members = np.flatnonzero(self.in_arm), np.flatnonzero(~self.in_arm)
        ks_limit = ks_limits(np.array([list(map(len, members))]))[0, 0]
        numbers = [variable for variable in space.variables if variable[0].level is None]

        def ranked(variable: Variable) -> tuple[Floats, Floats, Indices]:
            own, others = (np.sort(self.grid.values(variable).take(rows)) for rows in members)
            # The other rows in the gap below each of the arm's values, and in that above the last.
            return own, others, np.append(others.searchsorted(own), len(others))

        each = parallel_map(ranked, numbers, len(numbers) * len(self.grid) * _SORTING)
        for variable, (own, others, stops) in zip(numbers, each, strict=True):
            starts, is_tied = np.append(0, stops[:-1]), others.take(stops[:-1], mode="clip") == own
            starts[1:][is_tied] = others.searchsorted(own[is_tied], "right")
            fullest, lowest = int((stops - starts).argmax()), int((own == -np.inf).sum())
            for gap in {fullest, lowest, len(own)}:
                if stops[gap] - starts[gap] < 2:
                    continue
                edges = []
                if gap > 0:
                    edges.append(
                        Condition(variable, cut_between(own[gap - 1], others[starts[gap]]))
                    )
                if gap < len(own):
                    cut = cut_between(others[stops[gap] - 1], own[gap])
                    edges.append(Condition(variable, cut, holds=False))
                comparisons = (
                    1 if gap in (lowest, len(own)) else 1 + np.count_nonzero(own[1:] > own[:-1])
                )
                region, needed = Region(tuple(edges)), self.needed(tries + math.log(comparisons))
                # However the logit explains it, no subset could keep the promise with so many.
                if comparisons == 1 and stops[gap] - starts[gap] > ks_limit * len(others):
                    needed = 0.0
                yield Candidate(region, self.climber.value(region), needed)

    def _corners(self, seeds: list[Region]) -> Iterator[tuple[Region, float]]:
        for seed in seeds:
            z = self.sign * self.search.finding(seed).z
            if z < 0 and (seed.parity or len(seed.conditions) == 1):
                first, *rest = seed.conditions
                seed, z = Region((first.opposite(), *rest), seed.parity), -z
            if z < _HINT or any(len(condition.variable) > 1 for condition in seed.conditions):
                continue
            inside = self.grid.mask(seed)
            if (inside & self.in_arm).sum() > _DEPLETED * (self.chance @ inside):
                continue
            region = self.search.climber.refined(seed)
            while True:
                sharp = self.climber.refined(region)
                yield sharp, log_comparisons(self.grid, len(region.conditions))
                if region.parity or len(region.conditions) == 3:
                    break
                region = self.climber.extended(region)

    def _half_spaces(self, slopes: Floats) -> Iterator[tuple[Region, float]]:
        """The logit's own tail, and the tail in which it errs the most."""
        z, signed = self.grid.standard, self.sign * self.search.signed
        if len(z) < 2 or not slopes.any():
            return
        yield from self._tail(slopes, len(z))
        starts = [slopes / np.linalg.norm(slopes), *self._outward(signed)]
        hint, start = max(((self._tail_z(s, signed), s) for s in starts), key=lambda pair: pair[0])
        if hint**2 < _HINT**2 + _HINT_PER_SLOPE * len(z):
            return
        fitted = self._fit_edge(start, np.ones(len(z), dtype=bool))
        yield from self._tail(fitted, len(z))
        if 1 < (used := main_terms(fitted)).sum() < len(z):
            yield from self._tail(self._fit_edge(fitted * used, used), int(used.sum()))

    def _outward(self, signed: Floats) -> Floats:
        """A few directions in which the outermost rows are mostly not of the arm.

        Each starts at one such row, and climbs the sum of `signed` under an exponential tilt.
        """
        z = self.grid.standard
        far = np.argsort(-np.einsum("ij,ij->j", z, z))[: min(len(self.grid) // 2, _TAIL_ROWS)]
        z, signed = z[:, far], signed[far].astype(np.float32)
        directions = z[:, signed > 0][:, :_STARTS].T.copy()
        for _ in range(_CLIMBS):
            directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-9
            tilt = np.exp(np.minimum(2 * directions @ z, 5.5))
            pull = (tilt * signed) @ z.T
            directions += 0.5 * pull / (np.linalg.norm(pull, axis=1, keepdims=True) + 1e-9)
        strength = tilt @ signed / np.sqrt(tilt**2 @ signed**2 + 1e-9)
        best = directions[np.argsort(-strength, kind="stable")[:2]].astype(float)
        return best / (np.linalg.norm(best, axis=1, keepdims=True) + 1e-9)

    def _tail(self, slopes: Floats, free: int) -> Iterator[tuple[Region, float]]:
        variable: Variable = self.grid.index(slopes)
        if len(variable) > 1:
            rises = bool(slopes[np.abs(slopes.astype(np.float32)).argmax()] > 0)
            region = self.climber.refined(Region((Condition(variable, holds=rises),)))
            choices = math.log(math.comb(len(slopes), free))
            yield region, log_comparisons(self.grid, 1) + choices + _FITTED_SLOPE * (free - 1)

    def _tail_z(self, slopes: Floats, signed: Floats) -> float:
        index = slopes.astype(np.float32) @ self.grid.standard
        top = np.flatnonzero(index > np.quantile(index[:: len(index) // 2_000 + 1], 0.7))
        top = top[np.argsort(-index[top])]
        z = signed[top].cumsum() / np.sqrt(self.search.variance[top].cumsum() + 1)
        return float(z.max(initial=0))

    def _fit_edge(self, slopes: Floats, used: Mask) -> Floats:
        """Maximise the evidence for a half-space whose edge is soft at first, then sharper."""
        z, slopes = self.grid.standard[used], slopes[used] / np.linalg.norm(slopes[used])
        index = slopes @ z
        order = np.argsort(-index)
        excess = (self.sign * self.search.signed)[order].cumsum()
        inside = 1 + int(np.argmax(excess / np.sqrt(self.search.variance[order].cumsum() + 1)))
        edge = np.append(slopes, -index[order[inside - 1]])
        rows = order[: max(6 * inside, len(order) // 5)]
        rows = rows[:: len(rows) // _TAIL_ROWS + 1]
        x, ratio = np.vstack([z[:, rows], np.ones(len(rows))]), np.expm1(self.evidence[rows])

        def loss(edge: Floats, sharpness: float) -> tuple[float, Floats]:
            length = np.linalg.norm(edge[:-1])
            distance = edge @ x / length
            soft = special.expit(sharpness * distance)
            pull = ratio * soft * (1 - soft) / (1 + ratio * soft) * (sharpness / length)
            gradient = x @ pull
            gradient[:-1] -= (pull @ distance) * edge[:-1] / length
            return -float(np.log1p(ratio * soft).sum()), -gradient

        for sharpness in (3.0, 10.0, 30.0, 100.0):
            options = {"maxiter": 20, "ftol": 1e-4}
            edge = minimize(loss, edge, (sharpness,), "L-BFGS-B", jac=True, options=options).x
        fitted = np.zeros(len(used))
        fitted[used] = edge[:-1]
        return fitted
