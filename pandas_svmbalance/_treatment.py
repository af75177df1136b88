"""Decide what the treatment column holds: two arms, several arms or a dose."""

from typing import Any

import numpy as np
import pandas as pd

from . import _guards
from ._columns import declares_levels, distinct, level_name, read_column, recode
from ._errors import DataError, listing
from ._study import Array, Column

# Control first. The first pair also stands for False and True.
_OBVIOUS = (
    ("0", "1"),
    ("no", "yes"),
    ("n", "y"),
    ("control", "treated"),
    ("control", "treatment"),
    ("untreated", "treated"),
)
_BOOLEAN = {"false": "0", "true": "1"}
_FEW = 10  # whole numbers that could still be arms


def read_treatment(
    series: pd.Series, treated: Any, treatment_type: str | None
) -> tuple[tuple[Any, ...], int | None]:
    """The arms (none for a dose) and the position of the treated one."""
    if _is_dose(series, treatment_type):
        if treated is not None:
            raise DataError(
                f"Treatment {series.name!r} is a dose, so it has no treated arm. "
                'Leave treated= out, or pass treatment_type="arms".'
            )
        return (), None
    arms = _arms(series)
    if len(arms) < 2:
        found = f"only the value {arms[0]!r}" if arms else "no values"
        raise DataError(
            f"Treatment {series.name!r} has {found}, so there is one arm at most. "
            "Matching needs rows from two arms or more."
        )
    if treated is not None:
        at = find_arm(arms, treated, "treated")
        return ((arms[1 - at], arms[at]), 1) if len(arms) == 2 else (arms, at)
    if len(arms) > 2:
        return arms, None
    for pair in (arms, arms[::-1]):
        if tuple(map(_folded, pair)) in _OBVIOUS:
            return pair, 1
    raise DataError(
        f"Treatment {series.name!r} has the values {arms[0]!r} and {arms[1]!r}, and it is not "
        f"obvious which is the treated one. Name it: treated={arms[1]!r}, for example."
    )


def find_arm(arms: tuple[Any, ...], wanted: Any, argument: str) -> int:
    """The position of the arm that an argument names."""
    for spell in (level_name, _folded):
        names = [spell(arm) for arm in arms]
        if names.count(spell(wanted)) == 1:
            return names.index(spell(wanted))
    raise DataError(f"{argument}={wanted!r} is not one of the arms: {listing(map(repr, arms))}.")


def treatment_values(series: pd.Series, arms: tuple[Any, ...]) -> Array:
    """Each row's dose (NaN if it has none), or the position of its arm (-1 if it has none)."""
    if not arms:
        column = read_column(series.astype(object) if declares_levels(series) else series)
        if column.is_category:
            _guards.check_text(column)
            raise DataError(f"Treatment {series.name!r} holds labels, but a dose is a number.")
        _guards.check_finite(column)
        return column.values
    codes, values = distinct(series)
    spell = _folded if len(set(map(_folded, arms))) == len(arms) else level_name
    position = {spell(arm): at for at, arm in enumerate(arms)}
    return recode(codes, [position.get(spell(value), -1) for value in values])


def _folded(value: Any) -> str:
    name = level_name(value).casefold()
    return _BOOLEAN.get(name, name)


def _is_dose(series: pd.Series, treatment_type: str | None) -> bool:
    if treatment_type is not None:
        return treatment_type == "dose"
    column = read_column(series)
    if column.is_category:
        if not declares_levels(series) and len(column.levels) > 2:
            _guards.check_disguise(column)
        return False
    # The first rows usually settle it, which saves hashing a long column of doses.
    if len(pd.unique(column.values[:1000])) > _FEW + 1:
        return True
    values = np.sort(pd.unique(column.values))
    if 2 < len(values) <= _FEW and (values == np.round(values)).all():
        raise DataError(
            f"Treatment {series.name!r} has the values {listing(map(level_name, values), _FEW)}, "
            "which could be arms, doses or a stray code. Correct the values, or pass "
            'treatment_type="arms" or treatment_type="dose".'
        )
    return len(values) > 2


def _arms(series: pd.Series) -> tuple[Any, ...]:
    values = distinct(series)[1]
    if isinstance(series.dtype, pd.CategoricalDtype):
        values.sort(key=series.dtype.categories.get_loc)
    elif all(isinstance(value, int | float) for value in values):
        values.sort()
    else:
        values.sort(key=level_name)
    named = {level_name(value): _plain(value) for value in values}
    if len(named) > _guards.MAX_ARMS:
        raise DataError(
            f"Treatment {series.name!r} has {len(named):,} different values, past the limit of "
            f'{_guards.MAX_ARMS} arms. Group them, or pass numbers with treatment_type="dose".'
        )
    folded = {_folded(arm): arm for arm in named.values()}
    if len(folded) == 1 or any(set(pair) == set(folded) for pair in _OBVIOUS):
        return tuple(folded.values())
    if not declares_levels(series):
        _guards.check_case(Column(series.name, "category", np.empty(0), tuple(named)))
    return tuple(named.values())


def _plain(value: Any) -> Any:
    """An arm's value in a form that JSON keeps."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, int | float) and np.isfinite(value) else level_name(value)
