"""What the rare indicators show of an outcome, from the residuals of each one's holders."""

import numpy as np
from scipy.sparse import csr_array

from ..._core.types import Floats


def effect_variance(ones: csr_array, residual: Floats, weights: Floats) -> float:
    """That of the indicators' effects, from how alike the residuals of two holders of one are.

    It is zero within two standard deviations of chance.
    """
    pulls = weights * residual
    mass, squares, sums, own, fourth = (
        np.array([weights, weights**2, pulls, pulls**2, pulls**4]) @ ones
    )
    mass = np.where(mass > 0, mass, 1.0)
    pairs = ((sums**2 - own) / mass).sum()
    if pairs <= 2 * np.sqrt(2 * ((own**2 - fourth).clip(0) / mass**2).sum()) + 1e-9 * own.sum():
        return 0.0
    return float(pairs / ((mass - squares / mass) * (squares > 0)).sum())


def held_out_index(ones: csr_array, residual: Floats) -> Floats | None:
    """Each row's residual as the other holders of its indicators predict it, if they do."""
    ones, residual = ones.astype(float), residual - residual.mean()
    if not (variance := effect_variance(ones, residual, np.ones(len(residual)))):
        return None
    shrinkage = 1 / (ones.sum(axis=0).clip(1) - 1 + residual.var() / variance)
    return ones @ (shrinkage * (residual @ ones)) - residual * (ones @ shrinkage)
