"""Effects from a fitted model: arm against arm, or the average slope of a dose."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from .._errors import DataError
from .._study import Array
from .crossfit import cross_fitted
from .fit import Errors, Fit
from .flexible import flexible
from .inputs import is_binary
from .model import linear, unadjusted
from .sample import Sample

MEASURES = ("difference", "ratio", "odds_ratio")


class NotEstimableError(DataError):
    """These rows cannot give this estimate; the message is the cause and the remedy."""


@dataclass(frozen=True)
class Estimates:
    """Estimates on the scale of their intervals, which is the logarithm for a ratio."""

    value: Array
    errors: Errors
    logged: bool = False
    # How far under and over the estimate other readings of the data would put it.
    below: Array | float = 0.0
    above: Array | float = 0.0
    reason: str = ""  # for those readings

    def columns(self, level: float) -> dict[str, Array]:
        error, df = np.sqrt(self.errors.variance), self.errors.df
        reach = special.stdtrit(df, (1 + level) / 2) * error
        least, most = self.value - self.below, self.value + self.above
        ends = np.array([self.value, least - reach, most + reach])
        with np.errstate(over="ignore"):
            estimate, low, high = np.exp(ends) if self.logged else ends
        nearest = np.abs(np.clip(0.0, least, most))
        exact = np.where(nearest == 0, 0.0, np.inf)
        statistic = np.divide(nearest, error, out=exact, where=error > 0)
        return {
            "estimate": estimate,
            "std_error": error,
            "ci_low": low,
            "ci_high": high,
            "p_value": 2 * special.stdtr(df, -statistic),
        }


def fit_sample(sample: Sample, adjust: Any) -> Fit:
    _check_sizes(sample)
    if not isinstance(adjust, str):
        return Fit(sample, cross_fitted(sample, adjust))
    if adjust == "none":
        return Fit(sample, unadjusted(sample))
    if adjust == "linear":
        _check_room(fit := Fit(sample, linear(sample)))
        return fit
    return Fit(sample, flexible(sample, kernel=adjust == "kernel"))


def _check_sizes(sample: Sample) -> None:
    design, seen = sample.study.design, sample.seen
    treatment = sample.study.treatment[seen]
    if design.is_dose:
        if len(treatment) < 5 or treatment.min() == treatment.max():
            raise NotEstimableError(
                f"{len(treatment)} row(s) have an outcome, and a slope needs five or more, "
                "with doses that differ."
            )
        treatment = np.zeros(len(treatment), dtype=np.intp)
    for at, name in enumerate([f"arm {arm!r}" for arm in design.arms] or ["the sample"]):
        members = treatment == at
        if (count := np.count_nonzero(members)) < 2:
            raise NotEstimableError(f"{name} has {count} row(s) with an outcome, and needs two.")
        if sample.clusters is not None and np.ptp(sample.clusters[seen][members]) == 0:
            raise NotEstimableError(
                f"{name} lies in one cluster, whose luck cannot be told from an effect. "
                "Name smaller units in cluster=."
            )
    if np.ptp(sample.outcome[seen]) == 0:
        raise NotEstimableError("the outcome has the same value in every row.")


def _check_room(fit: Fit) -> None:
    """Refuse a regression that fits an arm exactly, and so leaves no noise to measure."""
    sample, variables = fit.sample, fit.model.variables
    room = fit.spare
    if variables is not None and not sample.study.design.is_dose:
        for arm in range(len(sample.study.design.arms)):
            rows = np.flatnonzero(sample.seen & (sample.study.treatment == arm))
            if len(rows) <= variables.count + 1:
                z = variables(rows)
                rank = np.linalg.matrix_rank(z - z.mean(axis=1, keepdims=True), tol=1e-8)
                room = min(room, len(rows) - 1 - rank)
    if room < 0.5:
        raise NotEstimableError(
            'there are too few rows for adjust="linear" to fit a slope for every covariate. '
            'Use adjust="auto".'
        )


def compare(fit: Fit, measure: str, reference: int, *, keep: bool = False) -> Estimates:
    """Each other arm against the reference arm, or the dose's slope."""
    sample = fit.sample
    if sample.study.design.is_dose:
        return _slope(fit, keep)
    arms = np.arange(len(sample.study.design.arms))
    psi = fit.model.exposure(arms)
    others = arms[arms != reference]
    if measure == "difference":
        contrast = psi[:, others] - psi[:, [reference]]
        return Estimates(fit.means(contrast), fit.errors(contrast, keep=keep))
    means = fit.means(psi)
    _check_means(sample, means, measure)
    if measure == "ratio":
        linked, gradient = np.log(means), psi / means
    else:
        linked, gradient = special.logit(means), psi / (means * (1 - means))
    errors = fit.errors(gradient[:, others] - gradient[:, [reference]], keep=keep)
    return Estimates(linked[others] - linked[reference], errors, logged=True)


def _check_means(sample: Sample, adjusted: Array, measure: str) -> None:
    if measure == "odds_ratio" and not is_binary(sample.outcome):
        raise NotEstimableError(
            'an odds ratio needs a yes/no or 0/1 outcome. Use measure="ratio" or "difference".'
        )
    arm, weights = sample.study.treatment, sample.weights
    plain = np.bincount(arm, weights * np.nan_to_num(sample.outcome)) / np.bincount(arm, weights)
    top = 1 if measure == "odds_ratio" else np.inf
    needed = "means between 0 and 1" if measure == "odds_ratio" else "positive means"
    for kind, means, remedy in (("", plain, ""), ("adjusted ", adjusted, ' or adjust="none"')):
        if len(bad := np.flatnonzero((means <= 0) | (means >= top))):
            raise NotEstimableError(
                f"the {kind}mean in arm {sample.study.design.arms[bad[0]]!r} is "
                f"{means[bad[0]]:.3g}, and measure={measure!r} needs {needed}. "
                f'Use measure="difference"{remedy}.'
            )


def _slope(fit: Fit, keep: bool) -> Estimates:
    """The slope of the straight line nearest to the curve, over the kept rows' doses."""
    study = fit.sample.study
    dose = study.treatment - np.average(study.treatment, weights=study.weights)
    pull = dose if study.weights is None else dose * study.weights
    pull = pull / (pull @ dose)
    psi = fit.model.exposure(study.treatment)
    contrast = (psi @ pull)[:, None]
    contrast[0] = 0
    slope, curve = fit.means(contrast), fit.means(psi)
    # Where the curve bends, the line also depends on which doses were drawn.
    bend = curve - np.average(curve, weights=study.weights) - slope * dose
    return Estimates(slope, fit.errors(contrast, extra=pull * bend, keep=keep))
