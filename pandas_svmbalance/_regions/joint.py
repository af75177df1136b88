"""The joint promise: no region's share of the kept rows differs between arms beyond chance.

With a dose, no region's mean dose differs from that of the other rows.
"""

from typing import NamedTuple

import numpy as np

from .._study import Array, Study
from .grid import Contrast, Grid, Scope, sample_rows
from .region import Region
from .search import ONCE_REAL, Finding, Search
from .tables import surfaces, value_sets
from .wording import describe

_FARTHEST_DOSE = 3.0  # in standard deviations: a few extreme doses must not pass for a pattern
# The neighbours of rows without counterparts make up for them, by up to this times their share.
_MAKING_UP = 2.0
_INDEX_RIDGE = 0.05
_CLEAR = 3.0  # how far past its limit a z in a sample settles that the promise is broken


class Imbalance(NamedTuple):
    region: Region
    contrast: Contrast
    # The region's share of the arm and of the others; or the mean dose inside it and outside.
    values: tuple[float, float]
    z: float
    limit: float
    size: float  # the gap in shares, or the region's covariance with the standardised dose


def unbalanced_regions(
    scope: Scope,
    study: Study,
    rows: Array,
    mass: Array,
    unmatched: Array | None = None,
    shares: Array | None = None,
    lenience: float = 0.0,
) -> list[Imbalance]:
    """Search these rows, given in the order of their hashes, with each row's weight in `mass`.

    The rows that `unmatched` marks are known to lack counterparts, and are left out. Given each
    row's chance of being kept in `shares`, this searches for what a draw can be expected to have.
    """
    expected, slack = mass if shares is None else mass * shares, 0.0
    if unmatched is not None:
        arm, weights = study.treatment.take(rows), expected.take(rows)
        lost = np.bincount(arm, weights * unmatched[rows]) / (np.bincount(arm, weights) + 1e-300)
        slack, rows = _MAKING_UP * lost.max(), rows[~unmatched[rows]]

    def search_of(contrast: Contrast, most: int) -> tuple[Search, Array] | None:
        some, stands_for = sample_rows(rows, study.treatment, contrast, most, expected)
        grid, weights = Grid(scope, study.take(some)), expected.take(some) * stands_for
        # A sample of the rows has noise of its own, unless the draw's is greater.
        drawn = np.maximum(weights, mass.take(some))
        sums = _signed(grid.study.treatment, weights, drawn, contrast)
        return sums and (Search(grid, *sums, slack), weights)

    found: list[Imbalance] = []
    for contrast in scope.contrasts if scope.variables else ():
        if (sample := search_of(contrast, scope.most_rows)) is None:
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
                values = _compare(inside, search.grid.study.treatment, weights, contrast)
                found.append(Imbalance(region, contrast, values, z, limit, size))
    return sorted(found, key=lambda imbalance: imbalance.limit - imbalance.z)


def _findings(search: Search, contrast: Contrast, lenience: float) -> list[Finding]:
    slopes = _selection_slopes(search.grid, contrast)
    search.grid.add_index(slopes)
    search = search.without_fitted_trend(slopes)
    search.add_bends()
    found = search.run(search.seeds(), lenience)
    found += value_sets(search, lenience) + surfaces(search, lenience)
    # A thin stratum is reported as such.
    return [each for each in found if not each.region.covariates <= search.grid.scope.stratified]


def in_words(imbalances: list[Imbalance], study: Study, most: int = 3) -> str:
    arms = study.design.arms

    def one(imbalance: Imbalance) -> str:
        (arm, others), (first, second) = imbalance.contrast, imbalance.values
        name = describe(imbalance.region, study)
        if arm is None:
            return f"a mean dose of {first:.4g} where {name}, against {second:.4g} elsewhere"
        rest = f"arm {arms[others[0]]!r}" if len(others) == 1 else "the other arms"
        return f"{first:.1%} of arm {arms[arm]!r} against {second:.1%} of {rest} where {name}"

    more = f"; and {len(imbalances) - most} more" if len(imbalances) > most else ""
    return "; ".join(map(one, imbalances[:most])) + more


def standard_dose(dose: Array, weights: Array) -> Array:
    """The dose standardised, with its extremes pulled in; zero if it does not vary."""
    dose = (dose - dose[0]) / (np.ptp(dose) or 1.0)
    for limit in (_FARTHEST_DOSE, np.inf):
        dose = dose - np.average(dose, weights=weights)
        dose = (dose / (np.average(dose**2, weights=weights) ** 0.5 or 1.0)).clip(-limit, limit)
    return dose


def _signed(
    treatment: Array, weights: Array, drawn: Array, contrast: Contrast
) -> tuple[Array, Array] | None:
    """Each row's part in a region's imbalance, and that part's variance in an experiment.

    The variance is the mean of what the row shows and what the other side leads one to expect.
    Either alone makes a small region look more certain than it is.
    """
    if contrast.arm is None:
        dose, share = standard_dose(treatment, weights), weights / weights.sum()
        return share * dose, share * drawn / weights.sum() * (1 + dose**2) / 2
    side = (treatment == contrast.arm).astype(np.intp)
    if not (totals := np.bincount(side, weights, 2)).all():
        return None
    share, each = weights / totals[side], drawn / totals[side]
    return share * (2 * side - 1), share * (each + np.bincount(side, share * each)[1 - side]) / 2


def _selection_slopes(grid: Grid, contrast: Contrast) -> Array:
    """The direction in which the arms differed before matching, or the dose rose."""
    gaps, z = grid.scope.gaps, grid.standard
    gap = gaps[:, contrast.arm or 0]
    if contrast.others:
        gap = gap - gaps[:, contrast.others].mean(axis=1)
    ridge = _INDEX_RIDGE + len(z) / len(grid)
    return np.linalg.solve(z @ z.T / len(grid) + ridge * np.eye(len(z)), gap)


def _compare(
    inside: Array, treatment: Array, weights: Array, contrast: Contrast
) -> tuple[float, float]:
    values, group = (
        (treatment, inside) if contrast.arm is None else (inside, treatment == contrast.arm)
    )
    first, second = (np.average(values[at], weights=weights[at]) for at in (group, ~group))
    return float(first), float(second)
