"""A region in words, with the user's column names and units."""

import math

import numpy as np

from ..._core.errors import listing
from ..._core.study import Column, Study
from ..._core.types import Floats
from ..._features.terms import MISSING
from .region import PRESENT, Condition, Region, Summand, Surface, evaluate

_MOST_SUMMANDS = 6


def describe_region(region: Region, study: Study) -> str:
    parts = [_condition(condition, study) for condition in region.conditions]
    if region.parity:
        return f"{'just one' if len(parts) == 2 else 'one or all'} of ({'; '.join(parts)})"
    text = " and ".join(f"({p})" if " or " in p and len(parts) > 1 else p for p in parts)
    return text + " (among other combinations of the two)" * isinstance(region, Surface)


def _condition(condition: Condition, study: Study) -> str:
    values, first = evaluate(condition.variable, study), condition.variable[0]
    column, sign = study.columns[first.covariate], ">" if condition.holds else "<="
    if len(condition.variable) > 1:
        return _sum(condition, study, sign)
    if condition.among:
        names = [_value(column, value) for value in condition.among]
        if len(names) > 1:
            return f"{column.label} among {listing(names)}"
        absent = column.is_category and condition.among[0] == MISSING
        return f"{column.label} is missing" if absent else f"{column.label} = {names[0]}"
    if first.level == MISSING or condition.cut == PRESENT:
        absent = condition.holds == (first.level == MISSING)
        return f"{column.label} is {'missing' if absent else 'not missing'}"
    if first.level is not None:
        return f"{column.label} {'=' if condition.holds else '!='} {column.levels[first.level]}"
    inside = values[condition.test(values)]
    if len(inside) and -np.inf < inside.min() == inside.max() and (values == inside[0]).sum() > 1:
        return f"{column.label} = {_value(column, inside[0])}"
    gaps = " or missing" if not condition.holds and column.has_gaps else ""
    return f"{column.label} {sign} {_value(column, _shortest(values, condition.cut))}{gaps}"


def _sum(condition: Condition, study: Study, sign: str) -> str:
    def name(summand: Summand) -> str:
        if summand.times is not None:
            first, second = (
                f"({study.columns[at].label} - {centre:.4g})"
                for at, centre in ((summand.covariate, summand.fill), summand.times)
            )
            return f"{first}^2" if first == second else f"{first} * {second}"
        if summand.level is None:
            return str(study.columns[summand.covariate].label)
        level = Region.of_level(summand.covariate, summand.level)
        return f"[{describe_region(level, study)}]"

    if all(s.coefficient == 1 and study.is_rare[s.covariate] for s in condition.variable):
        return f"{'any' if condition.holds else 'none'} of {listing(map(name, condition.variable))}"
    shown, rest = condition.variable[:_MOST_SUMMANDS], len(condition.variable) - _MOST_SUMMANDS
    text = "".join(
        f" {'-' if s.coefficient < 0 else '+'} {abs(s.coefficient):.3g} * {name(s)}" for s in shown
    )
    more = f" + {rest} smaller term{'s' * (rest > 1)}" if rest > 0 else ""
    return f"{text.removeprefix(' + 1 * ')}{more} {sign} {condition.cut:.4g}"


def _shortest(values: Floats, cut: float) -> float:
    """The number with the fewest digits that parts these values as `cut` does."""
    low = float(values[values <= cut].max(initial=-np.inf))
    high = float(values[values > cut].min(initial=np.inf))
    reach = abs(cut) * 1e-3 or 1.0
    low, high = low if low > -np.inf else cut - reach, high if high < np.inf else cut + reach
    first = -math.floor(math.log10(max(abs(low), abs(high)))) - 1
    for digits in range(first, first + 17):
        for near in (cut, low):
            if low <= (rounded := round(float(near), digits)) < high:
                return rounded + 0.0
    return cut


def _value(column: Column, value: float) -> str:
    if column.is_category:
        return (*column.levels, "missing")[int(value)]
    if column.kind == "date":
        moment = np.datetime64(round(value * 86_400), "s")
        return str(moment).removesuffix("T00:00:00").replace("T", " ")
    return f"{value:.15g}" + " days" * (column.kind == "duration")
