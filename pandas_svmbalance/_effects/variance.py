"""The error of an estimate from a fitted model.

An estimate is a weighted sum `gamma @ y` of the outcomes. Each unit (a row, or a cluster) has

    score = gamma @ residual / sqrt(1 - leverage) + departure

where its departure is how far its own predicted effect lies from the target's, times its share.
The variance is `sum(score^2)`, plus the squared bias to expect of the ridge penalty. The correction
for leverage is HC2 for rows (MacKinnon and White, 1985), and in the manner of CR2 for clusters
(Bell and McCaffrey, 2002).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .._core.ridge import inverse_root
from .._core.types import Floats, Numbers, Rows
from . import freedom
from .fit import Fit
from .omitted import omitted_bias
from .predictor import Terms
from .rare.fit import RareFit

_SINGLE = 100_000  # cells from which leverages are found in single precision
_BANDS = 3
_SEARCH_COST = 2  # further degrees of freedom that a term costs for having been picked
_LEADING = 200  # terms whose cost in the clusters' degrees of freedom is worked out in full
_EXACT_FIT = 0.999  # the leverage past which a residual shows nothing of its noise
_LARGEST_SHARE = 0.99  # of the target in one cluster, so that its correction stays finite


@dataclass(frozen=True)
class Errors:
    variance: Floats
    df: Floats
    chance: Floats  # the variance if each row had noise of variance one
    omitted: Floats  # the squared bias to expect of terms too weak to find
    # The classical standard error times the root of the residual degrees of freedom.
    bias_scale: Floats
    scores: Floats | None  # each row's part in the error, or each cluster's by its number

    @classmethod
    def given(cls, variance: Floats, df: Floats) -> Errors:
        """Those of which nothing more is known."""
        unknown = np.full(len(df), np.nan)
        return cls(variance, df, unknown, unknown, unknown, None)


class _Influence(NamedTuple):
    """Each unit's part in each estimate."""

    noise: Floats  # gamma * residual
    size: Floats  # |gamma|
    exposed: Floats  # gamma^2 / weight: its variance, for noise of variance one
    departure: Floats


Extra = Callable[[Terms], Floats]  # a further part of each row's score, in the outcome's units


class _Estimator:
    """The estimates `fit.means(psi)`, as linear functions of the outcomes.

    It is sent to each partition, so it keeps a fit only for rare indicators, which are in memory.
    """

    def __init__(self, fit: Fit, psi: Floats, extra: Extra | None) -> None:
        self.psi, self.extra, self.model, self.groups = psi, extra, fit.model, fit.groups
        self.root, self.linear = fit.ridge.root, fit.linear
        self.average, self.offset_means = fit.average, fit.offset_means
        self.wanted = psi[fit.model.exposures].T * fit.average
        if fit.groups:
            self.wanted -= np.outer(psi[0], fit.groups.terms @ fit.groups.share)
        self.direction = self.wanted @ fit.ridge.root.T @ fit.ridge.root
        self.rare = fit if isinstance(fit, RareFit) else None
        self.balancing = self.rare and self.rare.balancing(psi, self.direction)
        if self.balancing:
            self.direction = self.direction + self.balancing.direction
        free = len(fit.model.exposure.free)
        self._free_root = inverse_root(fit.problem.gram[:free, :free], np.full(free, 1e-12))

    def influence(self, terms: Terms) -> tuple[Floats, Floats, Floats, _Influence]:
        """These rows' terms less their groups' means, `gamma`, residuals and influence."""
        sample, rows, at, design, y = terms.sample, terms.rows, terms.groups, terms.design, terms.y
        departure = self._departures(terms) * (sample.target_spread * sample.target[rows])
        if self.extra is not None:
            departure += self.extra(terms) / self.linear.scale
        lift: Numbers = 0.0
        if groups := self.groups:
            design, y = design - groups.terms[:, at], y - groups.y[at]
            lift = np.outer(self.psi[0], groups.share[at] / groups.mass[at])
        if self.balancing:
            lift = lift + self.balancing.lift[:, rows]
        unit = self.direction @ design + lift
        gamma, residual = unit * sample.weights[rows], y - self.linear.coefficients @ design
        influence = _Influence(gamma * residual, abs(gamma), gamma * unit, departure)
        return design, gamma, residual, influence

    def _departures(self, terms: Terms) -> Floats:
        """How far each row's own prediction is from the target's."""
        psi, offset, intercepts = self.psi, self.model.offset, self.linear.intercepts
        slopes = psi[self.model.exposures].T * self.linear.coefficients
        gaps = slopes @ terms.part - (slopes @ self.average)[:, None]
        if offset is not None and self.offset_means is not None:
            gaps += psi.T @ (offset[:, terms.rows] - self.offset_means[:, None])
        if self.groups and intercepts is not None:
            gaps += np.outer(psi[0], intercepts[terms.groups] - self.groups.share @ intercepts)
        return gaps

    def leverages(self, design: Floats) -> Floats:
        """Each column's leverage in the model, and in the treatment's own terms."""
        root, free = self.root, self._free_root @ design[: len(self._free_root)]
        if design.size > _SINGLE and self.model.tuned:
            # The costliest step on large data, where a few digits of a leverage are plenty.
            root, design = root.astype(np.float32), design.astype(np.float32)
        # A root is as a rule triangular, and a band of its rows then needs only the first terms.
        cuts = [0, len(root)]
        if design.size > _SINGLE and not np.triu(root, 1).any():
            cuts = np.linspace(0, len(root), _BANDS + 1).astype(int).tolist()
        bands = (root[start:stop, :stop] @ design[:stop] for start, stop in pairwise(cuts))
        return np.array([sum(map(_squares, bands)), _squares(free)])


def _squares(x: Floats) -> Floats:
    return np.einsum("ij,ij->j", x, x)


class _Units(NamedTuple):
    numbers: Rows
    influence: _Influence
    # In the model, the treatment's own terms, the groups' intercepts and the rare indicators.
    leverages: Sequence[Numbers]
    df_sums: Callable[[Floats], list[Floats]]  # given one less each unit's leverage


def _hc2(estimator: _Estimator, terms: Terms) -> _Units:
    """Every row is a unit."""
    design, _, _, influence = estimator.influence(terms)
    groups, weights = estimator.groups, terms.sample.weights[terms.rows]
    absorbed = weights / groups.mass[terms.groups] if groups else 0.0
    rare = estimator.rare.leverage[terms.rows] if estimator.rare else 0.0
    leverages = [*weights * estimator.leverages(design), absorbed, rare]
    return _Units(terms.rows, influence, leverages, partial(freedom.row_sums, influence.size))


def _cr2(estimator: _Estimator, terms: Terms) -> _Units:
    """Every cluster is a unit. Its leverage in a hat matrix H is `gamma' H gamma / |gamma|^2`."""
    design, gamma, residual, influence = estimator.influence(terms)
    sample, groups = terms.sample, estimator.groups
    assert sample.clusters is not None
    units, starts = np.unique(sample.clusters[terms.rows], return_index=True)
    total = partial(np.add.reduceat, indices=starts, axis=-1)
    noise, size, exposed, departure = map(total, influence)
    departure /= np.sqrt(1 - total(sample.target[terms.rows]).clip(max=_LARGEST_SHARE))
    hidden, factors = np.zeros((4, len(gamma), len(starts))), []
    for at, weights in enumerate(gamma):
        hidden[:2, at] = estimator.leverages(summed := total(design * weights))
        factors.append(estimator.root[:_LEADING] @ summed)
        if groups and terms.groups is not None:
            hidden[2, at] = groups.hidden_noise(weights, terms.groups, starts)
        if estimator.rare:
            hidden[3, at] = estimator.rare.hidden_noise(weights, terms.rows, starts)
    hidden /= np.maximum(exposed, 1e-300)
    seen = sample.seen[terms.rows] * 1.0
    moments = total(np.array([seen, seen * residual, seen * residual**2]))
    df_sums = partial(freedom.cluster_sums, size, exposed, np.array(factors), moments)
    if not sample.shares_clusters:
        df_sums = partial(freedom.row_sums, size)
    return _Units(units, _Influence(noise, size, exposed, departure), [*hidden], df_sums)


def _penalty_bias(fit: Fit, estimator: _Estimator) -> Floats:
    """The squared bias to expect of coefficients as large as their penalties suggest."""
    direction = estimator.direction
    bias = direction**2 @ fit.ridge.penalty
    if groups := fit.groups:
        missed = np.outer(estimator.psi[0], groups.share / groups.mass) - direction @ groups.terms
        bias += fit.model.group_penalty * (missed**2).sum(axis=1)
    bias *= fit.ridge.variance * fit.model.design_effect * fit.model.tuned
    return bias + estimator.balancing.bias if estimator.balancing else bias


def robust_errors(
    fit: Fit, psi: Floats, *, extra: Extra | None = None, keep: bool = False
) -> Errors:
    """The errors of `fit.means(psi)`. `extra` adds to each row's score; `keep` returns those."""
    if (key := (psi.tobytes(), extra, keep)) not in fit.known:
        fit.known[key] = _errors(fit, _Estimator(fit, psi, extra), keep)
    return fit.known[key]


def _errors(fit: Fit, estimator: _Estimator, keep: bool) -> Errors:
    psi, clusters, spare = estimator.psi, fit.sample.clusters, max(fit.spare, 1.0)
    is_tuned, scale, noise_variance = fit.model.tuned, fit.scale, fit.ridge.variance
    units_of = _hc2 if clusters is None else _cr2
    df_of = freedom.of_clusters if fit.sample.shares_clusters else freedom.of_rows
    count = len(fit.sample.study) if clusters is None else int(clusters.max()) + 1
    kept = np.zeros((psi.shape[1], count)) if keep else None
    picked = _SEARCH_COST * fit.model.found * fit.model.design_effect / spare

    def sums(terms: Terms) -> list[Floats]:
        units, influence, (leverage, fixed, absorbed, rare), df_sums = units_of(estimator, terms)
        noise, _, exposed, departure = influence
        left = 1 - np.minimum(rare, _EXACT_FIT)  # the other terms take their part of this
        exact = (1 - leverage - absorbed) * left <= 1 - _EXACT_FIT  # it is given the average noise
        room = shrunk = np.where(exact, 1.0, (1 - leverage - absorbed) * left)
        if is_tuned:  # HC2 becomes HC3 for the terms that were tuned to these outcomes
            shrunk = room * room / np.clip((1 - fixed - absorbed) * left, room, 1.0)
        inflation = np.sqrt((1 + picked) / shrunk) if terms.sample.corrects_leverage else 1.0
        scores = noise * inflation + departure
        if kept is not None:
            kept[:, units] = scores * scale
        squares = scores**2 + noise_variance * exposed * exact
        return [squares.sum(axis=1), exposed.sum(axis=1), *df_sums(room)]

    variance, classical, *rest = fit.sum(sums)
    variance += _penalty_bias(fit, estimator)
    if fit.make_up is not None:
        arms = np.linalg.pinv(fit.model.exposure.table) @ psi
        variance += np.einsum("ai,ab,bi->i", arms, fit.make_up, arms) / fit.scale**2
    omitted = omitted_bias(fit.model, fit.problem, fit.ridge, estimator.wanted, classical)
    df = df_of(*rest).clip(1.0, spare)
    bias_scale = fit.scale * np.sqrt(classical * fit.ridge.variance * spare)
    return Errors(fit.scale**2 * variance, df, classical, fit.scale**2 * omitted, bias_scale, kept)
