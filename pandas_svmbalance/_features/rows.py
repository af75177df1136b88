"""The rows that a match works on: in the order of their hashes, and in single precision."""

from functools import cached_property

import numpy as np

from .._core.hashing import RowHashes
from .._core.order import RowOrder
from .._core.study import Study
from .._core.threads import parallel_map
from .._core.types import Floats, Indices, Mask, Values
from .encoding import Encoding

_SAMPLE = 4_000  # rows of the target population, from which knots and variances are taken
# In standard deviations for each row of the table. No other rows could offset a value further out,
# and its square would overflow.
_FARTHEST = 100


class SortedRows:
    """The compact form of an encoding's terms, with each row's treatment and weight.

    The encoding lists its numbers first. Here they are in the units of `hashed.scalings`, and a
    gap or an outlier holds its number's centre.
    """

    def __init__(
        self, study: Study, hashed: RowHashes, order: RowOrder, encoding: Encoding
    ) -> None:
        self.order, self.treatment = order.rows, order.of(hashed.words.dense[0])
        whole = study.design.target.arm
        self.weights: Floats = np.ones(len(self), dtype=np.float32)
        if study.weights is not None:
            # Rounding twice makes any rescaling of the weights give the same bits.
            relative = (order.of(study.weights) / study.weights.max()).astype(np.float32)
            real = self.treatment != whole if study.design.has_target_arm else slice(None)
            self.weights = np.maximum(
                relative / np.float32(relative[real].mean(dtype=float)), 1e-20
            )
        # For each row, the first row of its unit.
        self.first: Indices | None = None
        if study.units is not None:
            _, first, units = np.unique(
                order.of(study.units), return_index=True, return_inverse=True
            )
            self.first = first[units]
        self.target = slice(0, len(self)) if whole is None else self.arm(whole)
        self.codes = encoding.codes(study, order.rows, np.int8)

        count = len(encoding.numbers)
        origins, units = np.reshape([hashed.scalings[1 + at] for at in encoding.numbers], (-1, 2)).T
        centres = ((encoding.centre[:count] - origins) / units).astype(np.float32)
        limits = (_FARTHEST * len(self) * encoding.scale[:count] / units).clip(max=1e30)
        # What centres each raw term, and then standardises it.
        self.shift = np.append(centres, encoding.centre[count:])
        self.scale = (np.append(units, [1.0] * (len(encoding) - count)) / encoding.scale).clip(
            max=1e15
        )

        def gather(row: int) -> tuple[Mask | None, Indices]:
            values = order.of(hashed.words.dense[1 + encoding.numbers[row]], out=self.numbers[row])
            gaps, far = None, np.empty(0, dtype=np.intp)
            if np.isnan(lowest := values.min()):
                values[gaps := np.isnan(values)] = centres[row]
                lowest = values.min()
            if max(values.max() - centres[row], centres[row] - lowest) > limits[row]:
                values[far := np.flatnonzero(abs(values - centres[row]) > limits[row])] = centres[
                    row
                ]
            return gaps, far

        self.numbers = np.empty((count, len(self)), dtype=np.float32)
        found = list(parallel_map(gather, range(count), self.numbers.size))
        self.gaps = {row: gaps for row, (gaps, _) in enumerate(found) if gaps is not None}
        self.outliers = [far for _, far in found]

    def __len__(self) -> int:
        return len(self.order)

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

    def arm(self, arm: int) -> slice:
        member = self.treatment == arm
        start = int(member.argmax())
        return slice(start, start + int(np.count_nonzero(member)))

    def seen(self, number: int) -> Mask:
        """The rows that have a value of this number."""
        return ~self.gaps[number] if number in self.gaps else np.ones(len(self), dtype=bool)

    @property
    def target_size(self) -> int:
        return self.target.stop - self.target.start

    @cached_property
    def target_sample(self) -> Indices:
        return np.arange(self.target.start, self.target.stop, self.target_size // _SAMPLE + 1)

    def unsorted(self, values: Values) -> Values:
        """A value for each of these rows, in the study's order."""
        out = np.empty_like(values)
        out[self.order] = values
        return out
