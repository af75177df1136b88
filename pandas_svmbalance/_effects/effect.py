"""The table of effects, overall or by subgroup."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from .._errors import BalanceWarning, DataError, DataWarning, listing, warn
from .._labels import as_labels
from .._reading import option
from .._recall import Match
from .._study import Array, Column
from .allowance import Readings, widened
from .analysis import Analysis, naming
from .contrasts import MEASURES, Estimates, NotEstimableError, compare, fit_sample
from .fit import Errors
from .inputs import outcome_labels, read_adjust, read_groups, read_level, read_outcome
from .sample import Sample
from .subgroups import heterogeneity, shared_covariance

Part = tuple[tuple[Any, ...], dict[str, Any]]


def effect(
    match: Match,
    outcome: Any,
    *,
    measure: str = "difference",
    adjust: Any = "auto",
    by: Any = None,
    cluster: Hashable | None = None,
    reference: Any = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """A row for each outcome, and for each subgroup and contrast where there are several."""
    measure, adjust = option("measure", measure, MEASURES), read_adjust(adjust)
    analysis = Analysis(match, cluster, reference)
    labels = outcome_labels(match.frame, outcome)
    outcomes = [read_outcome(match.frame, match.study, label) for label in labels]
    request = _Request(analysis, outcomes, measure, adjust, read_level(level))
    if not as_labels(match.frame, by):
        return analysis.table([request.overall(column) for column in outcomes])
    if same := [label for label in as_labels(match.frame, by) if label in labels]:
        raise DataError(
            f"by={same[0]!r} is also the outcome. Name a column measured before treatment."
        )
    codes, names = read_groups(match.frame, match.study, by)
    if missing := np.count_nonzero(codes < 0):
        warn(f"{missing:,} row(s) have no value of {by!r} and are left out.", DataWarning)
    parts = [request.subgroups(column, codes, names) for column in outcomes]
    return analysis.table([part for some in parts for part in some])


class _Request:
    def __init__(
        self, analysis: Analysis, outcomes: list[Column], measure: str, adjust: Any, level: float
    ) -> None:
        self.analysis, self.measure, self.adjust, self.level = analysis, measure, adjust, level
        self.any_missing = any(column.missing.any() for column in outcomes)
        if measure == "difference":
            return
        if analysis.design.is_dose:
            raise DataError(
                f"Treatment {analysis.design.treatment!r} is a dose, whose effect is a slope. "
                "Leave measure= out; for a relative change, take the outcome's logarithm."
            )
        if dates := [column.label for column in outcomes if column.kind == "date"]:
            raise DataError(
                f"Outcome {dates[0]!r} holds dates, which have no ratio. Subtract a start date."
            )

    def _estimate(self, sample: Sample, keep: bool = False) -> Estimates:
        fit = fit_sample(sample, self.adjust)
        found = compare(fit, self.measure, self.analysis.reference, keep=keep)
        readings = Readings.of(fit, self.analysis.match.record.unmatched, self.adjust)
        return widened(found, readings, self.measure, self.analysis.reference)

    def overall(self, outcome: Column) -> Part:
        sample = self.analysis.sample(outcome)
        with naming(outcome.label):
            return (outcome.label,), self._columns(sample, self._estimate(sample))

    def subgroups(self, outcome: Column, codes: Array, names: list[Any]) -> list[Part]:
        analysis, whole = self.analysis, self.analysis.sample(outcome)
        ranked = codes[whole.order]
        statistic = "worst_corr" if analysis.design.is_dose else "worst_smd"
        nothing = np.full(len(analysis.contrasts) or 1, np.nan)
        parts: list[Part] = []
        done: list[tuple[Sample, Estimates]] = []
        failed, unbalanced = [], []
        for code, name in enumerate(names):
            sample = analysis.part_of(whole, whole.order[ranked == code])
            try:
                found = self._estimate(sample, keep=sample.clusters is not None)
            except NotEstimableError as error:
                failed.append(f"In {name!r}, {error}")
                found = Estimates(nothing, Errors(nothing, nothing, nothing, None))
                worst, covariate, balanced = np.nan, None, False
            else:
                done.append((sample, found))
                seen = sample.study.take(np.flatnonzero(sample.seen))
                worst, covariate, breaches = analysis.imbalance(seen)
                if not (balanced := not breaches):
                    unbalanced.append(f"{name!r} ({breaches[0]})")
            balance = {statistic: worst, "worst_covariate": covariate, "balanced": balanced}
            parts.append(((outcome.label, name), self._columns(sample, found) | balance))

        if not done:
            raise DataError(
                f"No subgroup's effect on {outcome.label!r} can be estimated. {failed[0]}"
            )
        if failed:
            warn(
                f"{len(failed)} subgroup(s) have no estimate for {outcome.label!r}. {failed[0]}",
                DataWarning,
            )
        if unbalanced:
            warn(
                f"The match balances all rows together, but not these subgroups of them: "
                f"{listing(unbalanced, 4)}. Their effects on {outcome.label!r} "
                + (
                    "are not adjusted for that"
                    if self.adjust == "none"
                    else "lean on the adjustment"
                )
                + ", and may be confounded. To balance a subgroup, match its rows on their own.",
                BalanceWarning,
            )
        tests = np.array([_test(done, at) for at in range(len(nothing))])
        return [(key, columns | {"p_heterogeneity": tests}) for key, columns in parts]

    def _columns(self, sample: Sample, found: Estimates) -> dict[str, Any]:
        analysis, adjust = self.analysis, self.adjust
        columns: dict[str, Any] = found.columns(self.level) | {
            "df": found.errors.df,
            "allowance": found.below + found.above,
            "allowance_for": found.reason,
            "estimand": analysis.match.record.estimand,
            "measure": "slope" if analysis.design.is_dose else self.measure,
            "method": adjust if isinstance(adjust, str) else type(adjust).__name__,
            "n": int(sample.seen.sum()),
        }
        counted = {"n": sample.seen} | ({"missing": ~sample.seen} if self.any_missing else {})
        for prefix, rows in counted.items():
            if analysis.design.is_dose:
                columns[prefix] = int(rows.sum())
                continue
            counts = np.bincount(sample.study.treatment[rows], minlength=len(analysis.design.arms))
            columns[f"{prefix}_treated"] = counts[analysis.others]
            columns[f"{prefix}_control"] = int(counts[analysis.reference])
        if sample.clusters is not None:
            columns["clusters"] = len(pd.unique(sample.clusters[sample.seen]))
        return columns


def _test(groups: list[tuple[Sample, Estimates]], contrast: int) -> float:
    estimate, variance, df = np.array(
        [[e.value[contrast], e.errors.variance[contrast], e.errors.df[contrast]] for _, e in groups]
    ).T
    scores = [e.errors.scores[contrast] for _, e in groups if e.errors.scores is not None]
    if not scores:
        return heterogeneity(estimate, np.diag(variance), df)
    clusters = [np.unique(s.clusters) for s, _ in groups if s.clusters is not None]
    # Groups that share their clusters have no more evidence than there are clusters.
    shared = len(np.unique(np.concatenate(clusters))) / sum(map(len, clusters))
    return heterogeneity(estimate, shared_covariance(variance, scores), df * shared)
