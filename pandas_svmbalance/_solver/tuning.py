"""The rule that chooses a penalty.

automatic = the penalty that minimises |mean z of the kept rows|^2 + 1 / kept
"""

import math
from functools import cached_property

import numpy as np

from .path import PenaltyPath, rounded
from .problem import NEARLY

_MOST_GROWTH = 4.0  # of a subset, for the sake of its tiniest strata
_LONGEST_STRIDE = 50.0  # from one penalty to the next, as a factor


class TunedPath(PenaltyPath):
    @cached_property
    def of_least_error(self) -> float:
        """Among the penalties that keep a row for each stratum."""
        if self.problem.is_weighting or self.problem.has_fixed_size:
            return self.base_penalty  # it has no size to choose
        (fewest, _), penalty = self.problem.sizes, self.base_penalty
        # Shares are held at the fewest rows whatever the penalty, but a hard margin is not.
        return self._least_error(
            penalty if self.problem.smoothing else self._reaching(fewest, penalty)
        )

    @cached_property
    def automatic(self) -> float:
        """That penalty, raised if the problem asks for a larger subset."""
        penalty, wanted = self.of_least_error, self.problem.sizes[1]
        if not wanted or self.problem.has_fixed_size:
            return penalty
        kept = self.at(penalty)[1].kept
        return self._reaching(wanted, penalty) if kept < wanted <= _MOST_GROWTH * kept else penalty

    def _reaching(self, size: float, low: float) -> float:
        """About the least penalty, from `low` up, that keeps so much of its own accord."""
        size *= NEARLY

        def short(penalty: float) -> float:
            return size / max(self.free_solution(penalty)[1].kept, 1e-9)

        high = low
        while short(high) > 1 and high < max(self.penalty_grid):
            # The size grows at most in proportion to the penalty.
            low, high = high, rounded(high * np.clip(short(high), 2, _LONGEST_STRIDE))
        while high > 1.2 * low * short(low) and short(low) > 1 >= short(high):
            middle = rounded(math.sqrt(low * short(low) * high))
            low, high = (middle, high) if short(middle) > 1 else (low, middle)
        return high

    @property
    def _close(self) -> float:
        """On a large table each solve is slow, and the size barely moves with the penalty."""
        is_rough = self.problem.is_wide or (self.problem.smoothing and self.problem.is_slow)
        return (0.3 if is_rough else 0.1) * self.base_penalty

    def _least_error(self, low: float) -> float:
        """The penalty, from `low` up, that minimises `|mean z of kept rows|^2 + 1 / kept`.

        It is the root of `base_penalty + |Z'a|^2 / kept - penalty`. Where some imbalance cannot be
        removed, that function is flat for a long way, so the root is bracketed, not iterated to.
        """
        close = self._close
        if (at_low := self._shortfall(low)) <= close:
            return low
        high = rounded(low + 1.7 * at_low)
        while (at_high := self._shortfall(high)) > close:
            fall, stride = at_low - at_high, high - low
            low, at_low = high, at_high
            if fall > 0.4 * at_high:
                high = rounded(low + stride * at_low / fall)  # the secant finds the root nearby
            else:
                larger = [step for step in self.penalty_grid if step > 1.5 * low]
                high = larger[0] if larger else rounded(max(4 * low, low + 2 * at_low))
        for _ in range(5):
            if at_high >= -close or self._have_same_shares(low, high):
                return high
            # The secant, kept inside the bracket on the log scale.
            guess = low + (high - low) * at_low / (at_low - at_high)
            part = np.clip(np.log(guess / low) / np.log(high / low), 0.2, 0.8)
            middle = rounded(low * (high / low) ** part)
            if high < 1.25 * low or abs(here := self._shortfall(middle)) <= close:
                return middle
            if here > 0:
                low, at_low = middle, here
            else:
                high, at_high = middle, here
        return high if at_high >= -close else rounded(np.sqrt(low * high))

    def _have_same_shares(self, low: float, high: float) -> bool:
        """Shares depend on their size alone, which quotas can hold still."""
        smaller, larger = (self.at(penalty)[1].kept for penalty in (low, high))
        return bool(self.problem.smoothing and smaller >= NEARLY * larger)

    def _shortfall(self, penalty: float) -> float:
        problem, point = self.at(penalty)
        if penalty > 1e12:
            return 0.0
        imbalance = penalty * problem.moments.ridge(point.b)
        if problem.smoothing:
            # At a size that is held, the squared bias grows at least in proportion to any more.
            hinge = max(point.hinge, imbalance / 2 * problem.has_fixed_size)
            return self.base_penalty - penalty * hinge / max(point.kept, 1e-9)
        # At the optimum, kept = hinge + penalty * |b|^2. Near it, that side is the more accurate.
        return self.base_penalty - penalty * point.hinge / max(point.hinge + imbalance, 1e-9)
