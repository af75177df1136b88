"""Feature vectors that are products: a function of the treatment times one of the covariates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, hstack

from .._core.threads import Scratch
from .._core.types import Floats, Indices, Mask, Numbers, Rows, Values
from .._features.encoding import indicators
from .._features.expansion import Expansion
from .._features.feature_map import FeatureMap
from .._features.rows import RowVariable, SortedRows
from .._solver.problem import Block, MomentConditions, Problem, Rule


class SparseColumns(NamedTuple):
    """A column for each code from zero, or for each column of a matrix of indicators."""

    codes: RowVariable | Indices
    gain: Floats
    factor: int
    each: Numbers  # a further factor for each row

    def matrix(self, rows: SortedRows, run: slice, factors: Floats | None) -> csr_array:
        codes = rows.derived(self.codes) if callable(self.codes) else self.codes
        ones = (
            codes[run] if isinstance(codes, csr_array) else indicators(codes[run], len(self.gain))
        )
        each = np.broadcast_to(
            self.each * (1 if factors is None else factors[self.factor]), len(rows)
        )
        values = each[run].repeat(np.diff(ones.indptr)) * self.gain.take(ones.indices)
        return csr_array((values, ones.indices, ones.indptr), ones.shape)


@dataclass(frozen=True)
class DesignMatrix:
    """Dense column c is `factors[factor[c]] * (raw[source[c]] - shift[source[c]]) * gain[c]`."""

    basis: FeatureMap
    rows: slice
    functions: RowVariable | None  # gives the `factors`; None stands for the constant 1
    shift: Floats
    factor: Indices
    source: Indices
    gain: Floats
    columns: list[SparseColumns]

    def on(self, rows: SortedRows, run: slice) -> Self:
        """The same columns, for a run of other rows."""
        return replace(self, basis=self.basis.on(rows), rows=run)

    @cached_property
    def factors(self) -> Floats | None:
        """A row for each function of the treatment."""
        return self.functions and self.basis.rows.derived(self.functions)

    @cached_property
    def sparse(self) -> csr_array | None:
        matrices = [each.matrix(self.basis.rows, self.rows, self.factors) for each in self.columns]
        return hstack(matrices, format="csr") if matrices else None

    def places_in(self, earlier: DesignMatrix) -> Indices | None:
        """Where each column was before features were added, or -1; None if sparse ones were."""
        widths = [len(each.gain) for each in self.columns]
        if widths != [len(each.gain) for each in earlier.columns]:
            return None
        places = {name: at for at, name in enumerate(earlier._names())}
        dense = [places.get(name, -1) for name in self._names()]
        return np.append(dense, len(earlier.source) + np.arange(sum(widths)))

    def _names(self) -> Iterator[tuple[int, str, int]]:
        """New features follow those of their kind, so a column keeps its number in that kind."""
        kinds = self.basis.kinds
        numbers = [int((kinds[:at] == kinds[at]).sum()) for at in self.source]
        return zip(self.factor.tolist(), kinds[self.source].tolist(), numbers, strict=True)

    def block(self, rows: Indices) -> Block:
        dense = np.empty((len(rows), len(self.source)), dtype=np.float32)
        shift, gain = self.shift.astype(np.float32), self.gain.astype(np.float32)

        scratch = Scratch()

        def fill(part: slice) -> None:
            at = rows[part] + self.rows.start
            raw = self.basis.raw(at, scratch)
            raw -= shift[:, None]
            columns = raw.take(self.source, axis=0)
            columns *= gain[:, None]
            if self.factors is not None:
                columns *= self.factors.take(at, axis=1).take(self.factor, axis=0)
            dense[part] = columns.T

        self.basis.partitions(len(rows)).for_each(fill)
        return Block(dense, None if self.sparse is None else self.sparse[rows])

    def sweep(self, b: Floats, level: Numbers, rule: Rule | None) -> tuple[Floats, Floats]:
        # The products are never formed: each factor gets one row of coefficients on the sources.
        width, length = len(self.source), self.rows.stop - self.rows.start
        table = np.zeros((1 if self.factors is None else len(self.factors), len(self.shift)))
        np.add.at(table, (self.factor, self.source), b[:width] * self.gain)
        table[:, 0] -= table @ self.shift  # source 0 is the constant
        coefficients = table.astype(np.float32)
        margins = np.full(length, level, dtype=np.float32)
        if self.sparse is not None:
            margins -= self.sparse @ b[width:]

        expansion = Expansion(self.basis, self.factor, self.source)

        def visit(rows: slice) -> list[Floats]:
            part = slice(rows.start - self.rows.start, rows.stop - self.rows.start)
            features = expansion.of(rows)
            factors = np.float32(1) if self.factors is None else self.factors[:, rows]
            margins[part] -= (expansion.dot(coefficients, *features) * factors).sum(axis=0)
            if rule is None:
                return [table]
            mass = np.atleast_2d(rule(margins[part], part) * factors).astype(np.float32)
            return [expansion.total(mass, *features)]

        (sums,) = expansion.partitions(self.rows).sum(visit)
        if rule is None:
            return margins, np.empty(0)
        total = (sums - sums[:, :1] * self.shift)[self.factor, self.source] * self.gain
        if self.sparse is not None:
            total = np.concatenate([total, rule(margins, slice(None)) @ self.sparse])
        return margins, total


class DesignBuilder:
    """Collects a problem's columns, and what is asked of each."""

    def __init__(self, basis: FeatureMap, functions: RowVariable | None, shift: Floats) -> None:
        self.basis, self.functions, self.shift = basis, functions, shift
        self._dense: list[tuple[Values, ...]] = []
        self._sparse: list[tuple[Values, ...]] = []
        self._columns: list[SparseColumns] = []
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
        codes: RowVariable | Indices,
        gain: Floats,
        centre: Numbers,
        radius: Numbers | None,
        term: Indices | int = -1,
        elastic: Mask | bool = True,
        each: Numbers = 1.0,
        total: Numbers = 0.0,
    ) -> None:
        """Add `SparseColumns`. The sum of each is to be its `total` more than its centre gives."""
        overlap = callable(codes) and isinstance(self.basis.rows.derived(codes), csr_array)
        self._columns.append(SparseColumns(codes, gain, factor, each))
        self._widths.append(0 if overlap else len(gain))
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
        columns = [self._columns[at] for at in order]
        products = DesignMatrix(
            self.basis, rows, self.functions, self.shift, factor, source, gain, columns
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
    matrix: DesignMatrix  # as first built: of rows and not units, and before any refit
    rows: slice
    terms: Indices  # the term that each feature constrains, or -1
    # Where the problem's own rows are units: each row's unit, and each unit's first row.
    units: Rows = slice(None)
    firsts: Rows = slice(None)
