"""Covariates as standardised numbers, made a few rows at a time."""

import copy

import numpy as np

from .._study import Array, Column, Study

# A category with more levels than this gets intercepts that cost no column each.
MOST_LEVELS = 40


class Variables:
    """A row for each number, each gap in one and each level of a category.

    The scales come from `rows`. `groups` numbers the strata if they are many, or else the levels
    of the largest category if it has more than `absorb`. Any other category keeps its `most`
    common levels.
    """

    def __init__(
        self, study: Study, rows: Array, *, absorb: int | None = None, most: int | None = None
    ) -> None:
        matched = {column.label for column in study.covariates}
        columns = [*study.covariates, *(c for c in study.exact if c.label not in matched)]
        self.groups: Array | None = None
        largest = max(columns, key=lambda column: len(column.levels))
        if absorb and study.exact and (strata := study.strata).max() >= MOST_LEVELS:
            self.groups = strata
            exact = {column.label for column in study.exact}
            columns = [c for c in columns if c.label not in exact or len(c.levels) <= MOST_LEVELS]
        elif absorb and len(largest.levels) > absorb:
            self.groups = largest.values.astype(np.intp) + 1
            columns = [column for column in columns if column is not largest]

        self._numbers: list[tuple[Array, float, float]] = []
        self._levels: list[tuple[Array, Array, Array]] = []
        for column in columns:
            if column.is_category:
                self._add_levels(column.values, rows, most)
            else:
                self._add_number(column, rows)
        self._slopes: Array | None = None
        self.count = len(self._numbers) + sum(len(codes) for _, codes, _ in self._levels)

    def with_sum(self, slopes: Array) -> "Variables":
        """These variables, and then their sum with these slopes."""
        twin = copy.copy(self)
        twin.count, twin._slopes = self.count + 1, slopes
        return twin

    def _add_number(self, column: Column, rows: Array) -> None:
        values = column.values.take(rows)
        seen = values[~np.isnan(values)]
        if len(seen) and seen.min() < seen.max():
            reach = seen.max() - seen.min()
            deviation = reach * (seen / reach).std() * np.sqrt(len(seen) / len(values))
            self._numbers.append((column.values, seen.mean(), deviation))
        if len(seen) < len(values):
            self._add_levels(column.missing.view(np.int8), rows, None)

    def _add_levels(self, values: Array, rows: Array, most: int | None) -> None:
        counts = np.bincount(values.take(rows).astype(np.intp) + 1)
        codes = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        if len(codes) > 1:
            # Beyond two levels each keeps its own variable, so that a penalty treats all alike.
            codes = codes[1:] if len(codes) == 2 else codes[:most]
            self._levels.append((values, codes[:, None] - 1, counts[codes, None] / len(rows)))

    def __call__(self, rows: Array) -> Array:
        out = np.empty((self.count, len(rows)))
        for row, (values, mean, deviation) in zip(out, self._numbers, strict=False):
            np.subtract(values.take(rows), mean, out=row)
            row /= deviation
        start = len(self._numbers)
        np.copyto(out[:start], 0.0, where=np.isnan(out[:start]))
        for values, codes, share in self._levels:
            part = out[start : start + len(codes)]
            np.subtract(values.take(rows) == codes, share, out=part)
            part /= np.sqrt(share * (1 - share))
            start += len(codes)
        if self._slopes is not None:
            out[-1] = self._slopes @ out[:-1]
        return out
