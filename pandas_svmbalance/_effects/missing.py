"""The reading in which a covariate's missing values were merely lost, and still confound.

For each covariate with gaps, the mean outcome under a treatment `t` is then too high by

    share of the target with a gap * beta . slopes' (regressors(t) - their mean in those rows)

`slopes` says how the covariate's shapes went with the treatment before matching, and `beta` is the
outcome's regression on those shapes in the kept rows of `t`'s arm.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple, Self

import numpy as np

from .._balance.missing import Selection, adjusters, affordable_rows, standardised
from .._balance.statistics import Balance
from .._core.ridge import FREE, NormalEquations
from .._core.treatment import TreatmentKind
from .._core.types import Floats, Indices, Mask, Values
from .._features.terms import MISSING
from .sample import Sample
from .variance import Errors

_FEWEST_ROWS = 10  # for that regression; with fewer, all rows serve
_LINES, _HINGES = 1, 2  # the blocks of that regression


class _Regression(NamedTuple):
    beta: Floats  # in the outcome's units
    covariance: Floats
    variances: Floats  # of each covariate's part in the outcome, where it has a value


class Combination(NamedTuple):
    """Sums of the means under some treatments: one for each column of `weights`."""

    groups: Indices  # of each treatment
    regressors: Floats  # a column for each treatment
    weights: Floats

    @classmethod
    def of(cls, kind: TreatmentKind, treatments: Values, weights: Floats) -> Combination:
        return cls(kind.groups(treatments), kind.regressors(treatments), weights)


class Correction:
    """What that reading adds to the means of a sample."""

    def __init__(
        self, sample: Sample, before: Balance, selections: Sequence[Selection], lost: Floats
    ) -> None:
        """For each selection, `lost` has the sums of 1 and the regressors over its gaps' shares."""
        study = sample.study
        self.labels = sorted(str(study.columns[each.covariate].label) for each in selections)
        self.shares = lost[:, 0]
        # For each shape: what a unit of each regressor adds, and what the target's own rows have.
        self._slopes = np.hstack(
            [s.slopes * share for s, share in zip(selections, self.shares, strict=True)]
        )
        self._own = np.concatenate(
            [own @ s.slopes for s, own in zip(selections, lost[:, 1:], strict=True)]
        )
        groups = range(len(study.design.kind.names))
        self._fits = [_regression(sample, before, selections, group) for group in groups]

    @classmethod
    def of(cls, sample: Sample, before: Balance, selections: Sequence[Selection]) -> Self | None:
        """None if no row of the target has a gap."""
        if not selections:
            return None
        (lost,) = sample.partitions.sum(partial(_lost, [each.covariate for each in selections]))
        if not (matters := lost[:, 0] != 0).any():
            return None
        return cls(sample, before, list(compress(selections, matters)), lost[matters])

    def _directions(self, means: Combination) -> Iterator[tuple[_Regression, Floats]]:
        groups, regressors, weights = means
        for group, fit in enumerate(self._fits):
            own = weights * (groups == group)[:, None]
            yield fit, np.outer(own.sum(axis=0), self._own) - (regressors @ own).T @ self._slopes

    def shifts(self, means: Combination) -> Floats:
        return np.sum([d @ fit.beta for fit, d in self._directions(means)], axis=0)

    def added_to(self, errors: Errors, means: Combination) -> Errors:
        """The errors of those sums, with that of the correction.

        The slopes come from at least as many rows as the kept ones that have a value.
        """
        pairs = self._directions(means)
        of_beta = sum(np.einsum("ij,ij->i", d @ fit.covariance, d) for fit, d in pairs)
        variances = np.mean([fit.variances for fit in self._fits], axis=0)
        of_slopes = errors.chance * (
            variances @ (self.shares**2 / np.maximum(1 - self.shares, 0.01))
        )
        return replace(errors, variance=errors.variance + of_beta + of_slopes)


def _lost(covariates: list[int], part: Sample) -> list[Floats]:
    study = part.study
    lost = np.array([part.target * study.columns[at].missing for at in covariates])
    regressors = study.design.kind.regressors(study.treatment)
    return [np.column_stack([lost.sum(axis=1), lost @ regressors.T])]


def _regression(
    sample: Sample, before: Balance, selections: Sequence[Selection], group: int
) -> _Regression:
    """A ridge regression of one group's outcomes on the shapes, beside the gaps and the rest."""
    gapped = {each.covariate for each in selections}
    terms = [
        at
        for at in adjusters(sample.study.design, before)
        if before.terms[at].covariate not in gapped
    ]
    terms += [
        at for at, t in enumerate(before.terms) if t.covariate in gapped and t.level == MISSING
    ]
    widths = [each.slopes.shape[1] for each in selections]
    rows = sample.subsample()
    rows = rows[sample.study.groups[rows] == group]
    rows = rows[_fullest(np.array([sample.study.columns[at].missing[rows] for at in gapped]))]
    rows = rows[: affordable_rows(len(terms) + sum(widths), len(sample.study.design.kind.names))]
    part, (y, _, scale) = sample.study.take(rows), sample.scaled

    shapes = [each.shapes(part, before) for each in selections]
    doses = part.design.kind.exposures(part.treatment)
    doses = (doses - doses.mean(axis=1, keepdims=True)) / (
        doses.std(axis=1, keepdims=True) + 1e-300
    )
    x = np.vstack([*shapes, standardised(before, terms).standard(part), doses, np.ones(len(rows))])
    block, starts = np.full(len(x), _LINES), np.cumsum([0, *widths])
    for each, start, stop in zip(selections, starts, starts[1:], strict=False):
        block[start + 1 : stop] = _HINGES if each.knots else _LINES
    block[-1] = FREE
    weights = sample.weights[rows] * sample.weights[rows].sum() / (sample.weights[rows] ** 2).sum()
    weighted, y = x * weights, y[rows]
    equations = NormalEquations(
        weighted @ x.T, weighted @ y, float(weights @ y**2), float(weights.sum())
    )
    fit = equations.tune(block, (block != FREE) * 1.0, 4)
    beta, own = scale * fit.coefficients[: starts[-1]], slice(starts[-1])
    parts = (b @ s for b, s in zip(np.split(beta, starts[1:-1]), shapes, strict=True))
    variances = [values @ values / max(np.count_nonzero(values), 1) for values in parts]
    return _Regression(beta, scale**2 * fit.variance * fit.inverse[own, own], np.array(variances))


def _fullest(gaps: Mask) -> Mask:
    """For each covariate, the half of the rows with a value that have the fewest other gaps.

    Where one covariate is missing, those that go with it take over its part in the outcome.
    """
    count = gaps.sum(axis=0)
    used = [~gap & (count <= np.median(count[~gap])) for gap in gaps if not gap.all()]
    found = np.logical_or.reduce([count < 0, *used])
    return found if found.sum() >= _FEWEST_ROWS else count >= 0
