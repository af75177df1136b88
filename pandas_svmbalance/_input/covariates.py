"""Read covariates, refusing those that are ambiguous or would be matched on by mistake."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from .._core.errors import DataError
from .._core.limits import MAX_LEVELS, WIDE
from .._core.study import Column
from .._core.types import Indices
from . import guards
from .columns import declares_levels, on_rows, read_category, read_column
from .sparse import read_rare

_FEWEST_IDS = 10  # different values: fewer could as well be levels
_EXACT_INTEGERS = 2.0**53
_ID_NAME = re.compile(
    r"(?i:(?:^|[^a-z])(?:id|identifier|ssn|mrn|seqn)$|^id[^a-z]|^unnamed: \d+$)|[a-z]I[dD]$"
)
# Quantities have such names too ("paid", "price_index"), but they do not count up row by row.
_COUNTER_NAME = re.compile(
    r"idx?$|index$|^level_\d$|(?:^|[^a-z])(?:row|obs|key|no|nr|num|number|record|serial"
    r"|case|subject|patient|person|participant|respondent)$",
    re.IGNORECASE,
)


def read_covariates(columns: Sequence[pd.Series], rows: Indices) -> tuple[Column, ...]:
    """Read these rows of each column in turn, and stop at the first that passes a limit."""
    rare = read_rare(columns, rows)
    guards.check_shape(len(rows), len(columns) - len(rare))
    found, levels, encoded = [], 0, 0
    for at, series in enumerate(columns):
        found.append(column := rare.get(at) or _covariate(on_rows(series, rows)))
        if at in rare:
            continue
        size = len(column.levels)
        levels += size
        encoded += max(size, 1) if size <= WIDE else 0
        if levels > MAX_LEVELS:
            widest = max(found, key=lambda column: len(column.levels))
            raise DataError(
                f"The covariates have at least {levels:,} levels, past the limit of "
                f"{MAX_LEVELS:,}; column {widest.label!r} has {len(widest.levels):,}. "
                "Group rare levels, leave covariates out, or pass such a column as exact=."
            )
        guards.check_width(encoded)
    return tuple(found)


def read_exact(series: pd.Series) -> Column:
    column = read_category(series)
    if not declares_levels(series):
        guards.check_case(column)
    return column


def _covariate(series: pd.Series) -> Column:
    column = read_column(series)
    if not column.is_category:
        guards.check_finite(column)
        _check_precision(series, column)
        _check_numbering(column)
    elif declares_levels(series):
        guards.check_not_partly_labelled(series)
        _check_variety(column, declared=True)
    else:
        guards.check_not_numbers_as_text(column)
        _check_variety(column, declared=False)
        guards.check_case(column)
    return column


def _check_variety(column: Column, declared: bool) -> None:
    count, rows = len(column.levels), len(column.values)
    if count < _FEWEST_IDS:
        return
    if count > WIDE and not declared:
        rows = int(np.count_nonzero(column.values >= 0))  # remarks fill only some of the rows
    if count > rows * (0.9 if declared else 0.5):
        other = "" if declared else f" If they are real levels, say so with {guards.AS_CATEGORY}."
        raise DataError(
            f"Column {column.label!r} has {count:,} different values in {rows:,} rows, so it "
            "looks like an identifier or free text. Leave it out of the covariates, or group its "
            f"values into a few categories.{other}"
        )


def _check_numbering(column: Column) -> None:
    name = str(column.label[-1] if isinstance(column.label, tuple) else column.label).strip()
    named_so = _ID_NAME.search(name)
    if column.kind != "number" or not (named_so or _COUNTER_NAME.search(name)):
        return
    values = column.seen
    if len(values) < _FEWEST_IDS or (values != np.round(values)).any():
        return
    count = len(pd.unique(values))
    counts_rows = count == len(values) and np.ptp(values) < 2 * count
    if counts_rows or (named_so and count >= _FEWEST_IDS and count > len(values) / 2):
        raise DataError(
            f"Column {column.label!r} has {count:,} different whole numbers in {len(values):,} "
            "rows, and by its name it is an identifier. Leave it out of the covariates; if it is "
            "a quantity, rename it."
        )


def _check_precision(series: pd.Series, column: Column) -> None:
    """Refuse integers so large that floating point would blur their differences."""
    values = column.values
    if series.dtype.kind not in "iuO" or abs(values[0]) < _EXACT_INTEGERS:
        return
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if high - low < 1e-10 * abs(low) and abs(low) >= _EXACT_INTEGERS and series.nunique() > 1:
        raise DataError(
            f"Column {column.label!r} has integers near {low:.3g} that differ only in digits "
            "that floating point cannot hold. Subtract its minimum first."
        )
