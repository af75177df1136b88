"""Adjust with the caller's regressor, predicting each row from a fit that did not see it.

    mean of an arm = the target's mean prediction + the arm's mean residual

This is cross-fitting (Chernozhukov and others, 2018), with the match in place of weights.
"""

import copy
from dataclasses import replace
from inspect import signature

import numpy as np

from .._core.errors import DataError
from .._core.types import Floats, Indices, Mask, Regressor
from .model import Model, unadjusted
from .sample import Sample
from .variables import MOST_LEVELS, Variables

FOLDS = 5  # each fit then sees four fifths of the rows


def cross_fitted(sample: Sample, regressor: Regressor) -> Model:
    """The unadjusted model, with out-of-fold predictions as its offset."""
    study, order, model = sample.study, sample.order, unadjusted(sample)
    _, centre, scale = sample.scaled
    variables = Variables.of(study, order, most=5 * MOST_LEVELS)
    variables = variables.with_sums(sample.rare_sums, study, order)
    if not variables.count:
        return model
    x, y, seen = variables.on(study)(order).T, sample.outcome[order], sample.seen[order]
    arm, psi = study.groups[order], model.exposure.table
    weights = sample.weights[order]

    fold = _folds(arm, seen, None if sample.clusters is None else sample.clusters[order])
    predicted = np.empty((psi.shape[1], len(y)))
    for held in np.unique(fold):
        test = fold == held
        for at, row in enumerate(predicted):
            train = seen & ~test & (arm == at)
            row[order[test]] = _predict(
                regressor, (x[train], y[train], weights[train]), x[test], study.design.random_state
            )
    return replace(model, offset=np.linalg.pinv(psi.T) @ ((predicted - centre) / scale))


def _folds(arm: Indices, seen: Mask, clusters: Indices | None) -> Indices:
    """Deal rows, or whole clusters, into folds arm by arm."""
    unit = np.arange(len(arm)) if clusters is None else clusters
    _, first, inverse = np.unique(unit, return_index=True, return_inverse=True)
    return np.argsort(np.lexsort((first, arm[first], seen[first])))[inverse] % FOLDS


def _predict(regressor: Regressor, data: tuple[Floats, ...], new: Floats, seed: int) -> Floats:
    (x, y, weights), name = data, type(regressor).__name__
    remedy = 'Use another regressor, or adjust="auto".'
    if not len(y):
        raise DataError(f"There are too few rows or clusters to cross-fit {name}. {remedy}")
    if y.min() == y.max():
        return np.full(len(new), y[0])
    fresh = getattr(regressor, "__sklearn_clone__", lambda: copy.deepcopy(regressor))()
    if hasattr(fresh, "get_params") and hasattr(fresh, "set_params"):
        unseeded = [
            key
            for key, value in fresh.get_params().items()
            if key.endswith("random_state") and value is None
        ]
        fresh.set_params(**dict.fromkeys(unseeded, seed % 2**32))
    is_weighted = np.ptp(weights) > 0 and "sample_weight" in signature(fresh.fit).parameters
    try:
        fresh.fit(x, y, **({"sample_weight": weights} if is_weighted else {}))
        if hasattr(fresh, "predict_proba"):
            predicted = np.asarray(fresh.predict_proba(new)) @ np.unique(y)
        else:
            predicted = np.asarray(fresh.predict(new), dtype=float).reshape(len(new))
    except ValueError as error:
        raise DataError(f"{name} failed on a fold of {len(y):,} rows: {error} {remedy}") from error
    if not np.isfinite(predicted).all():
        raise DataError(f"{name} predicted missing or infinite values. {remedy}")
    return predicted
