"""Ridge regression with a penalty for each block of terms, chosen by marginal likelihood.

    coefficients = (gram + diag(penalty))^-1 moment
    penalty of a block <- variance * sum(freedom) / sum(coefficients^2)     (MacKay, 1992)

Unlike cross-validation, the marginal likelihood is smooth in the penalties, so it stays stable on
a few dozen rows.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from .types import Floats, Indices, Mask, Rows

FREE = 0  # the block that is not penalised


def inverse_root(gram: Floats, penalty: Floats) -> Floats:
    """`root.T @ root` inverts the penalised Gram matrix, which is nudged if it is singular."""
    diagonal, matrix = gram.diagonal() + penalty, gram.copy()
    for nudge in (1e-13, 1e-9, 1e-6, 1e-3):
        np.fill_diagonal(matrix, diagonal * (1 + nudge))
        factor, failed = lapack.dpotrf(matrix.T, lower=True)
        if not failed:
            return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
    values, vectors = np.linalg.eigh(matrix)
    return (vectors / np.sqrt(np.where(values > 1e-12 * values[-1], values, np.inf))).T


@dataclass(frozen=True)
class Ridge:
    penalty: Floats  # of each term
    root: Floats  # see `inverse_root`
    diagonal: Floats  # of the inverse
    coefficients: Floats
    variance: float  # of the noise

    @cached_property
    def inverse(self) -> Floats:
        return self.root.T @ self.root

    @property
    def freedom(self) -> Floats:
        """The degrees of freedom that each term uses."""
        return 1 - self.penalty * self.diagonal


class NormalEquations(NamedTuple):
    gram: Floats  # of the terms
    moment: Floats  # their products with the outcome
    total: float  # the outcome's sum of squares
    rows: float

    def among(self, terms: Rows | Mask) -> NormalEquations:
        """The problem with only some of its terms."""
        return self._replace(gram=self.gram[terms][:, terms], moment=self.moment[terms])

    def evidence(self, fit: Ridge, variance: float) -> float:
        """A fit's log marginal likelihood for noise of this variance, but for a constant."""
        shrinkage = (
            np.log(fit.root.diagonal() ** 2).sum() + np.log(fit.penalty[fit.penalty > 0]).sum()
        )
        return float(fit.coefficients @ self.moment / variance + shrinkage) / 2

    def solve(self, penalty: Floats, *, refine: int = 0) -> Ridge:
        """Each step of `refine` takes out most of a tiny penalty's pull, and of rounding error."""
        root = inverse_root(self.gram, penalty)
        coefficients, diagonal = root @ self.moment @ root, np.einsum("ij,ij->j", root, root)
        for _ in range(refine):
            coefficients += root @ (self.moment - self.gram @ coefficients) @ root
        left = self.total - coefficients @ (2 * self.moment - self.gram @ coefficients)
        spare = self.rows - len(penalty) + penalty @ diagonal
        variance = max(left, 1e-12 * self.total, 1e-100) / max(spare, 1.0)
        return Ridge(penalty, root, diagonal, coefficients, variance)

    def tune(self, block: Indices, penalty: Floats, rounds: int) -> Ridge:
        """Improve the penalty of each block by MacKay's fixed-point steps."""
        most = 10 * self.rows * np.sqrt(np.maximum(np.bincount(block), 1))
        fit = self.solve(penalty)
        for _ in range(rounds):
            used = np.maximum(np.bincount(block, fit.freedom), 1e-6)
            strength = np.bincount(block, fit.coefficients**2) / fit.variance
            penalties = np.clip(used / np.maximum(strength, 1e-100), 1e-6, most)
            penalties[FREE] = 0
            fit = self.solve(penalties[block])
        return fit
