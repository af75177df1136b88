"""Find a frame's match, and check that the frame is still the one that was matched."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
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
from .._core.hashing import RowHashes, digest, fingerprint
from .._core.partitions import Partitions, local
from .._core.study import Study
from .._core.types import Floats, Hashes, Indices
from .._features.terms import term_names
from .._input.sparse import take_rows
from .._input.study import read_weights
from .._matching.unmatched import known_rows
from .layout import Layout, finder, used_labels
from .record import Record
from .storage import KEY, loads

_REMATCH = "Its numbers would no longer describe these rows: match again, on the data as it is now."
_CSV = (
    "If it only went through a CSV file, read that with the columns' own dtype=, or store it "
    "as parquet."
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
    tied_rows: pd.DataFrame  # see `other_columns`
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

    @property
    def parts(self) -> Partitions[Study]:
        """All the kept rows."""
        return local([self.study])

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
            return from_record(frame, loads(frame.attrs[KEY]))
        except StaleMatchError, RecordError:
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
    whole, hashes = reread(frame, origin.record)
    if not np.array_equal(hashes, origin.hashes) or _reordered(origin, frame):
        raise StaleMatchError(f"This frame was sorted or edited after it was matched. {_REMATCH}")
    study = whole.take(origin.kept)
    study = study if origin.weights is None else study.reweighted(origin.weights)
    return Match(frame, origin.record, study, hashes[origin.kept], whole, origin)


def other_columns(frame: pd.DataFrame, rows: Indices, design: Design) -> pd.DataFrame:
    """What can tell apart rows that have the same covariates."""
    covariates = set(design.covariates)
    return take_rows(frame.loc[:, [label not in covariates for label in frame.columns]], rows)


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
    pair = origin.tied_rows, other_columns(frame, origin.ties, origin.record.design)
    then, now = (dict(rows.reset_index(drop=True).items()) for rows in pair)
    return any(not then[label].equals(now[label]) for label in then.keys() & now.keys())


def from_record(frame: pd.DataFrame, record: Record) -> Match:
    check_length(record, len(frame))
    study, hashes, own = read_kept(frame, record)
    check_fingerprint(record, study.design, len(study), own)
    return Match(frame, record, study, hashes)


def check_length(record: Record, rows: int) -> None:
    if rows != sum(record.rows_kept):
        raise StaleMatchError(
            f"The match kept {sum(record.rows_kept):,} rows and this frame has {rows:,}, so "
            f"rows were filtered, added or repeated since. {_REMATCH}"
        )


def check_fingerprint(record: Record, design: Design, rows: int, *digests: int) -> None:
    """`rows` counts the usable ones."""
    if rows != sum(record.rows_kept) or fingerprint(*digests) != record.fingerprint:
        labels = used_labels(design) + [design.weight_name] * design.is_weighting
        raise StaleMatchError(
            "Rows were replaced after matching, or a column that the match used was edited: one "
            f"of {listing(map(repr, labels), 12)}. {_REMATCH} {_CSV}"
        )


def read_kept(frame: pd.DataFrame, record: Record) -> tuple[Study, Hashes, int]:
    """Rows of a matched frame with any balancing weights, their hashes, and their digest."""
    study, hashes = reread(frame, record)
    if not record.design.is_weighting:
        return study, hashes, digest(hashes)
    column = finder(frame)(record.design.weight_name)
    with _unedited():
        weights = read_weights(column).take(study.rows)
    study = replace(study, design=replace(study.design, weight_name=column.name))
    return study.reweighted(weights), hashes, digest(hashes, weights)


def reread(frame: pd.DataFrame, record: Record) -> tuple[Study, Hashes]:
    with _unedited():
        study = Layout.of(record).read(frame)
    return study, RowHashes.of(study, record.scalings, record.ranks).hashes


@contextmanager
def _unedited() -> Iterator[None]:
    try:
        yield
    except StaleMatchError:
        raise
    except DataError as error:
        raise StaleMatchError(
            f"This frame was edited after it was matched. {error} {_REMATCH} {_CSV}"
        ) from None
