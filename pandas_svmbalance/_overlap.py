"""Recognise arms that do not overlap, and say which covariates are at fault."""

import numpy as np

from ._balance import Balance
from ._errors import OverlapError, listing
from ._promise import KS_LIMIT, Breach, ks_limits
from ._setup import Setup

_BEYOND = "share beyond an arm's range"


def check_separation(setup: Setup) -> None:
    """Refuse a covariate on which two arms have no values in common."""
    before, covariates = setup.before, setup.study.covariates
    if setup.design.is_dose:
        return
    owner = np.array([term.covariate for term in before.terms])
    gapped = owner[[term.level is not None for term in before.terms]]
    at_fault = []
    for at in np.unique(owner[before.ks.max(axis=1) > 0.5 / np.bincount(owner)[owner]]):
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


def beyond_support(setup: Setup, after: Balance) -> list[Breach]:
    """The covariates on which much of the target population lies beyond every row of an arm.

    A subset that is small enough would pass the KS limit, since that grows with chance.
    """
    basis, design = setup.basis, setup.design
    if design.mode != "kernel" or setup.solved_arms == [None]:
        return []
    limits, weights = ks_limits(setup.before.size).max(axis=1), basis.weights[basis.target]
    breaches = []
    for row, term in enumerate(basis.terms[: len(basis.numbers)]):
        if after.ks[term].max() <= KS_LIMIT and design.target is not None:
            continue
        values = np.where(basis.gaps.get(row, np.False_), np.nan, basis.numbers[row])
        target = values[basis.target]
        for arm in setup.solved_arms:
            assert arm is not None
            own = values[basis.arm(arm)]
            beyond = max(
                (target < np.fmin.reduce(own)) @ weights, (target > np.fmax.reduce(own)) @ weights
            )
            share = beyond / max(~np.isnan(target) @ weights, 1e-30)
            if share > limits[term]:
                breaches.append(Breach(term, _BEYOND, share, limits[term]))
    return breaches


def refusal(setup: Setup, breaches: list[Breach], exact_method: bool) -> OverlapError:
    design, before = setup.design, setup.before
    lead = "The closest subset leaves"
    if not breaches:
        lead, breaches = "Before matching, the worst are", setup.promise.breaches(before)
    worst = {breach.term: breach for breach in reversed(breaches)}
    faults = [
        f"{setup.names[b.term]!r} ({b.statistic} {b.value:.3g}, limit {b.limit:.3g})"
        for b in breaches
        if worst[b.term] is b
    ]
    found = f"{lead} {listing(faults, 8)}." if faults else "Too few rows can be kept."
    remedies = ["fewer or coarser covariates"]
    if not faults or any(breach.statistic not in ("KS", _BEYOND) for breach in breaches):
        remedies.insert(0, "a larger tolerance=")
    if design.exact:
        remedies.insert(0, "fewer or coarser exact= strata")
    if design.estimand != "overlap":
        remedies.insert(0, "filtering out the rows that have no counterparts")
        if len(design.arms) <= 2:
            remedies.insert(0, 'estimand="overlap", which may drop any row')
    if exact_method:
        remedies.insert(0, 'penalty="auto", since penalty=0 demands exactly equal means')
    return OverlapError(
        f"No balanced subset was found for estimand={design.estimand!r}. {found} "
        f"Try {'; or '.join(remedies)}."
    )
