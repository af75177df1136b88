"""Rare 0/1 columns, held together as one sparse matrix."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from .types import Floats, Indices, Rows


class RareIndicators:
    """Some rows of a matrix of ones. Taking rows costs nothing until the matrix is asked for."""

    def __init__(
        self, by_column: sparse.csc_array, by_row: sparse.csr_array, rows: Indices | None = None
    ) -> None:
        self._by_column, self._by_row, self._rows = by_column, by_row, rows

    @classmethod
    def of(cls, holders: Sequence[Indices], rows: int) -> Self:
        """From the ascending positions of each column's ones."""
        starts = np.cumsum([0, *map(len, holders)], dtype=np.int32)
        ones, positions = np.ones(starts[-1], np.float32), np.concatenate(holders, dtype=np.int32)
        by_column = sparse.csc_array((ones, positions, starts), shape=(rows, len(holders)))
        return cls(by_column, by_column.tocsr())

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """A row for each row, and a column for each indicator, in single precision."""
        return self._by_row if self._rows is None else self._by_row[self._rows]

    def column(self, at: int) -> Floats:
        whole = self._by_column
        ones = np.zeros(whole.shape[0], dtype=bool)
        ones[whole.indices[whole.indptr[at] : whole.indptr[at + 1]]] = True
        return (ones if self._rows is None else ones.take(self._rows)).astype(float)

    def take(self, rows: Rows) -> Self:
        own = np.arange(self._by_row.shape[0]) if self._rows is None else self._rows
        return type(self)(self._by_column, self._by_row, own[rows])
