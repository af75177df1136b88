"""The population that an estimand names, as a share for each kept row."""

import numpy as np

from .._balance import MISSING, Balance
from .._study import Array, Study
from .variables import MOST_LEVELS

_MOST_TILT = 0.25


def shares(study: Study) -> Array:
    """The rows of the arm that the estimand names, or else all rows, by their weights."""
    weights = np.ones(len(study)) if study.weights is None else study.weights
    if study.design.target is not None:
        weights = weights * (study.treatment == study.design.target)
    return weights / (weights.sum() or 1.0)


def stratum_weights(study: Study, share: Array, seen: Array) -> Array | None:
    """The factor on each row's weight that gives every arm the target's shares of the strata."""
    if not study.exact or study.design.is_dose:
        return None
    strata, arms = study.strata, len(study.design.arms)
    cells = strata * arms + study.treatment
    weights = seen * (1.0 if study.weights is None else study.weights)
    mass = np.bincount(cells, weights, (strata.max() + 1) * arms).reshape(-1, arms)
    wanted = np.bincount(strata, share)[:, None] * (mass > 0)
    wanted *= mass.sum(axis=0) / np.maximum(wanted.sum(axis=0), 1e-300)
    # In a subgroup, a stratum may have none of the target's rows. Its others stay as they are.
    return np.divide(wanted, mass, out=np.ones(mass.shape), where=wanted > 0).ravel()[cells]


def with_strata(study: Study, share: Array, wanted: Array) -> Array:
    """Rescale the shares so that each stratum has its `wanted` total."""
    strata = study.strata
    return share * (wanted / np.bincount(strata, share))[strata]


def calibrate(study: Study, share: Array, before: Balance) -> Array:
    """Move the shares as little as will give the means and spreads of the sample before matching.

    The kept rows may drift from that sample within the tolerance, and lose some of its tails.
    Either would change an effect that varies.
    """
    means, squares = [], []
    for at, (term, mean) in enumerate(zip(before.terms, before.overall_mean, strict=True)):
        column = study.columns[term.covariate]
        if term.level is None:
            gap = np.where(column.missing, 0.0, column.values - mean)
        elif len(column.levels) <= MOST_LEVELS:
            gap = (column.missing if term.level == MISSING else column.values == term.level) - mean
        else:
            continue
        if gap.min() == gap.max():
            continue
        means.append(gap / (unit := gap.std()))
        if not term.binary:
            within = before.variance[at] * (1 - 1 / np.maximum(before.size[at], 1))
            variance = np.nansum(before.mass[at] * (within + (before.mean[at] - mean) ** 2))
            squares.append(means[-1] ** 2 - variance / unit**2)
    # Spreads are given up where they would need wild shares, as when an outlier was dropped.
    for gaps in (means + squares, means) if means else ():
        change = _tilt(np.array(gaps), share)
        if share @ change**2 < _MOST_TILT or len(gaps) == len(means):
            return share * (1 + change)
    return share


def _tilt(gaps: Array, share: Array) -> Array:
    """The smallest relative change of the shares that brings each row of `gaps` to mean zero."""
    drift = gaps @ share
    gaps -= drift[:, None]
    # The ridge matters only with nearly as many covariates as rows.
    ridge = max((len(gaps) / len(share)) ** 3, 1e-10) * np.eye(len(gaps))
    return -np.linalg.solve((gaps * share) @ gaps.T + ridge, drift) @ gaps


def spread(share: Array, before: Balance) -> float:
    """How much less the make-up of the whole sample varies than that of so few rows."""
    return float(np.sqrt(min(1 / (share @ share) / before.size.sum(axis=1).max(), 1.0)))
