"""A whole match, from the caller's frame to the matched one."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ._dependence import nonlinear_dependence, regression_p_values
from ._duals import row_scores, size_bound
from ._errors import BalanceWarning, ConvergenceWarning, listing, warn
from ._fingerprint import fingerprint
from ._matching import Matcher, Subset, read_penalty
from ._progress import showing
from ._reading import read_study
from ._recall import Origin, forget, recall_original, remember
from ._record import KEY, DoseFacts, Record, dumps
from ._setup import Setup
from ._solver.qp import check_solver
from ._study import Array

_NAMED_STRATA = 10


def match(
    frame: pd.DataFrame,
    treatment: Hashable,
    covariates: Any,
    *,
    penalty: Any,
    solver: str,
    progress: bool | None,
    **options: Any,
) -> pd.DataFrame:
    forget(frame)
    rule, solver = read_penalty(penalty), check_solver(solver)
    study, left_out = read_study(frame, treatment, covariates, **options)
    with showing("Matching", progress):
        setup = Setup(study)
        subset = Matcher(setup, solver).match(rule)
    _warn_of(setup, subset)
    kept = setup.positions(subset.keep)
    record = describe(setup, subset, kept, left_out, rule, solver)
    origin = Origin(record, frame.index, setup.coded.hashes, kept, row_scores(setup, subset))
    del setup, subset  # the features are as large as the frame that is about to be built
    matched = frame.take(study.rows.take(kept))
    matched.attrs[KEY] = dumps(record)
    remember(frame, origin)
    return matched


def scores(frame: pd.DataFrame) -> pd.DataFrame:
    found = recall_original(frame)
    assert found.whole is not None and found.origin is not None
    kept, score = np.zeros(len(frame), dtype=bool), np.full(len(frame), np.nan)
    kept[found.study.rows] = True
    score[found.whole.rows] = found.origin.scores
    return pd.DataFrame({"kept": kept, "score": score}, index=frame.index)


def _warn_of(setup: Setup, subset: Subset) -> None:
    if setup.promise.excused and (terms := setup.promise.pardoned(subset.after)):
        warn(
            f"{listing(repr(setup.names[term]) for term in terms)} could not be balanced: one arm "
            "lacks it, and fewer than five rows of another hold it. Those rows are not dropped "
            "for it; see balance_table(), and merge the level or filter them out if it matters.",
            BalanceWarning,
        )
    if not all(solution.relaxation.converged for solution in subset.solutions):
        warn(
            "The subset keeps the promise of balance, but the solver stopped short of the "
            "optimum, so a larger one may exist.",
            ConvergenceWarning,
        )


def describe(
    setup: Setup,
    subset: Subset,
    kept: Array,
    left_out: dict[str, int],
    rule: str | float,
    solver: str,
) -> Record:
    study, design, strata = setup.study, setup.design, setup.strata
    dropped = np.empty(0, dtype=int) if strata is None else np.flatnonzero(~strata.usable)

    def counts(treatment: Array) -> tuple[int, ...]:
        return (len(treatment),) if design.is_dose else tuple(np.bincount(treatment).tolist())

    return Record(
        design=design,
        kinds=tuple(column.kind for column in study.covariates),
        levels=tuple(column.levels for column in study.covariates),
        before=replace(setup.before, ks=setup.before.ks.max(axis=1, keepdims=True, initial=0)),
        excused=setup.promise.excused,
        dose=_dose_facts(setup) if design.is_dose else None,
        rows_before=counts(study.treatment),
        rows_kept=counts(study.treatment.take(kept)),
        no_treatment=left_out["no_treatment"],
        zero_weight=left_out["zero_weight"],
        strata=0 if strata is None else len(strata.usable),
        strata_dropped=len(dropped),
        strata_dropped_names=() if strata is None else tuple(strata.names(dropped[:_NAMED_STRATA])),
        penalty_rule=rule if isinstance(rule, str) else "given",
        penalty=subset.penalty,
        bound=size_bound(setup, subset),
        solver=solver,
        rulers=setup.coded.rulers,
        fingerprint=fingerprint(setup.coded.hashes.take(kept)),
    )


def _dose_facts(setup: Setup) -> DoseFacts:
    study = setup.study
    p_values = regression_p_values(study, setup.before).tolist()
    return DoseFacts(
        *study.dose_spread(),
        dependence=nonlinear_dependence(study, setup.coded.hashes),
        p_values=tuple(None if np.isnan(p) else p for p in p_values),
    )
