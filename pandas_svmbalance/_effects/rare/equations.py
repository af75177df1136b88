"""The normal equations of a shrunken effect for each rare indicator, beside the terms of a fit.

With `X` the indicators and `R` what leaves the residuals of those terms,

    effects = (X' W R X + penalty)^-1 X' W R y

which conjugate gradients solve from products with `X` alone.
"""

import numpy as np
from scipy.sparse import diags_array
from scipy.sparse.linalg import LinearOperator, cg

from ..._core.types import Floats
from ..fit import Fit
from ..predictor import Terms
from .leverages import Leverages
from .signal import effect_variance

# Shrinking less than is best for prediction leaves less confounding, and costs little precision
# where the match has balanced the indicators.
_UNDERSMOOTH = 0.1
_MOST_LEVERAGE = 0.5  # on average: the residuals must still show the noise
_LEAST_NOISE = 0.02  # of the residuals' variance, since the method of moments can overshoot
_TOLERANCE, _MOST_STEPS = 1e-7, 500


class Equations:
    """They have a `penalty`, and can be solved, only if the effects' `variance` is above zero."""

    def __init__(self, base: Fit) -> None:
        sample, groups = base.sample, base.groups
        assert sample.study.rare
        self.base, self.ones = base, sample.study.rare.matrix.astype(float)
        self.codes = base.model.groups and base.model.groups.codes(sample.study)
        self.residual, weights = np.empty(len(sample.study)), sample.weights

        def sums(terms: Terms) -> list[Floats]:
            design, y = terms.design, terms.y
            if groups:
                design, y = design - groups.terms[:, terms.groups], y - groups.y[terms.groups]
            self.residual[terms.rows] = y - base.ridge.coefficients @ design
            weighted = np.multiply(design.T, weights[terms.rows, None], order="C")
            return [self.ones[terms.rows].T @ weighted]

        (self.cross,) = base.sum(sums)
        self.variance = effect_variance(self.ones, self.residual, weights)
        if self.variance:
            self.mass = weights @ self.ones
            self.penalty, self.leverages = self._penalty()

    def _penalty(self) -> tuple[float, Leverages]:
        weights, rows = self.base.sample.weights, self.base.sample.outcomes.size
        left = float(weights @ self.residual**2) / rows
        noise = max(left - self.variance * float(self.mass.sum()) / rows, _LEAST_NOISE * left)
        penalty = _UNDERSMOOTH * (best := noise / self.variance)
        while True:
            own, less = (Leverages.of(self.ones, weights, penalty * k) for k in (1, 0.8))
            # Shrinking less than is best takes more from the residuals than the leverage says.
            more = max(1 - penalty / best, 0) * (less.rows - own.rows) / -np.log(0.8)
            found = own._replace(rows=np.minimum(own.rows + more, 1))
            if found.rows.sum() <= _MOST_LEVERAGE * max(self.base.spare, 1.0):
                return penalty, found
            penalty *= 2

    def effects(self) -> Floats:
        return self.solve((self.base.sample.weights * self.residual) @ self.ones)

    def within(self, values: Floats) -> Floats:
        """Less the shrunken means of any groups."""
        if not (groups := self.base.groups) or self.codes is None:
            return values
        sums = np.bincount(self.codes, self.base.sample.weights * values, len(groups.mass))
        return values - (sums / groups.mass)[self.codes]

    def solve(self, moments: Floats) -> Floats:
        weights, inverse = self.base.sample.weights, self.base.ridge.inverse

        def times(slopes: Floats) -> Floats:
            own = (weights * self.within(self.ones @ slopes)) @ self.ones
            return own - self.cross @ (inverse @ (slopes @ self.cross)) + self.penalty * slopes

        gram = LinearOperator((len(moments), len(moments)), times, dtype=float)
        rough = diags_array(1 / (self.mass + self.penalty))
        return cg(gram, moments, rtol=_TOLERANCE, maxiter=_MOST_STEPS, M=rough)[0]
