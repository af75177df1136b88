"""Find rare 0/1 columns, and select rows of Sparse ones, without making any of them dense."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from .._core.errors import DataError
from .._core.indicators import RareIndicators
from .._core.limits import MANY_RARE, RARE
from .._core.study import Column, RareColumn
from .._core.types import Indices, Values
from . import guards
from .columns import read_column

_PROBE = 64  # values that show most other columns for what they are


def read_rare(columns: Sequence[pd.Series], rows: Indices) -> dict[int, Column]:
    """By position, the columns to be held sparse, on these ascending rows. None unless many."""
    if len(columns) <= MANY_RARE:
        return {}
    found, ones, places = {}, 0, _places(len(columns[0]), rows)
    for at, series in enumerate(columns):
        holders = _holders(series, places)
        if holders is not None and len(holders) <= RARE * len(rows):
            found[at], ones = holders, ones + len(holders)
        guards.check_rare(len(found), ones)
        guards.check_width(at + 1 - len(found))
    return _as_columns(columns, found, len(rows)) if len(found) > MANY_RARE else {}


def reread_rare(columns: Sequence[pd.Series], rows: Indices, wanted: Indices) -> dict[int, Column]:
    """The same for the columns at these positions, however common their ones have become."""
    if not len(wanted):
        return {}
    found, places = {}, _places(len(columns[0]), rows)
    for at in wanted.tolist():
        if (holders := _holders(columns[at], places)) is None:
            raise DataError(f"Column {columns[at].name!r} held only 0 and 1, and no longer does.")
        found[at] = holders
    return _as_columns(columns, found, len(rows))


def _as_columns(
    columns: Sequence[pd.Series], holders: dict[int, Indices], rows: int
) -> dict[int, Column]:
    source = RareIndicators.of(list(holders.values()), rows)
    return {at: RareColumn(columns[at].name, source, own) for own, at in enumerate(holders)}


def _places(length: int, rows: Indices) -> Indices:
    """Each row's position among these, or -1."""
    places = np.full(length, -1, dtype=np.int32)
    places[rows] = np.arange(len(rows))
    return places


def _holders(series: pd.Series, places: Indices) -> Indices | None:
    """The places of a column's ones, if it is zero in all the other rows that have a place."""
    if _omits_zeros(series.dtype):
        at, values = _stored(series.array)
    elif (numbers := _numbers(series)) is None:
        return None
    else:
        probe = numbers[:_PROBE][places[:_PROBE] >= 0]
        if ((probe != 0) & (probe != 1)).any():
            return None
        values = numbers.take(at := np.flatnonzero(numbers != 0))
    at = places.take(at)
    used = (at >= 0) & (values != 0)
    return at[used] if (values[used] == 1).all() else None


def _numbers(series: pd.Series) -> Values | None:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return series.to_numpy()
    column = read_column(series)
    return column.values if column.kind == "number" else None


def _omits_zeros(dtype: Any) -> bool:
    is_sparse = isinstance(dtype, pd.SparseDtype) and dtype.kind in "biuf"
    return is_sparse and pd.notna(dtype.fill_value) and dtype.fill_value == 0


def _stored(array: Any) -> tuple[Indices, Values]:
    """The positions and the values that a SparseArray holds."""
    return array.sp_index.to_int_index().indices, array.sp_values


def take_rows(frame: pd.DataFrame, rows: Indices) -> pd.DataFrame:
    """`frame.take` of ascending rows. pandas would visit every row of each Sparse column."""
    if not any(map(_omits_zeros, frame.dtypes)):
        return frame.take(rows)
    places, index = _places(len(frame), rows), frame.index.take(rows)

    def taken(array: Any) -> Any:
        if not _omits_zeros(array.dtype):
            return pd.Series(array.take(rows), index, dtype=array.dtype, copy=False)
        at, values = _stored(array)
        kept = (at := places.take(at)) >= 0
        column = csc_array((values[kept], at[kept], [0, kept.sum()]), shape=(len(rows), 1))
        return pd.arrays.SparseArray.from_spmatrix(column).astype(array.dtype, copy=False)

    columns = {at: taken(series.array) for at, (_, series) in enumerate(frame.items())}
    found = type(frame)(columns, index, copy=False)
    found.columns = frame.columns
    return found.__finalize__(frame)
