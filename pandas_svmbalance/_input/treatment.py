"""Decide what the treatment column holds: two arms, several arms or a dose."""

from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd

from .._core.errors import DataError, listing
from .._core.limits import MAX_ARMS
from .._core.partitions import tally
from .._core.study import Column, recode
from .._core.types import Arm, Floats, Indices, Mask, TreatmentType, Values
from . import guards
from .columns import as_numbers, declares_levels, distinct, level_name, read_typed, read_values
from .labels import plain_label
from .spelling import ANSWERS, means_missing, type_behind_text

# Words that show which of two arms is which. "control" and "placebo" are different arms.
_CONTROL = {"0", "f", "control", "untreated", "not treated", "no treatment", "placebo", "unexposed"}
_TREATED = {"1", "t", "treated", "treatment", "treat", "intervention", "exposed"}

_FEW = 10  # whole numbers that could still be arms
_STRAY_SHARE = 0.05  # of the rows: other values this rare are more likely slips than arms
_NOISE = 1e-12  # what arithmetic may leave on a whole number
_MOST_NAMED = 100 * MAX_ARMS  # enough to refuse a column, however its arms are spelt


class Treatment:
    """The treatment column, factorised once at most. `rows` are the positions to be used."""

    def __init__(self, series: pd.Series) -> None:
        self._series, self.label = series, series.name
        self._column = read_typed(series) or read_values(self.label, *self._distinct)
        self.blank = self._column.missing

    @cached_property
    def _ones(self) -> Mask | None:
        """The rows that are one, in a plain 0/1 column: the usual case needs no hashing."""
        if not isinstance(self._series.dtype, np.dtype) or self._series.dtype.kind not in "biuf":
            return None
        ones = self._column.values == 1
        return ones if (ones | (self._column.values == 0)).all() else None

    @cached_property
    def _distinct(self) -> tuple[Indices, list[object]]:
        if self._ones is None:
            return distinct(self._series)
        return self._ones.astype(np.intp), [False, True] if self._series.dtype == bool else [0, 1]

    def arms(
        self, rows: Indices, treated: object, treatment_type: TreatmentType | None
    ) -> tuple[tuple[Arm, ...], int | None]:
        """The arms (none for a dose) and the position of the treated one."""
        if treatment_type != "arms":
            guards.check_not_partly_labelled(self._series)
        declared = treatment_type is not None or declares_levels(self._series)
        if treatment_type == "dose" or (not declared and self._is_dose(rows)):
            if treated is not None:
                raise DataError(
                    f"Treatment {self.label!r} is a dose, so it has no treated arm. "
                    'Leave treated= out, or pass treatment_type="arms".'
                )
            return (), None
        arms = self._found(rows, treatment_type is not None)
        if len(arms) < 2:
            blank = " If a missing value means untreated, fill it in." if self.blank.any() else ""
            raise DataError(
                f"Treatment {self.label!r} has only the value {arms[0]!r} in the usable rows, so "
                f"there is one arm only. Matching needs rows from two arms or more.{blank}"
            )
        if treated is not None:
            at = find_arm(arms, treated, "treated")
            return ((arms[1 - at], arms[at]), 1) if len(arms) == 2 else (arms, at)
        if len(arms) > 2:
            return arms, None
        if pair := _obvious(arms):
            return pair, 1
        raise DataError(
            f"Treatment {self.label!r} has the values {arms[0]!r} and {arms[1]!r}, and it is not "
            f"obvious which is the treated one. Name it: treated={arms[0]!r} or "
            f"treated={arms[1]!r}."
        )

    def values(self, rows: Indices, arms: tuple[Arm, ...]) -> Values:
        """Each row's dose, or the position of its arm (-1 if it is none of `arms`)."""
        if not arms:
            column = self._column if len(rows) == len(self.blank) else self._column.take(rows)
            return as_numbers(column, "a dose").values
        codes, values = self._distinct
        return recode(_on(codes, rows), _positions(arms, values))

    def _is_dose(self, rows: Indices) -> bool:
        if self._column.is_category or self._ones is not None:
            return False
        numbers = _on(self._column.values, rows)
        # The first rows usually settle it, which saves hashing a long column of doses.
        if len(pd.unique(numbers[:1000])) > _FEW and not _two_fill(numbers[:1000]):
            return True
        values = pd.unique(numbers)
        guards.check_finite(Column(self.label, "number", values))
        if len(values) <= 2:
            return False
        if _could_be_arms(numbers, values):
            raise DataError(
                f"Treatment {self.label!r} has the values {listing(self._counts(rows), _FEW)}, "
                "which could be arms, doses or a stray code. Correct the values, or pass "
                'treatment_type="arms" or treatment_type="dose".'
            )
        return True

    def _counts(self, rows: Indices) -> dict[Arm, int]:
        """Each value as the record keeps it, in the column's natural order, and its rows."""
        codes, values = self._distinct
        sizes = tally(_on(codes, rows), len(values))
        present = np.flatnonzero(sizes)[:_MOST_NAMED].tolist()
        if isinstance(self._series.dtype, pd.CategoricalDtype):
            place = {value: at for at, value in enumerate(self._series.dtype.categories)}
            present.sort(key=lambda at: place[values[at]])
        elif self._column.is_category:
            present.sort(key=lambda at: level_name(values[at]))
        else:
            sample = [values[at] for at in present]
            numbers = read_values(self.label, np.arange(len(sample)), sample).values
            present = [present[at] for at in np.argsort(numbers, kind="stable")]
        counts: dict[Arm, int] = {}
        named: dict[str, Arm] = {}
        for at in present:
            arm = named.setdefault(level_name(values[at]), _plain(values[at]))
            counts[arm] = counts.get(arm, 0) + int(sizes[at])
        return counts

    def _found(self, rows: Indices, called_arms: bool) -> tuple[Arm, ...]:
        counts = self._counts(rows)
        keys = _keys(list(counts))
        # The commonest spelling of a word stands for the others.
        merged = {keys[arm]: arm for arm in sorted(counts, key=counts.__getitem__)}
        if _obvious(tuple(merged.values())) or set(merged) in ({"0"}, {"1"}):
            return tuple(arm for arm in counts if arm in merged.values())
        labels = Column(self.label, "category", np.empty(0), tuple(map(level_name, counts)))
        declared = declares_levels(self._series)
        if not called_arms and len(counts) > 2:
            # Among many numbers, "n/a" spoils a dose, and the remedy is to convert the column.
            if len(counts) <= _FEW or declared or not type_behind_text(labels.levels):
                self._check_strays(counts)
            if not declared:
                guards.check_not_numbers_as_text(labels)
        if len(counts) > MAX_ARMS:
            raise DataError(
                f"Treatment {self.label!r} has more different values than the limit of "
                f'{MAX_ARMS} arms. Group them, or pass numbers with treatment_type="dose".'
            )
        if not declared:
            guards.check_case(labels)
        return tuple(counts)

    def _check_strays(self, counts: dict[Arm, int]) -> None:
        """Refuse to make an arm of "n/a", or of a slip in a column of yes and no."""
        strays = [arm for arm in counts if means_missing(level_name(arm))]
        words = [_word(arm) for arm in sorted(counts, key=counts.__getitem__, reverse=True)]
        pair = [next((w for w in words if w in side), None) for side in (_CONTROL, _TREATED)]
        if not strays and all(pair):
            others = [arm for arm in counts if _word(arm) not in pair]
            rare = sum(counts[arm] for arm in others) < _STRAY_SHARE * sum(counts.values())
            # Two words for "treated" come from tables that were coded differently and stacked.
            if rare or any(_word(arm) in _TREATED for arm in others):
                strays = others
        if strays:
            raise DataError(
                f"Treatment {self.label!r} has {listing(map(repr, strays))} in "
                f"{sum(counts[arm] for arm in strays):,} row(s), which looks like a missing or "
                "stray value and not an arm. Correct it, or set it to NaN to leave those rows "
                'out; if it is an arm, pass treatment_type="arms".'
            )


def _could_be_arms(numbers: Floats, values: Floats) -> bool:
    """Whether numbers may be codes, or two codes with slips or imputed values among them."""
    whole = np.isclose(values, np.round(values), rtol=0, atol=_NOISE * np.ptp(values))
    ends = [values.argmin(), values.argmax()]
    between_codes = whole[ends].all() and round(np.ptp(values)) == 1
    if len(values) > _FEW:
        return bool(between_codes and _two_fill(numbers))
    return bool(whole.all() or between_codes or _two_fill(numbers))


def _two_fill(numbers: Floats) -> bool:
    """Whether two values fill nearly all rows."""
    counts = np.sort(np.unique(numbers, return_counts=True)[1])
    return bool(counts[-2:].sum() > (1 - _STRAY_SHARE) * len(numbers))


def find_arm(arms: tuple[Arm, ...], wanted: object, argument: str) -> int:
    """The position of the arm that an argument names."""
    if (at := _positions(arms, [wanted])[0]) < 0:
        raise DataError(
            f"{argument}={wanted!r} is not one of the arms: {listing(map(repr, arms))}."
        )
    return at


def _positions(arms: tuple[Arm, ...], values: list[object]) -> list[int]:
    """The arm of each value: by its own name, or else by a spelling that fits one arm only."""
    names, keys = [level_name(arm) for arm in arms], list(_keys(arms).values())
    spell = _word if set(keys) == {"0", "1"} else _folded

    def position(value: object) -> int:
        if (name := level_name(value)) in names:
            return names.index(name)
        return keys.index(spell(value)) if keys.count(spell(value)) == 1 else -1

    return list(map(position, values))


def _keys(arms: Sequence[Arm]) -> dict[Arm, str]:
    """What each value comes to, without its letter case or its way of saying yes or no."""
    spell = _word if all(_folded(arm) in ANSWERS for arm in arms) else _folded
    return {arm: spell(arm) for arm in arms}


def _folded(value: object) -> str:
    return level_name(value).casefold()


def _word(value: object) -> str:
    return str(ANSWERS.get(name := _folded(value), name))


def _obvious(arms: tuple[Arm, ...]) -> tuple[Arm, ...] | None:
    """Two arms with the control first, if their names say which it is."""
    for pair in (arms, arms[::-1]):
        if len(pair) == 2 and _word(pair[0]) in _CONTROL and _word(pair[1]) in _TREATED:
            return pair
    return None


def _on(values: Values, rows: Indices) -> Values:
    return values if len(rows) == len(values) else values.take(rows)


def _plain(value: object) -> Arm:
    """An arm's value in a form that JSON keeps."""
    value = plain_label(value)
    if isinstance(value, bool):
        return value
    name = level_name(value)
    if isinstance(value, int | float | Decimal) and np.isfinite(float(value)):
        return int(name) if name.lstrip("-").isdigit() else float(value)
    return name
