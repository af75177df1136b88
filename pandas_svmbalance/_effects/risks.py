"""Keep the predicted risks of a yes/no outcome between 0 and 1.

    risk = expit(logit(the linear prediction, truncated) + the arm's shift)

Each arm's shift makes its own rows' risks add up to their events. This is the logistic fluctuation
of targeted maximum likelihood (Gruber and van der Laan, 2010). Where nothing is truncated the
shifts are zero, and the risks are the linear predictions.

One pass over the rows is enough: it shares their weights out over a fine grid of log odds, by
quadratic interpolation, and a sum over that grid is then the rows' own to about ten digits.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from .._core.types import Floats

MARGIN = 0.01  # of the overall risk from 0, and of its complement from 1: where to truncate
_FARTHEST = 100.0  # in log odds: no shift needs more
_STEPS = 4_096  # of the grid


class LogOdds(NamedTuple):
    """The range of the truncated predictions, as risks."""

    low: float
    high: float

    @classmethod
    def around(cls, overall: float) -> LogOdds:
        return cls(MARGIN * overall, 1 - MARGIN * (1 - overall))

    def of(self, predicted: Floats) -> Floats:
        risks = predicted.clip(self.low, self.high)
        return np.log(risks / (1 - risks))

    def masses(self, predicted: Floats, *weights: Floats) -> Floats:
        """For each of the `weights`, what these rows put on each point of the grid."""
        first, last = special.logit(self)
        place = (self.of(predicted) - first) * (_STEPS / (last - first))
        nearest = np.rint(place).clip(1, _STEPS - 1)
        off, nearest = place - nearest, nearest.astype(np.intp)
        masses = np.empty((len(weights), _STEPS + 1))
        for mass, own in zip(masses, weights, strict=True):
            moments = own, (moved := own * off), moved * off
            total, lean, bend = (np.bincount(nearest, each, _STEPS + 1) for each in moments)
            mass[:] = total - bend
            mass[1:] += (bend + lean)[:-1] / 2
            mass[:-1] += (bend - lean)[1:] / 2
        return masses

    def _points(self, masses: Floats) -> tuple[Floats, Floats]:
        (first, last), used = special.logit(self), np.flatnonzero(masses)
        return first + (last - first) / _STEPS * used, masses[used]

    def total(self, masses: Floats, shift: float) -> float:
        """The weighted sum of the rows' risks."""
        points, masses = self._points(masses)
        return float(masses @ special.expit(points + shift))

    def shift(self, masses: Floats, risk: float) -> float:
        """That which gives the rows this mean risk."""
        if risk in (0, 1):
            return np.inf if risk else -np.inf
        points, masses = self._points(masses)

        def excess(shift: float) -> float:
            return float(masses @ (special.expit(points + shift) - risk))

        return float(optimize.brentq(excess, -_FARTHEST, _FARTHEST, xtol=1e-13))
