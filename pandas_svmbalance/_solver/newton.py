"""Newton's method on the dual, with the hinge smoothed over a band of margins of some `width`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._progress import tick
from .._study import Array
from .linear import NewtonSystem
from .problem import Block, Goal

NARROWEST = 1e-7
_NARROWING = 0.25
_MOST_STEPS = 60


def share_kept(margins: Array, width: float) -> Array:
    """The smoothed hinge's slope: how much of each row is kept."""
    share = margins * (1 / width)
    share += 0.5
    return share.clip(0.0, 1.0, out=share)


def smoothed_loss(margins: Array, weights: Array, width: float) -> float:
    share = share_kept(margins, width)
    return float((share * (margins + (width / 2) * (1 - share))) @ weights)


@dataclass
class Model:
    """Rows in memory, and the sums of all others, whose shares are held fixed."""

    block: Block
    weights: Array
    goal: Goal
    rewards: Array | float = 1.0
    fixed_total: Array | float = 0.0
    fixed_kept: float = 0.0
    # Holding rows fixed can leave a model with no minimum. A gain past this shows that it has none.
    most_gain: float = np.inf


class Descent:
    """A point on its way to the optimum of a model."""

    def __init__(self, model: Model, penalty: float, b: Array, width: float) -> None:
        self.model, self.penalty, self.b, self.width = model, penalty, b.copy(), width
        self.margins = model.rewards + model.goal.level(b) - model.block.dot(b)
        self._ridge = penalty * model.goal.penalised
        self._boxed = model.goal.radius > 0
        self._damping, self.gained = 1.0, 0.0
        self._look()

    def _look(self) -> None:
        self.share = share_kept(self.margins, self.width)
        self.total, self.kept = self._sums(self.share)

    def _sums(self, share: Array) -> tuple[Array, float]:
        mass = self.model.weights * share
        total = self.model.block.total(mass) + self.model.fixed_total
        return total, float(mass.sum()) + self.model.fixed_kept

    @property
    def band(self) -> Array:
        return np.flatnonzero((np.abs(self.margins) < self.width / 2) & (self.model.weights > 0))

    @property
    def smoothing_gap(self) -> float:
        """The part of the duality gap that the smoothing causes."""
        return float((np.maximum(self.margins, 0) - self.share * self.margins) @ self.model.weights)

    @property
    def loss(self) -> float:
        """The smoothed dual objective, up to a constant where rows are fixed."""
        model, b = self.model, self.b
        fixed = model.fixed_kept * (1 + model.goal.level(b)) - np.sum(model.fixed_total * b)
        hinge = smoothed_loss(self.margins, model.weights, self.width)
        return float(hinge + fixed + b**2 @ self._ridge / 2)

    @property
    def scale(self) -> float:
        """What a gap is measured against: the hinge loss, which a high penalty makes small."""
        hinge = self.kept - float(self.b**2 @ self._ridge)
        return max(hinge, self.kept / max(1.0, 2 * self.penalty), 0.5)

    def narrow(self, precision: float, most_in_band: float = np.inf) -> None:
        """Descend, narrowing the band until it costs no more than `precision`, relatively."""
        for _ in range(_MOST_STEPS * 4):
            length, gain = self._advance()
            gap, enough = self.smoothing_gap, precision * self.scale
            is_narrow = (gap <= enough and len(self.band) <= most_in_band) or self.width < NARROWEST
            if gain == 0 or (0.3 <= length < 2 and gain <= (enough if is_narrow else gap)):
                if is_narrow or self.gained > self.model.most_gain:
                    return
                self._shrink_band()

    def settle(self, precision: float) -> None:
        """Descend until the shares themselves are right, which takes longer than the objective."""
        for _ in range(_MOST_STEPS):
            gradient = self._gradient(self.total, self.kept)[0]
            soft = self._ridge > 0
            gap = gradient[soft] ** 2 @ (0.5 / self._ridge[soft]) + abs(
                gradient[~soft] @ self.b[~soft]
            )
            broken = np.abs(gradient[~soft]).max(initial=0) > 0.01 + 1e-6 * self.kept
            if (gap <= precision * self.scale and not broken) or self._advance()[1] == 0:
                return

    def _shrink_band(self) -> None:
        # Rows of the old band will mostly end in the new one, so aim as if they were in it.
        band = self.band
        self.width *= _NARROWING
        share = share_kept(self.margins, self.width)
        share[band] = 0.5 + self.margins[band] / self.width
        aim = self._sums(share)
        self._look()
        self._step(band, *aim, damping=0.1 * self._damping)

    def _advance(self) -> tuple[float, float]:
        tick()
        if self.gained > self.model.most_gain:
            return 1.0, 0.0
        length, gain = self._step(self.band, self.total, self.kept, self._damping)
        self._damping *= 0.25 if length > 0.7 else 4.0 if length < 0.3 else 1.0
        self._damping = min(max(self._damping, 1e-4), 1e6)
        return length, gain

    def _gradient(self, total: Array, kept: float) -> tuple[Array, Array, Array]:
        """The gradient, the side of each constraint that binds, and the entries that may move."""
        goal, b = self.model.goal, self.b
        residual = total - kept * goal.centre
        # A constraint's multiplier stays at zero while the constraint holds.
        side = np.sign(np.where(b != 0, b, residual)) * self._boxed
        free = ~self._boxed | (b != 0) | (np.abs(residual) > kept * goal.radius)
        return (self._ridge * b - residual + kept * side * goal.radius) * free, side, free

    def _step(self, band: Array, total: Array, kept: float, damping: float) -> tuple[float, float]:
        """One step with a line search. Returns its length, and the gain that it expected."""
        goal, b = self.model.goal, self.b
        gradient, side, free = self._gradient(total, kept)
        edge = goal.centre + side * goal.radius
        if not gradient.any():
            return 1.0, 0.0

        curvature = self.model.weights[band] / self.width
        extra = damping * np.abs(gradient).max() * 0.1 + 1e-10 * (1 + curvature.sum())
        system = NewtonSystem(
            self.model.block.take(band), curvature, edge, self._ridge + extra, free, goal.disjoint
        )
        step = np.zeros(len(b))
        for _ in range(12):
            # No multiplier may change sign: go as far as the first that would, and hold it at zero.
            aim = system.solve(gradient, free, step)
            crossing = np.flatnonzero(free & (side * (b + aim) < 0))
            if not len(crossing):
                step = aim
                break
            parts = -(b + step)[crossing] / (aim - step)[crossing]
            step += parts.min() * (aim - step)
            held = crossing[parts <= parts.min() + 1e-9]
            free[held], step[held] = False, -b[held]

        slope = float((self._ridge * b - self.total + self.kept * edge) @ step)
        if not slope < 0:
            return 0.0, np.inf
        closing = side * step < 0
        longest = float((-b[closing] / step[closing]).min(initial=1e3))
        change = float(edge @ step) - self.model.block.dot(step)
        length = self._line_search(change, slope, float(step**2 @ self._ridge), longest)
        moved = b + length * step
        moved[self._boxed & (side * moved <= 1e-12 * np.abs(b))] = 0.0
        self.b = moved
        self.margins = self.margins + length * change
        self.gained -= slope * length / 2
        self._look()
        return length, -slope * max(length, 1.0) / 2

    def _line_search(self, change: Array, slope: float, bend: float, longest: float) -> float:
        """Where the slope along a step, which is piecewise linear and rising, is near zero."""
        weighted = change * self.model.weights
        base = slope - float(weighted @ self.share)
        low, at_low, high, at_high = 0.0, slope, np.inf, np.inf
        length = min(1.0, longest)
        for attempt in range(40):
            share = share_kept(self.margins + length * change, self.width)
            here = base + float(weighted @ share) + bend * length
            if abs(here) <= -0.1 * slope or (here < 0 and length >= longest):
                return length
            if here < 0:
                low, at_low = length, here
            else:
                high, at_high = length, here
            if high == np.inf:
                length = min(longest, length / max(1 - here / slope, 0.125))
            elif attempt % 3 == 2:
                length = (low + high) / 2
            else:
                length = low + (high - low) * at_low / (at_low - at_high)
        return low
