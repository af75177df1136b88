"""The matched rows' mean outcome without exposure, from a frame of unexposed rows."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from .._core.errors import ColumnError, DataError, DataWarning, OverlapError, listing, warn
from .._core.study import Column, Study
from .._core.types import Floats, Missing, Values
from .._effects.comparison import Baseline
from .._effects.missing import Combination
from .._effects.variance import robust_errors
from .._input.columns import read_column
from .._input.labels import look_up
from .._input.outcomes import outcome_column
from .._input.outside import read_like, stacked
from .._input.study import read_weights
from .._record.recall import recall
from .analysis import Analysis
from .match import match

_STRAY = 0.05  # a covariate that fewer of the reference rows have does not apply to them


class Unexposed:
    """A second match, in which the dose study's kept rows are the treated arm."""

    def __init__(
        self, study: Study, outcomes: list[Column], frame: pd.DataFrame, missing: Missing
    ) -> None:
        design, self.count = study.design, len(study)
        needed = [column.label for column in outcomes]
        needed += [] if design.sample_weight is None else [design.sample_weight]
        if absent := [label for label in needed if label not in frame.columns]:
            raise ColumnError(f"The reference frame needs the column {listing(map(repr, absent))}.")
        _check_doses(study, frame)
        covariates, exact = _stack(study.covariates, frame), _stack(study.exact, frame)
        if not covariates:
            raise DataError(
                "The reference frame has no rows with any of the covariates, so it cannot be "
                f"balanced. Give it some of {listing(map(repr, design.covariates))}."
            )
        columns: dict[Hashable, Any] = covariates | exact
        columns[design.treatment] = pd.Categorical.from_codes(
            np.repeat([1, 0], [len(study), len(frame)]), pd.Index(["reference", "matched"])
        )
        weight = design.weight_name if design.sample_weight is None else design.sample_weight
        if study.weights is not None:
            weights: Floats = np.ones(len(frame))
            if design.sample_weight is not None:
                weights = read_weights(look_up(frame, design.sample_weight))
            columns[weight] = np.append(study.weights, weights)
        if study.units is not None:
            columns[design.unit] = np.append(study.units, -1 - np.arange(len(frame)))
        table = pd.DataFrame(dict(enumerate(columns.values())))
        table.columns = pd.Index(list(columns), tupleize_cols=False)
        try:
            match(
                table, design.treatment, list(covariates), treated="matched", mode=design.mode,
                exact=list(exact), sample_weight=weight, unit=design.unit,
                random_state=design.random_state,
            )  # fmt: skip
        except OverlapError as error:
            raise OverlapError(
                "The reference frame cannot be balanced to the matched rows. Drop the columns at "
                f"fault from it, or use a dose as the reference. {error}"
            ) from None
        self.analysis = Analysis(recall(table), missing)
        theirs = {c.label: outcome_column(look_up(frame, c.label)).values for c in outcomes}
        self.outcomes = {c.label: np.append(c.values, theirs[c.label]) for c in outcomes}

    def mean(self, label: Hashable) -> Baseline:
        rows = self.analysis.study.rows
        sample = self.analysis.sample(Column(label, "number", self.outcomes[label][rows]))
        estimator = self.analysis.estimator(sample)
        fit, bounds, correction = estimator.fit, estimator.bounds, estimator.correction
        arm: Values = np.array([0])
        psi = fit.model.exposure(arm)
        errors = robust_errors(fit, psi, keep=True)
        assert errors.scores is not None
        shared = errors.scores[0, np.argsort(rows)[: self.count]]
        rest = max(float(errors.variance[0] + errors.omitted[0] - shared @ shared), 0.0)
        mean = float(fit.means(psi)[0])
        below, above = (
            (max(mean - bounds.low[0], 0), max(bounds.high[0] - mean, 0)) if bounds else (0, 0)
        )
        means = Combination.of(sample.study.design.kind, arm, np.ones((1, 1)))
        shift = float(correction.shifts(means)[0]) if correction else 0.0
        if estimator.missing == "at_random":
            mean, shift = mean + shift, 0.0
        return Baseline(
            mean, shared, rest, float(errors.df[0]), below - min(shift, 0), above + max(shift, 0)
        )


def _check_doses(study: Study, frame: pd.DataFrame) -> None:
    """Warn of a reference that holds exposed rows, as the whole table would."""
    label = study.design.treatment
    if label not in frame.columns or (column := read_column(look_up(frame, label))).is_category:
        return
    doses = column.values[np.isfinite(column.values)]
    if len(doses) and doses.min() < doses.max() > study.treatment.min():
        warn(
            f"The reference frame's {label!r} runs from {doses.min():g} to {doses.max():g}, so "
            "some of its rows seem to be exposed, and the curve is relative to a mix of doses. "
            "Pass only the unexposed rows.",
            DataWarning,
        )


def _stack(columns: tuple[Column, ...], frame: pd.DataFrame) -> dict[Hashable, Any]:
    """The columns that the frame also fills, with its values after those of the kept rows."""
    found: dict[Hashable, Any] = {}
    for column in columns:
        if column.label not in frame.columns:
            continue
        other = read_like(column, frame, "reference frame")
        # Such as the age of starting to smoke, which a stray non-smoker may have.
        if np.count_nonzero(~other.missing) <= _STRAY * len(frame) * np.mean(~column.missing):
            continue
        both = stacked(column, other)
        found[column.label] = both.values
        if column.is_category:
            found[column.label] = pd.Categorical.from_codes(both.values, pd.Index(both.levels))
    return found
