"""Solve the smoothed problem where exact strata have only a few rows each.

A sample of rows would have to reach every stratum, and so be the whole table. Instead Newton's
method sees a sample of whole strata, whose sums each pass corrects to the true ones. The pass first
solves for all the strata's multipliers, with the other features' held still.
"""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from scipy.sparse import csr_array

from .._core.progress import tick
from .._core.types import Floats, Indices
from .active_set import ActiveSet
from .curvature import chances
from .levels import Levels
from .newton import NewtonSolver, share_kept
from .problem import FULL_WIDTH, NEARLY, Block, Problem
from .subsampling import MOST_SWEEPS, ROUGH, Iterate, precision_for

_MOST_FITS = 6  # of the strata's multipliers, in one pass
_USEFUL = 0.35  # the part of a sample that should give curvature
_CONTRACTION = 5  # of the gain, from one pass to the next
_PLAY = 0.01  # of a row: how far from its quota a stratum may be left


class Strata:
    """A problem's strata, which are its last features."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.matrix = problem, cast(csr_array, problem.tiny_strata)
        moments = problem.moments
        self.first = len(moments.centre) - moments.disjoint
        self.codes = self.matrix.indices  # each row has one entry
        count, weights = moments.disjoint, problem.weights.astype(float)
        self.moments = own = moments.among(self.first + np.arange(count), count)
        self.levels = Levels(
            self.matrix, weights, problem.cap, own, own.offset, np.ones(count, dtype=bool)
        )

    def fitted(self, b: Floats, width: float, kept: float) -> tuple[Iterate, Floats]:
        """The point at which each stratum meets its quota of this size, and the margins there.

        The size that `b` itself gives swings widely with any error in it, so it is not trusted.
        """
        problem, own, b, shift = self.problem, self.moments, b.copy(), 0.0
        size = self.levels.largest if kept > NEARLY * self.levels.largest else kept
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

    def sample(self, importance: Floats, size: int) -> Sample:
        """Whole strata with about `size` rows, drawn by their rows' importance."""
        problem, centre = self.problem, self.moments.centre
        own = np.bincount(self.codes, importance, len(centre)).astype(float)
        chance = chances(own, size * len(centre) // len(problem))
        chance[self.levels.scarcest] = 1
        keys = np.ones(len(centre))
        keys[self.codes] = problem.sampling_keys
        stands_for = (keys < chance) / chance.clip(1e-30)
        if centre.any():  # shares that did not add up would allow no size but zero
            stands_for *= centre.sum() / (centre @ stands_for)
        rows = np.flatnonzero(stands_for[self.codes] * problem.weights)
        return Sample(*self.active(rows, stands_for), rows)

    def corrected(self, sample: Sample, point: Iterate, margins: Floats) -> ActiveSet:
        """The sample with the sums of all the rows, but for the strata's, which it has whole."""
        problem, (active, columns, rows) = self.problem, sample
        share = share_kept(margins, point.width, problem.cap)
        mass, own = share * problem.weights, active.block.total(active.weights * share[rows])
        total = np.append(
            problem.total(mass)[: self.first], (own + active.moments.offset)[self.first :]
        )
        # The sample's multipliers give a level of their own, which its rewards make up for.
        level = problem.moments.level(point.b) - active.moments.level(point.b[columns])
        active = replace(active, rewards=active.rewards + level)
        active.fix_other_rows(share[rows], total, point.kept, problem.earned(mass))
        if self.moments.centre.any():
            active.fixed_kept = 0.0  # the shares add up, so its size is already the table's
        return active


class Sample(NamedTuple):
    active: ActiveSet
    columns: Indices
    rows: Indices


def warm_start(problem: Problem, penalty: float, start: Iterate | None) -> Iterate:
    """A rough solution, from a sample of the strata alone."""
    strata, width = Strata(problem), problem.width(penalty)
    importance = problem.weights * problem.leverage**2
    active, columns, _ = strata.sample(importance, problem.capacity() // 2)
    b = np.zeros(len(problem.moments.centre)) if start is None else start.b.copy()
    newton = NewtonSolver(active, penalty, b[columns], FULL_WIDTH if start is None else width)
    newton.reach_width(width, ROUGH)
    b[columns] = newton.b
    return strata.fitted(b, width, newton.kept)[0]


def solve(problem: Problem, penalty: float, start: Iterate) -> Iterate:
    """Improve on `start` until a pass over all the rows finds little left to gain."""
    strata, width, precision = (
        Strata(problem),
        problem.width(penalty),
        precision_for(problem, start),
    )
    point, margins = strata.fitted(start.b, width, start.kept)
    importance, last_gain = _in_proportion(problem.weights * problem.leverage**2), np.inf
    # Only the rows in the band give curvature, and one of each stratum's is spent on its quota.
    useful = max(
        point.in_band / problem.weights.sum() - len(strata.moments.centre) / len(problem), 0.01
    )
    sample = strata.sample(
        importance, size := int(problem.capacity() * np.clip(_USEFUL / useful, 1, 3))
    )
    for _ in range(MOST_SWEEPS):
        tick()
        b, before = point.b.copy(), margins
        newton = NewtonSolver(
            strata.corrected(sample, point, margins), penalty, b[sample.columns], width
        )
        gain = newton.loss
        newton.reach_width(width, precision)
        b[sample.columns], gain = newton.b, gain - newton.loss
        point, margins = strata.fitted(b, width, newton.kept)
        if gain <= precision * newton.scale:
            break
        if gain > last_gain / _CONTRACTION:
            # The sample's curvature is too far from the table's, which these rows gave this step.
            moved = share_kept(margins, width, problem.cap) - share_kept(before, width, problem.cap)
            importance = importance + _in_proportion(problem.weights * moved * (margins - before))
            sample = strata.sample(importance, size := size * 3 // 2)
        last_gain = gain
    return point


def _in_proportion(values: Floats) -> Floats:
    return values / max(values.sum(dtype=float), 1e-300)
