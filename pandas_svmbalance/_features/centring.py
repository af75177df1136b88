"""Centre features on all of the target's rows, where they were made from a sample of those."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from .._core.partitions import Partitions
from .._core.types import Floats, Values
from .blocks import FeatureBlock
from .encoding import single
from .expansion import Expansion
from .feature_map import FeatureMap, SparseFeatures
from .rows import RowVariable, SortedRows

_ON_ALL_ROWS = ("ramps", "pairs")  # like the covariates themselves


class Centring:
    """`parts` has all the rows. What a search adds is centred with the `counted` weights."""

    def __init__(self, parts: Partitions[SortedRows], counted: RowVariable) -> None:
        self.parts, self.counted = parts, counted
        self._means: WeakKeyDictionary[FeatureBlock | RowVariable, Floats] = WeakKeyDictionary()

    def centred(self, bases: list[FeatureMap]) -> list[FeatureMap]:
        """One pass serves them all, for the blocks that no earlier pass has seen."""
        new = bases[0].only()
        levels: dict[RowVariable, SparseFeatures] = {}
        for basis in bases:
            for block, run in basis.runs:
                if block not in self._means and block not in new.blocks:
                    new = new.with_block(block, basis.shift[run], block.scale)
            levels |= {
                w.codes: w for w in basis.sparse if w.terms is None and w.codes not in self._means
            }
        if new.blocks or levels:
            self._measure(replace(new.on(new.rows.nobody), sparse=list(levels.values())))
        return list(map(self._moved, bases))

    def _measure(self, basis: FeatureMap) -> None:
        counted, everything = self.counted, np.indices((2, basis.width)).reshape(2, -1)

        def sums(rows: SortedRows) -> list[Values]:
            own = Expansion(basis.on(rows), *everything)
            weights = np.array([rows.weights, rows.derived(counted)])
            near = basis.shift.astype(np.float32) * own.is_written

            def of_run(run: slice) -> list[Floats]:
                raw, z = own.of(run)
                raw -= near[own.is_written, None]  # or long sums would lose digits
                mass = weights[:, run]
                return [own.total(mass, raw, z) + np.outer(mass.sum(axis=1, dtype=float), near)]

            target, parts = weights[:, rows.target].astype(float), own.partitions(rows.target)
            levels = [
                np.bincount(rows.derived(w.codes)[rows.target] + 1, target[1], len(w.share) + 1)[1:]
                for w in basis.sparse
            ]
            return [*parts.sum(of_run), target.sum(axis=1), *levels]

        totals, mass, *levels = self.parts.sum(sums)
        means = totals / mass[:, None]
        for block, run in basis.runs:
            self._means[block] = single(means[int(block.kind not in _ON_ALL_ROWS), run])
        for wide, total in zip(basis.sparse, levels, strict=True):
            self._means[wide.codes] = single(total / mass[1])

    def _moved(self, basis: FeatureMap) -> FeatureMap:
        def moved(wide: SparseFeatures) -> SparseFeatures:
            return replace(wide, share=self._means.get(wide.codes, wide.share))

        shifts = [basis.shift[: basis.linear], *(self._means[block] for block in basis.blocks)]
        return replace(basis, shift=np.concatenate(shifts), sparse=list(map(moved, basis.sparse)))
