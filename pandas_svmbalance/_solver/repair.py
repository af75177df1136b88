"""Swap rows in and out until every constraint holds: a tabu search (Glover, 1989) at a fixed size.

    minimise  priority . max(|sums| - limit, 0)

A row that has moved is frozen for a few moves, and a constraint that stays broken gains priority.
"""

import numpy as np

from .._core.types import Floats, Indices
from .problem import MomentConditions
from .selection import Pool
from .walk import Walk

PATIENT = 40  # moves without progress before a search gives up
_MOST_COLUMNS = 600  # the tightest constraints: a few swaps cannot break the others
# How strongly a swap is held to the rows nearest the margin, in the guess and in the exact test.
# A row far from it uses up room that the constraints cannot spare.
_GUESS_PULL, _PULL = 12.0, 4.0
_REACH = 0.5  # in standard deviations: the slack below which a constraint steers the search


def constraints(pool: Pool, moments: MomentConditions) -> tuple[Floats, Floats, Floats, Floats]:
    """The tightest constraints: what each row adds, and their sums, limits and radii."""
    boxed = np.flatnonzero(moments.radius > 0)
    sums, limit = pool.total - pool.kept * moments.centre, pool.kept * moments.radius
    watched = np.sort(
        boxed[np.argsort((limit - np.abs(sums))[boxed], kind="stable")[:_MOST_COLUMNS]]
    )
    rows = (pool.block.columns(watched) - moments.centre[watched]) * pool.weights[:, None]
    sums, limit = sums[watched], limit[watched]
    if (pool.weights == pool.weights[0]).all():
        sums, limit = _reachable(rows, pool.charges, sums, limit)
    return rows, sums, limit, moments.radius[watched]


def repair(
    pool: Pool, moments: MomentConditions, patience: int, random: np.random.Generator
) -> tuple[bool, int]:
    """Whether the pool now meets the constraints, and how many moves that took."""
    boxed = np.flatnonzero(moments.radius > 0)
    if not moments.excess(pool.total, pool.kept)[boxed].any():
        return True, 0
    if pool.chosen.all() or not pool.chosen.any():
        return False, 0
    if pool.block.is_wide(moments):
        return Walk(pool, moments, random).run(patience)
    rows, sums, limit, radius = constraints(pool, moments)
    if (limit < 0).any():
        return False, 0

    weights = pool.weights
    start = pool.chosen.copy()
    single = rows.astype(np.float32)
    squares, priority = single**2, np.ones(len(limit))
    pull = (_GUESS_PULL * pool.margins).astype(np.float32)
    frozen = np.zeros(len(weights), dtype=int)
    best, moves, last_gain = np.inf, 0, 0
    while (excess := np.maximum(np.abs(sums) - limit, 0)).any() and moves - last_gain <= patience:
        if excess.sum() < 0.98 * best:
            best, last_gain = float(excess.sum()), moves
        moves += 1
        thawed = frozen < moves
        leaving, coming = (np.flatnonzero(side & thawed) for side in (pool.chosen, ~pool.chosen))
        if not len(leaving) or not len(coming):
            continue

        # A quadratic stand-in ranks all swaps in one product; the best few are then judged exactly.
        room = np.maximum(limit - np.abs(sums), 0)
        inner = limit - np.minimum(limit, _REACH * random.random(len(limit)))
        tightness = (priority / (1 + room / _REACH) ** 2).astype(np.float32)
        lean = single @ (2 * tightness * (sums - sums.clip(-inner, inner))).astype(np.float32)
        length = squares @ tightness
        guess = (single[leaving] * (-2 * tightness)) @ single[coming].T
        guess += (length - lean + pull)[leaving, None]
        guess += (length + lean - pull)[coming]
        if pool.charges.any():
            guess[~pool.may_flip(leaving, coming)] = np.inf
        first, second = _shortlist(guess)
        if not len(first):
            continue
        first, second = leaving[first], coming[second]
        after = np.abs(sums + rows[second] - rows[first])
        after -= limit + np.outer(weights[second] - weights[first], radius)
        cost = _PULL * (pool.margins[first] - pool.margins[second])
        pick = int((np.maximum(after, 0) @ priority + cost).argmin())
        out, into = int(first[pick]), int(second[pick])

        if np.maximum(after[pick], 0) @ priority >= excess @ priority:
            priority[excess > 0] *= 1.3  # stuck: lean harder on what is still broken
            priority = (priority / priority.min()) ** 0.97
        sums = sums + rows[into] - rows[out]
        limit = limit + radius * (weights[into] - weights[out])
        pool.flip([out, into])
        tenure = 1 + min(int(start.sum()), int((~start).sum()), 24) // 4
        frozen[[out, into]] = moves + random.integers(1, tenure + 1, 2)
    return not (moments.excess(pool.total, pool.kept)[boxed] > 1e-5).any(), moves


def _shortlist(guess: Floats) -> tuple[Indices, Indices]:
    """The few best partners of each row of `guess`."""
    each = np.arange(len(guess))
    first, second = [], []
    for _ in range(int(np.clip(160 // len(each), 2, 8))):
        partner = guess.argmin(axis=1)
        possible = guess[each, partner] < np.inf
        first.append(each[possible])
        second.append(partner[possible])
        guess[each, partner] = np.inf
    return np.concatenate(first), np.concatenate(second)


def _reachable(rows: Floats, charges: Floats, sums: Floats, limit: Floats) -> tuple[Floats, Floats]:
    """Tighten each limit to the sums that swaps can reach, where those form a lattice.

    A binary covariate's sum moves in whole steps, which rules out many sizes at once.
    """
    minus = charges < 0
    apart = np.abs(rows - np.where(minus[:, None], rows[minus.argmax()], rows[minus.argmin()]))
    step = np.where(apart > 1e-4, apart, 1e9).min(axis=0)
    multiples = apart / step
    lattice = np.abs(multiples - multiples.round()).max(axis=0) < 1e-4
    low = np.where(lattice, sums + step * np.ceil((-limit - sums) / step), -limit)
    high = np.where(lattice, sums + step * np.floor((limit - sums) / step), limit)
    # A little play either side absorbs round-off, and admits no other point of the lattice.
    play = np.where(lattice & (low <= high), 0.01 * np.minimum(step, 1), 0.0)
    return sums - (low + high) / 2, (high - low) / 2 + play
