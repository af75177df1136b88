"""Swaps that meet the constraints of a wide problem: a focused walk (Selman and others, 1994).

    minimise  priority . max(|sums| - limit, 0)

Few rows hold any one rare column. So each move takes a broken constraint, flips the best of the
rows that mend it, and then the best of some partners, which restores the size.
"""

import numpy as np

from .._core.partitions import least
from .._core.types import Floats, Indices
from .problem import MomentConditions
from .selection import Pool

_MOVES = 10  # for each one of a search that looks at all constraints at once
_CANDIDATES = 150  # for a flip
_NEAR = 2_000  # rows nearest the margin, from which the partners come
_TENURE = 5  # moves for which a row that has moved is frozen
_DRIFT = 0.02  # the price of the dense penalised features' squared sums


class Walk:
    def __init__(self, pool: Pool, moments: MomentConditions, random: np.random.Generator) -> None:
        assert pool.block.sparse is not None
        self.pool, self.moments, self.random = pool, moments, random
        self.columns = pool.block.sparse.tocsc()
        self.priority = (moments.radius > 0).astype(float)
        everyone = np.arange(len(pool.weights))
        self.near = least(everyone, np.abs(pool.margins), _NEAR)
        self.frozen, self.moves = np.zeros(len(everyone), dtype=int), 0

    def run(self, patience: int) -> tuple[bool, int]:
        """Whether the pool now meets the constraints, and how many moves that took."""
        pool, boxed = self.pool, self.moments.radius > 0
        best: float = np.inf
        last_gain = 0
        while (excess := self.moments.excess(pool.total, pool.kept) * boxed).any():
            if (broken := float(np.sum(excess))) < 0.98 * best:
                best, last_gain = broken, self.moves
            if self.moves - last_gain > _MOVES * patience:
                return False, self.moves // _MOVES
            self.moves += 1
            column = int(self.random.choice(np.flatnonzero(excess)))
            if not self._swap(column, excess @ self.priority):
                self.priority[column] += 1  # stuck: lean harder on it
        return True, self.moves // _MOVES

    def _swap(self, column: int, before: float) -> bool:
        """Mend this column, unless that leaves more excess than `before`."""
        pool, moments = self.pool, self.moments
        sums = pool.total - pool.kept * moments.centre
        if (first := self._best(self._menders(column, sums[column]), sums)) is None:
            return False
        partners = self.near
        if len(pool.slack) > 1:
            partners = np.flatnonzero(pool.cells == pool.cells[first])
        partners = partners[pool.chosen[partners] != pool.chosen[first]]
        if pool.charges.any():
            partners = partners[pool.may_flip(np.array([first]), partners)[0]]
        start = pool.total
        pool.flip([first])
        second = self._best(partners, sums + pool.total - start)
        rows = [first] if second is None else [first, second]
        pool.flip(rows[1:])
        if second is None or moments.excess(pool.total, pool.kept) @ self.priority >= before:
            pool.flip(rows)
            return False
        self.frozen[rows] = self.moves + _TENURE
        return True

    def _menders(self, column: int, residual: float) -> Indices:
        """The rows whose flip moves this column's sum toward zero."""
        dense = self.pool.block.dense
        if (at := column - dense.shape[1]) < 0:
            rows, values = self.near, dense[self.near, column] - self.moments.centre[column]
        else:
            run = slice(*self.columns.indptr[at : at + 2])
            rows, values = self.columns.indices[run], self.columns.data[run]
        return rows[(values * residual > 0) == self.pool.chosen[rows]]

    def _best(self, rows: Indices, sums: Floats) -> int | None:
        """Among some of these rows, the one whose flip costs least."""
        pool, moments = self.pool, self.moments
        rows = self.random.permutation(rows[self.frozen[rows] < self.moves])[:_CANDIDATES]
        if not len(rows):
            return None
        block, limit = pool.block.take(rows), pool.kept * moments.radius
        change, width = (
            np.where(pool.chosen[rows], -1, 1) * pool.weights[rows],
            block.dense.shape[1],
        )
        assert block.sparse is not None

        def price(columns: Indices | slice, values: Floats) -> Floats:
            return self.priority[columns] * np.maximum(np.abs(values) - limit[columns], 0)

        after = sums[:width] + change[:, None] * block.dense
        cost = (
            price(slice(width), after).sum(axis=1) + _DRIFT * after**2 @ moments.penalised[:width]
        )
        owners = np.arange(len(rows)).repeat(np.diff(block.sparse.indptr))
        columns = width + block.sparse.indices
        after = sums[columns] + change[owners] * block.sparse.data
        cost += np.bincount(
            owners, price(columns, after) - price(columns, sums[columns]), len(rows)
        )
        return int(rows[cost.argmin()])
