"""The match record: one JSON string in the matched frame's `attrs`. See docs/record.md."""

import json
import operator
import zlib
from collections.abc import Hashable
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from ._balance import Balance, Term
from ._columns import level_name
from ._errors import RecordError
from ._fingerprint import Ranks, Ruler
from ._labels import plain_label
from ._promise import Promise
from ._regions.region import Condition, Region, Summand
from ._study import Array, Design
from ._unmatched import Unmatched

KEY = "svmbal"
VERSION = 2


@dataclass(frozen=True)
class DoseFacts:
    """The dose before matching."""

    mean: float
    sd: float
    low: float
    high: float
    dependence: float
    p_values: tuple[float | None, ...]  # one for each term


@dataclass(frozen=True)
class Record:
    design: Design
    kinds: tuple[str, ...]  # of each covariate
    levels: tuple[tuple[str, ...], ...]  # of each covariate
    exact_levels: tuple[tuple[str, ...] | None, ...]  # None where they are too many
    before: Balance  # its `ks` holds only the worst pair of arms
    excused: tuple[int, ...]
    dose: DoseFacts | None
    rows_before: tuple[int, ...]  # in each arm; one number for a dose
    rows_kept: tuple[int, ...]
    no_treatment: int  # rows left out for that reason
    zero_weight: int
    strata: int
    strata_dropped: int
    strata_dropped_names: tuple[str, ...]  # the first few
    strata_thin: int
    strata_thin_names: tuple[str, ...]  # the worst few
    strata_shortfall: float  # the share of an arm's kept rows that the thin strata lack
    strata_shares: tuple[float, ...]  # of the whole sample, where the kept rows cannot tell
    unmatched: tuple[Unmatched, ...]
    trimmed: tuple[Unmatched, ...]
    joint: bool  # whether the rows were drawn from shares, under the joint promise
    penalty_rule: str  # "auto", "gacv" or "given"
    penalty: float | None  # None: the largest subset within the tolerance
    bound: int | None  # on the rows, of both arms, in any subset within the tolerance
    solver: str
    rulers: tuple[Ruler | None, ...]
    ranks: Ranks
    fingerprint: str

    @property
    def promise(self) -> Promise:
        return Promise(self.design, self.before, self.excused)

    @property
    def estimand(self) -> str:
        return self.design.estimand + " (trimmed)" * bool(self.trimmed)


def stored_label(label: Hashable) -> Any:
    """A column label as the record keeps it: itself where JSON can hold it, else its text."""
    if isinstance(label, tuple):
        return tuple(map(stored_label, label))
    plain = plain_label(label)
    return plain if isinstance(plain, str | int | None) else str(plain)


def dumps(record: Record) -> str:
    body = _fields(record)
    design = body["design"] = _fields(record.design)
    for name in ("treatment", "covariates", "exact", "sample_weight"):
        design[name] = stored_label(design[name])
    body["dose"] = record.dose and _fields(record.dose)
    for name in ("unmatched", "trimmed"):
        body[name] = [asdict(group) for group in body[name]]
    body["before"] = {
        name: value if name == "terms" else _nested(value)
        for name, value in _fields(record.before).items()
    }
    text = json.dumps(body, separators=(",", ":"), allow_nan=False)
    return f'{{"version":{VERSION},"checksum":{zlib.crc32(text.encode())},"match":{text}}}'


def loads(text: Any) -> Record:
    try:
        stored = json.loads(text)
        if (version := operator.index(stored["version"])) <= VERSION:
            return _read(stored)
    except (TypeError, ValueError, KeyError, AttributeError, RecursionError):
        raise RecordError(
            f"The match record in attrs[{KEY!r}] is damaged. Match the original data again."
        ) from None
    raise RecordError(
        f"The match record has format version {version}, and this release reads up to version "
        f"{VERSION}. Upgrade pandas-svmbalance to a newer release."
    )


def _read(stored: dict[str, Any]) -> Record:
    text = json.dumps(stored["match"], separators=(",", ":"))
    if stored["version"] < 1 or zlib.crc32(text.encode()) != stored["checksum"]:
        raise ValueError
    if stored["version"] == 1:
        stored["match"] |= _added_in_version_2(stored["match"])
    before = stored["match"].pop("before")
    terms = tuple(Term(*term) for term in before.pop("terms"))
    body = _frozen(stored["match"])
    body["design"] = Design(**body["design"])
    body["dose"] = body["dose"] and DoseFacts(**body["dose"])
    for name in ("unmatched", "trimmed"):
        body[name] = tuple(Unmatched(**g | {"region": _region(g["region"])}) for g in body[name])
    arrays = {name: np.array(value, dtype=float) for name, value in before.items()}
    return Record(before=Balance(terms, **arrays), **body)


def _added_in_version_2(match: dict[str, Any]) -> dict[str, Any]:
    exact: list[Any] = [[]] * len(match["design"]["exact"])
    arms = [level_name(arm) for arm in match["design"]["arms"]]
    arms = ["0", "1"] if len(arms) == 2 else arms
    return {
        "exact_levels": [None] * len(exact),
        "strata_thin": 0,
        "strata_thin_names": [],
        "strata_shortfall": 0.0,
        "strata_shares": [],
        "unmatched": [],
        "trimmed": [],
        "joint": False,
        # Version 1 hashed columns and levels in the order given, but several arms by name.
        "ranks": [
            [0, *np.argsort(np.argsort(arms)).tolist()],
            *([1 + at, *range(len(levels))] for at, levels in enumerate(match["levels"] + exact)),
        ],
    }


def _region(stored: dict[str, Any] | None) -> Region | None:
    if stored is None:
        return None
    conditions = (
        Condition(**c | {"variable": tuple(Summand(*summand) for summand in c["variable"])})
        for c in stored["conditions"]
    )
    return Region(tuple(conditions), stored["parity"])


def _fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def _nested(values: Array) -> Any:
    cells = values.astype(object)
    cells[np.isnan(values)] = None
    return cells.tolist()


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
