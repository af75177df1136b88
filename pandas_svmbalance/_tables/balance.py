"""The balance table."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from .._balance.criteria import BalanceCriteria
from .._balance.dependence import regression_p_values
from .._balance.measuring import measure
from .._balance.statistics import Balance
from .._core.errors import DataError
from .._core.partitions import Partitions, local
from .._core.study import Study
from .._core.types import Floats, Labels
from .._features.terms import find_terms, term_names
from .._input.columns import level_name
from .._input.labels import as_labels
from .._input.study import read_study
from .._record.recall import Match
from .compared import Compared, compared


def match_table(match: Match, extra: Labels = None) -> pd.DataFrame:
    record, (own, *others) = match.record, compared(match, extra)
    table = _table(own)
    if record.dose is not None:
        table["p_value_before"] = np.array(record.dose.p_values, dtype=float)
        table["p_value_after"] = regression_p_values(match.study, match.parts, match.after)
        table["drift"] = match.after.drift(record.before, record.criteria.scale)[:, 0]
    if record.outside is not None:
        table["mean_target"] = record.before.moments[0]
    return pd.concat([table, *map(_table, others)]) if others else table


def _table(part: Compared) -> pd.DataFrame:
    after = _columns(part.criteria, part.after)
    before = {} if part.before is None else _columns(part.criteria, part.before)
    columns = {
        f"{name}_{when}": source.get(name, np.nan)
        for name in after
        for when, source in (("before", before), ("after", after))
    }
    return pd.DataFrame(columns, index=_index(part.names))


def check_plain(treatment: Hashable, covariates: Labels, options: dict[str, Any]) -> bool:
    """Whether the arguments ask for the balance of a frame as it stands, and not of its match."""
    is_plain = treatment is not None and covariates is not None
    if not is_plain and any(x is not None for x in (treatment, covariates, *options.values())):
        raise DataError(
            "balance_table takes no arguments but extra= for a match, and both treatment= and "
            "covariates= for any other frame."
        )
    return is_plain


def plain_table(
    frame: pd.DataFrame, treatment: Hashable, covariates: Labels, extra: Labels, **options: Any
) -> pd.DataFrame:
    labels = as_labels(frame, covariates) + as_labels(frame, extra)
    study = read_study(frame, treatment, list(labels), **options)[0]
    return table_before(study, local([study]), measure(study, find_terms(study)))


def table_before(study: Study, parts: Partitions[Study], balance: Balance) -> pd.DataFrame:
    """Of rows as they stand. `study` is any of those in `parts`."""
    columns = _columns(BalanceCriteria(study.design, balance), balance)
    if balance.corr.size:
        columns["p_value"] = regression_p_values(study, parts, balance)
    index = _index(term_names(balance.terms, study.columns))
    return pd.DataFrame({f"{name}_before": values for name, values in columns.items()}, index=index)


def _index(names: list[object]) -> pd.Index:
    return pd.Index(names, name="covariate", tupleize_cols=False)


def _columns(criteria: BalanceCriteria, balance: Balance) -> dict[str, Floats]:
    design, variance = criteria.design, balance.variance
    statistics = {str(name): values for name, values in criteria.statistics(balance).items()}
    if variance.shape[1] == 1:
        return {**statistics, "mean": balance.mean[:, 0]}
    if len(design.arms) == 2:
        means = {"mean_treated": balance.mean[:, 1], "mean_control": balance.mean[:, 0]}
        top, bottom = variance[:, 1], variance[:, 0]
    else:
        means = {
            f"mean_{level_name(a)}": m for a, m in zip(design.arms, balance.mean.T, strict=True)
        }
        top, bottom = variance.max(axis=1), variance.min(axis=1)
    defined = (bottom > 0) & ~np.array([term.binary for term in balance.terms])
    ratio = np.divide(top, bottom, out=np.full(len(top), np.nan), where=defined)
    return {**statistics, "variance_ratio": ratio, **means}
