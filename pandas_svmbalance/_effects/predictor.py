"""A model's terms on any of the rows, and a fitted model's predictions for them.

Nothing here keeps rows of its own, so it can be sent to every partition.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from .._core.partitions import LocalPartitions, partition, take
from .._core.types import Floats, Indices, Rows
from .model import Model
from .risks import LogOdds
from .sample import Sample
from .terms import scaled_rows

_LEAST_WIDTH = 32  # terms: a small model's other arrays weigh as much as these would


@dataclass
class Terms:
    """A model's terms on a run of one partition's rows."""

    model: Model
    sample: Sample  # the partition
    rows: Rows
    groups: Indices | None  # of these rows, for intercepts
    psi: Floats  # the treatment's functions
    part: Floats  # each term's function of the covariates
    y: Floats  # standardised, and less any offset
    _design: Floats | None = None

    @property
    def design(self) -> Floats:
        """`part`, times each term's function of the treatment."""
        if self._design is None:  # a cached_property would make the threads wait for each other
            self._design = scaled_rows(self.part.copy(), self.psi, self.model.exposures)
        return self._design


def terms_of(model: Model, sample: Sample, rows: Indices | None = None) -> LocalPartitions[Terms]:
    """On these rows or else on all, in which case no cluster is split between two runs."""
    study, clusters, units, y = sample.study, sample.clusters, None, sample.scaled[0]
    if rows is None and clusters is not None:
        units = clusters[rows := np.argsort(clusters, kind="stable")]
    variables = model.variables and model.variables.on(study)
    codes = model.groups and model.groups.codes(study)

    def terms(run: slice) -> Terms:
        own = run if rows is None else rows[run]
        psi, outcome = model.exposure(take(study.treatment, own)), take(y, own)
        part = model.covariate_part(variables(own) if variables else np.empty((0, len(outcome))))
        if model.offset is not None:
            outcome = outcome - np.einsum("ij,ij->j", model.offset[:, own], psi)
        return Terms(model, sample, own, None if codes is None else codes[own], psi, part, outcome)

    width = 2 * max(len(model.penalty), _LEAST_WIDTH)
    return partition(len(study if rows is None else rows), width, units).map(terms)


class Risks(NamedTuple):
    """What keeps the predictions of a yes/no outcome between its two values."""

    low: float
    high: float
    log_odds: LogOdds
    shifts: Floats  # of each arm
    means: Floats  # of the target, under each arm


@dataclass(frozen=True)
class Predictor:
    model: Model
    coefficients: Floats
    intercepts: Floats | None  # of the groups
    centre: float
    scale: float
    risks: Risks | None = None

    def under_each_arm(self, terms: Terms) -> Floats:
        """The rows' linear predictions."""
        slopes = self.model.exposure.table[self.model.exposures].T * self.coefficients
        fitted = slopes @ terms.part
        if self.model.offset is not None:
            fitted += self.model.exposure.table.T @ self.model.offset[:, terms.rows]
        return self._unscaled(fitted, terms)

    def __call__(self, terms: Terms) -> Floats:
        """The rows' fitted outcomes, under the treatment that each had."""
        fitted = self.coefficients @ terms.design
        if self.model.offset is not None:
            fitted += np.einsum("ij,ij->j", self.model.offset[:, terms.rows], terms.psi)
        fitted = self._unscaled(fitted, terms)
        if self.risks is None:
            return fitted
        low, high, log_odds, shifts, _ = self.risks
        shift = shifts[terms.sample.study.treatment[terms.rows]]
        return low + (high - low) * special.expit(
            log_odds.of((fitted - low) / (high - low)) + shift
        )

    def _unscaled(self, fitted: Floats, terms: Terms) -> Floats:
        if self.intercepts is not None:
            fitted = fitted + self.intercepts[terms.groups]
        return self.scale * fitted + self.centre
