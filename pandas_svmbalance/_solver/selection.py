"""Whole-row selections of a chosen size, and the few rows among which a search may move.

    quota = clip(shares * size, floor, room),    chosen = midpoints < quota

`midpoints` is the running weight of a cell's rows, from the highest share down.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.partitions import least, tally
from .._core.types import Floats, Indices, Mask
from .apportion import apportioned
from .problem import Block, Problem
from .relaxation import Relaxation


@dataclass
class Pool:
    """A whole-row selection, with its rows nearest the margin in memory."""

    at: Indices  # positions among the open rows
    block: Block
    weights: Floats
    margins: Floats
    chosen: Mask  # for the pool's rows
    outside: Mask  # for all open rows; out of date at `at`
    total: Floats
    kept: float
    # A move must keep the sum of charges in each cell within the cell's slack.
    cells: Indices
    charges: Floats
    error: Floats
    slack: Floats

    def selection(self) -> Mask:
        """Which of all the open rows are chosen."""
        self.outside[self.at] = self.chosen
        return self.outside

    def flip(self, rows: list[int]) -> None:
        signs = np.where(self.chosen[rows], -1.0, 1.0)
        self.total = self.total + self.block.take(np.array(rows, dtype=int)).total(
            signs * self.weights[rows]
        )
        self.kept += float(signs @ self.weights[rows])
        np.add.at(self.error, self.cells[rows], signs * self.charges[rows])
        self.chosen[rows] = ~self.chosen[rows]

    def may_flip(self, first: Indices, second: Indices | None = None) -> Mask:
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
        quotas, share = problem.quotas, relaxation.share * (problem.weights > 0)
        self.sides = 2 if quotas is not None and quotas.sides is not None else 1
        cells = np.zeros(len(problem), dtype=np.intp) if quotas is None else quotas.cells
        given = None if quotas is None else quotas.shares
        self.cell_count = int(cells.max()) + 1 if given is None else len(given)
        groups = cells
        if quotas is not None and quotas.sides is not None:
            groups = 2 * cells + (quotas.sides > 0)

        rows = relaxation.open_rows
        if quotas is not None and not problem.is_small:
            rows = np.concatenate([rows, self._reserves(groups)])
        self.rows, self.groups, self.cells = rows, groups[rows], cells[rows]
        self.weights = problem.weights[rows].astype(float)
        counts = None if quotas is None else quotas.counts
        amounts = problem.weights if counts is None else counts
        self.amounts = weights = amounts[rows].astype(float)  # in a quota
        self.is_weighted = counts is None and bool((weights != 1).any())
        self.fixed_size = None if quotas is None else quotas.size
        self.share = share[rows]
        self.partly_kept = (self.share > 0) & (self.share < 1)
        self.charges = weights * (0 if quotas is None else 1)
        if self.sides == 2:
            self.charges = weights * (2 * (self.groups % 2) - 1)

        count = self.sides * self.cell_count
        relaxed = tally(groups, count, share * amounts)
        # The relaxation's amount on one side.
        self.size = self.fixed_size or float(relaxed.sum()) / self.sides
        self.fixed = relaxed - np.bincount(self.groups, self.share * weights, count)
        available = np.bincount(self.groups, weights, count)
        self._before = available.cumsum() - available - self.fixed
        self.margins = relaxation.margins[rows].clip(-99, 99).astype(float)
        self.rank(self.share, self.margins)
        self.floor = self.fixed.reshape(-1, self.sides).max(axis=1)
        self.room = (self.fixed + available).reshape(-1, self.sides).min(axis=1)
        by_cell = relaxed.reshape(-1, self.sides).mean(axis=1)
        self.shares = by_cell / max(by_cell.sum(), 1e-300) if given is None else given
        self.required = np.zeros(self.cell_count, dtype=bool) if given is None else given > 0
        if quotas is not None and quotas.full is not None:
            self.floor = np.where(quotas.full, self.room, self.floor)
        self.play = np.zeros(self.cell_count)  # how far whole rows may leave a cell from its quota
        np.maximum.at(self.play, self.cells, weights / 2)
        if counts is not None:
            self.floor, self.room = np.ceil(self.floor - 1e-3), np.floor(self.room + 1e-3)
            self.play[:] = counts.min() / 2

    def rank(self, share: Floats, merit: Floats) -> None:
        """Order the rows by their share, then by merit."""
        # Equal rows have equal merit, and then the draw decides.
        rank = share + 1e-6 * merit + 1e-12 * self.problem.draws[self.rows]
        order = np.argsort(-rank)
        order = order[np.argsort(self.groups[order].astype(np.int32), kind="stable")]
        self.midpoints = np.empty(len(order))
        self.midpoints[order] = self.amounts[order].cumsum()
        self.midpoints -= self.amounts / 2 + self._before[self.groups]
        self.merit = merit

    @cached_property
    def _open(self) -> Block:
        return self.problem.block(self.relaxation.open_rows)

    def follow(self, pool: Pool) -> None:
        """Rank the rows of this selection first, and favour those that mend what it breaks."""
        moments = self.problem.moments
        residual = pool.total - pool.kept * moments.centre
        room = pool.kept * moments.radius - np.abs(residual)
        strain = np.sign(residual) * (moments.radius > 0) / (1 + np.maximum(room, 0)) ** 2
        strain[room < 0] *= 3
        harm = self._open.dot(strain) - moments.centre @ strain
        usual = np.abs(self.margins[pool.at]).mean() + 0.01
        merit = self.margins.copy()
        merit[: len(harm)] -= harm * (usual / (np.abs(harm).mean() + 1e-9))
        self.rank(pool.selection().astype(float), merit.clip(-99, 99))

    def _reserves(self, groups: Indices) -> Indices:
        """Rows far from the margin that a quota may have to call on."""
        problem, margins = self.problem, self.relaxation.margins
        far = problem.weights > 0
        far[self.relaxation.open_rows] = False
        if self.cell_count > 1:
            return np.flatnonzero(far)
        sides = [np.flatnonzero(far & (margins > 0) & (groups == side)) for side in (0, 1)]
        return np.concatenate([least(rows, margins, problem.capacity()) for rows in sides])

    def select(self, size: int, most_kept: int, most_dropped: int) -> Pool:
        """The top-ranked rows up to `size` a side, with a pool of so many kept and dropped rows."""
        quota = self._quotas(size)
        chosen = self.midpoints < np.repeat(quota, self.sides)[self.groups]
        # A cell that must keep a row keeps its first, however heavy.
        is_first = self.required[self.cells] & (self.midpoints < 0.501 * self.amounts)
        chosen |= is_first
        change = (chosen - self.share) * self.weights
        moved = np.flatnonzero(change)
        total = self.relaxation.total + self.problem.block(self.rows[moved]).total(change[moved])
        kept = self.relaxation.kept + float(change.sum())

        held = self.fixed + np.bincount(self.groups, chosen * self.amounts, len(self.fixed))
        error = held[1::2] - held[::2] if self.sides == 2 else held - quota
        slack = np.maximum(np.abs(error) * (1 + 1e-6), self.play)
        distance = np.where(self.partly_kept, -np.inf, np.where(chosen, self.merit, -self.merit))
        movable = chosen & ~is_first if self.is_weighted else chosen
        kept_rows = least(np.flatnonzero(movable), distance, most_kept)
        at = np.append(kept_rows, least(np.flatnonzero(~chosen), distance, most_dropped))
        at.sort()
        block = self.problem.block(self.rows[at])
        parts = self.cells[at], self.charges[at], error, slack
        return Pool(
            at, block, self.weights[at], self.margins[at], chosen[at], chosen, total, kept, *parts
        )

    def _quotas(self, size: int) -> Floats:
        exact = (self.shares * size).clip(self.floor, self.room)
        return (
            exact if self.is_weighted else apportioned(self.problem.quotas, exact, size, self.room)
        )

    def mask(self, pool: Pool) -> Mask:
        """The selection, for every row of the problem."""
        keep = (self.relaxation.share > 0.5) & (self.problem.weights > 0)
        keep[self.rows] = pool.selection()
        return keep
