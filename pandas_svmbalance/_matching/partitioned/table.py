"""A study in partitions, with what a first few passes tell of it."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from ..._balance.partitioned import measure_partitions
from ..._balance.statistics import Balance
from ..._core.design import Design
from ..._core.hashing import Ranks, RowHashes, Words, hashed_columns, rank_by_content
from ..._core.order import RowOrder
from ..._core.partitions import Partitions, local
from ..._core.sampling import SAMPLE, KeyedRows, row_keys, sample
from ..._core.scaling import Probe, Scaling, scalings_of
from ..._core.study import Column, Study, stack
from ..._core.types import Hashes, Indices, Values
from ..._features.terms import find_terms
from ..population import Population

_SAMPLE, _FEWEST, _MOST = 200_000, 10_000, 100_000  # rows in all, and the limits for each group
SHORT = 250_000  # rows, up to which a table is worked on whole
_PROBE = 64  # values among which most numbers show a third


def sample_size(design: Design) -> int:
    """The most rows of each group that come to this process."""
    return int(np.clip(_SAMPLE // len(design.kind.names), _FEWEST, _MOST))


def is_long(design: Design, rows: int) -> bool:
    """With very many arms, the sample itself would be longer than a short table."""
    return rows > SHORT * max(1, sample_size(design) * len(design.arms) / _SAMPLE)


def whole_table_options(design: Design) -> list[str]:
    """The arguments that need all the rows at once."""
    given = {
        "by": design.by,
        "exact": design.exact,
        "unit": design.unit is not None,
        "ratio": design.ratio,
        "trim": design.trim,
        "target": design.estimand == "target",
    }
    return [name for name, value in given.items() if value]


@dataclass(frozen=True)
class Table:
    parts: Partitions[KeyedRows]
    outline: Study  # a few made-up rows with each column's extremes, any gap and any third value
    sizes: Indices  # the rows in each group
    scalings: tuple[Scaling | None, ...]  # these three are what `RowHashes` would hold
    ranks: Ranks
    hashes: Partitions[Hashes]

    @classmethod
    def of(cls, parts: Partitions[Study], rows: int) -> Self:
        def first_look(part: Study) -> tuple[Study, Indices, list[Probe]]:
            return _outline(part), part.group_sizes(), [Probe.of(c, rows) for c in _numbers(part)]

        outlines, sizes, probes = zip(*parts.map(first_look), strict=True)
        columns = hashed_columns(outline := stack(outlines))
        values = parts.map(lambda part: [column.values for column in _numbers(part)])
        found = iter(scalings_of(values, list(map(list, zip(*probes, strict=True)))))
        scalings = tuple(None if column.is_category else next(found) for column in columns)
        words = parts.map(lambda part: Words.of(part, scalings)).cache()
        ranks = rank_by_content(
            words, [len(c.levels) for c in columns], 1 + len(outline.columns), rows
        )
        hashes = words.map(lambda part: part.hashes(ranks)).persist()
        keyed = parts.map(KeyedRows, row_keys(hashes, rows))
        return cls(keyed, outline, np.sum(sizes, axis=0), scalings, ranks, hashes)

    @classmethod
    def in_memory(cls, study: Study) -> Self:
        """One partition, in which threads share each pass. So sorting the table changes no sum."""
        hashed = RowHashes.of(study)
        hashes = local([hashed.hashes])
        parts = local([study]).map(KeyedRows, row_keys(hashes, len(study)))
        outline = stack(list(study.partitions().map(_outline)))
        return cls(parts, outline, study.group_sizes(), hashed.scalings, hashed.ranks, hashes)

    @property
    def studies(self) -> Partitions[Study]:
        return self.parts.map(lambda part: part.study)

    @cached_property
    def orders(self) -> Partitions[RowOrder]:
        return self.parts.map(partial(_order, self.ranks)).cache()

    @cached_property
    def sample(self) -> KeyedRows:
        rates = sample_size(self.outline.design) / self.sizes
        return sample(self.parts, lambda part: rates.take(part.groups), SAMPLE)

    @cached_property
    def balance(self) -> Balance:
        terms, rows = find_terms(self.outline), int(self.sizes.sum())
        return measure_partitions(self.studies, terms, self.sample.study, rows)


def _order(ranks: Ranks, part: KeyedRows) -> RowOrder:
    return RowOrder(*part, ranks)


def _numbers(part: Study) -> list[Column]:
    return [column for column in hashed_columns(part) if not column.is_category]


def _outline(part: Study) -> Study:
    if not len(part):
        return part

    def examples(values: Values) -> Values:
        lowest = values.min()  # is a gap, if there is one
        low, high = (np.fmin.reduce(values) if np.isnan(lowest) else lowest), np.fmax.reduce(values)
        for some in (values[:_PROBE], values):
            if (is_inner := (some > low) & (some < high)).any():
                return np.array([lowest, low, high, some[is_inner.argmax()]])
        return np.array([lowest, low, high, high])

    return replace(
        part,
        rows=np.arange(4),
        treatment=examples(part.treatment),
        covariates=tuple(
            Column(c.label, c.kind, examples(c.values), c.levels) for c in part.covariates
        ),
        weights=None if part.weights is None else examples(part.weights),
    )


class PartitionedPopulation(Population):
    """Its `study` is the table's sample."""

    def __init__(self, table: Table) -> None:
        self.table, self.keys = table, table.sample.keys
        super().__init__(table.sample.study)

    def _measured(self) -> tuple[RowHashes, Balance]:
        return RowHashes.of(self.study, self.table.scalings, self.table.ranks), self.table.balance

    @property
    def parts(self) -> Partitions[Study]:
        return self.table.studies

    @property
    def outline(self) -> Study:
        return self.table.outline

    @property
    def sizes(self) -> Indices:
        return self.table.sizes

    sizes_before = sizes
