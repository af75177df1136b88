"""The record of a finished match."""

from dataclasses import replace
from typing import Any

import numpy as np

from ._dependence import nonlinear_dependence, regression_p_values
from ._duals import size_bound
from ._fingerprint import fingerprint
from ._guards import MAX_LEVELS
from ._matching import Subset
from ._record import DoseFacts, Record
from ._setup import Setup
from ._study import Array

_NAMED_STRATA = 10


def describe(
    setup: Setup,
    subset: Subset,
    kept: Array,
    left_out: dict[str, int],
    rule: str | float,
    solver: str,
) -> Record:
    study, design, population = setup.study, setup.design, setup.population
    return Record(
        design=design,
        kinds=tuple(column.kind for column in study.covariates),
        levels=tuple(column.levels for column in study.covariates),
        exact_levels=tuple(c.levels if len(c.levels) <= MAX_LEVELS else None for c in study.exact),
        before=replace(setup.before, ks=setup.before.ks.max(axis=1, keepdims=True, initial=0)),
        excused=setup.promise.excused,
        dose=_dose_facts(setup) if design.is_dose else None,
        rows_before=tuple(population.whole.arm_sizes().tolist()),
        rows_kept=tuple(study.arm_sizes(kept).tolist()),
        no_treatment=left_out["no_treatment"],
        zero_weight=left_out["zero_weight"],
        **_strata_facts(setup, kept),
        unmatched=tuple(population.unmatched),
        trimmed=tuple(population.trimmed),
        joint=design.mode == "kernel",
        penalty_rule=rule if isinstance(rule, str) else "given",
        penalty=subset.penalty,
        bound=size_bound(setup, subset),
        solver=solver,
        rulers=population.coded.rulers,
        ranks=population.coded.ranks,
        fingerprint=fingerprint(population.coded.hashes.take(kept)),
    )


def _strata_facts(setup: Setup, kept: Array) -> dict[str, Any]:
    strata, none = setup.strata, np.empty(0, dtype=np.intp)
    dropped = none if strata is None else np.flatnonzero(~strata.usable)
    thin, shortfall = strata.thin(kept) if strata and setup.allocations else (none, 0.0)
    for_whole_sample = strata and setup.allocations and setup.design.target is None
    return {
        "strata": len(strata.usable) if strata else 0,
        "strata_dropped": len(dropped),
        "strata_dropped_names": tuple(strata.names(dropped[:_NAMED_STRATA])) if strata else (),
        "strata_thin": len(thin),
        "strata_thin_names": tuple(strata.names(thin[:_NAMED_STRATA])) if strata else (),
        "strata_shortfall": float(shortfall),
        "strata_shares": tuple(strata.shares.tolist()) if strata and for_whole_sample else (),
    }


def _dose_facts(setup: Setup) -> DoseFacts:
    study = setup.study
    p_values = regression_p_values(study, setup.before).tolist()
    return DoseFacts(
        *study.dose_spread(),
        dependence=nonlinear_dependence(study, setup.population.coded.hashes),
        p_values=tuple(None if np.isnan(p) else p for p in p_values),
    )
