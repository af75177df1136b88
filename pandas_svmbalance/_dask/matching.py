"""`match` and `weight`, from a Dask DataFrame to a lazy one."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd

from .._core.errors import StaleMatchError
from .._core.progress import showing
from .._core.types import Hashes, Kept, Labels, Penalty
from .._input.options import read_penalty
from .._input.sparse import take_rows
from .._matching.partitioned.matcher import prepare_table
from .._matching.partitioned.result import PartitionedResult
from .._matching.partitioned.table import Table
from .._record.describe import describe
from .._record.recall import reread
from .._record.storage import KEY, dumps, loads
from .._solver.qp import check_solver
from .._tables import match as in_pandas
from .._tables.cautions import warn_of
from .partitions import DaskPartitions, on_one_worker
from .reading import read_long, refuse_given

_WHOLE_TABLE = ("exact", "by", "unit", "ratio", "target", "trim")


def match(
    frame: dd.DataFrame,
    treatment: Hashable,
    covariates: Labels,
    penalty: Penalty,
    solver: str,
    progress: bool | None,
    **options: Any,
) -> dd.DataFrame:
    refuse_given(**{name: options.pop(name, None) for name in _WHOLE_TABLE})
    rule, solver, frames = read_penalty(penalty), check_solver(solver), DaskPartitions.of(frame)
    name = options.get("weight_name")
    with showing("Matching", progress):
        if (table := read_long(frame, frames, treatment, covariates, **options)) is None:
            arguments = {"penalty": rule, "solver": solver, "progress": False, **options}
            text, kept = _match_short(frames, treatment, covariates, arguments)
        else:
            matcher = prepare_table(Table.of(table.parts, table.rows), solver)
            result = PartitionedResult.of(matcher.task, matcher.match(rule))
            warn_of(result, record := describe(result, table.left_out, rule, solver))
            kept = frames.map(
                _KeptRows(text := dumps(record), name), result.hashes, result.verdicts
            )
    like = frame._meta.copy()
    if name is not None:
        like[name] = np.empty(0)
    like.attrs[KEY] = text
    return kept.as_frame(like, frame.divisions)


def weight(frame: dd.DataFrame, name: Hashable, **options: Any) -> dd.DataFrame:
    label = in_pandas.weight_label(frame._meta, name, options["penalty"])
    return match(frame, weight_name=label, **options)


def _match_short(
    frames: DaskPartitions[pd.DataFrame], treatment: Hashable, covariates: Labels, arguments: Any
) -> tuple[str, DaskPartitions[pd.DataFrame]]:
    """The record, and the kept rows in the partitions that they came from."""
    frames = frames.persist()
    ends = np.cumsum(list(frames.map(len)))

    def matched(whole: pd.DataFrame) -> list[pd.DataFrame]:
        index, whole = whole.index, whole.reset_index(drop=True)
        kept = in_pandas.match(whole, treatment, covariates, **arguments)
        stops = kept.index.searchsorted(ends).tolist()
        kept.index = index.take(kept.index)
        return [kept.iloc[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]

    pieces = on_one_worker(frames, matched)
    (text,) = pieces.map(lambda own: own[0].attrs[KEY])
    return text, pieces.transpose(len(frames)).map(lambda own: own[0])


@dataclass(frozen=True)
class _KeptRows:
    """Filters a partition when it is read again, which a shuffle may have put in another order."""

    text: str  # the record
    name: Hashable  # of any weights

    def __call__(self, frame: pd.DataFrame, then: Hashes, keep: Kept) -> pd.DataFrame:
        record = loads(self.text)
        study, now = reread(frame, record)
        if not np.array_equal(now, then):
            old, new = np.argsort(then, kind="stable"), np.argsort(now, kind="stable")
            if not np.array_equal(then[old], now[new]):
                raise StaleMatchError(
                    "A partition holds other rows than when it was matched. Write the table to "
                    "parquet or persist() it, and match again."
                )
            keep = keep[old][np.argsort(new)]
        kept = take_rows(frame, study.rows[keep > 0])
        if record.design.is_weighting:
            kept[self.name] = keep[keep > 0]
        kept.attrs[KEY] = self.text
        return kept
