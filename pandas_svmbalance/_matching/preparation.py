"""Grow kernel mode's features until a search finds no region that they leave unbalanced."""

from collections.abc import Callable, Iterator

import numpy as np

from .._balance.regions.contrasts import ArmContrast
from .._balance.regions.empty import NEARLY_NONE
from .._balance.regions.joint import UnbalancedRegion
from .._balance.regions.region import Surface
from .._balance.regions.screening import EmptyRegion, is_lacking
from .._core.study import Study
from .matcher import Matcher
from .population import Population
from .task import Task

_MOST_SEARCHES, _MOST_STARTS = 8, 3  # each costs a whole solve
_LENIENCE = 0.5  # shares are mended from this far under the limit on z, to leave room for the draw
_SCARCE = 0.05  # rows of the arm for each other row, in a region that resists balancing
_UNFILLED = 0.25  # the part of its share under which a region that resists has no counterparts
_FEW = 3  # regions: so few that come back after a search are short of rows, and get more weight
_HEAVIEST = 4.0  # the most that a region's gain grows, or it would crowd out the covariates
_PATIENCE = 3  # searches in a row that may find no less than the best before them
_BETTER = 0.95  # of the least excess so far: any nearer to it is the search's noise


def prepare(
    study: Study, solver: str, with_ks: bool = False, centres: tuple[float, ...] = ()
) -> Matcher:
    """A matcher for the study. Its features are those that the automatic penalty needs."""

    def start(known: list[EmptyRegion]) -> Matcher:
        return Matcher(Task(Population(study).check().screen(known), solver, centres), with_ks)

    return grown(start)


def grown[M: Matcher](start: Callable[[list[EmptyRegion]], M]) -> M:
    """`start` gives a fresh matcher, to which these regions are known to have no counterparts."""
    known: list[EmptyRegion] = []
    for starts_left in range(_MOST_STARTS, 0, -1):
        matcher, lacks = _grow(start(known), may_restart=starts_left > 1)
        if not lacks:
            break
        known += lacks
    return matcher


def _grow[M: Matcher](matcher: M, may_restart: bool) -> tuple[M, list[EmptyRegion]]:
    """Search the shares and then the rows drawn, and balance what is found.

    A region that has no counterparts cannot be balanced: it is returned, for a fresh start.
    """
    best, least, best_search, searches = matcher, np.inf, 0, 0
    while (kernel := matcher.task.kernel) is not None:
        found, searches = matcher.unbalanced_shares(_LENIENCE), searches + 1
        if (excess := _excess(found)) < _BETTER * least:
            best, least, best_search = matcher, excess, searches
        is_past = any(imbalance.z > imbalance.limit for imbalance in found)
        is_resisting = is_past and searches > 1 and len(found) <= _FEW
        is_stuck = searches - best_search >= _PATIENCE or searches > _MOST_SEARCHES
        if is_stuck and is_past:
            # The weight on a gap has driven it to where rows are short, if they are anywhere.
            if may_restart and (lacks := list(_lacks(matcher.task, found, np.inf))):
                return matcher, lacks
            matcher = best  # what was added since has only taken balance from the other features
        if is_stuck or not kernel.new_among(imbalance.region for imbalance in found):
            if (subset := matcher.attempt(matcher.choose("auto"))[1]) is None:
                # With no subset to be had, the rows that were only suspected are the likely cause.
                suspects = matcher.task.population.suspects * may_restart
                return matcher, [lack._replace(standing="certain") for lack in suspects]
            found = subset.regions
        new = [] if is_stuck else kernel.new_among(imbalance.region for imbalance in found)
        scarcity = _scarcity(is_resisting, is_last=not new)
        lacks = list(_lacks(matcher.task, found, scarcity)) if may_restart else []
        if lacks or not new:
            return matcher, lacks
        weight = min(2.0 ** (searches - 1), _HEAVIEST) if is_resisting else 1.0
        matcher = matcher.with_regions(new, weight)
    return matcher, []


def _excess(found: list[UnbalancedRegion]) -> float:
    """A sum of roots, so that one region which nothing moves does not hide gains in the others."""
    return sum(max(imbalance.z - imbalance.limit + _LENIENCE, 0) ** 0.5 for imbalance in found)


def _scarcity(is_resisting: bool, is_last: bool) -> float:
    """The rows of an arm, for each other row, under which an unfilled region is given up."""
    return np.inf if is_last else _SCARCE if is_resisting else NEARLY_NONE


def _lacks(task: Task, found: list[UnbalancedRegion], scarcity: float) -> Iterator[EmptyRegion]:
    study = task.study
    for region, contrast, shares, z, limit, _ in found:
        is_unfilled = min(shares) < _UNFILLED * max(shares) and z >= limit
        if not (isinstance(contrast, ArmContrast) and is_unfilled) or isinstance(region, Surface):
            continue
        # Where an arm has too many, only a single other arm can be the one that lacks them.
        arms = (contrast.arm,) if shares[0] < shares[1] else contrast.others
        if len(arms) > 1 or (arm := arms[0]) not in study.design.matched_arms:
            continue
        if is_lacking(task.population.parts, region, arm, contrast, scarcity):
            yield EmptyRegion(region, arm, "thin")
