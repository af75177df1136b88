"""The rows that a match works on: all of the study's, less any that are trimmed."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from . import _overlap, _unmatched
from ._balance import find_terms, measure
from ._errors import OverlapError
from ._fingerprint import Coded
from ._order import Order
from ._regions.grid import Scope
from ._regions.survey import Lack, Survey, survey
from ._strata import Strata
from ._study import Array, Study
from ._unmatched import Unmatched

_LEAST_LEFT = 0.1  # of the target population: what trimming leaves must be more than stray rows


class Population:
    """Raises an OverlapError if too many of the target's rows have no counterparts."""

    def __init__(self, whole: Study, known: Sequence[Lack] = ()) -> None:
        design = whole.design
        self.whole, self.study, self.coded = whole, whole, Coded.of(whole)
        self.hashes, self.rows = self.coded.hashes, np.arange(len(whole))
        self.trimmed: list[Unmatched] = []
        self.before = measure(whole, find_terms(whole))
        _overlap.check_separation(whole, self.before)
        if design.trim:
            self._trim_levels_and_strata()
        self.strata = Strata(self.study) if design.exact else None
        if self.strata is not None:
            self.strata.check()
        self.unmatched = self._lacking_levels()
        _unmatched.check_share(self.study, self.unmatched)

        found = Survey()
        if design.mode == "kernel" or design.trim:
            masks = [lack.region.mask(self.study) for lack in known]
            lacking = np.logical_or.reduce([_unmatched.mask_of(self.study, self.unmatched), *masks])
            found = survey(self.scope, self.study, self.order.rows[~lacking[self.order.rows]])
        self.regions = found.regions
        self.suspects = [lack for lack in found.lacks if lack.standing == "suspect"]
        lacks = [*known, *found.lacks]
        if design.trim and (clear := [lack for lack in lacks if lack.standing != "suspect"]):
            self._trim(_unmatched.count(self.study, clear))
            self._trim_levels_and_strata()
            self.strata, lacks = self.strata and Strata(self.study), self.suspects
            self.unmatched = []
        if lacks:
            levels = _unmatched.lacking_levels(self.study, self.before)
            self.unmatched = _unmatched.count(self.study, levels + lacks)
            _unmatched.check_share(self.study, self.unmatched)

    @cached_property
    def lacking(self) -> Array | None:
        """The rows that are known to have no counterparts, if there are any."""
        return _unmatched.known_rows(self.study, self.unmatched)

    @cached_property
    def order(self) -> Order:
        return Order(self.study, self.coded)

    @cached_property
    def scope(self) -> Scope:
        return Scope.of(self.study, self.before, self.coded.ranks)

    def _lacking_levels(self) -> list[Unmatched]:
        return _unmatched.count(self.study, _unmatched.lacking_levels(self.study, self.before))

    def _trim_levels_and_strata(self) -> None:
        """Trimming one group can take an arm's last rows from another, so this repeats."""
        while True:
            if self.study.exact and (lost := Strata(self.study).lost()) is not None:
                self._drop(*lost)
            elif groups := self._lacking_levels():
                self._trim(groups)
            else:
                return

    def _trim(self, groups: list[Unmatched]) -> None:
        self._drop(_unmatched.mask_of(self.study, groups), *_unmatched.trimmed(groups))

    def _drop(self, rows: Array, *groups: Unmatched) -> None:
        whole, design, left = self.whole, self.whole.design, np.flatnonzero(~rows)
        so_far = 1 - sum(group.share for group in self.trimmed)
        self.trimmed += [replace(group, share=group.share * so_far) for group in groups]
        self.rows = self.rows[left]
        self.study, self.coded = self.study.take(left), self.coded.take(left)
        remains = np.zeros(len(whole), dtype=bool)
        remains[self.rows] = True
        sizes = self.study.arm_sizes()
        if _unmatched.share_of_target(whole, remains) < _LEAST_LEFT or sizes.min() < 2:
            raise OverlapError(
                "Nearly all rows have no counterparts, so trim=True leaves too few to match: "
                f"{_unmatched.in_words(self.trimmed, design)}. These data cannot answer the "
                "question."
            )
        self.before = measure(self.study, self.before.terms)
        for stale in ("order", "scope"):
            vars(self).pop(stale, None)
