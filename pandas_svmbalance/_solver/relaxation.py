"""From a smoothed solution to a checked fractional one, with few rows partly kept."""

from dataclasses import dataclass

import numpy as np

from .._study import Array
from .newton import Descent, Model, share_kept
from .problem import Problem
from .qp import solve_margin
from .screening import Point, solve

PRECISION = 1e-3
_FINE = 1e-4
_QP_ROWS = 150  # quadprog's time is cubic in rows
_ACCEPTED_GAP = 0.005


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
    """Finish from a point of `PRECISION`, with more effort until the duality gap is small."""
    found = _finish(problem, penalty, point, solver, effort=1)
    for effort in (2, 4, 8):
        if found.converged:
            break
        wider = Point(point.b, 4 * point.width, point.kept, point.in_band)
        point = solve(problem, penalty, wider, PRECISION / effort**2, effort)
        found = _finish(problem, penalty, point, solver, effort)
    return found


def _finish(problem: Problem, penalty: float, point: Point, solver: str, effort: int) -> Relaxation:
    goal, weights = problem.goal, problem.weights
    vertex = 1.5 * np.count_nonzero(point.b) + 32  # an exact solution has no more rows in doubt
    # Ties leave thousands of rows partly kept. Nudging each row's reward at random, by as much as
    # the smoothing, settles them without bias, and the narrowing then cancels the noise.
    nudge = point.width * (problem.draws - 0.5) if point.in_band > 2 * vertex else None

    def shares(margins: Array, rows: slice) -> Array:
        if nudge is None:
            return share_kept(margins, point.width)
        return (margins + nudge[rows] > 0).astype(np.float32)

    margins, total = problem.sweep(point.b, lambda m, rows: shares(m, rows) * weights[rows])
    bound = _dual(problem, penalty, point.b, margins)
    share = shares(margins, slice(None)).astype(float)
    rows = _nearest(problem, margins if nudge is None else margins + nudge, effort)

    model = Model(problem.block(rows), weights[rows].astype(float), goal)
    if nudge is not None:
        model.rewards = 1.0 + nudge[rows].astype(float)
    if not problem.is_small:
        mass = model.weights * share[rows]
        model.fixed_total = total - model.block.total(mass)
        model.fixed_kept = float(share @ weights - mass.sum())
        model.most_gain = 0.1 * bound + 10
    descent = Descent(model, penalty, point.b, point.width if nudge is None else point.width / 4)
    descent.narrow(_FINE, vertex)
    descent.settle(_FINE)
    share[rows], total, kept = _polish(descent, solver)

    b = point.b
    if problem.is_small:
        b, margins = descent.b, problem.sweep(descent.b)[0]
        bound = min(bound, _dual(problem, penalty, b, margins))
    value = goal.value(total, kept, penalty)
    allowed = _ACCEPTED_GAP * bound + 0.5
    converged = (
        abs(bound - value) <= allowed and goal.excess(total, kept).max() <= 0.5 + 1e-5 * kept
    )
    order = np.argsort(-descent.margins, kind="stable")
    return Relaxation(b, margins, share, rows[order], total, kept, value, bound, bool(converged))


def _dual(problem: Problem, penalty: float, b: Array, margins: Array) -> float:
    hinge = (np.maximum(margins, 0) * problem.weights).sum(dtype=float)
    return float(hinge + penalty * problem.goal.ridge(b) / 2)


def _nearest(problem: Problem, margins: Array, effort: int) -> Array:
    """The rows that a small change in the solution could move across the margin."""
    allowed = problem.weights > 0
    if problem.is_small:
        return np.flatnonzero(allowed)
    distance = np.where(allowed, np.abs(margins) / problem.leverage, np.inf)
    count = min(problem.capacity * effort, len(problem) - 1)
    return np.flatnonzero((distance <= np.partition(distance, count)[count]) & allowed)


def _polish(descent: Descent, solver: str) -> tuple[Array, Array, float]:
    """Solve the rows at the margin exactly, and take the answer if it really is better."""
    model, goal, penalty = descent.model, descent.model.goal, descent.penalty
    share, total, kept = descent.share.copy(), descent.total, descent.kept
    count = min(len(descent.band) + 8, _QP_ROWS, len(share))
    rows = np.argsort(np.abs(descent.margins), kind="stable")[:count]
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
