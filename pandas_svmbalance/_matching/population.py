"""The rows that a match works on: all of the study's, less any that are trimmed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from .._balance.measuring import measure
from .._balance.missing import Selection, selections
from .._balance.regions.grid import SearchSpace
from .._balance.regions.region import Region
from .._balance.regions.screening import EmptyRegion, Screening, screen
from .._balance.statistics import Balance
from .._core.errors import OverlapError
from .._core.hashing import RowHashes
from .._core.order import RowOrder
from .._core.partitions import Partitions, local, systematic
from .._core.study import Study
from .._core.types import Hashes, Indices, Mask
from .._features.terms import find_terms
from . import refusals, unmatched
from .strata import Strata
from .unmatched import Unmatched

_LEAST_LEFT = 0.1  # of the target population: what trimming leaves must be more than stray rows


class Population:
    """`check` and `screen` raise an OverlapError if too many rows have no counterparts."""

    keys: Hashes | None = None  # only a table in partitions has them

    def __init__(self, whole: Study) -> None:
        self.whole, self.study = whole, whole
        self.hashed, self.before = self._measured()
        self.hashes, self.rows = self.hashed.hashes, np.arange(len(whole))
        self.trimmed: list[Unmatched] = []
        self.strata: Strata | None = None
        self.unmatched: list[Unmatched] = []
        self.regions: list[Region] = []
        self.suspects: list[EmptyRegion] = []

    def _measured(self) -> tuple[RowHashes, Balance]:
        return RowHashes.of(self.whole), measure(self.whole, find_terms(self.whole))

    @property
    def parts(self) -> Partitions[Study]:
        """All the rows, of which `study` may be only a sample."""
        return local([self.study])

    @property
    def outline(self) -> Study:
        """Rows that hold each column's extremes, and any gap."""
        return self.study

    @property
    def sizes_before(self) -> Indices:
        """The rows in each group, before any were trimmed."""
        return self.whole.group_sizes()

    def check(self) -> Self:
        """Find the levels and the strata that an arm lacks."""
        design = self.whole.design
        refusals.check_separation(self.whole, self.before)
        if design.trim:
            self._trim_levels_and_strata()
        self.strata = Strata(self.study) if design.exact else None
        if self.strata is not None:
            self.strata.check()
        self.unmatched = self._lacking_levels()
        unmatched.check_share(self.study, self.parts, self.unmatched)
        return self

    def screen(self, known: Sequence[EmptyRegion] = ()) -> Self:
        """Find the regions that an arm lacks, beside those `known`, and those to be balanced."""
        design, found = self.whole.design, Screening()
        if design.mode == "kernel" or design.trim:
            masks = [lack.region.mask(self.study) for lack in known]
            lacking = np.logical_or.reduce([unmatched.mask_of(self.study, self.unmatched), *masks])
            table = None if self.keys is None else self.parts
            found = screen(self.space, self.study, self._counted(~lacking), table)
        self.regions = found.regions
        self.suspects = [lack for lack in found.lacks if lack.standing == "suspect"]
        lacks = [*known, *found.lacks]
        if design.trim and (clear := [lack for lack in lacks if lack.standing != "suspect"]):
            self._trim(unmatched.count(self.study, self.parts, clear))
            self._trim_levels_and_strata()
            self.strata, lacks = self.strata and Strata(self.study), self.suspects
            self.unmatched = []
        if lacks:
            levels = unmatched.lacking_levels(self.outline, self.before)
            self.unmatched = unmatched.count(self.study, self.parts, levels + lacks)
            unmatched.check_share(self.study, self.parts, self.unmatched)
        return self

    @property
    def sizes(self) -> Indices:
        """The rows in each group."""
        return self.study.group_sizes()

    @cached_property
    def lacking(self) -> Mask | None:
        """The rows that are known to have no counterparts, if there are any."""
        return unmatched.known_rows(self.study, self.unmatched)

    @cached_property
    def order(self) -> RowOrder:
        return RowOrder(self.study, self.hashed.hashes, self.hashed.ranks)

    @cached_property
    def selections(self) -> tuple[Selection, ...]:
        return selections(self.study, self.before, self.order.rows)

    @cached_property
    def space(self) -> SearchSpace:
        return SearchSpace.of(self.study, self.before, self.hashed.ranks)

    def _counted(self, usable: Mask) -> Indices:
        """The rows to screen, which are only counted. So a target arm is thinned by its weights."""
        rows, study = self.order.rows[usable[self.order.rows]], self.study
        if not study.design.has_target_arm:
            return rows
        weights, is_target = study.mass[rows], study.in_target[rows]
        chance = np.where(is_target, weights / np.quantile(weights[is_target], 0.9), 1.0)
        return rows[systematic(chance.clip(max=1))]

    def _lacking_levels(self) -> list[Unmatched]:
        return unmatched.count(
            self.study, self.parts, unmatched.lacking_levels(self.outline, self.before)
        )

    def _trim_levels_and_strata(self) -> None:
        """Trimming one group can take an arm's last rows from another, so this repeats."""
        while True:
            if self.study.exact and (lost := Strata(self.study).lost()) is not None:
                self.drop(*lost)
            elif groups := self._lacking_levels():
                self._trim(groups)
            else:
                return

    def _trim(self, groups: list[Unmatched]) -> None:
        self.drop(unmatched.mask_of(self.study, groups), *unmatched.trimmed(groups))

    def drop(self, rows: Mask, *groups: Unmatched) -> None:
        """Trim these rows, which `groups` describe, and the rest of their units."""
        if (rest := (self.study.unit_totals(rows * 1.0) > 0) & ~rows).any():
            share, name = unmatched.share_of_target(self.study, rest), "a row of their unit"
            groups += (Unmatched(name, None, None, int(rest.sum()), 0, share, "certain"),)
            rows = rows | rest
        whole, design, left = self.whole, self.whole.design, np.flatnonzero(~rows)
        so_far = 1 - sum(group.share for group in self.trimmed)
        self.trimmed += [replace(group, share=group.share * so_far) for group in groups]
        self.rows = self.rows[left]
        self.study, self.hashed = self.study.take(left), self.hashed.take(left)
        remains = np.zeros(len(whole), dtype=bool)
        remains[self.rows] = True
        sizes = self.study.group_sizes()
        if unmatched.share_of_target(whole, remains) < _LEAST_LEFT or sizes.min() < 2:
            raise OverlapError(
                "Nearly all rows have no counterparts, so trim=True leaves too few to match: "
                f"{unmatched.describe_groups(self.trimmed, design)}. These data cannot answer the "
                "question."
            )
        self.before = measure(self.study, self.before.terms)
        for stale in ("order", "space"):
            vars(self).pop(stale, None)
