"""Read the outcomes that an estimate names."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._core.errors import DataError, listing
from .._core.limits import MAX_STRATA
from .._core.study import Column, Study
from .._core.types import Floats, Indices, Labels, Values
from . import guards
from .columns import declares_levels, distinct, read_column
from .labels import as_labels, look_up
from .spelling import ANSWERS


def outcome_labels(frame: pd.DataFrame, outcome: Labels) -> tuple[Hashable, ...]:
    labels = as_labels(frame, outcome)
    if not labels:
        raise DataError("outcome= is empty. Name at least one column.")
    for label in labels:
        look_up(frame, label)
    return tuple(dict.fromkeys(labels))


def check_role(study: Study, label: Hashable) -> None:
    """An outcome must be something that the match did not see."""
    design = study.design
    roles: dict[str, Collection[Hashable]] = {
        "the treatment": [design.treatment],
        "a matching covariate": design.covariates,
        "an exact column": design.exact,
        "the unit": {design.unit} - {None},
        "the sample weight": {design.sample_weight} - {None},
        "the balancing weight": {design.weight_name} - {None},
    }
    for role, labels in roles.items():
        if label in labels:
            raise _was_seen(label, role)


def _was_seen(label: Hashable, role: str) -> DataError:
    return DataError(
        f"Outcome {label!r} is {role}, so its difference was set by the match and is not an "
        "effect. Name another outcome, or match again without this column."
    )


def read_outcome(frame: pd.DataFrame, study: Study, label: Hashable) -> Column:
    """The kept rows' outcomes."""
    check_role(study, label)
    column = outcome_column(look_up(frame, label).take(study.rows))
    _check_values(column, study, _equal_covariates(column.values, study))
    return column


def _equal_covariates(values: Floats, study: Study) -> set[int]:
    dense = np.flatnonzero(~study.is_rare[: len(study.covariates)]).tolist()
    return {at for at in dense if _same(values, study.covariates[at].values)}


def _same(first: Floats, second: Values) -> bool:
    return all(np.array_equal(first[:n], second[:n], equal_nan=True) for n in (16, None))


def _check_values(column: Column, study: Study, copies: set[int]) -> None:
    if copies and len(np.unique(column.values)) > 2:
        other = study.covariates[min(copies)].label
        raise _was_seen(column.label, f"a copy of the matching covariate {other!r}")
    seen = column.seen
    if not len(seen) or seen.min() == seen.max():
        raise DataError(
            f"Outcome {column.label!r} {'has the same value' if len(seen) else 'is missing'} in "
            "every matched row, so there is no effect to estimate. Check the column."
        )


def outcome_column(series: pd.Series) -> Column:
    """Numbers as they are, and yes/no answers as one and zero."""
    guards.check_not_partly_labelled(series)
    column = unchecked_outcome(series)
    if not column.is_category:
        guards.check_finite(column)
        return column
    guards.check_not_numbers_as_text(column)
    raise DataError(
        f"Outcome {column.label!r} holds the labels {listing(map(repr, column.levels))}, but an "
        "outcome is a number, a boolean or yes/no. Make a column for the event of interest, such "
        f"as frame[{column.label!r}] == {column.levels[-1]!r}, with NaN where it is not known."
    )


def unchecked_outcome(series: pd.Series) -> Column:
    """It is left a category if its labels are not answers."""
    column = read_column(series.astype(object) if declares_levels(series) else series)
    answers = [ANSWERS.get(level.casefold(), np.nan) for level in column.levels]
    if not column.is_category or np.isnan(answers).any():
        return column
    return Column(column.label, "number", np.append(answers, np.nan).take(column.values))


class Examples(NamedTuple):
    """A few of an outcome's values, on which it passes or fails each check as all its rows do."""

    values: pd.Series
    infinite: int  # rows
    copies: set[int]  # the covariates that it equals

    @classmethod
    def of(cls, series: pd.Series, study: Study) -> Examples:
        """From one partition."""
        guards.check_not_partly_labelled(series)
        values = (column := unchecked_outcome(series)).values
        if column.is_category:
            rows = _first_of_each(series)
        else:
            seen = np.flatnonzero(~np.isnan(values))
            ends = seen[[values[seen].argmin(), values[seen].argmax()]] if len(seen) else seen
            unusual = ~np.isin(values, values[ends]), np.isnan(values)
            rows = np.concatenate([ends, *(np.flatnonzero(each)[:1] for each in unusual)])
        few = series.take(rows).reset_index(drop=True)
        return cls(few, int(np.isinf(values).sum()), _equal_covariates(values, study))

    def merged(self, other: Examples) -> Examples:
        some = [each.values.astype(object) for each in (self, other)]
        values = pd.concat([each for each in some if len(each)] or some, ignore_index=True)
        values = values.take(_first_of_each(values))
        return Examples(values, self.infinite + other.infinite, self.copies & other.copies)

    def checked(self, study: Study) -> Column:
        if self.infinite:
            all_infinite = np.broadcast_to(np.inf, self.infinite)
            guards.check_finite(Column(self.values.name, "number", all_infinite))
        column = outcome_column(self.values)
        _check_values(column, study, self.copies)
        return column


def _first_of_each(series: pd.Series) -> Indices:
    """Where a gap and each value first are, up to more values than any category may have."""
    return np.unique(distinct(series)[0], return_index=True)[1][: MAX_STRATA + 2]
