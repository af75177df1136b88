"""Look at the table before matching, for what a linear model of the treatment does not explain.

    signed = in_arm - chance    (a ridge logit's residual), or the dose less its linear prediction

This is where a region shows most clearly: once smooth features are balanced, they hide part of it.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from ..._core.partitions import Partitions, local
from ..._core.progress import tick
from ..._core.study import Study
from ..._core.types import Floats, Indices, Mask
from .chi_squared import surfaces
from .contrasts import ArmContrast, Contrast, DoseContrast, sample_rows, standard_dose
from .ellipses import ellipses
from .empty import NEARLY_NONE, Candidate, EmptyRegionSearch
from .grid import Grid, SearchSpace
from .region import Region
from .search import Search, main_terms

_LENIENCE = 0.5  # balancing a region that chance made costs little
_BESIDE_A_REGION = 2.0  # the lenience for a surface, of which a region is often the visible part
_ROWS_FOR_A_SURFACE = 400  # on each side: fewer could not fill its cells
_MOST_ROUNDS = 8  # each names one empty region
_SUSPECT = 0.3  # the part of the needed evidence from which a region is kept in mind
_FEWEST_SUSPECTS, _SMALLEST_SUSPECT = 5, 0.005  # rows, and their share of the other arms


# How sure it is that an arm lacks a region:
#   "certain"   beyond chance
#   "thin"      chance or a smooth trend may explain it, but it is too large to overlook
#   "level"     a level or gap that chance may have denied the arm
#   "suspect"   any other region that chance may have emptied
Standing = Literal["certain", "thin", "level", "suspect"]


class EmptyRegion(NamedTuple):
    """A region in which one arm has no rows, or nearly none."""

    region: Region
    arm: int
    standing: Standing


@dataclass
class Screening:
    lacks: list[EmptyRegion] = field(default_factory=list)
    regions: list[Region] = field(default_factory=list)  # to be balanced


def screen(
    space: SearchSpace, study: Study, rows: Indices, table: Partitions[Study] | None = None
) -> Screening:
    """Search these rows, which are in the order of their hashes.

    If they are a sample of a `table`, a lack must be one in all of that.
    """
    found = Screening()
    for contrast in space.contrasts if space.variables else ():
        for _ in range(_MOST_ROUNDS):
            tick()
            if (covered := _look(space, study, rows, contrast, found, table)) is None:
                break
            rows = rows[covered[rows]]
    return found


def _look(
    space: SearchSpace,
    study: Study,
    rows: Indices,
    contrast: Contrast,
    found: Screening,
    table: Partitions[Study] | None,
) -> Mask | None:
    """Add to what is `found`. If that is a clear lack, return a mask of the rows outside it."""
    independent = study.one_of_each_unit(rows)
    some = sample_rows(independent, study.treatment, contrast, space.most_rows)[0]
    grid = Grid(space, study.take(some))
    treatment = grid.study.treatment
    if isinstance(contrast, DoseContrast):
        residual = _dose_residual(grid.standard, treatment)
        search = Search(grid, residual, (1 + residual**2) / 2)
        search.add_hessian_directions()
        found.regions += _regions(search, search.seeds())
        return None
    in_arm = treatment == contrast.arm
    if not 1 < in_arm.sum() < len(in_arm) - 1:
        return None
    slopes, chance = _logit(grid.standard, in_arm)
    search = Search(
        grid, in_arm - chance, (np.abs(in_arm - chance) / 2 + chance * (1 - chance)) / 2
    )
    grid.add_index(slopes * main_terms(slopes))
    search.add_hessian_directions()
    seeds, suspects = search.seeds(), []
    # Two arms have one contrast, in which either may be the one that lacks rows.
    sides = [(contrast.arm, in_arm, chance, -1), (contrast.others[0], ~in_arm, 1 - chance, 1)]
    for arm, members, chances, sign in sides[: 1 + (len(contrast.others) == 1)]:
        if arm not in study.design.matched_arms:
            continue
        absence = EmptyRegionSearch(search, members, chances, sign)
        candidates = absence.candidates(seeds, absence.sign * slopes)
        for candidate in (c for c in candidates if c.evidence > c.needed):
            if is_lacking(table or local([study.take(rows)]), candidate.region, arm, contrast):
                standing: Standing = "certain" if absence.is_surprising(candidate) else "thin"
                found.lacks.append(EmptyRegion(candidate.region, arm, standing))
                return ~candidate.region.mask(study)
        suspects += [
            EmptyRegion(region, arm, "suspect")
            for region in _suspects(candidates, absence)
            # A unit's other rows may fill it.
            if study.units is None or is_lacking(local([study]), region, arm, contrast)
        ]
    found.lacks += suspects
    found.regions += _regions(search, seeds)
    return None


def _regions(search: Search, seeds: list[Region]) -> list[Region]:
    found = search.run(seeds, _LENIENCE)
    is_beside = found and search.fewest_rows >= _ROWS_FOR_A_SURFACE
    found += surfaces(search, _BESIDE_A_REGION if is_beside else _LENIENCE)
    return [finding.region for finding in ellipses(search, found) + found]


def is_lacking(
    parts: Partitions[Study],
    region: Region,
    arm: int,
    contrast: ArmContrast,
    most: float = NEARLY_NONE,
) -> bool:
    """Whether the arm has at `most` so many rows there for each other, also for its size."""
    inside, sizes = parts.sum(lambda p: [p.group_sizes(region.mask(p)), p.group_sizes()])
    others = [at for at in (contrast.arm, *contrast.others) if at != arm]
    allowed = most * max(inside[others].sum(), 1) * min(sizes[arm] / sizes[others].sum(), 1)
    return bool(inside[arm] <= allowed)


def _suspects(candidates: list[Candidate], absence: EmptyRegionSearch) -> list[Region]:
    """The likeliest empty end, the likeliest empty region, and an end that is a single value."""
    grid, in_arm = absence.grid, absence.in_arm
    fewest = max(_FEWEST_SUSPECTS, _SMALLEST_SUSPECT * (~in_arm).sum())
    likely, single = [], []
    for region, evidence, needed in candidates:
        is_likely = evidence > _SUSPECT * needed
        if evidence <= 0 or not (is_likely or region.is_one_sided):
            continue
        inside = grid.mask(region)
        if inside.sum() < fewest or (inside & in_arm).sum() > NEARLY_NONE * inside.sum():
            continue
        if is_likely:
            likely.append(region)
        elif len(np.unique(grid.values(region.conditions[0].variable)[inside])) == 1:
            single.append(region)  # a first year, say: like a level, it needs no evidence
    ends = [region for region in likely if region.is_one_sided]
    return list(dict.fromkeys(ends[:1] + likely[:1] + single[:1]))


def _ridge(z: Floats) -> Floats:
    return max(1.0, len(z) / 10) * np.eye(len(z))


def _dose_residual(z: Floats, dose: Floats) -> Floats:
    ones = np.ones(len(dose))
    dose = standard_dose(dose, ones)
    slopes = np.linalg.solve(z @ z.T + _ridge(z), z @ dose.astype(np.float32))
    return standard_dose(dose - slopes.astype(np.float32) @ z, ones)


def _logit(z: Floats, in_arm: Mask) -> tuple[Floats, Floats]:
    """A lightly penalised logit's slopes, and each row's chance of being in the arm."""
    x = np.vstack([np.ones((1, len(in_arm)), dtype=np.float32), z])
    ridge, b = np.pad(_ridge(z), (1, 0)), np.zeros(len(x))
    b[0] = special.logit(in_arm.mean())
    for _ in range(25):
        chance = special.expit(b.astype(np.float32) @ x)
        rooted = x * np.sqrt(chance * (1 - chance) + np.float32(1e-6))
        gradient = x @ (in_arm - chance) - ridge @ b
        step = np.linalg.solve(rooted @ rooted.T + ridge + 1e-3 * np.eye(len(b)), gradient)
        # Far from the optimum, Newton's step can overshoot by any amount.
        b += step / max(1.0, float(np.std(step.astype(np.float32) @ x)) / 2)
        if step @ gradient < 1:
            break
    return b[1:], special.expit(b.astype(np.float32) @ x).astype(float)
