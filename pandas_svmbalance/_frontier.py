"""Size against balance, a row per penalty."""

from collections.abc import Hashable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ._columns import look_up
from ._describe import describe
from ._errors import OverlapError
from ._matching import Subset
from ._preparation import prepare
from ._progress import showing, tick
from ._reading import read_study
from ._recall import Match
from ._setup import Setup
from ._solver.qp import check_solver

_HELD_CELLS = 320_000_000  # 1.3 GB


def frontier(
    frame: pd.DataFrame,
    treatment: Hashable,
    covariates: Any,
    outcome: Hashable | None,
    *,
    solver: str,
    progress: bool | None,
    **options: Any,
) -> pd.DataFrame:
    solver = check_solver(solver)
    study, left_out = read_study(frame, treatment, covariates, **options)
    if outcome is not None:
        look_up(frame, outcome)
    with showing("Frontier", progress):
        matcher = prepare(study, solver, with_ks=True)
        setup = matcher.setup
        for basis in (held := set(map(setup.features, setup.solved_arms))):
            basis.hold(_HELD_CELLS // len(held))
        chosen = matcher.choose("auto")
        nearest = min(matcher.ladder, key=lambda rung: abs(np.log(rung / chosen)))
        rows = []
        for penalty in sorted({*matcher.ladder} - {nearest} | {chosen}, reverse=True):
            tick()
            subset = matcher.unconstrained(penalty)
            gacv = matcher.gacv(penalty, subset.solutions if subset else None)
            if penalty == chosen and (subset is None or subset.breaches):
                # This row shows what `match` returns, which needs the promise as a constraint.
                with suppress(OverlapError):
                    subset = matcher.match(penalty)
            if subset is None:
                continue
            row = {"penalty": penalty, **_balance(setup, subset), "gacv": gacv}
            balanced = not (subset.breaches or matcher.searched(subset).regions)
            row |= {"balanced": balanced, "auto": penalty == chosen}
            if outcome is not None:
                kept = setup.positions(subset.keep)
                record = describe(setup, subset, kept, left_out, penalty, solver)
                hashes = setup.population.coded.hashes[kept]
                row |= _effect(Match(frame, record, setup.study.take(kept), hashes), outcome)
            rows.append(row)
    if not rows:
        matcher.match(chosen)  # raises, with the covariates at fault
    return pd.DataFrame(rows)


def _balance(setup: Setup, subset: Subset) -> dict[str, float]:
    design, after = setup.design, subset.after
    size = {"n_kept": int(np.count_nonzero(subset.keep))}
    if design.is_dose:
        return size | {"max_corr": np.abs(after.corr).max()}
    worst = np.abs(after.smd(setup.before.scale(design))).max()
    return size | {"max_smd": worst, "max_ks": after.ks.max()}


def _effect(match: Match, outcome: Hashable) -> dict[str, float]:
    from ._effects import effect

    found = effect(
        match,
        outcome,
        measure="difference",
        adjust="auto",
        by=None,
        cluster=None,
        reference=None,
        level=0.95,
    )
    names = ["estimate", "std_error", "ci_low", "ci_high"]
    if len(found) == 1:
        return dict(found[names].iloc[0])
    arms = match.record.design.arms[1:]
    return {f"{name}_{arm}": found[name].iloc[at] for at, arm in enumerate(arms) for name in names}
