"""Balance statistics, defined as in R's cobalt (Greifer) with `binary = "std"`.

    smd = (mean[treated] - mean[control]) / scale
    drift = (mean[arm] - overall_mean before matching) / scale

`scale` is the standard deviation before matching: the target arm's, or else the arms' pooled one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._core.design import Design
from .._core.study import Study
from .._core.types import Floats, Mask
from .._features.terms import MISSING, Term


@dataclass(frozen=True)
class Balance:
    """Statistics with a row per term. Those of a number are over the rows that have it.

    A dose has one "arm". `corr` has a column for the dose and, if it has a mass at zero, one for
    being exposed; it has none for arms.
    """

    terms: tuple[Term, ...]
    mean: Floats  # a column per arm
    variance: Floats  # a column per arm
    mass: Floats  # the arm's share of the study's weight that has a value
    size: Floats  # effective rows per arm
    ks: Floats  # a column per pair of arms, in the order of np.triu_indices
    corr: Floats
    units: Floats | None = None  # effective units per arm, where rows belong to units
    outside: Floats | None = None  # an outside population's `moments`

    @cached_property
    def whole_mass(self) -> Floats:
        """Each arm's share of the study's weight."""
        return self.mass.max(axis=0)

    @cached_property
    def independent(self) -> Floats:
        """`size`, but counted in units: what chance depends on."""
        if self.units is None:
            return self.size
        return self.size * (self.units / np.maximum(self.size.max(axis=0), 1e-300))

    @cached_property
    def moments(self) -> Floats:
        """Those of an outside population, or else of all rows: means, and mean squared deviations.

        A gap counts as no deviation.
        """
        if self.outside is not None:
            return self.outside
        return np.array([self.overall_mean, self.overall_variance * self.mass.sum(axis=1)])

    @cached_property
    def overall_mean(self) -> Floats:
        return _average(self.mean, self.mass)

    @cached_property
    def overall_variance(self) -> Floats:
        """That of all arms together, without Bessel's correction."""
        gaps = self.mean - self.overall_mean[:, None]
        return _average(self.variance * self._bessel(self.size) + gaps**2, self.mass)

    def _bessel(self, size: Floats) -> Floats:
        """The factor that takes the correction out. A binary term's variance has none."""
        return np.where([[term.binary] for term in self.terms], 1.0, 1 - 1 / np.maximum(size, 1))

    def target_mean(self, design: Design) -> Floats:
        """The means of the population that the estimand names."""
        if (arm := design.target.arm) is None:
            return self.overall_mean
        return np.where(self.mass[:, arm], self.mean[:, arm], self.overall_mean)

    def scale(self, design: Design) -> Floats:
        """The SMD's denominator, when this is the balance before matching."""
        within = _average(self.variance, self.mass > 0)
        if design.has_target_arm:
            within = _average(self.variance[:, :-1], self.mass[:, :-1] > 0)
        elif design.target.arm is not None:
            within = np.nan_to_num(self.variance[:, design.target.arm])
        whole = (
            self.overall_variance / self._bessel(self.size.sum(axis=1, keepdims=True).clip(2))[:, 0]
        )
        return np.sqrt(np.where(within > 0, within, whole))

    def smd(self, scale: Floats) -> Floats:
        """Treated minus control, or the widest gap between any two of several arms."""
        if self.mean.shape[1] == 2:
            gap = self.mean[:, 1] - self.mean[:, 0]
        else:
            gap = np.fmax.reduce(self.mean, axis=1) - np.fmin.reduce(self.mean, axis=1)
        return standardise(gap, scale)

    def selection(self, design: Design) -> Floats:
        """How each term goes with the treatment: a column for each arm, or one for a dose."""
        if self.corr.size:
            return self.corr[:, :1]
        return standardise(self.mean - self.overall_mean[:, None], self.scale(design)[:, None])

    def drift(self, before: Balance, scale: Floats) -> Floats:
        """How far each arm's means are from those of all rows before matching, or of the target."""
        return standardise(self.mean - before.moments[0, :, None], scale[:, None])


def standardise(gap: Floats, scale: Floats) -> Floats:
    """Gaps in units of `scale`; zero where nothing varies or there is nothing to compare."""
    return np.divide(gap, scale, out=np.zeros(gap.shape), where=(scale > 0) & ~np.isnan(gap))


def _average(values: Floats, weights: Floats | Mask) -> Floats:
    total = weights.sum(axis=1)
    # Shifting by one of the values keeps the mean of equal values exact.
    first = np.nan_to_num(np.fmax.reduce(values, axis=1))
    shifted = np.where(weights > 0, values - first[:, None], 0.0)
    return first + (shifted * weights).sum(axis=1) / np.where(total > 0, total, 1)


def distinct_terms(study: Study, before: Balance, ranks: tuple[tuple[int, ...], ...]) -> list[int]:
    """The covariates' terms that vary, in an order that ignores their labels and their order.

    The second of just two levels is left out, since it says nothing new.
    """
    keys, deviation = {}, before.scale(study.design)
    for at, (covariate, level, _) in enumerate(before.terms):
        if covariate >= len(study.covariates) or not deviation[at] > 0:
            continue
        place, *levels = ranks[1 + covariate]
        within = -2 if level is None else level if level == MISSING else levels[level]
        if not (len(levels) == 2 and within == 1 and not study.covariates[covariate].has_gaps):
            keys[at] = place, within
    return sorted(keys, key=keys.__getitem__)
