"""Fit an outcome model to every row, and predict from it.

With terms `X` (a column for each row), weights `w` and the standardised outcome `y`,

    coefficients = (X diag(w) X' + diag(penalty))^-1 X (w y)

An arm's mean is the prediction under that arm, averaged over the target's rows: regression
standardisation, or the g-formula (Robins, 1986). `psi` holds the treatment's functions at which to
predict, a column for each mean or contrast of means. A tuned model's risks are then bounded.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._core import ridge
from .._core.partitions import Partitions, partition
from .._core.types import Floats, Indices, Values
from .exposure import ArmBasis
from .intercepts import Absorbed
from .model import Model
from .risks import bounded_risks
from .sample import Sample

_DIGITS = 12  # of each arm's part in a mean, so that no risk leaks into an arm without events
_LEAST_WIDTH = 32  # terms: a small model's other arrays weigh as much as these would


class Terms(NamedTuple):
    """A model's terms on one partition of the rows."""

    rows: Indices
    part: Floats  # each term's function of the covariates
    design: Floats  # that, times its function of the treatment


class Fit:
    """A weighted ridge fit. Its design matrix is never held whole."""

    def __init__(self, sample: Sample, model: Model) -> None:
        self.sample, self.model = sample, model
        self.y, self.centre, self.scale = sample.scaled
        if model.offset is not None:
            psi = model.exposure(sample.study.treatment)
            self.y = self.y - np.einsum("ij,ij->j", model.offset, psi)
        self.partitions, self.groups = self._partitions(), None
        if model.variables and model.variables.groups is not None:
            self.groups = Absorbed(model.variables.groups, model.group_penalty, sample, self.y)

        gram, moment, self.average, *group_means = self.partitions.sum(self._moments)
        total = float(sample.weights @ self.y**2)
        problem = ridge.NormalEquations(gram, moment, total, sample.seen.sum())
        self.problem = self.groups.eliminate(problem, *group_means) if self.groups else problem
        self.ridge = self.problem.solve(model.penalty, refine=0 if model.tuned else 2)
        self.spare = float(self.problem.rows - self.ridge.freedom.sum())
        self.limits = sample.limits if model.tuned else None  # on the means
        self.make_up: Floats | None = None  # the arms' covariance, from an outside population's

    def _partitions(self) -> Partitions[Terms]:
        """No cluster is split between two."""
        clusters, count = self.sample.clusters, len(self.y)
        order = np.arange(count) if clusters is None else np.argsort(clusters, kind="stable")
        width = 2 * max(len(self.model.penalty), _LEAST_WIDTH)
        runs = partition(count, width, None if clusters is None else clusters[order])
        parts = runs.map(lambda run: self._terms(order[run]))
        return parts.persist() if len(parts) == 1 else parts

    def _terms(self, rows: Indices) -> Terms:
        model, part = self.model, self.model.covariate_part(rows)
        design = model.exposure(self.sample.study.treatment[rows]).take(model.exposures, axis=0)
        design *= part
        return Terms(rows, part, design)

    def _moments(self, terms: Terms) -> list[Floats]:
        rows, part, design = terms
        weights = self.sample.weights[rows]
        rooted = design if (weights == 1).all() else design * np.sqrt(weights)
        moment, average = design @ (weights * self.y[rows]), part @ self.sample.target[rows]
        group_means = [self.groups.means(rows, design, weights)] if self.groups else []
        return [rooted @ rooted.T, moment, average, *group_means]

    @property
    def under_each_arm(self) -> Floats:
        """Every row's linear prediction."""
        model, beta = self.model, self.ridge.coefficients
        slopes = model.exposure.table[model.exposures].T * beta
        predicted = np.zeros((len(slopes), len(self.y)))
        for rows, values in self.partitions.map(lambda terms: (terms.rows, slopes @ terms.part)):
            predicted[:, rows] = values
        if self.groups:
            predicted += self.groups.intercepts(beta)[self.groups.codes]
        return self.scale * predicted + self.centre

    @cached_property
    def _risks(self) -> Floats | None:
        """Every row's predicted yes/no outcome under each arm, if the model keeps it in bounds."""
        sample = self.sample
        if self.limits is None or sample.tally or not isinstance(self.model.exposure, ArmBasis):
            return None
        low, high = self.limits
        predicted = (self.under_each_arm - low) / (high - low)
        events = (sample.outcome == high) * 1.0
        risks = bounded_risks(predicted, sample.study.treatment, events, sample.weights)
        return low + (high - low) * risks

    def means(self, psi: Floats) -> Floats:
        """The target's mean outcome for each column of treatment functions, or a sum of those."""
        model, beta = self.model, self.ridge.coefficients
        if self._risks is not None:
            arms = np.linalg.pinv(model.exposure.table) @ psi
            return self._risks @ self.sample.target @ arms.round(_DIGITS)
        effects: Values = np.bincount(model.exposures, beta * self.average, minlength=len(psi))
        if model.offset is not None:
            effects += model.offset @ self.sample.target
        if self.groups:
            effects[0] += self.groups.share @ self.groups.intercepts(beta)
        return self.scale * effects @ psi + self.centre * psi[0]

    def predict(self, rows: Indices) -> Floats:
        """The fitted outcome of these rows, under the treatment that each had."""
        model, beta = self.model, self.ridge.coefficients
        if self._risks is not None:
            return self._risks[self.sample.study.treatment[rows], rows]
        fitted = beta @ self._terms(rows).design
        if model.offset is not None:
            psi = model.exposure(self.sample.study.treatment[rows])
            fitted += np.einsum("ij,ij->j", model.offset[:, rows], psi)
        if self.groups:
            fitted += self.groups.intercepts(beta)[self.groups.codes[rows]]
        return self.scale * fitted + self.centre
