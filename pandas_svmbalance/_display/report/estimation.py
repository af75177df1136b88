"""How the effects were estimated, in words for the methods paragraph."""

from collections.abc import Iterator
from typing import Any

from ..._core.design import Design
from ..._effects.survival.censoring import FALSE_ALARMS
from ..summary import Summary
from . import outcome_model

Options = dict[str, Any]  # those of `effect`

_ADJUSTMENTS = {
    "none": "Effects were plain comparisons of the kept rows, with robust standard errors.",
    "linear": (
        "Effects were estimated by least squares, with every covariate and its product with the "
        "treatment, and robust standard errors."
    ),
    "kernel": (
        "Effects were estimated by regression standardisation, with a kernel ridge regression and "
        "robust standard errors."
    ),
}
_GAPS = {
    "either": (
        "Intervals cover both readings of the missing covariate values: as unknown when the "
        "treatment was chosen, and as lost at random since."
    ),
    "as_level": "Missing covariate values were taken as unknown when the treatment was chosen.",
    "at_random": "Missing covariate values were taken as lost at random, and corrected for.",
}


def _word(options: Options, name: str, default: str) -> str:
    given = options.get(name, default)
    return given.strip().lower() if isinstance(given, str) else type(given).__name__


def _has_default_model(options: Options) -> bool:
    is_cox = _word(options, "measure", "") == "hazard_ratio"
    return _word(options, "adjust", "auto") == "auto" and not is_cox


def references(design: Design, options: Options) -> tuple[str, ...]:
    return outcome_model.references(design) * _has_default_model(options)


def sentences(summary: Summary, options: Options) -> Iterator[str]:
    design, adjust = summary.design, _word(options, "adjust", "auto")
    is_timed, is_sample = (
        options.get("time") is not None,
        _word(options, "inference", "") == "sample",
    )
    if is_timed:
        yield from _follow_up(_word(options, "measure", ""), adjust)
    if _has_default_model(options):
        yield outcome_model.outcome_model(
            design, is_timed=is_timed, is_sample=is_sample, has_rare=summary.rare > 0
        )
    elif _word(options, "measure", "") != "hazard_ratio":
        yield _ADJUSTMENTS.get(adjust, f"Effects were adjusted with {adjust}, cross-fitted.")
    if (cluster := options.get("cluster", design.unit)) is not None:
        yield f"Standard errors were clustered on {getattr(cluster, 'name', cluster)}."
    if is_sample:
        yield "Intervals are for the effect in these very rows, and not in a larger population."
    if design.exact and design.kind.weights_strata:
        yield "Each stratum was weighted to its share of that population."
    if len(summary.unmatched):
        yield (
            "Intervals cover both readings of any step in the outcome of the rows without "
            "counterparts: as the treatment's, and as the baseline's."
        )
    if summary.gaps:
        yield _GAPS[_word(options, "missing", "either")]


def _follow_up(measure: str, adjust: str) -> Iterator[str]:
    if measure == "rate_ratio":
        yield "Each arm's rate was its events over its time at risk, linearised for each row."
        return
    if measure == "hazard_ratio":
        yield (
            "Hazard ratios came from a Cox model with the treatment alone, Efron's treatment of "
            "ties and robust standard errors, in which any competing events were censored."
        )
    else:
        yield (
            "Risks and restricted means came from the Aalen-Johansen estimator in each arm, which "
            "is Kaplan and Meier's if no events compete. Each row's outcome was its "
            "pseudo-observation, from the infinitesimal jackknife."
        )
    if adjust != "none":
        how = "We estimated"
        if measure == "hazard_ratio":
            how = "Each arm's hazard was rescaled to that from estimating"
        yield (
            f"{how} each arm's curve within strata of a ridge Cox model's score for being "
            f"censored, where that model had p < {FALSE_ALARMS:g}."
        )
