"""Measure a study's balance, from sums over its rows.

With weights `w`, a number `x` less one of its own values in the arm, and a standardised dose `d`,
the sums are those of `w`, `w^2`, `w x`, `w x^2`, `w d`, `w d^2` and `w d x`. That shift survives a
huge offset, and leaves a constant with a variance of exactly zero.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .._core.partitions import RUN, runs, take
from .._core.study import Column, Study
from .._core.threads import parallel_map
from .._core.types import Floats, Indices, Values
from .._features.terms import Term
from .ks import Observed, ks_by_bins, ks_by_sorting, pairs
from .statistics import Balance, standardise

_SORT_BELOW = 20_000  # rows


class Sums(NamedTuple):
    """A row for each term, and a column for each arm or, in `ks`, for each pair of arms."""

    shift: Floats
    shared: Floats  # the sums without `x`
    own: Floats  # and those with it
    ks: Floats

    def merged(self, other: Sums) -> Sums:
        """With those of other rows. The KS distances cannot be added."""
        shift = np.where(np.isnan(self.shift), other.shift, self.shift)
        step, own = np.nan_to_num(other.shift - shift), other.own.copy()
        mass, exposures = other.shared[..., 0], own.shape[2] - 2
        own[..., 1] += step * (2 * own[..., 0] + step * mass)
        own[..., 0] += step * mass
        own[..., 2:] += step[..., None] * other.shared[..., 2 : 2 + exposures]
        return Sums(shift, self.shared + other.shared, self.own + own, self.ks)


class Scales(NamedTuple):
    """What brings the weights and the exposures near one. Any rows of the study can give it."""

    weight: float
    centres: Floats
    spreads: Floats

    @classmethod
    def of(cls, study: Study, rows: Indices) -> Scales:
        weights = None if study.weights is None else study.weights.take(rows)
        unit = 1.0 if weights is None else float(weights.mean())
        weights = None if weights is None else weights / unit
        exposures = study.design.kind.exposures(study.treatment.take(rows)).astype(float)
        # Taking the first value out leaves a constant with a spread of exactly zero.
        centres = np.array([x[0] + np.average(x - x[0], weights=weights) for x in exposures])
        squares = [np.average(x * x, weights=weights) for x in exposures - centres[:, None]]
        return cls(unit, centres, np.array([square**0.5 or np.inf for square in squares]))


@dataclass(frozen=True)
class Group:
    """One arm's rows."""

    rows: Indices  # positions in the study
    weights: Floats | None
    exposures: Floats

    def where(self, at: Indices) -> Group:
        weights = None if self.weights is None else self.weights.take(at)
        return Group(self.rows.take(at), weights, take(self.exposures, at))

    def weighted(self, values: Floats) -> Floats:
        return values if self.weights is None else values * self.weights

    @cached_property
    def sums(self) -> Floats:
        """Those that no covariate enters."""
        w, d = self.weights, self.weighted(self.exposures)
        own = [len(self.rows)] * 2 if w is None else [w.sum(), w @ w]
        return np.array([*own, *d.sum(axis=1), *np.einsum("ij,ij->i", d, self.exposures)])

    def moments(self, column: Floats) -> tuple[float, Floats]:
        """A number's shift, and the sums that it enters."""
        shift = column[self.rows[0]] if len(self.rows) else np.nan
        scratch, sums = np.empty((2, min(RUN, len(self.rows)))), np.zeros(2 + len(self.exposures))
        for run in runs(len(self.rows)):
            x, weighted = scratch[:, : run.stop - run.start]
            np.subtract(column.take(self.rows[run], out=x, mode="wrap"), shift, out=x)
            weighted = (
                x if self.weights is None else np.multiply(x, self.weights[run], out=weighted)
            )
            sums += [weighted.sum(), weighted @ x, *self.exposures[:, run] @ weighted]
        return shift, sums


def measure(
    study: Study, terms: tuple[Term, ...], with_ks: bool = True, rows: Indices | None = None
) -> Balance:
    """The balance of a study, or of some `rows`. Unless `with_ks`, numbers get a KS of NaN."""
    rows = np.arange(len(study)) if rows is None else rows
    sums = Measured(study, rows, Scales.of(study, rows)).sums(terms, with_ks)
    return replace(finish(terms, sums), units=_effective_units(study, rows))


def _effective_units(study: Study, rows: Indices) -> Floats | None:
    if study.units is None:
        return None
    weights, units, arms = study.mass[rows], study.units[rows], study.groups[rows]
    total, squares = (
        np.bincount(arms, weights * factor, len(study.design.kind.names))
        for factor in (1, np.bincount(units, weights)[units])
    )
    return total**2 / np.maximum(squares, 1e-300)


class Measured:
    """Some of a study's rows, in order."""

    def __init__(self, study: Study, rows: Indices, scales: Scales) -> None:
        kind, self._at = study.design.kind, slice(None) if len(rows) == len(study) else rows
        treatment = take(study.treatment, self._at)
        weights = None if study.weights is None else take(study.weights, self._at) / scales.weight
        exposures = (kind.exposures(treatment) - scales.centres[:, None]) / scales.spreads[:, None]
        self.study, self._everyone = study, Group(rows, weights, exposures)
        self._arms, self._arm_count = kind.groups(treatment).astype(np.uint8), len(kind.names)

    def number(self, column: Column) -> Observed:
        values = take(column.values, self._at)
        found = Observed(values, self._arms, self._everyone.weights, self._arm_count)
        return found.take(np.flatnonzero(~np.isnan(values))) if column.has_gaps else found

    def sums(self, terms: tuple[Term, ...], with_ks: bool) -> Sums:
        study, arms = self.study, range(self._arm_count)
        groups = [self._everyone.where(np.flatnonzero(self._arms == arm)) for arm in arms]
        is_rare = study.is_rare[np.array([term.covariate for term in terms])]
        owned: dict[int, list[Term]] = {}
        for at in np.flatnonzero(~is_rare):
            owned.setdefault(terms[at].covariate, []).append(terms[at])

        def sums(at: int) -> list[Sums]:
            column, own, found = study.columns[at], owned[at], []
            levels = [term.level for term in own if term.level is not None]
            if len(levels) < len(own):
                found.append(self._number(groups, column, with_ks and not own[0].binary))
            return found + ([_levels(groups, column, np.array(levels))] if levels else [])

        found = [*chain.from_iterable(parallel_map(sums, list(owned), len(study) * len(owned)))]
        found += [_rare(groups, study.rare.matrix)] if study.rare else []
        places = np.argsort(np.argsort(is_rare, kind="stable"))
        return Sums(*(np.concatenate(each)[places] for each in zip(*found, strict=True)))

    def _number(self, groups: list[Group], column: Column, with_ks: bool) -> Sums:
        values, ks = column.values, np.full(len(pairs(len(groups))[0]), np.nan)
        if column.has_gaps:
            groups = [g.where(np.flatnonzero(~np.isnan(values.take(g.rows)))) for g in groups]
        if with_ks and len(ks):
            if len(self._arms) < _SORT_BELOW:
                ks = ks_by_sorting([(values.take(group.rows), group.weights) for group in groups])
            else:
                ks = ks_by_bins(self.number(column))
        shifts, own = zip(*(group.moments(values) for group in groups), strict=True)
        shared = [group.sums for group in groups]
        return Sums(np.array([shifts]), np.array([shared]), np.array([own]), ks[None])


def _levels(groups: list[Group], column: Column, levels: Indices) -> Sums:
    def table(group: Group) -> list[Values]:
        codes, factors = column.take(group.rows).codes + 1, group.weighted(group.exposures)
        return [np.bincount(codes, w, len(column.levels) + 2) for w in (group.weights, *factors)]

    tables, shared = np.array(list(map(table, groups)), float), np.array([g.sums for g in groups])
    # So that a level which fills an arm has exactly all of it.
    shared[:, 0] = tables[:, 0].sum(axis=1)
    return _indicators(shared, tables[:, :, levels + 1])


def _rare(groups: list[Group], ones: csr_array) -> Sums:
    def table(group: Group) -> Floats:
        factors = group.weighted(np.vstack([np.ones(len(group.rows)), group.exposures]))
        return factors @ ones[group.rows]

    return _indicators(np.array([g.sums for g in groups]), np.array(list(map(table, groups))))


def _indicators(shared: Floats, tables: Floats) -> Sums:
    """`tables` has each arm's sums of `w` and `w d` where each indicator is one."""
    # An indicator is its own square.
    own = tables[:, [0, *range(tables.shape[1])]].transpose(2, 0, 1)
    ks = np.zeros((len(own), len(pairs(len(shared))[0])))
    return Sums(np.zeros(own.shape[:2]), np.tile(shared, (len(own), 1, 1)), own, ks)


def finish(terms: tuple[Term, ...], sums: Sums) -> Balance:
    shift, shared, own, ks = sums
    mass, binary = shared[:, :, 0], np.array([[term.binary] for term in terms])
    size = mass**2 / np.maximum(shared[:, :, 1], 1e-300)  # Kish's effective number of rows
    divisor = np.where(mass > 0, mass, np.nan)[:, :, None]  # a subgroup may lack an arm
    mean, square = np.moveaxis(own[:, :, :2] / divisor, 2, 0)
    variance = np.maximum(square - mean**2, 0)

    dose, dose_square = np.split(shared[:, 0, 2:] / divisor[:, 0], 2, axis=1)
    spread = np.sqrt(variance[:, :1] * np.maximum(dose_square - dose**2 - 1e-14, 0))
    corr = standardise(own[:, 0, 2:] / divisor[:, 0] - mean[:, :1] * dose, spread)

    # A binary term's KS distance is its gap in means, over the step between its two values.
    first, second = pairs(mass.shape[1])
    apart = shift[:, first] - shift[:, second]
    steps = np.hstack([standardise(square, np.abs(mean)), np.abs(apart)])
    gaps = np.abs(apart + mean[:, first] - mean[:, second])
    ks = np.where(binary, standardise(gaps, np.fmax.reduce(steps, axis=1, keepdims=True)), ks)
    variance /= np.where(~binary & (size > 1), 1 - 1 / np.maximum(size, 1), 1.0)
    return Balance(terms, shift + mean, variance, mass / mass.sum(axis=1).max(), size, ks, corr)
