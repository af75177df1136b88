"""Recognise an outcome that the covariates determine. Its difference was set by the match."""

from collections.abc import Hashable
from itertools import compress

import numpy as np

from .._core.partitions import partition
from .._core.ridge import NormalEquations
from .._core.types import Floats, Indices
from .rare.copies import copied, exact_slopes
from .sample import Sample
from .variables import MOST_LEVELS, Variables

_CHECKED_ROWS, _SPARE_ROWS = 4_000, 5  # for an outcome that the covariates determine
_ROWS_PER_INDICATOR = 4
_EXACT = 1e-5  # of its standard deviation: what single precision may leave of an exact fit


def determining_covariates(sample: Sample) -> list[Hashable]:
    """Those of which the outcome is a linear combination, if it is one."""
    if not sample.outcomes.size:
        return []
    found = _among_dense(sample) or _among_all(sample)
    return [sample.study.columns[at].label for at in dict.fromkeys(found)]


def _unusual(y: Floats) -> int:
    """The rows that differ from most. With few of them, an exact fit can be luck."""
    return len(y) - int(np.unique(y, return_counts=True)[1].max())


def _owners(variables: Variables, slopes: Floats) -> list[int]:
    used = compress(variables.encoding.terms, np.abs(slopes) > 100 * _EXACT)
    return [term.covariate for term in used]


def _among_dense(sample: Sample) -> list[int]:
    study, y, rows = sample.study, sample.scaled[0], sample.subsample(_CHECKED_ROWS)
    variables = Variables.of(study, rows, most=5 * MOST_LEVELS)
    if len(rows) < variables.count + _SPARE_ROWS or _unusual(y[rows]) < _SPARE_ROWS:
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

    is_exact = sample.partitions.map(largest_miss).reduce(max) <= 10 * _EXACT
    return _owners(variables, b) if is_exact else []


def _among_all(sample: Sample) -> list[int]:
    """The same, with any rare indicators too."""
    study, y, seen = sample.study, sample.scaled[0], np.flatnonzero(sample.seen)
    if not study.rare:
        return []
    ones, places = study.rare.matrix, np.flatnonzero(study.is_rare)
    if sample.two_values and len(same := copied(ones[seen], (y[seen] > 0) * 1.0)):
        return places[same].tolist()

    def fit(rows: Indices) -> list[int]:
        variables = Variables.of(study, rows, most=5 * MOST_LEVELS)
        others = np.vstack([variables.on(study)(rows), np.ones(len(rows))])
        if (slopes := exact_slopes(ones[rows], others, y[rows], _EXACT)) is None:
            return []
        rare = np.flatnonzero(np.abs(slopes[1]) > 100 * _EXACT)
        return _owners(variables, slopes[0]) + places[rare].tolist()

    # Fewer rows than columns fit any outcome, and few unusual rows may each have their own.
    held = np.count_nonzero(sample.seen @ ones) + np.count_nonzero(~study.is_rare)
    if len(seen) < 2 * held:
        return []
    rows = sample.subsample(max(_CHECKED_ROWS, _ROWS_PER_INDICATOR * len(places)))
    found = fit(rows)
    found = fit(seen) if found and len(rows) < len(seen) else found
    return found if len(found) + _SPARE_ROWS <= _unusual(y[seen]) else []
