"""What every attempt at a match shares: the study, its balance, its features and its strata."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from .._balance.criteria import BalanceCriteria
from .._balance.measuring import measure
from .._balance.regions.joint import UnbalancedRegion, unbalanced_regions
from .._balance.regions.region import Region
from .._balance.statistics import Balance, distinct_terms, standardise
from .._core.partitions import Partitions, local
from .._core.study import Study
from .._core.types import Floats, Indices, Kept
from .._features.feature_map import FeatureMap
from .._features.rows import SortedRows
from .._features.terms import term_names
from .._solver.problem import MomentConditions, Problem
from . import unmatched
from .design_matrix import DesignMatrix
from .kernel_features import KernelFeatures
from .linear_features import linear_features
from .population import Population
from .strata import Allocation

_SMOOTHING = 0.5  # in kernel mode, the penalty times the width of the band of partly kept rows


Worth = Callable[[DesignMatrix], Floats]


class Sizes(NamedTuple):
    """What one arm must keep in each cell."""

    masses: Floats
    counts: Floats | None = None  # of rows, or of units; where these are given, they come first


class Task:
    """Every array with an entry for each row is in the order of `rows`."""

    def __init__(
        self, population: Population, solver: str, centres: tuple[float, ...] = ()
    ) -> None:
        """`centres` are the mean dose and exposure that the kept rows must have, if any."""
        self.centres = centres
        self.sizes: dict[int | None, Sizes] = {}
        study, design, before = population.study, population.study.design, population.before
        self.population, self.strata, self.solver = population, population.strata, solver
        self.study, self.design, self.before = study, design, before
        self.names = term_names(before.terms, study.columns)
        lacking = unmatched.lacking_terms(population.outline, before).max(axis=1)
        terms = [
            at for at in distinct_terms(study, before, population.hashed.ranks) if not lacking[at]
        ]
        self.linear, self.terms = linear_features(population, terms)
        self.rows, self.leverage = self.linear.rows, self.linear.leverage()
        self.criteria = BalanceCriteria(design, before, *self._leeway(lacking))
        is_kernel = design.mode == "kernel"
        self.kernel = (
            KernelFeatures(population, self.linear, self.weights > 0, self.parts)
            if is_kernel
            else None
        )
        self.smoothing = _SMOOTHING * is_kernel

    @cached_property
    def parts(self) -> Partitions[SortedRows]:
        """All the table's rows."""
        return local([self.rows])

    def with_sizes(self, sizes: dict[int | None, Sizes]) -> Self:
        """The task with these arms' sizes fixed."""
        task = copy(self)
        # Many subsets of one size have equal means, so in either mode one is drawn.
        task.sizes, task.smoothing = sizes, _SMOOTHING
        return task

    def with_regions(self, regions: list[Region], weight: float) -> Self:
        task = copy(self)
        task.kernel = copy(self.kernel)
        assert task.kernel is not None
        task.kernel.add(regions, weight)
        return task

    @cached_property
    def is_weighted(self) -> bool:
        """Whether the rows or units that may be dropped differ in weight."""
        free = self.rows.treatment != self.design.target.arm
        return bool(np.ptp(self.rows.unit_weights[free]) > 0)

    def by_cell(self, values: Kept, rows: slice) -> Floats:
        """The sum of these rows' values in each cell."""
        return np.bincount(self.cells[rows], values[rows], self.cells.max() + 1).astype(float)

    def features(self, arm: int | None) -> tuple[FeatureMap, Floats]:
        """What an arm is balanced on, and each row's leverage in that."""
        features = self.linear if self.kernel is None else self.kernel.of_arm(arm)
        return features, features.with_rarity(self.leverage)

    def problem(
        self,
        features: DesignMatrix,
        moments: MomentConditions,
        leverage: Floats,
        soft: bool,
        worth: Worth | None = None,
    ) -> Problem:
        """Only a problem with a penalty, a `soft` one, has a band of partly kept rows.

        Where rows are drawn from that band, `worth` gives each its reward.
        """
        weights, seed = self.weights[features.rows], self.design.random_state
        smoothing, is_weighting = self.smoothing * soft, self.design.is_weighting
        rewards = worth(features) if worth and smoothing and not is_weighting else None
        problem = Problem(
            features, moments, weights, leverage.copy(), seed, self.solver, smoothing,
            rewards=rewards, is_weighting=is_weighting,
        )  # fmt: skip
        has_strata = moments.disjoint and moments.is_equality[-moments.disjoint :].all()
        if has_strata and smoothing and features.sparse is not None and self.rows.first is None:
            return problem.with_strata(features.sparse[:, -moments.disjoint :])
        return problem

    def _leeway(self, lacking: Floats) -> tuple[tuple[int, ...], Floats]:
        """The terms that cannot be held to their tolerance, and how far past it they may go."""
        before, design = self.before, self.design
        owner = np.array([term.covariate for term in before.terms])
        is_level = np.array([term.level is not None for term in before.terms])
        # A covariate's other levels must take up the share of those that an arm lacks.
        gap = np.bincount(owner, lacking * is_level)[owner] * is_level
        limits = np.array([*design.limits, *[np.inf] * len(design.exact)])[owner]
        is_uneven = not design.is_weighting and any(
            each.is_uneven() for each in self.allocations.values()
        )
        is_free = (lacking > 0) | (np.isin(owner, self.study.stratified) & is_uneven)
        exempt_terms = tuple(np.flatnonzero(is_free | (gap > limits / 2)).tolist())
        is_free |= owner >= len(design.covariates)
        return exempt_terms, np.where(is_free, np.inf, standardise(gap, before.scale(design)))

    @cached_property
    def stratified(self) -> list[int]:
        """The linear features that the exact strata settle, so that nothing else can move them."""
        owners = [self.before.terms[term].covariate for term in self.terms]
        return [1 + at for at, owner in enumerate(owners) if owner in self.study.stratified]

    def unbalanced(self, share: Kept, lenience: float = 0.0) -> list[UnbalancedRegion]:
        """The regions that break the joint promise, when so much of each row is kept."""
        mass, shares = (self.rows.unsorted(x).astype(float) for x in (self.rows.weights, share))
        rows, population = self.rows.order[share > 0], self.population
        if self.design.is_weighting:  # no draw adds its noise
            mass, shares = mass * shares, np.ones(len(mass))
        return unbalanced_regions(
            population.space, self.study, rows, mass, population.lacking, shares, lenience
        )

    @cached_property
    def allocations(self) -> dict[int, Allocation]:
        """For each arm that is brought to the target population, its strata's rows."""
        if self.strata is None:
            return {}
        rows, masses = self.rows, self.by_cell(self.rows.weights, self.rows.target)

        def allocation(run: slice) -> Allocation:
            available = self.by_cell(rows.weights, run)
            one_row = available / np.maximum(self.by_cell(rows.is_first, run), 1)
            return Allocation(masses, available, one_row)

        return {arm: allocation(rows.arm(arm)) for arm in self.solved_arms if arm is not None}

    @cached_property
    def solved_arms(self) -> list[int | None]:
        """The arms that are solved apart, smallest first; [None] if all rows are one problem."""
        sizes, ranks = self.population.sizes, self.population.hashed.ranks[0][1:]
        return [*sorted(self.design.matched_arms, key=lambda arm: (sizes[arm], ranks[arm]))] or [
            None
        ]

    @cached_property
    def weights(self) -> Floats:
        """Each row's weight: zero where it or its stratum cannot be used."""
        if self.strata is None:
            return self.rows.usable_weights
        return self.rows.usable_weights * self.strata.usable[self.strata.codes[self.rows.order]]

    @cached_property
    def cells(self) -> Indices:
        """Each row's stratum, numbered as they first occur so that their labels do not matter."""
        if self.strata is None:
            return np.zeros(len(self.rows), dtype=np.intp)
        codes = self.strata.codes.take(self.rows.order)
        first = np.empty(len(self.strata.usable), dtype=np.intp)
        first[codes[::-1]] = np.arange(len(codes))[::-1]
        return np.argsort(np.argsort(first)).take(codes)

    def holds_strata(self, keep: Kept) -> bool:
        """Whether each arm's kept rows are divided among the strata as they should be."""
        rows, ratio = self.rows, self.design.ratio
        if ratio and self.solved_arms == [None]:
            counted = keep & rows.is_first
            sides = (self.by_cell(counted & (rows.treatment == at), slice(None)) for at in (0, 1))
            return np.array_equal(next(sides), ratio * next(sides))

        def holds(arm: int) -> bool:
            if arm in self.sizes and (counts := self.sizes[arm].counts) is not None:
                return np.array_equal(self.by_cell(keep & rows.is_first, rows.arm(arm)), counts)
            if (allocation := self.allocations.get(arm)) is None:
                return True
            kept = self.by_cell(keep * rows.weights, rows.arm(arm))
            if self.design.is_weighting:  # they have been scaled to their shares
                return bool(kept[allocation.shares > 0].all())
            return allocation.is_met(kept, float(rows.unit_weights.max()))

        return all(map(holds, self.design.matched_arms))

    def seen(self, kept: Kept | None) -> Floats:
        """The share of rows that have a value, for each linear feature."""
        rows = self.rows
        among, weights = rows.target, rows.weights
        if kept is not None and self.design.target.arm is None:
            weights = weights * kept
        share = np.ones(len(self.terms))
        for row, gaps in rows.gaps.items():
            share[row] = 1 - np.average(gaps[among], weights=weights[among])
        return np.maximum(share, 1e-3)

    def positions(self, keep: Kept) -> Indices:
        """Where the kept rows stand in the study."""
        return np.flatnonzero(self.rows.unsorted(keep > 0))

    def weighted(self, keep: Kept) -> Study:
        """The study, with any balancing weights."""
        study = self.study
        return study.balanced_by(self.rows.unsorted(keep)) if self.design.is_weighting else study

    def balance(self, keep: Kept, with_ks: bool) -> Balance:
        return measure(self.weighted(keep), self.before.terms, with_ks, self.positions(keep))


def leverage_within(groups: Indices, leverage: Floats) -> Floats:
    """The leverage, raised in small groups so that a sample does not miss them."""
    counts = np.bincount(groups)
    rarity = np.sqrt(counts[counts > 0].mean() / np.maximum(counts, 1)).astype(np.float32)
    return leverage * rarity.take(groups)
