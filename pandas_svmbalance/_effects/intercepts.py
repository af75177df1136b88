"""Shrunken intercepts for many groups, at the cost of no column each."""

from typing import Self

import numpy as np
from scipy import sparse

from .._study import Array


def group_sums(values: Array, groups: Array, weights: Array, count: int) -> Array:
    """Weighted sums of the columns of `values` in each group."""
    rows = len(groups)
    return (sparse.csc_array((weights, groups, np.arange(rows + 1)), (count, rows)) @ values.T).T


class Intercepts:
    """A ridge-penalised intercept for each group, or nothing if there are no `groups`."""

    def __init__(self, groups: Array | None, weights: Array, penalty: float) -> None:
        self.groups, self.weights, self.penalty = groups, weights, penalty

    @classmethod
    def estimate(cls, groups: Array, residual: Array) -> Self:
        """Set the penalty to the variance within groups over that between them."""
        groups = np.unique(groups, return_inverse=True)[1]
        rows, size = len(groups), np.bincount(groups)
        residual = residual - residual.mean()
        explained = (np.bincount(groups, residual) ** 2 / size).sum()
        penalty = 1e3
        if 1 < len(size) < rows - 5:
            noise = max(residual @ residual - explained, 0) / (rows - len(size))
            between = (explained - (len(size) - 1) * noise) / (rows - size @ size / rows)
            if between * penalty > noise:
                penalty = max(noise / between, 1e-6)
        return cls(groups, np.ones(rows), penalty)

    def within(self, values: Array) -> Array:
        """Take out part of each group's mean, so that least squares allows for the intercepts."""
        if self.groups is None:
            return values
        size = np.bincount(self.groups)
        share = 1 - np.sqrt(self.penalty / (size + self.penalty))
        sums = group_sums(values, self.groups, self.weights, len(size))
        return values - (sums * share / size).take(self.groups, axis=-1)
