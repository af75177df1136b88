"""The uniform quantile plot of the covariates' p-values."""

import numpy as np
from matplotlib.axes import Axes
from scipy import special

from ..._balance.dependence import regression_p_values
from ..._balance.statistics import Balance
from ..._core.types import Floats
from ..._record.recall import Match
from . import canvas


def pvalues(match: Match, ax: canvas.Place) -> Axes:
    if (dose := match.record.dose) is None:
        found, source = map(_equal_means, (match.record.before, match.after)), "equal means"
    else:
        after = regression_p_values(match.study, match.parts, match.after)
        found, source = map(np.asarray, (dose.p_values, after)), "dose on covariates"

    ax = canvas.axes(ax, 4.8)
    lines = []
    for values, name, look in zip(
        found, ("Before", "After"), (canvas.BEFORE, canvas.AFTER), strict=True
    ):
        ordered = np.sort(values.astype(float))
        ordered = ordered[~np.isnan(ordered)]
        uniform = np.arange(1, len(ordered) + 1) / (len(ordered) + 1)
        lines += ax.plot(uniform, ordered, label=name, markersize=5, **look)
    lines += ax.plot([0, 1], [0, 1], label="Randomised experiment", **canvas.GUIDE)
    ax.set(xlim=(0, 1), ylim=(-0.03, 1.03))
    canvas.legend(ax, [(line, str(line.get_label())) for line in lines])
    return canvas.finish(ax, "Uniform quantile", f"p-value ({source})")


def _equal_means(balance: Balance) -> Floats:
    """Each term's one-way F test, on effective sizes. NaN where there is nothing to test."""
    size, mean = balance.size, np.nan_to_num(balance.mean)
    bessel = np.array([not term.binary for term in balance.terms])[:, None]
    within = (np.nan_to_num(balance.variance) * (size - bessel)).sum(axis=1)
    total, arms = size.sum(axis=1), (size > 0).sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Taking out one arm's mean leaves a constant with no spread at all.
        mean -= mean[np.arange(len(mean)), size.argmax(axis=1), None]
        mean -= ((size * mean).sum(axis=1) / total)[:, None]
        ratio = (size * mean**2).sum(axis=1) / (arms - 1) / (within / (total - arms))
        return special.fdtrc(arms - 1, total - arms, ratio)
