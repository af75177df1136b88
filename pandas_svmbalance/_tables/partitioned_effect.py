"""The table of effects for kept rows that are in partitions, which may be on other machines."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from operator import itemgetter

import numpy as np
import pandas as pd

from .._balance.partitioned import measure_partitions
from .._balance.statistics import Balance
from .._core.partitions import Partitions
from .._core.study import Column, Study
from .._core.types import Adjust, Hashes, Inference, Measure, Missing
from .._effects.sample import Sample
from .._input.labels import look_up
from .._input.options import read_level
from .._input.outcomes import Examples, check_role, outcome_labels, unchecked_outcome
from .._record.recall import Match
from .._record.record import Record
from .analysis import Analysis
from .effect import Effects
from .question import Question, check_measure, check_outcome, read_method

Part = tuple[Study, Hashes, pd.DataFrame]  # some kept rows, their hashes and their outcomes


def partitioned_effect(
    record: Record,
    parts: Partitions[Part],
    outcome: tuple[Hashable, ...],
    *,
    measure: Measure = "difference",
    adjust: Adjust = "auto",
    reference: object = None,
    level: float = 0.95,
    missing: Missing = "either",
    inference: Inference = "population",
) -> pd.DataFrame:
    """That of `effect`. The match must have no strata, units, outside target or rare indicators."""
    labels = tuple(dict.fromkeys(outcome))
    study, examples = parts.map(partial(_first_look, labels)).reduce(
        lambda first, second: (
            first[0],
            list(map(Examples.merged, first[1], second[1], strict=True)),
        )
    )
    match = Match(pd.DataFrame(), record, study, np.empty(0, dtype=np.uint64))
    analysis = _PartitionedAnalysis(match, parts, missing, reference, inference)
    measure, adjust = read_method(measure, adjust)
    check_measure(analysis, measure, adjust, set(), is_timed=False)
    outcomes = [each.checked(study) for each in examples]
    for column in outcomes:
        check_outcome(column, None, measure)
    question = Question(analysis, measure, adjust, outcomes, [None] * len(outcomes), [None])
    return Effects(question, read_level(level)).table()


def _first_look(labels: tuple[Hashable, ...], part: Part) -> tuple[Study, list[Examples]]:
    """The study's columns with no rows, and examples of each outcome."""
    study, _, frame = part
    for label in outcome_labels(frame, list(labels)):
        check_role(study, label)
    examples = [Examples.of(look_up(frame, label), study) for label in labels]
    return study.take(np.empty(0, dtype=np.intp)), examples


class _PartitionedAnalysis(Analysis):
    """Its match has the columns and none of the rows, and an outcome only some examples."""

    def __init__(
        self,
        match: Match,
        parts: Partitions[Part],
        missing: Missing,
        reference: object,
        inference: Inference,
    ) -> None:
        super().__init__(match, missing, None, reference, inference)
        self.parts, self.sampler = parts, replace(self.sampler, parts=parts.map(itemgetter(0)))

    def _sample(self, outcome: Column, time: Column | None) -> Sample:
        label = outcome.label
        values = self.parts.map(lambda part: unchecked_outcome(look_up(part[2], label)).values)
        return self.sampler.partitioned(self.parts.map(itemgetter(1)), values)

    def _balance(self, sample: Sample) -> Balance:
        seen = sample.partitions.map(lambda part: part.study.take(np.flatnonzero(part.seen)))
        terms = self.match.record.before.terms
        return measure_partitions(seen, terms, sample.study, sample.outcomes.size)
