"""From a smoothed solution to a checked fractional one, with few rows partly kept."""

from dataclasses import dataclass, replace

import numpy as np

from .._study import Array
from .newton import Descent, Model, share_kept
from .problem import Problem
from .qp import solve_margin
from .screening import Point, hold_rest, lowest_between

_PRECISION = 2e-4
_ACCEPTED_GAP = 0.005
_DRAW_GAP = 0.05  # a draw is not meant to be the largest subset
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


@dataclass(frozen=True)
class Shares:
    """The SVM's solution for every row."""

    b: Array
    margins: Array
    share: Array
    width: float  # of the band of margins in which rows are partly kept

    @classmethod
    def at(cls, problem: Problem, point: Point) -> "Shares":
        margins = problem.sweep(point.b)[0]
        share = share_kept(margins, point.width) * (problem.weights > 0)
        return cls(point.b, margins, share, point.width)


def draw(problem: Problem, penalty: float, point: Point, solver: str) -> tuple[Problem, Relaxation]:
    """A balanced draw from the shares at `point`, and the problem that it solves.

    Keeping a row when a uniform number is under its share is the same as keeping it when its
    margin, plus uniform noise as wide as the band, is positive. Solving the hard-margin problem
    with that noise in the rewards then changes only the rows that were nearly drawn otherwise,
    and so takes out the imbalance that the draw put in.
    """
    noise = (np.float32(0.5) - problem.draws) * np.float32(point.width)
    noisy = problem.with_rewards(problem.reward() + noise)
    start = replace(point, width=point.width / 4, tails=None)
    return noisy, _solve_near_margin(noisy, penalty, start, solver, np.zeros_like(noise), _DRAW_GAP)


def relax(problem: Problem, penalty: float, point: Point, solver: str) -> Relaxation:
    """The hard margin's solution, from a smoothed one."""
    if point.in_band <= 2 * _vertex_rows(point):
        return _solve_near_margin(problem, penalty, point, solver, None)
    # Ties leave thousands of rows partly kept. Nudging each row's reward at random, by as much as
    # the smoothing, settles them without bias, and the rows left open then cancel the noise.
    nudge = (problem.draws[::-1] - np.float32(0.5)) * np.float32(point.width)
    return _solve_near_margin(
        problem, penalty, replace(point, width=point.width / 4), solver, nudge
    )


def _vertex_rows(point: Point) -> float:
    """An exact solution has no more rows in doubt than this."""
    return 1.5 * np.count_nonzero(point.b) + 32


def _solve_near_margin(
    problem: Problem,
    penalty: float,
    point: Point,
    solver: str,
    nudges: Array | None,
    gap: float = _ACCEPTED_GAP,
) -> Relaxation:
    """Solve the rows near the margin with the rest fixed, and free more until the gap is small.

    Given `nudges` to its reward, each row starts wholly kept or wholly dropped.
    """
    goal, weights, b = problem.goal, problem.weights, point.b
    nudge = np.zeros_like(weights) if nudges is None else nudges

    def dual(b: Array, margins: Array) -> float:
        hinge = (np.maximum(margins, 0) * weights).sum(dtype=float)
        return float(hinge + penalty * goal.ridge(b) / 2)

    def shares(margins: Array, rows: slice) -> Array:
        if nudges is None:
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
        rewards = problem.reward(rows) + nudge[rows].astype(float)
        block, reach = problem.block(rows), point.reach[rows]
        model = Model(block, weights[rows].astype(float), reach, goal, rewards)
        if not problem.is_small:
            hold_rest(model, share[rows], total, kept, problem.earned(share * weights))
            model.stiffness, model.most_gain = stiffness * goal.elastic, 0.5 * bound + 10
        descent = Descent(model, penalty, b, point.width, point.tails if problem.is_small else None)
        descent.narrow(_PRECISION, _vertex_rows(point))
        descent.settle(_PRECISION)
        share[rows], total, kept = _polish(descent, rewards - nudge[rows], solver)
        value = problem.earned(share * weights) - goal.cost(total, kept, penalty)
        feasible = goal.excess(total, kept).max() <= 0.5 + 1e-5 * kept
        if not problem.is_small and feasible and _is_close(value, bound, gap):
            break

        before, after = margins, problem.sweep(descent.b)[0]
        b, margins = lowest_between((b, before), (descent.b, after), dual)
        bound = dual(b, margins)
        if bound < 1 or (feasible and _is_close(value, bound, gap)):
            break
        # Free the fixed rows that this solution would move first.
        wrong = ((after + nudge > 0) != (share > 0.5)) & (weights > 0)
        wrong[rows] = False
        stiffness /= 10
        when = (before + nudge) * (2 * share - 1) / (np.abs(after - before) + 1e-9)
        rows = np.union1d(rows, least(np.flatnonzero(wrong), when, len(rows) // 2))
    converged = feasible and _is_close(value, bound, gap)
    return Relaxation(b, margins, share, rows, total, kept, value, bound, bool(converged))


def least(rows: Array, keys: Array, most: int) -> Array:
    """Up to `most` of these ascending rows, with the lowest keys."""
    if len(rows) <= most:
        return rows
    own = keys if len(keys) == len(rows) else keys.take(rows)
    return rows.take(np.sort(np.argpartition(own, most)[:most]))


def _is_close(value: float, bound: float, gap: float) -> bool:
    return abs(bound - value) <= gap * bound + 0.5


def _polish(descent: Descent, rewards: Array, solver: str) -> tuple[Array, Array, float]:
    """Solve the rows at the margin exactly, and take the answer if it really is better."""
    model, goal, penalty = descent.model, descent.model.goal, descent.penalty
    share, total, kept = descent.share.copy(), descent.total, descent.kept
    count = min(len(descent.band) + 8, _QP_ROWS)
    rows = least(np.arange(len(share)), np.abs(descent.margins), count)
    block, weights = model.block.take(rows), model.weights[rows]
    sums = total, kept
    exact = solve_margin(block, weights, rewards[rows], share[rows], goal, sums, penalty, solver)
    if exact is not None:
        change = weights * (exact - share[rows])
        sums = total + block.total(change), kept + float(change.sum())
        no_worse = goal.excess(*sums).max() <= goal.excess(total, kept).max() + 1e-4
        cost = goal.cost(*sums, penalty) - goal.cost(total, kept, penalty)
        if no_worse and change @ rewards[rows] >= cost:
            share[rows] = exact
            return share, *sums
    return share, total, kept
