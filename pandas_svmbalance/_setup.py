"""What every attempt at a match shares: the study, its balance, its features and its strata."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ._balance import Balance, find_terms, measure, term_names
from ._features import Basis
from ._fingerprint import Coded, arm_ranks
from ._promise import Promise, find_strays
from ._solver.problem import Problem
from ._strata import Strata
from ._study import Array, Study

_SAFETY = 2e-6  # in standard deviations: covers the float32 features


@dataclass(frozen=True)
class Demands:
    """What a problem asks for. Arrays have an entry per term, in standard deviations."""

    penalised: bool = True
    radius: Array | None = None  # how far from `offset` each mean may be
    offset: Array | None = None
    # Points of a number's distribution to constrain: its row in the basis, the point, the limit.
    cuts: dict[tuple[int, float], float] = field(default_factory=dict)
    kept: Array | None = None  # the rows of an earlier attempt, in the basis's order

    def box(self, terms: Array, seen: Any = 1.0) -> tuple[Array, Array]:
        """Centres and radii of these terms, of which a share `seen` of rows has a value."""
        assert self.radius is not None
        centre = np.zeros(len(terms)) if self.offset is None else self.offset[terms]
        return centre * seen, np.maximum(self.radius[terms] * seen - _SAFETY, 1e-7)


@dataclass(frozen=True)
class Part:
    """One problem, on a run of the basis's rows."""

    problem: Problem
    rows: slice
    terms: Array  # the term that each feature constrains, or -1


class Setup:
    def __init__(self, study: Study) -> None:
        self.study, self.design = study, study.design
        self.before = measure(study, find_terms(study))
        self.names = term_names(self.before.terms, study.covariates)
        self.promise = Promise(self.design, self.before, find_strays(study, self.before))
        self.strata = Strata(study) if study.exact else None
        coded = Coded.of(study)
        self.basis = Basis(study, coded, self.before, self.promise.excused)
        self.coded = replace(coded, words=[])

    @cached_property
    def solved_arms(self) -> list[int | None]:
        """The arms that are solved apart, smallest first; [None] if all rows are one problem."""
        if self.design.is_dose or self.design.estimand == "overlap":
            return [None]
        order = np.lexsort((arm_ranks(self.study), np.bincount(self.study.treatment)))
        return [int(arm) for arm in order if arm != self.design.target]

    @cached_property
    def weights(self) -> Array:
        """Each row's weight in the basis's order: zero where it or its stratum cannot be used."""
        weights = self.basis.weights.copy()
        for rows in self.basis.barred:
            weights[rows] = 0
        return weights if self.strata is None else weights * self.strata.usable[self.cells]

    @cached_property
    def cells(self) -> Array:
        assert self.strata is not None
        return self.strata.codes.take(self.basis.order)

    def seen(self, kept: Array | None) -> Array:
        """The share of rows that have a value, for each of the basis's linear features."""
        basis = self.basis
        among = basis.target if kept is None or self.design.target is not None else kept
        share = np.ones(len(basis.terms))
        for row, gaps in basis.gaps.items():
            share[row] = 1 - np.average(gaps[among], weights=basis.weights[among])
        return np.maximum(share, 1e-3)

    def leverage(self, groups: Array, rows: slice) -> Array:
        """The basis's leverage, raised in small groups so that a sample does not miss them."""
        counts = np.bincount(groups)
        rarity = np.sqrt(counts[counts > 0].mean() / np.maximum(counts, 1)).astype(np.float32)
        return self.basis.leverage[rows] * rarity.take(groups)

    def positions(self, keep: Array) -> Array:
        """Where the rows of a mask in the basis's order stand in the study."""
        mask = np.zeros(len(keep), dtype=bool)
        mask[self.basis.order.take(np.flatnonzero(keep))] = True
        return np.flatnonzero(mask)

    def balance(self, keep: Array, with_ks: bool) -> Balance:
        return measure(self.study, self.before.terms, with_ks, self.positions(keep))
