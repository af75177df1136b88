"""The record of a finished match."""

from collections import Counter
from dataclasses import replace

import numpy as np

from .._balance.dependence import DoseSpread, nonlinear_dependence, regression_p_values
from .._core.limits import MAX_LEVELS
from .._core.treatment import Dose
from .._core.types import Penalty
from .._matching.population import Population
from .._matching.result import Findings
from .record import DoseFacts, Record


def describe(result: Findings, left_out: Counter[str], rule: Penalty, solver: str) -> Record:
    population = result.population
    study, design, before = population.study, population.study.design, population.before
    return Record(
        design=design,
        kinds=tuple(column.kind for column in study.covariates),
        levels=tuple(column.levels for column in study.covariates),
        exact_levels=tuple(c.levels if len(c.levels) <= MAX_LEVELS else None for c in study.exact),
        before=replace(before, ks=before.ks.max(axis=1, keepdims=True, initial=0)),
        exempt_terms=result.criteria.exempt_terms,
        dose=_dose_facts(population) if isinstance(design.kind, Dose) else None,
        selections=population.selections,
        rows_before=tuple(population.sizes_before.tolist()),
        rows_kept=tuple(result.sizes.tolist()),
        no_treatment=left_out["no_treatment"],
        zero_weight=left_out["zero_weight"],
        **result.strata._asdict(),
        groups=result.groups,
        outside=result.outside,
        unmatched=tuple(population.unmatched),
        trimmed=tuple(population.trimmed),
        regions=result.regions,
        joint=design.mode == "kernel",
        penalty_rule=rule if isinstance(rule, str) else "given",
        penalty=result.penalty,
        bound=result.bound,
        solver=solver,
        scalings=population.hashed.scalings,
        ranks=population.hashed.ranks,
        fingerprint=result.fingerprint,
    )


def _dose_facts(population: Population) -> DoseFacts:
    study, before = population.study, population.before
    p_values = regression_p_values(study, population.parts, before).tolist()
    return DoseFacts(
        *DoseSpread.of(population.parts)[:4],
        dependence=nonlinear_dependence(study, population.hashed.hashes),
        p_values=tuple(None if np.isnan(p) else p for p in p_values),
    )
