"""The population that an estimand names, as a share for each kept row.

For the whole sample or an outside population, the shares are calibrated to its moments
(Deville and Sarndal, 1992):

    share * (1 + change),    with the least `share @ change^2` that gives `gaps` a mean of zero

The kept rows may drift from it within the tolerance, and lose some of its tails. Either would
change an effect that varies.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from .._core.partitions import LocalPartitions, Partitions, partition
from .._core.study import Study
from .._core.types import Floats, Indices
from .._features.encoding import Encoding
from .assignment import Assignment
from .variables import MOST_LEVELS, Sums

_MOST_TILT = 0.25  # the variance of the change, past which it costs a fifth of the effective rows


class _Moments(NamedTuple):
    """Of the gaps in some rows: their means, and their sums of products about those."""

    weight: float
    means: Floats
    products: Floats

    def merged(self, other: _Moments) -> _Moments:
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, step = self.weight + other.weight, other.means - self.means
        part = other.weight / weight
        between = (np.outer if self.products.ndim == 2 else np.multiply)(step, step)
        products = self.products + other.products + self.weight * part * between
        return _Moments(weight, self.means + part * step, products)


class _Sums(NamedTuple):
    squares: float  # of the weights
    weighted: _Moments
    plain: _Moments  # unweighted, and only of each gap with itself

    @classmethod
    def of(cls, gaps: Floats, weights: Floats) -> _Sums:
        # Taking the first row out leaves a constant with a variance of exactly zero.
        rows, total, first = len(weights), float(weights.sum()), gaps[:, :1].sum(axis=1)
        gaps = gaps - first[:, None]
        means, plain = gaps @ weights / (total or 1.0), gaps.sum(axis=1) / (rows or 1)
        squares = np.einsum("ij,ij->i", gaps, gaps) - rows * plain**2
        gaps -= means[:, None]
        gaps *= np.sqrt(weights)
        weighted = _Moments(total, first + means, gaps @ gaps.T)
        return cls(float(weights @ weights), weighted, _Moments(rows, first + plain, squares))

    def merged(self, other: _Sums) -> _Sums:
        moments = self.weighted.merged(other.weighted), self.plain.merged(other.plain)
        return _Sums(self.squares + other.squares, *moments)


class _Gaps(NamedTuple):
    """How far a row is from the population: in each term and sum, then in each number's square."""

    encoding: Encoding
    sums: Sums | None  # of rare indicators, which are too many to calibrate one by one
    numbers: Indices
    variances: Floats

    @classmethod
    def of(cls, study: Study, assignment: Assignment) -> _Gaps:
        before, rare, sums = assignment.before, assignment.rare, None
        if rare and study.design.target.may_drift:
            sums = Sums(rare.slopes, rare.means @ rare.slopes, np.abs(rare.slopes).max(axis=0))
        owners = [term.covariate for term in before.terms] * study.design.target.may_drift
        used = [
            at
            for at, owner in enumerate(owners)
            if len(study.columns[owner].levels) <= MOST_LEVELS and not study.is_rare[owner]
        ]
        centres, variances = before.moments[:, used] if used else np.empty((2, 0))
        scale, terms = np.sqrt(before.overall_variance[used]), [before.terms[at] for at in used]
        scale = np.where(scale > 0, scale, 1.0)
        numbers = np.flatnonzero([not term.binary for term in terms])
        return cls(Encoding(terms, centres, scale), sums, numbers, (variances / scale**2)[numbers])

    def runs(self, study: Study) -> LocalPartitions[tuple[slice, Floats]]:
        def gaps(run: slice) -> tuple[slice, Floats]:
            z = self.encoding.standard(study, run)
            sums = [self.sums(study, run)] if self.sums else []
            return run, np.vstack([z, *sums, z[self.numbers] ** 2 - self.variances[:, None]])

        return partition(len(study), 4 * len(self.encoding) + 2).map(gaps)


@dataclass(frozen=True)
class TargetShares:
    """Gives any of the kept rows their shares."""

    strata_shares: tuple[float, ...]  # of the whole sample, where the kept rows cannot tell
    gaps: _Gaps
    total: float = 1.0
    effective_rows: float = 0.0
    tilt: tuple[Floats, float] | None = None  # the slopes and intercept of the change

    @classmethod
    def of(
        cls,
        study: Study,
        parts: Partitions[Study],
        assignment: Assignment,
        strata_shares: tuple[float, ...],
    ) -> Self:
        """`study` has the columns of all the `parts`."""
        found = cls(strata_shares, _Gaps.of(study, assignment))
        sums = parts.map(partial(cls._sums, found)).reduce(_Sums.merged)
        total, tilt = sums.weighted.weight, found._tilt(sums)
        return replace(found, total=total, effective_rows=total**2 / sums.squares, tilt=tilt)

    def plain(self, study: Study) -> Floats:
        """The target's rows, by their weights."""
        share, wanted = study.mass * study.in_target, np.array(self.strata_shares)
        if len(wanted):
            share = share * (wanted / np.bincount(study.strata, share))[study.strata]
        return share / self.total

    def calibrated(self, study: Study) -> Floats:
        """Moved as little as will give the means and spreads of the target population."""
        if self.tilt is None:
            return self.plain(study)
        slopes, intercept = self.tilt
        change = self.gaps.runs(study).per_row(lambda run: slopes @ run[1] + intercept)
        return self.plain(study) * (1 + change)

    def _sums(self, study: Study) -> _Sums:
        weights, runs = self.plain(study), self.gaps.runs(study)
        return runs.map(lambda run: _Sums.of(run[1], weights[run[0]])).reduce(_Sums.merged)

    def _tilt(self, sums: _Sums) -> tuple[Floats, float] | None:
        """The smallest relative change of the shares that brings each gap to mean zero."""
        total, drift, products = sums.weighted
        rows, numbers = sums.plain.weight, self.gaps.numbers
        variance = sums.plain.products[: len(drift) - len(numbers)] / rows
        # A mean that lies a whole deviation off is that of a dropped outlier, and out of reach.
        if not (movable := variance > drift[: len(variance)] ** 2).any():
            return None
        variance, covariance = np.append(variance, variance[numbers] ** 2), products / total
        # Spreads are given up where they would need wild shares, as when an outlier was dropped.
        for used in map(np.flatnonzero, (np.append(movable, movable[numbers]), movable)):
            # The ridge matters only with nearly as many covariates as rows.
            ridge = max((len(used) / rows) ** 3, 1e-10) * np.diag(variance[used])
            slopes = np.zeros(len(drift))
            slopes[used] = -np.linalg.solve(covariance[np.ix_(used, used)] + ridge, drift[used])
            if slopes @ covariance @ slopes < _MOST_TILT:
                break
        return slopes, -float(slopes @ drift)
