"""From a smoothed solution to a checked fractional one, with few rows partly kept."""

from dataclasses import dataclass

import numpy as np

from .._study import Array
from .newton import Descent, Model, share_kept
from .problem import Problem
from .qp import solve_margin
from .screening import Point, hold_rest, lowest_between

_PRECISION = 2e-4
_ACCEPTED_GAP = 0.005
_STIFFNESS = 0.1
_FEW_ROUNDS, _MOST_ROUNDS = 3, 8
_QP_ROWS = 80  # quadprog's time is cubic in rows


@dataclass(frozen=True)
class Relaxation:
    b: Array
    margins: Array
    share: Array  # how much of each row is kept
    open_rows: Array  # those near the margin, which rounding may change
    total: Array
    kept: float
    value: float  # the objective reached
    bound: float  # no selection has a higher one
    converged: bool


def relax(problem: Problem, penalty: float, point: Point, solver: str) -> Relaxation:
    """Solve the rows near the margin with the rest fixed, and free more until the gap is small."""
    goal, weights, b = problem.goal, problem.weights, point.b
    vertex = 1.5 * np.count_nonzero(b) + 32  # an exact solution has no more rows in doubt
    # Ties leave thousands of rows partly kept. Nudging each row's reward at random, by as much as
    # the smoothing, settles them without bias, and the rows left open then cancel the noise.
    jitter = point.width if point.in_band > 2 * vertex else 0.0
    nudge = (problem.draws[::-1] - np.float32(0.5)) * np.float32(jitter)

    def dual(b: Array, margins: Array) -> float:
        hinge = (np.maximum(margins, 0) * weights).sum(dtype=float)
        return float(hinge + penalty * goal.ridge(b) / 2)

    def shares(margins: Array, rows: slice) -> Array:
        if not jitter:
            return share_kept(margins, point.width)
        return (margins + nudge[rows] > 0).astype(np.float32)

    margins, total = problem.sweep(b, lambda m, rows: shares(m, rows) * weights[rows])
    share = shares(margins, slice(None)).astype(float)
    kept, bound = float(share @ weights), dual(b, margins)
    rows = np.flatnonzero(weights)
    if not problem.is_small:
        rows = least(rows, np.abs(margins + nudge) / point.reach, problem.capacity(penalty))

    stiffness = _STIFFNESS
    for _ in range(_FEW_ROUNDS if problem.is_small else _MOST_ROUNDS):
        rewards = 1.0 + nudge[rows].astype(float)
        block, reach = problem.block(rows), point.reach[rows]
        model = Model(block, weights[rows].astype(float), reach, goal, rewards)
        if not problem.is_small:
            hold_rest(model, share[rows], total, kept)
            model.stiffness, model.most_gain = stiffness * goal.elastic, 0.5 * bound + 10
        tails = point.tails if problem.is_small else None
        descent = Descent(model, penalty, b, point.width / (4 if jitter else 1), tails)
        descent.narrow(_PRECISION, vertex)
        descent.settle(_PRECISION)
        share[rows], total, kept = _polish(descent, solver)
        value = goal.value(total, kept, penalty)
        feasible = goal.excess(total, kept).max() <= 0.5 + 1e-5 * kept
        if not problem.is_small and feasible and _is_close(value, bound):
            break

        before, after = margins, problem.sweep(descent.b)[0]
        b, margins = lowest_between((b, before), (descent.b, after), dual)
        bound = dual(b, margins)
        if bound < 1 or (feasible and _is_close(value, bound)):
            break
        # Free the fixed rows that this solution would move first.
        wrong = ((after + nudge > 0) != (share > 0.5)) & (weights > 0)
        wrong[rows] = False
        stiffness /= 10
        when = (before + nudge) * (2 * share - 1) / (np.abs(after - before) + 1e-9)
        rows = np.union1d(rows, least(np.flatnonzero(wrong), when, len(rows) // 2))
    converged = feasible and _is_close(value, bound)
    return Relaxation(b, margins, share, rows, total, kept, value, bound, bool(converged))


def least(rows: Array, keys: Array, most: int) -> Array:
    """Up to `most` of these ascending rows, with the lowest keys."""
    if len(rows) <= most:
        return rows
    own = keys if len(keys) == len(rows) else keys.take(rows)
    return rows.take(np.sort(np.argpartition(own, most)[:most]))


def _is_close(value: float, bound: float) -> bool:
    return abs(bound - value) <= _ACCEPTED_GAP * bound + 0.5


def _polish(descent: Descent, solver: str) -> tuple[Array, Array, float]:
    """Solve the rows at the margin exactly, and take the answer if it really is better."""
    model, goal, penalty = descent.model, descent.model.goal, descent.penalty
    share, total, kept = descent.share.copy(), descent.total, descent.kept
    count = min(len(descent.band) + 8, _QP_ROWS)
    rows = least(np.arange(len(share)), np.abs(descent.margins), count)
    block, weights = model.block.take(rows), model.weights[rows]
    exact = solve_margin(block, weights, share[rows], goal, (total, kept), penalty, solver)
    if exact is not None:
        change = weights * (exact - share[rows])
        sums = total + block.total(change), kept + float(change.sum())
        no_worse = goal.excess(*sums).max() <= goal.excess(total, kept).max() + 1e-4
        if no_worse and goal.value(*sums, penalty) >= goal.value(total, kept, penalty):
            share[rows] = exact
            return share, *sums
    return share, total, kept
