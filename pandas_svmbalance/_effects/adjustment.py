"""Choose the outcome model that `adjust` names, and refuse rows that are too few for it."""

import numpy as np

from .._core.errors import NotEstimableError
from .._core.types import Adjust
from .crossfit import cross_fitted
from .fit import Fit
from .flexible import flexible
from .model import linear, unadjusted
from .rare.fit import RareFit, less_rare_effects
from .sample import Sample


def fit_sample(sample: Sample, adjust: Adjust) -> Fit:
    _check_sizes(sample)
    if not isinstance(adjust, str):
        return RareFit.upon(Fit(sample, cross_fitted(sample, adjust)))
    if adjust == "none":
        return Fit(sample, unadjusted(sample))
    if adjust == "linear":
        _check_room(fit := Fit(sample, linear(sample)))
        return fit
    model = flexible(less_rare_effects(sample), kernel=adjust == "kernel")
    return RareFit.upon(Fit(sample.flattened(model.power), model))


def _check_sizes(sample: Sample) -> None:
    design, clusters = sample.study.design, sample.clusters
    for at, name in enumerate([f"arm {arm!r}" for arm in design.arms] or ["the sample"]):
        if (count := sample.totals.seen[at]) < 2:
            raise NotEstimableError(f"{name} has {count} row(s) with an outcome, and needs two.")
        if (
            clusters is not None
            and np.ptp(clusters[sample.seen & (sample.study.groups == at)]) == 0
        ):
            raise NotEstimableError(
                f"{name} lies in one cluster, whose luck cannot be told from an effect. "
                "Name smaller units in cluster=."
            )
    if sample.outcomes.low == sample.outcomes.high:
        raise NotEstimableError("the outcome has the same value in every row.")


def _check_room(fit: Fit) -> None:
    """Refuse a regression that fits an arm exactly, and so leaves no noise to measure."""
    sample, variables = fit.sample, fit.model.variables
    room = fit.spare
    if variables is not None:
        for arm in range(len(sample.study.design.arms)):
            if sample.totals.seen[arm] <= variables.count + 1:  # so few are all held
                rows = np.flatnonzero(sample.seen & (sample.study.treatment == arm))
                z = variables.on(sample.study)(rows)
                rank = np.linalg.matrix_rank(z - z.mean(axis=1, keepdims=True), tol=1e-8)
                room = min(room, len(rows) - 1 - rank)
    if room < 0.5:
        raise NotEstimableError(
            'there are too few rows for adjust="linear" to fit a slope for every covariate. '
            'Use adjust="auto".'
        )


def second_opinion(sample: Sample, adjust: Adjust) -> Fit | None:
    """The default model's fit, for a flexible model that cannot see its own bias.

    The default's search, and its allowance for weaker terms, follow a rough outcome much better.
    """
    return None if adjust in ("auto", "none", "linear") else fit_sample(sample, "auto")
