"""Passes over a model's design matrix, which is never held whole."""

from collections.abc import Callable
from functools import cached_property, reduce

import numpy as np

from .._study import Array
from .._threads import spread
from .model import Model
from .sample import Sample

CELLS = 1 << 18  # of the design matrix in a chunk
_FEWEST_ROWS = 2048
_LANES = 8  # fixed, so that the order of the sums does not depend on the threads

Work = Callable[[Array, Array, Array], list[Array]]


class Chunks:
    """The sample's rows in pieces, with no cluster split between two."""

    def __init__(self, sample: Sample, model: Model) -> None:
        self.sample, self.model, count = sample, model, len(sample.study)
        cuts = np.arange(0, count, max(CELLS // max(len(model.penalty), 32), _FEWEST_ROWS))
        order = np.arange(count)
        if sample.clusters is not None:
            order = np.argsort(sample.clusters, kind="stable")
            ranked = sample.clusters[order]
            cuts = np.unique(np.searchsorted(ranked, ranked[cuts]))
        self.pieces = np.split(order, cuts[1:])

    def _evaluate(self, rows: Array) -> tuple[Array, Array, Array]:
        model = self.model
        part = model.covariate_part(rows)
        design = model.exposure(self.sample.study.treatment[rows]).take(model.exposures, axis=0)
        design *= part
        return rows, part, design

    @cached_property
    def _whole(self) -> tuple[Array, Array, Array]:
        return self._evaluate(self.pieces[0])

    def total(self, work: Work) -> list[Array]:
        """Sum what `work` makes of each chunk's rows, its terms' covariate parts and its terms."""
        if len(self.pieces) == 1:
            return work(*self._whole)

        def lane(first: int) -> list[Array]:
            results = (work(*self._evaluate(rows)) for rows in self.pieces[first::_LANES])
            return reduce(_add, results)

        cells = len(self.sample.study) * len(self.model.penalty)
        return reduce(_add, spread(lane, range(min(_LANES, len(self.pieces))), cells))


def _add(first: list[Array], second: list[Array]) -> list[Array]:
    return [a + b for a, b in zip(first, second, strict=True)]
