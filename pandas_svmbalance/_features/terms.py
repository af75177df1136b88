"""The terms of a study: each number, level and gap that gets a row in the balance table."""

from itertools import chain
from typing import NamedTuple

from .._core.limits import MAX_LEVELS
from .._core.study import Column, Study
from .._core.threads import parallel_map
from .._core.types import Floats

MISSING = -1  # the level that stands for having no value


class Term(NamedTuple):
    """A row of the balance table: a covariate's value, one of its levels, or its being missing."""

    covariate: int  # a position in `Study.columns`
    level: int | None  # None for the value itself
    binary: bool


def find_terms(study: Study) -> tuple[Term, ...]:
    """The rows of a study's balance table."""

    def terms_of(at: int) -> list[Term]:
        column = study.columns[at]
        if study.is_rare[at]:
            return [Term(at, None, True)]
        if at >= len(study.covariates) and not _is_tabled(study, column):
            return []
        gaps = [Term(at, MISSING, True)] if column.has_gaps else []
        if column.is_category:
            return [Term(at, level, True) for level in range(len(column.levels))] + gaps
        values = column.seen
        return [Term(at, None, _is_binary(values)), *gaps] if len(values) else gaps

    cells = 0 if study.rare else len(study) * len(study.columns)
    return tuple(chain.from_iterable(parallel_map(terms_of, range(len(study.columns)), cells)))


def _is_tabled(study: Study, exact: Column) -> bool:
    """Whether an exact column has rows of its own in the balance table."""
    return exact.label not in study.design.covariates and len(exact.levels) <= MAX_LEVELS


def _is_binary(values: Floats) -> bool:
    for part in (values[:64], values):
        if ((part != part.min()) & (part != part.max())).any():
            return False
    return True


def term_names(terms: tuple[Term, ...], columns: tuple[Column, ...]) -> list[object]:
    """A number keeps its label; a level is named `label_level`, a gap `label_missing`."""
    taken = {columns[term.covariate].label for term in terms if term.level is None}
    names: list[object] = []
    for term in terms:
        column = columns[term.covariate]
        if term.level is None:
            names.append(column.label)
            continue
        name = f"{column.label}_{'missing' if term.level == MISSING else column.levels[term.level]}"
        while name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names
