"""Read the arguments that are not columns."""

from collections.abc import Collection
from numbers import Real
from typing import cast, get_args

import numpy as np

from .._core.errors import DataError, listing
from .._core.types import Adjust, Adjustment, Penalty, PenaltyRule

_MATCHIT = {
    "ratio": "weights have no count of controls, so call match()",
    "caliper": 'trim=True or estimand="overlap" drops the rows that have no counterparts',
    "discard": 'trim=True or estimand="overlap" drops the rows that have no counterparts',
    "replace": "each row is kept once at most; weight() lets one count for more",
    "method": 'mode="linear" with a tolerance= is the nearest to "cardinality"',
    "distance": "there is no propensity model to choose",
    "tols": "use tolerance=",
}


def option[Word: str](argument: str, given: object, allowed: tuple[Word, ...]) -> Word:
    """Read an option word in any letter case."""
    word = given.strip().lower() if isinstance(given, str) else None
    if word is None or word not in allowed:
        raise DataError(f"{argument}={given!r} is not one of {listing(map(repr, allowed))}.")
    return cast(Word, word)


def is_size(value: object) -> bool:
    """Whether an argument is a finite number, zero or more."""
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < np.inf


def read_penalty(given: Penalty) -> Penalty:
    if isinstance(given, str):
        return option("penalty", given, get_args(PenaltyRule))
    if not is_size(given):
        raise DataError(f'penalty={given!r} must be "auto", "gacv" or a finite number, 0 or more.')
    return float(given)


def read_ratio(given: object) -> int | None:
    if given is None:
        return None
    if not is_size(given) or (ratio := cast(float, given)) < 1 or ratio % 1:
        raise DataError(
            f"ratio={given!r} must be a whole number of controls for each treated row, such as 1 "
            "or 4."
        )
    return int(ratio)


def read_level(level: float) -> float:
    if isinstance(level, bool) or not isinstance(level, Real) or not 0 < float(level) < 1:
        raise DataError(f"level={level!r} must be a number between 0 and 1, such as 0.95.")
    return float(level)


def read_adjust(adjust: Adjust) -> Adjust:
    """An option word, or a regressor."""
    if isinstance(adjust, type):
        raise DataError(f"adjust= needs a regressor, not its class: pass {adjust.__name__}().")
    if hasattr(adjust, "fit") and hasattr(adjust, "predict"):
        return adjust
    return option("adjust", adjust, get_args(Adjustment))


def refuse_unknown(call: str, arguments: Collection[str]) -> None:
    """Point those who type MatchIt's arguments to what does that job here."""
    for name in arguments:
        if name not in _MATCHIT:
            raise TypeError(f"{call}() got an unexpected keyword argument {name!r}")
        raise DataError(
            f"{name}= is MatchIt's argument, and {call}() has none like it: {_MATCHIT[name]}. "
            "See docs/matchit.md."
        )
