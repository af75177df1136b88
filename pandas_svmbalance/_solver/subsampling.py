"""Solve the smoothed problem on any number of rows, with few passes over them.

Newton's method sees a sample, drawn mostly from near the margin, with `weights / chance`. Each full
pass then corrects the sample's sums to the true ones,

    fixed_total = total of all rows - total of the sample

so the sample only has to supply the curvature: a subsampled Newton method (Byrd and others, 2011).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._core.partitions import Partitions
from .._core.progress import tick
from .._core.types import Floats
from .active_set import ActiveSet
from .hessian import Hessian
from .newton import NewtonSolver, share_kept
from .partitioned import PartitionedProblem, PartitionPasses
from .passes import PARTS_OF_THE_WAY, Passes
from .problem import FULL_WIDTH, Problem

MOST_SWEEPS = 12  # passes over all rows; two or three are usual
ROUGH = 0.02  # the precision that a first sample is worth
_PRECISION = 1e-3  # of the objective
_CHEAP_CELLS = 3_000_000  # in a sample whose steps take next to no time
_NARROWER = 5  # for a hard margin, since the rows in its last band are drawn at random
_MOST_GROWTH = 4  # of a sample that has misled
_THIN_BAND = 0.02  # which only a high penalty has
_EXACT, _ROUNDOFF = 1e-11, 1e-6  # what single precision allows of a gain, and of a whole loss

_Dual = tuple[Floats, Floats]  # `b`, and every row's margin


@dataclass(frozen=True)
class Iterate:
    """A solution of the smoothed problem."""

    b: Floats
    width: float
    hinge: float  # the loss of the rows that are kept whole, past the band's inner edge
    kept: float
    in_band: float  # the weight of the rows that are partly kept
    reach: Floats  # how far each row's margin tends to move with `b`
    damping: Hessian | None  # Newton's damping, which a solve nearby can use again
    # In a table of partitions, of which `reach` has only a few rows.
    all_reach: Partitions[Floats] | None = None
    shift: float = 0.0  # what every reward needs for `b` to give this size, where that was held

    @classmethod
    def of(cls, newton: NewtonSolver, reach: Floats, width: float) -> Iterate:
        in_band = float(newton.active.weights[newton.band].sum())
        hinge = max(newton.hinge(width / 2), 0.0)
        return cls(newton.b, newton.width, hinge, newton.kept, in_band, reach, newton.damping)


def _descend(newton: NewtonSolver, width: float, precision: float) -> None:
    """Go to the optimum with a band of this width, or of none."""
    if width:
        newton.reach_width(width, precision)
    else:
        newton.narrow(precision)


def precision_for(problem: Problem, start: Iterate) -> float:
    """Shares are mended when rows are drawn, but weights are the answer as they stand."""
    if not problem.is_weighting:
        return _PRECISION
    if problem.is_small or not (problem.smoothing or problem.moments.penalised.all()):
        return _EXACT
    # A gain of 1/2 is an imbalance of one standard error, and here all features share far less.
    return min(_PRECISION / 100, 3e-4 * len(start.b) / max(start.kept, 1.0))


def _passes(
    problem: Problem, reach: Floats, all_reach: Partitions[Floats] | None = None
) -> Passes | PartitionPasses:
    if isinstance(problem, PartitionedProblem):
        return PartitionPasses(problem, reach, all_reach)
    return Passes(problem, reach)


def _first_size(problem: Problem, penalty: float) -> int:
    """A start from nothing takes many steps, so with many dense features it takes fewer rows."""
    size, features = problem.capacity(penalty), len(problem.moments.centre)
    if problem.moments.disjoint or problem.is_wide:
        return size
    return min(size, max(size // 4, 16 * features, _CHEAP_CELLS // features))


def warm_start(problem: Problem, penalty: float, start: Iterate | None) -> Iterate:
    """A rough solution, from a sample of the rows alone."""
    passes = _passes(problem, problem.leverage)
    if problem.is_small:
        active = ActiveSet.of(problem, None, problem.weights, problem.leverage)
    else:
        active = passes.first_sample(_first_size(problem, penalty))
    if problem.moments.disjoint or not problem.is_small:
        # A rough solve says little about any one level, so their multipliers are held near zero.
        active.proximal_weight = problem.moments.elastic * (passes.rows / len(active.block))
    b = np.zeros(len(problem.moments.centre)) if start is None else start.b
    newton = NewtonSolver(active, penalty, b, FULL_WIDTH if start is None else start.width)
    _descend(newton, problem.width(penalty), ROUGH)
    return Iterate.of(newton, problem.leverage, problem.width(penalty))


def solve(problem: Problem, penalty: float, start: Iterate) -> Iterate:
    """Improve on `start` until a pass over all the rows finds little left to gain."""
    weights, moments = problem.weights, problem.moments
    b, width, reach, size = start.b, start.width, start.reach, problem.capacity(penalty)
    wanted = problem.width(penalty)
    width, precision = max(width, wanted), precision_for(problem, start)
    if problem.is_small:
        active = replace(ActiveSet.of(problem, None, weights, reach), damping=start.damping)
        newton = NewtonSolver(active, penalty, b, width)
        _descend(newton, wanted, precision)
        return Iterate.of(newton, reach, wanted)

    passes = _passes(problem, reach, start.all_reach)
    largest = _MOST_GROWTH * problem.capacity()
    if 0 < wanted < _THIN_BAND and passes.rows <= largest:
        size = passes.rows  # a sample of so narrow a band would mislead, and then grow to this
    proximal_weight = passes.rows / size  # the rows that a sampled one stands for
    last, last_gain = b, np.inf
    for done in range(MOST_SWEEPS):
        tick()
        found = passes.run(b, width, size)
        proximal_weight /= 5 if done else 1
        before = found.last_hinge + moments.loss(last, penalty)
        if found.totals.hinge + moments.loss(b, penalty) > before + _ROUNDOFF * abs(before):
            # The sample misled: go part of the way only, and look at more rows from now on.
            points = [last + part * (b - last) for part in PARTS_OF_THE_WAY]
            b = points[np.argmin(found.hinges() + [moments.loss(p, penalty) for p in points])]
            size, proximal_weight = min(2 * size, largest), 10 * proximal_weight
            found = passes.run(b, width, size)
        (active, margins), totals, last = found.accept(), found.totals, b

        share = share_kept(margins, width, problem.cap)
        active.fix_other_rows(share, totals.total, totals.kept, totals.earned)
        if wanted:  # what a partly kept row is charged counts for no hinge loss
            active.fixed_reward -= totals.charged - (active.weights * share) @ (
                width * (share - 0.5)
            )
        active.proximal_weight = proximal_weight * moments.elastic
        loss = totals.hinge + moments.loss(b, penalty)
        active.most_gain = np.inf if problem.has_fixed_size else loss
        newton = NewtonSolver(active, penalty, b, width)
        _descend(newton, wanted, precision if wanted else precision / _NARROWER)
        gain = NewtonSolver(active, penalty, b, newton.width).loss - newton.loss
        b, width = newton.b, newton.width
        if gain <= min(10 * precision * newton.scale, _mendable_gain(newton, size)):
            break
        if wanted and gain > last_gain / 2:  # the sample's curvature is too far from the table's
            size = min(2 * size, largest)
        last_gain = gain
        if not wanted:  # Newton's method travels further in a wider band, and may have far to go
            width = max(width, min(0.3 * gain / newton.scale, 1.0))
    return replace(Iterate.of(newton, passes.reach, wanted), all_reach=passes.all_reach)


def _mendable_gain(newton: NewtonSolver, size: int) -> float:
    """A step's gain, such that what it leaves can be mended on `size` rows near the margin.

    A step with a gain `g` moves about `sqrt(2 g density)` rows, and the next a seventh as many.
    """
    density = float(newton.active.weights[newton.band].sum()) / newton.width
    return 1.5 * size**2 / max(density, 1e-9)


def lowest_between(start: _Dual, end: _Dual, loss: Callable[[Floats, Floats], float]) -> _Dual:
    """The `b` and margins of least loss on the way from `start` to `end`. The loss is convex."""
    best, lowest = end, loss(*end)
    for part in PARTS_OF_THE_WAY[1:]:
        point = start[0] + part * (end[0] - start[0]), start[1] + part * (end[1] - start[1])
        if (here := loss(*point)) >= lowest:
            break
        best, lowest = point, here
    return best
