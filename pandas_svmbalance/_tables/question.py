"""What an estimate is asked for: its outcomes, measure and adjustment, and any times."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import get_args

import numpy as np

from .._core.errors import DataError
from .._core.study import Column
from .._core.types import Adjust, Labels, Measure
from .._effects.estimates import LINKS
from .._effects.estimator import Estimator
from .._effects.sample import Sample
from .._effects.survival.censoring import Censoring
from .._effects.survival.endpoints import ByHorizon, Hazards, Rates
from .._input.follow_up import read_horizons, read_status, read_time
from .._input.labels import as_labels, look_up
from .._input.options import option, read_adjust
from .._input.outcomes import check_role, outcome_labels, read_outcome
from .analysis import Analysis

_TIMED = ("rmst", "hazard_ratio", "rate_ratio")


@dataclass(frozen=True)
class Question:
    analysis: Analysis
    measure: Measure
    adjust: Adjust
    outcomes: list[Column]  # with a time, each is a status or, for a rate, a count
    times: list[Column | None]  # one for each outcome
    horizons: list[float | None]

    def samples(self) -> Iterator[tuple[Hashable, Sample]]:
        for outcome, time in zip(self.outcomes, self.times, strict=True):
            yield outcome.label, self.analysis.sample(outcome, time)

    @property
    def method(self) -> str:
        if self.measure == "hazard_ratio":
            return "cox"
        return self.adjust if isinstance(self.adjust, str) else type(self.adjust).__name__


class Estimators:
    """One sample's estimator for each horizon. They share a model of its censoring."""

    def __init__(self, question: Question, sample: Sample) -> None:
        self.question, self.sample, self.censoring = question, sample, None
        if sample.time is not None and question.measure != "rate_ratio":
            self.censoring = Censoring(sample, is_plain=question.adjust == "none")

    def at(self, horizon: float | None) -> Estimator:
        analysis, measure, adjust = (
            self.question.analysis,
            self.question.measure,
            self.question.adjust,
        )
        comparison, whole, missing = analysis.comparison, analysis.whole, analysis.missing
        if measure == "rate_ratio":
            return Rates(comparison, self.sample, whole, adjust, missing)
        if self.censoring is None:
            return analysis.estimator(self.sample, adjust)
        if measure == "hazard_ratio" or horizon is None:
            return Hazards(comparison, self.censoring, whole, missing, horizon)
        return ByHorizon(
            comparison, self.censoring, whole, adjust, missing, horizon, measure == "rmst"
        )


def read_method(measure: Measure, adjust: Adjust) -> tuple[Measure, Adjust]:
    return option("measure", measure, get_args(Measure)), read_adjust(adjust)


def read_question(
    analysis: Analysis,
    outcome: Labels,
    measure: Measure = "difference",
    adjust: Adjust = "auto",
    time: Labels = None,
    at: object = None,
    event: object = None,
    censored: object = None,
) -> Question:
    frame, study = analysis.match.frame, analysis.study
    measure, adjust = read_method(measure, adjust)
    labels, times = outcome_labels(frame, outcome), as_labels(frame, time)
    given = {
        name for name, x in (("at", at), ("event", event), ("censored", censored)) if x is not None
    }
    check_measure(analysis, measure, adjust, given, is_timed=bool(times))
    if len(times) not in (0, 1, len(labels)) or set(times) & set(labels):
        raise DataError(
            "The outcome says how follow-up ended, and time= how long it was. Give one time for "
            "all the outcomes, or one for each."
        )
    lengths: list[Column | None] = [read_time(frame, study, label) for label in times] or [None]
    if times and measure != "rate_ratio":
        for label in labels:
            check_role(study, label)
        outcomes = [
            read_status(look_up(frame, x).take(study.rows), event, censored) for x in labels
        ]
    else:
        outcomes = [read_outcome(frame, study, label) for label in labels]
    lengths *= len(labels) // len(lengths)
    for column, length in zip(outcomes, lengths, strict=True):
        check_outcome(column, length, measure)
    horizons = [None] if at is None else read_horizons(at).tolist()
    return Question(analysis, measure, adjust, outcomes, lengths, list(horizons))


def check_measure(
    analysis: Analysis, measure: Measure, adjust: Adjust, given: set[str], is_timed: bool
) -> None:
    if not is_timed and (given or measure in _TIMED):
        asked = f"{min(given)}=" if given else f"measure={measure!r}"
        raise DataError(f"{asked} needs time=, the column of each row's follow-up.")
    if measure == "rate_ratio" and given:
        raise DataError(
            f"A rate ratio is of all the events in all the time at risk. Leave {min(given)}= out, "
            "and pass a count or a yes/no column as the outcome."
        )
    if is_timed and "at" not in given and measure not in ("hazard_ratio", "rate_ratio"):
        raise DataError(
            f"With time=, measure={measure!r} is taken at a horizon. Give it in at=, or use "
            'measure="hazard_ratio".'
        )
    if measure == "hazard_ratio" and adjust not in ("auto", "none"):
        raise DataError(
            "The marginal hazard ratio takes no outcome model. Leave adjust= out, or ask for a "
            'risk or measure="rmst", which can be adjusted.'
        )
    if LINKS[measure].is_ratio and measure != "hazard_ratio" and not analysis.comparison.has_ratios:
        raise DataError(
            f"Treatment {analysis.design.treatment!r} is a dose, whose effect is a slope. "
            "Leave measure= out; for a relative change, take the outcome's logarithm."
        )


def check_outcome(column: Column, time: Column | None, measure: Measure) -> None:
    if column.kind == "date" and LINKS[measure].is_ratio:
        raise DataError(
            f"Outcome {column.label!r} holds dates, which have no ratio. Subtract a start date."
        )
    if measure != "rate_ratio" or time is None:
        return
    counts = column.seen
    if (counts < 0).any() or set(np.unique(counts).tolist()) == {1, 2}:
        raise DataError(
            f"A rate needs a count of events, but {column.label!r} has negative values, or is "
            "coded 1 and 2. Make it a count, or a yes/no column."
        )
    if untimed := np.count_nonzero((column.values > 0) & (time.values == 0)):
        raise DataError(
            f"{untimed:,} row(s) have events in {column.label!r} but no time in {time.label!r}. "
            "Give them their time at risk."
        )
