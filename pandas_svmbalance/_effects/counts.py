"""Intervals that hold when an arm has few events.

A robust error measures an arm's noise by its own events, so it is far too small where there happen
to be none or few. Here each arm's mean `m` gets limits from its effective count of events instead:

    yes/no           Beta(n m + shift, n (1 - m) + 1 - shift),   n = its effective rows
    counts, costs    unit * Gamma(m / unit + shift),             unit = its variance over its mean

A shift of 1/4 for the lower limit and 3/4 for the upper is close to the mid-p interval. The
effective rows are Korn and Graubard's (1998), and the gamma limits Fay and Feuer's (1997). Two
arms' limits are combined by recovering variances from them (MOVER: Zou and Donner, 2008).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from .._core.types import Floats, Indices, Mask
from .estimates import Ends, Estimates, Link
from .sample import Sample
from .variance import Errors

FEW_EVENTS = "few events"
ENOUGH = 30  # effective events, from which the robust error serves


@dataclass(frozen=True)
class Events:
    """An outcome that has two values, or that mostly sits at its lowest: zero, as a rule."""

    floor: float
    top: float  # the other value, less the floor; infinite if there are more than two
    is_few: Mask  # for each group
    dispersion: float  # the variance over the mean, in all rows

    @classmethod
    def of(cls, sample: Sample) -> Self | None:
        """None if every group has enough events, or the outcome is of another kind."""
        spread, rows = sample.outcomes, sample.totals.seen
        if (tally := sample.tally) is not None:
            counts = np.bincount(sample.study.groups[sample.seen], tally.events[sample.seen])
            if tally.top == 1:
                counts = np.minimum(counts, rows - counts)
            if tally.top is None or counts.min() >= ENOUGH:
                return None
            return cls(0.0, tally.top, counts < ENOUGH, spread.deviation**2 / spread.mean)
        floor, top = spread.low, spread.high - spread.low
        zeros, means, deviations = np.transpose(
            [(each.at(floor), each.mean - floor, each.deviation) for each in sample.totals.outcomes]
        )
        # A few large costs are a few events.
        events = rows * means**2 / np.maximum(means**2 + deviations**2, 1e-300)
        if sample.two_values:
            is_few = np.minimum(zeros, rows - zeros) < ENOUGH
        else:
            is_few, top = (events < ENOUGH) & (zeros > rows / 2), np.inf
        if not is_few.any():
            return None
        return cls(floor, top, is_few, spread.deviation**2 / float(rows @ means / rows.sum()))

    def spread(self, m: Floats, errors: Errors) -> Floats:
        """Each arm's unit, or one over its effective rows, given its mean over the floor."""
        if self.top == np.inf:
            # An arm with few events shows little of how large one can be, so all arms are asked.
            pooled = self.dispersion * errors.chance
            return np.maximum(errors.variance / (m + pooled / 2), pooled)
        half = self.top * errors.chance / 2
        return np.maximum(errors.variance / ((m + half) * (self.top - m + half)), errors.chance)

    def limits(self, m: Floats, spread: Floats, tail: Floats) -> Floats:
        """The lower and upper limits of these means over the floor."""
        if self.top == np.inf:
            low = spread * special.gammaincinv(m / spread + 0.25, tail)
            high = spread * special.gammainccinv(m / spread + 0.75, tail)
        else:
            yes, no = m / self.top / spread, (1 - m / self.top) / spread
            low = self.top * special.betaincinv(yes + 0.25, no + 0.75, tail)
            high = self.top * special.betainccinv(yes + 0.75, no + 0.25, tail)
        return np.array([np.minimum(low, m), np.maximum(high, m)])


def for_arms(
    found: Estimates, events: Events, means: Floats, errors: Errors, pairs: Indices, link: Link
) -> Estimates:
    """Give limits to the contrasts of the arms in `pairs`.

    `errors` are those of the arms' `means`, and then of those pairs' differences.
    """
    m, count = (means - events.floor).clip(0, events.top), len(means)
    arms = replace(errors, variance=errors.variance[:count], chance=errors.chance[:count])
    spread, m, is_few = events.spread(m, arms)[pairs], m[pairs], events.is_few[pairs].any(axis=0)
    own = arms.variance[pairs]
    implied = np.maximum(own, spread**2 * (1 if events.top == np.inf else events.top**2))
    # The arms' errors go together, as far as both depend on the target's make-up.
    covariance = (own.sum(axis=0) - errors.variance[count:]) / 2
    shared = (covariance / np.sqrt(implied.prod(axis=0))).clip(0, 0.99)

    def apply(ends: Ends, tail: Floats) -> Ends:
        # Few clusters make the effective rows uncertain too.
        limits = events.limits(m, spread, special.ndtr(-found.quantile(tail)).clip(1e-300))
        centre, limits = (_odds(x) if link.high == 1 else x for x in (m, limits))
        down, up = centre - limits[0], limits[1] - centre
        if link.is_ratio:
            with np.errstate(divide="ignore"):
                low = np.log(_lowest_ratio(centre[0], down[0], centre[1], up[1], shared))
                high = -np.log(_lowest_ratio(centre[1], down[1], centre[0], up[0], shared))
        else:
            low = found.value - np.sqrt(down[0] ** 2 + up[1] ** 2 - 2 * shared * down[0] * up[1])
            high = found.value + np.sqrt(up[0] ** 2 + down[1] ** 2 - 2 * shared * up[0] * down[1])
        return np.where(is_few, low, ends[0]), np.where(is_few, high, ends[1])

    return found.allowing(FEW_EVENTS, apply)


def for_dose(found: Estimates, sample: Sample) -> Estimates:
    """A few events may all miss the extreme doses, so the error is at least that of no effect."""
    if Events.of(sample) is None:
        return found
    even = np.maximum(found.errors.chance * sample.scaled[2] ** 2, found.errors.variance)
    other = replace(found, errors=replace(found.errors, variance=even))
    return found.covering(FEW_EVENTS, found, other)


def _odds(risk: Floats) -> Floats:
    return risk / np.maximum(1 - risk, 1e-15)


def _lowest_ratio(top: Floats, down: Floats, bottom: Floats, up: Floats, shared: Floats) -> Floats:
    """The ratio `r` at which `top - r * bottom` has a lower limit of zero, as in Fieller's."""
    middle, first = top * bottom - shared * down * up, top**2 - down**2
    root = np.sqrt(np.maximum(middle**2 - first * (bottom**2 - up**2), 0))
    return first / np.maximum(middle + root, 1e-300)
