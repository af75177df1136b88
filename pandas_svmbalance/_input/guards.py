"""The checks that any column may need, and those of the table's size."""

import unicodedata
from collections import defaultdict

import numpy as np
import pandas as pd

from .._core.errors import DataError, listing
from .._core.limits import MAX_CELLS, MAX_COLUMNS, MAX_ONES, MAX_RARE, RARE
from .._core.study import Column
from .spelling import type_behind_text

AS_CATEGORY = '.astype("category")'

_MAGNITUDE = 1e100  # its square, summed over any table, is still finite
_FEW_CODES = 10  # numbers that lose nothing by being levels, such as a scale with labelled ends
_CONVERSIONS = {
    "dates or times": "pd.to_datetime or pd.to_timedelta",
    "numbers": "pd.to_numeric (or read_csv's decimal=, thousands= and na_values=)",
}


def check_finite(column: Column) -> None:
    values = column.values
    with np.errstate(all="ignore"):
        if len(values) / _MAGNITUDE**2 < values @ values < _MAGNITUDE**2:
            return  # one pass clears a column that has no gaps
    largest = max(np.fmax.reduce(values, initial=0.0), -np.fmin.reduce(values, initial=0.0))
    if largest == np.inf:
        raise DataError(
            f"Column {column.label!r} has {np.isinf(values).sum():,} infinite value(s). "
            "Replace them with a number, or with NaN if they are missing."
        )
    if largest and not 1 / _MAGNITUDE < largest < _MAGNITUDE:
        raise DataError(
            f"Column {column.label!r} has values of size {largest:.3g}, whose squares floating "
            "point cannot hold. Rescale it, or set a missing-value code to NaN."
        )


def check_case(column: Column) -> None:
    """Refuse labels so alike that one may be a slip for the other."""
    for fold, difference, method in (
        (str.casefold, "letter case", ".str.lower()"),
        (_bare, "closing punctuation or the form of a character", ".replace()"),
    ):
        spellings = defaultdict(list)
        for level in column.levels:
            spellings[fold(level)].append(level)
        if clashes := [" / ".join(map(repr, same)) for same in spellings.values() if same[1:]]:
            raise DataError(
                f"Column {column.label!r} has labels that differ only in {difference}: "
                f"{listing(clashes, 3)}. If they mean the same, unify them with {method}; "
                f"if they are distinct, say so with {AS_CATEGORY}."
            )


def _bare(level: str) -> str:
    text = unicodedata.normalize("NFKC", level).replace("\u2019", "'").replace("\u2013", "-")
    return text.casefold().rstrip(".,;: ")


def check_not_numbers_as_text(column: Column, *, may_be_labels: bool = True) -> None:
    if found := type_behind_text(column.levels):
        what, examples = found
        other = f"; if the values are labels, say so with {AS_CATEGORY}" if may_be_labels else ""
        raise DataError(
            f"Column {column.label!r} holds {what} as text, such as "
            f"{listing(map(repr, examples))}. Convert it with {_CONVERSIONS[what]}{other}."
        )


def check_shape(rows: int, covariates: int) -> None:
    """Refuse too many covariates that are not held sparse, before any of them is read."""
    check_width(covariates)
    if rows * covariates > MAX_CELLS:
        raise DataError(
            f"{rows:,} rows by {covariates:,} covariates are past the memory limit of "
            f"{MAX_CELLS:,} values. Match on fewer covariates, or in parts."
        )


def check_width(encoded: int) -> None:
    if encoded > MAX_COLUMNS:
        raise DataError(
            f"The covariates make at least {encoded:,} encoded columns, past the limit of "
            f"{MAX_COLUMNS:,}. Match on fewer covariates or levels, or on a summary of them. A "
            f"column of 0 and 1 does not count if it has no gaps and at most {RARE:.0%} ones, so "
            "write rare codes that way, with 0 where a code is absent."
        )


def check_rare(indicators: int, ones: int) -> None:
    if indicators > MAX_RARE or ones > MAX_ONES:
        raise DataError(
            f"The covariates have too many rare 0/1 columns: the limit is {MAX_RARE:,}, with "
            f"{MAX_ONES:,} ones in all. Leave the rarest out, or group them."
        )


def check_not_partly_labelled(series: pd.Series) -> None:
    """Refuse a number that was read as a categorical because a few of its values have labels."""
    if not isinstance(series.dtype, pd.CategoricalDtype) or series.dtype.categories.dtype != object:
        return
    labels = [value for value in series.dtype.categories if isinstance(value, str)]
    numbers = len(series.dtype.categories) - len(labels)
    if labels and numbers > max(len(labels), _FEW_CODES):
        raise DataError(
            f"Column {series.name!r} is a categorical of {numbers:,} numbers and the label(s) "
            f"{listing(map(repr, labels), 3)}, as read_stata and read_spss return a number of "
            "which some values are labelled. Read the file with convert_categoricals=False, and "
            "set any code for a missing value to NaN; or, if all are codes with no order, convert "
            "it with .cat.rename_categories(str)."
        )
