"""Solve one part of a match, from its shares to whole rows."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ._setup import Part, Setup
from ._solver.path import Path
from ._solver.problem import Problem
from ._solver.relaxation import Relaxation, Shares, draw, relax
from ._solver.rounding import round_rows
from ._study import Array


@dataclass(frozen=True)
class Solution:
    """One part's whole rows."""

    part: Part
    penalty: float
    shares: Shares  # in kernel mode, what the rows were drawn from
    relaxation: Relaxation
    keep: Array
    mean: Array


def solve_part(
    setup: Setup, solver: str, part: Part, path: Path, penalty: float | None
) -> Solution | None:
    """Whole rows, if any were found. With no penalty, the most that meet the constraints."""
    penalty = penalty or path.anchor
    problem, shares, relaxation = relax_part(setup, solver, part, path, penalty)
    rounded = round_rows(problem, relaxation, penalty)
    return rounded and Solution(
        replace(part, problem=problem), penalty, shares, relaxation, *rounded
    )


def relax_part(
    setup: Setup, solver: str, part: Part, path: Path, penalty: float
) -> tuple[Problem, Shares, Relaxation]:
    """Shares, and the problem and nearly whole solution from which rounding starts."""

    def solve(path: Path) -> tuple[Problem, Relaxation]:
        problem, point = path.at(penalty)
        if problem.smoothing:
            return draw(problem, penalty, point, solver)
        return problem, relax(problem, penalty, point, solver)

    problem, found = solve(path)
    bound = found.bound
    for _ in range(3):
        if (weights := _without_levers(setup, part, problem, found)) is None:
            break
        path = Path(replace(path.at(penalty)[0], weights=weights))
        problem, found = solve(path)
    hard = Shares(found.b, found.margins, found.share, 0.0)
    shares = path.shares(penalty) if path.problem.smoothing else hard
    return problem, shares, replace(found, bound=bound)


def _without_levers(
    setup: Setup, part: Part, problem: Problem, relaxation: Relaxation
) -> Array | None:
    """Bar extreme rows if a sliver of one holds the balance up, as no whole row could."""
    rows, leverage = relaxation.open_rows, setup.basis.leverage[part.rows]
    far = max(10, 0.2 * relaxation.kept) / math.sqrt(setup.basis.linear)
    slivers = rows[(relaxation.share[rows] > 1e-12) & (relaxation.share[rows] < 0.5)]
    if not (leverage[slivers] > far).any():
        return None
    weights = np.where((leverage > far) & (relaxation.share < 0.5), 0, problem.weights)
    if problem.quotas is not None:  # a stratum needs its rows, however extreme
        cells = problem.quotas.cells
        weights = np.where(np.bincount(cells, weights)[cells] > 0, weights, problem.weights)
    return weights if np.count_nonzero(weights) > 1 else None
