"""The regularisation path: solutions along a grid of penalties.

Each solution is warm-started from the one before it, counting from a fixed base. So it depends on
its penalty alone, and not on what was solved earlier: a frontier's row and `match` agree.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._core.types import Indices
from . import subsampling, tiny_strata
from .apportion import at_size, with_whole_quotas
from .newton import share_kept
from .problem import NEARLY, Problem
from .relaxation import Shares
from .subsampling import Iterate

_FOR_WEIGHTS = 3  # the variance of weights counts three times
_GRID_POINTS = 10  # from the base penalty to nearly all rows
_TIGHTEST = 0.25  # the one penalty below the base, as a multiple of it
_MOST_REFITS = 8  # of features that depend on the rows kept
_FAR_SHORT = 0.5  # of the size that gives each stratum a row
_SAMPLE = 25_000  # rows, for a refit


class Earlier(NamedTuple):
    """The solutions at the base penalty of a problem that has since gained features."""

    free: Iterate
    final: Iterate | None  # where the size was held

    def among(self, places: Indices) -> Earlier:
        """For features that had these places, or -1 if they are new."""

        def moved(point: Iterate) -> Iterate:
            return replace(point, b=np.append(point.b, 0.0)[places], damping=None)

        return Earlier(moved(self.free), self.final and moved(self.final))


class PenaltyPath:
    def __init__(
        self,
        problem: Problem,
        unconstrained: PenaltyPath | None = None,
        earlier: Earlier | None = None,
    ) -> None:
        """A problem with constraints may have the path of the same one without them."""
        self.problem, self._unconstrained, self._earlier = problem, unconstrained, earlier
        self._unit = rounded(0.5 * problem.typical_weight)
        # The automatic penalty when no imbalance is left. A kernel's many features overstate how
        # much of an outcome they explain, so there the variance counts double.
        factor = _FOR_WEIGHTS if problem.is_weighting else 2 if problem.smoothing else 1
        self.base_penalty = rounded(factor * self._unit)
        self._solved: dict[float, tuple[Problem, Iterate]] = {}
        self._final: dict[float, tuple[Problem, Iterate]] = {}
        self._method = subsampling if problem.tiny_strata is None else tiny_strata
        self._latest: tuple[float, Shares] | None = None

    @cached_property
    def penalty_grid(self) -> list[float]:
        """Eleven penalties, ascending to one that keeps nearly every row."""
        problem = self.problem
        rows = _spaced(len(problem), 2_000)
        block, weights = problem.block(rows), problem.weights[rows].astype(float)
        moments, stands_for = problem.moments, len(problem) / len(rows)
        pull = (
            (block.total(weights) - weights.sum() * moments.centre) * moments.penalised * stands_for
        )
        # With every row kept, b = pull / penalty, and a row stays while z . b < 1.
        top = np.quantile(block.dot(pull) - moments.centre @ pull, 0.95)
        ratio = max(float(max(top, 0) / self._unit) ** (1 / (_GRID_POINTS - 1)), 1.3)
        steps = [_TIGHTEST, *(ratio**step for step in range(_GRID_POINTS))]
        return [rounded(self._unit * step) for step in steps]

    def at(self, penalty: float) -> tuple[Problem, Iterate]:
        """The problem, refitted to the rows that this penalty keeps, and its solution."""
        if penalty not in self._final:
            problem, point = self.free_solution(penalty)
            if problem.smoothing and point.kept < NEARLY * (fewest := problem.sizes[0]):
                # A higher penalty would give these shares too, after many more solves.
                problem, point = at_size(problem, point, fewest)
                if penalty == self.base_penalty and self._earlier and self._earlier.final:
                    point = replace(point, b=self._earlier.final.b)
                point = self._method.solve(problem, penalty, point)
            self._final[penalty] = problem.with_shift(point.shift), point
        return self._final[penalty]

    def free_solution(self, penalty: float) -> tuple[Problem, Iterate]:
        """The same, even if that keeps less than a row for each stratum."""
        if penalty not in self._solved:
            self._solved[penalty] = self._solve(penalty)
        return self._solved[penalty]

    def near(self, problem: Problem, penalty: float) -> PenaltyPath:
        """The path of a slightly changed copy of the problem `at` a penalty, solved from there."""
        path, start = PenaltyPath(problem := replace(problem, refit=None)), self.at(penalty)[1]
        start = _loosened(problem, replace(start, shift=0.0, damping=None))
        path._solved[penalty] = problem, self._method.solve(problem, penalty, start)
        return path

    def as_earlier(self) -> Earlier:
        (_, free), (problem, final) = self.free_solution(base := self.base_penalty), self.at(base)
        return Earlier(free, final if problem.has_fixed_size else None)

    def to_draw(self, penalty: float) -> tuple[Problem, Iterate]:
        """Like `at`, with whole numbers for the quotas of many strata."""
        if (whole := with_whole_quotas(*self.at(penalty))) is None:
            return self.at(penalty)
        return whole[0], self._method.solve(whole[0], penalty, whole[1])

    def shares(self, penalty: float) -> Shares:
        if self._latest is None or self._latest[0] != penalty:
            self._latest = penalty, Shares.at(*self.at(penalty))
        return self._latest[1]

    def _solve(self, penalty: float) -> tuple[Problem, Iterate]:
        method = self._method
        # Under constraints one penalty is asked for, and with many the way there is the slow part.
        if penalty == self.base_penalty or (
            self.problem.is_wide and self.problem.moments.radius.any()
        ):
            problem = self.problem
            point = self._rough(problem, penalty, self._start(penalty))
            for _ in range(_MOST_REFITS):
                if (moved := _refit(problem, None, point)) is None:
                    break
                problem, point = moved, self._rough(moved, penalty, _loosened(moved, point))
            if _is_far_short(problem, point):
                return problem, point  # it is only a start for the solve at that size
        else:
            parent = self._parent(penalty)
            problem, point = self.free_solution(parent)
            problem = _refit(problem, penalty, point) or problem
            point = _loosened(problem, point, 0.1 * math.log(penalty / parent))
        point = method.solve(problem, penalty, point)
        for _ in range(_MOST_REFITS):
            if (moved := _refit(problem, penalty, point)) is None:
                break
            problem, point = moved, method.solve(moved, penalty, _loosened(moved, point))
        return problem, point

    def _rough(self, problem: Problem, penalty: float, start: Iterate | None) -> Iterate:
        if self._earlier and start and _is_far_short(problem, start):
            return start  # more features would only keep still less
        return self._method.warm_start(problem, penalty, start)

    def _start(self, penalty: float) -> Iterate | None:
        """The earlier solution, or for a wide problem that without its constraints."""
        if self._earlier is not None:
            return self._earlier.free
        if self._unconstrained is None or not self.problem.is_wide:
            return None
        (other, point), own = self._unconstrained.at(penalty), self.problem.moments
        shared, theirs = own.radius == 0, other.moments.radius == 0
        if not np.array_equal(own.penalised[shared], other.moments.penalised[theirs]):
            return None
        b = np.zeros(len(shared))
        b[shared] = point.b[theirs]
        return replace(point, b=b)

    def _parent(self, penalty: float) -> float:
        if penalty < 2 * self.base_penalty:
            return self.base_penalty if 16 * penalty > self.base_penalty else rounded(8 * penalty)
        return max([self.base_penalty, *(step for step in self.penalty_grid if step < penalty)])


def rounded(penalty: float) -> float:
    """Three digits, so that a printed penalty can be passed back."""
    return float(f"{penalty:.3g}")


def _is_far_short(problem: Problem, point: Iterate) -> bool:
    return bool(problem.smoothing and point.kept < _FAR_SHORT * problem.sizes[0])


def _spaced(length: int, most: int) -> Indices:
    return np.arange(0, length, length // most + 1)


def _loosened(problem: Problem, point: Iterate, least: float = 0.0) -> Iterate:
    """Newton's method travels further in a wider band."""
    width = min(max(point.width * (1 if problem.smoothing else 4), least), 2.0)
    return replace(
        point, width=width, damping=point.damping and point.damping * (width / point.width)
    )


def _refit(problem: Problem, penalty: float | None, point: Iterate) -> Problem | None:
    if problem.refit is None:
        return None
    rows = _spaced(len(problem), _SAMPLE)
    level = problem.reward(rows) + point.shift + problem.moments.level(point.b)
    margins = level - problem.block(rows).dot(point.b)
    mass = share_kept(margins, point.width, problem.cap) * problem.weights[rows]
    mass *= point.kept / max(mass.sum(), 1e-30)
    moved = problem.refit(rows[mass > 0], mass[mass > 0], penalty)
    return moved and replace(moved, weights=problem.weights)
