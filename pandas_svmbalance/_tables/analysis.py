"""The steps that every estimate shares: from a match and a label to a `Sample`."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from .._balance.measuring import measure
from .._balance.statistics import Balance
from .._core.design import Design
from .._core.errors import BalanceWarning, DataError, DataWarning, NotEstimableError, listing, warn
from .._core.study import Column
from .._core.treatment import Dose
from .._core.types import Adjust, Inference, Labels, Missing, Values
from .._effects.assignment import Assignment
from .._effects.comparison import ArmComparison, Comparison, DoseSlope
from .._effects.determined import determining_covariates
from .._effects.estimator import Estimator, WholeTable
from .._effects.rare.sums import RareSums
from .._effects.sample import Sample
from .._effects.sampler import Sampler
from .._input.groupings import read_clusters
from .._input.options import option
from .._input.outcomes import outcome_labels, read_outcome
from .._input.treatment import find_arm
from .._record.recall import Match

Row = tuple[dict[str, object], dict[str, Any]]  # a row's index by level, and its cells


class Imbalance(NamedTuple):
    worst: float  # |SMD|, or |correlation| for a dose
    covariate: Hashable
    violations: list[str]


class Analysis:
    """A match with the options that apply to all of its outcomes."""

    def __init__(
        self,
        match: Match,
        missing: Missing,
        cluster: Hashable = None,
        reference: object = None,
        inference: Inference = "population",
    ) -> None:
        self.match, self.study, self.design = match, match.study, match.study.design
        record, clusters = match.record, read_clusters(match.frame, self.study, cluster)
        self.missing = option("missing", missing, get_args(Missing))
        inference = option("inference", inference, get_args(Inference))
        self.comparison = _comparison(self.design, reference, inference)
        assignment = Assignment(
            record.before, record.regions, RareSums.of(self.study, record.before)
        )
        self.sampler = Sampler(
            self.study,
            assignment,
            record.strata_shares,
            clusters,
            inference,
            record.outside,
        )
        self.whole = WholeTable(record.before, record.unmatched, record.selections)

    def sample(self, outcome: Column, time: Column | None = None) -> Sample:
        """All kept rows. Missing outcomes are reported, with what they do to balance."""
        sample = self._sample(outcome, time)
        if labels := determining_covariates(sample):
            raise DataError(
                f"Outcome {outcome.label!r} is a linear combination of the matching covariate(s) "
                f"{listing(map(repr, labels))}, so its difference was set by the match. It is no "
                "effect, and no placebo: name another outcome, or match again without them."
            )
        if (sample.totals.seen < sample.totals.rows).any():
            self._report_missing(outcome.label, sample)
        return sample

    def _sample(self, outcome: Column, time: Column | None) -> Sample:
        times = None if time is None else time.values
        return self.sampler.sample(self.match.hashes, outcome.values, times)

    def estimator(self, sample: Sample, adjust: Adjust = "auto") -> Estimator:
        return Estimator(self.comparison, sample, self.whole, adjust, self.missing)

    def outcomes(self, given: Labels) -> list[Column]:
        frame = self.match.frame
        return [read_outcome(frame, self.study, label) for label in outcome_labels(frame, given)]

    def _report_missing(self, label: Hashable, sample: Sample) -> None:
        totals, names = sample.totals, [f" in arm {arm!r}" for arm in self.design.arms] or [""]
        counts = zip(totals.rows - totals.seen, totals.rows, names, strict=True)
        losses = [f"{lost:,} of {rows:,} rows{name}" for lost, rows, name in counts]
        warn(
            f"Outcome {label!r} is missing for {listing(losses, 12)}. The estimate assumes that "
            "those rows are like the others of the same treatment and covariates.",
            DataWarning,
        )
        if violations := self.imbalance(sample).violations:
            warn(
                f"The rows that have outcome {label!r} are no longer balanced: "
                f"{listing(violations, 3)}. The estimate may be confounded; compare it with one "
                "from a match of the rows that have the outcome.",
                BalanceWarning,
            )

    def _balance(self, sample: Sample) -> Balance:
        terms = self.match.record.before.terms
        return measure(sample.study, terms, rows=np.flatnonzero(sample.seen))

    def imbalance(self, sample: Sample, parts: int = 1) -> Imbalance:
        """That of the rows with an outcome, beyond what chance allows one of so many `parts`."""
        criteria, study = self.match.record.criteria, self.study
        balance, names = self._balance(sample), self.match.names
        is_covariate = [term.covariate < len(study.covariates) for term in balance.terms]
        sizes = criteria.gaps(balance).max(axis=0) * is_covariate
        found = criteria.beyond_chance(balance, parts)
        violations = [f"{names[v.term]!r} has {v.statistic} {v.value:.2f}" for v in found]
        return Imbalance(float(sizes.max()), names[int(sizes.argmax())], violations)

    def table(self, parts: Sequence[Row]) -> pd.DataFrame:
        """Stack the parts, with a row for each contrast. One horizon or contrast is a column."""
        count = len(contrasts := self.comparison.names) or 1
        columns = {
            name: np.concatenate([_repeat(part.get(name, np.nan), count) for _, part in parts])
            for name in max((part for _, part in parts), key=len)
        }
        levels = {
            name: _labels([key[name] for key, _ in parts for _ in range(count)], name)
            for name, value in parts[0][0].items()
            if name != "at" or value is not None
        }
        if "at" in levels and levels["at"].nunique() == 1:
            columns["at"] = levels.pop("at").to_numpy()
        if count > 1:
            levels["contrast"] = _labels(contrasts * len(parts), "contrast")
        elif contrasts:
            columns["contrast"] = np.array(contrasts * len(parts))
        if len(levels) == 1:
            return pd.DataFrame(columns, index=levels["outcome"])
        # Levels in order of appearance keep the index sorted, so that .loc does not warn.
        codes, values = zip(*(level.factorize() for level in levels.values()), strict=True)
        return pd.DataFrame(columns, index=pd.MultiIndex(values, codes, names=list(levels)))


def _comparison(design: Design, reference: object, inference: Inference) -> Comparison:
    if isinstance(design.kind, Dose):
        if reference is None:
            return DoseSlope(doses_drawn=inference == "population")
        raise DataError(
            f"Treatment {design.treatment!r} is a dose, and its slope has no reference. "
            "Leave reference= out, or call dose_response()."
        )
    if isinstance(reference, pd.DataFrame):
        raise DataError(f"reference= names one of the arms: {listing(map(repr, design.arms))}.")
    at = 0 if reference is None else find_arm(design.arms, reference, "reference")
    return ArmComparison(design.arms, at)


@contextmanager
def naming(outcome: Hashable) -> Iterator[None]:
    """Say which outcome could not be estimated."""
    try:
        yield
    except NotEstimableError as error:
        raise DataError(f"The effect on {outcome!r} cannot be estimated: {error}") from None


def _labels(values: Sequence[object], name: str) -> pd.Index:
    return pd.Index(values, name=name, tupleize_cols=False)


def _repeat(value: object, count: int) -> Values:
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, int | float):
        return np.full(count, value)
    return np.fromiter([value] * count, dtype=object)
