"""An outcome model's terms and penalties, and the models that need no tuning.

    y = sum over terms of coefficient * exposure(treatment) * product of shapes(variables)

`linear` has every slope times every arm, which is Lin's (2013) regression adjustment.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from .._core.errors import DataError
from .._core.study import Study
from .._core.types import Floats, Indices
from .exposure import Exposure, exposure_of
from .sample import Sample
from .terms import Shapes, products, term
from .variables import MOST_LEVELS, Groups, Variables

MOST_LINEAR_TERMS = 5_000  # their Gram matrix takes 200 MB


@dataclass(frozen=True)
class Model:
    """Terms that are each a function of the treatment times a function of the covariates."""

    exposure: Exposure
    terms: Indices  # a `ModelTerm` in each row
    penalty: Floats
    variables: Variables | None = None
    shapes: Shapes | None = None
    group_penalty: float = 0.0  # on the intercepts of the variables' groups
    # Gaussian-kernel features cos(waves @ [1, z]), which follow the terms.
    frequencies: Floats = field(default_factory=lambda: np.empty((0, 1)))

    # Whether the penalties came from the data, and so say how large the terms may be.
    tuned: bool = False
    design_effect: float = 1.0  # how many rows, with their weights and clusters, were tuned as one
    power: float = 1.0  # to which any balancing weights are raised in the fit
    found: int = 0  # terms that a search picked for fitting the outcome well
    omitted: float = 0.0  # the share of the noise that may be terms too weak to be found
    straight: int = 0  # the first terms: the treatment's functions and the covariates' lines
    # Predictions made elsewhere: a multiplier of each treatment function, for each row.
    offset: Floats | None = None

    @cached_property
    def exposures(self) -> Indices:
        """The treatment function in each term."""
        return np.append(self.terms[:, 0], np.zeros(len(self.frequencies), dtype=np.intp))

    @cached_property
    def _factors(self) -> tuple[Indices, Indices]:
        used, factors = np.unique(self.terms[:, 1:], return_inverse=True)
        return used, factors.reshape(len(self.terms), -1)

    @property
    def groups(self) -> Groups | None:
        return self.variables.groups if self.variables else None

    def covariate_part(self, z: Floats) -> Floats:
        """Each term's function of the covariates, from the values of the variables."""
        if self.shapes is None:
            return np.ones((len(self.terms), z.shape[1]))
        used, factors = self._factors
        part = products(self.shapes(z, used), factors)
        waves = self.frequencies
        return np.vstack([part, fourier_features(waves, z)]) if len(waves) else part


def fourier_features(frequencies: Floats, z: Floats) -> Floats:
    return np.cos((frequencies[:, 1:] @ z + frequencies[:, :1]).astype(np.float32))


def unadjusted(sample: Sample) -> Model:
    """A mean for each arm, or a line in the dose."""
    exposure = exposure_of(sample, bend=False)
    return Model(exposure, np.array(list(map(term, exposure.free))), np.zeros(len(exposure.free)))


def straight(sample: Sample) -> Model:
    """A line in every variable, shrunk a little: quick, for a first look at what is left."""
    study, rows, exposure = (
        sample.study,
        sample.subsample(),
        exposure_of(sample, bend=False),
    )
    variables = Variables.of(study, rows, absorb=MOST_LEVELS, most=5 * MOST_LEVELS)
    variables = variables.with_sums(sample.rare_sums, study, rows)
    terms = np.array([*map(term, exposure.free), *(term(0, x + 1) for x in range(variables.count))])
    penalty = (terms[:, -1] > 0) * float(variables.count)
    return Model(exposure, terms, penalty, variables, Shapes.lines(variables.count), 1.0)


def _seen(part: Sample) -> tuple[Study, Indices]:
    return part.study, np.flatnonzero(part.seen)


def linear(sample: Sample) -> Model:
    """Least squares, with each covariate's slope free to change with the treatment."""
    exposure = exposure_of(sample, bend=False)
    variables = Variables.of_partitions(sample.study, sample.partitions.map(_seen), absorb=100)
    variables = variables.with_each_rare(sample.study, sample.seen)
    if (count := len(exposure.free) * (variables.count + 1)) > MOST_LINEAR_TERMS:
        raise DataError(
            f'adjust="linear" would fit {count:,} coefficients, past the limit of '
            f'{MOST_LINEAR_TERMS:,}. Use adjust="auto".'
        )
    terms = np.array([term(t, x) for x in range(variables.count + 1) for t in exposure.free])
    # Where an arm cannot identify a slope, these tiny penalties lend it that of the others.
    penalty = (
        np.where(terms[:, 0] == 0, 1e-11, 1e-8) * (terms[:, -1] > 0) * sample.totals.rows.sum()
    )
    return Model(exposure, terms, penalty, variables, Shapes.lines(variables.count), 1e-6)
