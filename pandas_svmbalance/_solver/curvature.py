"""The Hessian from one Newton step to the next, and the direction that it gives.

    hessian = diag(ridge) + sum over the band of w (z - edge)(z - edge)' / width + damping

The rows outside the band are the Levenberg-Marquardt damping. The Hessian is formed and factored,
unless the problem is wide.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._core.partitions import least, systematic
from .._core.types import Floats, Indices, Mask
from .active_set import ActiveSet
from .conjugate import WideSystem
from .hessian import Hessian
from .problem import Block
from .qp import MOST_UNKNOWNS, nonnegative

_UPDATED_FROM = 2_000  # rows in the band
_ROWS_PER_COLUMN = 40  # that are enough for a preconditioner
_FLOOR, _CAPPED_FLOOR = 1e-10, 1e-6  # of the diagonal, as parts of the Hessian's mass


def chances(importance: Floats, size: int) -> Floats:
    """Chances of being drawn, in proportion to `importance` up to 1, for about `size` rows."""
    if np.count_nonzero(importance) <= size:
        return (importance > 0).astype(float)
    stride = len(importance) // 20_000 + 1
    probe = importance[::stride].astype(float)
    factor = size / importance.sum(dtype=float)
    for _ in range(5):
        factor *= size / stride / max(np.minimum(probe * factor, 1).sum(), 1.0)
    chance = importance * float(min(factor, 1e30))
    return np.minimum(chance, 1, out=chance)


class Model(NamedTuple):
    """What a step knows of the objective at `b`, besides the Hessian."""

    b: Floats
    gradient: Floats
    edge: Floats
    side: Floats  # of each constraint that binds
    free: Mask  # the entries that may move
    ridge: Floats
    # The stratum that caps the size, if any. Its multiplier moves every other margin, and may have
    # far to go, so nothing damps it.
    capped: int | None
    nearness: Callable[[], Floats]  # each row's weight in the damping


class Curvature:
    """A Hessian that is formed whole."""

    def __init__(self, active: ActiveSet, penalty: float, block: Block, disjoint: int) -> None:
        self.active, self.penalty, self.block, self.disjoint = active, penalty, block, disjoint
        self.damping = active.damping
        self._last_band: tuple[Mask, Hessian] | None = None

    @staticmethod
    def of(active: ActiveSet, penalty: float) -> Curvature:
        block, moments = active.block, active.moments
        if block.is_wide(moments):
            return _Iterative(active, penalty, Block(block.dense), 0)
        return Curvature(active, penalty, block, moments.disjoint)

    def direction(self, model: Model, band: Indices, width: float, damping: float) -> Floats:
        """Newton's step, in which no constraint's multiplier may change its sign.

        For the `watched` multipliers that would, that is a small quadratic program in the forces
        that hold them at zero.
        """
        b, gradient, edge, side, free, *_ = model
        inner = self._of_band(band, width)
        hessian = self._damped(model, inner, width) * damping + inner
        diagonal = _diagonal(model, hessian.mass)
        if model.capped is not None:
            hessian.clear(model.capped)
        watched: Indices = np.empty(0, dtype=np.intp)
        for _ in range(12):
            pushes = (watched[:, None] == np.arange(len(b))) * side
            moves = hessian.solve(np.vstack([-gradient, pushes]), edge, diagonal, free)
            step = moves[0]
            if len(watched):
                force = nonnegative(self.active.solver, moves[1:] @ pushes.T, pushes @ (b + step))
                step = step + force @ moves[1:]
                held = watched[
                    pushes @ (b + step) <= 1e-6 * (np.abs(b) + np.abs(moves[0]))[watched]
                ]
                step[held] = -b[held]
            crossing = np.flatnonzero(side * (b + step) < 0)
            if not len(crossing):
                break
            watched = least(np.union1d(watched, crossing), -np.abs(b), MOST_UNKNOWNS)
            free[np.setdiff1d(crossing[b[crossing] == 0], watched)] = False
        return step

    def narrow(self, factor: float, width: float) -> None:
        """The band has shrunk by this factor, and what it was is now the nearest of the damping."""
        if self.damping is not None and self._last_band is not None:
            inner = self._last_band[1] * (1 / width)
            self.damping = (inner * factor + self.damping) * factor

    def _hessian(self, rows: Indices, weights: Floats, width: float) -> Hessian:
        precise = width * min(self.penalty, 1) < 1e-4
        return Hessian.of(self.block, rows, weights, self.disjoint, precise)

    def _of_band(self, band: Indices, width: float) -> Hessian:
        """That of the band's rows. Few of a wide band's change in a step, so it is updated."""
        weights, inside = self.active.weights, np.zeros(len(self.block), dtype=bool)
        inside[band] = True
        found = None
        if self._last_band is not None and len(band) > _UPDATED_FROM:
            before, found = self._last_band
            entered, left = np.flatnonzero(inside & ~before), np.flatnonzero(before & ~inside)
            if len(entered) + len(left) < len(band) / 2:
                found += self._hessian(entered, weights[entered], width)
                found += self._hessian(left, weights[left], width) * -1.0
            else:
                found = None
        self._last_band = inside, found or self._hessian(band, weights[band], width)
        return self._last_band[1] * (1 / width)

    def _damped(self, model: Model, inner: Hessian, width: float) -> Hessian:
        """The damping: that of a sample of the rows outside the band, and the band's own."""
        if self.damping is None:
            weights, columns = model.nearness(), self.block.dense.shape[1] + self.block.sparse_width
            # Many levels need fewer rows each, since the strata's own stiffness covers any missed.
            for_levels = min(16 * self.disjoint, 1_600 + 4 * self.disjoint)
            size = 2 * (columns - self.disjoint) + for_levels + 200
            chance = chances(weights * self.active.reach**2, size)
            rows = systematic(chance)
            self.damping = self._hessian(rows, weights[rows] / chance[rows], width) + inner
        return self.damping


class _Iterative(Curvature):
    """Only the dense columns' Hessian is formed, to precondition the conjugate gradients."""

    def direction(self, model: Model, band: Indices, width: float, damping: float) -> Floats:
        block, weights = self.active.block, np.zeros(len(self.block))
        weights[band] = self.active.weights[band] / width
        # A power of two, so that one step's sample is mostly the next one's.
        stride = 2 ** (len(band) // (2 * _ROWS_PER_COLUMN * block.dense.shape[1])).bit_length()
        inner = self._of_band(band[band % stride == 0], width) * stride

        # A sample would miss the rare columns, so all rows damp those, on the diagonal alone.
        sparse = np.append(np.zeros(len(inner.gram)), block.sparse_squares(model.nearness()))
        diagonal = _diagonal(model._replace(ridge=model.ridge + damping * sparse), inner.mass)
        if len(band) < len(block) / 2:  # or else a copy costs more than it saves
            block, weights = block.take(band), weights[band]
        dense = self._damped(model, inner, width) * damping
        system = WideSystem(block, weights, model.edge, inner, dense, diagonal)
        return system.direction(model.gradient, model.b, model.side, model.free)


def _diagonal(model: Model, mass: float) -> Floats:
    diagonal = model.ridge + _FLOOR * (1 + mass)
    if model.capped is not None:
        diagonal[model.capped] = _CAPPED_FLOOR * (1 + mass) * model.edge[model.capped] ** 2
    return diagonal
