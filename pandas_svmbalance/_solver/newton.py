"""Newton's method on the dual, with the hinge smoothed over a band of margins of some `width`.

    share = clip(margins / width + 1/2, 0, cap)
    gradient = ridge * b - (total - kept * edge),    edge = centre + sign(b) * radius
    hessian = diag(ridge) + sum over the band of w (z - edge)(z - edge)' / width

This is the primal SVM solver of Keerthi and DeCoste (2005) and Chapelle (2007), with the rows
outside the band as Levenberg-Marquardt damping. Narrowing the band leads to the hard margin.
"""

from functools import cached_property

import numpy as np

from .._core.partitions import least, systematic
from .._core.progress import tick
from .._core.types import Floats, Indices, Mask
from .active_set import ActiveSet
from .conjugate import WideSystem
from .hessian import Hessian
from .levels import Levels
from .problem import Block
from .qp import MOST_UNKNOWNS, nonnegative

_NARROWEST = 1e-7  # a margin from single-precision features is no more exact
_NARROWING = 0.25  # with a larger jump, the last solution is a poor start
_MOST_STEPS = 60  # at one width; a handful is usual
_UPDATED_FROM = 2_000  # rows in the band
_DAMPING = 0.3  # the share of the Hessian that rows outside the band have, at first
_FULL_LENGTH = 0.7  # of a step that nothing has cut short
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


def chances(importance: Floats, size: int) -> Floats:
    """Chances of being drawn, in proportion to `importance` up to 1, for about `size` rows."""
    if np.count_nonzero(importance) <= size:
        return (importance > 0).astype(float)
    stride = len(importance) // 20_000 + 1
    probe = importance[::stride].astype(float)
    factor = size / importance.sum(dtype=float)
    for _ in range(5):
        factor *= size / stride / max(np.minimum(probe * factor, 1).sum(), 1.0)
    return np.minimum(importance * min(factor, 1e30), 1)


class NewtonSolver:
    """A `b` on its way to the optimum of an active set."""

    def __init__(self, active: ActiveSet, penalty: float, b: Floats, width: float) -> None:
        self.active, self.penalty, self.b, self.width = active, penalty, b.copy(), width
        self.margins = active.margins(b)
        self._ridge = penalty * active.moments.penalised + active.proximal_weight
        self._rest = b * active.proximal_weight / np.maximum(self._ridge, 1e-300)
        self._boxed = active.moments.radius > 0
        self._damping_factor, self._gained = 1.0, 0.0
        self.damping = active.damping
        self._is_wide = active.block.is_wide(active.moments)
        # The columns whose Hessian is formed.
        self._formed = Block(active.block.dense) if self._is_wide else active.block
        self._disjoint = 0 if self._is_wide else active.moments.disjoint
        self._last_band: tuple[Mask, Hessian] | None = None
        self._look()

    def _look(self) -> None:
        self.share = share_kept(self.margins, self.width, self.active.cap)
        self.total, self.kept = self._sums(self.share)

    def _sums(self, share: Floats) -> tuple[Floats, float]:
        mass = self.active.weights * share
        total = self.active.block.total(mass) + self.active.fixed_total
        return total, float(mass.sum()) + self.active.fixed_kept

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
        """What a gap is measured against: the hinge loss, which a high penalty makes small."""
        hinge = self.kept - self.penalty * self.active.moments.ridge(self.b)
        return max(hinge, self.kept / max(1.0, 2 * self.penalty), 0.5)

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
        """Descend to the optimum with a band of this width, narrowing to it by steps."""
        while self.width > max(width, _NARROWEST) * (1 + 1e-9):
            rough = max(precision, 0.1 * self.smoothing_gap / self.scale)
            self.settle(rough, least_gain=0.1 * rough * self.scale)
            self._shrink_band(max(width / self.width, _NARROWING))
        self.settle(precision, least_gain=0.01 * precision * self.scale)

    def settle(self, precision: float, least_gain: float = 0.0) -> None:
        """Descend until the shares themselves are right, which takes longer than the objective."""
        play = 0.01 if self.active.cap == 1 else 0.0  # which rounding to whole rows takes up
        for _ in range(_MOST_STEPS):
            gradient = self._gradient(self.total, self.kept)[0]
            soft = self.active.moments.penalised
            hard = gradient[~soft]
            gap = gradient[soft] @ gradient[soft] / (2 * self.penalty) + abs(hard @ self.b[~soft])
            broken = np.abs(hard).max(initial=0) > play + 1e-6 * self.kept
            if gap <= precision * self.scale and not broken:
                return
            length, gain = self._advance()
            if gain == 0 or (gain < least_gain and _is_trusted(length) and not broken):
                return

    def _shrink_band(self, factor: float) -> None:
        # Rows of the old band will mostly end in the new one, so aim as if they were in it.
        band = self.band
        self.width *= factor
        share = share_kept(self.margins, self.width)
        share[band] = 0.5 + self.margins[band] / self.width
        aim = self._sums(share)
        self._look()
        inner = self._step(band, *aim, damping=0.1 * self._damping_factor)[2]
        if self.damping is not None:
            # What was the band is now the nearest part of the damping.
            self.damping = (inner * factor + self.damping) * factor

    def _advance(self) -> tuple[float, float]:
        tick()
        if self._gained > self.active.most_gain:
            return 1.0, 0.0
        length, gain, _ = self._step(self.band, self.total, self.kept, self._damping_factor)
        self._damping_factor *= 0.25 if length > _FULL_LENGTH else 4.0 if length < 0.3 else 1.0
        self._damping_factor = min(max(self._damping_factor, 1e-4), 1e6)
        if length < 0.25:
            self.damping = None  # rows that it does not know of blocked the step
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
    ) -> tuple[float, float, Hessian]:
        """One step with a line search: its length, the gain expected, and the band's Hessian."""
        moments, b = self.active.moments, self.b
        gradient, side, free = self._gradient(total, kept)
        edge = moments.centre + side * moments.radius
        inner = self._band_hessian(band) * (1 / self.width)
        if not gradient.any():
            return 1.0, 0.0, inner
        if self.damping is None:
            self.damping = self._damping_hessian() + inner
        if self._is_wide:
            system = self._wide_system(band, inner, edge, _DAMPING * damping)
            step = system.direction(gradient, b, side, free)
        else:
            hessian = self.damping * (_DAMPING * damping) + inner
            step = self._direction(hessian, gradient, edge, side, free)

        length, gain = self._move(step, edge, side)
        if length < _FULL_LENGTH and self._levels is not None:
            step = np.zeros(len(b))
            step[-moments.disjoint :] = self._levels.steps(self.margins, self.width, self.kept)
            self._move(step, edge, side)
        return length, gain, inner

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
        """The exact strata, unless a proximal term holds their multipliers back."""
        count = self.active.moments.disjoint
        is_exact = self.active.moments.is_equality & (self._ridge == 0)
        return Levels(self.active) if count and is_exact[-count:].all() else None

    def _direction(
        self, hessian: Hessian, gradient: Floats, edge: Floats, side: Floats, free: Mask
    ) -> Floats:
        """Newton's step, in which no constraint's multiplier may change its sign.

        For the `watched` multipliers that would, that is a small quadratic program in the forces
        that hold them at zero.
        """
        b, diagonal = self.b, self._ridge + 1e-10 * (1 + hessian.mass)
        if self._levels is not None and self._levels.is_capped(self.share):
            # That stratum's multiplier now moves every other margin, and may have far to go.
            at = len(hessian.gram) + self._levels.scarcest
            hessian.clear(at)
            diagonal[at] = 1e-6 * hessian.mass * edge[at] ** 2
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

    def _wide_system(
        self, band: Indices, inner: Hessian, edge: Floats, damping: float
    ) -> WideSystem:
        """A sample would miss the rare columns, so all rows damp those, on the diagonal alone."""
        block, weights = self.active.block, np.zeros(len(self.margins))
        weights[band] = self.active.weights[band] / self.width
        diagonal = self._ridge + 1e-10 * (1 + inner.mass)
        diagonal[len(inner.gram) :] += damping * block.sparse_squares(self._nearness())
        if len(band) < len(block) / 2:  # or else a copy costs more than it saves
            block, weights = block.take(band), weights[band]
        assert self.damping is not None
        return WideSystem(block, weights, edge, inner, self.damping * damping, diagonal)

    def _hessian(self, rows: Indices, weights: Floats) -> Hessian:
        precise = self.width * min(self.penalty, 1) < 1e-4
        return Hessian.of(self._formed, rows, weights, self._disjoint, precise)

    def _band_hessian(self, band: Indices) -> Hessian:
        """That of the band's rows. Few of a wide band's change in a step, so it is updated."""
        weights, inside = self.active.weights, np.zeros(len(self.margins), dtype=bool)
        inside[band] = True
        found = None
        if self._last_band is not None and len(band) > _UPDATED_FROM:
            before, found = self._last_band
            entered, left = np.flatnonzero(inside & ~before), np.flatnonzero(before & ~inside)
            if len(entered) + len(left) < len(band) / 2:
                found += self._hessian(entered, weights[entered])
                found += self._hessian(left, weights[left]) * -1.0
            else:
                found = None
        self._last_band = inside, found or self._hessian(band, weights[band])
        return self._last_band[1]

    def _nearness(self) -> Floats:
        """What damps a step: rows outside the band, the more the sooner they would enter it."""
        distance = np.maximum(np.abs(self.margins), self.width)
        weights = self.active.weights * self.width / distance**2
        weights[self.band] = 0
        return weights

    def _damping_hessian(self) -> Hessian:
        """That of a sample of those rows."""
        weights, columns = self._nearness(), self._formed.dense.shape[1] + self._formed.sparse_width
        size = 2 * (columns - self._disjoint) + 16 * self._disjoint + 200
        chance = chances(weights * self.active.reach**2, size)
        rows = systematic(chance)
        return self._hessian(rows, weights[rows] / chance[rows])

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
