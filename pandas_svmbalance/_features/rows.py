"""The rows that a match works on: in the order of their hashes, and in single precision."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np

from .._core.hashing import Ranks, RowHashes, Words
from .._core.order import RowOrder
from .._core.partitions import systematic
from .._core.sampling import KeyedRows
from .._core.scaling import Scaling
from .._core.study import Study
from .._core.threads import parallel_map
from .._core.types import Floats, Hashes, Indices, Mask, Values
from .encoding import Encoding

_SAMPLE = 4_000  # rows of the target population, from which knots and variances are taken
# In standard deviations for each row of the table. No other rows could offset a value further out,
# and its square would overflow.
_FARTHEST = 100


# Something that each row has, such as its score. It holds no rows, so any rows can be given to it.
RowVariable = Callable[["SortedRows"], Any]


@dataclass(frozen=True)
class RowFormat:
    """How all the rows of one table are stored.

    The encoding lists its numbers first. They are stored in the units of `scalings`, and a gap or
    an outlier holds its number's centre.
    """

    encoding: Encoding
    scalings: tuple[Scaling | None, ...]
    ranks: Ranks
    sizes: Indices  # the table's rows in each group
    heaviest: float = 1.0  # of the weights
    mean_weight: float = 1.0  # over the heaviest

    @classmethod
    def of(cls, study: Study, encoding: Encoding, hashed: RowHashes, sizes: Indices) -> Self:
        if study.weights is None:
            return cls(encoding, hashed.scalings, hashed.ranks, sizes)
        # Rounding twice makes any rescaling of the weights give the same bits.
        relative = (study.weights / (heaviest := study.weights.max())).astype(np.float32)
        real = ~study.in_target if study.design.has_target_arm else slice(None)
        stands_for = (sizes / study.group_sizes().clip(1))[study.groups]
        mean = np.average(relative[real], weights=stands_for[real])
        return cls(encoding, hashed.scalings, hashed.ranks, sizes, float(heaviest), float(mean))

    @cached_property
    def _units(self) -> Floats:
        """The origin of each number, and its unit."""
        return np.reshape([self.scalings[1 + at] for at in self.encoding.numbers], (-1, 2)).T

    @cached_property
    def shift(self) -> Floats:
        """What centres each raw term."""
        (origins, units), centre = self._units, self.encoding.centre
        centres = ((centre[: len(units)] - origins) / units).astype(np.float32)
        return np.append(centres, centre[len(units) :])

    @cached_property
    def scale(self) -> Floats:
        """And what then standardises it."""
        units = np.append(self._units[1], np.ones(len(self.encoding) - len(self._units[1])))
        return (units / self.encoding.scale).clip(max=1e15)

    @cached_property
    def limits(self) -> Floats:
        """How far from its centre a number may be."""
        units = self._units[1]
        reach = _FARTHEST * self.sizes.sum() * self.encoding.scale[: len(units)]
        return (reach / units).clip(max=1e30)

    def rows(self, part: KeyedRows, order: RowOrder | None = None) -> SortedRows:
        """Any of the table's rows."""
        study, keys = part
        order = order or RowOrder(study, keys, self.ranks)
        return SortedRows(study, Words.of(study, self.scalings), order, self, keys)


class SortedRows:
    """The compact form of an encoding's terms, with each row's treatment and weight."""

    def __init__(
        self, study: Study, words: Words, order: RowOrder, format: RowFormat, keys: Hashes | None
    ) -> None:
        """It uses up the `words`. Only the rows of a table that is in partitions have `keys`."""
        self.study, self.format, self.order, self.of = study, format, order.rows, order.of
        self.treatment, self.keys = (
            order.of(words.dense[0]),
            None if keys is None else order.of(keys),
        )
        self.weights: Floats = np.ones(len(self), dtype=np.float32)
        if study.weights is not None:
            relative = (order.of(study.weights) / format.heaviest).astype(np.float32)
            self.weights = np.maximum(relative / np.float32(format.mean_weight), 1e-20)
        # For each row, the first row of its unit.
        self.first: Indices | None = None
        if study.units is not None:
            _, first, units = np.unique(
                order.of(study.units), return_index=True, return_inverse=True
            )
            self.first = first[units]
        self.target, encoding = self.arm(study.design.target.arm), format.encoding
        self.codes = encoding.codes(study, order.rows, np.int8)

        def gather(row: int) -> tuple[Mask | None, Indices]:
            values = order.of(words.dense.pop(1 + encoding.numbers[row]), out=self.numbers[row])
            centre, limit = np.float32(format.shift[row]), format.limits[row]
            gaps, far = None, np.empty(0, dtype=np.intp)
            if np.isnan(lowest := values.min(initial=centre)):
                values[gaps := np.isnan(values)] = centre
                lowest = values.min()
            if max(values.max(initial=centre) - centre, centre - lowest) > limit:
                values[far := np.flatnonzero(abs(values - centre) > limit)] = centre
            return gaps, far

        self.numbers = np.empty((len(encoding.numbers), len(self)), dtype=np.float32)
        found = list(parallel_map(gather, range(len(self.numbers)), self.numbers.size))
        self.gaps = {row: gaps for row, (gaps, _) in enumerate(found) if gaps is not None}
        self.outliers = [far for _, far in found]
        words.dense.clear()

    def __len__(self) -> int:
        return len(self.order)

    @cached_property
    def nobody(self) -> SortedRows:
        """No rows, for features that are to be sent elsewhere."""
        nothing = np.empty(0, dtype=np.intp)
        return self.format.rows(KeyedRows(self.study.take(nothing), nothing.astype(np.uint64)))

    @cached_property
    def _derived(self) -> WeakKeyDictionary[RowVariable, Any]:
        return WeakKeyDictionary()

    def derived[T](self, variable: Callable[[SortedRows], T]) -> T:
        """A variable's values, which are kept for as long as it is."""
        if (values := self._derived.get(variable)) is None:
            values = self._derived[variable] = variable(self)
        return values

    @cached_property
    def usable_weights(self) -> Floats:
        """Zero for a row that has an outlier."""
        weights = self.weights.copy()
        for rows in self.outliers:
            weights[rows] = 0
        return weights

    @cached_property
    def stands_for(self) -> Floats:
        """The rows of the table for each of these, if these are a sample of it."""
        rates = self.format.sizes / self.study.group_sizes().clip(1)
        return self.of(rates.astype(np.float32).take(self.study.groups))

    @cached_property
    def is_first(self) -> Mask:
        """One row of each unit. With no units, every row is its own."""
        if self.first is None:
            return np.ones(len(self), dtype=bool)
        return self.first == np.arange(len(self))

    @cached_property
    def unit_weights(self) -> Floats:
        """The weight of each row's whole unit."""
        if self.first is None:
            return self.weights
        return np.bincount(self.first, self.weights).astype(np.float32)[self.first]

    def arm(self, arm: int | None) -> slice:
        """The run of an arm's rows; for None, of all."""
        if arm is None:
            return slice(0, len(self))
        member = self.treatment == arm
        start = int(member.argmax()) if len(member) else 0
        return slice(start, start + int(np.count_nonzero(member)))

    def seen(self, number: int) -> Mask:
        """The rows that have a value of this number."""
        return ~self.gaps[number] if number in self.gaps else np.ones(len(self), dtype=bool)

    @property
    def target_size(self) -> int:
        """In the whole table."""
        whole, sizes = self.study.design.target.arm, self.format.sizes
        return int(sizes.sum() if whole is None else sizes[whole])

    @cached_property
    def target_rows(self) -> Indices:
        """As many of the target's rows as can each stand for the same number of the table's."""
        if self.target_size == self.target.stop - self.target.start:
            return np.arange(self.target.start, self.target.stop)
        stands_for = self.stands_for[self.target].astype(float)
        return self.target.start + systematic(stands_for / stands_for.max())

    @cached_property
    def target_sample(self) -> Indices:
        return self.target_rows[:: len(self.target_rows) // _SAMPLE + 1]

    def unsorted(self, values: Values) -> Values:
        """A value for each of these rows, in the study's order."""
        out = np.empty_like(values)
        out[self.order] = values
        return out
