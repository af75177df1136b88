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
    hinge: float  # the loss of the rows that are kept whole, past the band's inner edge
    kept: float
    in_band: float  # the weight of the rows that are partly kept
    reach: Array  # how far each row's margin tends to move with `b`
    tails: Curvature | None  # Newton's damping, which a solve nearby can use again

    @classmethod
    def of(cls, descent: Descent, reach: Array, width: float) -> "Point":
        in_band = float(descent.model.weights[descent.band].sum())
        hinge = max(descent.hinge(width / 2), 0.0)
        return cls(descent.b, descent.width, hinge, descent.kept, in_band, reach, descent.tails)


def _descend(descent: Descent, width: float, precision: float) -> None:
    """Go to the optimum with a band of this width, or of none."""
    if width:
        descent.reach_width(width, precision)
    else:
        descent.narrow(precision)


def sketch(problem: Problem, penalty: float, start: Point | None) -> Point:
    """A rough solution, from a sample of the rows alone."""
    if problem.is_small:
        model = _whole(problem, problem.leverage)
    else:
        model = _sample(problem, problem.weights, problem.leverage, problem.capacity(penalty))[0]
    if problem.goal.disjoint or not problem.is_small:
        # A rough solve says little about any one level, so their multipliers are held near zero.
        model.stiffness = problem.goal.elastic * (len(problem) / len(model.block))
    b = np.zeros(len(problem.goal.centre)) if start is None else start.b
    descent = Descent(model, penalty, b, _FIRST_WIDTH if start is None else start.width)
    _descend(descent, problem.width(penalty), _ROUGH)
    return Point.of(descent, problem.leverage, problem.width(penalty))


def solve(problem: Problem, penalty: float, start: Point) -> Point:
    """Improve on `start` until a pass over all the rows finds little left to gain."""
    weights, goal = problem.weights, problem.goal
    b, width, reach, size = start.b, start.width, start.reach, problem.capacity(penalty)
    wanted = problem.width(penalty)
    width = max(width, wanted)
    if problem.is_small:
        descent = Descent(_whole(problem, reach), penalty, b, width, start.tails)
        _descend(descent, wanted, _PRECISION)
        return Point.of(descent, reach, wanted)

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
        share = share_kept(margins, width)
        mass = share * weights
        hold_rest(model, share[rows], total, float(mass.sum(dtype=float)), problem.earned(mass))
        if wanted:
            # A partly kept row's margin is `width * (share - 1/2)`, and counts for no hinge loss.
            charge = width * (share - 0.5)
            in_model = (model.weights * share[rows]) @ charge[rows]
            model.fixed_reward -= float((mass * charge).sum(dtype=float) - in_model)
        model.stiffness, model.most_gain = stiffness * goal.elastic, loss(b, margins)
        descent = Descent(model, penalty, b, width)
        _descend(descent, wanted, _PRECISION)
        gain = Descent(model, penalty, b, descent.width).loss - descent.loss
        b, width = descent.b, descent.width
        if gain <= 10 * _PRECISION * descent.scale:
            break
        # Newton's method travels further in a wider band, and there may be far to go.
        width = max(width, min(0.3 * gain / descent.scale, 1.0))
    return Point.of(descent, reach, wanted)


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


def hold_rest(model: Model, share: Array, total: Array, kept: float, earned: float) -> None:
    """Give the model these sums over all rows, when its own rows have this `share`."""
    mass = model.weights * share
    model.fixed_total, model.fixed_kept = total - model.block.total(mass), kept - mass.sum()
    model.fixed_reward = earned - float((mass * model.rewards).sum())


def _whole(problem: Problem, reach: Array) -> Model:
    return Model(problem.whole, problem.weights, reach, problem.goal, problem.reward())


def _sample(problem: Problem, closeness: Array, reach: Array, size: int) -> tuple[Model, Array]:
    """About `size` of the rows that could cross the margin, weighted to stand for all."""
    chance = chances(closeness * reach, size)
    rows = np.flatnonzero(problem.sampling_keys < chance)
    weights = problem.weights[rows] / chance[rows].astype(float)
    block = problem.block(rows)
    return Model(block, weights, reach[rows], problem.goal, problem.reward(rows)), rows
