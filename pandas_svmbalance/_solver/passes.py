"""A pass over all the rows: their sums at some `b`, and a sample of those near the margin."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._core.partitions import partition
from .._core.types import Floats, Indices
from .active_set import ActiveSet
from .curvature import chances
from .newton import share_kept, smoothed_loss
from .problem import Problem

PARTS_OF_THE_WAY = (1.0, 0.5, 0.25, 0.1, 0.03, 0.003, 0.0)  # back from a step that went too far
_USUAL_LEVERAGE = 3.0  # few rows have more
_TEMPORARIES = 6  # numbers that a sum holds for each row


class Totals(NamedTuple):
    """Sums over rows, each with its weight and its share."""

    total: Floats
    kept: float
    earned: float
    charged: float  # for being partly kept: such a row's margin is `width * (share - 1/2)`
    hinge: float  # the smoothed loss

    def plus(self, other: Totals) -> Totals:
        return Totals._make(map(operator.add, self, other, strict=True))


def sweep(problem: Problem, b: Floats, width: float) -> tuple[Floats, Totals]:
    """Every row's margin, and their sums."""
    weights, cap = problem.weights, problem.cap
    margins, total = problem.sweep(b, lambda m, rows: share_kept(m, width, cap) * weights[rows])

    def sums(rows: slice) -> list[float]:
        share = share_kept(own := margins[rows].astype(float), width, cap)
        kept, squares = float((mass := share * weights[rows]).sum()), mass @ share
        hinge = mass @ own + width / 2 * (kept - squares)
        return [kept, problem.earned(mass, rows), width * (squares - kept / 2), hinge]

    return margins, Totals(total, *map(float, partition(len(margins), _TEMPORARIES).sum(sums)))


def loss_of(problem: Problem, margins: Floats, width: float) -> float:
    """The smoothed loss of all the rows."""

    def loss(rows: slice) -> list[float]:
        own, weights = margins[rows].astype(float), problem.weights[rows]
        return [smoothed_loss(own, weights, width, problem.cap)]

    return float(partition(len(margins), _TEMPORARIES).sum(loss)[0])


def closeness(problem: Problem, margins: Floats, width: float) -> Floats:
    """How much each row bears on the curvature. A step moves those of high leverage far."""

    def of(rows: slice) -> Floats:
        distance = -margins[rows] if problem.is_weighting else abs(margins[rows])
        distance = distance / np.maximum(problem.leverage[rows] / _USUAL_LEVERAGE, 1)
        return problem.weights[rows] / np.maximum(distance, width)

    return partition(len(margins), _TEMPORARIES).per_row(of)


def losses_between(problem: Problem, last: Floats, margins: Floats, width: float) -> Floats:
    """The smoothed loss at each part of the way from the `last` margins to these."""
    each = (last + part * (margins - last) for part in PARTS_OF_THE_WAY)
    return np.array([loss_of(problem, own, width) for own in each])


def sample(
    problem: Problem, importance: Floats, reach: Floats, size: int
) -> tuple[ActiveSet, Indices]:
    """About `size` of the rows that could cross the margin, weighted to stand for all."""
    chance = chances(importance * reach, size)
    rows = np.flatnonzero(problem.sampling_keys < chance)
    weights = problem.weights[rows] / chance[rows].astype(float)
    return ActiveSet.of(problem, rows, weights, reach), rows


class Pass(NamedTuple):
    totals: Totals
    last_hinge: float  # that of the margins which were last accepted, with this pass's band
    hinges: Callable[[], Floats]  # see `losses_between`
    accept: Callable[[], tuple[ActiveSet, Floats]]  # gives the sample, and its margins


class Passes:
    """Passes over rows that are all in memory."""

    def __init__(self, problem: Problem, reach: Floats) -> None:
        self.problem, self.reach = problem, reach
        self.rows, self.all_reach = len(problem), None
        self._last: Floats | None = None

    def first_sample(self, size: int) -> ActiveSet:
        """One that is taken before anything is known of the margins."""
        return sample(self.problem, self.problem.weights, self.reach, size)[0]

    def run(self, b: Floats, width: float, size: int) -> Pass:
        problem, last, last_hinge = self.problem, self._last, np.inf
        margins, totals = sweep(problem, b, width)
        if last is not None:
            usual = usual_change(problem.leverage, change := margins - last)
            self.reach = reach_after(self.reach, problem.leverage, change, usual)
            last_hinge = loss_of(problem, last, width)

        def accept() -> tuple[ActiveSet, Floats]:
            self._last = margins
            active, rows = sample(problem, closeness(problem, margins, width), self.reach, size)
            return active, margins[rows]

        start = margins if last is None else last
        return Pass(
            totals, last_hinge, lambda: losses_between(problem, start, margins, width), accept
        )


def usual_change(leverage: Floats, change: Floats) -> float:
    """How far a step moved most rows, for each unit of their leverage."""
    probe = slice(None, None, len(change) // 2_000 + 1)
    return float(np.quantile(np.abs(change[probe]) / leverage[probe], 0.75)) + 1e-6


def reach_after(reach: Floats, leverage: Floats, change: Floats, usual: float) -> Floats:
    """A row that one step moved far is likely to be moved far by the next."""
    return np.maximum(reach, np.minimum(np.abs(change) / usual, 1000 * leverage))
