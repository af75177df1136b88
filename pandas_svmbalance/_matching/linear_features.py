"""The features of linear mode, to which kernel mode adds its own."""

from functools import partial

import numpy as np
from scipy.sparse import csr_array

from .._core.limits import RARE, WIDE
from .._core.types import Indices
from .._features.encoding import Encoding, positions, single
from .._features.feature_map import LINEAR_WEIGHT, FeatureMap, SparseFeatures
from .._features.rows import RowFormat, SortedRows
from .population import Population

_LEAST_SEEN = 0.05  # a number that fewer rows have gains no more weight by that
# A rarer indicator is not expected to make a larger step in an outcome than one at this share.
_RAREST_SCALE = (RARE * (1 - RARE)) ** -0.5
_WEIGHTING_GAIN = 3.0  # weights, which have no cap, can all but equate the means at little cost


def linear_features(population: Population, wanted: list[int]) -> tuple[FeatureMap, Indices]:
    """Features of these terms of the balance table, and the term of each dense one."""
    study, before = population.study, population.before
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
        codes = partial(_level_codes, covariate, [before.terms[at].level for at in terms])
        share, scale = single(mean[terms]), single(1 / deviation[terms])
        gains = scale * LINEAR_WEIGHT
        sparse.append(SparseFeatures(codes, np.array(terms), share, scale, gains))
    if rare:
        places = study.is_rare.cumsum()[[before.terms[at].covariate for at in rare]] - 1
        share, scale = single(mean[rare]), single(1 / deviation[rare])
        gains = LINEAR_WEIGHT * np.minimum(scale, _RAREST_SCALE)
        sparse.append(
            SparseFeatures(partial(_rare_indicators, places), np.array(rare), share, scale, gains)
        )

    encoding = Encoding([before.terms[at] for at in dense], mean[dense], deviation[dense])
    format = RowFormat.of(study, encoding, population.hashed, population.sizes)
    rows = SortedRows(study, population.hashed.words, population.order, format, population.keys)
    shift, scale = single(np.append(0.0, format.shift)), single(np.append(1.0, format.scale))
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
    features = FeatureMap(rows, sparse, shift, scale, weight, np.full(len(shift), "linear"))
    return features, np.array(dense, dtype=int)


def _level_codes(covariate: int, levels: list[int | None], rows: SortedRows) -> Indices:
    return rows.of(positions(rows.study.covariates[covariate], levels))


def _rare_indicators(places: Indices, rows: SortedRows) -> csr_array:
    assert rows.study.rare is not None
    return rows.study.rare.matrix[rows.order][:, places].sorted_indices()
