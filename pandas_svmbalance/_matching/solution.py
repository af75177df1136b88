"""Solve one part of a match, from its shares to whole rows or to weights."""

import math
from dataclasses import dataclass, replace

import numpy as np

from .._core.partitions import Partitions
from .._core.types import Floats, Kept
from .._solver.path import PenaltyPath
from .._solver.problem import Problem
from .._solver.relaxation import Relaxation, Shares, draw, relax
from .._solver.rounding import round_rows
from .._solver.tiny_strata_draw import draw_by_strata
from .._solver.weighting import fill_quotas, weigh
from .design_matrix import Subproblem
from .task import Task

# A row is extreme if its leverage is that of this many ordinary rows, or this share of the subset.
_EXTREME_ROWS, _EXTREME_SHARE = 10, 0.2
_MOST_CORRECTIONS = 3
_ROUNDING_BIAS = 0.25  # of a variance: what a covariate adds that is off by 0.8 standard errors
_SLIGHT = 0.02  # of a squared error, where a high penalty leaves far more imbalance than that


@dataclass(frozen=True)
class Solution:
    """One part's whole rows, or its weights."""

    subproblem: Subproblem
    penalty: float
    shares: Shares  # in kernel mode, what the rows were drawn from
    relaxation: Relaxation
    keep: Kept
    mean: Floats
    tied: float = 0.0  # the part of the kept weight that was in the band, and so left to chance
    # Where the subproblem's own rows are only a sample: the margins and `keep` of all the rows.
    all_margins: Partitions[Floats] | None = None
    all_keep: Partitions[Kept] | None = None


def solve_subproblem(
    task: Task, subproblem: Subproblem, path: PenaltyPath, penalty: float | None
) -> Solution | None:
    """Whole rows, if any were found. With no penalty, the most that meet the constraints."""
    penalty = penalty or path.base_penalty
    if subproblem.problem.is_weighting:
        return _weights(subproblem, path, penalty)
    found = _whole_rows(task, subproblem, path, penalty)
    return found and _without_rounding_bias(task, found, path)


def _whole_rows(
    task: Task, subproblem: Subproblem, path: PenaltyPath, penalty: float
) -> Solution | None:
    problem, shares, relaxation = relax_subproblem(task, subproblem, path, penalty)
    rounded = round_rows(problem, relaxation, penalty)
    point = path.at(penalty)[1]
    tied, subproblem = point.in_band / max(point.kept, 1e-9), subproblem._replace(problem=problem)
    return rounded and Solution(subproblem, penalty, shares, relaxation, *rounded, tied)


def _without_rounding_bias(task: Task, found: Solution, path: PenaltyPath) -> Solution:
    """Rounding many strata to whole rows moves the means, by much the same each time.

    So where that is past chance, the problem is solved again for means as far the other way.
    """
    asked = path.at(found.penalty)[0]
    moments, first = asked.moments, found.relaxation
    # Under a tolerance, the swaps that meet it decide where the means end.
    if asked.quotas is None or moments.disjoint**2 < first.kept or moments.radius.any():
        return found

    def error(mean: Floats, kept: float) -> float:
        """Squared bias plus variance, in variances of the first solution's mean."""
        return (moments.ridge(mean - moments.centre) / asked.typical_weight + 1 / kept) * first.kept

    wanted, aim = first.total / first.kept, moments
    unrounded = error(wanted, first.kept)
    for _ in range(_MOST_CORRECTIONS):
        so_far = error(found.mean, found.relaxation.kept)
        if so_far <= unrounded + max(_ROUNDING_BIAS, _SLIGHT * unrounded):
            break
        aim = replace(aim, centre=aim.centre - (found.mean - wanted) * moments.penalised)
        moved = path.near(replace(asked, moments=aim), found.penalty)
        again = _whole_rows(task, found.subproblem, moved, found.penalty)
        if again is None or error(again.mean, again.relaxation.kept) >= so_far:
            break
        # It is judged by its whole rows, and the optimum that matters is the first problem's.
        found = replace(again, relaxation=replace(again.relaxation, converged=first.converged))
    return found


def _weights(subproblem: Subproblem, path: PenaltyPath, penalty: float) -> Solution | None:
    problem, point = path.at(penalty)
    if (found := weigh(problem, penalty, point)) is None:
        return None
    shares = Shares(found.b, found.margins, found.share, point.width)
    keep, mean = fill_quotas(problem, found.share), found.total / found.kept
    return Solution(subproblem._replace(problem=problem), penalty, shares, found, keep, mean)


def relax_subproblem(
    task: Task, subproblem: Subproblem, path: PenaltyPath, penalty: float
) -> tuple[Problem, Shares, Relaxation]:
    """Shares, and the problem and nearly whole solution from which rounding starts."""

    def solve(path: PenaltyPath) -> tuple[Problem, Shares, Relaxation]:
        if not path.problem.smoothing:
            problem, point = path.at(penalty)
            found = relax(problem, penalty, point)
            return problem, Shares(found.b, found.margins, found.share, 0.0), found
        problem, point = path.to_draw(penalty)
        method = draw if problem.tiny_strata is None else draw_by_strata
        noisy, found = method(problem, penalty, point)
        return noisy, Shares.at(problem, point), found

    problem, shares, found = solve(path)
    bound = found.bound
    for _ in range(3):
        asked = path.at(penalty)[0]
        if (weights := _without_high_leverage(task, subproblem, asked, found)) is None:
            break
        problem, shares, found = solve(path := PenaltyPath(replace(asked, weights=weights)))
    return problem, shares, replace(found, bound=bound)


def _without_high_leverage(
    task: Task, subproblem: Subproblem, problem: Problem, relaxation: Relaxation
) -> Floats | None:
    """Bar extreme rows if a fraction of one holds the balance up, as no whole row could."""
    rows, leverage = relaxation.open_rows, task.leverage[subproblem.rows][subproblem.firsts]
    far = max(_EXTREME_ROWS, _EXTREME_SHARE * relaxation.kept) / math.sqrt(task.linear.width)
    if problem.has_fixed_size:  # it may need every row
        return None
    fractional_rows = rows[(relaxation.share[rows] > 1e-12) & (relaxation.share[rows] < 0.5)]
    if not (leverage[fractional_rows] > far).any():
        return None
    weights = np.where((leverage > far) & (relaxation.share < 0.5), 0, problem.weights)
    if problem.quotas is not None:  # a stratum needs its rows, however extreme
        cells = problem.quotas.cells
        weights = np.where(np.bincount(cells, weights)[cells] > 0, weights, problem.weights)
    return weights if np.count_nonzero(weights) > 1 else None
