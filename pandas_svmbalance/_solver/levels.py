"""Solve for the multipliers of the exact strata, with all others held still.

    sum(w z share(margin - z step)) + fixed = size * centre      in each stratum

No row is in two strata, so at a given `size` all these equations are solved at once. Each has a few
kinks of its own, and among thousands of strata some would cut any common step short. A search then
finds the size at which `centre . step = 0`, so that the steps leave the margins' level alone.
"""

from functools import partial

import numpy as np
from scipy.sparse import csr_array

from .._core.types import Floats, Mask, Numbers
from .problem import MomentConditions

_MOST_ITERATIONS, _MOST_SIZES = 12, 6
_CLOSE = 1e-4  # of a row
_STILL = 0.01  # a shift of all margins that does not matter, as a part of the band
_LEAST_PULL = 0.1  # of a row: a stratum that is content now will not be when the size moves
_FAR = 1e3  # stands in for the cap of a share that has none


class Levels:
    """The disjoint features of some rows, which must be equalities."""

    def __init__(
        self,
        sparse: csr_array,
        weights: Floats,
        cap: float,
        moments: MomentConditions,
        fixed: Numbers,
        is_strict: Mask,
    ) -> None:
        """Only a stratum that `is_strict`, with no proximal term, can cap the size."""
        count, features = moments.disjoint, len(moments.centre)
        self.columns = slice(features - count, features)
        entries = sparse[:, -count:].tocoo()
        used = (entries.data != 0) & (weights[entries.row] > 0)
        self.rows, self.codes = entries.row[used], entries.col[used].astype(np.intp)
        self.values, self.cap = entries.data[used], cap
        self.masses = self.values * weights[self.rows]
        self.centre = moments.centre[self.columns]
        self.fixed = np.broadcast_to(fixed, features)[self.columns]
        most = self.fixed + self.cap * np.bincount(self.codes, self.masses, count).clip(1e-30)
        sizes = np.where(
            is_strict[self.columns] & (self.centre > 0), most, np.inf
        ) / self.centre.clip(1e-30)
        # The stratum that runs out of rows first, and the size at which it does.
        self.scarcest, self.largest = int(sizes.argmin()), float(sizes.min())

    def capping(self, share: Floats) -> int | None:
        """The scarcest stratum's column, if it keeps all its rows and so sets the size."""
        own = share[self.rows[self.codes == self.scarcest]]
        is_capped = self.largest < np.inf and (own == self.cap).all()
        return self.columns.start + self.scarcest if is_capped else None

    def stiffness(self, margins: Floats, width: float, gradient: Floats) -> Floats:
        """For a stratum with no row in the band, the curvature of a step to its nearest row."""
        own, distance = margins[self.rows], np.full(len(self.centre), np.inf)
        outside = np.maximum(-own - width / 2, own - width * (self.cap - 0.5))
        np.minimum.at(distance, self.codes, outside / np.abs(self.values))
        pull = np.maximum(np.abs(gradient[self.columns]), _LEAST_PULL)
        return (distance > 0) * pull / (distance.clip(0) + width)

    def steps(
        self, margins: Floats, width: float, kept: float, most_sizes: int = _MOST_SIZES
    ) -> Floats:
        """The change in each multiplier. The search for the size starts from `kept`."""
        shares, rates = margins[self.rows] / width + 0.5, self.values / width
        solve = partial(self._at_size, shares, rates, *self._outermost_kinks(shares, rates))
        steps: Floats = np.zeros(len(self.centre))
        size, below, above = min(kept, self.largest), 0.0, np.inf
        ends: dict[bool, tuple[Floats, float]] = {}
        for _ in range(most_sizes):
            steps, slopes = solve(size, steps)
            shift = float(self.centre @ steps)
            if shift > 0 and size == self.largest:
                steps[self.scarcest] -= shift / self.centre[self.scarcest]
                return steps
            if abs(shift) <= _STILL * width:
                return steps
            ends[shift > 0] = steps, shift
            below, above = (size, above) if shift > 0 else (below, size)
            size += shift / max(
                float(self.centre**2 @ (1 / np.where(slopes, slopes, np.inf))), 1e-30
            )
            size = min(size if below < size < above else (below + above) / 2, self.largest)
        if len(ends) < 2:
            return steps
        # The shift jumps at a size at which some strata keep whole rows, for any step in a range.
        (first, under), (second, over) = ends[False], ends[True]
        return (first * over - second * under) / (over - under)

    def _outermost_kinks(self, shares: Floats, rates: Floats) -> tuple[Floats, Floats]:
        """The steps past which a stratum's rows change no more."""
        low, high = np.full(len(self.centre), np.inf), np.full(len(self.centre), -np.inf)
        for kinks in (shares / rates, (shares - min(self.cap, _FAR)) / rates):
            np.minimum.at(low, self.codes, kinks)
            np.maximum.at(high, self.codes, kinks)
        return np.where(low < high, low, 0), np.where(low < high, high, 0)

    def _at_size(
        self, shares: Floats, rates: Floats, low: Floats, high: Floats, size: float, start: Floats
    ) -> tuple[Floats, Floats]:
        """The steps and the slopes there: by Newton's method, or bisection where that strays."""
        codes, masses, count = self.codes, self.masses, len(start)
        wanted, steps = size * self.centre - self.fixed, start.clip(low, high)
        moving, slopes = low < high, np.zeros(count)
        for _ in range(_MOST_ITERATIONS):
            here = shares - rates * steps[codes]
            clipped = here.clip(0, self.cap)
            residual = np.bincount(codes, masses * clipped, count) - wanted
            slopes[moving] = np.bincount(codes, masses * rates * (here == clipped), count)[moving]
            low, high = np.where(residual > 0, steps, low), np.where(residual < 0, steps, high)
            if not (moving := moving & (np.abs(residual) > _CLOSE) & (low < high)).any():
                break
            newton = steps + residual / np.maximum(slopes, 1e-30)
            further = np.where((low < newton) & (newton < high), newton, (low + high) / 2)
            steps = np.where(moving, further, steps)
            if len(at := np.flatnonzero(moving[codes])) < len(codes) / 2:
                codes, masses, shares, rates = codes[at], masses[at], shares[at], rates[at]
        return steps, slopes
