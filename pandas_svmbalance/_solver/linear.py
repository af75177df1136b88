"""The linear system of one Newton step, solved in whichever form is smallest."""

import numpy as np
from scipy.linalg.lapack import dposv

from .._study import Array
from .problem import Block

_SINGLE_PRECISION = 4  # rows per column from which float32 is accurate enough for a Hessian


class NewtonSystem:
    """`H = V' diag(curvature) V + diag(diagonal)`, where V is the band's features less `edge`."""

    def __init__(
        self,
        band: Block,
        curvature: Array,
        edge: Array,
        diagonal: Array,
        free: Array,
        disjoint: int,
    ) -> None:
        width = band.dense.shape[1]
        self.used = np.flatnonzero(free[:width])
        dtype = np.float32 if len(band) > _SINGLE_PRECISION * len(self.used) + 200 else np.float64
        dense = band.dense if len(self.used) == width else band.dense.take(self.used, axis=1)
        root = np.sqrt(curvature)
        self.rows = dense - edge[self.used].astype(dtype)
        self.rows *= root.astype(dtype)[:, None]
        self.diagonal = diagonal
        self.noise = 1e-6 if dtype is np.float32 else 1e-13
        self.width, self.disjoint, self.edge, self.root = width, disjoint, edge, root
        self.sparse = None if band.sparse is None else band.sparse.multiply(root[:, None]).tocsc()
        self.hessian: Array | None = None

    def solve(self, gradient: Array, free: Array, step: Array) -> Array:
        """Minimise the quadratic over the `free` entries, the others staying as in `step`."""
        step = np.where(free, 0.0, step)
        if self.sparse is not None:
            return self._solve_sparse(gradient, free, step)
        if step.any():
            held = step[self.used].astype(self.rows.dtype)
            gradient = gradient.copy()
            gradient[self.used] += (self.rows @ held) @ self.rows
        inner = free[self.used]
        at = self.used[inner]
        if len(self.rows) < 0.7 * len(at):
            # Fewer rows than features: the Woodbury identity works among the rows.
            spread = self.diagonal[at] ** -0.5
            rows = (self.rows if inner.all() else self.rows[:, inner]) * spread
            pull = gradient[at] * spread
            step[at] = (self._definite(rows @ rows.T, 1.0, rows @ pull) @ rows - pull) * spread
        else:
            if self.hessian is None:
                self.hessian = (self.rows.T @ self.rows).astype(float)
            hessian = self.hessian.copy() if inner.all() else self.hessian[inner][:, inner]
            step[at] = self._definite(hessian, self.diagonal[at], -gradient[at])
        return step

    def _definite(self, gram: Array, diagonal: Array | float, right: Array) -> Array:
        """Solve `(gram + diag(diagonal)) x = right`, adding what round-off makes necessary."""
        if not len(right):
            return right
        own, noise = gram.diagonal().copy(), self.noise
        while noise < 10:
            gram.flat[:: len(own) + 1] = own * (1 + noise) + diagonal
            _, solution, failed = dposv(gram.T, right, lower=True)
            if not failed:
                return solution
            noise *= 100
        return np.zeros(len(right))

    def _solve_sparse(self, gradient: Array, free: Array, step: Array) -> Array:
        """Keep sparse columns sparse, and eliminate the disjoint ones, whose block is diagonal.

        Centring them would fill them in. Instead their common shift `-edge . step` is one more
        unknown, with a column of ones, tied to them by a Lagrange multiplier.
        """
        width, sparse = self.width, self.sparse
        assert sparse is not None
        lean = self.edge[width:]
        if step.any():
            moved = self.rows @ step[self.used] + sparse @ step[width:]
            moved -= self.root * (lean @ step[width:])
            gradient = gradient.copy()
            gradient[self.used] += moved @ self.rows
            gradient[width:] += moved @ sparse - lean * (moved @ self.root)
        at = np.flatnonzero(free)
        split = len(free) - self.disjoint
        dense_at, loose_at, apart_at = np.split(at, at.searchsorted([width, split]))
        dense = np.column_stack([self.rows[:, free[self.used]], self.root])
        loose, apart = sparse[:, loose_at - width], sparse[:, apart_at - width]

        cross = loose.T @ dense
        ties = np.concatenate([np.zeros(len(dense_at)), [1.0], self.edge[loose_at]])
        inner = np.block([[dense.T @ dense, cross.T], [cross, (loose.T @ loose).toarray()]])
        own = np.concatenate([self.diagonal[dense_at], [0.0], self.diagonal[loose_at]])
        inner[np.diag_indices_from(inner)] += own + 1e-12 * inner.diagonal()
        system = np.block([[inner, ties[:, None]], [ties, 0.0]])
        right = -np.concatenate([gradient[dense_at], [0.0], gradient[loose_at], [0.0]])

        links = np.column_stack([apart.T @ dense, (apart.T @ loose).toarray(), self.edge[apart_at]])
        pivots = apart.power(2).sum(axis=0) + self.diagonal[apart_at]
        scaled = links / pivots[:, None]
        solution = np.linalg.solve(system - links.T @ scaled, right + gradient[apart_at] @ scaled)
        step[dense_at] = solution[: len(dense_at)]
        step[loose_at] = solution[len(dense_at) + 1 : -1]
        step[apart_at] = -gradient[apart_at] / pivots - scaled @ solution
        return step
