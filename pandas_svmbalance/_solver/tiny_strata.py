"""Solve the smoothed problem where exact strata have only a few rows each.

A sample of rows would have to reach every stratum, and so be the whole table. Instead Newton's
method sees a sample of whole strata, whose sums each pass corrects to the true ones. The pass first
solves for all the strata's multipliers, with the other features' held still.
"""

from dataclasses import replace
from typing import cast

import numpy as np
from scipy.sparse import csr_array

from .._core.progress import tick
from .._core.types import Floats, Indices
from .active_set import ActiveSet
from .curvature import chances
from .levels import Levels
from .newton import NewtonSolver, share_kept
from .passes import Totals, totals_of
from .problem import FULL_WIDTH, Block, Problem
from .subsampling import MOST_SWEEPS, ROUGH, Iterate, precision_for

_MOST_FITS = 6  # of the strata's multipliers, in one pass
_NEARLY = 0.999  # of the largest size that the strata allow
_PLAY = 0.01  # of a row: how far from its quota a stratum may be left


class Strata:
    """A problem's strata, which are its last features."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.matrix = problem, cast(csr_array, problem.tiny_strata)
        moments = problem.moments
        self.first = len(moments.centre) - moments.disjoint
        self.codes = self.matrix.indices  # each row has one entry
        self.moments = own = moments.among(
            self.first + np.arange(moments.disjoint), moments.disjoint
        )
        block, weights = (
            Block(np.empty((len(problem), 0)), self.matrix),
            problem.weights.astype(float),
        )
        alone = ActiveSet(block, weights, weights, own, "", weights, problem.cap, own.offset)
        self.levels = Levels(alone, np.ones(moments.disjoint, dtype=bool))

    def fitted(self, b: Floats, width: float, kept: float) -> tuple[Iterate, Floats]:
        """The point at which each stratum meets its quota of this size, and the margins there.

        The size that `b` itself gives swings widely with any error in it, so it is not trusted.
        """
        problem, own, b, shift = self.problem, self.moments, b.copy(), 0.0
        size = self.levels.largest if kept > _NEARLY * self.levels.largest else kept
        margins = problem.sweep(b)[0].astype(float)
        for _ in range(_MOST_FITS):
            b[self.first :] += (step := self.levels.steps(margins, width, size, most_sizes=1))
            margins, shift = margins - self.matrix @ step, shift - float(own.centre @ step)
            mass = (share := share_kept(margins, width, problem.cap)) * problem.weights
            if own.excess(mass @ self.matrix + own.offset, size).max() <= _PLAY:
                break
        hinge = float(np.maximum(margins - width / 2, 0) @ problem.weights)
        in_band = float(((share > 0) & (share < problem.cap)) @ problem.weights)
        point = Iterate(b, width, hinge, float(mass.sum()), in_band, problem.leverage, None)
        return replace(point, shift=shift), margins

    def active(self, rows: Indices, stands_for: Floats) -> tuple[ActiveSet, Indices]:
        """These rows, without the columns of other strata; and the places of those that are left.

        `stands_for` has an entry for each stratum.
        """
        problem, strata = self.problem, np.unique(self.codes[rows])
        columns = np.append(np.arange(self.first), self.first + strata)
        factors = np.append(np.ones(self.first), stands_for[strata])
        moments = problem.moments.among(columns, len(strata))
        moments = replace(moments, centre=moments.centre * factors, offset=moments.offset * factors)
        weights = problem.weights[rows] * stands_for[self.codes[rows]]
        active = ActiveSet.of(problem, rows, weights, problem.leverage)
        dense, sparse = active.block.dense, cast(csr_array, active.block.sparse)
        block = Block(dense, sparse[:, columns[dense.shape[1] :] - dense.shape[1]])
        return replace(active, block=block, moments=moments, fixed_total=moments.offset), columns

    def sample(self, size: int) -> tuple[ActiveSet, Indices, Indices]:
        """Whole strata with about `size` rows: as `active` gives them, and those rows."""
        problem, centre = self.problem, self.moments.centre
        importance = np.bincount(self.codes, problem.weights * problem.leverage**2, len(centre))
        chance = chances(importance.astype(float), size * len(centre) // len(problem))
        chance[self.levels.scarcest] = 1
        keys = np.ones(len(centre))
        keys[self.codes] = problem.sampling_keys
        stands_for = (keys < chance) / chance.clip(1e-30)
        if centre.any():  # shares that did not add up would allow no size but zero
            stands_for *= centre.sum() / (centre @ stands_for)
        rows = np.flatnonzero(stands_for[self.codes] * problem.weights)
        return *self.active(rows, stands_for), rows


def warm_start(problem: Problem, penalty: float, start: Iterate | None) -> Iterate:
    """A rough solution, from a sample of the strata alone."""
    strata, width = Strata(problem), problem.width(penalty)
    active, columns, _ = strata.sample(problem.capacity() // 2)
    b = np.zeros(len(problem.moments.centre)) if start is None else start.b.copy()
    newton = NewtonSolver(active, penalty, b[columns], FULL_WIDTH if start is None else width)
    newton.reach_width(width, ROUGH)
    b[columns] = newton.b
    return strata.fitted(b, width, newton.kept)[0]


def solve(problem: Problem, penalty: float, start: Iterate) -> Iterate:
    """Improve on `start` until a pass over all the rows finds little left to gain."""
    strata, width, moments = Strata(problem), problem.width(penalty), problem.moments
    active, columns, rows = strata.sample(problem.capacity())
    rewards, precision = active.rewards, precision_for(problem, start)
    point, margins = strata.fitted(start.b, width, start.kept)
    for _ in range(MOST_SWEEPS):
        tick()
        share, b = share_kept(margins, width, problem.cap), point.b.copy()
        totals = totals_of(problem, margins, problem.total(share * problem.weights), width)
        _correct(active, share[rows], totals, strata.first)
        # The sample's multipliers give a level of their own, which its rewards make up for.
        active.rewards = rewards + moments.level(b) - active.moments.level(b[columns])
        newton = NewtonSolver(active, penalty, b[columns], width)
        before = newton.loss
        newton.reach_width(width, precision)
        b[columns] = newton.b
        point, margins = strata.fitted(b, width, newton.kept)
        if before - newton.loss <= 10 * precision * newton.scale:
            break
    return point


def _correct(active: ActiveSet, share: Floats, totals: Totals, first: int) -> None:
    """Make a sample's sums those of all the rows, but for the strata's, which it has whole."""
    offset = np.broadcast_to(active.moments.offset, len(active.moments.centre))[first:]
    total = np.append(
        totals.total[:first], active.block.total(active.weights * share)[first:] + offset
    )
    active.fix_other_rows(share, total, totals.kept, totals.earned)
    if active.moments.centre[first:].any():
        active.fixed_kept = 0.0  # the shares add up, so the sample's size is already the table's
