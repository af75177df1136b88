"""The linear system of one Newton step.

    [gram    links'      ] [first]
    [links   diag(pivots)] [last ] = right

The last unknowns, one for each stratum or level, are eliminated by their Schur complement
`gram - links' diag(pivots)^-1 links`, so the time grows only in proportion to their number.
"""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg.lapack import dposv, sposv

from .._core.partitions import equal_parts, partition
from .._core.types import Floats, Indices, Mask, Values
from .problem import Block

_FEW_LINKS = 4_000
_GRAM_COST = 4  # of a cell in a Gram matrix's factor, against one that is only read


@dataclass(frozen=True)
class Hessian:
    """Weighted sums and cross-products of some rows' features.

    No row has two of the last, disjoint, features, so their own products are a diagonal.
    """

    gram: Floats
    links: Floats  # of each disjoint feature with the others
    pivots: Values
    total: Floats
    mass: float

    @staticmethod
    def of(block: Block, rows: Indices, weights: Floats, disjoint: int, precise: bool) -> Hessian:
        root: Values = np.sqrt(weights).astype(np.float64 if precise else np.float32)
        width = block.dense.shape[1]
        parts = equal_parts(len(rows), width, _GRAM_COST)
        if (fewest := block.sparse_width) > _FEW_LINKS and len(rows):
            # Each part has its own `links`, which should be no larger than its rows.
            parts = partition(len(rows), width, np.arange(len(rows)) // fewest)
        return parts.map(lambda run: _products(block.take(rows[run]), root[run], disjoint)).reduce(
            operator.add
        )

    @property
    def noise(self) -> float:
        """The relative round-off to allow for."""
        return 1e-6 if self.gram.dtype == np.float32 else 1e-12

    def _sums(self) -> tuple[Any, ...]:
        return self.gram, self.links, self.pivots, self.total, self.mass

    def __add__(self, other: Hessian) -> Hessian:
        return Hessian(*map(operator.add, self._sums(), other._sums(), strict=True))

    def __mul__(self, factor: float) -> Hessian:
        return Hessian(*(factor * sums for sums in self._sums()))

    def clear(self, at: int) -> None:
        """Take out the curvature of one disjoint feature."""
        level = at - len(self.gram)
        self.links[level] = self.pivots[level] = self.total[at] = 0

    def solve(self, rights: Floats, edge: Floats, diagonal: Floats, free: Mask) -> Floats:
        """The steps, zero where not `free`, that this Hessian plus `diagonal` maps to `rights`."""
        # Subtracting `edge` would fill the disjoint block in, so it borders the system instead.
        count, steps = len(rights), np.zeros(rights.shape)
        sides = (np.vstack([rights, self.total, edge]) if edge.any() else rights)[:, free]
        solved = self._solve_plain(sides, diagonal, free)
        if edge.any():
            corner = np.array([[self.mass * (1 + self.noise), 1.0], [1.0, 0.0]])
            products = sides[count:] @ solved.T
            shifts = np.linalg.lstsq(
                products[:, count:] - corner, products[:, :count], rcond=1e-300
            )[0]
            solved = solved[:count] - shifts.T @ solved[count:]
        steps[:, free] = solved
        return steps

    def _solve_plain(self, sides: Floats, diagonal: Floats, free: Mask) -> Floats:
        width = len(self.gram)
        inner, outer = free[:width], free[width:]
        gram = self.gram.copy() if inner.all() else self.gram[inner][:, inner]
        noise, own = self.noise * gram.diagonal(), diagonal[:width][inner]
        if not outer.any():
            return _solve_definite(gram, own, noise, sides)
        root = np.sqrt(np.abs(self.pivots[outer]) * (1 + self.noise) + diagonal[width:][outer])
        links = self.links if free.all() else self.links[outer][:, inner]
        first, last = sides[:, : len(gram)], sides[:, len(gram) :] / root
        parts = equal_parts(len(links), max(len(gram), 1), _GRAM_COST)

        def scaled(run: slice) -> Floats:
            return links[run] / root[run].astype(links.dtype)[:, None]

        def eliminate(run: slice) -> tuple[Floats, Floats]:
            part = scaled(run)
            return part.T @ part, last[:, run] @ part

        products, carried = parts.sum(eliminate)
        first = _solve_definite(gram - products.astype(gram.dtype), own, noise, first - carried)
        back = parts.per_row(lambda run: scaled(run) @ first.T).T
        return np.hstack([first, (last - back) / root])


def _products(block: Block, root: Floats, disjoint: int) -> Hessian:
    """The Hessian of a block that is ours to overwrite."""
    rows = block.dense.astype(root.dtype, copy=False)
    rows *= root[:, None]
    gram, total, mass = rows.T @ rows, (root @ rows).astype(float), float(root @ root)
    if block.sparse is None:
        return Hessian(gram, gram[:0], total[:0], total, mass)
    sparse, loose = block.sparse.astype(root.dtype), block.sparse.shape[1] - disjoint
    sparse.data *= np.repeat(root, np.diff(sparse.indptr))
    links, total = sparse.T @ rows, np.append(total, root @ sparse)
    pivots = np.bincount(sparse.indices, sparse.data**2, sparse.shape[1])[loose:]
    if loose:
        links = np.hstack([links, (sparse.T @ sparse[:, :loose]).toarray()])
        gram = np.vstack([np.hstack([gram, links[:loose, : len(gram)].T]), links[:loose]])
    return Hessian(gram, links[loose:], pivots, total, mass)


def _solve_definite(gram: Floats, diagonal: Floats, noise: Floats, sides: Floats) -> Floats:
    """Solve with `gram + diag(diagonal)`, adding as much `noise` as round-off makes necessary."""
    own = gram.diagonal() + diagonal
    for attempt in range(14 if len(own) else 0):
        gram.flat[:: len(own) + 1] = own + noise * 10.0**attempt
        posv = sposv if gram.dtype == np.float32 else dposv
        _, solved, failed = posv(gram.T, sides.T, lower=True)
        if not failed:
            return solved.T.astype(float)
    return np.zeros(sides.shape)
