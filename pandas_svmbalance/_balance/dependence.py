"""How a dose depends on the covariates, beyond each one's correlation.

With `R` the terms' correlation matrix and `c` their correlations with the dose, least squares gives

    slopes = R^-1 c,    t = slopes / sqrt(diag(R^-1) (1 - slopes . c) / freedom)

A pivoted Cholesky factorisation leaves out the terms that others determine.
"""

from itertools import compress, groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.linalg.lapack import dpotri, dpstrf

from .._core.partitions import Partitions
from .._core.study import Study
from .._core.types import Floats, Hashes, Numbers, Values
from .._features.encoding import Encoding, indicators, positions
from .statistics import Balance, standardise

_SAMPLE = 20_000  # rows: enough to know a correlation to 0.01
_DEGREE = 3  # a cubic can follow a slope, a bend and a wiggle

_Products = tuple[Floats, sparse.csr_array]


class DoseSpread(NamedTuple):
    mean: float
    sd: float
    low: float
    high: float
    mass: float
    size: float  # effective rows

    @classmethod
    def of(cls, parts: Partitions[Study]) -> DoseSpread:
        def moments(part: Study) -> list[Numbers]:
            dose, weights = part.treatment, part.mass
            mean = np.average(dose, weights=weights) if len(dose) else 0.0
            ends = dose.min(initial=np.inf), dose.max(initial=-np.inf)
            return [
                float(weights.sum()),
                weights @ weights,
                mean,
                weights @ (dose - mean) ** 2,
                *ends,
            ]

        mass, squares, means, within, lows, highs = np.array(list(parts.map(moments))).T
        mean, size = np.average(means, weights=mass), mass.sum() ** 2 / squares.sum()
        variance = (within.sum() + mass @ (means - mean) ** 2) / mass.sum() / (1 - 1 / size)
        return cls(*map(float, (mean, variance**0.5, lows.min(), highs.max(), mass.sum(), size)))


def regression_p_values(study: Study, parts: Partitions[Study], balance: Balance) -> Floats:
    """Each term's p-value in the least-squares regression of the dose on all of them.

    NaN marks a category's reference level, which is its first, terms that others determine, and
    indicators that are held sparse. `study` is any of the rows in `parts`.
    """
    terms, mean = balance.terms, balance.mean[:, 0]
    deviation = np.sqrt(np.nan_to_num(balance.variance[:, 0]))
    numbers: list[int] = []
    levels: list[int] = []
    seen = set()
    for at in np.flatnonzero(deviation > 0).tolist():
        if (term := terms[at]).covariate >= len(study.covariates) or study.is_rare[term.covariate]:
            continue
        if study.covariates[term.covariate].is_category and term.covariate not in seen:
            seen.add(term.covariate)
        else:
            (numbers if term.level is None else levels).append(at)
    dense = Encoding([terms[at] for at in numbers], mean[numbers])
    categories = [
        (at, [term.level for term in own])
        for at, own in groupby((terms[at] for at in levels), itemgetter(0))
    ]
    spread, width = DoseSpread.of(parts), 1 + len(numbers)
    total, centre = spread.mass, spread.mean

    def products(part: Study) -> _Products:
        x, weights = np.vstack([part.treatment - centre, dense.standard(part)]), part.mass / total
        blocks = [indicators(positions(part.columns[at], own), len(own)) for at, own in categories]
        flags = sparse.hstack([sparse.csr_array((len(part), 0)), *blocks], format="csr")
        weighted = x * weights
        shared = flags.T @ flags.multiply(weights[:, None])
        return np.hstack([weighted @ x.T, weighted @ flags]), shared

    def add(one: _Products, other: _Products) -> _Products:
        return one[0] + other[0], one[1] + other[1]

    top, shared = parts.map(lambda part: part.partitions(width).map(products).reduce(add)).reduce(
        add
    )
    shared = shared.toarray() - np.outer(mean[levels], mean[levels])
    covariance = np.vstack([top, np.hstack([top[:, len(top) :].T, shared])])
    scale = np.sqrt(covariance.diagonal())
    correlation = standardise(covariance, np.outer(scale, scale))

    p_values = np.full(len(terms), np.nan)
    if len(correlation) == 1:
        return p_values
    factor, pivots, rank, _ = dpstrf(correlation[1:, 1:], tol=1e-10)
    freedom = spread.size - rank - 1
    if rank and freedom >= 1:
        used = pivots[:rank] - 1
        inverse = np.triu(dpotri(factor[:rank, :rank])[0])
        inverse += np.triu(inverse, 1).T
        slopes = inverse @ correlation[0, 1 + used]
        residual = max(1 - slopes @ correlation[0, 1 + used], 1e-30) / freedom
        ratios = np.abs(slopes) / np.sqrt(residual * inverse.diagonal())
        p_values[np.array(numbers + levels)[used]] = 2 * special.stdtr(freedom, -ratios)
    return p_values


def nonlinear_dependence(study: Study, hashes: Hashes) -> float:
    """The largest |correlation| of a polynomial in the dose's rank with one in a covariate's.

    The polynomials go up to cubics; a level stands for itself. At most 20,000 rows are used.
    """
    if len(study) > _SAMPLE:
        study = study.take(np.argpartition(hashes, _SAMPLE)[:_SAMPLE])
    weights = study.mass / study.mass.sum()
    dose = _polynomials(study.treatment, weights) * weights
    largest = 0.0
    for column in compress(study.covariates, ~study.is_rare):
        share = np.bincount(column.codes + 1, weights)
        sums: Values = np.array([np.bincount(column.codes + 1, row) for row in dose])
        spread_of_level = np.sqrt(np.maximum(share * (1 - share) - 1e-12, 0))
        found = [standardise(sums, spread_of_level)]
        if not column.is_category and (seen := ~column.missing).any():
            found.append(dose[:, seen] @ _polynomials(column.values[seen], weights[seen]).T)
        largest = max(largest, *(float(np.abs(part).max(initial=0)) for part in found))
    return float(largest)


def _polynomials(values: Floats, weights: Floats) -> Floats:
    """Polynomials of the rank, orthonormal under the weights, without the constant."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    rank = (2 * counts.cumsum() - counts) / len(values) - 1
    powers = np.vander(rank, min(_DEGREE + 1, len(rank)), increasing=True)
    upper = np.linalg.qr(powers * np.sqrt(np.bincount(inverse, weights))[:, None], mode="r")
    return (powers @ np.linalg.pinv(upper)).T[1:].take(inverse, axis=1)
