"""Whole rows for a wide problem, a part of them at a time.

The hard margin leaves up to one row partly kept for each feature, which here is far too many to
round at once. So some of them are kept or dropped by their draws, each with its share as its
chance, and the others are solved again to take out the imbalance that this put in.
"""

from dataclasses import replace

import numpy as np

from .._core.partitions import least
from .._core.types import Floats
from .active_set import ActiveSet
from .newton import NewtonSolver
from .problem import Block, MomentConditions, Problem
from .subsampling import Iterate

_FEW = 100  # partly kept rows, which the rounding can take
_OPEN = 0.75  # the part of the partly kept rows that a stage leaves open
_PRECISION = 1e-3
_PROXIMAL_WEIGHT = 0.1  # of a constraint that the open rows may be unable to meet
_STIFFNESS = 0.5  # of a sparse column's multiplier, in rows


def fix_in_stages(problem: Problem, penalty: float, point: Iterate, share: Floats) -> Floats:
    """Shares of which few are fractions, from those at `point`."""
    weights, b, share = problem.weights, np.append(0.0, point.b), share.astype(float)
    size = float(share @ weights)
    while len(partial := np.flatnonzero(share % 1)) > _FEW:
        count = min(int(_OPEN * len(partial)), problem.capacity())
        rows = least(partial, problem.sampling_keys[partial], count)
        drawn = np.setdiff1d(partial, rows, assume_unique=True)
        share[drawn] = problem.draws[drawn] < share[drawn]

        active = ActiveSet.of(problem, rows, weights[rows].astype(float), point.reach)
        mass = share * weights
        active.fix_other_rows(
            share[rows], problem.total(mass), float(mass.sum()), problem.earned(mass)
        )
        active.proximal_weight = _proximal_weights(active, point.width)
        newton = NewtonSolver(_at_size(active, size), penalty, b, point.width)
        newton.reach_width(point.width, _PRECISION)
        share[rows], b = newton.share, newton.b
    return share


def _at_size(active: ActiveSet, size: float) -> ActiveSet:
    """With a first feature that holds the kept weight, which the stages would let drift upward."""
    block, moments = active.block, active.moments
    dense = np.hstack([np.ones((len(block), 1), dtype=block.dense.dtype), block.dense])
    names = "centre", "radius", "penalised", "elastic"
    asked = {name: np.insert(getattr(moments, name), 0, 0) for name in names}
    return replace(
        active,
        block=Block(dense, block.sparse),
        moments=MomentConditions(**asked, disjoint=moments.disjoint),
        fixed_total=np.append(active.fixed_kept - size, active.fixed_total),
        proximal_weight=np.append(_PROXIMAL_WEIGHT, active.proximal_weight),
    )


def _proximal_weights(active: ActiveSet, width: float) -> Floats:
    """Few rows cannot balance many columns, and in trying would all be pushed to 0 or 1.

    So a sparse column's multiplier is held back, by about the curvature that one row gives.
    """
    moments, block = active.moments, active.block
    is_sparse = np.arange(len(moments.centre)) >= block.dense.shape[1]
    one_row = block.sparse_squares(active.weights).sum() / len(block) / width
    is_held = is_sparse & ~moments.is_equality
    return np.where(is_held, _STIFFNESS * one_row, _PROXIMAL_WEIGHT * ~moments.penalised)
