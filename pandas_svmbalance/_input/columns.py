"""Turn one pandas column, whatever its dtype, into numbers or levels."""

import datetime as dt
import unicodedata
from collections.abc import Hashable
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from .._core.errors import DataError
from .._core.limits import MAX_STRATA
from .._core.study import Column
from .._core.types import ColumnKind, Floats, Indices
from . import guards
from .spelling import BOOLEANS

_DAY = dt.timedelta(days=1)
_EPOCH = dt.datetime(1970, 1, 1)
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u200e\u200f\u2060\ufeff"))
# The first that fits decides: NumPy's durations are integers too.
_KINDS: tuple[tuple[ColumnKind | Literal["complex"], Any], ...] = (
    ("category", str | bytes),
    ("duration", dt.timedelta | np.timedelta64 | dt.time),
    ("date", dt.date | np.datetime64 | pd.Period),
    ("number", Real | Decimal | np.bool_),
    ("complex", complex | np.complexfloating),
)


def on_rows(series: pd.Series, rows: Indices) -> pd.Series:
    """A column on the usable rows, with no copy if that is all of them."""
    return series if len(rows) == len(series) else series.take(rows)


def read_column(series: pd.Series) -> Column:
    """Read numbers, dates and durations as numbers, and anything else as a category."""
    if (column := read_typed(series)) is not None:
        return column
    codes, values = distinct(series)
    # A 0/1 column is the same indicator whether or not it is called a category.
    if declares_levels(series) and not all(_is_flag(value) for value in values):
        return _category(series.name, codes, values)
    return read_values(series.name, codes, values)


def read_typed(series: pd.Series) -> Column | None:
    """Read a column of numbers or times without hashing it; None for any other column."""
    series = _dense(series)
    if isinstance(series.dtype, pd.PeriodDtype):
        series = pd.Series(series.array.asfreq("us", "start").asi8.view("M8[us]"), name=series.name)
    if isinstance(series.dtype, pd.DatetimeTZDtype):
        series = series.dt.tz_convert(None)
    kind = series.dtype.kind
    if declares_levels(series):
        return None
    if kind in "Mm":
        arrow = isinstance(series.dtype, pd.ArrowDtype)
        times = np.asarray(series.array.__arrow_array__() if arrow else series)
        spans = times - np.datetime64(0, "s") if kind == "M" else times
        days = spans / np.timedelta64(1, "D")
        return Column(series.name, "date" if kind == "M" else "duration", days)
    if kind in "biuf" or (series.dtype == object and pd.api.types.infer_dtype(series) in _NUMBERS):
        return Column(series.name, "number", _floats(series))
    return None


def read_values(label: Hashable, codes: Indices, values: list[object]) -> Column:
    """Read a factorised column by what its values are, whatever its dtype says."""
    if any(isinstance(value, str) and level_name(value) for value in values):
        # One stray space is enough to make read_csv leave booleans as text.
        words = [level_name(value).casefold() for value in values]
        if not set(words) <= {*BOOLEANS, ""}:
            return _category(label, codes, values)
        values = list(map(BOOLEANS.get, words))
    filled = [value if level_name(value) else None for value in values]
    kinds = {_kind(type_) for type_ in set(map(type, filled)) - {type(None)}} or {"number"}
    if "complex" in kinds:
        raise DataError(f"Column {label!r} holds complex numbers. Use their real part or modulus.")
    if len(kinds) > 1 or (kind := kinds.pop()) == "category":
        return _category(label, codes, values)
    if len({value.tzinfo is None for value in filled if isinstance(value, dt.datetime)}) > 1:
        raise DataError(
            f"Column {label!r} mixes times with and without a time zone. "
            "Give all one zone, as pd.to_datetime(..., utc=True) does."
        )
    if kind != "number":
        filled = [None if value is None else _days(value) for value in filled]
    numbers = _floats(pd.Series([*filled, None], dtype=object, name=label))
    return Column(label, cast(ColumnKind, kind), numbers.take(codes))


def read_numbers(series: pd.Series, role: str) -> Column:
    """Read a column that has to hold finite numbers, even if it is called a category."""
    return as_numbers(read_typed(series) or read_values(series.name, *distinct(series)), role)


def as_numbers(column: Column, role: str) -> Column:
    if column.is_category:
        guards.check_not_numbers_as_text(column, may_be_labels=False)
        raise DataError(
            f"Column {column.label!r} holds labels such as {column.levels[0]!r}, but {role} is a "
            "number. Map them to numbers, or name another column."
        )
    guards.check_finite(column)
    return column


def declares_levels(series: pd.Series) -> bool:
    """Whether the dtype itself says that the values are distinct categories."""
    return isinstance(series.dtype, pd.CategoricalDtype) or (
        isinstance(series.dtype, pd.ArrowDtype) and series.dtype.name.startswith("dictionary")
    )


def read_category(series: pd.Series) -> Column:
    """Read any column as levels, named by `level_name`; False and True are "0" and "1"."""
    return _category(series.name, *distinct(series))


def in_order(column: Column, series: pd.Series) -> Column:
    """Levels as a reader expects them: in a categorical's own order, or else as numbers."""
    levels = list(column.levels)
    if isinstance(series.dtype, pd.CategoricalDtype):
        place = {level_name(value): at for at, value in enumerate(series.dtype.categories)}
        levels.sort(key=lambda level: place.get(level, 0))
    elif all(level.isdecimal() for level in levels):
        levels.sort(key=int)
    return column.with_levels(levels)


def distinct(series: pd.Series) -> tuple[Indices, list[object]]:
    """Codes (-1 where missing) and the values that they stand for."""
    series = _dense(series)
    try:
        if series.dtype == object or getattr(series.dtype, "storage", None) == "python":
            # Given nothing but strings, pandas hashes them as C strings, and so confuses those
            # that hold a NUL or an undecodable byte. One None makes it compare them as objects.
            codes, values = pd.factorize(np.append(np.asarray(series), [None]))
            return codes[:-1], values.tolist()
        codes, values = series.array.factorize()
    except TypeError, NotImplementedError:
        raise DataError(
            f"Column {series.name!r} holds lists or other containers. "
            "Give each row one number or label."
        ) from None
    return codes, values.tolist()


def level_name(value: object) -> str:
    """A level's text, the same whichever dtype held it. Blank means missing."""
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        if not (value.isascii() and value.isprintable()):
            value = value.translate(_INVISIBLE).encode(errors="backslashreplace").decode()
            value = unicodedata.normalize("NFC", value)
        return " ".join(value.split())
    if pd.isna(value) is True:
        return ""
    if isinstance(value, Decimal) and value.is_finite() and value == int(value):
        return str(int(value))
    if isinstance(value, float | np.floating | Decimal):
        number = float(value)
        return str(int(number)) if number.is_integer() else repr(number)
    return str(value).removesuffix(" 00:00:00") if isinstance(value, dt.date) else str(value)


def _dense(series: pd.Series) -> pd.Series:
    if not isinstance(series.dtype, pd.SparseDtype):
        return series
    # Unlike to_dense, this keeps the gaps of a sparse integer or boolean column.
    values = np.asarray(series)
    return pd.Series(values, dtype=values.dtype, name=series.name)


def _floats(series: pd.Series) -> Floats:
    try:
        if isinstance(series.dtype, np.dtype) and series.dtype != object:
            return series.to_numpy(dtype=float)
        return series.to_numpy(dtype=float, na_value=np.nan)
    except OverflowError:
        raise DataError(
            f"Column {series.name!r} has a number too large for floating point. Rescale it."
        ) from None


def _kind(type_: type) -> ColumnKind | Literal["complex"]:
    return next((kind for kind, types in _KINDS if issubclass(type_, types)), "category")


def _is_flag(value: object) -> bool:
    name = level_name(value).casefold()
    return name in (*BOOLEANS, "") or (name in ("0", "1") and not isinstance(value, str))


def _days(value: Any) -> float:
    """Days since 1970, or of a duration. Dates such as 9999-12-31 have no nanosecond form."""
    if isinstance(value, pd.Period):
        value = np.datetime64(value.asfreq("us", "start").ordinal, "us")
    if isinstance(value, np.datetime64):
        value = value - np.datetime64(0, "s")
    if isinstance(value, np.timedelta64):
        return float(value.astype("m8[us]") / np.timedelta64(1, "D"))
    if isinstance(value, dt.time):
        value = dt.datetime.combine(_EPOCH, value, tzinfo=None)
    if isinstance(value, dt.datetime):
        value = value - _EPOCH.replace(tzinfo=value.tzinfo and dt.UTC)
    elif isinstance(value, dt.date):
        value = value - _EPOCH.date()
    return float(value / _DAY)


def _category(label: Hashable, codes: Indices, values: list[object]) -> Column:
    if len(values) > MAX_STRATA:
        # Naming and sorting so many would take seconds, and no use of a column allows them.
        if isinstance(values[0], str):
            few = tuple(map(level_name, values[:1000]))
            guards.check_not_numbers_as_text(
                Column(label, "category", codes, few), may_be_labels=False
            )
        raise DataError(
            f"Column {label!r} has {len(values):,} different values, past the limit of "
            f"{MAX_STRATA:,}, so it looks like an identifier, free text or a measurement. "
            "Leave it out, or group its values."
        )
    names = [level_name(int(v) if isinstance(v, bool | np.bool_) else v) for v in values]
    return Column(label, "category", codes, tuple(names)).with_levels(sorted(set(names) - {""}))
