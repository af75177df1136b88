"""Pearson's chi-squared tests, for imbalance that is spread over many small cells.

chi_squared = sum over cells of signed^2 / variance
"""

import math
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from ..._core.types import Floats, Numbers
from .region import Condition, Region, Surface, Variable
from .search import Finding, Search, best_distinct

_MOST_VALUES, _ROWS_PER_VALUE = 2_000, 4  # a number with more, or rarer, values is no code
_MOST_SURFACES = 3  # in one search, since each adds a hundred features
_LEAST_CORNER = 3.0  # the z that some corner must reach, since sparse cells can inflate the test


def surfaces(search: Search, lenience: float = 0.0) -> list[Finding]:
    """Pairs of variables whose cells are together beyond chance, though no one corner need be."""
    splits, count = search.grid.splits, len(search.grid.space.variables)
    owned: dict[Variable, list[int]] = {}
    for at in sorted(range(len(splits)), key=lambda at: splits[at].cut):
        if len(splits[at].variable) == 1:
            owned.setdefault(splits[at].variable, []).append(at)
    if len(owned) < 2:
        return []
    # A cell's sum is that above its lower cut less that above its upper one. Two more
    # positions stand for all rows and for none.
    both, every, none = search.crossed, len(splits), len(splits) + 1
    sums = np.pad(both, ((0, 0), (0, 2), (0, 2)))
    sums[:, every, :every] = sums[:, :every, every] = np.diagonal(both, axis1=1, axis2=2)
    sums[1, every, every] = search.total
    lower = [at for cuts in owned.values() for at in (every, *cuts)]
    upper = [at for cuts in owned.values() for at in (*cuts, none)]
    sums = sums[:, lower] - sums[:, upper]
    signed, variance = sums[:, :, lower] - sums[:, :, upper]
    filled = variance > 0.5 * (search.signed**2).max()  # in less, one row would be an event
    squares = np.divide(signed**2, variance, out=np.zeros(signed.shape), where=filled)
    starts = np.flatnonzero(np.array(lower) == every)

    def between(cells: Floats) -> Floats:
        """Each pair's total, less those of its two variables alone."""
        totals = np.add.reduceat(np.add.reduceat(cells, starts), starts, axis=1)
        return totals - totals.diagonal() - totals.diagonal()[:, None]

    freedom = between(filled * 1.0) + 1
    z = np.triu(_normal_deviate(between(squares), np.maximum(freedom, 1)) * (freedom > 3), 1)
    limit, cuts, found = search.limit(2 * math.log(count)), list(owned.values()), []
    for at in best_distinct(z.ravel(), int, _MOST_SURFACES):
        if z.flat[at] > limit - lenience:
            corners = (
                Region((replace(splits[i], holds=a), replace(splits[j], holds=b)))
                for i, j in product(*(cuts[k] for k in divmod(at, len(cuts))))
                for a, b in product((True, False), repeat=2)
            )
            worst = max(corners, key=search.climber.value)
            if search.climber.value(worst) > _LEAST_CORNER:
                found.append(Finding(Surface(worst.conditions), float(z.flat[at]), limit))
    return found


def value_sets(search: Search, lenience: float = 0.0) -> list[Finding]:
    """Numbers with few values, such as codes, whose values' sums are together beyond chance."""
    grid, numbers, found = search.grid, search.grid.space.numbers, []
    limit = search.limit(math.log(max(len(numbers), 1)))
    for variable in numbers:
        head = grid.values(variable)[: _MOST_VALUES * _ROWS_PER_VALUE]
        if len(np.unique(head)) * _ROWS_PER_VALUE > len(head):
            continue
        values, codes = np.unique(grid.values(variable), return_inverse=True)
        signed, variance = np.bincount(codes, search.signed), np.bincount(codes, search.variance)
        z = float(_normal_deviate((signed**2 / (variance + 1e-300)).sum(), len(values)))
        order = np.argsort(-signed, kind="stable")[: np.count_nonzero(signed > 0)]
        among = tuple(value for value in values[order].tolist() if value > -np.inf)
        if z > limit - 2 * lenience and signed[order].sum() > search.slack and among:
            found.append(Finding(Region((Condition(variable, among=among),)), z, limit))
    return found


def _normal_deviate(chi_squared: Numbers, freedom: Numbers) -> Any:
    """The z that is as rare as this chi-squared (Wilson and Hilferty)."""
    variance = 2 / (9 * freedom)
    return (np.cbrt(chi_squared / freedom) - 1 + variance) / np.sqrt(variance)
