"""Read a frame with arms and levels that are known already, whatever its dtypes have become."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._core.design import Design
from .._core.errors import DataError, StaleMatchError
from .._core.study import Column, Study
from .._core.types import ColumnKind, Indices
from .._input.columns import distinct, on_rows, read_category, read_typed, read_values
from .._input.groupings import read_ids
from .._input.labels import has_column, look_up
from .._input.sparse import reread_rare
from .._input.study import usable_rows
from .._input.treatment import Treatment
from .record import Record
from .schema import stored_label


class Layout(NamedTuple):
    design: Design
    kinds: tuple[ColumnKind, ...]  # of each covariate
    levels: tuple[tuple[str, ...], ...]
    exact_levels: tuple[tuple[str, ...] | None, ...] = ()
    rare: Indices = np.empty(0, dtype=np.intp)  # the covariates to hold sparse

    @classmethod
    def of(cls, record: Record) -> Layout:
        return cls(record.design, record.kinds, record.levels, record.exact_levels, record.rare)

    def read(self, frame: pd.DataFrame) -> Study:
        """Its usable rows, of which there may be none."""
        design, find = self.design, finder(frame)
        found = {stored: find(stored) for stored in used_labels(design)}
        weight = None if design.sample_weight is None else found[design.sample_weight]
        assigned = Treatment(found[design.treatment])
        rows, weights = usable_rows(assigned, weight)
        treatment = assigned.values(rows, design.arms)
        if design.arms and treatment.min(initial=0) < 0:
            raise DataError(f"Treatment {assigned.label!r} has a value that it did not have.")
        described = zip(design.covariates, self.kinds, self.levels, strict=True)
        rare = reread_rare([found[stored] for stored in design.covariates], rows, self.rare)
        covariates = tuple(
            rare.get(at) or _as_recorded(on_rows(found[stored], rows), kind, levels)
            for at, (stored, kind, levels) in enumerate(described)
        )
        exact = tuple(
            _as_recorded(on_rows(found[stored], rows), "category", levels)
            for stored, levels in zip(design.exact, self.exact_levels, strict=True)
        )
        unit = None if design.unit is None else found[design.unit]
        units = None if unit is None else read_ids(on_rows(unit, rows), "unit")
        design = replace(
            design,
            treatment=assigned.label,
            covariates=tuple(column.label for column in covariates),
            exact=tuple(column.label for column in exact),
            sample_weight=None if weight is None else weight.name,
            by=tuple(column.label for column in exact[len(exact) - len(design.by) :]),
            unit=None if unit is None else unit.name,
        )
        return Study(design, rows, treatment, covariates, exact, weights, units=units)


def used_labels(design: Design) -> list[Hashable]:
    others = [label for label in (design.sample_weight, design.unit) if label is not None]
    return list(dict.fromkeys((design.treatment, *design.covariates, *design.exact, *others)))


def finder(frame: pd.DataFrame) -> Callable[[Hashable], pd.Series]:
    """What gives the column that had a label, which the record or parquet may have made text."""

    @cache
    def spelt(spell: Callable[[Hashable], Hashable]) -> dict[Hashable, Hashable]:
        return {spell(label): label for label in frame.columns[::-1]}

    def find(stored: Hashable) -> pd.Series:
        if has_column(frame, stored) and frame.columns.dtype.kind not in "Mm":
            return look_up(frame, stored)
        for spell in (stored_label, str, _text):
            if spell(stored) in spelt(spell):
                return look_up(frame, spelt(spell)[spell(stored)])
        if stored in frame.index.names:
            return frame.index.get_level_values(frame.index.names.index(stored)).to_series()
        raise StaleMatchError(
            f"Column {stored!r}, which the match used, was dropped or renamed. Put it back."
        )

    return find


def _text(label: Hashable) -> str:
    return str(tuple(map(str, label)) if isinstance(label, tuple) else label)


def _as_recorded(series: pd.Series, kind: ColumnKind, levels: tuple[str, ...] | None) -> Column:
    if kind == "category":
        column = read_category(series)
        if levels is None:
            return column
        if new := sorted(set(column.levels) - set(levels)):
            raise DataError(f"Column {series.name!r} has the new value {new[0]!r}.")
        return column.with_levels(levels)
    column = read_typed(series) or read_values(series.name, *distinct(series))
    if column.is_category and kind != "number":
        # A CSV file leaves times as text. The fingerprint shows whether they are read rightly.
        text = pd.Series(column.levels, dtype=object)
        times = (
            pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
            if kind == "date"
            else pd.to_timedelta(text, errors="coerce")
        )
        if times.notna().all():
            column = read_values(series.name, column.values, times.tolist())
    if column.is_category:
        raise DataError(f"Column {series.name!r} held {kind}s and now holds text.")
    return column
