"""Generalised approximate cross-validation of the SVM (Wahba, Lin and Zhang).

gacv = sum(w max(margins, 0)) + sum(w share |z|^2 (2 if margins > 2 else 1)) / penalty
"""

import numpy as np

from .._core.partitions import systematic
from .._core.types import Floats
from .curvature import chances
from .problem import Problem

_SAMPLE = 2_000  # rows whose exact length is worked out


def gacv(problem: Problem, margins: Floats, share: Floats, penalty: float) -> float:
    """The weighted hinge loss that leaving each row out in turn would give, summed over rows."""
    rows = np.flatnonzero(share)
    # Leaving a row out moves its own score by about share * |z|^2 / penalty.
    influence = share[rows] * problem.weights[rows] * np.where(margins[rows] > 2, 2, 1)
    # The leverage tells roughly how long each row is, and so which to measure.
    chance = chances(influence * problem.leverage[rows].astype(float) ** 2, _SAMPLE)
    sample = systematic(chance)
    moved = (influence[sample] / chance[sample]) @ problem.block(rows[sample]).squares(
        problem.moments
    )
    return float((np.maximum(margins, 0) * problem.weights).sum(dtype=float) + moved / penalty)
