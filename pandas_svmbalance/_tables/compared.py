"""Columns with their balance before and after: those that were matched on, and any others."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

from .._balance.criteria import BalanceCriteria
from .._balance.measuring import measure
from .._balance.statistics import Balance
from .._core.errors import DataError
from .._core.study import Study
from .._core.types import Labels
from .._features.terms import MISSING, find_terms, term_names
from .._input.covariates import read_covariates
from .._input.labels import as_labels, look_up
from .._record.recall import Match

Names = Mapping[Hashable, object]  # what to call a column, or a row of the balance table


class Compared(NamedTuple):
    study: Study  # the kept rows
    criteria: BalanceCriteria  # whose `before` gives the SMDs their scale
    before: Balance | None  # None where the dropped rows are not at hand
    after: Balance

    @property
    def names(self) -> list[object]:
        return term_names(self.after.terms, self.study.columns)

    def labelled(self, labels: Names) -> list[object]:
        """Each term's name for a reader."""
        found = []
        for name, term in zip(self.names, self.after.terms, strict=True):
            column = self.study.columns[term.covariate]
            if name not in labels and column.label in labels and term.level is not None:
                level = "missing" if term.level == MISSING else column.levels[term.level]
                name = f"{labels[column.label]}: {level}"
            found.append(labels.get(name, name))
        return found


def read_names(labels: object) -> Names:
    if labels is None:
        return {}
    if not hasattr(labels, "items"):
        raise DataError('labels= must map columns to their names, such as {"bmi": "Body mass"}.')
    return dict(labels.items())


def compared(match: Match, extra: Labels = None) -> list[Compared]:
    """The match's own columns and then, if there are any, the `extra` ones."""
    study, record = match.study, match.record
    found = [Compared(study, record.criteria, record.before, match.after)]
    own = {column.label for column in study.columns}
    if not (
        labels := tuple(x for x in dict.fromkeys(as_labels(match.frame, extra)) if x not in own)
    ):
        return found
    if study.design.treatment in labels:
        raise DataError(f"The treatment {study.design.treatment!r} is in extra=. Remove it.")
    design = replace(study.design, covariates=labels, exact=(), by=(), tolerance=None)
    rows = (
        study
        if match.origin is None or match.whole is None
        else match.whole.take(match.origin.untrimmed)
    )
    columns = read_covariates([look_up(match.frame, label) for label in labels], rows.rows)
    rows = replace(rows, design=design, covariates=columns, exact=())
    first = measure(rows, find_terms(rows))
    if match.origin is None:
        return [*found, Compared(rows, BalanceCriteria(design, first), None, first)]
    kept = replace(rows.take(rows.rows.searchsorted(study.rows)), weights=study.weights)
    return [
        *found,
        Compared(kept, BalanceCriteria(design, first), first, measure(kept, first.terms)),
    ]
