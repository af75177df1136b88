"""Fit an outcome model to every row, and find its means.

With terms `X` (a column for each row), weights `w` and the standardised outcome `y`,

    coefficients = (X diag(w) X' + diag(penalty))^-1 X (w y)

An arm's mean is the prediction under that arm, averaged over the target's rows: regression
standardisation, or the g-formula (Robins, 1986). `psi` holds the treatment's functions at which to
predict, a column for each mean or contrast of means. A tuned model's risks are then bounded.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._core import ridge
from .._core.partitions import LocalPartitions
from .._core.types import Floats, Values
from .exposure import ArmBasis
from .intercepts import Absorbed
from .model import Model
from .predictor import Predictor, Risks, Terms, terms_of
from .risks import LogOdds
from .sample import Sample

_DIGITS = 12  # of each arm's part in a mean, so that no risk leaks into an arm without events


class Fit:
    """A weighted ridge fit. Its design matrix is never held whole."""

    def __init__(self, sample: Sample, model: Model, spent: float = 0.0) -> None:
        """`spent` counts the degrees of freedom that the model's offset took."""
        self.sample, self.model, self.groups = sample, model, None
        self.centre, self.scale = sample.scaled[1:]
        gram, moment, total, self.average, self._by_arm, *by_group = self.sum(_moments)
        rows = sample.outcomes.size - spent
        self.problem = ridge.NormalEquations(gram, moment, float(total), rows)
        if by_group:
            self.groups = Absorbed(model.group_penalty, *by_group)
            self.problem = self.groups.eliminate(self.problem)
        self.ridge = self.problem.solve(model.penalty, refine=0 if model.tuned else 2)
        self.spare = float(self.problem.rows - self.ridge.freedom.sum())
        self.limits = sample.limits if model.tuned else None  # on the means
        self.offset_means = None if model.offset is None else model.offset @ sample.target
        self.make_up: Floats | None = None  # the arms' covariance, from an outside population's
        self.known: dict[object, Any] = {}  # what a pass found, for other readings of this fit

    @cached_property
    def _held_terms(self) -> LocalPartitions[Terms]:
        runs = terms_of(self.model, self.sample)
        return runs.persist() if len(runs) == 1 else runs

    def sum(self, work: Callable[[Terms], Sequence[ArrayLike]]) -> list[Floats]:
        """One pass over all the rows. `work` must not refer to this fit, which holds some."""
        if (parts := self.sample.parts) is None:
            return self._held_terms.sum(work)
        model = self.model
        return parts.sum(lambda part: terms_of(model, part).sum(work))

    @property
    def plain_means(self) -> Floats:
        """Each arm's weighted mean outcome."""
        return self._by_arm[1] / self._by_arm[0]

    @cached_property
    def linear(self) -> Predictor:
        beta = self.ridge.coefficients
        intercepts = self.groups.intercepts(beta) if self.groups else None
        return Predictor(self.model, beta, intercepts, self.centre, self.scale)

    @cached_property
    def predictor(self) -> Predictor:
        """`linear`, but for a yes/no outcome whose risks the model keeps in bounds."""
        # An offset's predictions are so noisy that truncating them would bias their mean.
        is_line = self.sample.tally or self.model.offset is not None
        if self.limits is None or is_line or not isinstance(self.model.exposure, ArmBasis):
            return self.linear
        (low, high), (weights, _, events) = self.limits, self._by_arm
        log_odds = LogOdds.around(events.sum() / weights.sum())
        own, target = self.sum(partial(_risk_masses, self.linear, log_odds, self.limits))
        shifts = np.array(list(map(log_odds.shift, own, events / weights, strict=True)))
        means = low + (high - low) * np.array(
            list(map(log_odds.total, target, shifts, strict=True))
        )
        return replace(self.linear, risks=Risks(low, high, log_odds, shifts, means))

    def means(self, psi: Floats) -> Floats:
        """The target's mean outcome for each column of treatment functions, or a sum of those."""
        model, beta = self.model, self.ridge.coefficients
        if risks := self.predictor.risks:
            return risks.means @ (np.linalg.pinv(model.exposure.table) @ psi).round(_DIGITS)
        effects: Values = np.bincount(model.exposures, beta * self.average, minlength=len(psi))
        if self.offset_means is not None:
            effects += self.offset_means
        if self.groups:
            effects[0] += self.groups.share @ self.groups.intercepts(beta)
        return self.scale * effects @ psi + self.centre * psi[0]


def _moments(terms: Terms) -> list[ArrayLike]:
    sample, rows, design, y = terms.sample, terms.rows, terms.design, terms.y
    weights, target, outcome = sample.weights[rows], sample.target[rows], sample.outcome[rows]
    rooted = design if (weights == 1).all() else design * np.sqrt(weights)
    arm = sample.study.design.kind.groups(sample.study.treatment[rows])
    # Each arm's weight, its sum of the outcomes, and its weight at the highest outcome.
    values = 1.0, np.where(sample.seen[rows], outcome, 0.0), outcome == sample.outcomes.high
    by_arm = [np.bincount(arm, weights * each, len(sample.totals.rows)) for each in values]
    gram, moment, total = rooted @ rooted.T, design @ (weights * y), weights @ y**2
    sums: list[ArrayLike] = [gram, moment, total, terms.part @ target, by_arm]
    if terms.groups is not None and (groups := terms.model.groups):
        sums += Absorbed.sums(terms.groups, groups.size, design, y, weights, target)
    return sums


def _risk_masses(
    linear: Predictor, log_odds: LogOdds, limits: tuple[float, float], terms: Terms
) -> list[Floats]:
    """For each arm's predictions: the masses of its own rows, and then those of the target."""
    sample, rows, (low, high) = terms.sample, terms.rows, limits
    arm, weights, target = sample.study.treatment[rows], sample.weights[rows], sample.target[rows]
    predicted = (linear.under_each_arm(terms) - low) / (high - low)
    masses = [log_odds.masses(x, weights * (arm == at), target) for at, x in enumerate(predicted)]
    return list(np.swapaxes(masses, 0, 1))
