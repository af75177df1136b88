"""One hash of each row's values: it fixes the order of work and recognises a matched frame.

Numbers are hashed as float32 distances from a point near their median, in units of their range.
That form does not depend on units, and it survives the last-digit noise of a CSV file. Columns and
levels enter in an order that their contents decide, so their labels and order do not matter either.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .indicators import RareIndicators
from .limits import MAX_LEVELS
from .partitions import RUN, Partitions, local, partition, runs, tally
from .scaling import OFF_GRID, Scaling, scaling_of
from .study import Column, RareColumn, Study, recode
from .threads import parallel_map
from .types import Floats, Hashes, Indices, Values

# For the treatment, each covariate and each exact column: its place, then those of its levels.
Ranks = tuple[tuple[int, ...], ...]

_GAP = np.float32(3.0)  # stands for a missing number: only a fill value can lie so far out
_STEP = np.uint64(0x9E3779B97F4A7C15)
_HASHED_WIDTH = 8  # cells that are held for each row while it is hashed
_HUGE = 4_000_000  # words that are allocated together, and freed together
_MOST_REFINEMENTS = 2  # what ties after two rounds is all but surely interchangeable

INDICATOR = -OFF_GRID, 1.0  # the scaling of a 0/1 column that is mostly zero
_ZERO, _ONE = (
    np.array([OFF_GRID, 1 + OFF_GRID], np.float32).view(np.uint32).astype(np.uint64)
)  # its words


@dataclass(frozen=True)
class Words:
    """A study's columns in 32 bits each: treatment, covariates, exact columns, weights."""

    scalings: tuple[Scaling | None, ...]  # None for arms and categories
    levels: list[int]  # how many each column has
    dense: dict[int, Values]  # by position, for all but the rare indicators
    rare: RareIndicators | None
    gapped: set[int]  # the numbers that have gaps

    @classmethod
    def of(cls, study: Study, scalings: tuple[Scaling | None, ...] = (), ranks: Ranks = ()) -> Self:
        """Code a study afresh, or with the `scalings` and `ranks` that an earlier match stored."""
        columns = hashed_columns(study)
        for at, column in enumerate(study.exact, start=1 + len(study.covariates)):
            if len(column.levels) > MAX_LEVELS or (ranks and not ranks[at][1:]):
                columns[at] = _by_name(column)
        held = [at for at, column in enumerate(columns) if not isinstance(column, RareColumn)]
        # A large allocation gets huge pages, which are far cheaper to fill than many small ones.
        together = -(-_HUGE // max(len(study), 1))
        blocks = (held[at : at + together] for at in range(0, len(held), together))
        numbers = [row for own in blocks for row in np.empty((len(own), len(study)), np.float32)]
        found = list(scalings or [INDICATOR] * len(columns))

        def encode(row: int) -> Values:
            column = columns[at := held[row]]
            if column.is_category:
                found[at] = None
                return column.values.astype(np.int32, copy=False)
            found[at] = scaling = (scalings[at] if scalings else None) or scaling_of(column)
            return _scaled(column.values, scaling, numbers[row])

        dense = dict(
            zip(held, parallel_map(encode, range(len(held)), len(held) * len(study)), strict=True)
        )
        gapped = {at for at in held if not columns[at].is_category and columns[at].has_gaps}
        levels = [len(column.levels) for column in columns]
        return cls(tuple(found), levels, dense, study.rare, gapped)

    def __len__(self) -> int:
        return len(self.dense[0])

    def take(self, rows: Indices) -> Self:
        dense = {at: word.take(rows) for at, word in self.dense.items()}
        return replace(self, dense=dense, rare=self.rare and self.rare.take(rows))

    @property
    def _rare_places(self) -> Indices:
        return np.setdiff1d(np.arange(len(self.levels)), list(self.dense))

    def hashes(self, ranks: Ranks) -> Hashes:
        places = np.arange(1, len(self.levels) + 1, dtype=np.uint64)
        places[: len(ranks)] = [1 + place for place, *_ in ranks]
        levels = {at: np.array([*own, -1], np.int32) for at, (_, *own) in enumerate(ranks) if own}
        return self.combined(places * _STEP, levels)

    def combined(self, salts: Hashes, levels: Mapping[int, Indices]) -> Hashes:
        """A hash of each row. Columns with equal `salts` may trade values without changing it.

        `levels` has the word that stands for each level of a category, and then for a gap.
        """
        multipliers, start = mix(salts) | np.uint64(1), np.zeros(len(self), dtype=np.uint64)
        if self.rare:
            own = multipliers[self._rare_places]
            start += self.rare.matrix.astype(np.uint64) @ (own * _ONE - own * _ZERO)
            start += (own * _ZERO).sum()

        def combine(rows: slice) -> Hashes:
            total, term = start[rows], np.empty(rows.stop - rows.start, dtype=np.uint64)
            for at, word in self.dense.items():
                term[:] = self._bits(
                    at, levels[at].take(word[rows]) if at in levels else word[rows]
                )
                term *= multipliers[at]
                total += term
            return mix(total)

        return partition(len(self), _HASHED_WIDTH).per_row(combine)

    def _bits(self, at: int, word: Values) -> Indices:
        return (np.where(np.isnan(word), _GAP, word) if at in self.gapped else word).view(np.uint32)

    def digests(self, context: Hashes | None, rows: int) -> Hashes:
        """The sum of each number's words and the count of each level, weighted by `context`."""
        sizes = np.maximum(self.levels, 1)
        sums, starts = np.zeros(sizes.sum(), dtype=np.uint64), sizes.cumsum() - sizes

        def fill(at: int) -> None:
            if count := self.levels[at]:
                # These sums are whole numbers that a float holds exactly, in any order.
                weights = None if context is None else context >> np.uint64(11 + rows.bit_length())
                found = tally(self.dense[at] + 1, count + 1, weights)[1:]
                sums[starts[at] : starts[at] + count] = found
            else:
                bits = self._bits(at, self.dense[at])
                sums[starts[at]] = bits.sum(dtype=np.uint64) if context is None else bits @ context

        list(parallel_map(fill, list(self.dense), len(self) * len(self.dense)))
        if self.rare:
            weights = np.ones(len(self), dtype=np.uint64) if context is None else context
            ones = weights @ self.rare.matrix.astype(np.uint64)
            sums[starts[self._rare_places]] = ones * _ONE + (weights.sum() - ones) * _ZERO
        return sums


@dataclass(frozen=True)
class RowHashes:
    words: Words
    ranks: Ranks
    hashes: Hashes

    @classmethod
    def of(cls, study: Study, scalings: tuple[Scaling | None, ...] = (), ranks: Ranks = ()) -> Self:
        """Hash a study afresh, or with the `scalings` and `ranks` that an earlier match stored."""
        words = Words.of(study, scalings, ranks)
        ranks = ranks or rank_by_content(
            local([words]), words.levels, 1 + len(study.columns), len(study)
        )
        hashes = words.hashes(ranks)
        if study.units is not None:  # a unit is known by its rows, and not by its label
            totals = np.zeros(study.units.max() + 1, dtype=np.uint64)
            np.add.at(totals, study.units, hashes)
            hashes = mix(hashes + mix(totals)[study.units])
        return cls(words, ranks, hashes)

    @property
    def scalings(self) -> tuple[Scaling | None, ...]:
        return self.words.scalings

    def take(self, rows: Indices) -> Self:
        return replace(self, words=self.words.take(rows), hashes=self.hashes.take(rows))


def rank_by_content(parts: Partitions[Words], levels: list[int], count: int, rows: int) -> Ranks:
    """Order the first `count` columns, and the levels of each, by what they hold.

    Each gets a digest of its values. Where two digests tie, as those of two indicators with equal
    counts do, all are taken again with each value weighted by a hash of the rest of its row
    (colour refinement). What still ties is interchangeable.
    """
    sizes = np.maximum(levels, 1)
    starts, categories = sizes.cumsum() - sizes, np.flatnonzero(levels).tolist()
    context: tuple[Hashes, dict[int, Indices]] | None = None

    def digests(words: Words) -> Hashes:
        return words.digests(context and words.combined(*context), rows)

    for rounds_left in range(_MOST_REFINEMENTS, -1, -1):
        sums = parts.map(digests).reduce(np.add)
        sums = np.where(np.repeat(levels, sizes), mix(sums), sums)
        keys = np.add.reduceat(sums, starts)[1:count]
        own = {at: sums[starts[at] : starts[at] + levels[at]] for at in categories}
        if not rounds_left or all(len(np.unique(d)) == len(d) for d in (keys, *own.values())):
            break
        salts = np.full(len(levels), _STEP)
        salts[0], salts[1:count] = 1, keys
        context = salts, {at: np.append(d, np.uint64(0)).astype(np.uint32) for at, d in own.items()}
    places = [0, *(1 + place for place in _places(keys))]
    return tuple(
        (place, *(_places(own[at]) if at in own else ())) for at, place in enumerate(places)
    )


def _places(keys: Hashes) -> list[int]:
    return np.argsort(np.argsort(keys, kind="stable")).tolist()


def _scaled(values: Floats, scaling: Scaling, out: Floats) -> Floats:
    """Numbers as float32 distances from the origin, in the unit."""
    scratch = np.empty(min(RUN, len(values)))
    with np.errstate(over="ignore"):  # an edited value may be far off the scale
        for run in runs(len(values)):
            distances = np.subtract(values[run], scaling[0], out=scratch[: len(out[run])])
            np.multiply(distances, 1 / scaling[1], out=out[run], casting="same_kind")
    return out


def mix(values: Hashes) -> Hashes:
    """Scramble 64-bit words (the SplitMix64 finaliser)."""
    shifted = values >> np.uint64(30)
    values = values ^ shifted
    for factor, shift in ((0xBF58476D1CE4E5B9, 27), (0x94D049BB133111EB, 31)):
        values *= np.uint64(factor)
        values ^= np.right_shift(values, np.uint64(shift), out=shifted)
    return values


def digest(hashes: Hashes, weights: Floats | None = None) -> int:
    """Of rows, with any balancing weights. It ignores their order, and those of parts add up."""
    if weights is not None:
        hashes = mix(hashes + weights.astype(np.float32).view(np.uint32))
    return int(hashes.sum())


def fingerprint(*digests: int) -> str:
    return f"{sum(digests) % 2**64:016x}"


def hashed_columns(study: Study) -> list[Column]:
    arms = tuple(map(str, study.design.arms))
    treatment = Column(None, "category" if arms else "number", study.treatment, arms)
    weights = [] if study.weights is None else [Column(None, "number", study.weights)]
    return [treatment, *study.columns, *weights]


def _by_name(column: Column) -> Column:
    """Code very many strata by a hash of their names, so that the record need not list them."""
    names = [zlib.crc32(level.encode(errors="replace")) >> 1 for level in column.levels]
    return Column(None, "category", recode(column.values, names))
