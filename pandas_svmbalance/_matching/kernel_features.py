"""Each arm's features, which grow with the regions that are found unbalanced."""

from collections.abc import Iterable

import numpy as np

from .._balance.regions.contrasts import Contrast, sample_rows
from .._balance.regions.region import Region, Surface, Variable, evaluate
from .._core.types import Floats, Indices, Mask, Numbers
from .._features import kernel
from .._features.feature_map import FeatureMap
from .._features.score import treatment_score
from .population import Population


class KernelFeatures:
    """`usable` marks the rows that may be kept, in the order of the linear `basis`."""

    def __init__(self, population: Population, basis: FeatureMap, usable: Mask) -> None:
        self.population = population
        self._positions = {term[:2]: 1 + at for at, term in enumerate(basis.encoding.terms)}
        # What is found later is balanced without the rows that have no counterparts.
        self._counted = basis.rows.weights
        if population.lacking is not None:
            self._counted = self._counted * ~population.order.of(population.lacking)
        self._scored_rows = np.flatnonzero(self._counted * usable * basis.rows.is_first)
        ranked = self._factors(population.space.variables)
        self._shared = kernel.with_pairs(kernel.with_ramps(basis), ranked)
        self.regions: list[Region] = []
        self._tables: set[frozenset[int]] = set()
        self._scores: dict[int | None, Floats | None] = {}
        self.add(population.regions)

    def of_arm(self, arm: int | None) -> tuple[FeatureMap, Numbers]:
        """Only the arms' scores differ, and two arms have the same one."""
        return self._scored[arm if arm in self._scored else next(iter(self._scored))]

    def new_among(self, regions: Iterable[Region]) -> list[Region]:
        """Those that would add something. A corner does each time, if only weight."""
        keyed = {frozenset(r.covariates) if r.is_table else r: r for r in regions}
        return [region for key, region in keyed.items() if key not in self._tables]

    def add(self, regions: list[Region], weight: float = 1.0) -> None:
        """Balance these regions too; those that are corners, with this factor on their gains.

        Nothing is changed in place, so a shallow copy keeps the features as they were.
        """
        basis, counted = self._shared, self._counted
        study, order = self.population.study, self.population.order
        self._tables = self._tables | {frozenset(r.covariates) for r in regions if r.is_table}
        self.regions = list(dict.fromkeys(self.regions + regions))
        corners, groups = [], []
        for region in regions:
            variables = [condition.variable for condition in region.conditions]
            factors = self._factors(variables)
            if region.conditions[0].among:
                values = order.of(evaluate(variables[0], study))
                basis = kernel.with_levels(basis, values, counted)
            elif isinstance(region, Surface) and len(factors) == 2:
                basis = kernel.with_surface(basis, factors[0], factors[1], counted)
            else:
                corners.append(order.of(region.mask(study)))
                groups.append(factors)
        if corners:
            basis = kernel.with_regions(basis, corners, groups, counted, weight)
        # A corner that was picked for what a solution left would only teach the score its noise.
        if not self._scores or len(corners) < len(regions):
            self._scores = {
                contrast.arm: self._score(basis, contrast)
                for contrast in self.population.space.contrasts
            }
        self._shared = basis
        self._scored = {
            arm: (basis, 0.0) if score is None else kernel.with_score(basis, score, counted)
            for arm, score in self._scores.items()
        }

    def _score(self, basis: FeatureMap, contrast: Contrast) -> Floats | None:
        def sample(most: int) -> Indices:
            return sample_rows(self._scored_rows, basis.rows.treatment, contrast, most)[0]

        return treatment_score(basis, sample, contrast.response)

    def _factors(self, variables: list[Variable]) -> list[int]:
        """The places among the linear features of those variables that are one of them."""
        keys = [variable[0][:2] for variable in variables if len(variable) == 1]
        return [self._positions[key] for key in keys if key in self._positions]
