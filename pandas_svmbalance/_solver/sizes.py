"""Search for a size at which whole rows can meet the constraints."""

import math

import numpy as np

from .._core.progress import tick
from .repair import PATIENT, repair
from .selection import Pool, Selector
lazy from .integer import solve_shares, solve_whole_rows  # scipy.optimize is slow to import

FEWEST = 2  # rows a side
_NEAR_ENOUGH = 0.99  # of the bound, for a largest subset
_QUICK = 6  # moves without progress before a first look at a size gives up
_POOL = 160, 280  # kept and dropped rows that may swap
_LARGE = 200  # rows a side, from which a linear program guides better than swaps
_WORSE = 2.0  # times the least excess so far, at which shrinking has stopped helping
_NEAR = 50.0  # an excess that a few rows of rare columns make, which chance may take out
_BUDGET = 500  # moves spent on growing a subset that is already balanced


class SizeSearch:
    """Each attempt starts from the rows that the last one ended with."""

    def __init__(self, selector: Selector, random: np.random.Generator) -> None:
        self.selector, self.moments, self.random = selector, selector.problem.moments, random
        self.top = math.floor(selector.size + 0.05)
        self.enough = min(math.ceil(_NEAR_ENOUGH * selector.size + 0.05), self.top)
        # Any row may be the one that holds a rare column.
        self.is_wide = selector.problem.is_wide
        self.pool_sizes = (len(selector.rows),) * 2 if self.is_wide else _POOL
        self.best: Pool | None = None
        self.reached, self.moves = FEWEST - 1, 0
        self.excess = 0.0  # that the last attempt left

    def run(self, largest: bool) -> Pool | None:
        """Shrink until swaps can meet the constraints, then try harder at larger sizes."""
        if self.selector.fixed_size:
            self._attempt(round(self.selector.size), 2 * PATIENT)
        else:
            self._search(largest)
        if self.best is not None:
            return self.best
        self.selector.rank(self.selector.share, self.selector.margins)
        return solve_whole_rows(self.selector, FEWEST)

    def _search(self, largest: bool) -> None:
        self._shrink()
        if self.best is None or (largest and self.reached < self.enough):
            if self.top >= _LARGE and not self.is_wide:
                self._follow_programs()
            elif self.best is not None:
                self._grow()
            else:
                self._persist()

    def _attempt(self, size: int, patience: int) -> bool:
        tick()
        pool = self.selector.select(size, *self.pool_sizes)
        met, moves = repair(pool, self.moments, patience, self.random)
        self.selector.follow(pool)
        self.excess = float(self.moments.excess(pool.total, pool.kept) @ (self.moments.radius > 0))
        self.moves += moves + 10  # setting out costs about as much as ten
        if met:
            self.best, self.reached = pool, size
        return met

    def _shrink(self) -> None:
        size = self.top - min(int(0.002 * self.top), int(self.selector.partly_kept.sum()) // 4)
        closest = np.inf
        while size >= FEWEST and not self._attempt(size, _QUICK):
            # A smaller subset has less room for a whole row in each rare column.
            if self.is_wide and self.excess > max(_WORSE * closest, _NEAR):
                return
            closest = min(closest, self.excess)
            size -= 1 if size < 60 else 1 + (self.top - size) // 4

    def _grow(self) -> None:
        size, start = self.reached, self.moves
        while self.reached < self.enough:
            if self.moves - start > (_BUDGET if self.reached < self.top - 1 else PATIENT):
                return
            # Some sizes suit the covariates' whole numbers better, so a failure moves on too.
            size = size + 1 if size < min(self.top, self.reached + 3) else self.reached + 1
            self._attempt(size, PATIENT)

    def _persist(self) -> None:
        sizes = 1 if self.is_wide else 12  # among many columns, no size suits all the whole numbers
        for size in range(self.top, max(self.top - sizes, FEWEST - 1), -1):
            if self._attempt(size, 2 * PATIENT):
                return

    def _follow_programs(self) -> None:
        """Start each size from a linear program that knows which sums whole rows can have."""
        selector, impossible = self.selector, set()
        parts = np.array([0, 0, 0.1, 0.2, 0.4, 0.6, 0.8, 1])
        for size in map(round, (self.enough - (self.enough - self.reached - 1) * parts).tolist()):
            if size in impossible:
                continue
            selector.rank(selector.share, selector.margins)
            pool = selector.select(size, *_POOL)
            if (shares := solve_shares(pool, self.moments)) is None:
                impossible.add(size)
                continue
            ranks = pool.selection().astype(float)
            ranks[pool.at] = shares
            selector.rank(ranks, selector.margins)
            if self._attempt(size, PATIENT):
                return
