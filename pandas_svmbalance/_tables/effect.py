"""The table of effects, overall or by subgroup."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .._core.errors import BalanceWarning, DataError, DataWarning, NotEstimableError, listing, warn
from .._core.types import Indices, Inference, Labels, Missing
from .._effects.estimates import Estimates
from .._effects.sample import Sample
from .._effects.subgroups import equal_effects
from .._effects.variance import Errors
from .._input.groupings import read_groups
from .._input.labels import as_labels
from .._input.options import read_level
from .._record.recall import Match
from .analysis import Analysis, Row, naming
from .question import Estimators, Question, read_question


def effect(
    match: Match,
    outcome: Labels,
    *,
    by: Labels = None,
    cluster: Hashable = None,
    reference: object = None,
    level: float = 0.95,
    missing: Missing = "either",
    inference: Inference = "population",
    **asked: Any,
) -> pd.DataFrame:
    """A row for each outcome, and for each subgroup, horizon and contrast if there are several."""
    analysis = Analysis(match, missing, cluster, reference, inference)
    question = read_question(analysis, outcome, **asked)
    request = Effects(question, read_level(level))
    if not as_labels(match.frame, by):
        return request.table()
    labels = [column.label for column in question.outcomes]
    if same := [label for label in as_labels(match.frame, by) if label in labels]:
        raise DataError(
            f"by={same[0]!r} is also the outcome. Name a column measured before treatment."
        )
    codes, names = read_groups(match.frame, match.study, by)
    if lacking := np.count_nonzero(codes < 0):
        warn(f"{lacking:,} row(s) have no value of {by!r} and are left out.", DataWarning)
    parts = [request.subgroups(*pair, codes, names) for pair in question.samples()]
    return analysis.table([part for some in parts for part in some])


@dataclass(frozen=True)
class Effects:
    question: Question
    level: float

    @cached_property
    def any_missing(self) -> bool:
        """Whether some outcome has gaps, so that every row counts them."""
        return any(column.has_gaps for column in self.question.outcomes)

    def table(self) -> pd.DataFrame:
        """The effects in all the rows."""
        rows = [row for pair in self.question.samples() for row in self._overall(*pair)]
        return self.question.analysis.table(rows)

    def _estimate(
        self, estimators: Estimators, horizon: float | None, keep: bool = False
    ) -> tuple[Sample, Estimates]:
        """The estimates, and the sample as their model saw it."""
        estimator = estimators.at(horizon)
        return estimator.fit.sample, estimator.estimate(self.question.measure, keep=keep)

    def _overall(self, label: Hashable, sample: Sample) -> Iterator[Row]:
        estimators = Estimators(self.question, sample)
        for horizon in self.question.horizons:
            with naming(label):
                columns = self._columns(*self._estimate(estimators, horizon))
            yield {"outcome": label, "at": horizon}, columns

    def subgroups(
        self, label: Hashable, whole: Sample, codes: Indices, names: list[object]
    ) -> list[Row]:
        analysis, horizons = self.question.analysis, self.question.horizons
        ranked = codes[whole.order]
        statistic = f"worst_{analysis.design.kind.statistics[0]}"
        nothing = np.full(len(analysis.comparison.names) or 1, np.nan)
        parts: list[Row] = []
        done: dict[object, list[tuple[Sample, Estimates]]] = {horizon: [] for horizon in horizons}
        failed, unbalanced = {}, {}
        for code, name in enumerate(names):
            sample = analysis.sampler.subgroup(whole, whole.order[ranked == code])
            estimators = Estimators(self.question, sample)
            for horizon in horizons:
                try:
                    found = self._estimate(estimators, horizon, keep=sample.clusters is not None)
                except NotEstimableError as error:
                    failed[code] = f"In {name!r}, {error}"
                    found = sample, Estimates(nothing, Errors.given(nothing, nothing))
                    worst, covariate, balanced = np.nan, None, False
                else:
                    done[horizon].append(found)
                    worst, covariate, violations = analysis.imbalance(sample, len(names))
                    if not (balanced := not violations):
                        unbalanced[code] = f"{name!r} ({violations[0]})"
                balance = {statistic: worst, "worst_covariate": covariate, "balanced": balanced}
                key = {"outcome": label, "group": name, "at": horizon}
                parts.append((key, self._columns(*found) | balance))

        self._report(label, any(done.values()), [*failed.values()], [*unbalanced.values()])
        tests = {
            horizon: np.array([equal_effects(groups, at) for at in range(len(nothing))])
            for horizon, groups in done.items()
        }
        return [(key, columns | {"p_heterogeneity": tests[key["at"]]}) for key, columns in parts]

    def _report(
        self, label: Hashable, any_done: bool, failed: list[str], unbalanced: list[str]
    ) -> None:
        if not any_done:
            raise DataError(f"No subgroup's effect on {label!r} can be estimated. {failed[0]}")
        if failed:
            warn(
                f"{len(failed)} subgroup(s) have no estimate for {label!r}. {failed[0]}",
                DataWarning,
            )
        if unbalanced:
            is_plain = self.question.method in ("none", "cox")
            how = "are not adjusted for that" if is_plain else "lean on the adjustment"
            warn(
                f"The match balances all rows together, but not these subgroups of them: "
                f"{listing(unbalanced, 4)}. Their effects on {label!r} {how}, and may be "
                "confounded. To balance each subgroup, pass by= to the match.",
                BalanceWarning,
            )

    def _columns(self, sample: Sample, found: Estimates) -> dict[str, Any]:
        question, comparison = self.question, self.question.analysis.comparison
        rows, seen = sample.totals.rows, sample.totals.seen
        columns: dict[str, Any] = found.columns(self.level) | {
            "df": found.errors.df,
            **found.allowance_columns(self.level),
            "estimand": question.analysis.match.record.estimand,
            "measure": comparison.measure_name(question.measure),
            "method": question.method,
            "n": int(seen.sum()),
        }
        columns |= comparison.by_arm("n", seen)
        if self.any_missing:
            columns |= comparison.by_arm("missing", rows - seen)
        if sample.study.design.arms:
            means = np.full(len(rows), np.nan) if found.means is None else found.means
            columns |= comparison.by_arm("mean", means)
        if (events := sample.events) is not None and (sample.tally or sample.time is None):
            columns |= comparison.by_arm(
                "events", events if (events % 1).any() else events.astype(int)
            )
        if sample.clusters is not None:
            columns["clusters"] = len(pd.unique(sample.clusters[sample.seen]))
        return columns
