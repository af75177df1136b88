"""Help from HiGHS on the rows near the margin, where swaps alone fall short.

    maximise  sum(w chosen)    subject to  |r| <= kept * radius,  chosen in {0, 1}

This is cardinality matching (Zubizarreta, Paredes and Rosenbaum, 2014) on a few hundred rows.
"""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

from .._core.types import Floats, Mask
from .problem import MomentConditions
from .repair import constraints
from .selection import Pool, Selector

_MOST_ROWS = 150  # kept, and as many dropped
_MOST_CELLS = 6_000  # rows times constraints: a larger program takes HiGHS too long
# A limit on work, not on time, so that the answer is repeatable: a node for each row, within these.
_NODES = 300, 1_500
_MOST_VARIED = 10  # constraints on numbers: with more, branching finds nothing that swaps missed


def _is_varied(rows: Floats) -> Mask:
    """Which columns have more values than an indicator has in two arms."""
    return np.asarray(np.count_nonzero(np.diff(np.sort(rows, axis=0), axis=0), axis=0) > 3)


def solve_shares(pool: Pool, moments: MomentConditions) -> Floats | None:
    """Shares of the pool's rows, as many in all as now, within the limits that whole rows have.

    Rounding keeps a binary feature's whole-number limit, so the others get as much room as can be.
    """
    rows, sums, limit, _ = constraints(pool, moments)
    if (limit < 0).any():
        return None
    others = sums - pool.chosen @ rows
    varied = _is_varied(rows)
    counts = np.vstack(
        [pool.weights, pool.charges * (pool.cells == np.unique(pool.cells)[:, None])]
    )
    result = milp(
        np.append(np.zeros(len(rows)), -1),
        bounds=Bounds(0, np.append(np.ones(len(rows)), 10)),
        constraints=[
            LinearConstraint(np.column_stack([rows.T, varied]), ub=limit - others),
            LinearConstraint(np.column_stack([-rows.T, varied]), ub=limit + others),
            LinearConstraint(np.pad(counts, ((0, 0), (0, 1))), *[counts @ pool.chosen] * 2),
        ],
    )
    return None if result.x is None else result.x[:-1]


def solve_whole_rows(selector: Selector, fewest: int) -> Pool | None:
    """The last resort before a refusal: an integer program."""
    moments = selector.problem.moments
    pool = selector.select(round(selector.size), _MOST_ROWS, _MOST_ROWS)
    hard = np.flatnonzero(~moments.penalised)
    weights = pool.weights
    if len(hard) * len(weights) > _MOST_CELLS:
        return None
    columns = pool.block.columns(hard)
    if _is_varied(columns).sum() > _MOST_VARIED:
        return None
    rows = (columns - moments.centre[hard]).T * weights
    others = (pool.total - pool.kept * moments.centre)[hard] - rows @ pool.chosen
    others_kept = pool.kept - weights @ pool.chosen
    radius = moments.radius[hard]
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
        options={"node_limit": int(np.clip(len(selector.problem), *_NODES)), "mip_rel_gap": 0.2},
    )
    if result.x is None:
        return None
    pool.flip(np.flatnonzero((result.x > 0.5) != pool.chosen).tolist())
    return pool
