"""Newton's step for a wide problem, by preconditioned conjugate gradients.

    [gram    links'] [dense ]
    [links   S' W S] [sparse] = -gradient

The products of the sparse columns `S` with each other are never formed, but taken through the rows
of the band. The preconditioner is the dense block and the diagonal of the sparse one. A few
iterations are enough for a step: a truncated Newton method (Dembo and Steihaug, 1983).
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse import csr_array

from .._core.types import Floats, Mask
from .hessian import Hessian

_FORCING = 0.1  # the part of the residual that a step may leave
_MOST_ITERATIONS = 30
_MOST_PROJECTIONS = 3
_LENGTHS = 0.4 ** np.arange(12)


class WideSystem:
    """The Hessian of the band's features less `edge`, plus a `diagonal` and some `damping`."""

    def __init__(
        self,
        band: Hessian,
        rows: csr_array,
        weights: Floats,
        edge: Floats,
        diagonal: Floats,
        damping: Hessian,
    ) -> None:
        """`band` treats all its sparse columns as disjoint, and `rows` holds those columns.

        `damping` has the dense columns alone.
        """
        self.band, self.edge, self.diagonal = band, edge, diagonal
        self.width = len(band.gram)
        self.rows = rows.astype(band.gram.dtype, copy=False)
        self.columns, self.weights = self.rows.T, weights.astype(band.gram.dtype)
        self.damping = _centred(damping, edge[: self.width])

    def direction(self, gradient: Floats, b: Floats, side: Floats, free: Mask) -> Floats:
        """The step, in which a multiplier that would change its sign stops at zero instead.

        Each round goes as far along its projected path as lowers the quadratic model, and the next
        moves the other entries alone (Lin and Moré, 1999).
        """
        step: Floats = np.zeros(len(b))
        residual = -gradient
        for _ in range(_MOST_PROJECTIONS):
            further = self._descend(gradient, residual, self._preconditioner(free))
            if not (side * (b + step + further) < 0).any():
                return step + further
            for length in _LENGTHS:
                crossing = side * (b + step + length * further) < 0
                move = np.where(crossing, -b - step, length * further)
                product = self._times(move)
                if move @ (residual - product / 2) > 0:
                    step, residual = np.where(crossing, -b, step + move), residual - product
                    break
            free = free & ~crossing
        return step

    def _times(self, x: Floats) -> Floats:
        band, width = self.band, self.width
        rounded = x.astype(band.gram.dtype)
        dense, sparse = rounded[:width], rounded[width:]
        first = band.gram @ dense + sparse @ band.links + self.damping @ x[:width]
        last = band.links @ dense + self.columns @ (self.rows @ sparse * self.weights)
        shift = self.edge @ x
        centring = (shift * band.mass - band.total @ x) * self.edge - shift * band.total
        return np.concatenate([first, last]) + centring + self.diagonal * x

    def _preconditioner(self, free: Mask) -> Callable[[Floats], Floats]:
        """It gives zero for the entries that are not `free`, and so holds them still."""
        band, width = self.band, self.width
        inner, edge = np.flatnonzero(free[:width]), self.edge[width:]
        gram = (_centred(band, self.edge[:width]) + self.damping)[inner][:, inner]
        factor = _factor(gram, self.diagonal[inner])
        pivots = band.pivots + edge * (band.mass * edge - 2 * band.total[width:])
        inverse = np.append(np.zeros(width), free[width:] / (abs(pivots) + self.diagonal[width:]))

        def apply(residual: Floats) -> Floats:
            scaled = residual * inverse
            if len(inner):
                scaled[inner] = cho_solve(factor, residual[inner], check_finite=False)
            return scaled

        return apply

    def _descend(
        self, gradient: Floats, residual: Floats, precondition: Callable[[Floats], Floats]
    ) -> Floats:
        """A step that takes out most of this `residual` of the gradient.

        SciPy's `cg` stops on the plain residual, which the largest columns would dominate, and
        goes on where round-off has made the curvature negative.
        """
        step: Floats = np.zeros(len(residual))
        search = precondition(residual)
        size, enough = residual @ search, _FORCING**2 * (gradient @ precondition(gradient))
        for _ in range(_MOST_ITERATIONS):
            product = self._times(search)
            if not (bend := search @ product) > 0:
                break
            step, residual = step + size / bend * search, residual - size / bend * product
            scaled, before = precondition(residual), size
            if (size := residual @ scaled) <= enough:
                break
            search = scaled + size / before * search
        return step


def _centred(hessian: Hessian, edge: Floats) -> Floats:
    """The dense block, for features less `edge`."""
    if not edge.any():
        return hessian.gram
    lean = np.outer(hessian.total[: len(edge)] - hessian.mass * edge / 2, edge)
    return hessian.gram - lean - lean.T


def _factor(gram: Floats, diagonal: Floats) -> tuple[Floats, bool]:
    """Cholesky's factor of `gram + diag(diagonal)`, with as much more as round-off calls for."""
    noise = 1e-6 * np.abs(gram.diagonal()) + 1e-12
    while True:
        try:
            factor: tuple[Floats, bool] = cho_factor(gram + np.diag(diagonal + noise))
        except np.linalg.LinAlgError:
            noise *= 10
        else:
            return factor
