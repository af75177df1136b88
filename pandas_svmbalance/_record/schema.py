"""The stored form of a record, in the current format version. See docs/record.md.

The names here are the stored names, and they never change. `at=` says which attribute holds a
field where its name differs, so a class or an attribute can be renamed without touching the format.
A new field makes a new version, with a step in `migrations`.
"""

from collections.abc import Callable, Hashable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from .._balance.missing import Selection
from .._balance.regions.region import Condition, Region, Summand
from .._balance.statistics import Balance
from .._core.design import Design
from .._features.terms import Term
from .._input.labels import plain_label
from .._matching.result import GroupFacts, OutsideFacts
from .._matching.unmatched import Unmatched
from .record import DoseFacts, Record

VERSION = 5

Json = Any


def stored_label(label: Hashable) -> Any:
    """A column label as the record keeps it: itself where JSON can hold it, else its text."""
    if isinstance(label, tuple):
        return tuple(map(stored_label, label))
    plain = plain_label(label)
    return plain if isinstance(plain, str | int | None) else str(plain)


def _tuples(stored: Json) -> Any:
    return tuple(map(_tuples, stored)) if isinstance(stored, list) else stored


class Field(NamedTuple):
    """How a value is written and read. By default, as JSON has it, with tuples for lists."""

    write: Callable[[Any], Json] = lambda value: value
    read: Callable[[Json], Any] = _tuples
    at: str = ""


def _object(cls: Callable[..., object], /, *plain: str, **others: Field) -> Field:
    """An instance as a JSON object, or None as null. The `plain` names are parted by spaces."""
    fields = dict.fromkeys(" ".join(plain).split(), Field()) | others

    def write(value: object) -> Json:
        return {key: f.write(getattr(value, f.at or key)) for key, f in fields.items()}

    def read(stored: Json) -> object:
        return cls(**{f.at or key: f.read(stored[key]) for key, f in fields.items()})

    return _optional(Field(write, read))


def _row(cls: Callable[..., object], attributes: str) -> Field:
    """An instance as a list of these attributes."""
    names = attributes.split()
    return Field(attrgetter(*names), lambda row: cls(**dict(zip(names, _tuples(row), strict=True))))


def _each(item: Field) -> Field:
    return Field(lambda all_: list(map(item.write, all_)), lambda all_: tuple(map(item.read, all_)))


def _optional(item: Field) -> Field:
    return Field(partial(_unless_none, item.write), partial(_unless_none, item.read))


def _unless_none(convert: Callable[[Any], Any], value: Any) -> Any:
    return None if value is None else convert(value)


_LABELS = Field(stored_label)
_MATRIX = Field(
    lambda m: np.where(np.isnan(m), np.array(None), m).tolist(), partial(np.array, dtype=float)
)

_DESIGN = _object(
    Design,
    "arms treated estimand mode tolerance random_state zero_mass trim ratio",
    **dict.fromkeys(
        ("treatment", "covariates", "exact", "sample_weight", "weight_name", "by", "unit"), _LABELS
    ),
)
_BALANCE = _object(
    Balance,
    terms=_each(_row(Term, "covariate level binary")),
    **dict.fromkeys(("mean", "variance", "mass", "size", "ks", "corr"), _MATRIX),
    **dict.fromkeys(("units", "outside"), _optional(_MATRIX)),
)
_SUM = _each(_row(Summand, "covariate level coefficient fill times"))
_REGION = _object(
    Region, "parity", conditions=_each(_object(Condition, "cut holds among", variable=_SUM))
)
_GROUPS = _each(_object(Unmatched, "name arm rows counterparts share standing", region=_REGION))
MATCH = _object(
    Record,
    "kinds levels exact_levels rows_before rows_kept no_treatment zero_weight",
    "strata strata_dropped strata_dropped_names strata_shares",
    "strata_thin strata_thin_names strata_shortfall",
    "joint penalty_rule penalty bound solver ranks fingerprint",
    design=_DESIGN,
    before=_BALANCE,
    dose=_object(DoseFacts, "mean sd low high dependence p_values"),
    selections=_each(_object(Selection, "covariate terms knots", slopes=_MATRIX)),
    groups=_each(_object(GroupFacts, "name before kept worst ks")),
    outside=_object(OutsideFacts, "named rows support"),
    regions=_each(_REGION),
    unmatched=_GROUPS,
    trimmed=_GROUPS,
    excused=Field(at="exempt_terms"),
    rulers=Field(at="scalings"),
)
