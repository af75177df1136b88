"""Find a frame's match, and check that the frame is still the one that was matched."""

import weakref
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from .._balance.measuring import measure
from .._balance.regions.grid import SearchSpace
from .._balance.regions.joint import UnbalancedRegion, unbalanced_regions
from .._balance.statistics import Balance
from .._core.design import Design
from .._core.errors import DataError, NoMatchError, RecordError, StaleMatchError, listing
from .._core.hashing import RowHashes, fingerprint
from .._core.study import Column, Study
from .._core.types import ColumnKind, Floats, Hashes, Indices
from .._features.terms import term_names
from .._input.columns import distinct, on_rows, read_category, read_typed, read_values
from .._input.groupings import read_ids
from .._input.labels import has_column, look_up
from .._input.sparse import reread_rare, take_rows
from .._input.study import read_weights, usable_rows
from .._input.treatment import Treatment
from .._matching.unmatched import known_rows
from .record import Record
from .schema import stored_label
from .storage import KEY, loads

_REMATCH = "Its numbers would no longer describe these rows: match again, on the data as it is now."
_CSV = (
    "If it only went through a CSV file, read that with the columns' own dtype= (on pandas 2, "
    'also float_precision="round_trip"), or store it as parquet.'
)


@dataclass(frozen=True)
class Origin:
    """What is remembered, for as long as it lives, about a frame that was matched."""

    record: Record
    index: pd.Index
    hashes: Hashes  # of the usable rows, in their order
    untrimmed: Indices  # positions among the usable rows
    kept: Indices  # likewise
    weights: Floats | None  # those that balance the kept rows
    scores: Floats  # NaN for a row that was trimmed
    shares: Floats
    ties: Indices  # in the frame: some of the rows that equal others in every matched column
    tied_rows: pd.DataFrame  # those rows, with all their columns
    bands: dict[int | None, float]  # for each solved arm, the width of scores that are partly kept


@dataclass(frozen=True)
class Match:
    frame: pd.DataFrame
    record: Record
    study: Study  # the kept rows
    hashes: Hashes
    # Only where the call is on the original frame, which has the dropped rows too.
    whole: Study | None = None
    origin: Origin | None = None

    @cached_property
    def after(self) -> Balance:
        return measure(self.study, self.record.before.terms)

    @property
    def names(self) -> list[object]:
        return term_names(self.record.before.terms, self.study.columns)

    @cached_property
    def regions(self) -> list[UnbalancedRegion]:
        """The regions whose share of the kept rows differs between arms beyond chance."""
        study, record = self.study, self.record
        space = SearchSpace.of(study, record.before, record.ranks)
        return unbalanced_regions(
            space, study, np.argsort(self.hashes), study.mass, known_rows(study, record.unmatched)
        )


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
            "frame that went through merge or a CSV file, which lose the record, join with "
            "matched.svmbal.merge(...), or put the record back: merged.attrs = matched.attrs\n"
            "Several matches stacked by concat or groupby have "
            "no one record: call each on its own. Imputed copies of one table must stay apart, "
            "since a stack counts each person several times: pool their effects by Rubin's rules."
        )
    return _from_origin(frame)


def recall_original(frame: pd.DataFrame) -> Match:
    """The latest match of this very frame, with its dropped rows."""
    if id(frame) not in _origins:
        raise NoMatchError(
            "This needs the dropped rows too. Call it on the original frame: "
            "df.svmbal.match(...), and then the same df."
        )
    if (found := recall(frame)).origin is None:
        raise DataError(
            "This frame is the result of one match and the source of another, so it is unclear "
            "which is meant. For the first, call this on the frame that it came from. For the "
            f"second, remove the first one's record: del frame.attrs[{KEY!r}]."
        )
    return found


def _from_origin(frame: pd.DataFrame) -> Match:
    origin = _origins[id(frame)][1]
    whole, hashes = _reread(frame, origin.record)
    if not np.array_equal(hashes, origin.hashes) or _reordered(origin, frame):
        raise StaleMatchError(f"This frame was sorted or edited after it was matched. {_REMATCH}")
    study = whole.take(origin.kept)
    study = study if origin.weights is None else study.reweighted(origin.weights)
    return Match(frame, origin.record, study, hashes[origin.kept], whole, origin)


def _reordered(origin: Origin, frame: pd.DataFrame) -> bool:
    """Rows that are equal in every matched column can trade places, and keep their hashes.

    Their labels may show it, or else their other columns do. Those may be edited freely, but only
    sorting gives the frame a new index too.
    """
    old, new = origin.index, frame.index
    if new.is_(old):
        return False
    if not new.equals(old) and old.to_flat_index().isin(new.to_flat_index()).all():
        return True
    pair = origin.tied_rows, take_rows(frame, origin.ties)
    then, now = (dict(rows.reset_index(drop=True).items()) for rows in pair)
    return any(not then[label].equals(now[label]) for label in then.keys() & now.keys())


def _from_record(frame: pd.DataFrame, record: Record) -> Match:
    if len(frame) != sum(record.rows_kept):
        raise StaleMatchError(
            f"The match kept {sum(record.rows_kept):,} rows and this frame has {len(frame):,}, so "
            f"rows were filtered, added or repeated since. {_REMATCH}"
        )
    study, hashes = _reread(frame, record)
    weights, labels = None, _labels(study.design)
    if record.design.is_weighting:
        weights = _balancing_weights(column := _find(frame, record.design.weight_name))
        study = replace(study, design=replace(study.design, weight_name=column.name))
        labels.append(column.name)
    if len(study) != len(frame) or fingerprint(hashes, weights) != record.fingerprint:
        raise StaleMatchError(
            "Rows were replaced after matching, or a column that the match used was edited: one "
            f"of {listing(map(repr, labels), 12)}. {_REMATCH} {_CSV}"
        )
    return Match(frame, record, study if weights is None else study.reweighted(weights), hashes)


def _balancing_weights(column: pd.Series) -> Floats:
    try:
        return read_weights(column)
    except DataError as error:
        raise _edited(error) from None


def _edited(error: DataError) -> StaleMatchError:
    return StaleMatchError(f"This frame was edited after it was matched. {error} {_REMATCH} {_CSV}")


def _reread(frame: pd.DataFrame, record: Record) -> tuple[Study, Hashes]:
    """Read a frame with the record's arms and levels, whatever its dtypes have become."""
    design = record.design
    found = {stored: _find(frame, stored) for stored in _labels(design)}
    weight = None if design.sample_weight is None else found[design.sample_weight]
    try:
        assigned = Treatment(found[design.treatment])
        rows, weights = usable_rows(assigned, weight)
        treatment = assigned.values(rows, design.arms)
        if design.arms and treatment.min() < 0:
            raise DataError(f"Treatment {assigned.label!r} has a value that it did not have.")
        described = zip(design.covariates, record.kinds, record.levels, strict=True)
        rare = reread_rare([found[stored] for stored in design.covariates], rows, record.rare)
        covariates = tuple(
            rare.get(at) or _as_recorded(on_rows(found[stored], rows), kind, levels)
            for at, (stored, kind, levels) in enumerate(described)
        )
        exact = tuple(
            _as_recorded(on_rows(found[stored], rows), "category", levels)
            for stored, levels in zip(design.exact, record.exact_levels, strict=True)
        )
        unit = None if design.unit is None else found[design.unit]
        units = None if unit is None else read_ids(on_rows(unit, rows), "unit")
    except DataError as error:
        raise _edited(error) from None
    design = replace(
        design,
        treatment=assigned.label,
        covariates=tuple(column.label for column in covariates),
        exact=tuple(column.label for column in exact),
        sample_weight=None if weight is None else weight.name,
        by=tuple(column.label for column in exact[len(exact) - len(design.by) :]),
        unit=None if unit is None else unit.name,
    )
    study = Study(design, rows, treatment, covariates, exact, weights, units=units)
    return study, RowHashes.of(study, record.scalings, record.ranks).hashes


def _labels(design: Design) -> list[Hashable]:
    others = [label for label in (design.sample_weight, design.unit) if label is not None]
    return list(dict.fromkeys((design.treatment, *design.covariates, *design.exact, *others)))


def _find(frame: pd.DataFrame, stored: Hashable) -> pd.Series:
    """The column that had this label, which the record or parquet may have turned into text."""
    if has_column(frame, stored) and frame.columns.dtype.kind not in "Mm":
        return look_up(frame, stored)
    for spell in (stored_label, str, _text):
        for label in frame.columns:
            if spell(label) == spell(stored):
                return look_up(frame, label)
    if stored in frame.index.names:
        return frame.index.get_level_values(frame.index.names.index(stored)).to_series()
    raise StaleMatchError(
        f"Column {stored!r}, which the match used, was dropped or renamed. Put it back."
    )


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
