"""A whole match or weighting, from the caller's frame to the result."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from .._core.errors import DataError
from .._core.progress import showing
from .._core.types import Labels, Penalty
from .._input.labels import new_label
from .._input.options import read_penalty
from .._input.outside import read_outside
from .._input.sparse import take_rows
from .._input.study import read_study
from .._matching.designs import solve_design
from .._record.describe import describe
from .._record.recall import Origin, forget, other_columns, recall_original, remember
from .._record.storage import KEY, dumps
from .._solver.qp import check_solver
from .cautions import warn_of

_MOST_TIES = 5_000  # remembered: a sort that moves any tied rows moves many


def match(
    frame: pd.DataFrame,
    treatment: Hashable,
    covariates: Labels,
    *,
    penalty: Penalty = "auto",
    solver: str = "quadprog",
    progress: bool | None = None,
    target: object = None,
    **options: Any,
) -> pd.DataFrame:
    forget(frame)
    rule, solver = read_penalty(penalty), check_solver(solver)
    has_target = target is not None
    study, left_out = read_study(frame, treatment, covariates, has_target=has_target, **options)
    design = study.design
    if design.ratio and design.target.is_fixed and rule != "auto":
        raise DataError("ratio= and penalty= each set the size of the subset. Give only one.")
    with showing("Matching", progress):
        result = solve_design(
            study, rule, solver, read_outside(study, target) if has_target else None
        )
    record, rows = describe(result, left_out, rule, solver), result.row_facts()
    warn_of(result, record)
    ties = np.sort(rows.ties[:: len(rows.ties) // _MOST_TIES + 1])
    tied = other_columns(frame, ties, design)
    origin = Origin(record, frame.index, *rows._replace(ties=ties), tied, result.bands)
    matched = take_rows(frame, study.rows.take(rows.kept))
    if rows.weights is not None:
        matched[design.weight_name] = rows.weights
    matched.attrs[KEY] = dumps(record)
    remember(frame, origin)
    return matched


def weight(
    frame: pd.DataFrame, treatment: Hashable, covariates: Labels, name: Hashable, **options: Any
) -> pd.DataFrame:
    forget(frame)
    label = weight_label(frame, name, options["penalty"])
    return match(frame, treatment, covariates, weight_name=label, **options)


def weight_label(frame: pd.DataFrame, name: Hashable, penalty: Penalty) -> Hashable:
    if read_penalty(penalty) == "gacv":
        raise DataError('penalty="gacv" is defined for a subset only. Use "auto" or a number.')
    return new_label(frame, name)


def scores(frame: pd.DataFrame) -> pd.DataFrame:
    found = recall_original(frame)
    assert found.whole is not None and found.origin is not None
    kept, share = np.zeros(len(frame), dtype=bool), np.zeros(len(frame))
    score = np.full(len(frame), np.nan)
    kept[found.study.rows] = True
    score[found.whole.rows], share[found.whole.rows] = found.origin.scores, found.origin.shares
    if found.origin.weights is not None:
        share[:], share[found.study.rows] = 0.0, found.origin.weights
    return pd.DataFrame({"kept": kept, "score": score, "share": share}, index=frame.index)
