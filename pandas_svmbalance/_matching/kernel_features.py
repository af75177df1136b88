"""Each arm's features, which grow with the regions that are found unbalanced."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from .._balance.regions.contrasts import Contrast, sample_rows
from .._balance.regions.region import Region, Surface, Variable, evaluate
from .._core.partitions import Partitions
from .._core.types import Floats, Indices, Mask
from .._features import kernel
from .._features.centring import Centring
from .._features.feature_map import FeatureMap
from .._features.rows import SortedRows
from .._features.score import Score, treatment_score
from .population import Population
from .unmatched import Unmatched, known_rows


class KernelFeatures:
    """`usable` marks the rows of the linear `basis` that may be kept. `parts` has all the rows."""

    def __init__(
        self, population: Population, basis: FeatureMap, usable: Mask, parts: Partitions[SortedRows]
    ) -> None:
        self.population, rows = population, basis.rows
        self._positions = {term[:2]: 1 + at for at, term in enumerate(basis.encoding.terms)}
        # What is found later is balanced without the rows that have no counterparts.
        counted = partial(_with_counterparts, population.unmatched)
        self._counted = rows.derived(counted)
        # Where the kept rows are their own target, any centre near theirs will do.
        is_rough = len(rows.target_sample) < rows.target_size
        is_fixed = rows.study.design.target.is_fixed
        self._centring = Centring(parts, counted) if is_rough and is_fixed else None
        self._scored_rows = np.flatnonzero(self._counted * usable * basis.rows.is_first)
        ranked = self._factors(population.space.variables)
        self._shared = kernel.with_pairs(kernel.with_ramps(basis), ranked)
        self.regions: list[Region] = []
        self._tables: set[frozenset[int]] = set()
        self._scores: dict[int | None, Score | None] = {}
        self.add(population.regions)

    def of_arm(self, arm: int | None) -> FeatureMap:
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
        self._tables = self._tables | {frozenset(r.covariates) for r in regions if r.is_table}
        self.regions = list(dict.fromkeys(self.regions + regions))
        corners, groups = [], []
        for region in regions:
            variables = [condition.variable for condition in region.conditions]
            factors = self._factors(variables)
            if region.conditions[0].among:
                basis = kernel.with_levels(basis, partial(_values, variables[0]), counted)
            elif isinstance(region, Surface) and len(factors) == 2:
                basis = kernel.with_surface(basis, factors[0], factors[1], counted)
            else:
                corners.append(region)
                groups.append(factors)
        if corners:
            basis = kernel.with_regions(basis, partial(_masks, corners), groups, counted, weight)
        # A corner that was picked for what a solution left would only teach the score its noise.
        if not self._scores or len(corners) < len(regions):
            self._scores = {
                contrast.arm: self._score(basis, contrast)
                for contrast in self.population.space.contrasts
            }
        self._shared = basis
        scored = [
            basis if score is None else kernel.with_score(basis, score, counted)
            for score in self._scores.values()
        ]
        scored = self._centring.centred(scored) if self._centring else scored
        self._scored = dict(zip(self._scores, scored, strict=True))

    def _score(self, basis: FeatureMap, contrast: Contrast) -> Score | None:
        def sample(most: int) -> Indices:
            return sample_rows(self._scored_rows, basis.rows.treatment, contrast, most)[0]

        return treatment_score(basis, sample, contrast.response)

    def _factors(self, variables: list[Variable]) -> list[int]:
        """The places among the linear features of those variables that are one of them."""
        keys = [variable[0][:2] for variable in variables if len(variable) == 1]
        return [self._positions[key] for key in keys if key in self._positions]


def _with_counterparts(groups: list[Unmatched], rows: SortedRows) -> Floats:
    lacking = known_rows(rows.study, groups)
    return rows.weights if lacking is None else rows.weights * ~rows.of(lacking)


def _values(variable: Variable, rows: SortedRows) -> Floats:
    return rows.of(evaluate(variable, rows.study))


def _masks(regions: list[Region], rows: SortedRows) -> Mask:
    return np.array([rows.of(region.mask(rows.study)) for region in regions])
