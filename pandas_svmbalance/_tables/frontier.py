"""Size against balance, a row per penalty."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from .._balance.criteria import BalanceCriteria
from .._core.errors import OverlapError
from .._core.progress import showing, tick
from .._core.types import Labels
from .._input.labels import look_up
from .._input.study import read_study
from .._matching.designs import prepare_any, result_of
from .._matching.matcher import Subset
from .._record.describe import describe
from .._record.recall import Match
from .._solver.qp import check_solver
from .effect import effect


def frontier(
    frame: pd.DataFrame,
    treatment: Hashable,
    covariates: Labels,
    outcome: Hashable,
    *,
    solver: str = "quadprog",
    progress: bool | None = None,
    **options: Any,
) -> pd.DataFrame:
    solver = check_solver(solver)
    study, left_out = read_study(frame, treatment, covariates, tolerance=None, **options)
    if outcome is not None:
        look_up(frame, outcome)
    with showing("Frontier", progress):
        matcher = prepare_any(study, solver, with_ks=True)
        task = matcher.task
        chosen = matcher.choose("auto")
        nearest = min(matcher.penalty_grid, key=lambda step: abs(np.log(step / chosen)))
        rows = []
        for penalty in sorted({*matcher.penalty_grid} - {nearest} | {chosen}, reverse=True):
            tick()
            subset = (
                matcher.attempt(chosen)[0] if penalty == chosen else matcher.unconstrained(penalty)
            )
            gacv = matcher.gacv(penalty, subset.solutions if subset else None)
            if penalty == chosen and (subset is None or subset.violations):
                # This row shows what `match` returns, which needs the promise as a constraint.
                with suppress(OverlapError):
                    subset = matcher.match(penalty)
            if subset is None:
                continue
            row = {"penalty": penalty, **_balance(task.criteria, subset), "gacv": gacv}
            balanced = not (subset.violations or matcher.searched(subset).regions)
            row |= {"balanced": balanced, "auto": penalty == chosen}
            if outcome is not None:
                facts = (result := result_of(matcher, subset)).row_facts()
                record, kept = describe(result, left_out, penalty, solver), facts.kept
                row |= _effect(Match(frame, record, study.take(kept), facts.hashes[kept]), outcome)
            rows.append(row)
    if not rows:
        matcher.match(chosen)  # raises, with the covariates at fault
    return pd.DataFrame(rows)


def _balance(criteria: BalanceCriteria, subset: Subset) -> dict[str, float]:
    statistics = criteria.statistics(subset.after)
    found = {f"max_{next(iter(statistics))}": float(criteria.gaps(subset.after).max())}
    found |= {"max_ks": float(statistics["ks"].max())} if "ks" in statistics else {}
    return {"n_kept": subset.rows} | found


def _effect(match: Match, outcome: Hashable) -> dict[str, float]:
    found = effect(match, outcome)
    names = ["estimate", "std_error", "ci_low", "ci_high"]
    if len(found) == 1:
        return dict(found[names].iloc[0])
    arms = match.record.design.arms[1:]
    return {f"{name}_{arm}": found[name].iloc[at] for at, arm in enumerate(arms) for name in names}
