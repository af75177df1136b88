"""Each measure of follow-up as one number for each row, whose mean in an arm is that measure.

    risk, restricted mean    the estimate, plus the row's influence on it
    rate                     rate + (events - rate * time) / mean time
    log hazard               beta . treatment + (events - those expected) / mean events

These are pseudo-observations (Andersen, Klein and Rosthoj, 2003), from the infinitesimal
jackknife. As outcomes they get the same adjustment, errors and allowances as any other.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..._core.errors import NotEstimableError
from ..._core.follow_up import EVENT
from ..._core.types import Adjust, Floats, Measure, Missing
from ..comparison import ArmComparison, Comparison
from ..counts import ENOUGH, FEW_EVENTS
from ..estimates import LINKS, Estimates
from ..estimator import Estimator, WholeTable
from ..fit import Fit
from ..sample import Sample, Tally
from .censoring import Censoring
from .cox import Cox

_SMALL_SAMPLE = "few rows or clusters"
_COMMON = 0.15  # the risk from which a hazard ratio is no longer near the risk ratio


class _Timed(Estimator):
    """Unadjusted, its standard errors are the plain sandwich that other survival software gives."""

    @cached_property
    def _plain_fit(self) -> Fit:
        return Fit(replace(self.fit.sample, corrects_leverage=False), self.fit.model)

    def _plain_variance(self, measure: Measure, *, with_gaps: bool = True) -> Floats:
        chosen = self.correction if self.missing == "at_random" and with_gaps else None
        return self.comparison.estimate(self._plain_fit, measure, chosen).errors.variance

    def _of_means(self, measure: Measure, keep: bool) -> Estimates:
        if LINKS[measure].is_ratio:
            _check_events(self.fit.sample)
        found = super().estimate(measure, keep=keep)
        if self.adjust != "none":
            return found
        return found.with_variance(_SMALL_SAMPLE, self._plain_variance(measure))


def _check_events(sample: Sample) -> None:
    assert sample.tally is not None
    design, events = sample.study.design, np.bincount(sample.study.groups, sample.tally.events)
    if not events.all():
        whom = f"arm {design.arms[events.argmin()]!r}" if design.arms else "the sample"
        raise NotEstimableError(
            f'{whom} has no event in that time, so there is no ratio. Use measure="difference" '
            "with at=."
        )


class ByHorizon(_Timed):
    """The risk of the event by a horizon or, if `is_time`, the mean time until then without it."""

    def __init__(
        self,
        comparison: Comparison,
        censoring: Censoring,
        whole: WholeTable,
        adjust: Adjust,
        missing: Missing,
        horizon: float,
        is_time: bool,
    ) -> None:
        sample, (time, status) = censoring.sample, censoring.follow_up
        values = np.full(len(time), np.nan)
        events = (status == EVENT) & (time <= horizon)
        for arm in range(len(censoring.arms)):
            check_reach(censoring, arm, horizon)
            for rows in censoring.strata(arm, horizon):
                curve = censoring.incidence(rows)
                worth = (curve.times <= horizon) * (horizon - curve.times if is_time else 1.0)
                values[rows] = curve.pseudo_values(worth)
        if not events.any():
            raise NotEstimableError(f"no row has the event by {horizon:g}. Give a later at=.")
        tally = Tally(events * 1.0, horizon if is_time else 1.0)
        sample = replace(sample, outcome=horizon - values if is_time else values, tally=tally)
        super().__init__(comparison, sample, whole, adjust, missing)
        self.is_time = is_time

    def estimate(
        self, measure: Measure, comparison: Comparison | None = None, *, keep: bool = False
    ) -> Estimates:
        return self._of_means("difference" if self.is_time else measure, keep)

    def risk_ratios(self, measure: Measure, level: float) -> Floats | None:
        if self.is_time or not self.comparison.has_ratios:
            return None
        return self.estimate("ratio").bounds(level)


def check_reach(censoring: Censoring, arm: int, horizon: float) -> None:
    design, rows = censoring.sample.study.design, censoring.arms[arm]
    whom = f"arm {design.arms[arm]!r}" if design.arms else "the sample"
    if len(rows) < 2:
        raise NotEstimableError(f"{whom} has {len(rows)} row(s) with a status, and needs two.")
    last = censoring.follow_up.time.max()
    if horizon > (reach := min(censoring.follow_up.take(rows).reach, last)):
        raise NotEstimableError(
            f"the horizon at={horizon:g} is past the follow-up of {whom}, which ends at "
            f"{reach:g}. Give an earlier one, in the units of time=."
        )


class Rates(_Timed):
    """Events for each unit of time at risk."""

    def __init__(
        self,
        comparison: Comparison,
        sample: Sample,
        whole: WholeTable,
        adjust: Adjust,
        missing: Missing,
    ) -> None:
        assert sample.time is not None
        arm, weights, events = sample.study.groups, sample.weights, np.nan_to_num(sample.outcome)
        counts, times, rows = (np.bincount(arm, weights * x) for x in (events, sample.time, 1.0))
        if not times.all():
            raise NotEstimableError("an arm has no time at risk. Check time=.")
        rate = (counts / times)[arm]
        values = rate + (sample.outcome - rate * sample.time) * (rows / times)[arm]
        sample = replace(sample, outcome=values, tally=Tally(events, np.inf))
        _check_events(sample)
        super().__init__(comparison, sample, whole, adjust, missing)

    def estimate(
        self, measure: Measure, comparison: Comparison | None = None, *, keep: bool = False
    ) -> Estimates:
        return self._of_means("difference" if measure == "difference" else "ratio", keep)

    def risk_ratios(self, measure: Measure, level: float) -> Floats | None:
        return self.estimate("ratio").bounds(level)


class Hazards(_Timed):
    """Cox's model with the treatment alone. Any competing events are censored."""

    def __init__(
        self,
        comparison: Comparison,
        censoring: Censoring,
        whole: WholeTable,
        missing: Missing,
        horizon: float | None,
    ) -> None:
        sample, study = censoring.sample, censoring.sample.study
        for at in range(len(censoring.arms)):
            check_reach(censoring, at, horizon or 0.0)
        self.censoring, self.horizon = censoring, np.inf if horizon is None else horizon
        time, status = censoring.follow_up.until(self.horizon)
        events, rows = (status == EVENT) * 1.0, np.flatnonzero(sample.seen)
        _check_events(sample := replace(sample, tally=Tally(events, None)))
        x = study.design.kind.regressors(study.treatment)[:, rows]
        scale, weights = x.std(axis=1), sample.weights[rows]
        cox = Cox(x / scale[:, None], time[rows], status[rows] == EVENT, weights)
        if not cox.converged:
            raise NotEstimableError(
                "the arms' events do not overlap in time, so the hazard ratio is infinite. Use "
                'measure="difference" with at=.'
            )
        # Each contrast as a sum of the coefficients.
        signs = np.eye(1)
        if isinstance(comparison, ArmComparison):
            each = np.eye(len(x) + 1)[:, 1:]
            signs = each[comparison.others] - each[comparison.reference]
        scores = signs / scale @ cox.influences
        if sample.clusters is not None:
            scores = np.array([np.bincount(sample.clusters[rows], own) for own in scores])
        self._variance = (scores**2).sum(axis=1)

        arm, residuals, values = study.groups[rows], cox.residuals, np.full(len(time), np.nan)
        mass, total, left = (np.bincount(arm, weights * v) for v in (1.0, events[rows], residuals))
        values[rows] = cox.beta / scale @ x + (residuals - (left / mass)[arm]) * (mass / total)[arm]
        super().__init__(comparison, replace(sample, outcome=values), whole, "none", missing)
        self._log_ratios = signs / scale @ cox.beta
        if isinstance(comparison, ArmComparison) and censoring.depends:
            shifts = np.array([self._shift(at) for at in range(len(comparison.arms))])
            self._log_ratios += shifts[comparison.others] - shifts[comparison.reference]
        self._events = total**2 / np.bincount(arm, weights**2 * events[rows])  # effective ones

    def estimate(
        self, measure: Measure, comparison: Comparison | None = None, *, keep: bool = False
    ) -> Estimates:
        """The ratio, or for the measure "difference" its logarithm."""
        found = Estimator.estimate(self, "difference", keep=keep)
        line = self.comparison.estimate(self.fit, "difference").value
        plain = self._plain_variance("difference")
        # Cox's own variance stands in for all of that but a correction's.
        variance = self._variance + plain - self._plain_variance("difference", with_gaps=False)
        corrected = replace(found.errors, variance=found.errors.variance * variance / plain)
        found = replace(found, value=found.value + self._log_ratios - line, errors=corrected)
        found = replace(found, logged=measure != "difference", means=None)
        if isinstance(compared := self.comparison, ArmComparison):
            found = self._for_few_events(found, compared)
        return found.with_variance(_SMALL_SAMPLE, variance)

    def _for_few_events(self, found: Estimates, compared: ArmComparison) -> Estimates:
        """A few events show little of their own noise, so the error is at least the model's."""
        own, base = self._events[compared.others], self._events[compared.reference]
        more = np.sqrt(1 / own + 1 / base) - np.sqrt(found.errors.variance)
        return found.with_more_error(FEW_EVENTS, more * (np.minimum(own, base) < ENOUGH))

    def _shift(self, arm: int) -> float:
        """The change in an arm's log hazard once its censoring is allowed for."""
        plain = self.censoring.incidence(self.censoring.arms[arm])
        hazard = self.censoring.hazards(arm, plain)[0]
        at_risk = plain.at_risk * (plain.times <= self.horizon)
        return float(np.log((at_risk @ hazard) / (at_risk @ plain.hazard)))

    def risk_ratios(self, measure: Measure, level: float) -> Floats | None:
        """VanderWeele's (2020) conversion, for an event that is not rare."""
        sample = self.fit.sample
        ratios = self.estimate("hazard_ratio").bounds(level) ** self.comparison.step(sample)
        assert sample.tally is not None
        if np.average(sample.tally.events, weights=sample.weights) < _COMMON:
            return ratios
        return (1 - 0.5 ** np.sqrt(ratios)) / (1 - 0.5 ** np.sqrt(1 / ratios))
