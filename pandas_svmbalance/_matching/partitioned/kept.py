"""Kept rows that stay in their partitions, and the checks of their balance."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..._balance.partitioned import measure_partitions
from ..._balance.regions.grid import SearchSpace
from ..._balance.regions.joint import UnbalancedRegion, unbalanced_regions
from ..._balance.statistics import Balance
from ..._core.design import Design
from ..._core.partitions import Partitions
from ..._core.sampling import SEARCH, KeyedRows, sample
from ..._core.study import Study
from ..._core.types import Floats, Kept, Values
from ..._features.terms import Term
from ..unmatched import Unmatched, known_rows
from .table import sample_size


class KeptRows:
    """`parts` should be stored, and have any balancing weights."""

    def __init__(self, design: Design, parts: Partitions[KeyedRows]) -> None:
        self.design, self.parts = design, parts
        self.studies = parts.map(lambda part: part.study)
        sizes, self._mass = self.studies.sum(_sizes_and_mass)
        self.sizes = sizes.astype(np.intp)

    def averaging_one(self) -> KeptRows:
        """With each arm's weights scaled to a mean of one."""
        means = self._mass / np.maximum(self.sizes, 1)

        def scaled(part: KeyedRows) -> KeyedRows:
            study = part.study
            return part._replace(study=replace(study, weights=study.mass / means[study.groups]))

        return KeptRows(self.design, self.parts.map(scaled).cache())

    @cached_property
    def _chance(self) -> Callable[[Study], Floats]:
        """That of being in the sample. An arm that is small enough is there whole."""
        most = sample_size(self.design)
        rates = np.where(self.sizes > most, most / np.maximum(self._mass, 1e-300), np.inf)
        return lambda part: np.minimum(rates.take(part.groups) * part.mass, 1)

    @cached_property
    def sample(self) -> KeyedRows:
        return sample(self.parts, self._chance, SEARCH)

    @property
    def stands_for(self) -> Floats:
        return 1 / self._chance(self.sample.study)

    def balance(self, terms: tuple[Term, ...], with_ks: bool = True) -> Balance:
        rows = int(self.sizes.sum())
        return measure_partitions(self.studies, terms, self.sample.study, rows, with_ks)

    def unbalanced(
        self, space: SearchSpace, unmatched: Sequence[Unmatched]
    ) -> list[UnbalancedRegion]:
        study = self.sample.study
        rows, lacking = np.arange(len(study)), known_rows(study, unmatched)
        return unbalanced_regions(space, study, rows, study.mass, lacking, self.stands_for)


def kept_of(part: KeyedRows, keep: Kept) -> KeyedRows:
    """`keep` is a mask of the rows, or else factors on their weights."""
    study, keys = part.take(rows := np.flatnonzero(keep))
    return KeyedRows(
        study if keep.dtype == bool else study.reweighted(keep[rows] * study.mass), keys
    )


def _sizes_and_mass(part: Study) -> list[Values]:
    return [part.group_sizes(), part.group_mass(part.mass)]
