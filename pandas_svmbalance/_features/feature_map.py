"""The features of each row, made a partition at a time.

Features come in runs: a constant, the linear terms, and then any blocks. The solver balances

    f = (raw - shift) * scale * weight

where `shift` is the target population's mean, `scale` standardises, and `weight` is the feature's
importance: the standard deviation of the part of an outcome that it is expected to explain.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise, starmap
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .._core.partitions import LocalPartitions, partition, take
from .._core.threads import Scratch
from .._core.types import Floats, Indices, Rows
from .blocks import FeatureBlock
from .encoding import Encoding, single
from .rows import RowVariable, SortedRows

LINEAR_WEIGHT = 0.6  # of each standardised covariate


@dataclass(frozen=True, eq=False)
class SparseFeatures:
    """A category with too many levels for a dense column each, or the rare indicators."""

    codes: RowVariable  # each row's position among the levels, or -1; or a matrix of indicators
    terms: Indices | None  # None if the balance table has no rows for the levels
    share: Floats
    scale: Floats
    gain: Floats  # the step that each is expected to make in an outcome


@dataclass(frozen=True, eq=False)
class FeatureMap:
    rows: SortedRows
    sparse: list[SparseFeatures]
    shift: Floats
    scale: Floats
    weight: Floats
    kinds: NDArray[np.str_]
    blocks: tuple[FeatureBlock, ...] = ()
    rarity: RowVariable | None = None

    @property
    def encoding(self) -> Encoding:
        """That of the linear features."""
        return self.rows.format.encoding

    def on(self, rows: SortedRows) -> Self:
        """The same features, of other rows."""
        return replace(self, rows=rows)

    @property
    def linear(self) -> int:
        """How many features come before the blocks."""
        return 1 + len(self.encoding)

    @property
    def width(self) -> int:
        return len(self.kinds)

    @property
    def runs(self) -> list[tuple[FeatureBlock, slice]]:
        """Where each block's features are."""
        ends = accumulate((len(block.scale) for block in self.blocks), initial=self.linear)
        return list(zip(self.blocks, starmap(slice, pairwise(ends)), strict=True))

    def partitions(self, rows: int | slice) -> LocalPartitions[slice]:
        return partition(rows, self.width)

    def raw(self, rows: Rows, scratch: Scratch | None = None) -> Floats:
        """The features of some rows, a feature to a row of the result."""
        numbers, codes = take(self.rows.numbers, rows), take(self.rows.codes, rows)
        out = (scratch or Scratch()).matrix(self.width, numbers.shape[1])
        out[0] = 1
        self.encoding.expand(numbers, codes, out[1 : self.linear])
        for block, run in self.runs:
            block.fill(out[run], out[: self.linear], self.rows, rows)
        return out

    def standard(self, rows: Rows, scratch: Scratch | None = None) -> Floats:
        """The same features, centred and standardised."""
        out = self.raw(rows, scratch)
        out -= self.shift[:, None].astype(np.float32)
        out *= self.scale[:, None].astype(np.float32)
        return out

    def per_row(self, work: Callable[[Floats, slice], Floats]) -> Floats:
        """A new value for every row, from the standardised features of a run of them."""
        scratch, runs = Scratch(), self.partitions(len(self.rows))
        return runs.per_row(lambda run: work(self.standard(run, scratch), run))

    def leverage(self) -> Floats:
        """Roughly, the length of each row's features, from 1 for a row at the centre."""
        total = self.per_row(lambda z, _: np.einsum("ij,ij->j", z, z))
        for wide in self.sparse:
            squares = (wide.gain / LINEAR_WEIGHT) ** 2
            if isinstance(codes := self.rows.derived(wide.codes), csr_array):
                total += codes @ (squares / max(squares @ wide.share, 1)).astype(np.float32)
            else:
                total += np.append(squares / len(squares), 0).astype(np.float32)[codes]
        total /= self.linear
        total += 1
        return np.sqrt(total, out=total)

    def with_rarity(self, leverage: Floats) -> Floats:
        """The leverage, raised where the score is rare in a row's arm, so that samples hold it."""
        return leverage if self.rarity is None else np.maximum(leverage, self.rarity(self.rows))

    def only(self, *kinds: str) -> Self:
        """The linear features, and the blocks of these kinds."""
        used = np.isin(self.kinds, ["linear", *kinds])
        runs = {name: getattr(self, name)[used] for name in ("shift", "scale", "weight", "kinds")}
        return replace(self, blocks=tuple(b for b in self.blocks if b.kind in kinds), **runs)

    def with_block(self, block: FeatureBlock, shift: Floats, weight: Floats) -> Self:
        return replace(
            self,
            blocks=(*self.blocks, block),
            shift=np.append(self.shift, single(shift)),
            scale=np.append(self.scale, single(block.scale)),
            weight=np.append(self.weight, single(weight)),
            kinds=np.append(self.kinds, [block.kind] * len(shift)),
        )

    def extended(
        self,
        block: FeatureBlock,
        *,
        variance: float | None = None,
        gain: float = 0.0,
        weights: Floats | None = None,
        emphasis: Callable[[Floats], Floats] = np.ones_like,
    ) -> Self:
        """Add features that have this total `variance` in the target, or else each this `gain`.

        They are centred on a sample of the target's rows, with any other `weights` that are given.
        `emphasis` gives a further factor on each gain, from the feature's variance.
        """
        if not len(scale := block.scale):
            return self
        rows, alone = self.rows, self.only().with_block(block, scale, scale)
        weights, sample = rows.weights if weights is None else weights, rows.target_sample
        raw, mass = alone.raw(sample)[self.linear :], weights[sample].astype(float)
        mean = raw @ mass / mass.sum()
        variances = (raw - mean[:, None]) ** 2 @ mass / mass.sum() * scale**2
        if variance is not None:
            gain = (variance / variances.sum()) ** 0.5 if variances.sum() > 1e-6 else 0.0
        return self.with_block(block, mean, gain * emphasis(variances))

    def with_sparse(self, codes: RowVariable, count: int, gain: float, weights: Floats) -> Self:
        """Add an indicator for each code, centred on the target's rows with these weights."""
        target, gains = self.rows.target_rows, np.full(count, gain)
        mass = np.bincount(self.rows.derived(codes)[target], weights[target], count)
        added = SparseFeatures(codes, None, single(mass / mass.sum()), gains, gains)
        return replace(self, sparse=[*self.sparse, added])
