"""The covariates' features, made a chunk of rows at a time."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ._balance import Balance
from ._fingerprint import Coded
from ._guards import WIDE
from ._order import Order
from ._study import Array, Study
from ._threads import chunks, spread

LINEAR_WEIGHT = 0.6  # of each standardised covariate
_BLOCK_WEIGHT = 0.5**0.5  # of the ramps together, and of the waves together
_RAMPS, _MOST_RAMPS = 8, 400
_WAVES = 150
_SAMPLE = 4_000
_CHUNK_CELLS, _CHUNK_ROWS = 600_000, 4_096  # on fewer rows, NumPy clips five times more slowly


@dataclass(frozen=True)
class Wide:
    """A category with too many levels for a dense column each."""

    codes: Array  # positions in `terms`, or -1
    terms: Array
    share: Array
    scale: Array


class Basis:
    """Features in five runs: a constant, numbers, indicators, ramps and waves.

    `(raw - shift) * scale` centres a feature on the target population and standardises it, and
    `weight` is its importance. The ramps rise between quantiles of one covariate and balance its
    distribution. The waves are random Fourier features of a Gaussian kernel, for interactions.
    """

    def __init__(self, study: Study, coded: Coded, before: Balance, excused: tuple[int, ...]):
        design = study.design
        order = Order(study, coded.hashes)
        self.order = order.rows
        self.treatment = order.of(coded.words[0] if design.is_dose else study.treatment)
        self.weights = np.ones(len(self), dtype=np.float32)
        if study.weights is not None:
            # Rounding twice makes any rescaling of the weights give the same bits.
            relative = (order.of(study.weights) / study.weights.max()).astype(np.float32)
            self.weights = np.maximum(relative / np.float32(relative.mean(dtype=float)), 1e-20)
        self.target = slice(0, len(self)) if design.target is None else self.arm(design.target)
        self._add_linear(study, coded, order, before, excused)
        self.ramp_rows = np.empty(0, dtype=np.intp)
        self.knots = np.empty((2, 0, 1), dtype=np.float32)
        self.waves = np.empty((0, self.linear), dtype=np.float32)
        self.leverage = self._leverage()
        self._held: dict[tuple[int, int], Array] = {}
        self._room = 0
        if design.mode == "kernel":
            self._add_kernel(design.random_state, exact_mean=design.estimand != "overlap")

    def __len__(self) -> int:
        return len(self.order)

    def arm(self, arm: int) -> slice:
        member = self.treatment == arm
        start = int(member.argmax())
        return slice(start, start + int(np.count_nonzero(member)))

    def _add_linear(
        self, study: Study, coded: Coded, order: Order, before: Balance, excused: tuple[int, ...]
    ) -> None:
        design = study.design
        mean, deviation = before.target_mean(design), before.scale(design)
        numbers, levels = [], []
        wide: dict[int, list[int]] = {}
        for at, term in enumerate(before.terms):
            column = study.covariates[term.covariate]
            # The second of just two levels says nothing new.
            twin = len(column.levels) == 2 and term.level == 1 and not column.missing.any()
            if at in excused or twin or not deviation[at] > 0:
                continue
            if term.level is None:
                numbers.append(at)
            elif len(column.levels) > WIDE:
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

        self.wide = []
        for covariate, terms in sorted(wide.items(), key=lambda item: len(item[1])):
            table = np.full(len(study.covariates[covariate].levels) + 1, -1, dtype=np.int32)
            table[np.array([before.terms[at].level for at in terms])] = np.arange(len(terms))
            share, scale = _single(mean[terms]), _single(1 / deviation[terms])
            self.wide.append(Wide(table[codes_of(covariate)], np.array(terms), share, scale))

        self.terms = np.array(numbers + levels, dtype=int)
        self.linear = 1 + len(self.terms)
        self.shift = _single(np.concatenate([[0.0], centres, mean[levels]]))
        units = np.concatenate([rulers[:, 1], np.ones(len(levels))])
        self.scale = _single(np.append(1.0, (units / deviation[self.terms]).clip(max=1e15)))
        # A mean over fewer rows moves further for the same sum.
        seen = before.mass.sum(axis=1)[self.terms]
        self.weight = _single(np.append(0.0, LINEAR_WEIGHT / np.sqrt(np.maximum(seen, 0.05))))
        self.is_smooth = np.array([not before.terms[at].binary for at in numbers], dtype=bool)
        # A copy of a covariate, in any units, must not add to its weight.
        firsts: dict[str, int] = {}
        for row, values in enumerate(self.numbers):
            first = firsts.setdefault(f"{self.shift[1 + row]:.4e} {self.scale[1 + row]:.4e}", row)
            if first != row and np.allclose(values, self.numbers[first], atol=0):
                self.weight[1 + row] = 0.0

    @property
    def width(self) -> int:
        return self.linear + len(self.ramp_rows) + len(self.waves)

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
        split = self.linear + len(self.ramp_rows)
        ramps, waves = out[self.linear : split], out[split:]
        if len(ramps):
            numbers.take(self.ramp_rows, axis=0, out=ramps, mode="clip")
            ramps.clip(*self.knots, out=ramps)
        if len(waves):
            np.cos(np.matmul(self.waves, out[: self.linear], out=waves), out=waves)
        return out

    def hold(self, cells: int) -> None:
        """Keep this many cells of features between passes, for a caller that will make many."""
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
            total += np.append(wide.scale**2 / len(wide.terms), 0).astype(np.float32)[wide.codes]
        return np.sqrt(1 + total / self.linear)

    def _add_kernel(self, seed: int, exact_mean: bool) -> None:
        start, stop = self.target.start, self.target.stop
        sample = np.arange(start, stop, (stop - start) // _SAMPLE + 1)
        self._add_waves(sample, seed)
        self._add_ramps(sample)
        raw, weights = self.raw(sample)[self.linear :], self.weights[sample].astype(float)
        mean = raw @ weights / weights.sum()
        deviation = np.sqrt((raw - mean[:, None]) ** 2 @ weights / weights.sum())
        if exact_mean and len(sample) < stop - start:

            def total(part: slice) -> Array:
                rows = slice(start + part.start, start + part.stop)
                return (self.raw(rows)[self.linear :] @ self.weights[rows]).astype(float)

            totals = spread(total, self.pieces(stop - start), (stop - start) * self.width)
            mean = np.sum(totals, axis=0) / self.weights[self.target].sum(dtype=float)

        rise = np.diff(self.knots[:, :, 0].astype(float), axis=0)[0]
        scale = np.concatenate([1 / rise, np.ones(len(self.waves))])
        weight = np.zeros(len(scale))
        for run in (slice(0, len(rise)), slice(len(rise), None)):
            if (length := np.linalg.norm((deviation * scale)[run])) > 1e-3:
                weight[run] = _BLOCK_WEIGHT / length
        self.shift = np.concatenate([self.shift, _single(mean)])
        self.scale = np.concatenate([self.scale, _single(scale)])
        self.weight = np.concatenate([self.weight, _single(weight)])

    def _add_ramps(self, sample: Array) -> None:
        smooth = np.flatnonzero(self.is_smooth & (self.weight[1 : 1 + len(self.numbers)] > 0))
        count = min(_RAMPS, 3 + len(sample) // 32, _MOST_RAMPS // max(len(smooth), 1) - 2)
        rows, knots = [], []
        for row in smooth.tolist() if count > 0 else ():
            values = self.numbers[row].take(sample)
            values = np.sort(values[~self.gaps[row][sample]] if row in self.gaps else values)
            if not len(values):
                continue
            # The ends stop short of the extremes, so that an outlier does not flatten a ramp.
            places = np.linspace(0.01, 0.99, count + 1) * len(values)
            edges = sorted(set(values[places.astype(int)].tolist()))
            if len(edges) > 1:
                # A steep ramp past each end counts the rows that lie outside the target's range.
                below, above = (edges[1] - edges[0]) / 8, (edges[-1] - edges[-2]) / 8
                edges = _single(np.array([edges[0] - below, *edges, edges[-1] + above])).tolist()
            steps = [(low, high) for low, high in pairwise(edges) if high - low > 1e-20]
            rows += [row] * len(steps)
            knots += steps
        self.ramp_rows = np.array(rows, dtype=np.intp)
        self.knots = np.array(knots, dtype=np.float32).reshape(-1, 2).T.copy()[:, :, None]

    def _add_waves(self, sample: Array, seed: int) -> None:
        used = np.flatnonzero(self.weight)
        standard = self.standard(sample)[used]
        if not len(standard):
            return
        random = np.random.default_rng(seed)
        first, second = random.integers(standard.shape[1], size=(2, 1_000))
        distances = ((standard[:, first] - standard[:, second]).astype(float) ** 2).sum(axis=0)
        apart = distances[distances > 0]
        bandwidth = np.sqrt(np.median(apart) / 2) if len(apart) else 1.0
        count = min(_WAVES, 24 + len(self) // 16, 12 * len(standard))
        slopes = np.zeros((count, self.linear))
        slopes[:, used] = random.standard_normal((count, len(used))) / max(bandwidth, 0.1)
        slopes *= self.scale
        slopes[:, 0] = np.pi * np.arange(count) / count - slopes @ self.shift
        self.waves = slopes.astype(np.float32)


def _single(values: Array) -> Array:
    """Round to float32, which absorbs the last-digit noise of sums taken in another order."""
    return values.astype(np.float32).astype(float)
