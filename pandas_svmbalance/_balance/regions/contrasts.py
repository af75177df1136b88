"""What a search compares: an arm with the arms that it must resemble, or high doses with low."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._core.design import Design
from ..._core.partitions import systematic
from ..._core.treatment import Dose
from ..._core.types import Arm, Floats, Indices, Mask, Values

_FARTHEST_DOSE = 3.0  # in standard deviations: a few extreme doses must not pass for a pattern
_NEIGHBOURS = 16  # rows: enough for a mean weight, and few enough to follow it into a tail


class ArmContrast(NamedTuple):
    arm: int
    others: tuple[int, ...]

    def sides(self, rows: Indices, treatment: Values) -> list[Indices]:
        arm = treatment.take(rows)
        return [rows[arm == self.arm], rows[np.isin(arm, self.others)]]

    def response(self, treatment: Values, weights: Floats) -> Mask:
        """What a model of the treatment predicts."""
        return treatment == self.arm

    def selection(self, gaps: Floats) -> Floats:
        """How each variable differed between the sides before matching."""
        return gaps[:, self.arm] - gaps[:, self.others].mean(axis=1)

    def signed(
        self, treatment: Values, weights: Floats, drawn: Floats, index: Floats | None = None
    ) -> tuple[Floats, Floats] | None:
        """Each row's part in a region's imbalance, and that part's variance in an experiment.

        The variance is the mean of what the row shows and what the other side leads one to expect.
        Either alone makes a small region look more certain than it is. Given an `index` along which
        the weights vary, the other side's rows are expected to be as heavy as those nearby.
        """
        side = (treatment == self.arm).astype(np.intp)
        if not (totals := np.bincount(side, weights, 2)).all():
            return None
        share, each = weights / totals[side], drawn / totals[side]
        other = np.bincount(side, share * each)[1 - side]
        if index is not None:
            for own in (side == 0, side == 1):
                nearby = _local_mean(index[~own], each[~own], share[~own], index[own])
                other[own] = np.maximum(other[own], nearby)
        return share * (2 * side - 1), share * (each + other) / 2

    def compare(self, inside: Mask, treatment: Values, weights: Floats) -> tuple[float, float]:
        """A region's share of the arm, and of the others."""
        return _means(inside, treatment == self.arm, weights)

    def in_words(self, region: str, values: tuple[float, float], arms: tuple[Arm, ...]) -> str:
        rest = f"arm {arms[self.others[0]]!r}" if len(self.others) == 1 else "the other arms"
        own = f"{values[0]:.1%} of arm {arms[self.arm]!r}"
        return f"{own} against {values[1]:.1%} of {rest} where {region}"


class DoseContrast:
    arm = None

    def sides(self, rows: Indices, treatment: Values) -> list[Indices]:
        return [rows]

    def response(self, treatment: Values, weights: Floats) -> Floats:
        return standard_dose(treatment, weights)

    def selection(self, gaps: Floats) -> Floats:
        return gaps[:, 0]

    def signed(
        self, treatment: Values, weights: Floats, drawn: Floats, index: Floats | None = None
    ) -> tuple[Floats, Floats]:
        dose, share = standard_dose(treatment, weights), weights / weights.sum()
        return share * dose, share * drawn / weights.sum() * (1 + dose**2) / 2

    def compare(self, inside: Mask, treatment: Values, weights: Floats) -> tuple[float, float]:
        """The mean dose inside a region, and outside it."""
        return _means(treatment, inside, weights)

    def in_words(self, region: str, values: tuple[float, float], arms: tuple[Arm, ...]) -> str:
        return f"a mean dose of {values[0]:.4g} where {region}, against {values[1]:.4g} elsewhere"


Contrast = ArmContrast | DoseContrast


def contrasts(design: Design) -> list[Contrast]:
    arms, whole = range(len(design.arms)), design.target.arm
    if isinstance(design.kind, Dose):
        return [DoseContrast()]
    if whole is not None:
        return [ArmContrast(arm, (whole,)) for arm in design.matched_arms]
    return [ArmContrast(arm, tuple(a for a in arms if a != arm)) for arm in arms[len(arms) == 2 :]]


def _means(values: Values, group: Mask, weights: Floats) -> tuple[float, float]:
    first, second = (np.average(values[at], weights=weights[at]) for at in (group, ~group))
    return float(first), float(second)


def _local_mean(x: Floats, values: Floats, weights: Floats, at: Floats) -> Floats:
    """The weighted mean of the values whose `x` is nearest in rank to each point."""
    order, count = np.argsort(x), min(_NEIGHBOURS, len(x))
    sums = np.cumsum([weights[order] * values[order], weights[order]], axis=1)
    sums = np.pad(sums, ((0, 0), (1, 0)))
    start = (x[order].searchsorted(at) - count // 2).clip(0, len(x) - count)
    total, mass = sums[:, start + count] - sums[:, start]
    return total / np.maximum(mass, 1e-300)


def standard_dose(dose: Floats, weights: Floats) -> Floats:
    return standardiser(dose, weights)(dose)


def standardiser(dose: Floats, weights: Floats) -> Callable[[Floats], Floats]:
    """What standardises these doses, with their extremes pulled in; to zero if they do not vary."""
    steps = [(dose[0], np.ptp(dose) or 1.0, np.inf)]

    def standard(values: Floats) -> Floats:
        for centre, scale, limit in steps:
            values = ((values - centre) / scale).clip(-limit, limit)
        return values

    for limit in (_FARTHEST_DOSE, np.inf):
        mean = np.average(values := standard(dose), weights=weights)
        steps.append((mean, np.average((values - mean) ** 2, weights=weights) ** 0.5 or 1.0, limit))
    return standard


def sample_rows(
    rows: Indices, treatment: Values, contrast: Contrast, most: int, mass: Floats | None = None
) -> tuple[Indices, Floats]:
    """Up to `most` of these rows, sparing the smaller side, and how many each stands for.

    The rows are in the order of their hashes, so evenly spaced ones are a random sample. Given
    their `mass`, each is taken in proportion to it.
    """
    sides = contrast.sides(rows, treatment)
    room = max(most // len(sides), most - min(map(len, sides)) if len(sides) > 1 else 0)

    def thinned(side: Indices) -> tuple[Indices, Floats]:
        if len(side) <= room:
            return side, np.ones(len(side))
        if mass is None:
            return side[np.arange(room) * len(side) // room], np.full(room, len(side) / room)
        own = mass.take(side)
        chance = np.minimum(own * (room / own.sum()), 1)
        taken = systematic(chance)
        return side[taken], 1 / chance[taken]

    taken, stands_for = zip(*map(thinned, sides), strict=True)
    return np.concatenate(taken), np.concatenate(stands_for)
