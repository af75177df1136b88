"""Shrunken intercepts for many groups, at the cost of no column each.

    intercept = sum(w (y - X b)) / (sum(w) + penalty)     in each group

These are random intercepts. They are eliminated from the normal equations as in Henderson's mixed
model equations, and their penalty is the variance within groups over that between them.
"""

from typing import Self

import numpy as np
from scipy import sparse

from .._core.ridge import NormalEquations
from .._core.types import Floats, Indices, Numbers, Values
from .._features.encoding import indicators


def group_sums(values: Floats, groups: Indices, weights: Numbers, count: int) -> Floats:
    """Weighted sums of the columns of `values` in each group."""
    return values @ indicators(groups, count, weights)


class Intercepts:
    """A ridge-penalised intercept for each group, or nothing if there are no `groups`."""

    def __init__(self, groups: Indices | None = None, penalty: float = 0.0) -> None:
        self.groups, self.penalty = groups, penalty

    @classmethod
    def estimate(cls, groups: Indices, residual: Floats) -> Self:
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
        return cls(groups, penalty)

    def within(self, values: Floats) -> Floats:
        """Take out part of each group's mean, so that least squares allows for the intercepts."""
        if self.groups is None or not len(values):
            return values
        size = np.bincount(self.groups)
        share = 1 - np.sqrt(self.penalty / (size + self.penalty))
        sums = group_sums(values, self.groups, 1.0, len(size))
        return values - (sums * share / size).take(self.groups, axis=-1)


class Absorbed:
    """The groups' intercepts in a weighted fit, eliminated from its normal equations."""

    def __init__(
        self, penalty: float, weight: Floats, share: Floats, y: Floats, terms: Floats
    ) -> None:
        """From the `sums` of all rows."""
        self.share, self.mass = share, weight + penalty
        self.freedom = (weight / self.mass).sum()
        self.y, self.terms = y / self.mass, terms / self.mass  # shrunken means

    @staticmethod
    def sums(
        codes: Indices, count: int, design: Floats, y: Floats, weights: Floats, target: Floats
    ) -> list[Values]:
        """Each group's weight, its share of the target, and its sums of the outcome and terms."""
        sums = [np.bincount(codes, each, count) for each in (weights, target, weights * y)]
        return [*sums, group_sums(design, codes, weights, count)]

    def eliminate(self, problem: NormalEquations) -> NormalEquations:
        sums = self.terms * self.mass
        return NormalEquations(
            problem.gram - sums @ self.terms.T,
            problem.moment - sums @ self.y,
            problem.total - self.mass @ self.y**2,
            problem.rows - float(self.freedom),
        )

    def intercepts(self, coefficients: Floats) -> Floats:
        return self.y - coefficients @ self.terms

    def hidden_noise(self, gamma: Floats, codes: Indices, starts: Indices) -> Floats:
        cluster = np.searchsorted(starts, np.arange(len(codes)), side="right") - 1
        shape = len(starts), len(self.mass)
        cells = sparse.csr_array((gamma, (cluster, codes)), shape)
        return cells.multiply(cells) @ (1 / self.mass)
