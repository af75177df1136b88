"""Ridge regression with a penalty for each block of terms, chosen by marginal likelihood.

Unlike cross-validation, the marginal likelihood is smooth in the penalties, so it stays stable on
a few dozen rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from .._study import Array

FREE = 0  # the block that is not penalised


def inverse(gram: Array, penalty: Array) -> Array:
    """Invert the penalised Gram matrix, nudging a singular one."""
    matrix = gram + np.diag(penalty)
    for nudge in (1e-13, 1e-9, 1e-6, 1e-3):
        factor, failed = lapack.dpotrf(matrix + np.diag(nudge * matrix.diagonal()), lower=True)
        if not failed:
            root = lapack.dtrtri(factor, lower=True)[0]
            return root.T @ root
    return np.linalg.pinv(matrix, hermitian=True)


@dataclass(frozen=True)
class Ridge:
    penalty: Array  # of each term
    inverse: Array
    coefficients: Array
    variance: float  # of the noise

    @property
    def freedom(self) -> Array:
        """The degrees of freedom that each term uses."""
        return 1 - self.penalty * self.inverse.diagonal()


class Problem(NamedTuple):
    gram: Array  # of the terms
    moment: Array  # their products with the outcome
    total: float  # the outcome's sum of squares
    rows: float

    def solve(self, penalty: Array, *, refine: int = 0) -> Ridge:
        """Each step of `refine` takes out most of a tiny penalty's pull, and of rounding error."""
        inverted = inverse(self.gram, penalty)
        coefficients = inverted @ self.moment
        for _ in range(refine):
            coefficients += inverted @ (self.moment - self.gram @ coefficients)
        left = self.total - coefficients @ (2 * self.moment - self.gram @ coefficients)
        spare = self.rows - len(penalty) + penalty @ inverted.diagonal()
        variance = max(left, 1e-12 * self.total, 1e-100) / max(spare, 1.0)
        return Ridge(penalty, inverted, coefficients, variance)

    def tune(self, block: Array, penalty: Array, rounds: int) -> Ridge:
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
