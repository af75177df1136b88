"""Find the subset: solve, round, check the promise on whole rows, and insist on it if need be."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from .._balance.criteria import Violation
from .._balance.regions.joint import UnbalancedRegion, describe_regions
from .._balance.regions.region import Region
from .._balance.statistics import Balance
from .._core.errors import OverlapError
from .._core.treatment import Dose
from .._core.types import Floats, Kept, Penalty
from .._solver.gacv import gacv
from .._solver.path import PenaltyPath
from .._solver.problem import Problem
from .._solver.tuning import TunedPath
from . import refusals
from .arms import arm_subproblem
from .constraints import Constraints, tightened
from .design_matrix import Subproblem
from .dose import dose_subproblem
from .solution import Solution, relax_subproblem, solve_subproblem
from .task import Task
from .units import by_unit

_MOST_ATTEMPTS = 8  # by then the constraints are a fifth tighter than asked
_FEW_ARMS = 5
_GROSS = 0.1  # the size of a region's imbalance at which a match is refused
_FEWEST_EFFECTIVE = 1.999  # rows of an arm: a subset too needs two
_SMALLEST_PENALTY = 1e-4  # stands in for zero: smaller ones would chase the features' round-off


@dataclass(frozen=True)
class Subset:
    keep: Kept  # in the order of the task's rows
    solutions: list[Solution]
    penalty: float | None  # None where the subset is simply the largest within the constraints
    after: Balance
    violations: list[Violation]
    regions: list[UnbalancedRegion] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return int(np.count_nonzero(self.keep))


def _gross(subset: Subset) -> list[UnbalancedRegion]:
    return [imbalance for imbalance in subset.regions if imbalance.size > _GROSS]


def make_subproblem(task: Task, arm: int | None, constraints: Constraints) -> Subproblem:
    if isinstance(task.design.kind, Dose):
        found = dose_subproblem(task, constraints)
    else:
        found = arm_subproblem(task, arm, constraints)
    return found if task.rows.first is None else by_unit(found, task.rows.first, task.rows.weights)


class Matcher:
    def __init__(self, task: Task, with_ks: bool = False) -> None:
        self.task = task
        self.is_kernel = task.design.mode == "kernel"
        self.with_ks = with_ks or self.is_kernel
        self._paths: list[tuple[Subproblem, TunedPath]] = []
        self._attempts: dict[float, tuple[Subset | None, Subset | None]] = {}

    @property
    def paths(self) -> list[tuple[Subproblem, TunedPath]]:
        """The problems with no constraints but the strata."""
        if not self._paths:
            subproblems = [
                make_subproblem(self.task, arm, Constraints()) for arm in self.task.solved_arms
            ]
            self._paths = [(each, TunedPath(each.problem)) for each in subproblems]
        return self._paths

    def with_regions(self, regions: list[Region], weight: float = 1.0) -> Self:
        """A matcher that balances these regions too, and is solved from where this one stands."""
        grown = type(self)(task := self.task.with_regions(regions, weight), self.with_ks)
        for arm, (old, path) in zip(task.solved_arms, self.paths, strict=True):
            old.problem.release()
            new = make_subproblem(task, arm, Constraints())
            places = new.matrix.places_in(old.matrix)
            earlier = None if places is None else path.as_earlier().among(places)
            grown._paths.append((new, TunedPath(new.problem, earlier=earlier)))
        return grown

    def unbalanced_shares(self, lenience: float) -> list[UnbalancedRegion]:
        """The regions that a draw at the automatic penalty can be expected to leave."""
        share = np.ones(len(self.task.rows), dtype=np.float32)
        for subproblem, path in self.paths:
            share[subproblem.rows] = path.shares(path.automatic).share[subproblem.units]
            self._spare(subproblem.problem)
        return self.task.unbalanced(share, lenience)

    @property
    def penalty_grid(self) -> list[float]:
        return max((path.penalty_grid for _, path in self.paths), key=max)

    def gacv(self, penalty: float, solutions: list[Solution] | None = None) -> float:
        """The SVM's cross-validated loss per row, from its `solutions` if they are at hand."""
        total = sum(
            self._loss(*pair, self._own(at, penalty), solutions[at] if solutions else None)
            for at, pair in enumerate(self.paths)
        )
        return total / sum(
            float(subproblem.problem.weights.sum(dtype=float)) for subproblem, _ in self.paths
        )

    def _loss(
        self, subproblem: Subproblem, path: PenaltyPath, penalty: float, solution: Solution | None
    ) -> float:
        if solution is not None:
            shares = solution.shares
        elif self.is_kernel:
            shares = path.shares(penalty)
        else:
            shares = relax_subproblem(self.task, subproblem, path, penalty)[1]
        return gacv(path.at(penalty)[0], shares.margins, shares.share, penalty)

    def _solve(
        self, subproblem: Subproblem, path: PenaltyPath, penalty: float | None
    ) -> Solution | None:
        found = solve_subproblem(self.task, subproblem, path, penalty)
        self._spare(subproblem.problem, *([found.subproblem.problem] if found else []))
        return found

    def _spare(self, *problems: Problem) -> None:
        """Many arms' features would fill the memory, and each one's are quick to make again."""
        for problem in problems if len(self.task.solved_arms) > _FEW_ARMS else ():
            problem.release()

    def choose(self, rule: Penalty) -> float:
        if rule == "gacv":
            return min(self.penalty_grid, key=self.gacv)
        if rule == "auto":
            return max(path.automatic for _, path in self.paths)
        return float(rule)

    def _own(self, at: int, penalty: float) -> float:
        """One arm's penalty, when that of the arm which is hardest to balance is `penalty`.

        In kernel mode the others keep theirs in proportion, or that arm would loosen them all.
        """
        if self.is_kernel and (own := self.paths[at][1].automatic) != (top := self.choose("auto")):
            penalty = own if penalty == top else own * penalty / top
        return max(penalty, _SMALLEST_PENALTY)

    def match(self, rule: Penalty) -> Subset:
        """A subset that keeps the promise, or an OverlapError."""
        design = self.task.design
        largest = rule == "auto" and design.mode == "linear" and design.tolerance is not None
        if largest and (found := self._solve_constrained(None, None)):
            return found
        penalty = self.choose(rule)
        first, found = self.attempt(penalty)
        if found is None and penalty > 0 and not largest:
            found = self._loosest(first)
        if found is None:
            raise self._refusal(first, exact_method=penalty == 0)
        if found.regions and penalty > (auto := self.choose("auto")):
            # No constraint can hold every region, so the penalty comes down until they are gone.
            for lower in [
                *(step for step in self.penalty_grid[::-1] if auto < step < penalty),
                auto,
            ]:
                if (tighter := self.attempt(lower)[1]) and (lower == auto or not tighter.regions):
                    found = replace(tighter, penalty=penalty)
                    break
        if (gross := _gross(found)) and not self._is_only_too_large():
            raise OverlapError(
                f"No balanced subset was found for estimand={design.estimand!r}. The closest "
                f"leaves {describe_regions(gross, self.task.study)}. Filter those rows out, or try "
                "fewer covariates."
            )
        return found

    def _is_only_too_large(self) -> bool:
        """Whether the subset grew for a tiny stratum's sake, and had no gross imbalance before."""
        penalty = max(path.of_least_error for _, path in self.paths)
        smaller = self.attempt(penalty)[1] if penalty < self.choose("auto") else None
        return smaller is not None and not _gross(smaller)

    def attempt(self, penalty: float) -> tuple[Subset | None, Subset | None]:
        """The SVM's own subset at this penalty, and the nearest one within the tolerance."""
        if penalty not in self._attempts:
            first = self.unconstrained(penalty)
            is_good = first is not None and not first.violations
            found = first if is_good else self._solve_constrained(penalty, first)
            self._attempts[penalty] = first, found and self.searched(found)
        return self._attempts[penalty]

    def searched(self, subset: Subset) -> Subset:
        """The subset with any regions that break the joint promise, which is kernel mode's."""
        if not self.is_kernel:
            return subset
        return replace(subset, regions=self.task.unbalanced(subset.keep))

    def _loosest(self, first: Subset | None) -> Subset | None:
        """Any subset within the tolerance, unless an experiment of its size would be closer."""
        task = self.task
        if (found := self._solve_constrained(None, first)) is None:
            return None
        after = found.after
        gaps = task.criteria.gaps(after)
        chance = (1 / np.sort(after.independent.max(axis=0))[:2]).sum()
        is_close = np.mean((gaps * task.criteria.binding) ** 2) <= chance
        return self.searched(found) if is_close else None

    def _refusal(self, closest: Subset | None, exact_method: bool) -> OverlapError:
        task, design = self.task, self.task.design
        lead, violations = "The closest subset leaves", closest.violations if closest else []
        if not violations:
            lead = "Before matching, the worst are"
            violations = task.criteria.violations(task.before)
        return refusals.refusal(design, task.names, violations, lead, exact_method)

    def unconstrained(self, penalty: float) -> Subset | None:
        """The SVM's subset at this penalty, whether or not it keeps the promise."""
        solutions = [
            self._solve(*pair, self._own(at, penalty)) for at, pair in enumerate(self.paths)
        ]
        return self._judge(solutions, penalty)

    def _judge(self, found: list[Solution | None], penalty: float | None) -> Subset | None:
        task, design = self.task, self.task.design
        solutions = [solution for solution in found if solution is not None]
        if len(solutions) < len(found):
            return None
        keep = np.ones(len(task.rows), dtype=solutions[0].keep.dtype)
        for solution in solutions:
            keep[solution.subproblem.rows] = solution.keep[solution.subproblem.units]
        subset = self._measured(keep, solutions, penalty)
        if subset is None or not design.is_weighting:
            return subset
        return subset if subset.after.independent.max(axis=0).min() >= _FEWEST_EFFECTIVE else None

    def _measured(
        self, keep: Kept, solutions: list[Solution], penalty: float | None
    ) -> Subset | None:
        task = self.task
        treatment = task.rows.treatment.take(np.flatnonzero((keep > 0) & task.rows.is_first))
        if not (task.holds_strata(keep) and task.design.kind.is_enough(treatment)):
            return None
        after = task.balance(keep, self.with_ks)
        return Subset(keep, solutions, penalty, after, task.criteria.violations(after))

    def _tightened(self, constraints: Constraints, last: Subset, attempt: int) -> Constraints:
        return tightened(self.task, constraints, last.keep, last.after, attempt)

    def _solve_constrained(self, penalty: float | None, last: Subset | None) -> Subset | None:
        """Solve with the promise as constraints, tightening those that whole rows still break."""
        constraints = Constraints(
            penalised=penalty is not None, radius=self.task.criteria.constraints
        )
        for attempt in range(_MOST_ATTEMPTS):
            if last is not None:
                constraints = self._tightened(constraints, last, attempt)
            last = self._judge(self._solve_arms(constraints, penalty), penalty)
            if last is None or not last.violations:
                return last
        return None

    def _solve_arms(self, constraints: Constraints, penalty: float | None) -> list[Solution | None]:
        task = self.task

        def solve(arm: int | None, constraints: Constraints) -> Solution | None:
            subproblem = make_subproblem(task, arm, constraints)
            if penalty is None:
                return self._solve(subproblem, PenaltyPath(subproblem.problem), None)
            at = task.solved_arms.index(arm)
            path = PenaltyPath(subproblem.problem, self.paths[at][1])
            return self._solve(subproblem, path, self._own(at, penalty))

        if len(task.solved_arms) == 1:
            return [solve(task.solved_arms[0], constraints)]
        # Two arms may err in opposite directions, so each has half the tolerance. An arm that
        # cannot manage that takes more, and the arms after it must stay close to it.
        tolerance, solutions = constraints.radius, []
        assert tolerance is not None
        widest = task.criteria.drift_limits if task.design.target.arm is None else tolerance
        low, high = -widest * 0.999, widest * 0.999
        halved = replace(
            constraints, cuts={cut: limit / 2 for cut, limit in constraints.cuts.items()}
        )
        for arm in task.solved_arms:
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

    def _standard_means(self, solution: Solution, box: Constraints) -> Floats:
        """An arm's distance from the target on each term, in standard deviations."""
        assert box.offset is not None
        terms, means = solution.subproblem.terms, box.offset.copy()
        boxed = terms >= 0
        means[terms[boxed]] += (solution.mean - solution.subproblem.problem.moments.centre)[boxed]
        return means
