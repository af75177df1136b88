"""The balance table."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from ._balance import Balance, find_terms, measure, standardise, term_names
from ._columns import level_name
from ._dependence import regression_p_values
from ._reading import read_study
from ._recall import Match
from ._study import Array, Design


def match_table(match: Match) -> pd.DataFrame:
    record, design = match.record, match.record.design
    scale = record.before.scale(design)
    before, after = _columns(design, record.before, scale), _columns(design, match.after, scale)
    last = {}
    if record.dose is not None:
        before["p_value"] = np.array(record.dose.p_values, dtype=float)
        after["p_value"] = regression_p_values(match.study, match.after)
        last["drift"] = standardise(after["mean"] - before["mean"], scale)
    columns = {
        f"{name}_{when}": source[name]
        for name in before
        for when, source in (("before", before), ("after", after))
    }
    return pd.DataFrame(columns | last, index=_index(match.names))


def plain_table(
    frame: pd.DataFrame, treatment: Hashable, covariates: Any, **options: Any
) -> pd.DataFrame:
    study = read_study(frame, treatment, covariates, **options)[0]
    balance = measure(study, find_terms(study))
    columns = _columns(study.design, balance, balance.scale(study.design))
    if study.design.is_dose:
        columns["p_value"] = regression_p_values(study, balance)
    index = _index(term_names(balance.terms, study.columns))
    return pd.DataFrame({f"{name}_before": values for name, values in columns.items()}, index=index)


def _index(names: list[object]) -> pd.Index:
    return pd.Index(names, name="covariate", tupleize_cols=False)


def _columns(design: Design, balance: Balance, scale: Array) -> dict[str, Array]:
    if design.is_dose:
        columns = dict(zip(("corr", "corr_exposed"), balance.corr.T, strict=False))
        return columns | {"mean": balance.mean[:, 0]}
    variance = balance.variance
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
    return {
        "smd": balance.smd(scale),
        "ks": balance.ks.max(axis=1),
        "variance_ratio": ratio,
    } | means
