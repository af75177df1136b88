"""Bring every arm to an outside population.

First the whole sample is weighted to what is known of that population: a frame's rows, or published
means. Those weighted rows say what it is like in every other covariate too, so a copy of them joins
the study as one more arm. The real arms are then brought to it, as they would be to the treated.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._balance.criteria import BalanceCriteria
from .._balance.measuring import measure
from .._balance.statistics import Balance
from .._core.errors import OverlapError, listing
from .._core.outside import Moment, Outside
from .._core.study import Study
from .._core.types import Floats
from .._features.terms import MISSING, term_names
from .._solver.weighting import calibrated
from . import refusals
from .population import Population
from .result import OutsideFacts, Result

TARGET = "target"  # the added arm's name
_FEWEST = 2.0  # effective rows of the sample that must stand for the population


def match_outside(
    study: Study,
    outside: Outside,
    solve: Callable[[Study], Result],
    weigh: Callable[[Study], Result],
) -> Result:
    """`solve` gives the match that was asked for, and `weigh` the automatic weights."""
    design, population, first = study.design, Population(study), None
    if outside.stacked is None:
        # In a fixed order, so that round-off does not depend on how the table was sorted.
        order = population.order.rows
        weights: Floats = np.empty(len(study))
        weights[order] = _to_moments(study.take(order), outside.moments)
    else:
        weights, first = _to_frame(study, outside.stacked, weigh)
    found = solve(_with_target_arm(study, weights))

    inner = found.population
    moments = _last_arm(inner.before)
    if first is not None and not inner.trimmed:
        _take_named(moments, study, population.before, outside, first)
    population.before = before = replace(population.before, outside=moments)
    population.trimmed, population.unmatched = inner.trimmed, inner.unmatched
    if first is not None:
        lacking = [each for each in first.population.unmatched if each.standing != "suspect"]
        beyond = (first.population.trimmed, lacking)
        for own, more in zip((population.trimmed, population.unmatched), beyond, strict=True):
            own += [replace(each, region=None, arm=None) for each in more]

    is_real = inner.rows[found.kept] < len(study)
    kept = inner.rows[found.kept[is_real]]
    balancing = None if found.weights is None else found.weights[is_real]
    rows = study.take(kept)
    after = measure(rows if balancing is None else rows.reweighted(balancing), before.terms)
    criteria = BalanceCriteria(design, before, found.criteria.exempt_terms)
    if violations := criteria.violations(after):
        names = term_names(before.terms, study.columns)
        raise refusals.refusal(design, names, violations, "The closest subset leaves", False)
    sides = 2 * study.treatment - 1 if len(design.arms) == 2 else 1
    size = None if first is None else float(first.population.before.size[:, 1].max())
    return replace(
        found,
        population=population,
        criteria=criteria,
        kept=kept,
        weights=balancing,
        after=after,
        scores=found.scores[: len(study)] * sides,
        shares=found.shares[: len(study)],
        outside=OutsideFacts(outside.named, size, float(inner.before.independent[:, -1].max())),
    )


def _to_moments(study: Study, moments: tuple[Moment, ...]) -> Floats:
    """The least variable weights that give the sample these means."""
    gaps = np.zeros(
        (len(study), len(moments)),
    )
    for gap, (at, value, mean) in zip(gaps.T, moments, strict=True):
        column = study.columns[at]
        own = (column.values if value is None else column.values == value)[~column.missing] - mean
        gap[~column.missing] = own / (own.std() or 1.0)
    factors = calibrated(gaps[:, np.argsort(gaps.sum(axis=0))], study.mass / study.mass.mean())
    if (
        factors is None
        or (weights := factors * study.mass).sum() ** 2 < _FEWEST * weights @ weights
    ):
        labels = dict.fromkeys(repr(study.columns[moment.column].label) for moment in moments)
        raise OverlapError(
            f"No mix of these rows has the target's means of {listing(labels, 12)} together. Check "
            "their units, or name fewer of them in target=."
        )
    return weights


def _to_frame(
    study: Study, stacked: Study, weigh: Callable[[Study], Result]
) -> tuple[Floats, Result]:
    """Weights that make the sample look like the frame, in the columns that they share."""
    try:
        found = weigh(stacked)
    except OverlapError as error:
        raise OverlapError(
            f"These rows, with all arms together, cannot stand for the frame in target=. {error}"
        ) from None
    assert found.weights is not None
    weights = np.zeros(len(stacked))
    weights[found.population.rows[found.kept]] = found.weights
    return weights[: len(study)], found


def _with_target_arm(study: Study, weights: Floats) -> Study:
    design, copied = study.design, np.flatnonzero(weights)
    both = study.take(np.append(np.arange(len(study)), copied))
    units = None
    if study.units is not None:
        units = np.append(study.units, study.units[copied] + study.units.max() + 1)
    return replace(
        both,
        design=replace(design, arms=(*design.arms, TARGET), has_target_arm=True),
        treatment=np.append(study.treatment, np.full(len(copied), len(design.arms))),
        weights=np.append(study.mass, weights[copied] * study.mass.mean() / weights[copied].mean()),
        units=units,
    )


def _last_arm(balance: Balance) -> Floats:
    """Its means, and its mean squared deviations."""
    seen = balance.mass[:, -1] / balance.mass[:, -1].max()
    mean = np.where(seen > 0, balance.mean[:, -1], balance.overall_mean)
    return np.array([mean, np.nan_to_num(balance.variance[:, -1]) * seen])


def _take_named(
    moments: Floats, study: Study, before: Balance, outside: Outside, first: Result
) -> None:
    """Put the frame's own moments in place of the weighted sample's, which are only near them."""
    frame, columns = first.population.before, first.population.study.columns
    own = _last_arm(frame)
    place = {(outside.named[t.covariate], t.level): at for at, t in enumerate(frame.terms)}
    for at, term in enumerate(before.terms):
        if (there := place.get(term[:2])) is None:
            continue
        # Levels or gaps that only the frame has would leave the others' shares short of one.
        theirs, ours = columns[frame.terms[there].covariate], study.columns[term.covariate]
        has_gaps = (term.covariate, MISSING) in place and not ours.has_gaps
        if term.level is None or (theirs.levels == ours.levels and not has_gaps):
            moments[:, at] = own[:, there]
