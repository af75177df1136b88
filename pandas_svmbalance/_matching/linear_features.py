"""The features of linear mode, to which kernel mode adds its own."""

import numpy as np

from .._core.limits import RARE, WIDE
from .._core.types import Indices
from .._features.encoding import Encoding, positions, single
from .._features.feature_map import LINEAR_WEIGHT, FeatureMap, SparseFeatures
from .._features.rows import SortedRows
from .population import Population

_LEAST_SEEN = 0.05  # a number that fewer rows have gains no more weight by that
# A rarer indicator is not expected to make a larger step in an outcome than one at this share.
_RAREST_SCALE = (RARE * (1 - RARE)) ** -0.5
_WEIGHTING_GAIN = 3.0  # weights, which have no cap, can all but equate the means at little cost


def linear_features(population: Population, wanted: list[int]) -> tuple[FeatureMap, Indices]:
    """Features of these terms of the balance table, and the term of each dense one."""
    study, before, order = population.study, population.before, population.order
    mean, deviation = before.target_mean(study.design), before.scale(study.design)
    dense: list[int] = []
    rare: list[int] = []
    wide: dict[int, list[int]] = {}
    for at in sorted(wanted, key=lambda at: before.terms[at].level is not None):
        covariate = before.terms[at].covariate
        if len(study.covariates[covariate].levels) > WIDE:
            wide.setdefault(covariate, []).append(at)
        else:
            (rare if study.is_rare[covariate] else dense).append(at)

    sparse = []
    for covariate, terms in sorted(wide.items(), key=lambda item: len(item[1])):
        codes = positions(study.covariates[covariate], [before.terms[at].level for at in terms])
        share, scale = single(mean[terms]), single(1 / deviation[terms])
        gains = scale * LINEAR_WEIGHT
        sparse.append(SparseFeatures(order.of(codes), np.array(terms), share, scale, gains))
    if study.rare and rare:
        places = study.is_rare.cumsum()[[before.terms[at].covariate for at in rare]] - 1
        ones = study.rare.matrix[order.rows][:, places].sorted_indices()
        share, scale = single(mean[rare]), single(1 / deviation[rare])
        gains = LINEAR_WEIGHT * np.minimum(scale, _RAREST_SCALE)
        sparse.append(SparseFeatures(ones, np.array(rare), share, scale, gains))

    encoding = Encoding([before.terms[at] for at in dense], mean[dense], deviation[dense])
    rows = SortedRows(study, population.hashed, order, encoding)
    shift, scale = single(np.append(0.0, rows.shift)), single(np.append(1.0, rows.scale))
    # A mean over fewer rows moves further for the same sum.
    seen = before.mass.sum(axis=1)[dense].clip(_LEAST_SEEN)
    gain = LINEAR_WEIGHT * (_WEIGHTING_GAIN if study.design.is_weighting else 1.0)
    weight = single(np.append(0.0, gain / np.sqrt(seen)))
    # A copy of a covariate, in any units, must not add to its weight.
    firsts: dict[str, int] = {}
    for row, values in enumerate(rows.numbers):
        first = firsts.setdefault(f"{shift[1 + row]:.4e} {scale[1 + row]:.4e}", row)
        if first != row and np.allclose(values, rows.numbers[first], atol=0):
            weight[1 + row] = 0.0
    kinds, exact = np.full(len(shift), "linear"), study.design.target.is_fixed
    features = FeatureMap(rows, encoding, sparse, shift, scale, weight, kinds, exact)
    return features, np.array(dense, dtype=int)
