"""The loop that meets the promise, with each step on all the rows done in their partitions."""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from ..._balance.regions.joint import UnbalancedRegion
from ..._balance.regions.screening import EmptyRegion
from ..._core.order import RowOrder
from ..._core.partitions import Partitions
from ..._core.sampling import KeyedRows
from ..._core.types import Floats, Kept
from ..._solver.gacv import gacv
from ..._solver.newton import share_kept
from ..._solver.partitioned import KeyedProblem, PartitionedProblem
from ..._solver.partitioned_rows import draw_partitions, weigh_partitions
from ..._solver.path import PenaltyPath
from ..._solver.relaxation import Shares
from ..constraints import Constraints, tightened
from ..design_matrix import Subproblem
from ..matcher import Matcher, Subset
from ..preparation import grown
from ..solution import Solution
from .kept import KeptRows, kept_of
from .table import PartitionedPopulation, Table
from .task import PartitionedTask


@dataclass(frozen=True)
class PartitionedSubset(Subset):
    """Its `keep` is that of the task's sample."""

    all_keep: Partitions[Kept] = field(kw_only=True)  # in the order of each partition's study
    kept: KeptRows = field(kw_only=True)

    @property
    def rows(self) -> int:
        return int(self.kept.sizes.sum())


def prepare_table(table: Table, solver: str, with_ks: bool = False) -> PartitionedMatcher:
    def start(known: list[EmptyRegion]) -> PartitionedMatcher:
        population = PartitionedPopulation(table).check().screen(known)
        return PartitionedMatcher(PartitionedTask(population, solver), with_ks)

    return grown(start)


class PartitionedMatcher(Matcher):
    task: PartitionedTask

    def unbalanced_shares(self, lenience: float) -> list[UnbalancedRegion]:
        """Among so many rows a draw hides little, so the rows themselves are searched."""
        found = self.attempt(self.choose("auto"))[1]
        return found.regions if found else []

    def searched(self, subset: Subset) -> Subset:
        if not self.is_kernel:
            return subset
        population, kept = self.task.population, cast(PartitionedSubset, subset).kept
        return replace(subset, regions=kept.unbalanced(population.space, population.unmatched))

    def _solve(
        self, subproblem: Subproblem, path: PenaltyPath, penalty: float | None
    ) -> Solution | None:
        problem, point = path.at(penalty := penalty or path.base_penalty)
        finish = weigh_partitions if problem.is_weighting else draw_partitions
        if (found := finish(cast(PartitionedProblem, problem), penalty, point)) is None:
            return None
        width = point.width if problem.smoothing or problem.is_weighting else 0.0
        shares = Shares(point.b, np.empty(0), np.empty(0), width)
        return Solution(
            subproblem._replace(problem=problem), penalty, shares, found.relaxation, found.sample,
            found.mean, all_margins=found.margins, all_keep=found.keep,
        )  # fmt: skip

    def _loss(
        self, subproblem: Subproblem, path: PenaltyPath, penalty: float, solution: Solution | None
    ) -> float:
        problem, point = path.at(penalty)
        b, width = point.b, point.width

        def loss(part: KeyedProblem, *known: Floats) -> list[float]:
            margins = known[0] if known else part.sweep(b)[0]
            return [gacv(part, margins, share_kept(margins, width) * (part.weights > 0), penalty)]

        known = [solution.all_margins] if solution and solution.all_margins else []
        return float(cast(PartitionedProblem, problem).parts.sum(loss, *known)[0])

    def _measured(
        self, keep: Kept, solutions: list[Solution], penalty: float | None
    ) -> Subset | None:
        task, design, arms = self.task, self.task.design, self.task.solved_arms

        def joined(part: KeyedRows, order: RowOrder, *each: Kept) -> Kept:
            own, treatment = np.ones(len(order.rows), each[0].dtype), order.of(part.study.treatment)
            for arm, values in zip(arms, each, strict=True):
                own[order.rows if arm is None else order.rows[treatment == arm]] = values
            return own

        each = [cast(Partitions, solution.all_keep) for solution in solutions]
        table = task.population.table
        all_keep = table.parts.map(joined, table.orders, *each).persist()
        kept = KeptRows(design, table.parts.map(kept_of, all_keep).store())
        kept = kept.averaging_one() if design.is_weighting else kept
        if not kept.sizes.all() or not design.kind.is_enough(kept.sample.study.treatment):
            return None
        after = kept.balance(task.before.terms, self.with_ks)
        violations = task.criteria.violations(after)
        return PartitionedSubset(
            keep, solutions, penalty, after, violations, all_keep=all_keep, kept=kept
        )

    def _tightened(self, constraints: Constraints, last: Subset, attempt: int) -> Constraints:
        """The task's sample may hold few of the kept rows, so gaps are sought in their own."""
        kept, task = cast(PartitionedSubset, last).kept, copy(self.task)
        study, keys = kept.sample
        task.rows = rows = task.rows.format.rows(KeyedRows(replace(study, weights=None), keys))
        mass = rows.of(kept.stands_for * study.mass)
        found = tightened(task, constraints, mass, last.after, attempt)
        return replace(found, kept=last.keep)
