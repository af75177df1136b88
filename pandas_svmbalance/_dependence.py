"""How a dose depends on the covariates, beyond each one's correlation."""

import numpy as np
from scipy import sparse, special
from scipy.linalg.lapack import dpotri, dpstrf

from ._balance import Balance, standardise
from ._study import Array, Study
from ._threads import chunks, spread

_SAMPLE = 20_000
_DEGREE = 3


def regression_p_values(study: Study, balance: Balance) -> Array:
    """Each term's p-value in the least-squares regression of the dose on all of them.

    NaN marks a category's reference level, which is its first, and terms that others determine.
    """
    terms, mean, count = balance.terms, balance.mean[:, 0], len(study)
    deviation = np.sqrt(np.nan_to_num(balance.variance[:, 0]))
    numbers: list[int] = []
    levels: list[int] = []
    seen = set()
    for at in np.flatnonzero(deviation > 0).tolist():
        if (term := terms[at]).covariate >= len(study.covariates):
            continue
        if study.covariates[term.covariate].is_category and term.covariate not in seen:
            seen.add(term.covariate)
        else:
            (numbers if term.level is None else levels).append(at)
    weights = np.ones(count) if study.weights is None else study.weights
    weights = weights / weights.sum()
    dose = study.treatment - weights @ study.treatment
    indicators = _indicators(study, [terms[at] for at in levels])

    def products(rows: slice) -> Array:
        dense = np.empty((1 + len(numbers), rows.stop - rows.start))
        dense[0] = dose[rows]
        for out, at in zip(dense[1:], numbers, strict=True):
            np.subtract(study.covariates[terms[at].covariate].values[rows], mean[at], out=out)
        dense[np.isnan(dense)] = 0.0
        weighted = dense * weights[rows]
        return np.hstack([weighted @ dense.T, weighted @ indicators[rows]])

    top = np.sum(spread(products, chunks(count, 8_192), count * len(numbers)), axis=0)
    shared = (indicators.T @ indicators.multiply(weights[:, None])).toarray()
    shared -= np.outer(mean[levels], mean[levels])
    covariance = np.vstack([top, np.hstack([top[:, len(top) :].T, shared])])
    scale = np.sqrt(covariance.diagonal())
    correlation = standardise(covariance, np.outer(scale, scale))

    p_values = np.full(len(terms), np.nan)
    if len(correlation) == 1:
        return p_values
    factor, pivots, rank, _ = dpstrf(correlation[1:, 1:], tol=1e-10)
    freedom = 1 / (weights @ weights) - rank - 1
    if rank and freedom >= 1:
        used = pivots[:rank] - 1
        inverse = np.triu(dpotri(factor[:rank, :rank])[0])
        inverse += np.triu(inverse, 1).T
        slopes = inverse @ correlation[0, 1 + used]
        residual = max(1 - slopes @ correlation[0, 1 + used], 1e-30) / freedom
        ratios = np.abs(slopes) / np.sqrt(residual * inverse.diagonal())
        p_values[np.array(numbers + levels)[used]] = 2 * special.stdtr(freedom, -ratios)
    return p_values


def _indicators(study: Study, terms: list) -> sparse.csr_array:
    rows, columns = [np.empty(0, dtype=int)], [np.empty(0, dtype=int)]
    for covariate in {term.covariate for term in terms}:
        column = study.covariates[covariate]
        table = np.full(len(column.levels) + 2, -1)
        for at, term in enumerate(terms):
            if term.covariate == covariate:
                table[term.level] = at
        found = table[column.codes]
        rows.append(np.flatnonzero(found >= 0))
        columns.append(found[rows[-1]])
    where = np.concatenate(rows), np.concatenate(columns)
    return sparse.csr_array((np.ones(len(where[0])), where), shape=(len(study), len(terms)))


def nonlinear_dependence(study: Study, hashes: Array) -> float:
    """The largest |correlation| of a polynomial in the dose's rank with one in a covariate's.

    The polynomials go up to cubics; a level stands for itself. At most 20,000 rows are used.
    """
    if len(study) > _SAMPLE:
        study = study.take(np.argpartition(hashes, _SAMPLE)[:_SAMPLE])
    weights = np.ones(len(study)) if study.weights is None else study.weights
    weights = weights / weights.sum()
    dose = _polynomials(study.treatment, weights) * weights
    largest = 0.0
    for column in study.covariates:
        share = np.bincount(column.codes + 1, weights)
        sums = np.array([np.bincount(column.codes + 1, row) for row in dose])
        spread_of_level = np.sqrt(np.maximum(share * (1 - share) - 1e-12, 0))
        found = [standardise(sums, spread_of_level)]
        if not column.is_category and (seen := ~column.missing).any():
            found.append(dose[:, seen] @ _polynomials(column.values[seen], weights[seen]).T)
        largest = max(largest, *(np.abs(part).max(initial=0) for part in found))
    return float(largest)


def _polynomials(values: Array, weights: Array) -> Array:
    """Polynomials of the rank, orthonormal under the weights, without the constant."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    rank = (2 * counts.cumsum() - counts) / len(values) - 1
    powers = np.vander(rank, min(_DEGREE + 1, len(rank)), increasing=True)
    upper = np.linalg.qr(powers * np.sqrt(np.bincount(inverse, weights))[:, None], mode="r")
    return (powers @ np.linalg.pinv(upper)).T[1:].take(inverse, axis=1)
