"""Newton's step for a wide problem, by preconditioned conjugate gradients.

    hessian x = (Z - edge)' W (Z - edge) x + damping x

The products of the columns with each other are never formed, but taken through the band's rows. The
preconditioner is the dense columns' block and the sparse columns' diagonal. A few iterations are
enough for a step: a truncated Newton method (Dembo and Steihaug, 1983).
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from .._core.types import Floats, Mask
from .hessian import Hessian
from .problem import Block

_FORCING = 0.1  # the part of the residual that a step may leave
_MOST_ITERATIONS = 30
_MOST_PROJECTIONS = 3
_LENGTHS = 0.4 ** np.arange(8)  # that are tried along a projected path
_NEARLY_ZERO = 0.1  # of the step that a multiplier would take alone


class WideSystem:
    """The Hessian of these rows' features less `edge`, plus a `diagonal` and some `damping`.

    `dense` is near the rows' own Hessian. Like `damping`, it has the dense columns alone.
    """

    def __init__(
        self,
        rows: Block,
        weights: Floats,
        edge: Floats,
        dense: Hessian,
        damping: Hessian,
        diagonal: Floats,
    ) -> None:
        self.rows, self.weights, self.edge, self.diagonal = rows, weights, edge, diagonal
        self.width = width = len(dense.gram)
        self.damping = _centred(damping, edge[:width])
        self.gram = _centred(dense, edge[:width]) + self.damping + np.diag(diagonal[:width])
        centring = edge[width:] * (weights.sum() * edge[width:] - 2 * rows.total(weights)[width:])
        sparse = np.abs(rows.sparse_squares(weights) + centring) + diagonal[width:]
        self.pivots = np.append(np.abs(self.gram.diagonal()), sparse)

    def direction(self, gradient: Floats, b: Floats, side: Floats, free: Mask) -> Floats:
        """The step, in which a multiplier that would change its sign stops at zero instead.

        Each round goes as far along its projected path as lowers the quadratic model, and the next
        moves the other entries alone (Lin and Moré, 1999).
        """
        # One that is all but zero would cut every such path short.
        closing = np.abs(b) * self.pivots < _NEARLY_ZERO * side * gradient
        step, free = -b * closing, free & ~closing
        residual = -gradient - (self._times(step) if closing.any() else 0.0)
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
        mass = self.weights * (self.rows.dot(x) - self.edge @ x)
        product = self.rows.total(mass) - mass.sum() * self.edge + self.diagonal * x
        product[: self.width] += self.damping @ x[: self.width]
        return product

    def _preconditioner(self, free: Mask) -> Callable[[Floats], Floats]:
        """It gives zero for the entries that are not `free`, and so holds them still."""
        inner, inverse = np.flatnonzero(free[: self.width]), free / self.pivots
        if not len(inner):
            return lambda residual: residual * inverse
        factor = _factor(self.gram[inner][:, inner])

        def apply(residual: Floats) -> Floats:
            scaled = residual * inverse
            scaled[inner] = dpotrs(factor, residual[inner], lower=True)[0]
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
    """The Gram matrix of the features less `edge`."""
    if not edge.any():
        return hessian.gram.astype(float)
    lean = np.outer(hessian.total - hessian.mass * edge / 2, edge)
    return hessian.gram - lean - lean.T


def _factor(gram: Floats) -> Floats:
    """Cholesky's factor, with as much added to the diagonal as round-off makes necessary."""
    own = np.abs(gram.diagonal())
    for noise in 10.0 ** np.arange(-6, 1):
        np.fill_diagonal(gram, own * (1 + noise))
        factor, failed = dpotrf(gram.T, lower=True)
        if not failed:
            return np.asarray(factor)
    return np.diag(np.sqrt(own))
