"""Whole-row selections of a chosen size, and the few rows among which a search may move."""

from dataclasses import dataclass

import numpy as np

from .._study import Array
from .problem import Block, Problem
from .relaxation import Relaxation


@dataclass
class Pool:
    """A whole-row selection, with its rows nearest the margin in memory."""

    at: Array  # positions among the open rows
    block: Block
    weights: Array
    chosen: Array  # for the pool's rows
    outside: Array  # for all open rows; out of date at `at`
    total: Array
    kept: float
    # A move must keep the sum of charges in each cell within the cell's slack.
    cells: Array
    charges: Array
    error: Array
    slack: Array

    def flip(self, rows: list[int]) -> None:
        signs = np.where(self.chosen[rows], -1.0, 1.0)
        self.total = self.total + self.block.take(np.array(rows, dtype=int)).total(
            signs * self.weights[rows]
        )
        self.kept += float(signs @ self.weights[rows])
        np.add.at(self.error, self.cells[rows], signs * self.charges[rows])
        self.chosen[rows] = ~self.chosen[rows]

    def may_flip(self, first: Array, second: Array | None = None) -> Array:
        """Which of the rows `first` may flip alone, or together with each of `second`."""
        change = np.where(self.chosen, -self.charges, self.charges).astype(np.float32)
        cells = self.cells[first]
        error = (self.error[cells] + change[first]).astype(np.float32)
        slack = self.slack[cells].astype(np.float32)
        if second is None:
            return np.abs(error) <= slack
        fits = np.abs(error[:, None] + change[second]) <= slack[:, None]
        return fits if len(self.slack) == 1 else fits & (cells[:, None] == self.cells[second])


class Selector:
    """Ranks the open rows of a relaxation, and fills each cell's quota from the top."""

    def __init__(self, problem: Problem, relaxation: Relaxation) -> None:
        self.problem, self.relaxation = problem, relaxation
        quotas, share = problem.quotas, relaxation.share
        self.sides = 2 if quotas is not None and quotas.sides is not None else 1
        cells = np.zeros(len(problem), dtype=np.intp) if quotas is None else quotas.cells
        self.cell_count = int(cells.max()) + 1
        groups = cells
        if quotas is not None and quotas.sides is not None:
            groups = 2 * cells + (quotas.sides > 0)

        rows = relaxation.open_rows
        if quotas is not None and not problem.is_small:
            rows = np.concatenate([rows, self._reserves(groups)])
        # Equal rows have equal margins, and then the draw decides.
        rank = (
            share[rows]
            + 1e-6 * relaxation.margins[rows].clip(-99, 99)
            + 1e-12 * problem.draws[rows]
        )
        rows = rows[np.argsort(-rank)]
        self.rows = rows = rows[np.argsort(groups[rows].astype(np.int32), kind="stable")]
        self.groups, self.cells = groups[rows], cells[rows]
        self.weights = weights = problem.weights[rows].astype(float)
        self.is_weighted = bool((weights != 1).any())
        self.share = share[rows]
        self.distance = np.abs(relaxation.margins[rows])
        self.distance[(self.share > 0) & (self.share < 1)] = -1.0
        self.charges = weights * (0 if quotas is None else 1)
        if self.sides == 2:
            self.charges = weights * (2 * (self.groups % 2) - 1)

        count = self.sides * self.cell_count
        relaxed = np.bincount(groups, share * problem.weights, count)
        self.fixed = relaxed - np.bincount(self.groups, self.share * weights, count)
        available = np.bincount(self.groups, weights, count)
        before = (available.cumsum() - available - self.fixed)[self.groups]
        self.midpoints = weights.cumsum() - weights / 2 - before
        self.floor = self.fixed.reshape(-1, self.sides).max(axis=1)
        self.room = (self.fixed + available).reshape(-1, self.sides).min(axis=1)
        by_cell = relaxed.reshape(-1, self.sides).mean(axis=1)
        given = None if quotas is None else quotas.shares
        self.shares = by_cell / max(by_cell.sum(), 1e-300) if given is None else given
        self.heaviest = np.zeros(self.cell_count)
        np.maximum.at(self.heaviest, self.cells, weights)

    def _reserves(self, groups: Array) -> Array:
        """Rows far from the margin that a quota may have to call on."""
        problem, margins = self.problem, self.relaxation.margins
        far = problem.weights > 0
        far[self.relaxation.open_rows] = False
        if self.cell_count > 1:
            return np.flatnonzero(far)
        sides = [np.flatnonzero(far & (margins > 0) & (groups == side)) for side in (0, 1)]
        return np.concatenate([_least(rows, margins, problem.capacity) for rows in sides])

    @property
    def size(self) -> float:
        """The relaxation's kept weight on one side."""
        return self.relaxation.kept / self.sides

    def select(self, size: int, most_kept: int, most_dropped: int) -> Pool:
        """The top-ranked rows up to `size` a side, with a pool of so many kept and dropped rows."""
        quota = self._quotas(size)
        chosen = self.midpoints < np.repeat(quota, self.sides)[self.groups]
        change = (chosen - self.share) * self.weights
        moved = np.flatnonzero(change)
        total = self.relaxation.total + self.problem.block(self.rows[moved]).total(change[moved])
        kept = self.relaxation.kept + float(change.sum())

        held = self.fixed + np.bincount(self.groups, chosen * self.weights, len(self.fixed))
        error = held[1::2] - held[::2] if self.sides == 2 else held - quota
        slack = np.maximum(np.abs(error) * (1 + 1e-6), self.heaviest / 2)
        kept_rows = _least(np.flatnonzero(chosen), self.distance, most_kept)
        at = np.append(kept_rows, _least(np.flatnonzero(~chosen), self.distance, most_dropped))
        at.sort()
        block = self.problem.block(self.rows[at])
        parts = self.cells[at], self.charges[at], error, slack
        return Pool(at, block, self.weights[at], chosen[at], chosen, total, kept, *parts)

    def _quotas(self, size: int) -> Array:
        exact = (self.shares * size).clip(self.floor, self.room)
        if self.is_weighted:
            return exact
        quota = np.floor(exact + 1e-6)
        remainder = np.where(quota + 0.5 < self.room, exact - quota, 0.0)
        winners = np.argsort(-remainder, kind="stable")[: max(size - int(quota.sum()), 0)]
        quota[winners[remainder[winners] > 0]] += 1
        return quota

    def mask(self, pool: Pool) -> Array:
        """The selection, for every row of the problem."""
        keep = (self.relaxation.share > 0.5) & (self.problem.weights > 0)
        keep[self.rows] = pool.outside
        keep[self.rows[pool.at]] = pool.chosen
        return keep


def _least(rows: Array, keys: Array, most: int) -> Array:
    return rows if len(rows) <= most else rows[np.argpartition(keys[rows], most)[:most]]
