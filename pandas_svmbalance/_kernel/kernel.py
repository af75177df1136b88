"""Each arm's features, which grow with the regions that are found unbalanced."""

from collections.abc import Iterable

import numpy as np

from .._features import Basis
from .._population import Population
from .._regions.region import Region, Surface, Variable, evaluate
from .._study import Array
from . import features
from .score import treatment_score


class Kernel:
    """`usable` marks the rows that may be kept, in the order of the linear `basis`."""

    def __init__(self, population: Population, basis: Basis, usable: Array) -> None:
        self.population, terms = population, population.before.terms
        self._positions = {terms[term][:2]: 1 + at for at, term in enumerate(basis.terms)}
        # What is found later is balanced without the rows that have no counterparts.
        self._counted = basis.weights
        if population.lacking is not None:
            self._counted = basis.weights * ~population.order.of(population.lacking)
        self._scored_rows = np.flatnonzero(self._counted * usable)
        ranked = self._factors(population.scope.variables)
        self._shared = features.with_pairs(features.with_ramps(basis), ranked)
        self._tables: set[frozenset[int]] = set()
        self._scores: dict[int | None, Array | None] = {}
        self.add(population.regions)

    def of_arm(self, arm: int | None) -> Basis:
        """Only the arms' scores differ, and two arms have the same one."""
        return self._scored[arm if arm in self._scored else next(iter(self._scored))]

    def new_among(self, regions: Iterable[Region]) -> list[Region]:
        """Those that would add something. A corner does each time, if only weight."""
        keyed = {frozenset(r.covariates) if r.is_table else r: r for r in regions}
        return [region for key, region in keyed.items() if key not in self._tables]

    def add(self, regions: list[Region], weight: float = 1.0) -> None:
        """Balance these regions too; those that are corners, with this factor on their gains."""
        basis, counted = self._shared, self._counted
        study, order = self.population.study, self.population.order
        self._tables.update(frozenset(r.covariates) for r in regions if r.is_table)
        corners, groups = [], []
        for region in regions:
            variables = [condition.variable for condition in region.conditions]
            factors = self._factors(variables)
            if region.conditions[0].among:
                values = order.of(evaluate(variables[0], study))
                basis = features.with_levels(basis, values, counted)
            elif isinstance(region, Surface) and len(factors) == 2:
                basis = features.with_surface(basis, factors[0], factors[1], counted)
            else:
                corners.append(order.of(region.mask(study)))
                groups.append(factors)
        if corners:
            basis = features.with_regions(basis, corners, groups, counted, weight)
        # A corner that was picked for what a solution left would only teach the score its noise.
        if not self._scores or len(corners) < len(regions):
            self._scores = {
                contrast.arm: treatment_score(basis, contrast, self._scored_rows)
                for contrast in self.population.scope.contrasts
            }
        self._shared = basis
        self._scored = {
            arm: basis if score is None else features.with_score(basis, score, counted)
            for arm, score in self._scores.items()
        }

    def _factors(self, variables: list[Variable]) -> list[int]:
        """The places among the linear features of those variables that are one of them."""
        keys = [variable[0][:2] for variable in variables if len(variable) == 1]
        return [self._positions[key] for key in keys if key in self._positions]
