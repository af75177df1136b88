"""`balance_table`, `summary` and `effect` on a Dask DataFrame."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

import dask.dataframe as dd
import pandas as pd

from .._balance.regions.grid import SearchSpace
from .._balance.regions.joint import UnbalancedRegion
from .._balance.statistics import Balance
from .._core.errors import DataError, NoMatchError
from .._core.partitions import Partitions
from .._core.sampling import KeyedRows, row_keys
from .._core.study import Study
from .._core.types import Labels
from .._display.summary import Summary, summarise
from .._input.outcomes import outcome_labels
from .._matching.partitioned.kept import KeptRows
from .._matching.partitioned.table import SHORT, Table, whole_table_options
from .._record.recall import Match, check_fingerprint, check_length, from_record, read_kept
from .._record.record import Record
from .._record.storage import KEY, loads
from .._tables.balance import check_plain, match_table, plain_table, table_before
from .._tables.effect import effect as effect_in_pandas
from .._tables.partitioned_effect import Part, partitioned_effect
from .partitions import DaskPartitions, on_one_worker
from .reading import read_long, refuse, refuse_given


def balance_table(
    frame: dd.DataFrame, treatment: Hashable, covariates: Labels, extra: Labels, **options: Any
) -> pd.DataFrame:
    refuse_given(extra=extra)
    if not check_plain(treatment, covariates, options):
        return _on_match(frame, match_table)
    frames = DaskPartitions.of(frame)
    if (long := read_long(frame, frames, treatment, covariates, **options)) is None:
        work = partial(
            plain_table, treatment=treatment, covariates=covariates, extra=None, **options
        )
        return next(iter(on_one_worker(frames, work)))
    table = Table.of(long.parts, long.rows)
    return table_before(table.outline, long.parts, table.balance)


def summary(frame: dd.DataFrame) -> Summary:
    return _on_match(frame, summarise)


def effect(frame: dd.DataFrame, outcome: Labels, **options: Any) -> pd.DataFrame:
    unsupported = ("by", "cluster", "time", "at", "event", "censored")
    refuse_given(**{name: options.pop(name) for name in unsupported})
    if not isinstance(options["adjust"], str):
        raise refuse("A regressor in adjust=")
    labels, frames = outcome_labels(frame._meta, outcome), DaskPartitions.of(frame)
    if _is_short(record := _record(frame, frames)):
        return _in_pandas(frames, record, lambda match: effect_in_pandas(match, labels, **options))
    return partitioned_effect(record, _kept_parts(frames, record, labels), labels, **options)


def _on_match[R](frame: dd.DataFrame, work: Callable[[Match], R]) -> R:
    frames = DaskPartitions.of(frame)
    if _is_short(record := _record(frame, frames)):
        return _in_pandas(frames, record, work)
    parts = _kept_parts(frames, record, ())
    # A copy, or the hashes would keep each partition's file open.
    keys = row_keys(parts.map(lambda part: part[1].copy()).persist(), sum(record.rows_kept))
    kept = KeptRows(record.design, parts.map(lambda part, own: KeyedRows(part[0], own), keys))
    study, keys_of_sample = kept.sample
    study = replace(
        study, weights=study.weights if study.weights is None else study.mass * kept.stands_for
    )
    return work(_PartitionedMatch(frame._meta, record, study, keys_of_sample, kept=kept))


@dataclass(frozen=True)
class _PartitionedMatch(Match):
    """Its `study` is a sample of the kept rows."""

    kept: KeptRows = field(kw_only=True)

    @property
    def parts(self) -> Partitions[Study]:
        return self.kept.studies

    @cached_property
    def after(self) -> Balance:
        return self.kept.balance(self.record.before.terms)

    @cached_property
    def regions(self) -> list[UnbalancedRegion]:
        space = SearchSpace.of(self.study, self.record.before, self.record.ranks)
        return self.kept.unbalanced(space, self.record.unmatched)


def _record(frame: dd.DataFrame, frames: DaskPartitions[pd.DataFrame]) -> Record:
    """Some of Dask's operations keep a partition's `attrs` and lose those of the whole."""
    texts = {frame._meta.attrs.get(KEY)} - {None}
    texts = texts or frames.map(lambda part: {part.attrs.get(KEY)} - {None}).reduce(set.union)
    if len(texts) != 1:
        raise NoMatchError(
            "This Dask DataFrame carries no match, or parts of several. Use the frame that match() "
            "returned, or the parquet files written from it. merge and shuffles lose the record, "
            "so add the outcomes before matching."
        )
    record = loads(texts.pop())
    if options := whole_table_options(record.design):
        raise DataError(
            f"This frame was matched with {options[0]}=, which is not supported on a Dask "
            "DataFrame. Call compute() first."
        )
    if len(record.rare) and not _is_short(record):
        raise refuse("A long table with so many rare 0/1 columns")
    return record


def _is_short(record: Record) -> bool:
    return sum(record.rows_kept) <= SHORT


def _in_pandas[R](
    frames: DaskPartitions[pd.DataFrame], record: Record, work: Callable[[Match], R]
) -> R:
    frames = frames.persist()
    check_length(record, sum(frames.map(len)))  # or a long table could be sent to one worker
    return next(iter(on_one_worker(frames, lambda whole: work(from_record(whole, record)))))


def _kept_parts(
    frames: DaskPartitions[pd.DataFrame], record: Record, outcomes: tuple[Hashable, ...]
) -> Partitions[Part]:
    """The kept rows, once it is known that they are still those that were matched."""

    def read(frame: pd.DataFrame) -> tuple[Part, tuple[Any, ...]]:
        study, hashes, digest = read_kept(frame, record)
        own = frame.iloc[:, frame.columns.get_indexer_for(list(outcomes))].reset_index(drop=True)
        return (study, hashes, own.copy()), (study.design, len(frame), len(study), digest)

    parts = frames.map(read).store()
    designs, rows, usable, digests = zip(*parts.map(itemgetter(1)), strict=True)
    check_length(record, sum(rows))
    check_fingerprint(record, designs[0], sum(usable), *digests)
    return parts.map(itemgetter(0))
