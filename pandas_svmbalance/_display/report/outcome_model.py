"""The default outcome model, in words for the report's methods paragraph, and its sources."""

from ..._core.design import Design
from ..._effects.flattening import HALF
from ..._effects.flexible import TUNING_ROWS, TUNING_SHARE
from ..._effects.order import MOST_HELD
from ..._effects.risks import MARGIN
from ..._effects.search import ENTER, MOST_KNOTS, STAY

_MODEL = (
    "Friedman, J. H. (1991). Multivariate adaptive regression splines. Annals of Statistics, "
    "19(1), 1-67.",
    "MacKay, D. J. C. (1992). Bayesian interpolation. Neural Computation, 4(3), 415-447.",
)
_RARE = (
    "Rare indicators entered through their count, a treatment score and, if they explained the "
    "outcome beyond chance, a ridge-penalised effect for each; no prediction was then truncated."
)
_RISKS = (
    "Gruber, S. and van der Laan, M. J. (2010). A targeted maximum likelihood estimator of a "
    "causal effect on a bounded continuous outcome. International Journal of Biostatistics, 6(1), "
    "article 26.",
)
_WEIGHTS = (
    "Shimodaira, H. (2000). Improving predictive inference under covariate shift by weighting the "
    "log-likelihood function. Journal of Statistical Planning and Inference, 90(2), 227-244.",
)


def references(design: Design) -> tuple[str, ...]:
    return _MODEL + _RISKS * bool(design.arms) + _WEIGHTS * design.is_weighting


def outcome_model(design: Design, *, is_timed: bool, is_sample: bool, has_rare: bool) -> str:
    """How `effect` finds its estimates and intervals with the default model."""
    treatment, each, risks = "an intercept for each arm", "arm", _bounded_risks() * (not is_timed)
    if not design.arms:
        treatment, each = "a natural cubic spline in the dose", "dose"
        risks = "The effect is the slope of the straight line nearest to that curve."
    sentences = [
        "Effects were estimated by regression standardisation: an outcome model predicted each "
        f"row's outcome under each {each}, and the predictions were averaged over that population.",
        risks,
        "The model was a ridge regression on adaptive regression splines (Friedman 1991).",
        "Its variables were the standardised covariates, an indicator of each region that had been "
        "found unbalanced, a linear discriminant score for the treatment, and, where it was well "
        "determined, the outcome's own linear prediction.",
        f"It held {treatment}, a line in every variable and, for the most predictive variables, "
        "squares, pairwise products and products with the treatment.",
        f"Forward selection added steps and hinges, at up to {MOST_KNOTS} quantiles of a variable "
        "and in its tails, and products of up to three, with or without the treatment. A term "
        f"entered at a squared t statistic of {ENTER:g} (less for a line, more for a product or on "
        f"noisy rows) and left under {STAY:g}; each was then fitted both with and without the "
        "treatment.",
        "Each kind of term had its own penalty, chosen by marginal likelihood (MacKay 1992). Terms "
        f"and penalties were chosen on at most {TUNING_ROWS:,} rows or {TUNING_SHARE:.0%} of all, "
        f"whichever was more, up to {MOST_HELD:,}, and the model was then fitted to every row.",
        *[_RARE] * has_rare,
        *[_flattened_weights()] * design.is_weighting,
        "Standard errors were heteroskedasticity-robust (HC3), and included "
        + "the variation of the effect between rows and " * (not is_sample)
        + "the expected bias of shrinkage. Intervals used Satterthwaite's "
        "degrees of freedom, and were widened where the terms found suggested weaker ones.",
    ]
    return " ".join(filter(None, sentences))


def _bounded_risks() -> str:
    return (
        f"Predictions of a yes/no outcome with overall risk p were truncated at {MARGIN:g}p and "
        f"1 - {MARGIN:g}(1 - p), and then shifted in log odds until each arm's matched its own "
        "events (Gruber and van der Laan 2010)."
    )


def _flattened_weights() -> str:
    return (
        "In that fit the balancing weights were flattened (Shimodaira 2000), by raising them to "
        f"the power 1 - {HALF:,} / (({HALF:,} + n) max(1, F)), where n is the number of rows and F "
        "the mean squared robust t statistic for adding the products of the weights and the "
        "treatment to the unweighted model."
    )
