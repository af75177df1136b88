"""Solve the smoothed problem on any number of rows, with few passes over them.

Newton's method sees a sample, drawn mostly from near the margin. Each full pass then corrects the
sample's sums to the true ones, so the sample only has to supply the curvature.
"""

from dataclasses import dataclass

import numpy as np

from .._progress import tick
from .._study import Array
from .newton import Descent, Model, share_kept, smoothed_loss
from .problem import Problem

_MOST_SWEEPS = 30
_FIRST_WIDTH = 2.0
_ROUGH = 0.02  # the precision that a first sample is worth


@dataclass(frozen=True)
class Point:
    """A solution of the smoothed problem."""

    b: Array
    width: float
    kept: float
    in_band: float  # the weight of the rows that are partly kept

    @classmethod
    def of(cls, descent: Descent) -> "Point":
        in_band = float(descent.model.weights[descent.band].sum())
        return cls(descent.b, descent.width, descent.kept, in_band)


def sketch(problem: Problem, penalty: float, start: Point | None) -> Point:
    """A rough solution, from a sample of the rows alone."""
    if problem.is_small:
        model = Model(problem.whole, problem.weights, problem.goal)
    else:
        model = _sample(problem, problem.weights * problem.leverage, problem.capacity)[0]
    b = np.zeros(len(problem.goal.centre)) if start is None else start.b
    descent = Descent(model, penalty, b, _FIRST_WIDTH if start is None else start.width)
    descent.narrow(_ROUGH)
    return Point.of(descent)


def solve(
    problem: Problem, penalty: float, start: Point, precision: float, effort: int = 1
) -> Point:
    """Improve on `start` until the duality gap is about `precision`, relatively."""
    if problem.is_small:
        model = Model(problem.whole, problem.weights, problem.goal)
        descent = Descent(model, penalty, start.b, start.width)
        descent.narrow(precision)
        return Point.of(descent)

    weights = problem.weights
    b, width, size = start.b, start.width, problem.capacity * effort
    last: tuple[Array, Array] | None = None

    def loss(b: Array, margins: Array) -> float:
        return smoothed_loss(margins, weights, width) + penalty * problem.goal.ridge(b) / 2

    def rule(margins: Array, rows: slice) -> Array:
        return share_kept(margins, width) * weights[rows]

    for _ in range(_MOST_SWEEPS):
        tick()
        margins, total = problem.sweep(b, rule)
        if last is not None and loss(b, margins) > loss(*last):
            # The sample misled: go part of the way only, and look at more rows from now on.
            old_b, old_margins = last
            between = (
                (old_b + part * (b - old_b), old_margins + part * (margins - old_margins))
                for part in (0.5, 0.25, 0.1, 0.03, 0.003)
            )
            b = min(between, key=lambda point: loss(*point))[0]
            size = min(2 * size, 8 * problem.capacity * effort)
            margins, total = problem.sweep(b, rule)
        last = b, margins

        closeness = weights * problem.leverage
        closeness /= np.maximum(np.abs(margins), width)
        model, rows = _sample(problem, closeness, size)
        mass = model.weights * share_kept(margins[rows], width)
        model.fixed_total = total - model.block.total(mass)
        model.fixed_kept = float(rule(margins, slice(None)).sum(dtype=float) - mass.sum())
        model.most_gain = 2 * loss(b, margins)

        descent = Descent(model, penalty, b, width)
        descent.narrow(precision)
        gain = Descent(model, penalty, b, descent.width).loss - descent.loss
        b, width = descent.b, descent.width
        if gain <= 10 * precision * descent.scale:
            break
    return Point.of(descent)


def _sample(problem: Problem, importance: Array, size: int) -> tuple[Model, Array]:
    """About `size` rows, drawn in proportion to `importance` and weighted to stand for all."""
    stride = len(importance) // 20_000 + 1
    probe = importance[::stride].astype(float)
    factor = size / stride / max(probe.sum(), 1e-300)
    for _ in range(6):
        factor *= size / stride / max(np.minimum(probe * factor, 1).sum(), 1.0)
    factor = min(factor, 1e30)
    rows = np.flatnonzero(problem.draws < importance * factor)
    chance = np.minimum(importance[rows].astype(float) * factor, 1)
    return Model(problem.block(rows), problem.weights[rows] / chance, problem.goal), rows
