"""Recognise arms that do not overlap, and say which covariates are at fault."""

import numpy as np

from ._balance import Balance
from ._errors import OverlapError, listing
from ._promise import Breach
from ._study import Design, Study
from ._unmatched import OVERLAP


def check_separation(study: Study, before: Balance) -> None:
    """Refuse a covariate on which two arms have no values in common."""
    covariates = study.covariates
    if study.design.is_dose:
        return
    owner = np.array([term.covariate for term in before.terms])
    gapped = owner[[term.level is not None for term in before.terms]]
    at_fault = []
    for at in np.unique(owner[before.ks.max(axis=1) > 0.5 / np.bincount(owner)[owner]]):
        if at >= len(covariates):
            continue
        gaps = before.ks[owner == at]
        if covariates[at].is_category:
            apart = gaps.sum(axis=0) / 2
        else:
            # A number with gaps is separated only if being missing is.
            apart = gaps[-1] if at in gapped else gaps[0]
        if apart.max() > 1 - 1e-12:
            at_fault.append(covariates[at].label)
    if at_fault:
        raise OverlapError(
            f"{listing(map(repr, at_fault))} separates the arms: no value or range of it is found "
            "in both, so no subset can balance it. If it is a copy or a consequence of the "
            "treatment, leave it out of the covariates; if it confounds, these data cannot "
            "answer the question."
        )


def refusal(
    design: Design,
    names: list[object],
    breaches: list[Breach],
    lead: str,
    *,
    exact_method: bool,
    may_trim: bool,
) -> OverlapError:
    worst = {breach.term: breach for breach in reversed(breaches)}
    faults = [
        f"{names[b.term]!r} ({b.statistic} {b.value:.3g}, limit {b.limit:.3g})"
        for b in breaches
        if worst[b.term] is b
    ]
    found = f"{lead} {listing(faults, 8)}." if faults else "Too few rows can be kept."
    remedies = ["fewer or coarser covariates"]
    if not faults or any(breach.statistic != "KS" for breach in breaches):
        remedies.insert(0, "a larger tolerance=")
    if design.exact:
        remedies.insert(0, "fewer or coarser exact= strata")
    if design.estimand != "overlap":
        trim = "trim=True, which drops any rows that have no counterparts"
        remedies.insert(0, trim if may_trim else "filtering out the rows that are hardest to match")
        if len(design.arms) <= 2:
            remedies.insert(0, OVERLAP)
    if exact_method:
        remedies.insert(0, 'penalty="auto", since penalty=0 demands exactly equal means')
    return OverlapError(
        f"No balanced subset was found for estimand={design.estimand!r}. {found} "
        f"Try {'; or '.join(remedies)}."
    )
