"""Passes over all rows, as a function of one partition and a way to combine its results.

In memory, the partitions depend on the table's shape alone, and their results are combined in
order. So a sum is the same on any number of threads. Under Dask they are the frame's own.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .threads import WORTH_THREADS, parallel_map
from .types import Floats, Indices, Rows, Values

_CELLS = 600_000  # in a partition: few enough for the cache, and enough to keep threads off the GIL
# On fewer rows NumPy clips five times more slowly, and on a power of two it transposes as slowly.
_FEWEST_ROWS = 4_112
_IN_TWO_PARTS = 4_000_000  # cells of a matrix
_FEW_CODES = 4
RUN = 60_000  # rows
ONE_COLUMN = 2  # the width of a pass over one column, with a temporary array


class Partitions[P](ABC):
    """Something for each run of a table's rows. Nothing is worked out until it is combined.

    They may be on other machines. So `work` must not change its surroundings, and should hold no
    array with an entry for each row.
    """

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __iter__(self) -> Iterator[P]: ...

    @abstractmethod
    def map[R](self, work: Callable[..., R], *others: Partitions[Any] | list[Any]) -> Partitions[R]:
        """`work` gets a partition, and then its own entry of each of the `others`."""

    @abstractmethod
    def persist(self) -> Partitions[P]:
        """Keep what each partition holds, for several passes."""

    @abstractmethod
    def transpose[R](self: Partitions[list[R]], count: int) -> Partitions[list[R]]:
        """Each partition holds `count` pieces. Partition j of the result holds the j-th of each."""

    def store(self) -> Partitions[P]:
        """The same for whole rows, which may not fit in memory. Nothing may write to them."""
        return self.persist()

    def cache(self) -> Partitions[P]:
        """And for what is quick to make again. Only memory is quicker than that."""
        return self

    def reduce(self, combine: Callable[[P, P], P]) -> P:
        return reduce(combine, self)

    def sum(
        self, work: Callable[..., Sequence[ArrayLike]], *others: Partitions[Any]
    ) -> list[Floats]:
        """Add up each of the arrays that `work` returns, in double precision."""
        parts = self.map(lambda *part: [np.asarray(x, dtype=float) for x in work(*part)], *others)
        return parts.reduce(lambda first, second: list(map(np.add, first, second, strict=True)))


@dataclass(slots=True)
class LocalPartitions[P](Partitions[P]):
    """Partitions in this process, which run on its threads."""

    count: int
    load: Callable[[int], P]
    cells: int  # that a pass touches

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[P]:
        return parallel_map(self.load, range(self.count), self.cells)

    def __getitem__(self, at: int) -> P:
        return self.load(at)

    def map[R](self, work: Callable[..., R], *others: Any) -> LocalPartitions[R]:
        def load(at: int) -> R:
            return work(self.load(at), *[other[at] for other in others])

        return LocalPartitions(self.count, load, self.cells)

    def persist(self) -> LocalPartitions[P]:
        return local(list(self), self.cells)

    cache = persist

    def transpose[R](self: LocalPartitions[list[R]], count: int) -> LocalPartitions[list[R]]:
        return local(list(map(list, zip(*self, strict=True))), self.cells)

    def for_each(self, work: Callable[[P], object]) -> None:
        list(self.map(work))

    def per_row(self, work: Callable[[P], NDArray[Any]]) -> NDArray[Any]:
        """Join the arrays that `work` returns, such as a mask or a number for each row."""
        parts = list(self.map(work))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def local[P](parts: Sequence[P], cells: int = 0) -> LocalPartitions[P]:
    return LocalPartitions(len(parts), parts.__getitem__, cells)


def partition(
    rows: int | slice, width: int = ONE_COLUMN, units: Indices | None = None, cells: int = 0
) -> LocalPartitions[slice]:
    """Split rows that are `width` cells wide. No run parts one of the sorted `units`."""
    start, stop = (rows.start, rows.stop) if isinstance(rows, slice) else (0, rows)
    cuts = [*range(start, stop, max((cells or _CELLS) // width, _FEWEST_ROWS))] or [start]
    if units is not None:
        cuts = np.unique(np.searchsorted(units, units[cuts])).tolist()
    return local(list(map(slice, cuts, [*cuts[1:], stop], strict=True)), (stop - start) * width)


def equal_parts(rows: int, width: int, cost: int = 1) -> LocalPartitions[slice]:
    """Split the rows of a matrix product evenly. Each cell `cost`s so many times a mere read."""
    count = (
        1 if rows * width * cost < WORTH_THREADS else 2 * math.ceil(rows * width / _IN_TWO_PARTS)
    )
    cuts = [rows * part // count for part in range(count + 1)]
    return local(list(map(slice, cuts[:-1], cuts[1:], strict=True)), rows * width * cost)


def runs(rows: int) -> list[slice]:
    """For a loop over one column, whose temporary arrays then stay in the cache."""
    return [slice(start, min(start + RUN, rows)) for start in range(0, rows, RUN)]


def take(values: NDArray[Any], rows: Rows) -> NDArray[Any]:
    """Some rows, along the last axis: a view of a run, and for positions the quickest copy."""
    return values[..., rows] if isinstance(rows, slice) else values.take(rows, axis=-1)


def least(rows: Indices, keys: Floats, most: int) -> Indices:
    """Up to `most` of these ascending rows, with the lowest keys."""
    if len(rows) <= most:
        return rows
    own = keys if len(keys) == len(rows) else keys.take(rows)
    return rows.take(np.sort(np.argpartition(own, most)[:most]))


def systematic(chances: Floats) -> Indices:
    """A sample with these chances, of rows that are in random order already."""
    return np.flatnonzero(np.diff(np.floor(chances.cumsum()), prepend=0))


def tally(codes: Values, count: int, weights: Values | None = None) -> Values:
    """How often each of so many codes occurs, or its weight. `np.bincount` is slow on a few."""
    if count > _FEW_CODES:
        return np.bincount(codes, weights, count)
    each = (codes == code for code in range(count))
    if weights is None:
        return np.array(list(map(np.count_nonzero, each)))
    return np.array([np.einsum("i,i", weights, has_code, dtype=float) for has_code in each])


def rows_by_code(codes: Indices, count: int = 0) -> list[Indices]:
    """The positions of each code from zero, in order. There are at least `count` groups."""
    ends = np.bincount(codes, minlength=count).cumsum()
    return np.split(np.argsort(codes, kind="stable"), ends[:-1])
