"""A few sums of the rare indicators: how many a row has, and how they went with the treatment.

    slope = cov(indicator, treatment) / var(indicator) * signal / (signal + 1)

`signal` is the indicator's holders times the variance of the true slopes, by the method of moments.
Shrinking each indicator's effect on the outcome leaves some of its confounding, and over thousands
of them that adds up. It does so along these sums, so they are not shrunk with the rest (Hahn,
Carvalho, Puelz and He, 2018). They do not depend on any outcome.
"""

from typing import NamedTuple

import numpy as np

from ..._balance.statistics import Balance
from ..._core.study import Study
from ..._core.types import Floats

_MOST_SCORES = 3  # for several arms


class RareSums(NamedTuple):
    slopes: Floats  # a row for each indicator, and a column for each sum
    means: Floats  # of each indicator, in the whole table or an outside population

    @classmethod
    def of(cls, study: Study, before: Balance) -> RareSums | None:
        if not study.rare:
            return None
        terms = np.flatnonzero(study.is_rare[[term.covariate for term in before.terms]])
        variance, share = before.overall_variance[terms], before.mass[terms]
        if study.design.arms:
            gaps = before.mean[terms] - before.overall_mean[terms, None]
            covariance = gaps * np.sqrt(share)
        else:
            covariance = before.corr[terms, :1] * np.sqrt(variance)[:, None]
        count = min(max(len(study.design.arms) - 1, 1), _MOST_SCORES)
        rows = float(before.independent.sum(axis=1).max())
        scores = _scores(np.nan_to_num(covariance), variance, rows, count)
        return cls(np.column_stack([np.ones(len(terms)), *scores]), before.moments[0, terms])


def _scores(covariance: Floats, variance: Floats, rows: float, count: int) -> list[Floats]:
    """Those of the leading components of the treatment that the indicators predict."""
    if not (varying := np.count_nonzero(variance)):
        return []
    # What all the indicators share is left to their count.
    covariance = covariance - np.outer(variance, covariance.sum(axis=0) / variance.sum())
    z = covariance * np.sqrt(rows / np.where(variance > 0, variance, np.inf))[:, None]
    squares, components = np.linalg.eigh(z.T @ z)
    found = []
    for square, component in zip(squares[::-1][:count], components.T[::-1], strict=False):
        if (excess := square - varying) > 2 * np.sqrt(2 * varying):  # two deviations past chance
            slopes = covariance @ component / (variance + variance.sum() / excess)
            # The long tail points up, so that the arms' labels do not matter.
            found.append(slopes * np.copysign(1.0, variance @ slopes**3))
    return found
