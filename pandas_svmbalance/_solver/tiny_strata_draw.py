"""The draw where exact strata have only a few rows each.

Each stratum keeps the rows of highest margin plus noise, up to its quota. The strata in which two
rows nearly tied then take out the imbalance that this put in.
"""

from dataclasses import replace

import numpy as np

from .._core.partitions import least
from .apportion import at_size
from .newton import share_kept
from .problem import Problem
from .relaxation import DRAW_GAP, PROXIMAL_WEIGHT, Relaxation, draw_noise, hard_margin
from .subsampling import Iterate
from .tiny_strata import Strata

_HARD, _NEAR = 0.002, 0.05  # bands, as parts of that of the shares
_UNMET = 0.01  # of the kept weight: how far the strata together may miss what rounding then meets
_ROUNDED = 0.25  # of a row: how far rounding moves a stratum on average, whatever the draw gave it


def draw_by_strata(problem: Problem, penalty: float, point: Iterate) -> tuple[Problem, Relaxation]:
    """The same as `draw`."""
    if problem.moments.centre[-problem.moments.disjoint :].any():  # most strata will be held still
        problem, point = at_size(problem, point, point.kept)
    noisy = problem.with_rewards(problem.reward() + draw_noise(problem, point.width))
    strata, weights, moments = Strata(noisy), problem.weights, problem.moments
    drawn, margins = strata.fitted(point.b, _HARD * point.width, point.kept)
    share = share_kept(margins, drawn.width)
    bound = float(np.maximum(margins, 0) @ weights) + moments.loss(drawn.b, penalty)

    usable, mass = np.flatnonzero(weights), share * weights
    # A row that is alone in its stratum cannot move, and most strata have one at the margin.
    rows = least(usable, np.abs(margins) / point.reach, moments.disjoint + problem.capacity() // 2)
    rows = rows[np.bincount(strata.codes[rows])[strata.codes[rows]] > 1]
    active, columns = strata.active(rows, np.ones(moments.disjoint))
    active.fix_other_rows(
        share[rows], noisy.total(mass)[columns], float(mass.sum()), noisy.earned(mass)
    )
    active.proximal_weight = PROXIMAL_WEIGHT * ~active.moments.penalised
    start = replace(point, b=drawn.b[columns], width=_NEAR * point.width)
    share[rows] = hard_margin(active, penalty, start, is_draw=True)[0]

    total, kept = noisy.total(mass := share * weights), float(mass.sum())
    cost = moments.cost(total, kept, penalty)
    value = noisy.earned(mass) - cost
    is_met = (moments.excess(total, kept) - _ROUNDED).clip(0).sum() <= _UNMET * kept
    converged = bool(is_met and abs(bound - value) <= DRAW_GAP * (kept + cost))
    return noisy, Relaxation(drawn.b, margins, share, usable, total, kept, value, bound, converged)
