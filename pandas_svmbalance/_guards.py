"""Refuse columns that are ambiguous, or that would be matched on by mistake."""

import re
from collections import defaultdict

import numpy as np
import pandas as pd

from ._columns import declares_levels
from ._errors import DataError, listing
from ._study import Column

MAX_ARMS = 50
MAX_LEVELS = 5_000  # of all category covariates together
MAX_STRATA = 100_000
MAX_COLUMNS = 2_000  # encoded, not counting categories of more than WIDE levels
MAX_CELLS = 1_000_000_000  # rows times covariates
WIDE = 32

_MAGNITUDE = 1e100

_MARK = r"[$€£¥₹%]|[A-Z]{3}"
_NUMBER = re.compile(
    rf"[(<>~']?\s*[-+\u2212]?\s*(?:[$€£¥₹]|[A-Z]{{3}}\s)?\s*[-+\u2212]?[.,]?\d[\d\s.,'\u2019_]*"
    rf"(?:[eE][-+]?\d+)?\s*(?:{_MARK})?[-)]?"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(?:\d{{1,4}}[-/.]\d{{1,2}}[-/.]\d{{1,4}}|\d{{1,2}}[- ]?{_MONTH}[- ,]*\d{{2,4}}"
    rf"|{_MONTH} \d{{1,2}},? \d{{4}}|\d{{4}}-(?:0\d|1[0-2]))(?:[T ]\d.*)?|\d+:\d\d(?::\d\d.*)?"
    r"|-?\d+ days(?: .*)?",
    re.IGNORECASE,
)
_NO_VALUE = re.compile(r"[-?.\u2013\u2014]+|#?n\.?/?a\.?|nan|none|null|missing|unknown|<na>", re.I)
_ID_LABEL = re.compile(r"(?:^|[^A-Za-z])(?i:id)$|[a-z]I[dD]$")


def check_covariate(series: pd.Series, column: Column) -> None:
    if not column.is_category:
        check_finite(column)
        _check_row_number(series, column)
        return
    if not declares_levels(series):
        check_text(column)
    present = int(np.count_nonzero(column.values >= 0))
    if len(column.levels) >= 10 and len(column.levels) > present / 2:
        raise DataError(
            f"Column {column.label!r} has {len(column.levels):,} different values in {present:,} "
            "rows, so it looks like an identifier or free text. Leave it out of the covariates, "
            "or group its values into a few categories."
        )


def check_finite(column: Column) -> None:
    values = column.values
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


def check_text(column: Column) -> None:
    """Refuse text that holds numbers or dates, or labels that differ only in letter case."""
    check_disguise(column)
    check_case(column)


def check_case(column: Column) -> None:
    spellings = defaultdict(list)
    for level in column.levels:
        spellings[level.casefold()].append(level)
    if clashes := [" / ".join(map(repr, same)) for same in spellings.values() if len(same) > 1]:
        raise DataError(
            f"Column {column.label!r} has labels that differ only in letter case: "
            f"{listing(clashes, 3)}. If they mean the same, unify them with .str.lower(); "
            'if they are distinct, say so with .astype("category").'
        )


def check_disguise(column: Column) -> None:
    # An even sample of a long list of levels is enough to tell what it holds.
    sample = column.levels[:: len(column.levels) // 500 + 1]
    levels = [level for level in sample if not _NO_VALUE.fullmatch(level)]
    for what, pattern, remedy in (
        ("dates or times", _DATE, "pd.to_datetime or pd.to_timedelta"),
        ("numbers", _NUMBER, "pd.to_numeric (or read_csv's decimal=, thousands= and na_values=)"),
    ):
        alike = [level for level in levels if pattern.fullmatch(level)]
        if len(alike) > len(levels) / 2:
            unread = pd.to_numeric(pd.Series(column.levels), errors="coerce").isna()
            examples = [column.levels[at] for at in np.flatnonzero(unread)[:3]] or alike[:3]
            raise DataError(
                f"Column {column.label!r} holds {what} as text, such as "
                f"{listing(map(repr, examples))}. Convert it with {remedy}; "
                'if the values are labels, say so with .astype("category").'
            )


def _check_row_number(series: pd.Series, column: Column) -> None:
    named_so = _ID_LABEL.search(str(column.label))
    if named_so and series.dtype.kind in "iu" and len(series) >= 10 and series.is_unique:
        raise DataError(
            f"Column {column.label!r} has a different whole number in every row, so it looks "
            "like an identifier. Leave it out of the covariates; if it is a quantity, say so "
            "with .astype(float)."
        )


def check_shape(rows: int, covariates: int) -> None:
    """Refuse a table that is too large, before any of it is read."""
    if covariates > MAX_COLUMNS:
        raise DataError(
            f"{covariates:,} covariates are past the limit of {MAX_COLUMNS:,} encoded columns. "
            "Match on fewer covariates, or on a summary of them."
        )
    if rows * covariates > MAX_CELLS:
        raise DataError(
            f"{rows:,} rows by {covariates:,} covariates are past the memory limit of "
            f"{MAX_CELLS:,} values. Match on fewer covariates, or in parts."
        )


def check_width(covariates: tuple[Column, ...]) -> None:
    """Refuse covariates that would encode to too many columns."""
    sizes = [len(column.levels) for column in covariates]
    encoded = sum(max(size, 1) for size in sizes if size <= WIDE)
    for count, limit, what in (
        (sum(sizes), MAX_LEVELS, "levels"),
        (encoded, MAX_COLUMNS, "encoded columns"),
    ):
        if count > limit:
            widest = covariates[int(np.argmax(sizes))]
            raise DataError(
                f"The covariates have {count:,} {what}, past the limit of {limit:,}; column "
                f"{widest.label!r} has {len(widest.levels):,} levels. Group rare levels, leave "
                "covariates out, or pass a column of many levels as exact=."
            )
