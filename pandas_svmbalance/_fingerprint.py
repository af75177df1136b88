"""One hash of each row's values: it fixes the order of work and recognises a matched frame.

Numbers are hashed as float32 distances from a point near their median, in units of their range.
That form does not depend on units, and it survives the last-digit noise of a CSV file.
"""

import zlib
from dataclasses import dataclass
from typing import Self

import numpy as np

from ._columns import level_name, recode
from ._study import Array, Column, Study
from ._threads import chunks, spread

Ruler = tuple[float, float]  # origin and unit

_OFF_GRID = 0.6180339887498949  # keeps the origin away from every value
_GAP = np.float32(3.0)  # stands for a missing number: only a fill value can lie so far out
_STEP = np.uint64(0x9E3779B97F4A7C15)
_MOST_STEPS = 2.0**40  # in a unit, so that a fill value does not make the others underflow
_CHUNK = 100_000


@dataclass(frozen=True)
class Coded:
    """A study's columns in 32 bits each: treatment, covariates, exact columns, weights."""

    rulers: tuple[Ruler | None, ...]  # None for arms and categories
    words: list[Array]
    hashes: Array

    @classmethod
    def of(cls, study: Study, rulers: tuple[Ruler | None, ...] | None = None) -> Self:
        columns = _columns(study)
        cells = len(study) * len(columns)
        # One allocation gets huge pages, which are far cheaper to fill than many small ones.
        numbers = np.empty((len(columns), len(study)), dtype=np.float32)

        def encode(at: int) -> tuple[Ruler | None, Array]:
            column = columns[at]
            if column.is_category:
                return None, column.values.astype(np.int32, copy=False)
            ruler = (rulers[at] if rulers else None) or _ruler(column.values)
            return ruler, _position(column.values, ruler, numbers[at])

        found, words = zip(*spread(encode, range(len(columns)), cells), strict=True)
        multipliers = mix(np.arange(1, len(words) + 1, dtype=np.uint64) * _STEP) | np.uint64(1)

        def combine(rows: slice) -> Array:
            total = np.zeros(rows.stop - rows.start, dtype=np.uint64)
            for word, multiplier in zip(words, multipliers, strict=True):
                part = word[rows]
                if part.dtype == np.float32 and np.isnan(part.min()):
                    part = np.where(np.isnan(part), _GAP, part)
                total += part.view(np.uint32) * multiplier
            return mix(total)

        hashes = np.concatenate(spread(combine, chunks(len(study), _CHUNK), cells))
        return cls(found, list(words), hashes)


def _position(values: Array, ruler: Ruler, out: Array) -> Array:
    """Numbers on a ruler, as float32."""
    with np.errstate(over="ignore"):  # an edited value may be far off the ruler
        for rows in chunks(len(values), _CHUNK):
            np.multiply(values[rows] - ruler[0], 1 / ruler[1], out=out[rows], casting="same_kind")
    return out


def mix(values: Array) -> Array:
    """Scramble 64-bit words (the SplitMix64 finaliser)."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))


def fingerprint(hashes: Array) -> str:
    """A digest of rows that ignores their order."""
    return f"{int(hashes.sum()):016x}"


def arm_ranks(study: Study) -> Array:
    """Arm numbers that do not depend on the order of a categorical's levels."""
    arms = study.design.arms
    names = list(range(2)) if len(arms) == 2 else [level_name(arm) for arm in arms]
    return np.argsort(np.argsort(np.array(names))).astype(np.int32)


def _columns(study: Study) -> list[Column]:
    if study.design.is_dose:
        treatment = Column(None, "number", study.treatment)
    else:
        treatment = Column(None, "category", arm_ranks(study).take(study.treatment))
    weights = [] if study.weights is None else [Column(None, "number", study.weights)]
    return [treatment, *study.covariates, *map(_by_name, study.exact), *weights]


def _by_name(column: Column) -> Column:
    """Code strata by a hash of their names, so that the record need not list them."""
    names = [zlib.crc32(level.encode(errors="replace")) >> 1 for level in column.levels]
    return Column(None, "category", recode(column.values, names))


def _order_statistics(values: Array, first: int, last: int) -> Array:
    """The values of two nearby ranks. A sample tells which few of many values to look among."""
    ranks = np.array([first, last])
    if len(values) > _CHUNK:
        probe = np.sort(values[:: int(len(values) ** (1 / 3))])
        doubt = 2 * int(len(probe) ** 0.5)  # four standard errors of a rank
        low, high = probe[ranks * len(probe) // len(values) + [-doubt, doubt]]
        under = values < low
        near, skipped = values[np.flatnonzero((values <= high) ^ under)], np.count_nonzero(under)
        if skipped <= first and last < skipped + len(near):
            values, ranks = near, ranks - skipped
    return np.sort(values)[ranks]


def _ruler(values: Array) -> Ruler:
    low = values.min()
    if np.isnan(low):
        values = values[~np.isnan(values)]
        low = values.min() if len(values) else 0.0
    high = values.max(initial=low)
    if low == high:
        unit = float(abs(low)) or 1.0
        return float(low - _OFF_GRID * unit), unit
    half = len(values) // 2
    below, median = _order_statistics(values, half - len(values) // 512 - 1, half)
    step = median - below
    if step == 0:
        step = np.abs(values[values != median] - median).min()
    return float(median - _OFF_GRID * step), float(min(high - low, _MOST_STEPS * step))
