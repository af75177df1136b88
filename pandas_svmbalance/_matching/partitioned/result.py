"""A finished match whose rows are in partitions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, cast

import numpy as np

from ..._core.hashing import digest, fingerprint
from ..._core.partitions import Partitions
from ..._core.study import Study
from ..._core.types import Floats, Hashes, Indices, Kept, Values
from ..._features.rows import SortedRows
from ..._solver.newton import share_kept
from ..design_matrix import DesignMatrix
from ..duals import Fitted, row_scores
from ..matcher import Subset
from ..result import Findings, RowFacts
from .matcher import PartitionedSubset
from .task import PartitionedTask


@dataclass(frozen=True, kw_only=True)
class PartitionedResult(Findings):
    task: PartitionedTask
    subset: PartitionedSubset

    @classmethod
    def of(cls, task: PartitionedTask, subset: Subset) -> Self:
        return cls._of(task, subset, {"task": task, "subset": subset})

    @property
    def sizes(self) -> Indices:
        return self.subset.kept.sizes

    @cached_property
    def verdicts(self) -> Partitions[Kept]:
        """Whether each row is kept, or else its final weight."""

        def weights(factors: Floats, kept: Study) -> Floats:
            everyone = np.zeros(len(factors))
            everyone[factors > 0] = kept.mass
            return everyone

        if not self.task.design.is_weighting:
            return self.subset.all_keep
        return self.subset.all_keep.map(weights, self.subset.kept.studies).persist()

    @property
    def hashes(self) -> Partitions[Hashes]:
        """Of all the rows."""
        return self.task.population.table.hashes

    @property
    def fingerprint(self) -> str:
        def of_kept(hashes: Hashes, keep: Kept) -> int:
            return digest(hashes[keep > 0], None if keep.dtype == bool else keep[keep > 0])

        return fingerprint(*self.hashes.map(of_kept, self.verdicts))

    def row_facts(self) -> RowFacts:
        (part,), (hashes,), (keep,) = self.task.population.table.parts, self.hashes, self.verdicts
        ((scores, shares),), kept = self._scores(), np.flatnonzero(keep)
        # Of equal rows, only the first has its hash for a key.
        ties = part.study.rows[np.isin(hashes, hashes[part.keys != hashes])]
        weights = None if keep.dtype == bool else keep.take(kept)
        return RowFacts(hashes, np.arange(len(hashes)), kept, weights, scores, shares, ties)

    def _scores(self) -> Partitions[list[Floats]]:
        arms, solutions = self.task.solved_arms, self.subset.solutions

        def of_rows(rows: SortedRows, *each: Values) -> list[Floats]:
            found = []
            for arm, solution, margins, keep in zip(
                arms, solutions, each[::2], each[1::2], strict=True
            ):
                (problem, *_), shares = solution.subproblem, solution.shares
                features = cast(DesignMatrix, problem.features).on(rows, rows.arm(arm))
                share = share_kept(margins, shares.width, problem.cap) if shares.width else keep
                found.append(
                    Fitted(features, shares.b, problem.moments.level(shares.b), margins, share)
                )
            return row_scores(rows, found)

        each = [cast(Partitions, own) for s in solutions for own in (s.all_margins, s.all_keep)]
        return self.task.parts.map(of_rows, *each)
