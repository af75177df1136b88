"""Choose the knots and the weights of each block that is added to the covariates themselves.

The features stand for a kernel, `k(x, y) = f(x) . f(y)`, and their imbalance for the maximum mean
discrepancy in it (Gretton and others, 2012). A block's `gain` sets `sum(var(f)) = variance`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations

import numpy as np
from scipy import special

from .._core.types import Floats, Indices
from .blocks import FARTHEST_SCORE, Pairs, Ramps, Stored, Tails, Tensor
from .feature_map import FeatureMap
from .rows import RowVariable, SortedRows

# A block's variance in the target population is how much of an outcome it is expected to explain.
# Each covariate has 0.36 for its line, this much for its ramps, and this much for its products.
_RAMP_VARIANCE, _PAIR_VARIANCE = 0.2, 0.07
# A surface is added only where a search found it unbalanced, and most of its variance is in the
# broad shapes that other features balance already. In a small target its fine shapes are noise.
_SURFACE_VARIANCES, _SURFACE_ROWS = (1.0, 8.0), (200, 800)
# The score's blocks grow with the target's rows: less of it is noise, and a smaller gap shows.
_SCORE_VARIANCE, _ROWS_PER_VARIANCE = 0.04, 40_000
_MANY_ROWS = 5_000  # past these it grows a third as fast, or the tails would cost too many rows
_TAIL_VARIANCES, _ROWS_HALFWAY = (0.08, 0.18), 1_000  # with few rows, and with many
# The step in an outcome, in standard deviations, that is allowed for in what a search finds.
_REGION_STEP, _PRODUCT_STEP, _LEVEL_STEP = 0.5, 0.25, 2.0
_ENOUGH_ROWS, _EMPHASIS = 200, 0.35  # see `_emphasis`
_RAMPS, _MOST_RAMPS = 8, 400  # for a number, and in all: time is quadratic in features
_MOST_PAIRED = 20  # covariates whose every pair is multiplied
_NEAREST_KNOTS = 0.15  # in the score's standard deviations: closer ones would only part its folds
_SMALLEST_TAIL = 12  # rows past the score's last knot
_STRETCHES, _RARE_SHARE = 30, 0.5  # see `_rarity`


def with_ramps(basis: FeatureMap) -> FeatureMap:
    """Ramps between the quantiles of each number."""
    rows, sample = basis.rows, basis.rows.target_sample
    terms = basis.encoding.terms
    smooth = [row for row, term in enumerate(terms) if not term.binary and basis.weight[1 + row]]
    count = min(_ramp_count(len(sample)), _MOST_RAMPS // max(len(smooth), 1) - 2)
    edges = {}
    for row in smooth if count > 0 else ():
        if len(values := rows.numbers[row].take(sample)[rows.seen(row)[sample]]):
            edges[row] = _quantiles(np.sort(values), count)
    return basis.extended(
        Ramps.of("ramps", _numbers, edges),
        variance=_RAMP_VARIANCE * min(len(edges), _MOST_PAIRED),
    )


def _numbers(rows: SortedRows) -> Floats:
    return rows.numbers


def with_score(basis: FeatureMap, score: RowVariable, counted: Floats) -> FeatureMap:
    """Ramps on the score, ever finer in its tails, where a subset runs out of rows first."""
    target = basis.rows.target_rows
    ranked = np.sort(basis.rows.derived(score)[target[counted[target] > 0]])
    count, median = len(ranked) * basis.rows.target_size / len(target), ranked[len(ranked) // 2]
    ranked -= median
    edges, tail = _quantiles(ranked, _ramp_count(len(ranked))).tolist(), len(ranked) // 16
    while tail >= _SMALLEST_TAIL:
        edges += [ranked[tail], ranked[-1 - tail]]
        tail //= 3
    mean, deviation = ranked.mean(), ranked.std()
    knots = _apart(edges, _NEAREST_KNOTS * deviation)

    def centred(rows: SortedRows) -> Floats:
        return (rows.derived(score) - median)[None]

    if ranked[0] < ranked[-1]:
        # Where a tail cannot be filled, these make up for it as a convex outcome would need.
        variance = float(np.average(_TAIL_VARIANCES, weights=[_ROWS_HALFWAY, count]))
        tails = Tails(centred, mean, deviation, knots)
        basis = basis.extended(tails, variance=variance, weights=counted)
        basis = replace(basis, rarity=_rarity(tails, basis.rows))
    ramps = Ramps.of("score", centred, {0: knots})
    variance = (
        _SCORE_VARIANCE + min(count, _MANY_ROWS + (count - _MANY_ROWS) / 3) / _ROWS_PER_VARIANCE
    )
    emphasis = partial(_emphasis, basis)
    return basis.extended(ramps, variance=variance, weights=counted, emphasis=emphasis)


def _rarity(tails: Tails, sample: SortedRows) -> RowVariable:
    """A leverage that gives each stretch of the score the same part in a sample of an arm.

    The few rows in a far tail set the subset's size, and a sample without them is no guide to it.
    """
    groups = len(sample.format.sizes)

    def cells(rows: SortedRows) -> Indices:
        stretch = (tails.standard(rows) / FARTHEST_SCORE + 1) * (_STRETCHES / 2 - 0.01)
        return stretch.astype(np.intp) + _STRETCHES * rows.study.design.kind.groups(rows.treatment)

    counts = np.bincount(cells(sample), minlength=groups * _STRETCHES).reshape(groups, -1) + 0.25
    rarity = (_RARE_SHARE * counts.mean(axis=1, keepdims=True) / counts).astype(np.float32)
    return lambda rows: rarity.take(cells(rows))


def _apart(values: list[float], least: float) -> Floats:
    kept = [min(values)]
    for value in sorted(values):
        if value > kept[-1] + least:
            kept.append(value)
    return np.array(kept)


def _emphasis(basis: FeatureMap, variances: Floats) -> Floats:
    """Small regions and far tails count for more, as far as there are rows enough to balance them.

    Costs and risks rise steeply there, and a gap of a given size is further beyond chance.
    """
    rows = basis.rows.target_size
    return np.maximum(0.25 / np.maximum(variances, _ENOUGH_ROWS / rows), 1) ** _EMPHASIS


def _ramp_count(rows: int) -> int:
    return min(_RAMPS, 3 + rows // 32)


def _quantiles(ranked: Floats, steps: int) -> Floats:
    # The ends stop short of the extremes, so that an outlier does not flatten a ramp.
    return ranked[(np.linspace(0.01, 0.99, steps + 1) * len(ranked)).astype(int)]


def with_pairs(basis: FeatureMap, ranked: Sequence[int]) -> FeatureMap:
    """Squares and products of the first linear features in `ranked`, as far as the rows bear."""
    count = min(_MOST_PAIRED, round((2 * (24 + len(basis.rows) / 16)) ** 0.5))
    factors = [at for at in ranked if basis.weight[at]][:count]
    partners = [(first, slice(first, len(factors))) for first in range(len(factors))]
    return basis.extended(_pairs(basis, factors, partners), variance=_PAIR_VARIANCE * len(factors))


def with_regions(
    basis: FeatureMap, masks: RowVariable, groups: list[list[int]], counted: Floats, weight: float
) -> FeatureMap:
    """Add the regions' indicators, and the products of the linear features in each of `groups`."""
    basis = basis.extended(
        Stored("regions", masks, len(groups)),
        gain=_REGION_STEP * weight,
        weights=counted,
        emphasis=partial(_emphasis, basis),
    )
    pairs = dict.fromkeys(pair for group in groups for pair in combinations(sorted(set(group)), 2))
    factors = [factor for pair in pairs for factor in pair]
    partners = [(at, slice(at + 1, at + 2)) for at in range(0, len(factors), 2)]
    return basis.extended(_pairs(basis, factors, partners), gain=_PRODUCT_STEP)


def with_surface(basis: FeatureMap, first: int, second: int, counted: Floats) -> FeatureMap:
    """Balance the joint distribution of two linear features."""
    sample = basis.only().raw(basis.rows.target_sample)

    def knots(factor: int) -> Floats:
        ranked = np.sort(sample[factor])
        # Even steps for a normal covariate, since quantiles would leave its shoulders coarse.
        places = special.ndtr(np.linspace(-2.2, 2.2, _ramp_count(len(ranked)) + 3))
        edges = np.unique(ranked[(places * len(ranked)).astype(int)])
        return edges if len(edges) > 1 else np.unique(ranked[[0, -1]])

    tensor = Tensor((first, second), (knots(first), knots(second)))
    variance = float(np.interp(basis.rows.target_size, _SURFACE_ROWS, _SURFACE_VARIANCES))
    return basis.extended(tensor, variance=variance, weights=counted)


def with_levels(basis: FeatureMap, number: RowVariable, counted: Floats) -> FeatureMap:
    """Treat each value of a number as a level of its own, as if it were a code."""
    levels = np.unique(number(basis.rows))

    def codes(rows: SortedRows) -> Indices:
        at = levels.searchsorted(values := number(rows)).clip(max=len(levels) - 1)
        return np.where(levels[at] == values, at, -1)

    return basis.with_sparse(codes, len(levels), _LEVEL_STEP, counted)


def _pairs(basis: FeatureMap, factors: list[int], partners: list[tuple[int, slice]]) -> Pairs:
    centre, unit = (
        values[factors, None].astype(np.float32) for values in (basis.shift, basis.scale)
    )
    return Pairs(np.array(factors, dtype=np.intp), centre, unit, partners)
