"""Each row's leverage in a ridge regression on rare indicators, with no matrix to invert.

    odds = weight * sum of the row's indicators' variances,    leverage = odds / (1 + odds)
    variance = 1 / (penalty + sum of the holders' weight * (1 - leverage))

This fixed point takes the indicators as unrelated. Those that go together cost fewer degrees of
freedom than it says, so an error that rests on it errs on the large side.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..._core.types import Floats

_MOST_STEPS, _SETTLED = 50, 1e-3


class Leverages(NamedTuple):
    rows: Floats
    variances: Floats  # of each indicator's effect, for noise of variance one

    @classmethod
    def of(cls, ones: csr_array, weights: Floats, penalty: float) -> Leverages:
        left = np.ones(len(weights))
        for _ in range(_MOST_STEPS):
            variances = 1 / (penalty + (weights * left) @ ones)
            last, left = left, 1 / (1 + weights * (ones @ variances))
            if (last - left).max() < _SETTLED:
                break
        return cls(1 - left, variances)
