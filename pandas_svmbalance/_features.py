"""The covariates' features, made a chunk of rows at a time."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from ._balance import Balance
from ._fingerprint import Coded
from ._guards import WIDE
from ._order import Order
from ._study import Array, Study
from ._threads import chunks, spread

LINEAR_WEIGHT = 0.6  # of each standardised covariate
_SAMPLE = 4_000
# On fewer rows NumPy clips five times more slowly, and on a power of two it transposes as slowly.
_CHUNK_CELLS, _CHUNK_ROWS = 600_000, 4_112


@dataclass(frozen=True)
class Wide:
    """A category with too many levels for a dense column each."""

    codes: Array  # positions among its levels, or -1
    terms: Array | None  # None if the balance table has no rows for the levels
    share: Array
    scale: Array


class FeatureBlock(Protocol):
    """A run of further features."""

    @property
    def kind(self) -> str: ...

    @property
    def scale(self) -> Array:
        """For each feature, the factor that gives it its natural size."""

    def fill(self, out: Array, linear: Array, rows: slice | Array) -> None:
        """Write the features of these rows, whose linear features are given."""


class Basis:
    """Features in runs: a constant, numbers, indicators, and then any `blocks`.

    `(raw - shift) * scale` centres a feature on the target population and standardises it, and
    `weight` is its importance. `terms` are the rows of the balance table to make features of.
    """

    def __init__(
        self, study: Study, coded: Coded, order: Order, before: Balance, terms: list[int]
    ) -> None:
        design = study.design
        self.order = order.rows
        self.treatment = order.of(coded.words[0] if design.is_dose else study.treatment)
        self.weights = np.ones(len(self), dtype=np.float32)
        if study.weights is not None:
            # Rounding twice makes any rescaling of the weights give the same bits.
            relative = (order.of(study.weights) / study.weights.max()).astype(np.float32)
            self.weights = np.maximum(relative / np.float32(relative.mean(dtype=float)), 1e-20)
        self.target = slice(0, len(self)) if design.target is None else self.arm(design.target)
        # Where the kept rows are their own target, any centre near theirs will do.
        self._exact_centres = design.estimand != "overlap"
        self._add_linear(study, coded, order, before, terms)
        self.blocks: tuple[FeatureBlock, ...] = ()
        self.kinds = np.full(self.linear, "linear")
        self.leverage = self._leverage()
        self.hold(0)

    def __len__(self) -> int:
        return len(self.order)

    def arm(self, arm: int) -> slice:
        member = self.treatment == arm
        start = int(member.argmax())
        return slice(start, start + int(np.count_nonzero(member)))

    def _add_linear(
        self, study: Study, coded: Coded, order: Order, before: Balance, wanted: list[int]
    ) -> None:
        design = study.design
        mean, deviation = before.target_mean(design), before.scale(design)
        numbers, levels = [], []
        wide: dict[int, list[int]] = {}
        for at in wanted:
            term = before.terms[at]
            if term.level is None:
                numbers.append(at)
            elif len(study.covariates[term.covariate].levels) > WIDE:
                wide.setdefault(term.covariate, []).append(at)
            else:
                levels.append(at)

        owners = [1 + before.terms[at].covariate for at in numbers]
        rulers = np.array([coded.rulers[owner] for owner in owners]).reshape(-1, 2)
        centres = ((mean[numbers] - rulers[:, 0]) / rulers[:, 1]).astype(np.float32)
        self.numbers = np.empty((len(numbers), len(self)), dtype=np.float32)
        self.gaps: dict[int, Array] = {}
        # No other rows could offset a value this far out, and its square would overflow.
        limits = (100 * len(self) * deviation[numbers] / rulers[:, 1]).clip(max=1e30)
        self.barred: list[Array] = []

        def gather(row: int) -> None:
            values = order.of(coded.words[owners[row]], out=self.numbers[row])
            if np.isnan(lowest := values.min()):
                self.gaps[row] = np.isnan(values)
                values[self.gaps[row]] = centres[row]
                lowest = values.min()
            if max(values.max() - centres[row], centres[row] - lowest) > limits[row]:
                self.barred.append(far := np.flatnonzero(abs(values - centres[row]) > limits[row]))
                values[far] = centres[row]

        spread(gather, range(len(numbers)), self.numbers.size)

        def codes_of(covariate: int) -> Array:
            return order.of(study.covariates[covariate].codes)

        sources = sorted({before.terms[at].covariate for at in levels})
        self.codes = np.empty((len(sources), len(self)), dtype=np.int8)
        for row, covariate in enumerate(sources):
            self.codes[row] = codes_of(covariate)
        self.code_rows = np.searchsorted(sources, [before.terms[at].covariate for at in levels])
        self.levels = np.array([before.terms[at].level for at in levels], dtype=np.int8)[:, None]

        self.wide: list[Wide] = []
        for covariate, terms in sorted(wide.items(), key=lambda item: len(item[1])):
            table = np.full(len(study.covariates[covariate].levels) + 1, -1, dtype=np.int32)
            table[np.array([before.terms[at].level for at in terms])] = np.arange(len(terms))
            share, scale = single(mean[terms]), single(1 / deviation[terms])
            self.wide.append(Wide(table[codes_of(covariate)], np.array(terms), share, scale))

        self.terms = np.array(numbers + levels, dtype=int)
        self.linear = 1 + len(self.terms)
        self.shift = single(np.concatenate([[0.0], centres, mean[levels]]))
        units = np.concatenate([rulers[:, 1], np.ones(len(levels))])
        self.scale = single(np.append(1.0, (units / deviation[self.terms]).clip(max=1e15)))
        # A mean over fewer rows moves further for the same sum.
        seen = before.mass.sum(axis=1)[self.terms]
        self.weight = single(np.append(0.0, LINEAR_WEIGHT / np.sqrt(np.maximum(seen, 0.05))))
        self.is_smooth = np.array([not before.terms[at].binary for at in numbers], dtype=bool)
        # A copy of a covariate, in any units, must not add to its weight.
        firsts: dict[str, int] = {}
        for row, values in enumerate(self.numbers):
            first = firsts.setdefault(f"{self.shift[1 + row]:.4e} {self.scale[1 + row]:.4e}", row)
            if first != row and np.allclose(values, self.numbers[first], atol=0):
                self.weight[1 + row] = 0.0

    @property
    def width(self) -> int:
        return len(self.kinds)

    def pieces(self, length: int) -> list[slice]:
        return chunks(length, max(_CHUNK_ROWS, _CHUNK_CELLS // self.width))

    def raw(self, rows: slice | Array) -> Array:
        """The features of some rows, a feature to a row of the result."""
        if isinstance(rows, slice):
            numbers, codes = self.numbers[:, rows], self.codes[:, rows]
        else:
            numbers, codes = self.numbers.take(rows, axis=1), self.codes.take(rows, axis=1)
        out = np.empty((self.width, numbers.shape[1]), dtype=np.float32)
        out[0] = 1
        out[1 : 1 + len(numbers)] = numbers
        out[1 + len(numbers) : self.linear] = codes.take(self.code_rows, axis=0) == self.levels
        start = self.linear
        for block in self.blocks:
            block.fill(out[start : (start := start + len(block.scale))], out[: self.linear], rows)
        return out

    def hold(self, cells: int) -> None:
        """Keep this many cells of features between passes, for a caller that will make many."""
        self._held: dict[tuple[int, int], Array] = {}
        self._room = cells

    def piece(self, rows: slice) -> Array:
        """The raw features of a run of rows, not to be changed."""
        if (raw := self._held.get((rows.start, rows.stop))) is None:
            raw = self.raw(rows)
            self._room -= raw.size
            if self._room >= 0:
                self._held[rows.start, rows.stop] = raw
        return raw

    def standard(self, rows: slice | Array) -> Array:
        """The same features, centred and standardised."""
        out = self.raw(rows)
        out -= self.shift[: len(out), None].astype(np.float32)
        out *= self.scale[: len(out), None].astype(np.float32)
        return out

    def _leverage(self) -> Array:
        def squares(rows: slice) -> Array:
            standard = self.standard(rows)
            return np.einsum("ij,ij->j", standard, standard)

        total = np.concatenate(spread(squares, self.pieces(len(self)), len(self) * self.width))
        for wide in self.wide:
            total += np.append(wide.scale**2 / len(wide.share), 0).astype(np.float32)[wide.codes]
        return np.sqrt(1 + total / self.linear)

    @cached_property
    def target_sample(self) -> Array:
        start, stop = self.target.start, self.target.stop
        return np.arange(start, stop, (stop - start) // _SAMPLE + 1)

    def _copy(self) -> Self:
        twin = copy.copy(self)
        twin.hold(0)
        return twin

    def only(self, *kinds: str) -> Self:
        """The linear features, and the blocks of these kinds."""
        twin, used = self._copy(), np.isin(self.kinds, ["linear", *kinds])
        twin.blocks = tuple(block for block in self.blocks if block.kind in kinds)
        twin.kinds, twin.shift = self.kinds[used], self.shift[used]
        twin.scale, twin.weight = self.scale[used], self.weight[used]
        return twin

    def extended(
        self,
        block: FeatureBlock,
        *,
        variance: float | None = None,
        gain: float = 0.0,
        weights: Array | None = None,
        emphasis: Callable[[Array], Array] | None = None,
    ) -> Self:
        """Add features that have this total `variance` in the target, or else each this `gain`.

        They are centred on the target's rows, as weighted by `weights` if those are given.
        `emphasis` gives a further factor on each gain, from the feature's variance.
        """
        if not len(scale := block.scale):
            return self
        weights = self.weights if weights is None else weights
        alone, sample = self.only(), self.target_sample
        alone.blocks, alone.kinds = (block,), np.append(alone.kinds, [block.kind] * len(scale))
        raw, mass = alone.raw(sample)[self.linear :], weights[sample].astype(float)
        mean = raw @ mass / mass.sum()
        variances = (raw - mean[:, None]) ** 2 @ mass / mass.sum() * scale**2
        if variance is not None:
            gain = (variance / variances.sum()) ** 0.5 if variances.sum() > 1e-6 else 0.0
        gains = gain * (np.ones(len(scale)) if emphasis is None else emphasis(variances))
        start, stop = self.target.start, self.target.stop
        if self._exact_centres and len(sample) < stop - start:
            near = mean.astype(np.float32)[:, None]  # taken out, or long sums would lose digits

            def total(part: slice) -> Array:
                rows = slice(start + part.start, start + part.stop)
                return (alone.raw(rows)[self.linear :] - near) @ weights[rows]

            totals = spread(total, alone.pieces(stop - start), (stop - start) * alone.width)
            mean = near[:, 0] + np.sum(totals, axis=0, dtype=float) / weights[self.target].sum(
                dtype=float
            )

        twin = self._copy()
        twin.blocks = (*self.blocks, block)
        twin.kinds = np.append(self.kinds, alone.kinds[self.linear :])
        twin.shift = np.append(self.shift, single(mean))
        twin.scale = np.append(self.scale, single(scale))
        twin.weight = np.append(self.weight, single(gains))
        return twin

    def with_wide(self, codes: Array, gain: float, weights: Array) -> Self:
        """Add an indicator for each code, centred on the target's rows with these weights."""
        mass = np.bincount(codes[self.target], weights[self.target], codes.max() + 1)
        scale = np.full(len(mass), gain / LINEAR_WEIGHT)
        twin = self._copy()
        twin.wide = [*self.wide, Wide(codes, None, single(mass / mass.sum()), scale)]
        return twin


def single(values: Array) -> Array:
    """Round to float32, which absorbs the last-digit noise of sums taken in another order."""
    return values.astype(np.float32).astype(float)
