"""Turn one pandas column, whatever its dtype, into numbers or levels."""

import datetime
import difflib
from collections.abc import Hashable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ._errors import ColumnError, DataError, listing
from ._study import Array, Column

_DAY = np.timedelta64(1, "D")
_NUMBERS = {"integer", "floating", "mixed-integer-float", "boolean", "empty"}


def as_labels(frame: pd.DataFrame, given: Any) -> tuple[Hashable, ...]:
    """Read one label or a collection of them; a tuple is one label if the frame has it."""
    if given is None:
        return ()
    if isinstance(given, pd.DataFrame):
        raise DataError("Columns are named by label, not passed as a frame: use frame.columns.")
    if not pd.api.types.is_list_like(given) or (isinstance(given, tuple) and given in list(frame)):
        return (given,)
    return tuple(sorted(given, key=str) if isinstance(given, set | frozenset) else given)


def look_up(frame: pd.DataFrame, label: Hashable) -> pd.Series:
    """The one column with this label."""
    if not pd.api.types.is_hashable(label):
        raise DataError(f"Expected the label of one column, not a {type(label).__name__}.")
    if label not in frame.columns:
        raise ColumnError(f"There is no column {label!r}. {_suggestion(frame, label)}")
    found = frame[label]
    if isinstance(found, pd.DataFrame):
        raise DataError(
            f"The label {label!r} names {found.shape[1]} columns, so it is ambiguous. "
            "Rename or drop the duplicates, or give the whole tuple of a multi-level label."
        )
    return found


def _suggestion(frame: pd.DataFrame, label: Hashable) -> str:
    if label is not None and label in frame.index.names:
        return "It is in the index: call reset_index() first."
    names = {str(name).strip().casefold(): name for name in frame.columns}
    if near := difflib.get_close_matches(str(label).strip().casefold(), names, n=1):
        return f"Did you mean {names[near[0]]!r}?"
    return f"The columns are {listing(map(repr, frame.columns), 12)}."


def read_column(series: pd.Series) -> Column:
    """Read numbers, dates and durations as numbers, and anything else as a category."""
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.to_timestamp()
    kind = series.dtype.kind
    if declares_levels(series):
        return read_category(series)
    if kind == "c":
        raise DataError(f"Column {series.name!r} holds complex numbers. Use real ones.")
    if kind in "Mm":
        return _read_times(series, "date" if kind == "M" else "duration")
    if kind in "biuf" or (
        series.dtype == object and pd.api.types.infer_dtype(series, skipna=True) in _NUMBERS
    ):
        if isinstance(series.dtype, np.dtype) and kind != "O":
            return Column(series.name, "number", series.to_numpy(dtype=float))
        return Column(series.name, "number", series.to_numpy(dtype=float, na_value=np.nan))
    return _read_objects(series)


def declares_levels(series: pd.Series) -> bool:
    """Whether the dtype itself says that the values are distinct categories."""
    return isinstance(series.dtype, pd.CategoricalDtype) or (
        isinstance(series.dtype, pd.ArrowDtype) and series.dtype.name.startswith("dictionary")
    )


def read_category(series: pd.Series) -> Column:
    """Read any column as levels, named by `level_name`."""
    codes, values = distinct(series)
    return _category(series.name, codes, values)


def distinct(series: pd.Series) -> tuple[Array, list[Any]]:
    """Codes (-1 where missing) and the values that they stand for."""
    try:
        codes, values = pd.factorize(series)
    except (TypeError, NotImplementedError):
        raise DataError(
            f"Column {series.name!r} holds lists or other containers. "
            "Give each row one number or label."
        ) from None
    return codes, values.tolist()


def level_name(value: Any) -> str:
    """A level's text, the same whichever dtype held it. Blank means missing."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    if value is None or value is pd.NA or value != value:
        return ""
    if isinstance(value, float | np.floating | Decimal):
        number = float(value)
        return str(int(number)) if number.is_integer() else repr(number)
    return str(value)


def recode(codes: Array, table: Sequence[int]) -> Array:
    """Look codes up in a table; -1 stays -1."""
    return np.array([*table, -1], dtype=np.int32).take(codes)


def _category(label: Hashable, codes: Array, values: list[Any]) -> Column:
    names = [level_name(value) for value in values]
    levels = sorted(set(names) - {""})
    position = {name: at for at, name in enumerate(levels)}
    table = [position.get(name, -1) for name in names]
    return Column(label, "category", recode(codes, table), tuple(levels))


def _read_times(series: pd.Series, kind: str) -> Column:
    if isinstance(series.dtype, pd.ArrowDtype):
        series = series.astype(object)
    if kind == "date":
        times = pd.to_datetime(series, utc=True, cache=False).dt.tz_localize(None).to_numpy()
        spans = times - np.datetime64(0, "s")
    else:
        spans = pd.to_timedelta(series).to_numpy()
    return Column(series.name, kind, spans / _DAY)


def _read_objects(series: pd.Series) -> Column:
    codes, values = distinct(series)
    filled = [value if level_name(value) else None for value in values]
    present = [value for value in filled if value is not None]

    def holds(*types: type) -> bool:
        return all(isinstance(value, types) for value in present)

    if holds(Real, Decimal, np.bool_):
        column = Column(series.name, "number", np.array(filled, dtype=float))
    elif holds(datetime.date, np.datetime64):
        column = _read_times(pd.Series(filled, dtype=object, name=series.name), "date")
    elif holds(datetime.timedelta, np.timedelta64):
        column = _read_times(pd.Series(filled, dtype=object, name=series.name), "duration")
    else:
        return _category(series.name, codes, values)
    return Column(column.label, column.kind, np.append(column.values, np.nan).take(codes))
