"""Ridge regression with a penalty for each block of terms, chosen by marginal likelihood.

Unlike cross-validation, the marginal likelihood is smooth in the penalties, so it stays stable on
a few dozen rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from .._study import Array

FREE = 0  # the block that is not penalised
ROUNDS = 6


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


def solve(gram: Array, moment: Array, total: float, rows: float, penalty: Array) -> Ridge:
    """Fit from the terms' Gram matrix, their products with the outcome, and its sum of squares."""
    inverted = inverse(gram, penalty)
    coefficients = inverted @ moment
    left = total - coefficients @ (moment + penalty * coefficients)
    spare = rows - len(penalty) + penalty @ inverted.diagonal()
    return Ridge(penalty, inverted, coefficients, max(left, 1e-12 * total) / max(spare, 1.0))


def tune(
    gram: Array, moment: Array, total: float, rows: float, block: Array, penalty: Array,
    rounds: int = ROUNDS,
) -> Ridge:  # fmt: skip
    """Improve the penalties by MacKay's fixed-point steps.

    A weak prior worth half a term holds each block near "as strong as the noise", which keeps a
    penalty from running to zero or infinity on little evidence.
    """
    size = np.maximum(np.bincount(block), 1)
    fit = solve(gram, moment, total, rows, penalty)
    for _ in range(rounds):
        used = np.maximum(np.bincount(block, fit.freedom), 1e-6)
        strength = np.bincount(block, fit.coefficients**2) / max(fit.variance, 1e-300)
        penalties = np.clip(used / np.maximum(strength, 1e-300), 1e-6, 10 * rows * np.sqrt(size))
        penalties[FREE] = 0
        fit = solve(gram, moment, total, rows, penalties[block])
    return fit
