"""Balancing weights: the shares of a problem that has no cap on them, and needs no draw.

With no cap the smoothed hinge is the squared hinge, and its shares `a` minimise

    sum(w a^2) / k^2 + |mean z[penalised]|^2 / (2 * penalty)

which is the variance of a weighted mean plus its squared bias. With constraints alone, these are
Zubizarreta's (2015) stable balancing weights.
"""

import numpy as np

from .._core.types import Floats
from .active_set import ActiveSet
from .newton import NewtonSolver, share_kept
from .passes import Totals, sweep
from .problem import FULL_WIDTH, Block, MomentConditions, Problem
from .relaxation import Relaxation
from .subsampling import Iterate

_ACCEPTED_GAP = 0.05  # of the bound, and so of the squared error
_NONE_LEFT = 0.5  # of a row: constraints that no weights meet send all the shares to zero


def weigh(problem: Problem, penalty: float, point: Iterate) -> Relaxation | None:
    """Every row's weight at `point`, checked against the dual; None if there are no weights."""
    margins, totals = sweep(problem, point.b, point.width)
    return checked_weights(problem, penalty, point, margins, totals)


def checked_weights(
    problem: Problem, penalty: float, point: Iterate, margins: Floats, totals: Totals
) -> Relaxation | None:
    """The same, from the problem's own rows' margins and the sums over all rows."""
    moments, weights, width = problem.moments, problem.weights, point.width
    total, kept = totals.total, totals.kept
    if kept < _NONE_LEFT * weights[weights > 0].min():
        return None
    value = kept * (1 + width / 4) - totals.charged / 2 - moments.cost(total, kept, penalty)
    bound = totals.hinge + moments.loss(point.b, penalty)
    converged = abs(bound - value) <= _ACCEPTED_GAP * bound
    share, none = weights_at(margins, width, weights), np.empty(0, dtype=np.intp)
    return Relaxation(point.b, margins, share, none, total, kept, value, bound, converged)


def weights_at(margins: Floats, width: float, weights: Floats) -> Floats:
    return share_kept(margins.astype(float), width, np.inf) * (weights > 0)


def fill_quotas(problem: Problem, share: Floats) -> Floats:
    """Scale the weights in each cell, so that what the solver nearly met holds exactly."""
    if (quotas := problem.quotas) is None:
        return share
    mass, groups = share * problem.weights, quotas.cells
    if quotas.shares is not None:
        held = np.bincount(groups, mass, len(quotas.shares))
        wanted = quotas.shares * held.sum()
    else:
        groups = 2 * groups + (np.asarray(quotas.sides) > 0)
        held = np.bincount(groups, mass, 2 * quotas.cells.max() + 2)
        wanted = np.sqrt(held[::2] * held[1::2]).repeat(2)
    return share * (wanted / np.maximum(held, 1e-300))[groups]


def calibrated(gaps: Floats, weights: Floats) -> Floats | None:
    """The least variable factors on `weights` that give each column of `gaps` a mean of zero."""
    # Orthogonal columns: all the levels of a category together say one thing twice.
    values, vectors = np.linalg.eigh(gaps.T @ gaps / len(gaps))
    gaps = gaps @ (vectors / np.sqrt(values.clip(1e-9)))[:, values > 1e-9]
    if not gaps.size:
        return np.ones(len(gaps))
    none, ones = np.zeros(gaps.shape[1]), np.ones(len(gaps))
    moments = MomentConditions(none, none, none > 0, none > 0)
    active = ActiveSet(Block(gaps), weights, ones, moments, "", ones, np.inf)
    newton = NewtonSolver(active, 1.0, none, FULL_WIDTH)
    newton.settle(1e-11)
    is_met = newton.kept > _NONE_LEFT and np.abs(newton.total).max() < 1e-5 * newton.kept
    return newton.share if is_met else None
