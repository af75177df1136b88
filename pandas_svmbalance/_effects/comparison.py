"""Effects from a fitted model: each arm against a reference arm, or the average slope of a dose.

link(means[arm]) - link(means[reference]),    with errors by the delta method
slope = cov(dose, curve(dose)) / var(dose)
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np

from .._core.errors import NotEstimableError
from .._core.types import Adjust, Arm, Floats, Mask, Measure, Values
from . import counts
from .adjustment import fit_sample
from .counterparts import Bounds
from .counts import Events
from .estimates import LINKS, Ends, Estimates
from .fit import Fit
from .line import DoseLine
from .missing import Combination, Correction
from .sample import Sample
from .variance import Errors, robust_errors


@dataclass(frozen=True)
class ArmComparison:
    arms: tuple[Arm, ...]
    reference: int

    has_ratios = True

    @property
    def others(self) -> list[int]:
        return [at for at in range(len(self.arms)) if at != self.reference]

    @property
    def names(self) -> list[str]:
        return [f"{self.arms[at]} vs {self.arms[self.reference]}" for at in self.others]

    def measure_name(self, measure: Measure) -> str:
        return measure

    def by_arm(self, name: str, values: Values) -> dict[str, Values]:
        """Columns for the two arms of each contrast, from a value for each group."""
        control = values[[self.reference] * len(self.others)]
        return {f"{name}_treated": values[self.others], f"{name}_control": control}

    def step(self, sample: Sample) -> float:
        """The change of treatment that a standardised effect is for."""
        return 1.0

    def fit(self, sample: Sample, adjust: Adjust) -> Fit:
        return fit_sample(sample, adjust)

    def estimate(
        self,
        fit: Fit,
        measure: Measure,
        correction: Correction | None = None,
        *,
        keep: bool = False,
    ) -> Estimates:
        link, psi, arms = LINKS[measure], fit.model.exposure.table, np.arange(len(self.arms))
        pairs, each = (
            np.array([self.others, [self.reference] * len(self.others)]),
            np.eye(len(arms)),
        )
        signs = each[:, pairs[0]] - each[:, pairs[1]]

        def errors_of(weights: Floats, keep: bool = False) -> Errors:
            errors = robust_errors(fit, psi @ weights, keep=keep)
            means = Combination.of(fit.sample.study.design.kind, arms, weights)
            return correction.added_to(errors, means) if correction else errors

        means, events = _means(fit, arms, each, correction), Events.of(fit.sample)
        if not link.is_ratio:
            found = Estimates(_means(fit, arms, signs, correction), errors_of(signs, keep))
        else:
            events = events if events and events.floor == 0 else None
            means = _for_ratio(fit, means, measure, (arms != self.reference) & bool(events))
            errors = errors_of(signs * link.slope(np.where(means > 0, means, 0.5))[:, None], keep)
            # The log of no events is given the variance of that of half an event.
            errors = replace(errors, variance=errors.variance + 2 * (means[pairs[0]] == 0))
            with np.errstate(divide="ignore"):
                found = Estimates(np.subtract(*link.function(means)[pairs]), errors, logged=True)
        found = replace(found, means=means)
        if events is None:
            return found
        return counts.for_arms(
            found, events, means, errors_of(np.hstack([each, signs])), pairs, link
        )

    def distances(self, value: Floats, measure: Measure, bounds: Bounds) -> Ends:
        """How far under and over these estimates the means within the bounds would put them."""
        link, limits = LINKS[measure], [bounds.low, bounds.high]
        ends = link.function(np.clip(limits, link.low + 1e-300, link.high - 1e-16))
        low, high = ends[:, self.others] - ends[::-1, [self.reference]]
        return np.maximum(value - low, 0), np.where(
            np.isfinite(value), np.maximum(high - value, 0), 0.0
        )


@dataclass(frozen=True)
class DoseSlope:
    # Whether the rows' doses are a draw from a population's, and so add to the error.
    doses_drawn: bool = field(default=True, kw_only=True)

    has_ratios = False
    names: ClassVar[list[str]] = []

    def measure_name(self, measure: Measure) -> str:
        return measure if measure == "hazard_ratio" else "slope"

    def by_arm(self, name: str, values: Values) -> dict[str, Values]:
        return {name: values}

    def step(self, sample: Sample) -> float:
        return sample.deviation(sample.study.treatment)

    def fit(self, sample: Sample, adjust: Adjust) -> Fit:
        dose = sample.totals.treatment
        if dose.size < 5 or dose.low == dose.high:
            raise NotEstimableError(
                f"{dose.size} row(s) have an outcome, and a slope needs five or more, "
                "with doses that differ."
            )
        return fit_sample(sample, adjust)

    def estimate(
        self,
        fit: Fit,
        measure: Measure,
        correction: Correction | None = None,
        *,
        keep: bool = False,
    ) -> Estimates:
        """The slope of the straight line nearest to the curve, over the kept rows' doses."""
        line = DoseLine.of(fit)
        slope = fit.means(line.contrast)
        # Where the curve bends, the line also depends on which doses were drawn.
        extra = line.departures if self.doses_drawn else None
        errors = robust_errors(fit, line.contrast, extra=extra, keep=keep)
        if correction:
            slope = slope + correction.shifts(line.step)
            errors = correction.added_to(errors, line.step)
        return counts.for_dose(Estimates(slope, errors), fit.sample)


class Baseline(NamedTuple):
    """The mean outcome without exposure, from other rows."""

    mean: float = 0.0
    shared: Floats | None = None  # each matched row's part in its error
    variance: float = 0.0  # of the rest of that error
    df: float = np.inf
    # How far under and over the mean other readings of those rows would put it.
    below: float = 0.0
    above: float = 0.0


@dataclass(frozen=True)
class DoseCurve(DoseSlope):
    """The mean outcome at each of some doses, less that at a `reference` dose and a `baseline`."""

    doses: Floats
    reference: Floats  # one dose, or none
    baseline: Baseline

    def estimate(
        self,
        fit: Fit,
        measure: Measure,
        correction: Correction | None = None,
        *,
        keep: bool = False,
    ) -> Estimates:
        doses, base = np.append(self.doses, self.reference), self.baseline
        weights = np.vstack(
            [np.eye(len(self.doses)), -np.ones((len(self.reference), len(self.doses)))]
        )
        weights *= ~np.isin(self.doses, self.reference)
        psi = fit.model.exposure(doses) @ weights
        value = _means(fit, doses, weights, correction) - base.mean
        shared = base.shared
        extra = None if shared is None else lambda terms: -shared[terms.rows]
        errors = robust_errors(fit, psi, extra=extra)
        if correction:
            means = Combination.of(fit.sample.study.design.kind, doses, weights)
            errors = correction.added_to(errors, means)
        if base.variance:
            total = errors.variance + base.variance
            df = total**2 / (errors.variance**2 / errors.df + base.variance**2 / base.df)
            errors = replace(errors, variance=total, df=df)
        found = counts.for_dose(Estimates(value, errors), fit.sample)
        return found.widened("other readings of the reference rows", base.above, base.below)


Comparison = ArmComparison | DoseSlope


def _means(fit: Fit, treatments: Values, weights: Floats, correction: Correction | None) -> Floats:
    """For each column of `weights`, that sum of the target's means under these treatments."""
    psi = fit.model.exposure(treatments)
    shifts: Floats = np.zeros(len(treatments))
    if correction:
        kind = fit.sample.study.design.kind
        shifts = correction.shifts(Combination.of(kind, treatments, np.eye(len(treatments))))
    if fit.limits:
        return np.clip(fit.means(psi) + shifts, *fit.limits) @ weights
    # A difference of two large means would lose digits that their contrast keeps.
    return fit.means(psi @ weights) + shifts @ weights


def _for_ratio(fit: Fit, adjusted: Floats, measure: Measure, may_be_zero: Mask) -> Floats:
    """The means of which to take a ratio. An arm with no events has none, whatever a model says."""
    link, sample, plain = LINKS[measure], fit.sample, fit.plain_means
    if sample.tally is None and sample.totals.is_coded_one_two:
        raise NotEstimableError(
            "the outcome is coded 1 and 2, and a ratio of codes is no ratio of risks. Say which "
            "is the event, as with frame[label] == 2, and keep NaN where it is not known."
        )
    if link.high == 1 and sample.tally is None and not sample.totals.is_binary:
        raise NotEstimableError(
            'an odds ratio needs a yes/no or 0/1 outcome. Use measure="ratio" or "difference".'
        )
    needed = "means between 0 and 1" if link.high == 1 else "positive means"
    adjusted = np.where(plain == 0, 0.0, adjusted)
    for kind, means, remedy in (("", plain, ""), ("adjusted ", adjusted, ' or adjust="none"')):
        is_bad = ((means <= link.low) & ~(may_be_zero & (plain == 0))) | (means >= link.high)
        if len(bad := np.flatnonzero(is_bad)):
            raise NotEstimableError(
                f"the {kind}mean in arm {sample.study.design.arms[bad[0]]!r} is "
                f"{means[bad[0]]:.3g}, and measure={measure!r} needs {needed}. "
                f'Use measure="difference"{remedy}.'
            )
    return adjusted
