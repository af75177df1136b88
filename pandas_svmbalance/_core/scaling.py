"""The origin and the unit in which a number is hashed and stored.

The origin is just under the median, and the unit is the range. The median is exact, so it is the
same however the rows are sorted or split. A probe tells which few values to look among.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .partitions import Partitions
from .study import Column
from .types import Floats, Indices

Scaling = tuple[float, float]  # origin and unit

OFF_GRID = 0.6180339887498949  # keeps the origin away from every value
_MOST_STEPS = 2.0**40  # in a unit, so that a fill value does not make the others underflow
_SORT_UP_TO = 100_000  # values: among more, a probe narrows the search for the median


def scaling_of(column: Column) -> Scaling:
    values, (low, high) = column.seen, column.extremes
    if low >= high:
        return _constant(low)
    ranks, near = _ranks(len(values)), values
    if len(values) > _SORT_UP_TO:
        start, stop = _window(np.sort(values[:: _stride(len(values))]), 1)
        under = values < start
        inside, skipped = values[np.flatnonzero((values <= stop) ^ under)], np.count_nonzero(under)
        if skipped <= ranks[0] and ranks[1] < skipped + len(inside):
            near, ranks = inside, ranks - skipped
    below, median = np.sort(near)[ranks]
    return _scaling(low, high, below, median, lambda: values)


def _constant(value: float) -> Scaling:
    """It is infinite for a column with no values."""
    value = value if value < np.inf else 0.0
    unit = float(abs(value)) or 1.0
    return float(value - OFF_GRID * unit), unit


def _scaling(
    low: float, high: float, below: float, median: float, around: Callable[[], Floats]
) -> Scaling:
    """`around` gives values among which are the median's nearest neighbours."""
    if (step := median - below) == 0:
        values = around()
        step = float(np.abs(values[values != median] - median).min())
    return float(median - OFF_GRID * step), float(min(high - low, _MOST_STEPS * step))


def _ranks(count: int) -> Indices:
    """That of the median, and one a little below."""
    return np.array([count // 2 - count // 512 - 1, count // 2])


def _stride(count: int) -> int:
    return max(int(count ** (1 / 3)), 1)


def _window(probe: Floats, widening: int) -> tuple[float, float]:
    """Values between which both ranks all but surely lie. The probe is sorted."""
    doubt = 2 * widening * int(len(probe) ** 0.5)  # four standard errors of a rank
    ends = (_ranks(len(probe)) + np.array([1 - doubt, 1 + doubt])).clip(0, len(probe) + 1)
    return tuple(np.concatenate([[-np.inf], probe, [np.inf]])[ends])


class Probe(NamedTuple):
    """What a first pass tells of a number in one partition."""

    values: Floats
    seen: int
    low: float
    high: float

    @classmethod
    def of(cls, column: Column, rows: int) -> Probe:
        """`rows` counts those of all the partitions."""
        values = column.seen
        return cls(values[:: _stride(rows)].copy(), len(values), *column.extremes)


def scalings_of(parts: Partitions[list[Floats]], probes: list[list[Probe]]) -> list[Scaling]:
    """The same for several numbers in partitions, given each one's probes. It takes one pass."""
    found, widening = dict[int, Scaling](), 1
    while wanted := [at for at in range(len(probes)) if at not in found]:
        windows = {at: _Window.of(probes[at], widening) for at in wanted}
        tallies = parts.map(partial(_tallies, windows)).reduce(
            lambda first, second: [np.hstack(pair) for pair in zip(first, second, strict=True)]
        )
        for at, (values, counts) in zip(wanted, tallies, strict=True):
            _, seen, lows, highs = zip(*probes[at], strict=True)
            if (low := min(lows)) >= (high := max(highs)):
                found[at] = _constant(low)
                continue
            order = np.argsort(values)
            places = counts[order].cumsum().searchsorted(_ranks(sum(seen)), "right")
            below, median = values[order[places]]
            if windows[at].start <= below and median <= windows[at].stop:
                found[at] = _scaling(low, high, below, median, values.copy)
        widening *= 8
    return [found[at] for at in range(len(probes))]


class _Window(NamedTuple):
    start: float
    stop: float
    has_ties: bool  # so that the median's nearest neighbour may be needed, and lie outside

    @classmethod
    def of(cls, probes: list[Probe], widening: int) -> _Window:
        probe = np.sort(np.concatenate([each.values for each in probes]))
        start, stop = _window(probe, widening)
        return cls(
            start, stop, bool((np.diff(probe[(probe >= start) & (probe <= stop)]) == 0).any())
        )

    def tally(self, values: Floats) -> Floats:
        """Values over their counts. Those on each side of the window count as one value."""
        under, over, ends = values < self.start, values > self.stop, [-np.inf, np.inf]
        if self.has_ties:
            ends = [
                float(values[under].max(initial=-np.inf)),
                float(values[over].min(initial=np.inf)),
            ]
        inside = np.unique(
            values[np.flatnonzero((values <= self.stop) ^ under)], return_counts=True
        )
        outside = np.array([ends, [np.count_nonzero(under), np.count_nonzero(over)]], dtype=float)
        return np.hstack([np.array(inside), outside])


def _tallies(windows: dict[int, _Window], numbers: list[Floats]) -> list[Floats]:
    return [window.tally(numbers[at]) for at, window in windows.items()]
