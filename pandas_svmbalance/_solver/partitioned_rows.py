"""From the solution of a problem in partitions to its whole rows, or to its weights.

A row is kept if its margin, plus its noise, is positive. The few rows that are nearest to being
drawn otherwise come to this process, where they take out the imbalance that the draw put in.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from .._core.partitions import Partitions, tally
from .._core.types import Floats, Indices, Kept, Mask, Values
from .partitioned import KeyedProblem, PartitionedProblem, Picked, Visit, reaches, visit_all
from .passes import Totals, sweep
from .problem import Problem
from .relaxation import (
    ACCEPTED_GAP,
    DRAW_GAP,
    FEW_ROUNDS,
    PROXIMAL_WEIGHT,
    Relaxation,
    draw_noise,
    hard_margin,
    is_feasible,
)
from .rounding import round_rows
from .subsampling import Iterate
from .weighting import checked_weights, weights_at

_MOST_DRAWS = 3  # each frees four times the rows of the last
_LITTLE = 0.003  # of the bound: a first draw that falls further short has strained its few rows
_OUTER, _FEW = 0.7, 0.004  # of the limit on distance; of the kept rows


class PartitionedSolution(NamedTuple):
    relaxation: Relaxation
    mean: Floats  # of the kept rows' features
    margins: Partitions[Floats]
    keep: Partitions[Kept]
    sample: Kept  # the same for the problem's own rows, but for the few that were changed


def weigh_partitions(
    problem: PartitionedProblem, penalty: float, point: Iterate
) -> PartitionedSolution | None:
    b, width = point.b, point.width

    def visit(part: KeyedProblem) -> tuple[Floats, Floats, Totals]:
        margins, totals = sweep(part, b, width)
        return margins, weights_at(margins, width, part.weights), totals

    visits = problem.parts.map(visit).persist()
    totals = reduce(Totals.plus, visits.map(lambda found: found[2]))
    if (found := checked_weights(problem, penalty, point, problem.sweep(b)[0], totals)) is None:
        return None
    margins, keep = visits.map(lambda own: own[0]), visits.map(lambda own: own[1])
    return PartitionedSolution(found, found.total / found.kept, margins, keep, found.share)


def _is_drawn(problem: KeyedProblem, margins: Floats, width: float) -> Mask:
    return (margins + draw_noise(problem, width) > 0) & (problem.weights > 0)


def _distance(problem: KeyedProblem, margins: Floats, reach: Floats, width: float) -> Floats:
    distance = np.abs(margins + draw_noise(problem, width)) / reach
    return np.where(problem.weights > 0, distance, np.inf)


class _Draw(NamedTuple):
    near: Picked
    went: Sequence[Indices]  # where each partition's rows stand among those
    stays: Partitions[tuple[Values, ...]]  # every row's margin, and whether it was drawn
    fixed: Floats  # the weight of the other rows that are kept, on each side
    relaxation: Relaxation
    is_final: bool  # whether freeing more rows would change next to none


def draw_partitions(
    problem: PartitionedProblem, penalty: float, point: Iterate
) -> PartitionedSolution | None:
    size, tried = problem.capacity(penalty), []
    for _ in range(_MOST_DRAWS):
        tried.append(found := _draw(problem, penalty, point, min(size, problem.most_rows)))
        if found.is_final or size >= min(problem.most_rows, problem.table_rows):
            break
        size *= 4
    # The values of two good draws are so close that round-off would choose between them.
    found = max(tried, key=lambda each: (each.is_final, each.relaxation.value))
    if (rounded := _rounded(problem, found, penalty, point.width)) is None:
        return None
    (chosen, mean), places = rounded, found.near.places

    def kept(stays: tuple[Values, ...], changes: tuple[Indices, Mask]) -> Mask:
        keep = stays[1].copy()
        keep[changes[0]] = changes[1]
        return keep

    keep = found.stays.map(kept, [(places[at], chosen[at]) for at in found.went])
    sample = _is_drawn(problem, problem.sweep(point.b)[0], point.width)
    return PartitionedSolution(found.relaxation, mean, found.stays.map(itemgetter(0)), keep, sample)


def _draw(problem: PartitionedProblem, penalty: float, point: Iterate, size: int) -> _Draw:
    """One pass, and the solution on about `size` rows."""
    b, width, (pilot, stands_for) = point.b, point.width, problem.pilot
    reach, all_reach = reaches(problem, point.reach, point.all_reach)
    order = np.argsort(distances := _distance(pilot, pilot.sweep(b)[0], reach, width))
    limit = np.append(distances[order], np.inf)[stands_for[order].cumsum().searchsorted(size)]

    def visit(part: KeyedProblem, reach: Floats | None) -> Visit:
        noise, weights = draw_noise(part, width), part.weights
        margins, total = part.sweep(b, lambda m, rows: (m + noise[rows] > 0) * weights[rows])
        mass = (drawn := _is_drawn(part, margins, width)) * weights.astype(float)
        earned, hinge = part.earned(mass) + mass @ noise, mass @ (margins + noise)
        totals = Totals(total, *map(float, (mass.sum(), earned, 0, hinge)))
        reach = part.leverage if reach is None else reach
        near = np.flatnonzero((_distance(part, margins, reach, width) <= limit) & (weights > 0))
        mass[near] = 0
        fixed = tally(part.sides > 0, 2, mass)
        picked = Picked.of(part, near, margins)._replace(leverage=reach[near])
        return Visit((margins, drawn), totals, picked, fixed)

    stays, totals, picked, fixed = visit_all(problem.parts, visit, all_reach)
    near, went = Picked.joined(picked)
    found, alone = _solve_near(problem, near, penalty, point, totals), near.problem(problem)
    if problem.smoothing and size <= problem.capacity(penalty):
        is_near = found.value >= (1 - _LITTLE) * found.bound
        return _Draw(near, went, stays, fixed, found, found.converged and is_near)
    # Rows that changed near the limit show that some past it would too.
    is_outer = _distance(alone, near.margins, near.leverage, width) > _OUTER * limit
    changed = np.abs(found.share - _is_drawn(alone, near.margins, width)) @ (
        near.weights * is_outer
    )
    return _Draw(near, went, stays, fixed, found, found.converged and changed <= _FEW * found.kept)


def _rounded(
    problem: Problem, found: _Draw, penalty: float, width: float
) -> tuple[Mask, Floats] | None:
    """Whole rows among those that are near. Two more, which cannot change, stand for the rest."""
    near, relaxation = found.near, found.relaxation
    rewards = near.rewards + draw_noise(near.problem(problem), width)
    extended = near._replace(
        weights=np.append(near.weights, found.fixed),
        sides=np.append(near.sides, [-1, 1]),
        rewards=np.append(rewards, [1, 1]),
    )
    share, margins = (np.append(x, [1, 1]) for x in (relaxation.share, relaxation.margins))
    return round_rows(
        extended.problem(problem), replace(relaxation, share=share, margins=margins), penalty
    )


def _solve_near(
    whole: Problem, near: Picked, penalty: float, point: Iterate, totals: Totals
) -> Relaxation:
    problem = near.problem(whole)
    moments, noise = problem.moments, draw_noise(problem, point.width)
    start = _is_drawn(problem, near.margins, point.width).astype(float)
    active = near._replace(rewards=near.rewards + noise).active(problem)
    active.fix_other_rows(start, totals.total, totals.kept, totals.earned)
    bound, b = totals.hinge + moments.loss(point.b, penalty), point.b
    active.most_gain = 0.5 * bound + 10
    for done in range(FEW_ROUNDS):
        active.proximal_weight = PROXIMAL_WEIGHT / 10**done * moments.elastic
        narrower = replace(point, b=b, width=point.width / 4)
        share, total, kept, b = hard_margin(active, penalty, narrower, bool(whole.smoothing))
        if feasible := is_feasible(moments, total, kept):
            break
    earned = active.fixed_reward + float((share * active.weights) @ active.rewards)
    value = earned - moments.cost(total, kept, penalty)
    gap = DRAW_GAP if whole.smoothing else ACCEPTED_GAP
    converged = bool(feasible and abs(bound - value) <= gap * bound + 0.5)
    rows = np.arange(len(share))
    return Relaxation(point.b, active.margins(b), share, rows, total, kept, value, bound, converged)
