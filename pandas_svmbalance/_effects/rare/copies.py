"""Recognise an outcome that is one rare indicator, or a sum of some and of other covariates."""

import numpy as np
from scipy import special
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, lsqr

from ..._core.types import Floats, Indices

_LUCK = 1e-3  # the chance that a few events fall on just the holders of some indicator
_STEPS, _ROUNDS = 8, 40  # a round must halve the misfit for another to follow


def copied(ones: csr_array, is_event: Floats) -> Indices:
    """The indicators that are one in just these rows, or in just the others, beyond luck."""
    is_event = is_event if is_event.mean() <= 0.5 else 1 - is_event
    (holders, shared), events = np.array([np.ones(len(is_event)), is_event]) @ ones, is_event.sum()
    is_luck = (holders == events).sum() > _LUCK * special.binom(len(is_event), events)
    return np.flatnonzero((holders == events) & (shared == events) & ~is_luck)


def exact_slopes(
    ones: csr_array, others: Floats, y: Floats, tolerance: float
) -> tuple[Floats, Floats] | None:
    """Those on the `others`, a row each, and on the indicators, if they leave nothing of `y`."""
    ones, inverse = ones.astype(float), np.linalg.pinv(others @ others.T, 1e-12, hermitian=True)
    scale = 1 / np.sqrt(ones.sum(axis=0).clip(1))

    def left(values: Floats) -> Floats:
        return values - inverse @ (others @ values) @ others

    # Whatever it is transposed on is free of the others already.
    operator = LinearOperator(
        ones.shape, lambda b: left(ones @ (scale * b)), lambda r: scale * (r @ ones), dtype=float
    )
    slopes, residual = np.zeros(ones.shape[1]), left(y)
    for at in range(_ROUNDS):
        if np.abs(residual).max() <= tolerance:
            return inverse @ (others @ (y - ones @ slopes)), slopes
        misfit = residual @ residual
        slopes += scale * lsqr(operator, residual, atol=0, btol=0, iter_lim=_STEPS * (at + 1))[0]
        if (residual := left(y - ones @ slopes)) @ residual > misfit / 4:
            break
    return None
