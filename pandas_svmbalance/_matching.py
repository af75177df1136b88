"""Find the subset: solve, round, check the promise on whole rows, and insist on it if need be."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from . import _overlap
from ._arms import arm_part
from ._balance import Balance
from ._dose import dose_part
from ._errors import DataError
from ._promise import Breach
from ._reading import is_size, option
from ._setup import Demands, Part, Setup
from ._solver.gacv import gacv
from ._solver.path import Path
from ._solver.problem import Problem
from ._solver.relaxation import Relaxation, relax
from ._solver.rounding import round_rows
from ._study import Array
from ._tightening import tightened

_MOST_ATTEMPTS = 8
_FEWEST_DOSES = 4
_SMALLEST_PENALTY = 1e-4  # stands in for zero: smaller ones would chase the features' round-off


@dataclass(frozen=True)
class Solution:
    """One part's whole rows."""

    part: Part
    relaxation: Relaxation
    keep: Array
    mean: Array


@dataclass(frozen=True)
class Subset:
    keep: Array  # in the basis's order
    solutions: list[Solution]
    penalty: float | None  # None where the subset is simply the largest within the constraints
    after: Balance
    breaches: list[Breach]


def read_penalty(given: Any) -> str | float:
    if isinstance(given, str):
        return option("penalty", given, ("auto", "gacv"))
    if not is_size(given):
        raise DataError(f'penalty={given!r} must be "auto", "gacv" or a finite number, 0 or more.')
    return float(given)


def make_part(setup: Setup, arm: int | None, demands: Demands) -> Part:
    return dose_part(setup, demands) if setup.design.is_dose else arm_part(setup, arm, demands)


class Matcher:
    def __init__(self, setup: Setup, solver: str, with_ks: bool = False) -> None:
        _overlap.check_separation(setup)
        self.setup, self.solver = setup, solver
        self.with_ks = with_ks or setup.design.mode == "kernel"
        self._paths: list[tuple[Part, Path]] = []

    @property
    def paths(self) -> list[tuple[Part, Path]]:
        """The problems with no constraints but the strata."""
        if not self._paths:
            parts = [make_part(self.setup, arm, Demands()) for arm in self.setup.solved_arms]
            self._paths = [(part, Path(part.problem)) for part in parts]
        return self._paths

    @property
    def ladder(self) -> list[float]:
        return max((path.ladder for _, path in self.paths), key=max)

    def gacv(self, penalty: float, solutions: list[Solution] | None = None) -> float:
        """The SVM's cross-validated loss per row, from its `solutions` if they are at hand."""
        if solutions is None:
            solved = [self._relax(path, penalty) for _, path in self.paths]
        else:
            solved = [(solution.part.problem, solution.relaxation) for solution in solutions]
        weight = sum(part.problem.weights.sum(dtype=float) for part, _ in self.paths)
        return float(sum(gacv(*parts, penalty) for parts in solved) / weight)

    def choose(self, rule: str | float) -> float:
        if rule == "gacv":
            return min(self.ladder, key=self.gacv)
        if rule == "auto":
            # The arm that is hardest to balance already sets the size of the error.
            return max(path.automatic() for _, path in self.paths)
        return float(rule)

    def match(self, rule: str | float) -> Subset:
        """A subset that keeps the promise, or an OverlapError."""
        design = self.setup.design
        largest = rule == "auto" and design.mode == "linear" and design.tolerance is not None
        found = self._insist(None, None) if largest else None
        if found is None:
            penalty = self.choose(rule)
            first = found = self.unconstrained(penalty)
            if first is None or first.breaches:
                found = self._insist(penalty, first)
            if found is None and penalty > 0 and not largest:
                found = self._insist(None, first)
            if found is None:
                raise _overlap.refusal(self.setup, first.breaches if first else [], penalty == 0)
        if beyond := _overlap.beyond_support(self.setup, found.after):
            raise _overlap.refusal(self.setup, beyond, exact_method=False)
        return found

    def unconstrained(self, penalty: float) -> Subset | None:
        """The SVM's subset at this penalty, whether or not it keeps the promise."""
        solutions = [self._solve(part, path, penalty) for part, path in self.paths]
        return self._judge(solutions, penalty)

    def _solve(self, part: Part, path: Path, penalty: float | None) -> Solution | None:
        penalty = path.anchor if penalty is None else max(penalty, _SMALLEST_PENALTY)
        problem, relaxation = self._relax(path, penalty)
        rounded = round_rows(problem, relaxation, penalty)
        return rounded and Solution(replace(part, problem=problem), relaxation, *rounded)

    def _relax(self, path: Path, penalty: float) -> tuple[Problem, Relaxation]:
        problem, point = path.at(penalty)
        relaxation = relax(problem, penalty, point, self.solver)
        for _ in range(3):
            if (weights := self._without_levers(problem, relaxation)) is None:
                break
            problem, point = Path(replace(problem, weights=weights)).at(penalty)
            relaxation = replace(
                relax(problem, penalty, point, self.solver), bound=relaxation.bound
            )
        return problem, relaxation

    def _without_levers(self, problem: Problem, relaxation: Relaxation) -> Array | None:
        """Bar extreme rows if a sliver of one holds the balance up, as no whole row could."""
        rows = relaxation.open_rows
        far = max(10, 0.2 * relaxation.kept) / math.sqrt(self.setup.basis.linear)
        slivers = rows[(relaxation.share[rows] > 1e-12) & (relaxation.share[rows] < 0.5)]
        if not (problem.leverage[slivers] > far).any():
            return None
        weights = np.where((problem.leverage > far) & (relaxation.share < 0.5), 0, problem.weights)
        return weights if np.count_nonzero(weights) > 1 else None

    def _judge(self, found: list[Solution | None], penalty: float | None) -> Subset | None:
        setup, design = self.setup, self.setup.design
        solutions = [solution for solution in found if solution is not None]
        if len(solutions) < len(found):
            return None
        keep = np.ones(len(setup.basis), dtype=bool)
        for solution in solutions:
            keep[solution.part.rows] = solution.keep
        treatment = setup.basis.treatment.take(np.flatnonzero(keep))
        if design.is_dose:
            if len(treatment) < _FEWEST_DOSES or treatment.min() == treatment.max():
                return None
        elif np.bincount(treatment, minlength=len(design.arms)).min() < 2:
            return None
        after = setup.balance(keep, self.with_ks)
        return Subset(keep, solutions, penalty, after, setup.promise.breaches(after))

    def _insist(self, penalty: float | None, last: Subset | None) -> Subset | None:
        """Solve with the promise as constraints, tightening those that whole rows still break."""
        demands = Demands(penalised=penalty is not None, radius=self.setup.promise.limits)
        for attempt in range(_MOST_ATTEMPTS):
            if last is not None:
                demands = tightened(self.setup, demands, last.keep, last.after, attempt)
            last = self._judge(self._solve_arms(demands, penalty), penalty)
            if last is None or not last.breaches:
                return last
        return None

    def _solve_arms(self, demands: Demands, penalty: float | None) -> list[Solution | None]:
        setup = self.setup

        def solve(arm: int | None, demands: Demands) -> Solution | None:
            part = make_part(setup, arm, demands)
            return self._solve(part, Path(part.problem), penalty)

        if len(setup.solved_arms) == 1:
            return [solve(setup.solved_arms[0], demands)]
        # Two arms may err in opposite directions, so each has half the tolerance. An arm that
        # cannot manage that takes more, and the arms after it must stay close to it.
        tolerance, solutions = demands.radius, []
        assert tolerance is not None
        widest = setup.promise.drift_limits if setup.design.target is None else tolerance
        low, high = -widest * 0.999, widest * 0.999
        halved = replace(demands, cuts={cut: limit / 2 for cut, limit in demands.cuts.items()})
        for arm in setup.solved_arms:
            near = (-tolerance / 2).clip(low, high), (tolerance / 2).clip(low, high)
            for bottom, top in (near, (low, high)):
                box = replace(halved, offset=(bottom + top) / 2, radius=(top - bottom) / 2)
                if (solution := solve(arm, box)) is not None:
                    break
            if solution is None:
                return [None]
            solutions.append(solution)
            means = self._standard_means(solution, box)
            low, high = np.maximum(low, means - tolerance), np.minimum(high, means + tolerance)
        return list(solutions)

    def _standard_means(self, solution: Solution, box: Demands) -> Array:
        """An arm's distance from the target on each term, in standard deviations."""
        assert box.offset is not None
        terms, means = solution.part.terms, box.offset.copy()
        boxed = terms >= 0
        means[terms[boxed]] += (solution.mean - solution.part.problem.goal.centre)[boxed]
        return means
