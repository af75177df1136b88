"""A shrunken effect for each rare indicator, fitted together with the other terms of a model.

With `X` the indicators and `R` what leaves the residuals of the other terms,

    effects = (X' W R X + penalty)^-1 X' W R y

which conjugate gradients solve from products with `X` alone. An estimate is still a weighted sum of
the outcomes, and the same equations give its weights. So its error counts the noise that the
indicators leave, and of what they explain only as much as those weights leave unbalanced.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, cg

from ..._core.types import Floats, Indices, Rows
from ..._features.encoding import indicators
from ..fit import Fit
from ..model import straight
from ..predictor import Terms
from ..sample import Sample
from .leverages import Leverages

# Shrinking less than is best for prediction leaves less confounding, and costs little precision
# where the match has balanced the indicators.
_UNDERSMOOTH = 0.1
_MOST_LEVERAGE = 0.5  # on average: the residuals must still show the noise
_LEAST_NOISE = 0.02  # of the residuals' variance, since the method of moments can overshoot
_TOLERANCE, _MOST_STEPS = 1e-7, 500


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


class Balancing(NamedTuple):
    """What the indicators change in the weights of some estimates, a row each."""

    direction: Floats  # on the other terms
    lift: Floats  # on each row
    bias: Floats  # the square to expect of what is still unbalanced


class RareFit(Fit):
    """A fit whose offset holds the indicators' effects."""

    def __init__(self, base: Fit, equations: "_Equations") -> None:
        sample, model = base.sample, base.model
        self._base, self._equations, self.ones = base, equations, equations.ones
        effects = equations.effects()
        offset = np.zeros((len(model.exposure.table), len(sample.study)))
        offset[0] = self.ones @ effects
        if model.offset is not None:
            offset += model.offset
        self.leverage, self._variances = equations.leverages
        super().__init__(sample, replace(model, offset=offset), float(self.leverage.sum()))
        own = sample.target @ self.ones
        self._means = own if sample.rare_means is None else sample.rare_means
        assert self.offset_means is not None
        self.offset_means[0] += (self._means - own) @ effects

    @classmethod
    def upon(cls, base: Fit) -> Self | Fit:
        """`base` itself, if the indicators show no effects that it has left."""
        equations = _Equations(base) if base.sample.study.rare else None
        return cls(base, equations) if equations and equations.variance else base

    def balancing(self, psi: Floats, direction: Floats) -> Balancing:
        """For the estimates whose weights on the other terms alone have this `direction`."""
        equations, base = self._equations, self._base
        lift = np.zeros(len(self.leverage))
        if base.groups and equations.codes is not None:
            lift = (base.groups.share / base.groups.mass)[equations.codes]
        level = self._means - (self.sample.weights * lift) @ self.ones
        gaps = np.outer(psi[0], level) - direction @ equations.cross.T
        # Many estimates, such as the points of a curve, span only a few directions.
        basis = linalg.orth(psi.T)
        slopes = basis @ np.reshape(
            [equations.solve(gap) for gap in basis.T @ gaps], (-1, len(level))
        )
        return Balancing(
            -slopes @ equations.cross @ base.ridge.inverse,
            np.array([equations.within(self.ones @ each) for each in slopes]),
            equations.variance * equations.penalty**2 * (slopes**2).sum(axis=1),
        )

    def hidden_noise(self, gamma: Floats, rows: Rows, starts: Indices) -> Floats:
        """`gamma' H gamma` for each cluster, in the indicators' hat matrix."""
        cluster = np.searchsorted(starts, np.arange(len(gamma)), side="right") - 1
        members = indicators(cluster, len(starts), gamma * np.sqrt(1 - self.leverage[rows]))
        cells = members.T @ self.ones[rows]
        return cells.multiply(cells) @ self._variances


def less_rare_effects(sample: Sample) -> Sample:
    """Without a first estimate of those effects, which a search for terms would try to imitate."""
    if not sample.study.rare:
        return sample
    equations = _Equations(fit := Fit(sample, straight(sample)))
    if not equations.variance:
        return sample
    outcome = sample.outcome - fit.scale * (equations.ones @ equations.effects())
    return replace(sample, outcome=outcome, given_totals=None)


class _Equations:
    """The indicators' normal equations, with the terms of a fit eliminated."""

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
            return [
                self.ones[terms.rows].T
                @ np.multiply(design.T, weights[terms.rows, None], order="C")
            ]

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
            if found.rows.sum() <= _MOST_LEVERAGE * self.base.spare:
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
        weights, inverse, shape = (
            self.base.sample.weights,
            self.base.ridge.inverse,
            2 * moments.shape,
        )

        def times(slopes: Floats) -> Floats:
            own = (weights * self.within(self.ones @ slopes)) @ self.ones
            return own - self.cross @ (inverse @ (slopes @ self.cross)) + self.penalty * slopes

        gram, rough = LinearOperator(shape, times, dtype=float), 1 / (self.mass + self.penalty)
        return cg(gram, moments, rtol=_TOLERANCE, maxiter=_MOST_STEPS, M=diags_array(rough))[0]
