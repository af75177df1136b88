"""The joint promise: no region's share of the kept rows differs between arms beyond chance.

With a dose, no region's mean dose differs from that of the other rows.
"""

from typing import NamedTuple

import numpy as np

from ..._core.study import Study
from ..._core.types import Floats, Indices, Mask, Numbers
from .chi_squared import surfaces, value_sets
from .contrasts import Contrast, sample_rows
from .ellipses import ellipses
from .grid import Grid, SearchSpace
from .region import Region
from .search import ONCE_REAL, Finding, Search
from .wording import describe_region

# The neighbours of rows without counterparts make up for them, by up to this times their share.
_MAKING_UP = 2.0
_INDEX_RIDGE = 0.05  # keeps correlated covariates from giving a wild direction
_CLEAR = 3.0  # how far past its limit a z in a sample settles that the promise is broken


class UnbalancedRegion(NamedTuple):
    region: Region
    contrast: Contrast
    # The region's share of the arm and of the others; or the mean dose inside it and outside.
    values: tuple[float, float]
    z: float
    limit: float
    size: float  # the gap in shares, or the region's covariance with the standardised dose


def unbalanced_regions(
    space: SearchSpace,
    study: Study,
    rows: Indices,
    mass: Floats,
    unmatched: Mask | None,
    shares: Numbers = 1.0,
    lenience: float = 0.0,
) -> list[UnbalancedRegion]:
    """Search these rows, given in the order of their hashes, with each row's weight in `mass`.

    The rows that `unmatched` marks are known to lack counterparts, and are left out. Given each
    row's chance of being kept in `shares`, this searches for what a draw can be expected to have.
    """
    expected, together, slack = mass * shares, study.unit_totals(mass), 0.0
    if unmatched is not None:
        arm, weights = study.treatment.take(rows), expected.take(rows)
        lost = np.bincount(arm, weights * unmatched[rows]) / (np.bincount(arm, weights) + 1e-300)
        slack, rows = _MAKING_UP * lost.max(), rows[~unmatched[rows]]

    def search_of(contrast: Contrast, most: int) -> tuple[Search, Floats] | None:
        some, stands_for = sample_rows(rows, study.treatment, contrast, most, expected)
        grid, weights = Grid(space, study.take(some)), expected.take(some) * stands_for
        # A sample of the rows has noise of its own, unless the draw's is greater.
        drawn = np.maximum(weights, together.take(some))
        index = None
        if study.design.is_weighting:
            index = _selection_slopes(grid, contrast) @ grid.standard
        sums = contrast.signed(grid.study.treatment, weights, drawn, index)
        return sums and (Search(grid, *sums, slack), weights)

    found: list[UnbalancedRegion] = []
    for contrast in space.contrasts if space.variables else ():
        if (sample := search_of(contrast, space.most_rows)) is None:
            continue
        findings = _findings(sample[0], contrast, lenience)
        # What a sample shows may be its own noise, so all the rows have the last word.
        is_clear = not lenience and any(abs(z) > limit + _CLEAR for _, z, limit in findings)
        in_doubt = findings and not is_clear and len(sample[1]) < len(rows)
        search, weights = (in_doubt and search_of(contrast, 2 * len(rows))) or sample
        for region, z, limit in findings:
            inside = search.grid.mask(region)
            size = abs(float(search.signed @ inside))
            z = abs(z) if region.is_table else float(search.z(size, search.variance @ inside))
            if region.is_table or z > limit - lenience - ONCE_REAL * bool(found and lenience):
                values = contrast.compare(inside, search.grid.study.treatment, weights)
                found.append(UnbalancedRegion(region, contrast, values, z, limit, size))
    return sorted(found, key=lambda imbalance: imbalance.limit - imbalance.z)


def _findings(search: Search, contrast: Contrast, lenience: float) -> list[Finding]:
    slopes = _selection_slopes(search.grid, contrast)
    search.grid.add_index(slopes)
    search = search.without_fitted_trend(slopes)
    search.add_hessian_directions()
    found = search.run(search.seeds(), lenience)
    found += value_sets(search, lenience) + surfaces(search, lenience)
    found += ellipses(search, found)
    # A thin stratum is reported as such.
    return [each for each in found if not each.region.covariates <= search.grid.space.stratified]


def describe_regions(found: list[UnbalancedRegion], study: Study, most: int = 3) -> str:
    arms = study.design.arms
    each = (
        f.contrast.in_words(describe_region(f.region, study), f.values, arms) for f in found[:most]
    )
    return "; ".join(each) + (f"; and {len(found) - most} more" if len(found) > most else "")


def _selection_slopes(grid: Grid, contrast: Contrast) -> Floats:
    """The direction in which the arms differed before matching, or the dose rose."""
    z, gap = grid.standard, contrast.selection(grid.space.gaps)
    ridge = _INDEX_RIDGE + len(z) / len(grid)
    return np.linalg.solve(z @ z.T / len(grid) + ridge * np.eye(len(z)), gap)
