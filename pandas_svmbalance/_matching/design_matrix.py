"""Feature vectors that are products: a function of the treatment times one of the covariates."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from .._core.types import Floats, Indices, Mask, Numbers, Rows, Values
from .._features.encoding import indicators
from .._features.feature_map import FeatureMap
from .._solver.problem import Block, MomentConditions, Problem, Rule


@dataclass(frozen=True)
class DesignMatrix:
    """Dense column c is `factors[factor[c]] * (raw[source[c]] - shift[source[c]]) * gain[c]`."""

    basis: FeatureMap
    rows: slice
    factors: Floats | None  # a row per function of the treatment; None stands for the constant 1
    extra: Floats  # ready-made sources, numbered after the feature map's own
    shift: Floats
    factor: Indices
    source: Indices
    gain: Floats
    sparse: csr_array | None  # further columns, over all rows

    @cached_property
    def _sparse(self) -> csr_array | None:
        return None if self.sparse is None else self.sparse[self.rows]

    def _raw(self, rows: Rows) -> Floats:
        raw = self.basis.cache.get(rows, self.basis.raw)
        return np.vstack([raw, self.extra[:, rows]]) if len(self.extra) else raw

    def block(self, rows: Indices) -> Block:
        dense = np.empty((len(rows), len(self.source)), dtype=np.float32)
        shift, gain = self.shift.astype(np.float32), self.gain.astype(np.float32)

        def fill(part: slice) -> None:
            at = rows[part] + self.rows.start
            raw = self._raw(at)
            raw -= shift[:, None]
            columns = raw.take(self.source, axis=0)
            columns *= gain[:, None]
            if self.factors is not None:
                columns *= self.factors.take(at, axis=1).take(self.factor, axis=0)
            dense[part] = columns.T

        self.basis.partitions(len(rows)).for_each(fill)
        return Block(dense, None if self._sparse is None else self._sparse[rows])

    def sweep(self, b: Floats, level: Numbers, rule: Rule | None) -> tuple[Floats, Floats]:
        # The products are never formed: each factor gets one row of coefficients on the sources.
        width, length = len(self.source), self.rows.stop - self.rows.start
        table = np.zeros((1 if self.factors is None else len(self.factors), len(self.shift)))
        np.add.at(table, (self.factor, self.source), b[:width] * self.gain)
        table[:, 0] -= table @ self.shift  # source 0 is the constant
        coefficients = table.astype(np.float32)
        margins = np.full(length, level, dtype=np.float32)
        if self._sparse is not None:
            margins -= self._sparse @ b[width:]

        def visit(rows: slice) -> list[Floats]:
            part = slice(rows.start - self.rows.start, rows.stop - self.rows.start)
            raw = self._raw(rows)
            factors = np.float32(1) if self.factors is None else self.factors[:, rows]
            margins[part] -= (coefficients @ raw * factors).sum(axis=0)
            if rule is None:
                return [table]
            return [np.atleast_2d(rule(margins[part], part) * factors).astype(np.float32) @ raw.T]

        (sums,) = self.basis.partitions(self.rows).sum(visit)
        if rule is None:
            return margins, np.empty(0)
        total = (sums - sums[:, :1] * self.shift)[self.factor, self.source] * self.gain
        if self._sparse is not None:
            total = np.concatenate([total, rule(margins, slice(None)) @ self._sparse])
        return margins, total


class DesignBuilder:
    """Collects a problem's columns, and what is asked of each."""

    def __init__(
        self, basis: FeatureMap, factors: Floats | None, shift: Floats, extra: Floats
    ) -> None:
        self.basis, self.factors, self.extra = basis, factors, extra
        self.shift = np.concatenate([shift, np.zeros(len(extra))])
        self._dense: list[tuple[Values, ...]] = []
        self._sparse: list[tuple[Values, ...]] = []
        self._matrices: list[csr_array] = []
        self._widths: list[int] = []  # zero unless no row has two of the columns

    def dense(
        self,
        factor: int,
        source: Indices,
        gain: Numbers,
        centre: Numbers = 0.0,
        radius: Numbers | None = None,
        term: Indices | int = -1,
    ) -> None:
        """Add columns: penalised ones, or constraints if they have a `radius`."""
        asked = (
            centre,
            0.0 if radius is None else radius,
            radius is None,
            radius is not None,
            term,
            0.0,
        )
        self._dense.append(np.broadcast_arrays(*asked, factor, source, gain))

    def levels(
        self,
        factor: int,
        codes: Indices | csr_array,
        gain: Floats,
        centre: Numbers,
        radius: Numbers | None,
        term: Indices | int = -1,
        elastic: Mask | bool = True,
        each: Numbers = 1.0,
        total: Numbers = 0.0,
    ) -> None:
        """Add a sparse column for each code from zero, with a further factor for `each` row.

        Its sum is to be its `total` more than its centre gives. In place of codes, a matrix of
        indicators gives the columns themselves.
        """
        ones = codes if isinstance(codes, csr_array) else indicators(codes, len(gain))
        each = each * (1 if self.factors is None else self.factors[factor])
        each = np.broadcast_to(each, ones.shape[0]).repeat(np.diff(ones.indptr))
        values = each * gain.take(ones.indices)
        self._matrices.append(csr_array((values, ones.indices, ones.indptr), ones.shape))
        self._widths.append(0 if ones is codes else len(gain))
        moments = centre, 0.0 if radius is None else radius, radius is None, elastic, term, -total
        self._sparse.append(np.broadcast_arrays(*moments, gain)[:6])

    def build(self, rows: slice) -> tuple[DesignMatrix, MomentConditions, Indices]:
        """The features, the goal, and the balance table's term that each column constrains."""
        if not any(len(run[0]) for run in self._dense):
            self.dense(0, np.array([0]), 0.0)  # nothing varies, but the solver needs a column
        # The widest disjoint run goes last, where the solver eliminates it.
        order = np.argsort(self._widths, kind="stable")
        runs = self._dense + [self._sparse[at] for at in order]
        asked = (np.concatenate([run[i] for run in runs]) for i in range(6))
        centre, radius, penalised, elastic, term, offset = asked
        factor, source, gain = (np.concatenate([r[i] for r in self._dense]) for i in (6, 7, 8))
        matrices = [self._matrices[at] for at in order]
        matrix = hstack(matrices, format="csr") if matrices else None
        products = DesignMatrix(
            self.basis, rows, self.factors, self.extra, self.shift, factor, source, gain, matrix
        )
        disjoint = max(self._widths, default=0)
        return (
            products,
            MomentConditions(centre, radius, penalised, elastic, disjoint, offset),
            term,
        )


class Subproblem(NamedTuple):
    """One problem, on a run of the feature map's rows."""

    problem: Problem
    rows: slice
    terms: Indices  # the term that each feature constrains, or -1
    # Where the problem's own rows are units: each row's unit, and each unit's first row.
    units: Rows = slice(None)
    firsts: Rows = slice(None)
