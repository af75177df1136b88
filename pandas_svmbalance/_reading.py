"""The one place where a table and the caller's arguments become a `Study`."""

from collections.abc import Hashable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from . import _guards
from ._columns import (
    as_labels,
    declares_levels,
    distinct,
    level_name,
    look_up,
    read_category,
    read_column,
)
from ._errors import DataError, DataWarning, listing, warn
from ._study import DEFAULT_TOLERANCE, Array, Column, Design, Study
from ._treatment import read_treatment, treatment_values

ESTIMANDS = ("att", "atc", "ate", "overlap")

_MIN_ARM = 2
_MIN_DOSES = 5
_ZERO_MASS = 0.05  # the share of zero doses at which being exposed is balanced too


def option(argument: str, given: Any, allowed: tuple[str, ...]) -> str:
    """Read an option word in any letter case."""
    word = given.strip().lower() if isinstance(given, str) else None
    if word is None or word not in allowed:
        raise DataError(f"{argument}={given!r} is not one of {listing(map(repr, allowed))}.")
    return word


def is_size(value: Any) -> bool:
    """Whether an argument is a finite number, zero or more."""
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < np.inf


def read_study(
    frame: pd.DataFrame,
    treatment: Hashable,
    covariates: Any,
    *,
    mode: str = "kernel",
    estimand: str | None = None,
    treated: Any = None,
    treatment_type: str | None = None,
    tolerance: Any = None,
    exact: Any = None,
    sample_weight: Hashable | None = None,
    random_state: int = 0,
) -> tuple[Study, dict[str, int]]:
    """The study, and how many rows were left out of it for each reason."""
    mode = option("mode", mode, ("kernel", "linear"))
    if treatment_type is not None:
        treatment_type = option("treatment_type", treatment_type, ("arms", "dose"))
    if not isinstance(random_state, Integral) or int(random_state) < 0:
        raise DataError(f"random_state={random_state!r} must be a whole number, zero or more.")
    labels, strata = as_labels(frame, covariates), as_labels(frame, exact)
    _guards.check_shape(len(frame), len(labels))
    series = {label: look_up(frame, label) for label in (treatment, *labels, *strata)}
    labels, strata = tuple(dict.fromkeys(labels)), tuple(dict.fromkeys(strata))
    _check_roles(frame, treatment, labels, strata)

    rows, weights, left_out = usable_rows(frame, series[treatment], sample_weight)
    if len(rows) < len(frame):
        series = {label: column.take(rows) for label, column in series.items()}
    arms, treated_at = read_treatment(series[treatment], treated, treatment_type)
    values = treatment_values(series[treatment], arms)
    _check_sizes(treatment, arms, values)

    design = Design(
        treatment=treatment,
        covariates=labels,
        arms=arms,
        treated=treated_at,
        estimand=_estimand(estimand, arms, treated_at),
        mode=mode,
        tolerance=_tolerances(tolerance, labels),
        exact=strata,
        sample_weight=sample_weight,
        random_state=int(random_state),
        zero_mass=not arms and _has_zero_mass(values),
    )
    columns = tuple(_covariate(series[label]) for label in labels)
    _guards.check_width(columns)
    study = Study(design, rows, values, columns, tuple(_exact(series[s]) for s in strata), weights)
    if count := left_out["no_treatment"]:
        warn(f"{count:,} row(s) have no value of {treatment!r} and are left out.", DataWarning)
    return study, left_out


def _check_roles(
    frame: pd.DataFrame,
    treatment: Hashable,
    covariates: tuple[Hashable, ...],
    exact: tuple[Hashable, ...],
) -> None:
    if not covariates:
        raise DataError("covariates= is empty. Name at least one column to balance.")
    for argument, labels in (("covariates", covariates), ("exact", exact)):
        if treatment in labels:
            raise DataError(
                f"The treatment {treatment!r} is also in {argument}=, and cannot be balanced "
                "against itself. Remove it from that list."
            )
    if not len(frame):
        raise DataError(f"The frame is empty: it has no rows to match on {treatment!r}.")


def _is_blank(series: pd.Series) -> Array:
    if series.dtype.kind in "biufcMm":
        return np.asarray(series.isna(), dtype=bool)
    codes, values = distinct(series)
    return np.array([*(not level_name(value) for value in values), True]).take(codes)


def usable_rows(
    frame: pd.DataFrame, treatment: pd.Series, sample_weight: Hashable | None
) -> tuple[Array, Array | None, dict[str, int]]:
    blank = _is_blank(treatment)
    rows = np.flatnonzero(~blank)
    left_out = {"no_treatment": _count_filled(frame, np.flatnonzero(blank)), "zero_weight": 0}
    if sample_weight is None:
        return rows, None, left_out
    weights = read_weights(look_up(frame, sample_weight).take(rows))
    positive = weights > 0
    left_out["zero_weight"] = len(rows) - int(positive.sum())
    return rows[positive], weights[positive], left_out


def _count_filled(frame: pd.DataFrame, rows: Array) -> int:
    """How many of these rows hold anything at all."""
    empty = rows
    for at in range(frame.shape[1]):
        if not len(empty):
            break
        cells = frame.iloc[empty, at]
        spaces = [isinstance(cell, str) and not cell.strip() for cell in cells]
        empty = empty[np.asarray(cells.isna(), dtype=bool) | spaces]
    return len(rows) - len(empty)


def read_weights(series: pd.Series) -> Array:
    column = read_column(series)
    if column.kind != "number":
        _guards.check_disguise(column)
        raise DataError(f"Weight column {column.label!r} must hold numbers. Convert it first.")
    _guards.check_finite(column)
    for fault, found in (("missing", column.missing), ("negative", column.values < 0)):
        if found.any():
            raise DataError(
                f"Weight column {column.label!r} has {found.sum():,} {fault} value(s). "
                "Give each row a positive weight, or zero to leave it out."
            )
    return column.values


def _check_sizes(treatment: Hashable, arms: tuple[Any, ...], values: Array) -> None:
    if arms:
        counts = np.bincount(values, minlength=len(arms))
        if counts.min() < _MIN_ARM:
            raise DataError(
                f"Treatment {treatment!r} has too few rows in arm {arms[int(counts.argmin())]!r}: "
                f"{counts.min()}. Each arm needs at least {_MIN_ARM}; correct or drop a stray value."
            )
    elif len(values) < _MIN_DOSES or values.min() == values.max():
        raise DataError(
            f"Treatment {treatment!r} has too few rows or one dose only. "
            f"A dose needs at least {_MIN_DOSES} rows, and values that vary."
        )


def _has_zero_mass(dose: Array) -> bool:
    return bool(np.count_nonzero(dose == 0) >= max(_MIN_DOSES, _ZERO_MASS * len(dose)))


def _estimand(given: str | None, arms: tuple[Any, ...], treated: int | None) -> str:
    if not arms:
        what, allowed = "a dose", ("overlap", "ate")
    elif len(arms) > 2:
        what, allowed = "three or more arms", ("ate", "att")
    else:
        return "att" if given is None else option("estimand", given, ESTIMANDS)
    if given is None:
        return "att" if treated is not None else allowed[0]
    estimand = option("estimand", given, ESTIMANDS)
    if estimand not in allowed:
        raise DataError(
            f"estimand={given!r} is not defined for {what}. Use {allowed[0]!r} or {allowed[1]!r}."
        )
    if estimand == "att" and treated is None:
        raise DataError(f'estimand="att" needs treated=, one of {listing(map(repr, arms))}.')
    return estimand


def _tolerances(given: Any, covariates: tuple[Hashable, ...]) -> tuple[float, ...] | None:
    if given is None:
        return None
    if isinstance(given, Mapping | pd.Series):
        named = dict(given.items())
        if unknown := [label for label in named if label not in covariates]:
            raise DataError(
                f"tolerance= names {listing(map(repr, unknown))}, but the covariates are "
                f"{listing(map(repr, covariates), 12)}."
            )
        values = [named.get(label, DEFAULT_TOLERANCE) for label in covariates]
    else:
        values = [given] * len(covariates)
    if wrong := [value for value in values if not is_size(value)]:
        raise DataError(f"A tolerance is a finite number, zero or more, not {wrong[0]!r}.")
    return tuple(map(float, values))


def _covariate(series: pd.Series) -> Column:
    column = read_column(series)
    _guards.check_covariate(series, column)
    return column


def _exact(series: pd.Series) -> Column:
    column = read_category(series)
    if not declares_levels(series):
        _guards.check_case(column)
    return column
