"""The error of an estimate that comes from not knowing an outside population exactly.

With `m` each arm's predicted outcomes, split into a line in the named covariates and the rest,

    covariance = cov(m) / a frame's rows + cov(rest) / the sample's rows that resemble the target

The second part is there only if the target leaves some covariates to the sample.
"""

import numpy as np

from .._core.types import Floats
from .._matching.result import OutsideFacts
from .fit import Fit
from .predictor import terms_of
from .variables import MOST_LEVELS, Variables

_MOST_ROWS = 20_000  # enough to know a variance to 1%


def make_up_covariance(fit: Fit, outside: OutsideFacts) -> Floats:
    """Of the arms' means."""
    sample, study = fit.sample, fit.sample.study
    rows = sample.order[:_MOST_ROWS]
    root = np.sqrt((share := sample.target[rows].clip(0)) / share.sum())

    def centred(x: Floats) -> Floats:
        return (x - (x @ root**2)[:, None]) * root

    m = centred(np.hstack(list(terms_of(fit.model, sample, rows).map(fit.linear.under_each_arm))))
    covariance = m @ m.T / (outside.rows or np.inf)
    if {c.label for c in study.columns} <= {study.columns[at].label for at in outside.named}:
        return covariance
    variables = Variables.of(study, rows, most=MOST_LEVELS)
    is_named = [term.covariate in outside.named for term in variables.encoding.terms]
    z = centred(variables.on(study)(rows)[is_named])
    rest = m - np.linalg.lstsq(z @ z.T, z @ m.T)[0].T @ z
    return covariance + rest @ rest.T / outside.support
