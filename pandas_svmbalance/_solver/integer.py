"""The last resort before a refusal: an integer program on the rows near the margin."""

import numpy as np

from .selection import Pool, Selector

_MOST_ROWS = 150  # kept, and as many dropped
_MOST_CELLS = 12_000
_MOST_NODES = 1_500  # a limit on work, not on time, so that the answer is repeatable


def solve_whole_rows(selector: Selector, fewest: int) -> Pool | None:
    from scipy.optimize import Bounds, LinearConstraint, milp

    goal = selector.problem.goal
    pool = selector.select(round(selector.size), _MOST_ROWS, _MOST_ROWS)
    hard = np.flatnonzero(~goal.penalised)
    weights = pool.weights
    if len(hard) * len(weights) > _MOST_CELLS:
        return None
    rows = (pool.block.columns(hard) - goal.centre[hard]).T * weights
    others = (pool.total - pool.kept * goal.centre)[hard] - rows @ pool.chosen
    others_kept = pool.kept - weights @ pool.chosen
    radius = goal.radius[hard]
    # Whole rows meet an equality to within one row, or exactly where two sides must be equal.
    play = np.where(radius > 0, 0.0, (0.999 / selector.sides) * weights.max())
    widening, room = np.outer(radius, weights), radius * others_kept + play
    result = milp(
        -weights,
        integrality=np.ones(len(weights)),
        bounds=Bounds(0, 1),
        constraints=[
            LinearConstraint(rows - widening, ub=room - others),
            LinearConstraint(-rows - widening, ub=room + others),
            LinearConstraint(weights, lb=fewest * selector.sides - others_kept),
        ],
        options={"node_limit": _MOST_NODES, "mip_rel_gap": 0.2},
    )
    if result.x is None:
        return None
    pool.flip(np.flatnonzero((result.x > 0.5) != pool.chosen).tolist())
    return pool
