"""The population that an estimand names, as a share for each kept row.

For the whole sample or an outside population, the shares are calibrated to its moments
(Deville and Sarndal, 1992):

    share * (1 + change),    with the least `share @ change^2` that gives `gaps` a mean of zero

The kept rows may drift from it within the tolerance, and lose some of its tails. Either would
change an effect that varies.
"""

import operator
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


class _Sums(NamedTuple):
    rows: int
    weight: float
    squares: float  # of the weights
    weighted: Floats  # of each gap
    products: Floats  # weighted too
    plain: Floats  # of each term's gap, and of its square
    low: Floats
    high: Floats

    def merged(self, other: "_Sums") -> "_Sums":
        added = map(operator.add, self[:-2], other[:-2])
        ends = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return _Sums._make([*added, *ends])


class _Gaps(NamedTuple):
    """How far a row is from the population: in each term and sum, then in each number's square."""

    encoding: Encoding
    sums: Sums | None  # of rare indicators, which are too many to calibrate one by one
    numbers: Indices
    variances: Floats

    @classmethod
    def of(cls, study: Study, assignment: Assignment) -> "_Gaps":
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
        scale, numbers = (
            np.where(scale > 0, scale, 1.0),
            np.flatnonzero([not t.binary for t in terms]),
        )
        return cls(Encoding(terms, centres, scale), sums, numbers, (variances / scale**2)[numbers])

    def runs(self, study: Study) -> LocalPartitions[tuple[slice, Floats]]:
        def gaps(run: slice) -> tuple[slice, Floats]:
            z, sums = (
                self.encoding.standard(study, run),
                [self.sums(study, run)] if self.sums else [],
            )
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
        effective = sums.weight**2 / sums.squares
        return replace(found, total=sums.weight, effective_rows=effective, tilt=found._tilt(sums))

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
        weights, squared = self.plain(study), len(self.gaps.numbers)

        def sums(run: tuple[slice, Floats]) -> _Sums:
            own, gaps = weights[run[0]], run[1]
            z, rooted = gaps[: len(gaps) - squared], gaps * np.sqrt(own)
            plain = np.array([z.sum(axis=1), np.einsum("ij,ij->i", z, z)])
            ends = z.min(axis=1, initial=np.inf), z.max(axis=1, initial=-np.inf)
            weight, squares = float(own.sum()), float(own @ own)
            return _Sums(len(own), weight, squares, gaps @ own, rooted @ rooted.T, plain, *ends)

        return self.gaps.runs(study).map(sums).reduce(_Sums.merged)

    def _tilt(self, sums: _Sums) -> tuple[Floats, float] | None:
        """The smallest relative change of the shares that brings each gap to mean zero."""
        varies, numbers = sums.low < sums.high, self.gaps.numbers
        if not varies.any():
            return None
        mean, square = sums.plain / sums.rows
        variance = np.maximum(square - mean**2, 1e-12 * square)
        variance, drift = np.append(variance, variance[numbers] ** 2), sums.weighted / sums.weight
        covariance = sums.products / sums.weight - np.outer(drift, drift)
        # Spreads are given up where they would need wild shares, as when an outlier was dropped.
        for used in map(np.flatnonzero, (np.append(varies, varies[numbers]), varies)):
            # The ridge matters only with nearly as many covariates as rows.
            ridge = max((len(used) / sums.rows) ** 3, 1e-10) * np.diag(variance[used])
            slopes = np.zeros(len(drift))
            slopes[used] = -np.linalg.solve(covariance[np.ix_(used, used)] + ridge, drift[used])
            if slopes @ covariance @ slopes < _MOST_TILT:
                break
        return slopes, -float(slopes @ drift)
