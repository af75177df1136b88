"""A left join that keeps the match: the same rows, in the same order, with more columns."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from .._core.errors import DataError, DataWarning, listing, warn
from .._core.types import Indices, Labels
from .._input.labels import as_labels, has_column, look_up
from .._record.recall import Match, remember


def merge(match: Match, other: pd.DataFrame | pd.Series, on: Labels) -> pd.DataFrame:
    frame = match.frame
    if isinstance(other, pd.Series) and other.name is not None:
        other = other.to_frame()
    if not isinstance(other, pd.DataFrame) or not (keys := as_labels(frame, on)):
        raise DataError(
            'merge takes a DataFrame or a named Series, and its key: merge(outcomes, on="id").'
        )
    partners = _partners(frame, other, keys)
    added = other.drop(columns=[key for key in keys if has_column(other, key)])
    if clashes := [label for label in added if has_column(frame, label)]:
        raise DataError(
            f"Both tables have the column(s) {listing(map(repr, clashes))}. Drop or rename them in "
            "the other table, or add them to on=."
        )
    if lacking := np.count_nonzero(partners[match.study.rows] < 0):
        warn(
            f"{lacking:,} of the {len(match.study):,} matched rows have no partner in the other "
            "table, and get missing values. If that means none or zero, fill them in.",
            DataWarning,
        )
    added = added.reset_index(drop=True).reindex(partners).set_axis(frame.index)
    merged = pd.concat([frame, added], axis=1)
    merged.attrs = frame.attrs
    if match.origin is not None:
        remember(merged, match.origin)
    return merged


def _keys(frame: pd.DataFrame, keys: tuple[Hashable, ...]) -> pd.DataFrame:
    """The keys, numbered from zero, and the position of each row that has them all."""

    def read(key: Hashable) -> pd.Series | pd.Index:
        is_level = key in frame.index.names and not has_column(frame, key)
        return frame.index.get_level_values(key) if is_level else look_up(frame, key)

    found = pd.DataFrame(dict(enumerate(read(key).array for key in keys)))
    return found.assign(row=np.arange(len(frame))).dropna()


def _partners(frame: pd.DataFrame, other: pd.DataFrame, keys: tuple[Hashable, ...]) -> Indices:
    """For each row, its position in the other table, or -1."""
    own, theirs = _keys(frame, keys), _keys(other, keys)
    on, named = list(range(len(keys))), listing(map(repr, keys))
    try:
        # Each key is joined once, so that repeats on both sides cannot multiply.
        theirs = theirs.assign(repeats=theirs.duplicated(on, keep=False)).drop_duplicates(on)
        joined = own.merge(theirs, on=on, suffixes=("", "_there"))
    except ValueError, TypeError:
        joined = own[:0]
    if joined.empty:
        examples = [
            f"{listing(map(repr, t[0][:2].tolist()))} ({t[0].dtype})" for t in (own, theirs)
        ]
        raise DataError(
            f"No value of {named} is in both tables: here it has {examples[0]}, and there "
            f"{examples[1]}. Give both the same dtype and spelling."
        )
    if len(repeated := joined.loc[joined["repeats"], on].drop_duplicates()):
        values = repeated[0].tolist() if len(keys) == 1 else repeated.itertuples(False, None)
        raise DataError(
            f"The other table has several rows for {len(repeated):,} value(s) of {named}, so the "
            f"join would repeat matched rows: {listing(map(repr, values))}. Give it one row for "
            "each, with groupby or drop_duplicates."
        )
    partners = np.full(len(frame), -1)
    partners[joined["row"]] = joined["row_there"]
    return partners
