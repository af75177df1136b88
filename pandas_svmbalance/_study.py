"""A study as arrays: what the table becomes, and all that later steps see."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

DEFAULT_TOLERANCE = 0.1


@dataclass(frozen=True)
class Column:
    """One column of the table.

    `kind` is "number", "date" or "duration" (float64 `values`, times in days, NaN where
    missing), or "category" (`values` index `levels`, which are sorted, and are -1 where missing).
    """

    label: Hashable
    kind: str
    values: Array
    levels: tuple[str, ...] = ()

    @property
    def is_category(self) -> bool:
        return self.kind == "category"

    @property
    def missing(self) -> Array:
        return self.values < 0 if self.is_category else np.isnan(self.values)

    @property
    def codes(self) -> Array:
        """A category's codes; for a number, 0 where it has a value and -1 where it is missing."""
        return self.values if self.is_category else -self.missing.astype(np.int8)

    def take(self, rows: Array) -> Self:
        return replace(self, values=self.values.take(rows))


@dataclass(frozen=True)
class Design:
    """What was asked for, with every default resolved."""

    treatment: Hashable
    covariates: tuple[Hashable, ...]
    arms: tuple[Any, ...]  # the treatment's own values, control first for two; empty for a dose
    treated: int | None  # position in `arms`
    estimand: str
    mode: str
    tolerance: tuple[float, ...] | None  # one for each covariate
    exact: tuple[Hashable, ...]
    sample_weight: Hashable | None
    random_state: int
    zero_mass: bool = False  # a dose that is zero for many rows
    trim: bool = False  # whether rows without counterparts may leave the target population

    @property
    def is_dose(self) -> bool:
        return not self.arms

    @property
    def target(self) -> int | None:
        """The arm that is kept whole and that the estimand describes, if there is one."""
        return {"att": self.treated, "atc": 0}.get(self.estimand)

    @property
    def limits(self) -> tuple[float, ...]:
        """The largest |SMD| or |correlation| promised for each covariate."""
        return self.tolerance or (DEFAULT_TOLERANCE,) * len(self.covariates)


@dataclass(frozen=True)
class Study:
    """The usable rows of a table."""

    design: Design
    rows: Array  # positions in the frame
    treatment: Array  # positions in `design.arms`, or the float64 dose
    covariates: tuple[Column, ...]
    exact: tuple[Column, ...]  # always categories
    weights: Array | None  # positive, in the caller's units

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """The covariates, then the exact columns."""
        return self.covariates + self.exact

    def take(self, rows: Array) -> Self:
        """The study on some of its rows, given by position."""
        return replace(
            self,
            rows=self.rows.take(rows),
            treatment=self.treatment.take(rows),
            covariates=tuple(column.take(rows) for column in self.covariates),
            exact=tuple(column.take(rows) for column in self.exact),
            weights=None if self.weights is None else self.weights.take(rows),
        )

    def arm_sizes(self, rows: Array | slice = slice(None)) -> Array:
        """How many of these rows each arm has; one number for a dose."""
        treatment, arms = self.treatment[rows], len(self.design.arms)
        return np.bincount(treatment, minlength=arms) if arms else np.array([len(treatment)])

    def dose_spread(self) -> tuple[float, float, float, float]:
        """The dose's mean, standard deviation, minimum and maximum."""
        dose = self.treatment
        mean, variance = np.average(dose, weights=self.weights), np.cov(dose, aweights=self.weights)
        return float(mean), float(np.sqrt(variance)), float(dose.min()), float(dose.max())

    @cached_property
    def strata(self) -> Array:
        """Each row's joint stratum of the exact columns, numbered from zero."""
        codes = np.zeros(len(self), dtype=np.intp)
        for column in self.exact:
            joint = codes * (len(column.levels) + 1) + column.values + 1
            codes = np.unique(joint, return_inverse=True)[1]
        return codes

    @cached_property
    def stratified(self) -> list[int]:
        """The covariates that have one value in each exact stratum, and so are settled by them."""
        if not self.exact:
            return []
        fellow = np.unique(self.strata, return_index=True)[1][self.strata]
        return [
            at
            for at, column in enumerate(self.covariates)
            if np.array_equal(column.values, column.values[fellow], equal_nan=True)
        ]
