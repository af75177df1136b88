"""From a fractional solution to whole rows."""

import math
from typing import NamedTuple

import numpy as np

from .._progress import tick
from .._study import Array
from .problem import Goal, Problem
from .relaxation import Relaxation
from .repair import repair
from .selection import Pool, Selector

_FEWEST = 2  # rows a side
_NEAR_ENOUGH = 0.99  # of the bound, for a largest subset
_QUICK, _PATIENT = 6, 40  # moves without progress before a search gives up
_POOL = 160, 280  # kept and dropped rows that may swap
_LARGE = 200  # rows a side, from which a linear program guides better than swaps
_BUDGET = 500  # moves spent on growing a subset that is already balanced


class Rounded(NamedTuple):
    keep: Array
    mean: Array  # of each feature


def round_rows(problem: Problem, relaxation: Relaxation, penalty: float) -> Rounded | None:
    """Whole rows that meet every constraint, or None if none were found."""
    selector, goal = Selector(problem, relaxation), problem.goal
    if selector.size < _FEWEST - 0.5:
        return None
    most = min(int(selector.partly_kept.sum()) + 24, 300)
    nearest = selector.select(round(selector.size), most, most)
    pool: Pool | None = nearest
    largest = (goal.radius > 0).any() and not goal.penalised.any()
    if not largest:
        _improve(nearest, goal, penalty)
    if (goal.radius > 0).any():
        random = np.random.default_rng(problem.seed)
        if largest or not repair(nearest, goal, _PATIENT, random)[0]:
            pool = _search(selector, random, grow=bool(largest))
    return None if pool is None else Rounded(selector.mask(pool), pool.total / max(pool.kept, 1e-9))


def _improve(pool: Pool, goal: Goal, penalty: float) -> None:
    """Flip one or two rows at a time while that raises the objective."""
    soft = goal.radius == 0
    weights, everyone = pool.weights, np.arange(len(pool.weights))
    gram = pool.block.gram(soft, goal.centre) * np.outer(weights, weights / penalty)
    pull = (pool.total - pool.kept * goal.centre) * soft / penalty
    slope = weights * (pool.block.dot(pull) - goal.centre @ pull - 1)
    alone = gram.diagonal() / 2
    for _ in range(4 * len(weights)):
        signs = np.where(pool.chosen, -1.0, 1.0)
        single = signs * slope + alone
        # Rows that cost much alone seldom gain in a pair.
        first = np.argsort(single, kind="stable")[:64]
        double = gram[first] * signs
        double *= signs[first, None]
        double += single
        double += single[first, None]
        double[np.arange(len(first)), first] = np.inf
        if pool.charges.any():
            double[~pool.may_flip(first, everyone)] = np.inf
            single = np.where(pool.may_flip(everyone), single, np.inf)
        one, other = divmod(int(double.argmin()), len(weights))
        if min(single.min(), double[one, other]) > -1e-4:
            return
        rows = [int(single.argmin())] if single.min() <= double[one, other] else [first[one], other]
        slope += signs[rows] @ gram[rows]
        pool.flip(rows)


def _search(selector: Selector, random: np.random.Generator, grow: bool) -> Pool | None:
    """Shrink until swaps can meet the constraints, then try harder at larger sizes."""
    goal = selector.problem.goal
    top = math.floor(selector.size + 0.05)

    def attempt(size: int, patience: int) -> tuple[Pool | None, int]:
        tick()
        pool = selector.select(size, *_POOL)
        met, moves = repair(pool, goal, patience, random)
        selector.follow(pool)
        return pool if met else None, moves

    best, size = None, top - min(int(0.002 * top), int(selector.partly_kept.sum()) // 4)
    while size >= _FEWEST and (best := attempt(size, _QUICK)[0]) is None:
        size -= 1 if size < 60 else 1 + (top - size) // 4
    reached, enough = size, min(math.ceil(_NEAR_ENOUGH * selector.size + 0.05), top)
    if best is not None and (not grow or reached >= enough):
        return best

    if top >= _LARGE:
        from .integer import solve_shares  # only here, since scipy.optimize is slow to import

        impossible = set()
        parts = np.array([0, 0, 0.1, 0.2, 0.4, 0.6, 0.8, 1])
        for size in np.rint(enough - (enough - reached - 1) * parts).astype(int).tolist():
            if size in impossible:
                continue
            selector.rank(selector.share, selector.margins)
            pool = selector.select(size, *_POOL)
            if (shares := solve_shares(pool, goal)) is None:
                impossible.add(size)
                continue
            ranks = pool.selection().astype(float)
            ranks[pool.at] = shares
            selector.rank(ranks, selector.margins)
            if (found := attempt(size, _PATIENT)[0]) is not None:
                return found
    elif best is not None:
        budget = _BUDGET
        while budget > 0 and reached < enough:
            # Some sizes suit the covariates' whole numbers better, so a failure moves on too.
            size = size + 1 if size < min(top, reached + 3) else reached + 1
            found, moves = attempt(size, _PATIENT)
            budget -= moves + 10
            if found is not None:
                best, reached = found, size
    else:
        for size in range(top, max(top - 12, _FEWEST - 1), -1):
            if (best := attempt(size, 2 * _PATIENT)[0]) is not None:
                break
    if best is None:
        from .integer import solve_whole_rows

        selector.rank(selector.share, selector.margins)
        return solve_whole_rows(selector, _FEWEST)
    return best
