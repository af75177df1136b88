"""Find the subset: solve, round, check the promise on whole rows, and insist on it if need be."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from . import _overlap
from ._arms import arm_part
from ._balance import Balance
from ._dose import dose_part
from ._errors import DataError, OverlapError
from ._promise import Breach
from ._reading import is_size, option
from ._regions.joint import Imbalance, in_words
from ._setup import Demands, Part, Setup
from ._solution import Solution, relax_part, solve_part
from ._solver.gacv import gacv
from ._solver.path import Path
from ._study import Array
from ._tightening import tightened

_MOST_ATTEMPTS = 8
_GROSS = 0.1  # the size of a region's imbalance at which a match is refused
_FEWEST_DOSES = 4
_SMALLEST_PENALTY = 1e-4  # stands in for zero: smaller ones would chase the features' round-off


@dataclass(frozen=True)
class Subset:
    keep: Array  # in the basis's order
    solutions: list[Solution]
    penalty: float | None  # None where the subset is simply the largest within the constraints
    after: Balance
    breaches: list[Breach]
    regions: list[Imbalance] = field(default_factory=list)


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
        self.setup, self.solver = setup, solver
        self.is_kernel = setup.design.mode == "kernel"
        self.with_ks = with_ks or self.is_kernel
        self._paths: list[tuple[Part, Path]] = []
        self._attempts: dict[float, tuple[Subset | None, Subset | None]] = {}

    @property
    def paths(self) -> list[tuple[Part, Path]]:
        """The problems with no constraints but the strata."""
        if not self._paths:
            parts = [make_part(self.setup, arm, Demands()) for arm in self.setup.solved_arms]
            self._paths = [(part, Path(part.problem)) for part in parts]
        return self._paths

    def forget(self) -> None:
        """Drop what was solved, after the features have changed."""
        self._paths, self._attempts = [], {}

    def shares(self) -> Array:
        """Every row's share at the automatic penalty."""
        share = np.ones(len(self.setup.basis), dtype=np.float32)
        for part, path in self.paths:
            share[part.rows] = path.shares(path.automatic).share
        return share

    @property
    def ladder(self) -> list[float]:
        return max((path.ladder for _, path in self.paths), key=max)

    def gacv(self, penalty: float, solutions: list[Solution] | None = None) -> float:
        """The SVM's cross-validated loss per row, from its `solutions` if they are at hand."""
        total = 0.0
        for at, (part, path) in enumerate(self.paths):
            own = self._own(at, penalty)
            if solutions is not None:
                shares = solutions[at].shares
            else:
                shares = (
                    path.shares(own)
                    if self.is_kernel
                    else relax_part(self.setup, self.solver, part, path, own)[1]
                )
            total += gacv(path.at(own)[0], shares.margins, shares.share, own)
        return total / sum(float(part.problem.weights.sum(dtype=float)) for part, _ in self.paths)

    def choose(self, rule: str | float) -> float:
        if rule == "gacv":
            return min(self.ladder, key=self.gacv)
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

    def match(self, rule: str | float) -> Subset:
        """A subset that keeps the promise, or an OverlapError."""
        design = self.setup.design
        largest = rule == "auto" and design.mode == "linear" and design.tolerance is not None
        if largest and (found := self._insist(None, None)):
            return found
        penalty = self.choose(rule)
        first, found = self.attempt(penalty)
        if found is None and penalty > 0 and not largest:
            found = self._loosest(first)
        if found is None:
            raise self._refusal(first, exact_method=penalty == 0)
        if found.regions and penalty > (auto := self.choose("auto")):
            # No constraint can hold every region, so the penalty comes down until they are gone.
            for lower in [*(rung for rung in self.ladder[::-1] if auto < rung < penalty), auto]:
                if (tighter := self.attempt(lower)[1]) and (lower == auto or not tighter.regions):
                    found = replace(tighter, penalty=penalty)
                    break
        if gross := [imbalance for imbalance in found.regions if imbalance.size > _GROSS]:
            raise OverlapError(
                f"No balanced subset was found for estimand={design.estimand!r}. The closest "
                f"leaves {in_words(gross, self.setup.study)}. Filter those rows out, or try fewer "
                "covariates."
            )
        return found

    def attempt(self, penalty: float) -> tuple[Subset | None, Subset | None]:
        """The SVM's own subset at this penalty, and the nearest one within the tolerance."""
        if penalty not in self._attempts:
            first = self.unconstrained(penalty)
            found = self._insist(penalty, first) if first is None or first.breaches else first
            self._attempts[penalty] = first, found and self.searched(found)
        return self._attempts[penalty]

    def searched(self, subset: Subset) -> Subset:
        """The subset with any regions that break the joint promise, which is kernel mode's."""
        if not self.is_kernel:
            return subset
        return replace(subset, regions=self.setup.unbalanced(subset.keep))

    def _loosest(self, first: Subset | None) -> Subset | None:
        """Any subset within the tolerance, unless an experiment of its size would be closer."""
        setup, design = self.setup, self.setup.design
        if (found := self._insist(None, first)) is None:
            return None
        after = found.after
        gaps = after.corr.T if design.is_dose else after.smd(setup.before.scale(design))
        chance = (1 / np.sort(after.size.max(axis=0))[:2]).sum()
        is_close = np.mean((gaps * setup.promise.binding) ** 2) <= chance
        return self.searched(found) if is_close else None

    def _refusal(self, closest: Subset | None, exact_method: bool) -> OverlapError:
        setup, design = self.setup, self.setup.design
        lead, breaches = "The closest subset leaves", closest.breaches if closest else []
        if not breaches:
            lead, breaches = "Before matching, the worst are", setup.promise.breaches(setup.before)
        may_trim = not design.trim and not design.is_dose
        return _overlap.refusal(
            design, setup.names, breaches, lead, exact_method=exact_method, may_trim=may_trim
        )

    def unconstrained(self, penalty: float) -> Subset | None:
        """The SVM's subset at this penalty, whether or not it keeps the promise."""
        solutions = [
            solve_part(self.setup, self.solver, *pair, self._own(at, penalty))
            for at, pair in enumerate(self.paths)
        ]
        return self._judge(solutions, penalty)

    def _judge(self, found: list[Solution | None], penalty: float | None) -> Subset | None:
        setup, design = self.setup, self.setup.design
        solutions = [solution for solution in found if solution is not None]
        if len(solutions) < len(found):
            return None
        keep = np.ones(len(setup.basis), dtype=bool)
        for solution in solutions:
            keep[solution.part.rows] = solution.keep
        if not setup.holds_strata(keep):
            return None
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
        demands = Demands(penalised=penalty is not None, radius=self.setup.promise.constraints)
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
            own = None if penalty is None else self._own(setup.solved_arms.index(arm), penalty)
            return solve_part(self.setup, self.solver, part, Path(part.problem), own)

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
