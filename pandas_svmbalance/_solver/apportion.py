"""Whole quotas for the cells, by largest remainders (Hamilton's method)."""

from dataclasses import replace

import numpy as np

from .._core.types import Floats, Indices
from .problem import Problem, Quotas
from .subsampling import Iterate

_MOST_TILT = 16.0  # at which the lean outweighs any remainder
_LEAST_CLAIM = 0.02  # of a row: a cell with less would fill its place with one far from the margin


def apportioned(quotas: Quotas | None, exact: Floats, size: int, room: Floats) -> Floats:
    """Whole numbers of rows near the `exact` ones, which add up to `size` if there is room."""
    if quotas is not None and quotas.wanted is not None:
        exact = np.where(quotas.wanted * size < 1, quotas.wanted > 0, np.maximum(exact, 1))
    quota = np.floor(exact + 1e-6)
    remainder = np.where(quota + 0.5 < room, exact - quota, 0.0)
    open_cells, places = np.flatnonzero(remainder > _LEAST_CLAIM), max(size - int(quota.sum()), 0)
    lean = np.zeros(len(quota)) if quotas is None or quotas.lean is None else quotas.lean

    def winners(tilt: float) -> Indices:
        priority = (remainder - tilt * lean)[open_cells]
        return open_cells[np.argsort(-priority, kind="stable")[:places]]

    # The largest remainders round up, tilted no more than the cells' lean needs.
    tilt, step = 0.0, _MOST_TILT / 2
    while abs(excess := quota @ lean + lean[winners(tilt)].sum()) > 1 and step > 1e-3:
        tilt, step = tilt + np.sign(excess) * step, step / 2
    quota[winners(tilt)] += 1
    return quota


def with_whole_quotas(problem: Problem, point: Iterate) -> tuple[Problem, Iterate] | None:
    """The problem with its strata's quotas apportioned, and a start for it, if that matters.

    Rounding them afterwards would move a row in most strata. Past the root of the subset's size,
    so many unbalance it by more than a standard error.
    """
    quotas, moments, size = problem.quotas, problem.moments, round(point.kept)
    if quotas is None or quotas.shares is None or quotas.full is None or moments.radius.any():
        return None
    count = len(quotas.shares)
    if count**2 < size or count != moments.disjoint or not np.isin(problem.weights, (0, 1)).all():
        return None
    room = np.bincount(quotas.cells, problem.weights, count).astype(float)
    exact = np.where(quotas.full, room, np.minimum(quotas.shares * size, room))
    whole = apportioned(quotas, exact, size, room)
    problem, point = _with_totals(problem, point, whole)
    return replace(
        problem, quotas=Quotas(quotas.cells, whole / whole.sum(), size=float(whole.sum()))
    ), point


def at_size(problem: Problem, point: Iterate, size: float) -> tuple[Problem, Iterate]:
    """The problem with its strata's shares of this size as their totals, and a start for it."""
    return _with_totals(problem, point, size * problem.moments.centre[-problem.moments.disjoint :])


def _with_totals(problem: Problem, point: Iterate, totals: Floats) -> tuple[Problem, Iterate]:
    moments, first = problem.moments, len(point.b) - len(totals)
    b, centre, offset = point.b.copy(), moments.centre.copy(), np.zeros(len(point.b))
    b[first:] -= centre[first:] @ b[first:]  # so that the margins stay as they were
    centre[first:], offset[first:] = 0, -totals
    fixed = replace(problem, moments=replace(moments, centre=centre, offset=offset), refit=None)
    return fixed, replace(point, b=b, kept=float(totals.sum()))
