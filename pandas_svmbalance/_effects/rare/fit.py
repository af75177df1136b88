"""A fit in which each rare indicator has a shrunken effect of its own.

An estimate is still a weighted sum of the outcomes, and the equations of the effects give its
weights too. So its error counts the noise that the indicators leave, and of what they explain only
as much as those weights leave unbalanced.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from ..._core.types import Floats, Indices, Rows
from ..._features.encoding import indicators
from ..fit import Fit
from ..model import straight
from ..sample import Sample
from .equations import Equations


class Balancing(NamedTuple):
    """What the indicators change in the weights of some estimates, a row each."""

    direction: Floats  # on the other terms
    lift: Floats  # on each row
    bias: Floats  # the square to expect of what is still unbalanced


class RareFit(Fit):
    """A fit whose offset holds the indicators' effects."""

    def __init__(self, base: Fit, equations: Equations) -> None:
        sample, model = base.sample, base.model
        self.equations, self.ones = equations, equations.ones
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
        equations = Equations(base) if base.sample.study.rare else None
        return cls(base, equations) if equations and equations.variance else base

    def balancing(self, psi: Floats, direction: Floats) -> Balancing:
        """For the estimates whose weights on the other terms alone have this `direction`."""
        equations, base = self.equations, self.equations.base
        lift: Floats = np.zeros(len(self.leverage))
        if base.groups and equations.codes is not None:
            lift = (base.groups.share / base.groups.mass)[equations.codes]
        level = self._means - (self.sample.weights * lift) @ self.ones
        gaps = np.outer(psi[0], level) - direction @ equations.cross.T
        # Many estimates, such as the points of a curve, span only a few directions.
        basis = linalg.orth(psi.T)
        solved = [equations.solve(gap) for gap in basis.T @ gaps]
        slopes = basis @ np.reshape(solved, (-1, len(level)))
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
    equations = Equations(fit := Fit(sample, straight(sample)))
    if not equations.variance:
        return sample
    outcome = sample.outcome - fit.scale * (equations.ones @ equations.effects())
    return replace(sample, outcome=outcome, given_totals=None)
