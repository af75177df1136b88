"""Solve the smoothed problem on any number of rows, with few passes over them.

Newton's method sees a sample, drawn mostly from near the margin. Each full pass then corrects the
sample's sums to the true ones, so the sample only has to supply the curvature.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._progress import tick
from .._study import Array
from .linear import Curvature
from .newton import Descent, Model, chances, share_kept, smoothed_loss
from .problem import Problem

_MOST_SWEEPS = 12
_FIRST_WIDTH = 2.0
_ROUGH = 0.02  # the precision that a first sample is worth
_PRECISION = 1e-3


@dataclass(frozen=True)
class Point:
    """A solution of the smoothed problem."""

    b: Array
    width: float
    hinge: float
    in_band: float  # the weight of the rows that are partly kept
    reach: Array  # how far each row's margin tends to move with `b`
    tails: Curvature | None  # Newton's damping, which a solve nearby can use again

    @classmethod
    def of(cls, descent: Descent, reach: Array) -> "Point":
        in_band = float(descent.model.weights[descent.band].sum())
        return cls(descent.b, descent.width, max(descent.hinge, 0.0), in_band, reach, descent.tails)


def sketch(problem: Problem, penalty: float, start: Point | None) -> Point:
    """A rough solution, from a sample of the rows alone."""
    if problem.is_small:
        model = Model(problem.whole, problem.weights, problem.leverage, problem.goal)
    else:
        model = _sample(problem, problem.weights, problem.leverage, problem.capacity(penalty))[0]
    if problem.goal.disjoint or not problem.is_small:
        # A rough solve says little about any one level, so their multipliers are held near zero.
        model.stiffness = problem.goal.elastic * (len(problem) / len(model.block))
    b = np.zeros(len(problem.goal.centre)) if start is None else start.b
    descent = Descent(model, penalty, b, _FIRST_WIDTH if start is None else start.width)
    descent.narrow(_ROUGH)
    return Point.of(descent, problem.leverage)


def solve(problem: Problem, penalty: float, start: Point) -> Point:
    """Improve on `start` until a pass over all the rows finds little left to gain."""
    weights, goal = problem.weights, problem.goal
    b, width, reach, size = start.b, start.width, start.reach, problem.capacity(penalty)
    if problem.is_small:
        descent = Descent(
            Model(problem.whole, weights, reach, goal), penalty, b, width, start.tails
        )
        descent.narrow(_PRECISION)
        return Point.of(descent, reach)

    def loss(b: Array, margins: Array) -> float:
        return smoothed_loss(margins, weights, width) + penalty * goal.ridge(b) / 2

    def rule(margins: Array, rows: slice) -> Array:
        return share_kept(margins, width) * weights[rows]

    stiffness = len(problem) / size  # the rows that a sampled one stands for
    last: tuple[Array, Array] | None = None
    for _ in range(_MOST_SWEEPS):
        tick()
        margins, total = problem.sweep(b, rule)
        if last is not None:
            reach = np.maximum(reach, _reach_of(problem.leverage, margins - last[1]))
            stiffness /= 5
            if loss(b, margins) > loss(*last):
                # The sample misled: go part of the way only, and look at more rows from now on.
                b = lowest_between(last, (b, margins), loss)[0]
                size, stiffness = min(2 * size, 4 * problem.capacity()), 10 * stiffness
                margins, total = problem.sweep(b, rule)
        last = b, margins

        closeness = weights / np.maximum(np.abs(margins), width)
        model, rows = _sample(problem, closeness, reach, size)
        kept = float(rule(margins, slice(None)).sum(dtype=float))
        hold_rest(model, share_kept(margins[rows], width), total, kept)
        model.stiffness, model.most_gain = stiffness * goal.elastic, loss(b, margins)
        descent = Descent(model, penalty, b, width)
        descent.narrow(_PRECISION)
        gain = Descent(model, penalty, b, descent.width).loss - descent.loss
        b, width = descent.b, descent.width
        if gain <= 10 * _PRECISION * descent.scale:
            break
        # Newton's method travels further in a wider band, and there may be far to go.
        width = max(width, min(0.3 * gain / descent.scale, 1.0))
    return Point.of(descent, reach)


def lowest_between(
    start: tuple[Array, Array], end: tuple[Array, Array], loss: Callable[[Array, Array], float]
) -> tuple[Array, Array]:
    """The `b` and margins of least loss on the way from `start` to `end`. The loss is convex."""
    best, lowest = end, loss(*end)
    for part in (0.5, 0.25, 0.1, 0.03, 0.003, 0.0):
        point = start[0] + part * (end[0] - start[0]), start[1] + part * (end[1] - start[1])
        if (here := loss(*point)) >= lowest:
            break
        best, lowest = point, here
    return best


def _reach_of(leverage: Array, change: Array) -> Array:
    """How far a step moved each row, on the leverage's scale."""
    change = np.abs(change)
    probe = slice(None, None, len(change) // 2_000 + 1)
    unit = float(np.quantile(change[probe] / leverage[probe], 0.75)) + 1e-6
    return np.minimum(change / unit, 1000 * leverage)


def hold_rest(model: Model, share: Array, total: Array, kept: float) -> None:
    """Make the model's sums `total` and `kept` when its own rows have this `share`."""
    mass = model.weights * share
    model.fixed_total, model.fixed_kept = total - model.block.total(mass), kept - mass.sum()


def _sample(problem: Problem, closeness: Array, reach: Array, size: int) -> tuple[Model, Array]:
    """About `size` of the rows that could cross the margin, weighted to stand for all."""
    chance = chances(closeness * reach, size)
    rows = np.flatnonzero(problem.draws < chance)
    weights = problem.weights[rows] / chance[rows].astype(float)
    return Model(problem.block(rows), weights, reach[rows], problem.goal), rows
