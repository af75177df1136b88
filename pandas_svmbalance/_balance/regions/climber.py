"""Hill climbing from a region: better edges, better slopes, or a further condition.

It maximises `objective(first @ inside, second @ inside)`. Cumulative sums in a variable's order
give that for every place of one edge at once, as a regression tree finds its split.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from ..._core.types import Floats
from .grid import Grid
from .region import Region, Variable, cut_between

_TURNS, _MOST_TURNED = (0.3, 0.15, 0.07, 0.03), 4  # relative changes of a slope; terms of a sum

Objective = Callable[[Floats, Floats], Floats]  # of the two sums in a region, or in each of many


@dataclass(frozen=True)
class HillClimber:
    """Improves a region, for an objective of its two sums."""

    grid: Grid
    first: Floats
    second: Floats
    objective: Objective

    @cached_property
    def _both(self) -> Floats:
        return np.column_stack([self.first, self.second]).astype(float)

    def value(self, region: Region) -> float:
        inside = self.grid.mask(region)
        return float(self.objective(self.first @ inside, self.second @ inside))

    def refined(self, region: Region) -> Region:
        """Move each edge in turn to its best place."""
        edges, at_rest = len(region.conditions), 0  # the edges that are known to be at their best
        for move in range(2 * edges):
            before, region = region, self._moved(region, move % edges)
            if (at_rest := at_rest + 1 if region == before else 1) == edges:
                break
        return region

    def _moved(self, region: Region, at: int) -> Region:
        grid, conditions = self.grid, list(region.conditions)
        moving = conditions.pop(at)
        if len(moving.variable) == 1 and moving.variable[0].level is not None:
            return region
        rest = [grid.test(condition) for condition in conditions]
        above, below = (
            region.join([np.full(len(grid), side), *rest])
            for side in (moving.holds, not moving.holds)
        )
        order = grid.order(moving.variable)
        if rest and not region.parity:  # then only the rows that meet the rest can move
            order = order.take(np.flatnonzero((above != below).take(order)))
        values = grid.values(moving.variable).take(order)
        if not len(steps := np.flatnonzero(values[1:] > values[:-1])):
            return region
        # As the cut rises past a row, that row enters the region or leaves it.
        moved = self._both.take(order, axis=0)
        if region.parity:
            moved[above.take(order)] *= -1
        running = moved.view(complex)[:, 0].cumsum().take(steps)  # both sums, in one pass
        sign = -1 if moving.holds and not region.parity else 1
        start = above.astype(float) @ self._both
        sums = start[0] + sign * running.real, start[1] + sign * running.imag
        best = steps[np.argmax(self.objective(*sums).astype(np.float32))]
        conditions.insert(at, replace(moving, cut=cut_between(values[best], values[best + 1])))
        return replace(region, conditions=tuple(conditions))

    def turned(self, region: Region) -> Region:
        """Improve the slopes of a short sum that bounds the region, one at a time."""
        best = self.value(region)
        for turn, at in product(_TURNS, range(1, 1 + turnable_slopes(region))):
            for factor in (1 + turn, 1 / (1 + turn)):
                tried = self.refined(_with_slope(region, at, factor))
                if (value := self.value(tried)) > best:
                    region, best = tried, value
                    break
        return region

    def extended(self, region: Region) -> Region:
        """The region with the one further condition that suits it best."""
        rows = np.flatnonzero(self.grid.mask(region))
        both = np.array([self.first[rows], self.second[rows]], dtype=np.float32)
        above = (both @ self.grid.masks.take(rows, axis=1).T.astype(np.float32)).astype(float)
        sums = np.hstack([above, both.sum(axis=1, keepdims=True) - above])
        side, split = divmod(int(np.argmax(self.objective(*sums))), len(self.grid.splits))
        return Region((*region.conditions, replace(self.grid.splits[split], holds=side == 0)))


def turnable_slopes(region: Region) -> int:
    terms = len(_longest(region))
    return terms - 1 if terms <= _MOST_TURNED else 0


def _longest(region: Region) -> Variable:
    return max((condition.variable for condition in region.conditions), key=len)


def _with_slope(region: Region, at: int, factor: float) -> Region:
    """Multiply one slope of the region's longest sum, turning its edge about the mean."""
    old = _longest(region)
    summand = old[at]._replace(coefficient=old[at].coefficient * factor)
    shift = (
        (summand.coefficient - old[at].coefficient) * (summand.fill or 0.0) * (not summand.times)
    )
    new = (*old[:at], summand, *old[at + 1 :])
    conditions = (
        replace(c, variable=new, cut=c.cut + shift) if c.variable == old else c
        for c in region.conditions
    )
    return replace(region, conditions=tuple(conditions))
