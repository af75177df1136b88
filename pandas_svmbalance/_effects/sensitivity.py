"""How strong a hidden confounder would have to be."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from .._recall import Match
from .._study import Array
from .allowance import Readings, widened
from .analysis import Analysis, naming
from .contrasts import NotEstimableError, compare, fit_sample
from .fit import Fit
from .inputs import is_binary, outcome_labels, read_adjust, read_level, read_outcome

_SD_TO_LOG_RISK = 0.91  # VanderWeele & Ding's conversion of a standardised difference


def e_values(ratio: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """The E-values of a risk ratio and of the end of its interval that is nearer to one."""
    ratios = np.array([ratio, np.clip(1.0, low, high)])
    ratios = np.maximum(ratios, 1 / ratios)
    point, interval = ratios + np.sqrt(ratios) * np.sqrt(ratios - 1)
    return point, interval


def robustness_values(f: Array, margin: Array) -> tuple[Array, Array]:
    """Cinelli & Hazlett's robustness values, from the treatment's partial Cohen's f.

    The first removes the estimate, and the second its significance. `margin` is the interval's
    half-width on the scale of `f`.
    """

    def share(f: Array) -> Array:
        return 2 * f / (np.sqrt(f**2 + 4) + f)

    interval = share(np.maximum(f - margin, 0))
    # Past this point the worst confounder explains less of the outcome than of the treatment.
    extreme = (f * margin > 1) & (f > margin)
    return share(f), np.where(extreme, (f**2 - margin**2) / (1 + f**2), interval)


def sensitivity(
    match: Match,
    outcome: Any,
    *,
    adjust: Any = "auto",
    cluster: Hashable | None = None,
    reference: Any = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """A row for each outcome and contrast: the effect as a difference, and its robustness."""
    adjust, level = read_adjust(adjust), read_level(level)
    analysis, parts = Analysis(match, cluster, reference), []
    for label in outcome_labels(match.frame, outcome):
        column = read_outcome(match.frame, match.study, label)
        with naming(label):
            fit = fit_sample(analysis.sample(column), adjust)
            readings = Readings.of(fit, match.record.unmatched, adjust)
            columns = _columns(fit, readings, analysis.reference, level)
        parts.append(((label,), columns | {"estimand": match.record.estimand}))
    return analysis.table(parts)


def _columns(fit: Fit, readings: Readings | None, reference: int, level: float) -> dict[str, Any]:
    found = widened(compare(fit, "difference", reference), readings, "difference", reference)
    columns = found.columns(level)
    ratios = _risk_ratios(fit, readings, columns, reference, level)
    scale = found.errors.bias_scale
    f = np.abs(found.value) / scale
    # The confounder costs the residuals one degree of freedom.
    reach = np.where(
        found.value > 0, found.value - columns["ci_low"], columns["ci_high"] - found.value
    )
    margin = reach / scale * np.sqrt(1 + 1 / max(fit.spare - 1, 1))
    names = "e_value", "e_value_ci", "robustness_value", "robustness_value_ci"
    values = *e_values(*ratios), *robustness_values(f, margin)
    columns |= dict(zip(names, values, strict=True))
    return columns | {"partial_r2": f**2 / (1 + f**2), "risk_ratio": ratios[0]}


def _risk_ratios(
    fit: Fit, readings: Readings | None, effect: dict[str, Array], reference: int, level: float
) -> Array:
    """The risk ratio and its interval: measured for a yes/no outcome, or else approximated."""
    sample, ends = fit.sample, ("estimate", "ci_low", "ci_high")
    if is_binary(sample.outcome) and not sample.study.design.is_dose:
        try:
            found = widened(compare(fit, "ratio", reference), readings, "ratio", reference)
            ratio = found.columns(level)
        except NotEstimableError:
            raise NotEstimableError(
                "an E-value needs a risk ratio, and one arm has no events or nearly none."
            ) from None
        return np.array([ratio[end] for end in ends])

    def deviation(values: Array) -> float:
        return float(np.sqrt(np.cov(values[sample.seen], aweights=sample.weights[sample.seen])))

    step = deviation(sample.study.treatment) if sample.study.design.is_dose else 1.0
    standardised = np.array([effect[end] for end in ends]) * step / deviation(sample.outcome)
    return np.exp(np.clip(_SD_TO_LOG_RISK * standardised, -300, 300))
