"""Find a frame's match, and check that the frame is still the one that was matched."""

import weakref
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ._balance import Balance, measure, term_names
from ._columns import look_up, read_category, read_column, recode
from ._errors import DataError, NoMatchError, RecordError, StaleMatchError
from ._fingerprint import Coded, fingerprint
from ._reading import usable_rows
from ._record import KEY, Record, loads, stored_label
from ._study import Array, Column, Design, Study
from ._treatment import treatment_values

_REMATCH = "Its numbers would no longer describe these rows: match again, on the data as it is now."


@dataclass(frozen=True)
class Origin:
    """What is remembered, for as long as it lives, about a frame that was matched."""

    record: Record
    index: pd.Index
    hashes: Array  # of the usable rows, in their order
    kept: Array  # positions among the usable rows
    scores: Array


@dataclass(frozen=True)
class Match:
    frame: pd.DataFrame
    record: Record
    study: Study  # the kept rows
    hashes: Array
    # Only where the call is on the original frame, which has the dropped rows too.
    whole: Study | None = None
    origin: Origin | None = None

    @cached_property
    def order(self) -> Array:
        """The kept rows in a random order that does not depend on how the frame is sorted."""
        return np.argsort(self.hashes)

    @cached_property
    def after(self) -> Balance:
        return measure(self.study, self.record.before.terms)

    @property
    def names(self) -> list[object]:
        return term_names(self.record.before.terms, self.study.covariates)


# pandas 3 builds a new accessor at every access, and frames cannot be hashed.
_origins: dict[int, tuple[weakref.ref, Origin]] = {}


def remember(frame: pd.DataFrame, origin: Origin) -> None:
    key, origins = id(frame), _origins
    origins[key] = weakref.ref(frame, lambda _: origins.pop(key, None)), origin


def forget(frame: pd.DataFrame) -> None:
    _origins.pop(id(frame), None)


def recall(frame: pd.DataFrame) -> Match:
    """The match that the frame is the result of or, failing that, its own latest match."""
    if KEY in frame.attrs:
        try:
            return _from_record(frame, loads(frame.attrs[KEY]))
        except (StaleMatchError, RecordError):
            if id(frame) not in _origins:
                raise
    if id(frame) not in _origins:
        raise NoMatchError(
            "This frame carries no match. Call df.svmbal.match(...) first. If it is a matched "
            "frame that went through merge or a CSV file, which lose the record, put the record "
            "back: merged.attrs = matched.attrs"
        )
    return recall_original(frame)


def recall_original(frame: pd.DataFrame) -> Match:
    """The latest match of this very frame, with its dropped rows."""
    if id(frame) not in _origins:
        raise NoMatchError(
            "This needs the dropped rows too. Call it on the original frame: "
            "df.svmbal.match(...), and then the same df."
        )
    origin = _origins[id(frame)][1]
    whole, hashes = _reread(frame, origin.record)
    # Rows that are equal in every matched column can trade places unseen, but for their labels.
    resorted = not frame.index.equals(origin.index) and origin.index.isin(frame.index).all()
    if resorted or not np.array_equal(hashes, origin.hashes):
        raise StaleMatchError(f"This frame was sorted or edited after it was matched. {_REMATCH}")
    return Match(frame, origin.record, whole.take(origin.kept), hashes[origin.kept], whole, origin)


def _from_record(frame: pd.DataFrame, record: Record) -> Match:
    if len(frame) != sum(record.rows_kept):
        raise StaleMatchError(
            f"The match kept {sum(record.rows_kept):,} rows and this frame has {len(frame):,}, so "
            f"rows were filtered, added or repeated since. {_REMATCH}"
        )
    study, hashes = _reread(frame, record)
    if fingerprint(hashes) != record.fingerprint:
        raise StaleMatchError(
            "Rows were replaced, or a column that the match used was edited, after matching. "
            + _REMATCH
        )
    return Match(frame, record, study, hashes)


def _reread(frame: pd.DataFrame, record: Record) -> tuple[Study, Array]:
    """Read a frame with the record's arms and levels, whatever its dtypes have become."""
    design = _with_labels_of(frame, record.design)
    try:
        rows, weights, _ = usable_rows(
            frame, look_up(frame, design.treatment), design.sample_weight
        )

        def series(label: Hashable) -> pd.Series:
            found = look_up(frame, label)
            return found if len(rows) == len(frame) else found.take(rows)

        treatment = treatment_values(series(design.treatment), design.arms)
        if not len(rows) or (design.arms and treatment.min() < 0):
            raise DataError(f"Treatment {design.treatment!r} has other values than it had.")
        described = zip(design.covariates, record.kinds, record.levels, strict=True)
        covariates = tuple(_as_recorded(series(label), *rest) for label, *rest in described)
        exact = tuple(read_category(series(label)) for label in design.exact)
    except DataError as error:
        raise StaleMatchError(f"This frame was edited after it was matched. {error}") from None
    study = Study(design, rows, treatment, covariates, exact, weights)
    return study, Coded.of(study, record.rulers).hashes


def _with_labels_of(frame: pd.DataFrame, design: Design) -> Design:
    def find(stored: Hashable) -> Hashable:
        if isinstance(stored, str) and stored in frame.columns:
            return stored
        for spell in (stored_label, str):  # parquet may turn labels into text
            for label in frame.columns:
                if spell(label) == spell(stored):
                    return label
        if stored in frame.columns:
            return stored
        raise StaleMatchError(
            f"Column {stored!r}, which the match used, was dropped or renamed. Put it back."
        )

    return replace(
        design,
        treatment=find(design.treatment),
        covariates=tuple(map(find, design.covariates)),
        exact=tuple(map(find, design.exact)),
        sample_weight=None if design.sample_weight is None else find(design.sample_weight),
    )


def _as_recorded(series: pd.Series, kind: str, levels: tuple[str, ...]) -> Column:
    if kind == "category":
        column = read_category(series)
        position = {level: at for at, level in enumerate(levels)}
        if new := [level for level in column.levels if level not in position]:
            raise DataError(f"Column {series.name!r} has the new value {new[0]!r}.")
        table = [position[level] for level in column.levels]
        return Column(series.name, kind, recode(column.values, table), levels)
    column = read_column(series)
    if column.is_category:
        column = read_column(series.astype(object))
    if column.is_category:
        raise DataError(f"Column {series.name!r} held a {kind} and is now text: convert it back.")
    return column
