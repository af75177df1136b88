"""Table 1 of a paper: each arm's rows, means and shares, before and after, as text."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from .._balance.statistics import Balance
from .._core.study import Column, RareColumn
from .._core.types import Floats, Indices, Labels
from .._features.terms import MISSING
from .._input.columns import in_order, level_name
from .._input.labels import has_column, look_up
from .._record.recall import Match
from .._tables.compared import Compared, Names, compared, read_names
from .formatting import arm_names, plain, to_scale

_Cells = list[str]  # one for each arm


class TableOne(pd.DataFrame):
    """A DataFrame of text. pandas would hand its percent signs to LaTeX as comments."""

    @property
    def _constructor(self) -> type[TableOne]:
        return TableOne

    def to_latex(self, *args: Any, **options: Any) -> str | None:
        return super().to_latex(*args, **({"escape": True, "multirow": False} | options))


def table_one(
    match: Match, extra: Labels, labels: object, terms: Indices | None = None
) -> TableOne:
    """`terms` chooses among those of the match, if there is no `extra`."""
    record, names, parts = match.record, read_names(labels), compared(match, extra)
    totals = sum(record.rows_before) - record.rows_trimmed, len(match.study)
    halves = record.before, match.after
    sizes = [half.mass.max(axis=0) * total for half, total in zip(halves, totals, strict=True)]
    rows = [("N", "", *_counts(sizes[0]), *_counts(sizes[1]))]
    if match.study.weights is not None:
        before, after = (_counts(half.size.max(axis=0)) for half in halves)
        rows.append(("Effective N", "", *before, *after))
    for part in parts:
        rows += _rows(match, part, names, sizes, terms)

    heads = [*map(_text, arm_names(record.design)), "Correlation" if record.dose else "SMD"]
    index = pd.MultiIndex.from_tuples([(_text(row[0]), _text(row[1])) for row in rows])
    columns = pd.MultiIndex.from_product([["Before", "After"], heads])
    return TableOne([row[2:] for row in rows], index, columns)


def _counts(sizes: Floats) -> _Cells:
    return [*map("{:,.0f}".format, sizes), ""]


def _text(label: object) -> str:
    """A spreadsheet would take a cell that starts with one of these for a formula."""
    text = plain(label)
    return " " + text if text.startswith(("=", "+", "-", "@")) else text


def _rows(
    match: Match, part: Compared, names: Names, sizes: list[Floats], shown: Indices | None
) -> Iterator[tuple[str, ...]]:
    terms, term_names = part.after.terms, part.names
    statistic = part.study.design.kind.statistics[0]
    halves = [
        (half, size, None if half is None else part.criteria.statistics(half)[statistic])
        for half, size in zip((part.before, part.after), sizes, strict=True)
    ]
    for covariate, own in groupby(
        range(len(terms)) if shown is None else shown, lambda at: terms[at].covariate
    ):
        column = part.study.columns[covariate]
        order = {None: -1, MISSING: len(column.levels)} | _level_order(match, column)
        for at in sorted(own, key=lambda at: order[terms[at].level]):
            level, values = _kind_of_row(column, *terms[at][1:])
            if terms[at].level is not None and term_names[at] in names:
                level = f"{names[term_names[at]]}, n (%)"
            cells: _Cells = []
            for half, size, gaps in halves:
                if half is None or gaps is None:
                    cells += [""] * (len(size) + 1)
                else:
                    cells += [*_cells(half, at, column, values, size), f"{gaps[at]:z.3f}"]
            yield (str(names.get(column.label, column.label)), level, *cells)


def _level_order(match: Match, column: Column) -> dict[int | None, int]:
    levels = column.levels
    if column.is_category and has_column(match.frame, column.label):
        levels = in_order(column.take(slice(0)), look_up(match.frame, column.label)).levels
    place = {level: at for at, level in enumerate(levels)}
    return {code: place[level] for code, level in enumerate(column.levels)}


def _kind_of_row(
    column: Column, level: int | None, is_binary: bool
) -> tuple[str, tuple[float, float] | None]:
    """A row's heading and, if it is counted, the values that stand for no and for yes."""
    if isinstance(column, RareColumn):
        return "n (%)", (0.0, 1.0)
    if level is not None:
        return f"{'Missing' if level == MISSING else column.levels[level]}, n (%)", (0.0, 1.0)
    values = np.unique(column.seen).tolist() if is_binary else []
    if is_binary and set(values) <= {0, 1}:
        return "n (%)", (0.0, 1.0)
    if len(values) == 2 and column.kind == "number":
        return f"{level_name(values[1])}, n (%)", (values[0], values[1])
    return "mean (SD)" if column.kind == "number" else "mean (SD), in days", None


def _cells(
    half: Balance, at: int, column: Column, values: tuple[float, float] | None, sizes: Floats
) -> Iterator[str]:
    scale = 3 * float(np.sqrt(half.overall_variance[at]))
    seen = sizes * half.mass[at] / half.whole_mass
    for mean, variance, rows in zip(half.mean[at], half.variance[at], seen, strict=True):
        if np.isnan(mean):
            yield ""
        elif values is not None:
            share = (mean - values[0]) / (values[1] - values[0])
            yield f"{share * rows:z,.0f} ({100 * share:z.1f})"
        else:
            is_date = column.kind == "date"
            centre = np.datetime64(round(mean), "D") if is_date else to_scale(mean, scale)
            yield f"{centre} ({to_scale(variance**0.5, scale)})"
