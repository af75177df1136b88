"""What every attempt at a match shares: the study, its balance, its features and its strata."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from . import _unmatched
from ._balance import Balance, distinct_terms, measure, standardise, term_names
from ._features import Basis
from ._kernel import Kernel
from ._population import Population
from ._promise import Promise
from ._regions.joint import Imbalance, unbalanced_regions
from ._solver.problem import Problem
from ._strata import Allocation
from ._study import Array

_SMOOTHING = 0.5  # in kernel mode, the penalty times the width of the band of partly kept rows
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
    def __init__(self, population: Population) -> None:
        study, design, before = population.study, population.study.design, population.before
        self.population, self.strata = population, population.strata
        self.study, self.design, self.before = study, design, before
        self.names = term_names(before.terms, study.columns)
        lacking = _unmatched.lacking_terms(study, before).max(axis=1)
        terms = [
            at for at in distinct_terms(study, before, population.coded.ranks) if not lacking[at]
        ]
        self.basis = Basis(study, population.coded, population.order, before, terms)
        population.coded.words.clear()  # as large as the table, and the basis has its own copy
        self.promise = Promise(design, before, *self._leeway(lacking))
        self.kernel = (
            Kernel(population, self.basis, self.weights > 0) if design.mode == "kernel" else None
        )

    def features(self, arm: int | None) -> Basis:
        """What an arm is balanced on."""
        return self.basis if self.kernel is None else self.kernel.of_arm(arm)

    def _leeway(self, lacking: Array) -> tuple[tuple[int, ...], Array]:
        """The terms that cannot be held to their tolerance, and how far past it they may go."""
        before, design = self.before, self.design
        owner = np.array([term.covariate for term in before.terms])
        is_level = np.array([term.level is not None for term in before.terms])
        # A covariate's other levels must take up the share of those that an arm lacks.
        gap = np.bincount(owner, lacking * is_level)[owner] * is_level
        limits = np.array([*design.limits, *[np.inf] * len(design.exact)])[owner]
        is_uneven = any(each.is_uneven() for each in self.allocations.values())
        is_free = (lacking > 0) | (np.isin(owner, self.study.stratified) & is_uneven)
        excused = tuple(np.flatnonzero(is_free | (gap > limits / 2)).tolist())
        is_free |= owner >= len(design.covariates)
        return excused, np.where(is_free, np.inf, standardise(gap, before.scale(design)))

    @cached_property
    def stratified(self) -> list[int]:
        """The linear features that the exact strata settle, so that nothing else can move them."""
        owners = [self.before.terms[term].covariate for term in self.basis.terms]
        return [1 + at for at, owner in enumerate(owners) if owner in self.study.stratified]

    def unbalanced(self, share: Array, lenience: float = 0.0) -> list[Imbalance]:
        """The regions that break the joint promise, when so much of each row is kept."""
        order, (mass, shares) = self.basis.order, np.empty((2, len(share)))
        mass[order], shares[order] = self.basis.weights, share
        rows, scope, lacking = order[share > 0], self.population.scope, self.population.lacking
        return unbalanced_regions(scope, self.study, rows, mass, lacking, shares, lenience)

    @cached_property
    def smoothing(self) -> float:
        return _SMOOTHING if self.design.mode == "kernel" else 0.0

    @cached_property
    def allocations(self) -> dict[int, Allocation]:
        """For each arm that is brought to the target population, its strata's rows."""
        if self.strata is None:
            return {}
        basis, count = self.basis, len(self.strata.usable)
        masses = np.bincount(self.cells[basis.target], basis.weights[basis.target], count)

        def allocation(rows: slice) -> Allocation:
            available = np.bincount(self.cells[rows], basis.weights[rows], count)
            one_row = available / np.maximum(np.bincount(self.cells[rows], minlength=count), 1)
            return Allocation(masses, available, one_row)

        return {arm: allocation(basis.arm(arm)) for arm in self.solved_arms if arm is not None}

    @cached_property
    def solved_arms(self) -> list[int | None]:
        """The arms that are solved apart, smallest first; [None] if all rows are one problem."""
        if self.design.is_dose or self.design.estimand == "overlap":
            return [None]
        ranks = np.array(self.population.coded.ranks[0][1:])
        order = np.lexsort((ranks, np.bincount(self.study.treatment)))
        return [int(arm) for arm in order if arm != self.design.target]

    @cached_property
    def weights(self) -> Array:
        """Each row's weight in the basis's order: zero where it or its stratum cannot be used."""
        weights = self.basis.weights.copy()
        for rows in self.basis.barred:
            weights[rows] = 0
        if self.strata is not None:
            weights *= self.strata.usable[self.strata.codes[self.basis.order]]
        return weights

    @cached_property
    def cells(self) -> Array:
        """Each row's stratum, numbered as they first occur so that their labels do not matter."""
        assert self.strata is not None
        codes = self.strata.codes.take(self.basis.order)
        first = np.empty(len(self.strata.usable), dtype=np.intp)
        first[codes[::-1]] = np.arange(len(codes))[::-1]
        return np.argsort(np.argsort(first)).take(codes)

    def holds_strata(self, keep: Array) -> bool:
        """Whether each arm's kept rows are divided among the strata as they should be."""

        def holds(arm: int, allocation: Allocation) -> bool:
            rows = np.flatnonzero(keep & (self.basis.treatment == arm))
            kept = np.bincount(self.cells[rows], self.basis.weights[rows], len(allocation.shares))
            return allocation.is_met(kept, self.basis.weights.max())

        return all(holds(*pair) for pair in self.allocations.items())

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
