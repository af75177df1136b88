"""Read a study from a Dask DataFrame's partitions.

A first pass brings examples to one worker: a sample of the rows, and a few with each distinct
label. Reading those as a pandas frame settles the arms and the levels, with every refusal of bad
input. Each partition is then read with what was settled.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat

from .._core.errors import DataError
from .._core.limits import MAX_ARMS, MAX_LEVELS
from .._core.study import Study
from .._core.types import Estimand, Indices, Labels, Mode, TreatmentType
from .._input import guards
from .._input.columns import distinct
from .._input.labels import as_labels, look_up
from .._input.options import option
from .._input.study import count_left_out, has_zero_mass, read_study, usable_rows, warn_of_left_out
from .._input.treatment import Treatment
from .._matching.partitioned.table import SHORT, is_long
from .._record.layout import Layout
from .partitions import DaskPartitions

_SAMPLE = 100_000  # rows


def refuse(what: str) -> DataError:
    return DataError(
        f"{what} needs all the rows at once, so it is not supported on a Dask DataFrame. Leave it "
        "out, or call compute() first."
    )


def refuse_given(**options: object) -> None:
    for name, value in options.items():
        if not (value is None or value is False or (isinstance(value, list | tuple) and not value)):
            raise refuse(f"{name}=")


class _Examples(NamedTuple):
    samples: list[pd.DataFrame]
    labelled: pd.DataFrame  # rows with each arm and level
    counts: Counter[str]


class LongTable(NamedTuple):
    parts: DaskPartitions[Study]
    rows: int
    left_out: Counter[str]


def read_long(
    frame: dd.DataFrame,
    frames: DaskPartitions[pd.DataFrame],
    treatment: Hashable,
    covariates: Labels,
    **options: Any,
) -> LongTable | None:
    """None if the table is short. The `options` are those of `read_study`."""
    meta, weight = frame._meta, options["sample_weight"]
    for name, allowed in {
        "mode": Mode,
        "estimand": Estimand,
        "treatment_type": TreatmentType,
    }.items():
        if options.get(name) is not None:  # a slip should not cost a pass over the table
            option(name, options[name], get_args(allowed))
    labels = as_labels(meta, covariates)
    used = [look_up(meta, label).name for label in (treatment, *labels, *{weight} - {None})]
    each = -(-_SAMPLE // len(frames))

    def examples(part: pd.DataFrame) -> _Examples:
        assigned = Treatment(doses := look_up(part, treatment))
        rows = usable_rows(assigned, None if weight is None else look_up(part, weight))[0]
        counts = count_left_out(part, assigned, len(rows))
        counts.update(usable=len(rows), zero=int(doses.take(rows).isin([0]).sum()))
        own = part.iloc[:, part.columns.get_indexer_for(list(dict.fromkeys(used)))]
        labelled = own.take(rows.take(_labelled(own, treatment, rows)))
        return _Examples([own.take(rows[:: len(rows) // each + 1])], labelled, counts)

    def merged(first: _Examples, second: _Examples) -> _Examples:
        both = concat([first.labelled, second.labelled])
        labelled = both.take(_labelled(both, treatment, np.arange(len(both))))
        return _Examples(first.samples + second.samples, labelled, first.counts + second.counts)

    def settled(found: _Examples) -> tuple[Layout, Counter[str]] | None:
        if (rows := found.counts["usable"]) <= SHORT:
            return None
        study = read_study(concat([*found.samples, found.labelled]), treatment, labels, **options)[
            0
        ]
        if not is_long(design := study.design, rows):
            return None
        if study.rare:
            raise refuse("A long table with so many rare 0/1 columns")
        zero_mass = not design.arms and has_zero_mass(found.counts["zero"], rows)
        kinds, levels = zip(*((c.kind, c.levels) for c in study.covariates), strict=True)
        return Layout(replace(design, zero_mass=zero_mass), kinds, levels), found.counts

    (found,) = frames.map(examples).combined(merged).map(settled)
    if found is None:
        return None
    layout, counts = found
    warn_of_left_out(counts, treatment)

    def read(part: pd.DataFrame) -> Study:
        study = layout.read(part)
        for column in study.covariates:
            if not column.is_category:
                guards.check_finite(column)
        return study

    return LongTable(frames.map(read).store(), counts["usable"], counts)


def _labelled(frame: pd.DataFrame, treatment: Hashable, rows: Indices) -> Indices:
    """Among these rows, the first and the last with each arm or level, to just past their limit."""
    found = []
    for label, series in frame.items():
        if label != treatment and series.dtype.kind in "biufMm":
            continue
        codes, values = distinct(series.take(rows))
        most = 2 * (MAX_ARMS if label == treatment else MAX_LEVELS)
        ends = np.zeros((2, len(values) + 1), dtype=np.intp)
        ends[0, codes], ends[1, codes[::-1]] = np.arange(len(rows)), np.arange(len(rows))[::-1]
        found.append(ends[:, : min(len(values), most)].ravel())
    return np.unique(np.concatenate(found))
