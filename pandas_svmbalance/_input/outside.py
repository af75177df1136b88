"""Read `target`: an outside population, as a frame or as published means and shares."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._core.design import DEFAULT_TOLERANCE
from .._core.errors import DataError, OverlapError, listing
from .._core.outside import Moment, Outside
from .._core.study import Column, Study
from .._core.types import Floats
from . import guards
from .columns import read_category, read_column
from .labels import has_column, look_up, plain_label
from .options import is_size
from .study import read_weights

_ROUNDING = 0.005  # of each published share
_STRICTNESS = 0.25  # of the tolerance, for the sample's own distance from a frame


def read_outside(study: Study, given: object) -> Outside:
    places: dict[Hashable, int] = {}
    for at, column in enumerate(study.columns):
        places.setdefault(column.label, at)
    if isinstance(given, pd.DataFrame):
        return _from_frame(
            study, given, [at for label, at in places.items() if has_column(given, label)]
        )
    if not isinstance(given, Mapping | pd.Series) or not len(given):
        raise DataError(
            "target= must be a DataFrame of the population's rows, or its means and shares, such "
            'as {"age": 61.5, "sex": {"female": 0.52}}.'
        )
    named = {plain_label(label): value for label, value in given.items()}
    if unknown := [label for label in named if label not in places]:
        raise DataError(
            f"target= names {listing(map(repr, unknown))}, but the covariates are "
            f"{listing(map(repr, places), 12)}. Add it to covariates=, or leave it out."
        )
    guards.check_shape(len(study), len(named))
    moments = []
    for label, value in named.items():
        at, read = places[label], _shares if isinstance(value, Mapping | pd.Series) else _mean
        moments += [Moment(at, *pair) for pair in read(study.columns[at], value)]
    return Outside(tuple(sorted(places[label] for label in named)), tuple(sorted(moments, key=str)))


def _mean(column: Column, given: Any) -> list[tuple[float | None, float]]:
    label = column.label
    if column.is_category:
        raise DataError(
            f"Covariate {label!r} is a category, so target= needs shares of its levels, such as "
            f"{{{label!r}: {{{column.levels[0]!r}: 0.3}}}}."
        )
    mean = read_column(pd.Series([given], name=label))
    if mean.kind != column.kind or not np.isfinite(mean.values[0]):
        raise DataError(f"The target's mean of {label!r} must be a {column.kind}, not {given!r}.")
    low, high = np.nanmin(column.values), np.nanmax(column.values)
    if not low <= mean.values[0] <= high:
        raise OverlapError(
            f"The target's mean of {label!r} is {given!r}, but these rows run from {low:g} to "
            f"{high:g}. Check its units: a share is a fraction, not a percentage."
        )
    return [(None, float(mean.values[0]))]


def _shares(column: Column, given: Any) -> list[tuple[float | None, float]]:
    label, (keys, shares) = (
        column.label,
        zip(*given.items(), strict=True) if len(given) else ((), ()),
    )
    if not shares or not all(map(is_size, shares)) or sum(shares) > 1 + _ROUNDING * len(shares):
        raise DataError(
            f"The target's shares of {label!r} must be fractions that add up to 1 or less, not "
            f"{listing(shares)}. Divide percentages by 100."
        )
    levels = pd.Series(keys, dtype=object, name=label)
    asked = (
        read_category(levels).with_levels(column.levels)
        if column.is_category
        else read_column(levels)
    )
    present = np.unique(column.seen)
    is_present = np.isin(asked.values, present) & (asked.kind == column.kind)
    if absent := [
        key for key, share, has in zip(keys, shares, is_present, strict=True) if share and not has
    ]:
        known = map(repr, column.levels or present[:20].tolist())
        raise OverlapError(
            f"The target has {label!r} = {absent[0]!r}, and no row here does: the values are "
            f"{listing(known, 12)}. Check the spelling, or merge levels on both sides."
        )
    total = sum(shares) if np.isin(present, asked.values).all() else 1.0
    if total < 1 - _ROUNDING * len(shares):
        raise DataError(
            f"The target's shares of {label!r} cover all its values, but add up to {total:.3g}. "
            "Make them add up to 1."
        )
    pairs = zip(asked.values[is_present].tolist(), np.array(shares)[is_present], strict=True)
    return [(value, float(share / max(total, sum(shares)))) for value, share in pairs]


def _from_frame(study: Study, frame: pd.DataFrame, named: list[int]) -> Outside:
    design = study.design
    guards.check_shape(len(study) + len(frame), len(named))
    if not named or len(frame) < 2:
        raise DataError(
            "The frame in target= needs two or more rows, and some of the covariates: "
            f"{listing(map(repr, design.covariates), 12)}. Give published means as a dict."
        )
    weights: Floats = np.ones(len(frame))
    if design.sample_weight is not None and has_column(frame, design.sample_weight):
        weights = read_weights(look_up(frame, design.sample_weight))
        frame, weights = frame[weights > 0], weights[weights > 0]
    columns = []
    for column in (study.columns[at] for at in named):
        other = read_like(column, frame, "frame in target=")
        if other.missing.all():
            raise DataError(
                f"Column {column.label!r} is missing in every row of the frame in target=. Drop it "
                "from that frame."
            )
        columns.append(stacked(column, other))
    units = None
    if study.units is not None:
        units = np.append(study.units, study.units.max() + 1 + np.arange(len(frame)))
    asked = replace(
        design, covariates=tuple(column.label for column in columns), arms=("sample", "target"),
        treated=0, estimand="target", has_target_arm=True, tolerance=None, exact=(), by=(),
        ratio=None, weight_name="weight",
        strictness=_STRICTNESS * min(design.limits) / DEFAULT_TOLERANCE,
    )  # fmt: skip
    arms = np.repeat([0, 1], [len(study), len(frame)])
    weights = np.append(study.mass / study.mass.mean(), weights / weights.mean())
    both = Study(asked, np.arange(len(arms)), arms, tuple(columns), (), weights, units=units)
    return Outside(tuple(named), stacked=both)


def read_like(column: Column, frame: pd.DataFrame, what: str) -> Column:
    """Another frame's column of the same label, which must be of the same kind."""
    series = look_up(frame, column.label)
    other = read_category(series) if column.is_category else read_column(series)
    if other.kind != column.kind and not other.missing.all():
        raise DataError(
            f"Column {column.label!r} is a {column.kind} in the matched rows, but a "
            f"{other.kind} in the {what}. Give both the same dtype."
        )
    if not other.is_category:
        guards.check_finite(other)
    return other


def stacked(first: Column, second: Column) -> Column:
    """One column after the other. Levels that only the second has come last."""
    levels = tuple(dict.fromkeys(first.levels + second.levels)) if first.is_category else ()
    second = second.with_levels(levels) if first.is_category else second
    return Column(first.label, first.kind, np.append(first.values, second.values), levels)
