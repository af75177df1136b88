"""The promise of balance, checked on whole rows in the table's own terms."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ._balance import Balance, standardise
from ._study import DEFAULT_TOLERANCE, Array, Design

KS_LIMIT = 0.1
_KS_CHANCE = 1.358  # the two-sample test's critical value at 5%
_NO_LIMIT = 100.0
_ROUNDOFF = 1e-12


class Breach(NamedTuple):
    term: int
    statistic: str  # "SMD", "KS", "correlation", or "drift" from the whole sample
    value: float
    limit: float


@dataclass(frozen=True)
class Promise:
    design: Design
    before: Balance
    excused: tuple[int, ...]  # terms that rows without counterparts, or thin strata, may unbalance
    leeway: Array | float = np.inf  # how far past the tolerance those terms' SMDs may go

    @property
    def limits(self) -> Array:
        """The tolerance of each term."""
        limits = self.design.limits + (DEFAULT_TOLERANCE,) * len(self.design.exact)
        return np.array([limits[term.covariate] for term in self.before.terms])

    @cached_property
    def binding(self) -> Array:
        """Which terms the promise covers. An exact column has its strata instead."""
        covered = np.array([t.covariate < len(self.design.covariates) for t in self.before.terms])
        covered[list(self.excused)] = False
        return covered

    @cached_property
    def constraints(self) -> Array:
        """The tolerance of each term, with the leeway of one that is excused."""
        return np.where(self.binding, self.limits, np.minimum(self.limits + self.leeway, _NO_LIMIT))

    @property
    def drift_limits(self) -> Array:
        """How far an arm may be from the whole sample, and still stand for it."""
        return np.maximum(self.constraints, DEFAULT_TOLERANCE)

    def breaches(self, after: Balance) -> list[Breach]:
        """What these rows break, worst first. Nothing, for every subset that is returned."""
        found = []
        for breach in self._all(after):
            limit = float(self.constraints[breach.term])
            if self.binding[breach.term]:
                found.append(breach)
            elif breach.statistic == "SMD" and breach.value > limit + _ROUNDOFF:
                found.append(breach._replace(limit=limit))
        return sorted(found, key=lambda breach: breach.limit - breach.value)

    def pardoned(self, after: Balance) -> list[int]:
        """The excused terms that needed it."""
        return sorted({breach.term for breach in self._all(after)} & set(self.excused))

    def _all(self, after: Balance) -> list[Breach]:
        design, scale = self.design, self.before.scale(self.design)
        if design.is_dose:
            checks = [("correlation", np.abs(after.corr).max(axis=1), self.limits)]
        else:
            checks = [("SMD", np.abs(after.smd(scale)), self.limits)]
        if design.estimand == "ate":
            drift = standardise(after.mean - self.before.overall_mean[:, None], scale[:, None])
            checks.append(("drift", np.abs(drift).max(axis=1), self.drift_limits))
        if design.mode == "kernel" and not design.is_dose:
            limits = ks_limits(after.size)
            worst = np.arange(len(limits)), (after.ks - limits).argmax(axis=1)
            checks.append(("KS", after.ks[worst], limits[worst]))
        return [
            Breach(int(term), statistic, float(values[term]), float(limits[term]))
            for statistic, values, limits in checks
            for term in np.flatnonzero(values > limits + _ROUNDOFF)
        ]


def ks_limits(size: Array) -> Array:
    """For each term and pair of arms: 0.1, or what chance allows an experiment of that size."""
    first, second = np.triu_indices(size.shape[1], 1)
    inverse = 1 / np.maximum(size, 1)
    return np.maximum(KS_LIMIT, _KS_CHANCE * np.sqrt(inverse[:, first] + inverse[:, second]))
