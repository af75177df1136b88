"""A finished match, apart from how it was solved."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from .._balance.criteria import BalanceCriteria
from .._balance.regions.joint import describe_regions
from .._balance.regions.region import Region
from .._balance.statistics import Balance
from .._core.hashing import digest, fingerprint
from .._core.types import Floats, Hashes, Indices
from .duals import Fitted, row_scores, size_bound
from .matcher import Subset
from .population import Population
from .strata import StrataFacts
from .task import Task


@dataclass(frozen=True)
class GroupFacts:
    """One group of `by`, with its balance in its own standard deviations."""

    name: str
    before: int  # rows
    kept: int
    worst: float  # |SMD|, or |correlation| for a dose
    ks: float | None


@dataclass(frozen=True)
class OutsideFacts:
    named: tuple[int, ...]  # the positions of the columns that it describes
    rows: float | None  # a frame's effective rows; None for published means
    support: float  # the effective rows or units of the sample that stand for it


class RowFacts(NamedTuple):
    """What is known of each of the table's usable rows."""

    hashes: Hashes
    untrimmed: Indices  # positions among them
    kept: Indices  # likewise
    weights: Floats | None  # those that balance the kept rows
    scores: Floats  # NaN for a row that was trimmed
    shares: Floats
    ties: Indices  # positions in the frame, of rows that equal others in every matched column


@dataclass(frozen=True, kw_only=True)
class Findings(ABC):
    """All but the rows themselves."""

    population: Population
    criteria: BalanceCriteria
    after: Balance
    strata: StrataFacts = StrataFacts()  # noqa: RUF009  (it cannot be changed)
    penalty: float | None  # None where the constraints alone decide
    bound: int | None
    converged: bool
    regions: tuple[Region, ...]  # those that became features
    unbalanced: str  # in words, the regions that are still so
    bands: dict[int | None, float]  # for each solved arm, the width of scores that are partly kept
    groups: tuple[GroupFacts, ...] = ()
    outside: OutsideFacts | None = None

    @classmethod
    def _of(cls, task: Task, subset: Subset, more: dict[str, Any]) -> Self:
        solutions = subset.solutions
        return cls(
            population=task.population,
            criteria=task.criteria,
            after=subset.after,
            penalty=subset.penalty,
            bound=size_bound(task, subset),
            converged=all(solution.relaxation.converged for solution in solutions),
            regions=tuple(task.kernel.regions) if task.kernel else (),
            unbalanced=describe_regions(subset.regions, task.study),
            bands={arm: s.shares.width for arm, s in zip(task.solved_arms, solutions, strict=True)},
            **more,
        )

    @property
    @abstractmethod
    def sizes(self) -> Indices:
        """The rows kept in each group."""

    @property
    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def row_facts(self) -> RowFacts:
        """Only for a table that is in memory."""


@dataclass(frozen=True, kw_only=True)
class Result(Findings):
    kept: Indices  # positions in the population's study
    weights: Floats | None  # those that balance the kept rows
    scores: Floats  # these two have an entry for every usable row, trimmed or not
    shares: Floats

    @classmethod
    def of(cls, task: Task, subset: Subset) -> Self:
        kept, population = task.positions(subset.keep), task.population
        found = row_scores(task.rows, list(map(Fitted.of, subset.solutions)))
        if population.trimmed:
            everyone = np.array([[np.nan], [0]], np.float32).repeat(len(population.whole), axis=1)
            everyone[:, population.rows], found = found, list(everyone)
        weights = task.weighted(subset.keep).mass.take(kept) if task.design.is_weighting else None
        strata = task.strata.facts(kept) if task.strata else StrataFacts()
        more = {"kept": kept, "weights": weights, "scores": found[0], "shares": found[1]}
        return cls._of(task, subset, more | {"strata": strata})

    @property
    def sizes(self) -> Indices:
        return self.population.study.group_sizes(self.kept)

    @property
    def fingerprint(self) -> str:
        return fingerprint(digest(self.population.hashed.hashes.take(self.kept), self.weights))

    def row_facts(self) -> RowFacts:
        population = self.population
        rows, ties = population.rows, population.study.rows.take(population.order.ties)
        kept = rows.take(self.kept)
        return RowFacts(population.hashes, rows, kept, self.weights, self.scores, self.shares, ties)
