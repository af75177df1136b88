"""Balance statistics of a study, defined as in R's cobalt with `binary = "std"`."""

from dataclasses import dataclass, replace
from threading import get_ident
from typing import NamedTuple

import numpy as np

from ._guards import MAX_LEVELS
from ._ks import ks_distance
from ._study import Array, Column, Design, Study
from ._threads import spread

MISSING = -1


class Term(NamedTuple):
    """A row of the balance table: a covariate's value, one of its levels, or its being missing."""

    covariate: int  # a position in `Study.columns`
    level: int | None  # None for the value itself
    binary: bool


@dataclass(frozen=True)
class Balance:
    """Statistics with a row per term. Those of a number are over the rows that have it.

    A dose has one "arm". `corr` has a column for the dose and, if it has a mass at zero, one for
    being exposed; it has none for arms.
    """

    terms: tuple[Term, ...]
    mean: Array  # a column per arm
    variance: Array  # a column per arm
    mass: Array  # the arm's share of the study's weight that has a value
    size: Array  # effective rows per arm
    ks: Array  # a column per pair of arms, in the order of np.triu_indices
    corr: Array

    @property
    def overall_mean(self) -> Array:
        return _average(self.mean, self.mass)

    def target_mean(self, design: Design) -> Array:
        """The means of the population that the estimand names."""
        if design.target is None:
            return self.overall_mean
        return np.where(self.mass[:, design.target], self.mean[:, design.target], self.overall_mean)

    def scale(self, design: Design) -> Array:
        """The SMD's denominator, when this is the balance before matching."""
        present = self.mass > 0
        within = _average(self.variance, present)
        if design.target is not None:
            within = np.nan_to_num(self.variance[:, design.target])
        gaps = np.where(present, self.mean - self.overall_mean[:, None], 0.0)
        # Bessel's correction is taken out of each arm and put back on the whole.
        plain = np.array([term.binary for term in self.terms])[:, None]
        shrink = np.where(plain, 1.0, 1 - 1 / np.maximum(self.size, 1))
        whole = _average(self.variance * shrink + gaps**2, self.mass)
        whole /= np.where(plain[:, 0], 1.0, 1 - 1 / np.maximum(self.size.sum(axis=1), 2))
        return np.sqrt(np.where(within > 0, within, whole))

    def smd(self, scale: Array) -> Array:
        """Treated minus control, or the widest gap between any two of several arms."""
        if self.mean.shape[1] == 2:
            gap = self.mean[:, 1] - self.mean[:, 0]
        else:
            gap = np.fmax.reduce(self.mean, axis=1) - np.fmin.reduce(self.mean, axis=1)
        return standardise(gap, scale)


def standardise(gap: Array, scale: Array) -> Array:
    """Gaps in units of `scale`; zero where nothing varies or there is nothing to compare."""
    return np.divide(gap, scale, out=np.zeros(gap.shape), where=(scale > 0) & ~np.isnan(gap))


def _average(values: Array, weights: Array) -> Array:
    total = weights.sum(axis=1)
    # Shifting by one of the values keeps the mean of equal values exact.
    first = np.nan_to_num(np.fmax.reduce(values, axis=1))
    shifted = np.where(weights > 0, values - first[:, None], 0.0)
    return first + (shifted * weights).sum(axis=1) / np.where(total > 0, total, 1)


def find_terms(study: Study) -> tuple[Term, ...]:
    """The rows of a study's balance table."""

    def terms_of(at: int) -> list[Term]:
        column = study.columns[at]
        if at >= len(study.covariates) and not _is_tabled(study, column):
            return []
        missing = column.missing
        gaps = [Term(at, MISSING, True)] if missing.any() else []
        if column.is_category:
            return [Term(at, level, True) for level in range(len(column.levels))] + gaps
        values = column.values[~missing] if gaps else column.values
        return [Term(at, None, _is_binary(values)), *gaps] if len(values) else gaps

    count = len(study.columns)
    return tuple(term for part in spread(terms_of, range(count), _cells(study)) for term in part)


def _is_tabled(study: Study, exact: Column) -> bool:
    """Whether an exact column has rows of its own in the balance table."""
    return exact.label not in study.design.covariates and len(exact.levels) <= MAX_LEVELS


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
        if not (len(levels) == 2 and within == 1 and not study.covariates[covariate].missing.any()):
            keys[at] = place, within
    return sorted(keys, key=keys.__getitem__)


def _is_binary(values: Array) -> bool:
    for part in (values[:64], values):
        if ((part != part.min()) & (part != part.max())).any():
            return False
    return True


def _cells(study: Study) -> int:
    return len(study) * len(study.covariates)


def term_names(terms: tuple[Term, ...], columns: tuple[Column, ...]) -> list[object]:
    """A number keeps its label; a level is named `label_level`, a gap `label_missing`."""
    taken = {columns[term.covariate].label for term in terms if term.level is None}
    names: list[object] = []
    for term in terms:
        column = columns[term.covariate]
        if term.level is None:
            names.append(column.label)
            continue
        name = f"{column.label}_{'missing' if term.level == MISSING else column.levels[term.level]}"
        while name in taken:
            name += "_"
        taken.add(name)
        names.append(name)
    return names


def exposures(study: Study) -> Array:
    """What a dose study's covariates must not correlate with, a row each."""
    dose = study.treatment
    return np.array([dose, dose != 0]) if study.design.zero_mass else dose[None, :]


def measure(
    study: Study, terms: tuple[Term, ...], with_ks: bool = True, rows: Array | None = None
) -> Balance:
    """The balance of a study, or of some `rows`. Unless `with_ks`, numbers get a KS of NaN."""
    sample = _Sample(study, rows, with_ks)
    groups: list[list[Term]] = [[] for _ in study.columns]
    for term in terms:
        groups[term.covariate].append(term)

    def statistics(at: int) -> list[tuple[Array, ...]]:
        column, parts = study.columns[at], []
        levels = [term.level for term in groups[at] if term.level is not None]
        if len(levels) < len(groups[at]):
            parts.append(sample.number(column.values, groups[at][0].binary, bool(levels)))
        if levels:
            parts.append(sample.levels(column.codes, np.array(levels)))
        return parts

    found = spread(statistics, range(len(groups)), _cells(study))
    columns = zip(*(part for parts in found for part in parts), strict=True)
    return Balance(terms, *(np.concatenate(column) for column in columns))


class _Sample:
    """The arms and weights that all covariates share."""

    def __init__(self, study: Study, rows: Array | None, with_ks: bool) -> None:
        self.rows = rows
        self._buffers: dict[int, list[Array]] = {}
        if rows is not None:
            study = replace(study, covariates=(), exact=()).take(rows)
        self.count, self.with_ks = len(study), with_ks
        self.weights = None if study.weights is None else study.weights / study.weights.mean()
        self.is_dose = study.design.is_dose
        self.arms = len(study.design.arms) or 1
        self.pairs = np.triu_indices(self.arms, 1)
        self.arm = np.zeros(self.count, dtype=np.int32) if self.is_dose else study.treatment
        self.members = [np.flatnonzero(self.arm == arm) for arm in range(self.arms)]
        self.arm_weights = [
            None if self.weights is None else self.weights.take(rows) for rows in self.members
        ]
        if rows is not None:
            self.members = [rows.take(member) for member in self.members]
        self.exposures = exposures(study) if self.is_dose else np.empty((0, self.count))
        self.scores = _scores(self.exposures, self.weights)

    def number(self, values: Array, binary: bool, has_gaps: bool) -> tuple[Array, ...]:
        # Fresh memory for each column would cost more than the copy does.
        if (parts := self._buffers.get(get_ident())) is None:
            parts = self._buffers[get_ident()] = [np.empty(len(rows)) for rows in self.members]
        pairs = zip(self.members, parts, strict=True)
        parts = [values.take(rows, out=part, mode="clip") for rows, part in pairs]
        weights = list(self.arm_weights)
        seen = [~np.isnan(part) for part in parts] if has_gaps else []
        for arm, (mask, weight) in enumerate(zip(seen, self.arm_weights, strict=False)):
            parts[arm], weights[arm] = parts[arm][mask], None if weight is None else weight[mask]
        ks, corr = np.full(len(self.pairs[0]), np.nan), np.zeros(len(self.scores))
        if self.with_ks and not self.is_dose:
            ks = ks_distance(parts, weights, binary)
        moments = [_centre(part, weight) for part, weight in zip(parts, weights, strict=True)]
        mean, variance, mass, size = np.array(moments).T
        if self.is_dose and variance[0] > 0:
            scores = _scores(self.exposures[:, seen[0]], weights[0]) if seen else self.scores
            corr = scores @ parts[0] / (mass[0] * np.sqrt(variance[0]))
        if not binary:
            variance /= np.where(size > 1, 1 - 1 / np.maximum(size, 1), 1.0)
        return tuple(row[None, :] for row in (mean, variance, mass / self.count, size, ks, corr))

    def levels(self, codes: Array, levels: Array) -> tuple[Array, ...]:
        codes = codes if self.rows is None else codes.take(self.rows)
        width = int(max(codes.max(initial=0), levels.max())) + 2
        cell = self.arm * width + codes + 1
        table = np.bincount(cell, self.weights, self.arms * width).reshape(self.arms, width)
        mass = table.sum(axis=1)
        with np.errstate(invalid="ignore"):  # a subgroup may lack an arm
            share = (table[:, levels + 1] / mass[:, None]).T
        variance = share * (1 - share)
        ks = np.nan_to_num(np.abs(share[:, self.pairs[0]] - share[:, self.pairs[1]]))
        sums = [np.bincount(cell, score, width)[levels + 1] for score in self.scores]
        covariance = np.reshape(sums, (-1, len(levels))).T / self.count
        corr = standardise(covariance, np.sqrt(variance[:, :1]))
        size = [
            len(rows) if w is None or not len(w) else w.sum() ** 2 / (w @ w)
            for rows, w in zip(self.members, self.arm_weights, strict=True)
        ]
        each = np.ones((len(levels), 1))
        return share, variance, each * mass / self.count, each * size, ks, corr


def _centre(values: Array, weights: Array | None) -> tuple[float, ...]:
    """Subtract the mean in place. Returns it, the variance, total weight and effective size."""
    if not len(values):
        return np.nan, np.nan, 0.0, 0.0
    # Shifting by one of the values survives a huge offset, and gives a constant no variance.
    first = values[0]
    values -= first
    mass = len(values) if weights is None else weights.sum()
    size = mass if weights is None else mass**2 / (weights @ weights)
    mean = (values.sum() if weights is None else values @ weights) / mass
    values -= mean
    variance = values @ (values if weights is None else values * weights) / mass
    return first + mean, variance, mass, size


def _scores(rows: Array, weights: Array | None) -> Array:
    """Each row standardised, then weighted: its product with a column sums to a covariance."""
    scores = np.array(rows, dtype=float, order="C")
    for score in scores:
        variance = _centre(score, weights)[1]
        score *= variance**-0.5 if variance > 0 else 0.0
    return scores if weights is None else scores * weights
