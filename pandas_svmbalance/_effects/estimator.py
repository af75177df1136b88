"""One outcome's effects, with every allowance.

Where two readings of the data give different effects, the interval covers both, and says why.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from .._balance.missing import Selection
from .._balance.statistics import Balance
from .._core.errors import NotEstimableError, listing
from .._core.types import Adjust, Floats, Measure, Missing
from .._matching.unmatched import Unmatched
from .adjustment import second_opinion
from .comparison import ArmComparison, Comparison
from .counterparts import Bounds
from .estimates import Estimates
from .fit import Fit
from .missing import Correction
from .outside import make_up_covariance
from .sample import Sample


class WholeTable(NamedTuple):
    """What is known of the table before matching."""

    before: Balance
    unmatched: Sequence[Unmatched]
    selections: Sequence[Selection]


class Estimator:
    def __init__(
        self,
        comparison: Comparison,
        sample: Sample,
        whole: WholeTable,
        adjust: Adjust,
        missing: Missing,
    ) -> None:
        self.comparison, self.adjust, self.missing = comparison, adjust, missing
        self.fit = comparison.fit(sample, adjust)
        self.second = second_opinion(sample, adjust)
        if sample.outside is not None:
            # Only a model of how the effect varies can say how much the make-up matters.
            varying = self.second or (
                comparison.fit(sample, "auto") if adjust == "none" else self.fit
            )
            for fit in filter(None, (self.fit, self.second)):
                fit.make_up = make_up_covariance(varying, sample.outside)
        self.bounds = Bounds.of(self.fit, whole.unmatched, adjust)
        self.correction = None
        if missing != "as_level":
            self.correction = Correction.of(sample, whole.before, whole.selections)

    def estimate(
        self, measure: Measure, comparison: Comparison | None = None, *, keep: bool = False
    ) -> Estimates:
        """`comparison` may be another that uses the same fit."""
        comparison, correction = comparison or self.comparison, self.correction

        def reading(fit: Fit, correction: Correction | None, keep: bool = False) -> Estimates:
            return _for_weak_terms(comparison.estimate(fit, measure, correction, keep=keep))

        chosen = correction if self.missing == "at_random" else None
        found = base = reading(self.fit, chosen, keep)
        if self.bounds and isinstance(comparison, ArmComparison):
            value = (reading(self.fit, None) if chosen else base).value
            below, above = comparison.distances(value, measure, self.bounds)
            found = found.widened(self.bounds.reason, below, above)
        others = [("what the default model finds", self.second, chosen)] if self.second else []
        if correction and not chosen:
            labels = listing(correction.labels, 3)
            others.append((f"missing values of {labels}", self.fit, correction))
        for reason, fit, other in others:
            with suppress(NotEstimableError):  # a reading with a negative risk is none
                found = found.covering(reason, base, reading(fit, other))
        return found

    def risk_ratios(self, measure: Measure, level: float) -> Floats | None:
        """With their intervals, if the outcome is an event or a count, or a ratio was asked for."""
        sample = self.fit.sample
        values = sample.outcome[sample.seen]
        is_count = values.min() == 0 and (values == values.round()).all()
        is_wanted = is_count or sample.totals.is_coded_one_two or measure != "difference"
        if not (self.comparison.has_ratios and is_wanted):
            return None
        try:
            if (ratios := self.estimate("ratio").bounds(level))[0].all():
                return ratios
        except NotEstimableError:
            if not is_count:
                raise
        raise NotEstimableError(
            "an E-value needs a risk ratio, and one arm has no events or nearly none."
        )


def _for_weak_terms(found: Estimates) -> Estimates:
    """Their squared bias counts as variance does."""
    errors = found.errors
    more = np.sqrt(errors.variance + errors.omitted) - np.sqrt(errors.variance)
    return found.with_more_error("terms too weak to find", more)
