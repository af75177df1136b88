"""A study as arrays: what the table becomes, and all that later steps see."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from .design import Design
from .indicators import RareIndicators
from .partitions import ONE_COLUMN, LocalPartitions, partition, take, tally
from .threads import parallel_map
from .types import ColumnKind, Floats, Indices, Mask, Rows, Values


@dataclass(frozen=True)
class Column:
    """One column of the table.

    `kind` is "number", "date" or "duration" (float64 `values`, times in days, NaN where
    missing), or "category" (`values` index `levels`, which are sorted, and are -1 where missing).
    """

    label: Hashable
    kind: ColumnKind
    values: Values
    levels: tuple[str, ...] = ()

    @property
    def is_category(self) -> bool:
        return self.kind == "category"

    @property
    def missing(self) -> Mask:
        return self.values < 0 if self.is_category else np.isnan(self.values)

    @cached_property
    def _lowest(self) -> float:
        return float(self.values.min(initial=0 if self.is_category else np.inf))

    @property
    def has_gaps(self) -> bool:
        return self._lowest < 0 if self.is_category else math.isnan(self._lowest)

    @property
    def seen(self) -> Values:
        """The values, without the gaps."""
        return self.values[~self.missing] if self.has_gaps else self.values

    @cached_property
    def extremes(self) -> tuple[float, float]:
        """A number's lowest and highest values. They are infinite if it has none."""
        seen = self.seen
        low = seen.min(initial=np.inf) if self.has_gaps else self._lowest
        return float(low), float(seen.max(initial=-np.inf))

    @property
    def codes(self) -> Indices:
        """A category's codes; for a number, 0 where it has a value and -1 where it is missing."""
        return self.values if self.is_category else -self.missing.astype(np.int8)

    def with_levels(self, levels: Sequence[str]) -> Self:
        """A category coded by these levels. Any other becomes missing."""
        position = {level: at for at, level in enumerate(levels)}
        codes = recode(self.values, [position.get(level, -1) for level in self.levels])
        return replace(self, values=codes, levels=tuple(levels))

    def take(self, rows: Rows) -> Column:
        return Column(self.label, self.kind, take(self.values, rows), self.levels)


class RareColumn(Column):
    """A 0/1 column with no gaps that is held sparse. Its `values` are made anew at each use, so a
    pass over all the columns must use the study's `rare` instead."""

    kind = "number"
    source: RareIndicators
    at: int

    def __init__(self, label: Hashable, source: RareIndicators, at: int) -> None:
        vars(self).update(label=label, source=source, at=at)

    @property
    def values(self) -> Floats:
        return self.source.column(self.at)


@dataclass(frozen=True)
class Study:
    """The usable rows of a table."""

    design: Design
    rows: Indices  # positions in the frame
    treatment: Values  # positions in `design.arms`, or the float64 dose
    covariates: tuple[Column, ...]
    exact: tuple[Column, ...]  # always categories
    weights: Floats | None  # positive, in the caller's units
    balancing: Floats | None = None  # the factor in `weights` that is not the survey's
    units: Indices | None = None  # a number for each row's unit

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """The covariates, then the exact columns."""
        return self.covariates + self.exact

    @cached_property
    def is_rare(self) -> Mask:
        """Which of the `columns` are held sparse."""
        return np.array([isinstance(column, RareColumn) for column in self.columns])

    @cached_property
    def rare(self) -> RareIndicators | None:
        """Those columns together, in their order."""
        return next((c.source for c in self.covariates if isinstance(c, RareColumn)), None)

    def partitions(self, width: int = ONE_COLUMN) -> LocalPartitions[Self]:
        """The study in runs of rows, for a pass that holds `width` numbers of each at a time."""
        return partition(len(self), width).map(
            lambda run: self if run.stop - run.start == len(self) else self.take(run)
        )

    def take(self, rows: Rows) -> Self:
        """The study on some of its rows, given by position."""
        rare = self.rare and self.rare.take(rows)
        cells = 0 if rare or isinstance(rows, slice) else len(rows) * len(self.covariates)

        def taken(c: Column) -> Column:
            if rare and isinstance(c, RareColumn):
                return RareColumn(c.label, rare, c.at)
            return c.take(rows)

        return replace(
            self,
            rows=take(self.rows, rows),
            treatment=take(self.treatment, rows),
            covariates=tuple(parallel_map(taken, self.covariates, cells)),
            exact=tuple(column.take(rows) for column in self.exact),
            weights=None if self.weights is None else take(self.weights, rows),
            balancing=None if self.balancing is None else take(self.balancing, rows),
            units=None if self.units is None else take(self.units, rows),
        )

    def reweighted(self, weights: Floats) -> Self:
        """The study with balancing weights, which include any survey weights."""
        balancing = weights if self.weights is None else weights / self.weights
        return replace(self, weights=weights, balancing=balancing)

    def balanced_by(self, factors: Floats) -> Self:
        """The same, from a factor for each row. In each arm, the positive weights average one."""
        weights = factors if self.weights is None else factors * self.weights
        means = self.group_mass(weights) / self.group_mass(weights > 0)
        return self.reweighted(weights / means.take(self.groups))

    def unit_totals(self, values: Floats) -> Floats:
        """For each row, the sum of these values over its unit."""
        if self.units is None:
            return values
        return np.bincount(self.units, values).astype(float)[self.units]

    def one_of_each_unit(self, rows: Indices) -> Indices:
        """Those of these rows that are the first of their unit."""
        if self.units is None:
            return rows
        return rows[np.sort(np.unique(self.units[rows], return_index=True)[1])]

    @property
    def groups(self) -> Indices:
        """Each row's arm. With a dose, all rows are in group 0."""
        return self.design.kind.groups(self.treatment)

    def group_sizes(self, rows: Rows | Mask = slice(None)) -> Indices:
        return tally(self.groups[rows], len(self.design.kind.names))

    def group_mass(self, weights: Values) -> Floats:
        return tally(self.groups, len(self.design.kind.names), weights)

    @property
    def mass(self) -> Floats:
        """Each row's weight, which is 1 if none were given."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def in_target(self) -> Mask:
        return self.design.target.members(self.treatment)

    @cached_property
    def strata(self) -> Indices:
        """Each row's joint stratum of the exact columns, numbered from zero."""
        return joint_codes(self.exact, len(self))

    def by_stratum(self, weights: Floats | None = None, rows: Rows = slice(None)) -> Values:
        """The count or weight of these rows, with a row per stratum and a column per group."""
        groups = len(self.design.kind.names)
        cells, mass = (
            (self.strata * groups + self.groups)[rows],
            None if weights is None else weights[rows],
        )
        return np.bincount(cells, mass, (self.strata.max() + 1) * groups).reshape(-1, groups)

    @cached_property
    def stratified(self) -> list[int]:
        """The covariates that have one value in each exact stratum, and so are settled by them."""
        if not self.exact:
            return []
        fellow = np.unique(self.strata, return_index=True)[1][self.strata]
        is_settled = np.zeros(len(self.columns), dtype=bool)
        for at in np.flatnonzero(~self.is_rare[: len(self.covariates)]):
            values = self.covariates[at].values
            is_settled[at] = np.array_equal(values, values[fellow], equal_nan=True)
        if self.rare:
            ones = self.rare.matrix
            is_settled[self.is_rare] = (ones != ones[fellow]).sum(axis=0) == 0
        return np.flatnonzero(is_settled).tolist()


def stack(parts: Sequence[Study]) -> Study:
    """The rows of several partitions of one study, which has no units."""

    def joined(arrays: Iterable[Values | None]) -> Any:
        present = [values for values in arrays if values is not None]
        return np.concatenate(present) if present else None

    def columns(each: Iterable[tuple[Column, ...]]) -> tuple[Column, ...]:
        return tuple(
            Column(own[0].label, own[0].kind, joined(c.values for c in own), own[0].levels)
            for own in zip(*each, strict=True)
        )

    names = "rows", "treatment", "weights", "balancing"
    return replace(
        parts[0],
        covariates=columns(part.covariates for part in parts),
        exact=columns(part.exact for part in parts),
        **{name: joined(getattr(part, name) for part in parts) for name in names},
    )


def joint_codes(columns: Sequence[Column], rows: int) -> Indices:
    codes = np.zeros(rows, dtype=np.intp)
    for column in columns:
        joint = codes * (len(column.levels) + 1) + column.values + 1
        codes = np.unique(joint, return_inverse=True)[1]
    return codes


def joint_name(columns: Sequence[Column], row: int) -> str:
    """A row's levels of these categories, in words."""
    return " & ".join(f"{c.label}={(*c.levels, 'missing')[c.values[row]]}" for c in columns)


def recode(codes: Indices, table: Sequence[int]) -> Indices:
    """Look codes up in a table; -1 stays -1."""
    return np.array([*table, -1], dtype=np.int32).take(codes)
