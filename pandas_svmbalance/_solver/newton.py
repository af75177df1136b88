"""Newton's method on the dual, with the hinge smoothed over a band of margins of some `width`.

    share = clip(margins / width + 1/2, 0, cap)
    gradient = ridge * b - (total - kept * edge),    edge = centre + sign(b) * radius

This is the primal SVM solver of Keerthi and DeCoste (2005) and Chapelle (2007). Narrowing the band
leads to the hard margin.
"""

from functools import cached_property

import numpy as np

from .._core.progress import tick
from .._core.types import Floats, Indices, Mask
from .active_set import ActiveSet
from .curvature import Curvature, Model
from .hessian import Hessian
from .levels import Levels
from .problem import FULL_WIDTH

_NARROWEST = 1e-7  # a margin from single-precision features is no more exact
_NARROWING = 0.25  # with a larger jump, the last solution is a poor start
_MOST_STEPS = 60  # at one width; a handful is usual
_PATIENCE = 6, 12, _MOST_STEPS  # steps before each look at whether the band is too narrow
_DAMPING = 0.3  # the share of the Hessian that rows outside the band have, at first
_FULL_LENGTH = 0.7  # of a step that nothing has cut short
_MANY_CELLS, _FEW_CHANGED = 500_000, 0.15  # of a block whose sums are updated; of its rows
_MANY_STRATA = 100
_SLIGHT = 0.1  # of the curvature that one row gives
_GOOD_LENGTHS = 0.3, 2.0  # of a step, between which its quadratic model can be trusted


def share_kept(margins: Floats, width: float, cap: float = 1.0) -> Floats:
    """The smoothed hinge's slope: how much of each row is kept."""
    share = margins * (1 / width)
    share += 0.5
    return share.clip(0.0, cap, out=share)


def smoothed_loss(margins: Floats, weights: Floats, width: float, cap: float) -> float:
    share = share_kept(margins, width, cap)
    return float((share * (margins + (width / 2) * (1 - share))) @ weights)


def _is_trusted(length: float) -> bool:
    return _GOOD_LENGTHS[0] <= length < _GOOD_LENGTHS[1]


class NewtonSolver:
    """A `b` on its way to the optimum of an active set."""

    def __init__(self, active: ActiveSet, penalty: float, b: Floats, width: float) -> None:
        self.active, self.penalty, self.b, self.width = active, penalty, b.copy(), width
        self.margins = active.margins(b)
        self._ridge = penalty * active.moments.penalised + active.proximal_weight
        self._rest = b * active.proximal_weight / np.maximum(self._ridge, 1e-300)
        self._boxed = active.moments.radius > 0
        self._damping_factor, self._gained = 1.0, 0.0
        self._curvature = Curvature.of(active, penalty)
        self.share = share_kept(self.margins, width, active.cap)
        mass = active.weights * self.share
        self.total = active.block.total(mass) + active.fixed_total
        self.kept = float(mass.sum()) + active.fixed_kept

    @property
    def damping(self) -> Hessian | None:
        return self._curvature.damping

    def _look(self) -> None:
        share = share_kept(self.margins, self.width, self.active.cap)
        (self.total, self.kept), self.share = self._sums(share), share

    def _sums(self, share: Floats) -> tuple[Floats, float]:
        """With these shares. In a narrow band, few rows have other ones now."""
        active, block = self.active, self.active.block
        mass = active.weights * share
        kept = float(mass.sum()) + active.fixed_kept
        if block.dense.size > _MANY_CELLS:
            changed = np.flatnonzero(share != self.share)
            if len(changed) < _FEW_CHANGED * len(block):
                gained = mass[changed] - active.weights[changed] * self.share[changed]
                return self.total + block.take(changed).total(gained), kept
        return block.total(mass) + active.fixed_total, kept

    @property
    def band(self) -> Indices:
        low, high = -self.width / 2, self.width * (self.active.cap - 0.5)
        return np.flatnonzero(
            (self.margins > low) & (self.margins < high) & (self.active.weights > 0)
        )

    @property
    def smoothing_gap(self) -> float:
        """The part of the duality gap that the smoothing causes."""
        return float(
            (np.maximum(self.margins, 0) - self.share * self.margins) @ self.active.weights
        )

    def _fixed_loss(self) -> float:
        active = self.active
        level = active.fixed_reward + active.fixed_kept * active.moments.level(self.b)
        return float(level - np.sum(active.fixed_total * self.b))

    def hinge(self, past: float) -> float:
        """The weighted sum of how far the margins exceed `past`."""
        return float(np.maximum(self.margins - past, 0) @ self.active.weights) + self._fixed_loss()

    @property
    def loss(self) -> float:
        """The smoothed dual objective."""
        active = self.active
        hinge = smoothed_loss(self.margins, active.weights, self.width, active.cap)
        return hinge + self._fixed_loss() + self.penalty * active.moments.ridge(self.b) / 2

    @property
    def scale(self) -> float:
        """What a gap is measured against: the hinge loss, which a high penalty makes small.

        At a fixed size it is negative, and as large as the imbalance that cannot be removed.
        """
        hinge = self.kept - self.penalty * self.active.moments.ridge(self.b)
        return max(abs(hinge), self.kept / max(1.0, 2 * self.penalty), 0.5)

    def narrow(self, precision: float, most_in_band: float = np.inf, few: float = -1) -> None:
        """Descend, narrowing the band until it costs no more than `precision`, relatively.

        It also stops once the band has only a `few` rows.
        """
        for _ in range(_MOST_STEPS * 4):
            length, gain = self._advance()
            gap, enough = self.smoothing_gap, precision * self.scale
            in_band = len(self.band)
            is_narrow = (gap <= enough and in_band <= most_in_band) or self.width < _NARROWEST
            if gain == 0 or (_is_trusted(length) and gain <= (enough if is_narrow else gap)):
                if is_narrow or in_band <= few or self._gained > self.active.most_gain:
                    return
                self._shrink_band(_NARROWING)

    def reach_width(self, width: float, precision: float) -> None:
        """Descend to the optimum with a band of this width, narrowing to it by steps.

        A step is cut short by the rows that it brings into the band. So where the margins prove to
        have many widths to go, the band is widened to that distance and narrowed again.
        """
        for most_steps in _PATIENCE:
            while self.width > max(width, _NARROWEST) * (1 + 1e-9):
                rough = max(precision, 0.1 * self.smoothing_gap / self.scale)
                self.settle(rough, least_gain=0.1 * rough * self.scale, is_rough=True)
                self._shrink_band(max(width / self.width, _NARROWING))
            before, kept = self._gained, self.kept
            if self.settle(precision, 0.01 * precision * self.scale, most_steps=most_steps):
                return
            distance = (self._gained - before) / max(kept, self.kept, 1.0)
            if not np.any(self.active.moments.offset):  # only a fixed size drives margins further
                distance = min(distance, FULL_WIDTH)
            if distance > 2 * self.width * self.active.cap and most_steps < _MOST_STEPS:
                self.width, self._curvature.damping = distance, None
                self._look()

    def settle(
        self,
        precision: float,
        least_gain: float = 0.0,
        is_rough: bool = False,
        most_steps: int = _MOST_STEPS,
    ) -> bool:
        """Descend until the shares themselves are right, which takes longer than the objective.

        It is False if the steps ran out first.
        """
        play = 0.01 if self.active.cap == 1 else 0.0  # which rounding to whole rows takes up
        strict = ~self.active.moments.penalised
        if self._levels is not None and (is_rough or np.any(self.active.proximal_weight)):
            strict[self._levels.columns] = False  # a later solve moves the strata again
        for _ in range(most_steps):
            gradient = self._gradient(self.total, self.kept)[0]
            soft = self.active.moments.penalised
            hard = gradient[~soft]
            gap = gradient[soft] @ gradient[soft] / (2 * self.penalty) + abs(hard @ self.b[~soft])
            broken = np.abs(gradient[strict]).max(initial=0) > play + 1e-6 * self.kept
            if gap <= precision * self.scale and not broken:
                return True
            length, gain = self._advance()
            if gain == 0 or (gain < least_gain and _is_trusted(length) and not broken):
                return True
        return False

    def _shrink_band(self, factor: float) -> None:
        # Rows of the old band will mostly end in the new one, so aim as if they were in it.
        band = self.band
        self.width *= factor
        share = share_kept(self.margins, self.width)
        share[band] = 0.5 + self.margins[band] / self.width
        aim = self._sums(share)
        self._look()
        self._step(band, *aim, damping=0.1 * self._damping_factor)
        self._curvature.narrow(factor, self.width)

    def _advance(self) -> tuple[float, float]:
        tick()
        if self._gained > self.active.most_gain:
            return 1.0, 0.0
        length, gain = self._step(self.band, self.total, self.kept, self._damping_factor)
        self._damping_factor *= 0.25 if length > _FULL_LENGTH else 4.0 if length < 0.3 else 1.0
        self._damping_factor = min(max(self._damping_factor, 1e-4), 1e6)
        if length < 0.25:
            self._curvature.damping = None  # rows that it does not know of blocked the step
        return length, gain

    def _gradient(self, total: Floats, kept: float) -> tuple[Floats, Floats, Mask]:
        """The gradient, the side of each constraint that binds, and the entries that may move."""
        moments, b = self.active.moments, self.b
        residual = total - kept * moments.centre
        residual -= self._ridge * (b - self._rest)
        # A constraint's multiplier stays at zero while the constraint holds.
        side = np.sign(np.where(b != 0, b, residual)) * self._boxed
        free = ~self._boxed | (b != 0) | (np.abs(residual) > kept * moments.radius)
        return (kept * side * moments.radius - residual) * free, side, free

    def _step(
        self, band: Indices, total: Floats, kept: float, damping: float
    ) -> tuple[float, float]:
        """One step with a line search: its length, and the gain expected."""
        moments, levels = self.active.moments, self._levels
        gradient, side, free = self._gradient(total, kept)
        if not gradient.any():
            return 1.0, 0.0
        edge, ridge, capped = moments.centre + side * moments.radius, self._ridge.copy(), None
        if levels is not None:
            ridge[levels.columns] += levels.stiffness(self.margins, self.width, gradient)
            capped = levels.capping(self.share)
        model = Model(self.b, gradient, edge, side, free, ridge, capped, self._nearness)
        step = self._curvature.direction(model, band, self.width, _DAMPING * damping)
        length, gain = self._move(step, edge, side)

        # Solving for the strata ignores their proximal term, so that must be slight beside a row.
        is_slight = np.max(self.active.proximal_weight) * self.width < _SLIGHT
        if levels is not None and length < _FULL_LENGTH and is_slight:
            step = np.zeros(len(step))
            step[levels.columns] = levels.steps(self.margins, self.width, self.kept)
            self._move(step, edge, side)
        return length, gain

    def _move(self, step: Floats, edge: Floats, side: Floats) -> tuple[float, float]:
        """Search along a step. Gives the length taken, and the gain expected."""
        b = self.b
        slope = float((self._ridge * (b - self._rest) - self.total + self.kept * edge) @ step)
        if not slope < 0:
            return 0.0, np.inf
        closing = side * step < 0
        longest = float((-b[closing] / step[closing]).min(initial=1e3))
        change = float(edge @ step) - self.active.block.dot(step)
        length = self._line_search(change, slope, float(step**2 @ self._ridge), longest)
        moved = b + length * step
        moved[self._boxed & (side * moved <= 1e-12 * np.abs(b))] = 0.0
        self.b, self._gained = moved, self._gained - slope * length / 2
        self.margins = self.margins + length * change
        self._look()
        return length, -slope * max(length, 1.0) / 2

    @cached_property
    def _levels(self) -> Levels | None:
        """The exact strata, if they are so many that some would hold up each step."""
        active, moments = self.active, self.active.moments
        if moments.disjoint < _MANY_STRATA or not moments.is_equality[-moments.disjoint :].all():
            return None
        assert active.block.sparse is not None
        rows = active.block.sparse, active.weights, active.cap
        return Levels(*rows, moments, active.fixed_total, self._ridge == 0)

    def _nearness(self) -> Floats:
        """What damps a step: rows outside the band, the more the sooner they would enter it."""
        distance = np.maximum(np.abs(self.margins), self.width)
        weights = self.active.weights * self.width / distance**2
        weights[self.band] = 0
        return weights

    def _line_search(self, change: Floats, slope: float, bend: float, longest: float) -> float:
        """Where the slope along a step, which is piecewise linear and rising, is near zero."""
        weighted = change * self.active.weights
        base = slope - float(weighted @ self.share)
        low, at_low, high, at_high = 0.0, slope, np.inf, np.inf
        length = min(1.0, longest)
        for attempt in range(40):
            share = share_kept(self.margins + length * change, self.width, self.active.cap)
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
