"""The one place where a table and the caller's arguments become a `Study`."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from itertools import filterfalse
from numbers import Integral
from typing import Literal, get_args

import numpy as np
import pandas as pd

from .._core.design import DEFAULT_TOLERANCE, Design
from .._core.errors import DataError, DataWarning, listing, warn
from .._core.limits import MANY_RARE, MAX_COLUMNS
from .._core.partitions import tally
from .._core.study import Study
from .._core.types import (
    Arm,
    Estimand,
    Floats,
    Indices,
    Labels,
    Mode,
    Tolerance,
    TreatmentType,
    Values,
)
from . import guards
from .columns import level_name, on_rows, read_numbers
from .covariates import read_covariates, read_exact
from .designs import check_design
from .groupings import read_ids
from .labels import as_labels, look_up, plain_label
from .options import is_size, option, read_ratio
from .treatment import Treatment

_MIN_ARM = 2
_MIN_DOSES = 5
_ZERO_MASS = 0.05  # the share of zero doses at which being exposed is balanced too


def read_study(
    frame: pd.DataFrame,
    treatment: Hashable,
    covariates: Labels,
    *,
    mode: Mode = "kernel",
    estimand: Estimand | None = None,
    treated: object = None,
    treatment_type: TreatmentType | None = None,
    tolerance: Tolerance = None,
    exact: Labels = None,
    sample_weight: Hashable = None,
    trim: bool = False,
    random_state: int = 0,
    weight_name: Hashable = None,
    ratio: int | None = None,
    by: Labels = None,
    unit: Hashable = None,
    has_target: bool = False,
) -> tuple[Study, Counter[str]]:
    """The study, and how many rows were left out of it for each reason."""
    mode = option("mode", mode, get_args(Mode))
    if treatment_type is not None:
        treatment_type = option("treatment_type", treatment_type, get_args(TreatmentType))
    if not isinstance(random_state, Integral) or int(random_state) < 0:
        raise DataError(f"random_state={random_state!r} must be a whole number, zero or more.")
    if not isinstance(trim, bool | np.bool_):
        raise DataError(f"trim={trim!r} must be True or False.")
    treatment, sample_weight = plain_label(treatment), plain_label(sample_weight)
    labels, strata, by = (as_labels(frame, given) for given in (covariates, exact, by))
    guards.check_rare(len(labels) - MAX_COLUMNS, 0)
    if len(labels) <= MANY_RARE:  # or else it depends on how many are held sparse
        guards.check_shape(len(frame), len(labels))
    named = (treatment, *labels, *strata, *by)
    series = dict(zip(named, [look_up(frame, label) for label in named], strict=True))
    labels, strata, by = (tuple(dict.fromkeys(given)) for given in (labels, strata, by))
    weight = None if sample_weight is None else look_up(frame, sample_weight)
    _check_roles(frame, treatment, {"covariates": labels, "exact": strata, "by": by}, sample_weight)
    strata = (*(label for label in strata if label not in by), *by)

    assigned = Treatment(series[treatment])
    rows, weights = usable_rows(assigned, weight)
    _check_usable(assigned, sample_weight, rows)
    arms, treated_at = assigned.arms(rows, treated, treatment_type)
    values = assigned.values(rows, arms)
    _check_sizes(treatment, arms, values)

    design = Design(
        treatment=treatment,
        covariates=labels,
        arms=arms,
        treated=treated_at,
        estimand=_outside(estimand, arms) if has_target else _estimand(estimand, arms, treated_at),
        mode=mode,
        tolerance=_tolerances(tolerance, labels),
        exact=strata,
        sample_weight=sample_weight,
        random_state=int(random_state),
        zero_mass=not arms and has_zero_mass(np.count_nonzero(values == 0), len(values)),
        trim=bool(trim),
        weight_name=weight_name,
        ratio=read_ratio(ratio),
        by=by,
        unit=plain_label(unit),
    )
    columns = read_covariates([series[label] for label in labels], rows)
    cells = tuple(read_exact(on_rows(series[label], rows)) for label in strata)
    units = None if unit is None else read_ids(on_rows(look_up(frame, design.unit), rows), "unit")
    study = Study(design, rows, values, columns, cells, weights, units=units)
    check_design(frame, study)
    warn_of_left_out(left_out := count_left_out(frame, assigned, len(rows)), treatment)
    return study, left_out


def _check_roles(
    frame: pd.DataFrame,
    treatment: Hashable,
    lists: Mapping[str, Sequence],
    sample_weight: Hashable,
) -> None:
    if not lists["covariates"]:
        raise DataError("covariates= is empty. Name at least one column to balance.")
    for argument, labels in lists.items():
        if treatment in labels:
            raise DataError(
                f"The treatment {treatment!r} is also in {argument}=, and cannot be balanced "
                "against itself. Remove it from that list."
            )
    if sample_weight is not None and sample_weight == treatment:
        raise DataError(f"The treatment {treatment!r} is also sample_weight=. Name another column.")
    if not len(frame):
        raise DataError(
            f"The frame is empty: it has no rows to match on {treatment!r}. "
            "Check the filter or the file that it came from."
        )


def usable_rows(treatment: Treatment, weight: pd.Series | None) -> tuple[Indices, Floats | None]:
    """The rows that have a treatment and a positive weight, and those weights."""
    rows = np.flatnonzero(~treatment.blank)
    if weight is None:
        return rows, None
    weights = read_weights(on_rows(weight, rows))
    return rows[weights > 0], weights[weights > 0]


def _check_usable(treatment: Treatment, sample_weight: Hashable, rows: Indices) -> None:
    if treatment.blank.all():
        raise DataError(f"Treatment {treatment.label!r} is missing in every row. Check the column.")
    if not len(rows):
        raise DataError(
            f"Weight column {sample_weight!r} is zero in every row, which leaves none to match. "
            "Check the column."
        )


def count_left_out(frame: pd.DataFrame, treatment: Treatment, usable: int) -> Counter[str]:
    blank = np.flatnonzero(treatment.blank)
    return Counter(
        no_treatment=_count_filled(frame, blank), zero_weight=len(frame) - len(blank) - usable
    )


def warn_of_left_out(left_out: Counter[str], treatment: Hashable) -> None:
    if count := left_out["no_treatment"]:
        warn(f"{count:,} row(s) have no value of {treatment!r} and are left out.", DataWarning)


def _count_filled(frame: pd.DataFrame, rows: Indices) -> int:
    """How many of these rows hold anything at all."""
    empty, is_text = rows, [dtype.kind not in "biufcMm" for dtype in frame.dtypes]
    # Numbers are quick to check, and usually leave few rows whose text must be read.
    for at in np.argsort(is_text, kind="stable").tolist():
        if not len(empty):
            break
        cells = frame.iloc[:, at].array.take(empty)
        blank = np.array(cells.isna(), dtype=bool)
        if is_text[at]:
            blank |= [isinstance(cell, str | bytes) and not level_name(cell) for cell in cells]
        empty = empty[blank]
    return len(rows) - len(empty)


def read_weights(series: pd.Series) -> Floats:
    column = read_numbers(series, "a weight")
    if column.kind != "number":
        raise DataError(
            f"Weight column {column.label!r} holds {column.kind}s. Convert them to numbers."
        )
    for fault, found in (("missing", column.missing), ("negative", column.values < 0)):
        if found.any():
            raise DataError(
                f"Weight column {column.label!r} has {found.sum():,} {fault} value(s). "
                "Give each row a positive weight, or zero to leave it out."
            )
    return column.values


def _check_sizes(treatment: Hashable, arms: tuple[Arm, ...], values: Values) -> None:
    if arms:
        sizes = tally(values, len(arms))
        if sizes.min() < _MIN_ARM:
            raise DataError(
                f"Treatment {treatment!r} has too few rows in arm {arms[int(sizes.argmin())]!r}: "
                f"{sizes.min()}. Each arm needs at least {_MIN_ARM}; correct or drop stray rows."
            )
    elif len(values) < _MIN_DOSES or values.min() == values.max():
        raise DataError(
            f"Treatment {treatment!r} has too few rows or one dose only. "
            f"A dose needs at least {_MIN_DOSES} rows, and values that vary."
        )


def has_zero_mass(zeros: int, doses: int) -> bool:
    return bool(zeros >= max(_MIN_DOSES, _ZERO_MASS * doses))


def _estimand(given: Estimand | None, arms: tuple[Arm, ...], treated: int | None) -> Estimand:
    if not arms:
        what, allowed = "a dose", ("overlap", "ate")
    elif len(arms) > 2:
        what, allowed = "three or more arms", ("ate", "att")
    else:
        return "att" if given is None else option("estimand", given, get_args(Estimand))
    if given is None:
        return "att" if treated is not None else "ate" if arms else "overlap"
    estimand = option("estimand", given, get_args(Estimand))
    if estimand not in allowed:
        raise DataError(
            f"estimand={given!r} is not defined for {what}. Use {allowed[0]!r} or {allowed[1]!r}."
        )
    if estimand == "att" and treated is None:
        raise DataError(f'estimand="att" needs treated=, one of {listing(map(repr, arms))}.')
    return estimand


def _outside(estimand: Estimand | None, arms: tuple[Arm, ...]) -> Literal["target"]:
    if estimand is not None:
        raise DataError(f"target= and estimand={estimand!r} each name a population. Give only one.")
    if not arms:
        raise DataError(
            "target= brings arms to a population, and this treatment is a dose. Cut it into arms, "
            'or weight the rows to that population and pass sample_weight= with estimand="ate".'
        )
    return "target"


def _tolerances(given: Tolerance, covariates: tuple[Hashable, ...]) -> tuple[float, ...] | None:
    if given is None:
        return None
    if isinstance(given, Mapping | pd.Series):
        named = {plain_label(label): value for label, value in given.items()}
        if unknown := [*filterfalse(set(covariates).__contains__, named)]:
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
