"""Products with the features of some rows, without writing out the pairs, which are half of them.

coefficients . pairs = z' B z,        the sum of mass * pairs = z diag(mass) z'
"""

from dataclasses import replace

import numpy as np

from .._core.partitions import LocalPartitions, partition
from .._core.threads import Scratch
from .._core.types import Floats, Indices, Rows
from .blocks import Pairs
from .feature_map import FeatureMap

_FEWEST = 60  # pairs, below which writing them out is quicker
_CELLS = 2_500_000  # at a time: enough for huge pages, where the allocator keeps none for reuse


class Expansion:
    """A `table` has a row of coefficients on the raw features for each row of a result.

    Only its rows that are `paired` have any for the pairs, or get their sums.
    """

    def __init__(self, basis: FeatureMap, factor: Indices, source: Indices) -> None:
        """Row `factor[c]` of a table uses feature `source[c]`."""
        self.basis, self.pairs = basis, None
        self._raw, self._factors, self._products = Scratch(), Scratch(), Scratch()
        self.is_written = np.ones(basis.width, dtype=bool)
        for block, run in basis.runs:
            if isinstance(block, Pairs) and len(block.scale) >= _FEWEST:
                self.pairs, self.run, self.is_written[run] = block, run, False
                self.paired = np.unique(factor[(source >= run.start) & (source < run.stop)])
                others = tuple(each for each in basis.blocks if each is not block)
                self.basis = replace(basis, blocks=others, kinds=basis.kinds[self.is_written])
                break

    def partitions(self, rows: slice) -> LocalPartitions[slice]:
        return partition(rows, self.basis.width, cells=_CELLS)

    def of(self, rows: Rows) -> tuple[Floats, Floats]:
        """The features that are written out, and the pairs' factors. The next call reuses both."""
        raw = self.basis.raw(rows, self._raw)
        if not self.pairs:
            return raw, raw[:0]
        out = self._factors.matrix(len(self.pairs.factors), raw.shape[1])
        return raw, self.pairs.standard(raw, out)

    def dot(self, table: Floats, raw: Floats, z: Floats) -> Floats:
        found = table[:, self.is_written] @ raw
        if self.pairs:
            form = np.zeros((len(z), len(z)), dtype=np.float32)
            for at in self.paired:
                form[self.pairs.places] = table[at, self.run]
                products = np.matmul(form, z, out=self._products.matrix(*z.shape))
                found[at] += np.einsum("ij,ij->j", products, z)
        return found

    def total(self, mass: Floats, raw: Floats, z: Floats) -> Floats:
        """A table of sums, with a row for each row of `mass`."""
        sums = np.zeros((len(mass), len(self.is_written)), dtype=np.float32)
        sums[:, self.is_written] = [raw @ each for each in mass]  # quicker than one thin product
        if self.pairs:
            for at in self.paired:
                products = np.multiply(z, mass[at], out=self._products.matrix(*z.shape))
                sums[at, self.run] = (products @ z.T)[self.pairs.places]
        return sums
