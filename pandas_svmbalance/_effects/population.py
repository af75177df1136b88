"""The population that an estimand names, as a share for each kept row."""

import numpy as np

from .._balance import MISSING, Balance
from .._study import Array, Study
from .variables import MOST_LEVELS


def shares(study: Study) -> Array:
    """The rows of the arm that the estimand names, or else all rows, by their weights."""
    weights = np.ones(len(study)) if study.weights is None else study.weights
    if study.design.target is not None:
        weights = weights * (study.treatment == study.design.target)
    return weights / (weights.sum() or 1.0)


def calibrate(study: Study, share: Array, before: Balance) -> Array:
    """Move the shares as little as will give the covariate means of the sample before matching.

    A tolerance lets the kept rows drift from that sample, which would change an effect that varies.
    """
    gaps = []
    for term, mean in zip(before.terms, before.overall_mean, strict=True):
        column = study.covariates[term.covariate]
        if term.level is None:
            values = np.where(column.missing, mean, column.values)
        elif len(column.levels) <= MOST_LEVELS:
            values = column.missing if term.level == MISSING else column.values == term.level
        else:
            continue
        if values.min() < values.max():
            gaps.append((values - mean) / values.std())
    if not gaps:
        return share
    z = np.array(gaps)
    drift = z @ share
    z -= drift[:, None]
    # The ridge matters only with nearly as many covariates as rows.
    covariance = (z * share) @ z.T + max((len(z) / len(share)) ** 3, 1e-10) * np.eye(len(z))
    return share * (1 - np.linalg.solve(covariance, drift) @ z)


def spread(share: Array, before: Balance) -> float:
    """How much less the make-up of the whole sample varies than that of so few rows."""
    return float(np.sqrt(min(1 / (share @ share) / before.size.sum(axis=1).max(), 1.0)))
