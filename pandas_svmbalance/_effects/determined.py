"""Recognise an outcome that the covariates determine. Its difference was set by the match."""

from collections.abc import Hashable
from itertools import compress

import numpy as np

from .._core.partitions import partition
from .._core.ridge import NormalEquations
from .sample import Sample
from .variables import MOST_LEVELS, Variables

_CHECKED_ROWS, _SPARE_ROWS = 4_000, 5  # for an outcome that the covariates determine
_EXACT = 1e-5  # of its standard deviation: what single precision may leave of an exact fit


def determining_covariates(sample: Sample) -> list[Hashable]:
    """Those of which the outcome is a linear combination, if it is one."""
    study, y = sample.study, sample.scaled[0]
    if not len(rows := sample.subsample(_CHECKED_ROWS)):
        return []
    variables = Variables.of(study, rows, most=5 * MOST_LEVELS)
    # With few rows to spare, or few that differ from the rest, an exact fit can be luck.
    unusual = len(rows) - np.unique(y[rows], return_counts=True)[1].max()
    if len(rows) < variables.count + _SPARE_ROWS or unusual < _SPARE_ROWS:
        return []
    x = np.vstack([variables.on(study)(rows), np.ones(len(rows))])
    equations = NormalEquations(x @ x.T, x @ y[rows], float(y[rows] @ y[rows]), len(rows))
    b = equations.solve(np.full(len(x), 1e-9), refine=2).coefficients
    if np.abs(y[rows] - b @ x).max() > _EXACT:
        return []

    def largest_miss(part: Sample) -> float:
        values, y, seen = variables.on(part.study), part.scaled[0], part.seen
        misses = partition(len(y), len(b)).map(
            lambda run: np.abs(y[run] - b[:-1] @ values(run) - b[-1])[seen[run]].max(initial=0)
        )
        return float(max(misses))

    used = compress(variables.encoding.terms, np.abs(b) > 100 * _EXACT)
    labels = dict.fromkeys(study.columns[term.covariate].label for term in used)
    return list(labels) if sample.partitions.map(largest_miss).reduce(max) <= 10 * _EXACT else []
