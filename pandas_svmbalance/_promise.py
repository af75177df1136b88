"""The promise of balance, checked on whole rows in the table's own terms."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ._balance import Balance, standardise
from ._study import DEFAULT_TOLERANCE, Array, Design, Study

KS_LIMIT = 0.1
_KS_CHANCE = 1.358  # the two-sample test's critical value at 5%
_STRAY_ROWS = 5
_STRAY_SHARE = 0.05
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
    excused: tuple[int, ...]  # terms that only a few stray rows hold

    @property
    def limits(self) -> Array:
        """The tolerance of each term."""
        limits = self.design.limits
        return np.array([limits[term.covariate] for term in self.before.terms])

    @property
    def drift_limits(self) -> Array:
        """How far an arm may be from the whole sample, and still stand for it."""
        return np.maximum(self.limits, DEFAULT_TOLERANCE)

    def breaches(self, after: Balance) -> list[Breach]:
        """What these rows break, worst first. Nothing, for every subset that is returned."""
        found = [breach for breach in self._all(after) if breach.term not in self.excused]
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


def find_strays(study: Study, before: Balance) -> tuple[int, ...]:
    """Levels and gaps that one arm lacks, and that too few rows hold to refuse the study for."""
    design = study.design
    if design.is_dose or design.estimand == "overlap":
        return ()
    needed = range(len(design.arms)) if design.target is None else [design.target]
    allowance = _STRAY_SHARE * np.bincount(study.treatment)
    candidates = []
    for at in np.flatnonzero(((before.variance == 0) & (before.mass > 0)).any(axis=1)).tolist():
        term = before.terms[at]
        if not term.binary:
            continue
        column = study.covariates[term.covariate]
        usual = before.mean[at, np.flatnonzero(before.variance[at] == 0)[0]]
        if term.level is None:
            unusual = (column.values != usual) & ~column.missing
        else:
            holds = column.values == term.level if column.is_category else column.missing
            unusual = holds != usual
        rows = np.flatnonzero(unusual)
        rows = rows[np.isin(study.treatment[rows], needed)]
        if len(rows) and np.bincount(study.treatment[rows]).max() < _STRAY_ROWS:
            candidates.append((at, rows))

    excused: list[int] = []
    strays = np.empty(0, dtype=np.intp)
    # The commonest strays upset the table most, so they have first call on the allowance.
    for at, rows in sorted(candidates, key=lambda candidate: -len(candidate[1])):
        together = np.union1d(strays, rows)
        if (np.bincount(study.treatment[together], minlength=len(allowance)) <= allowance).all():
            strays = together
            excused.append(at)
    return tuple(sorted(excused))
