"""Rubin's (1987) rules, with the degrees of freedom of Barnard and Rubin (1999).

variance = within + (1 + 1 / m) between,    lost = (1 + 1 / m) between / variance
1 / df = lost^2 / (m - 1) + (complete + 3) / ((complete + 1) complete (1 - lost))
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import special

from .._core.errors import DataError
from .._core.types import Floats
from .._effects.estimates import LINKS, Estimates, Link
from .._effects.variance import Errors
from .._input.options import read_level

_NUMBERS = ["estimate", "std_error", "ci_low", "ci_high", "df", "allowance"]
_SAME = ["measure", "estimand", "contrast", "at"]  # in every table


def pool(given: Iterable[pd.DataFrame], level: float) -> pd.DataFrame:
    level, tables = read_level(level), _read(given)
    first, count = tables[0], len(tables)
    link = LINKS[first["measure"].iloc[0]]
    value, error, low, high, complete, allowance = np.array(
        [table[_NUMBERS].to_numpy(dtype=float) for table in tables]
    ).transpose(2, 0, 1)
    if link.is_ratio:
        if (value == 0).any():
            raise DataError(
                "An imputed copy has a ratio of 0, since an arm has no events, and so no "
                'logarithm to pool. Use measure="difference".'
            )
        value, low, high = np.log([value, low, high])

    between = (1 + 1 / count) * value.var(axis=0, ddof=1)
    variance = (error**2).mean(axis=0) + between
    lost, complete = between / variance, complete.mean(axis=0)
    df = 1 / (lost**2 / (count - 1) + (complete + 3) / ((complete + 1) * complete * (1 - lost)))
    reach = (high - low - allowance) / 2
    below, above = (
        (side.clip(0) * (allowance > 0)).mean(axis=0)
        for side in (value - low - reach, high - value - reach)
    )
    found = Estimates(value.mean(axis=0), Errors.given(variance, df), link.is_ratio)
    found = found.widened("", below, above) if allowance.any() else found

    columns = found.columns(level) | {"df": df, "allowance": below + above}
    pooled = pd.DataFrame(columns, index=first.index)
    pooled["allowance_for"] = list(
        map(_reasons, *(table["allowance_for"] for table in tables), strict=True)
    )
    for name in first.columns.intersection(["mean_treated", "mean_control"]):
        pooled[name] = _mean([table[name].to_numpy(dtype=float) for table in tables], link)
    pooled = pooled.assign(**{name: first[name].array for name in _SAME if name in first})
    return pooled.assign(imputations=count, missing_information=(lost * (df + 1) + 2) / (df + 3))


def _read(given: Iterable[pd.DataFrame]) -> list[pd.DataFrame]:
    tables = (
        [] if isinstance(given, pd.DataFrame) or not isinstance(given, Iterable) else list(given)
    )
    needed = {*_NUMBERS, "measure", "estimand", "allowance_for"}
    if len(tables) < 2 or not all(isinstance(t, pd.DataFrame) and needed <= {*t} for t in tables):
        raise DataError(
            "pool takes a list of two or more whole tables from effect(), one for each copy."
        )
    first = tables[0]
    for number, table in enumerate(tables[1:], 2):
        if len(table) != len(first) or not first.index.isin(table.index).all():
            raise DataError(
                f"Table {number} has other outcomes, groups or contrasts than the first. Call "
                "effect() with the same arguments on every copy."
            )
        tables[number - 1] = table = table.reindex(first.index)
        for name in _SAME:
            if list(table.get(name, [])) != list(first.get(name, [])):
                raise DataError(
                    f"Table {number} has another {name!r} than the first, so they do not estimate "
                    "one thing. Match and estimate in the same way on every copy."
                )
    return tables


def _reasons(*each: str) -> str:
    return "; ".join(
        dict.fromkeys(reason for text in each for reason in text.split("; ") if reason)
    )


def _mean(means: list[Floats], link: Link) -> Floats:
    """On the measure's own scale, so that the pooled means give the pooled estimate."""
    mean = link.function(np.array(means)).mean(axis=0)
    return special.expit(mean) if link.high == 1 else np.exp(mean) if link.is_ratio else mean
