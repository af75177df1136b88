"""Rows of the target population that have no counterparts in some arm."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from .._balance.regions.empty import FALSE_LACKS
from .._balance.regions.region import Condition, Region, Summand
from .._balance.regions.screening import EmptyRegion, Standing
from .._balance.regions.wording import describe_region
from .._balance.statistics import Balance
from .._core.design import Design
from .._core.errors import OverlapError, listing
from .._core.partitions import Partitions
from .._core.study import Study
from .._core.types import Floats, Mask
from .._features.terms import MISSING

# The share of the target population past which a match is refused.
_LIMITS = {("certain",): 0.1, ("certain", "thin"): 0.2}
TRIM = "trim=True, which drops only those rows and says so in the estimand"
OVERLAP = 'estimand="overlap", which may drop any row'


@dataclass(frozen=True)
class Unmatched:
    """A group of such rows."""

    name: str
    region: Region | None  # None once they are trimmed
    arm: int | None  # the arm that lacks them; None for exact strata
    rows: int
    counterparts: int  # the few rows of that arm, if any
    share: float  # of the target population
    standing: Standing

    def in_words(self, design: Design) -> str:
        rows = f"{design.target.role} row{'s' * (self.rows != 1)}".lstrip()
        lack = design.kind.describe_lack(self.arm, self.counterparts)
        return f"{self.rows:,} {rows} ({self.share:.1%}) with {self.name}, where {lack}"


def share_of_target(study: Study, rows: Mask) -> float:
    return float(np.average(rows[study.in_target], weights=study.mass[study.in_target]))


def count(study: Study, parts: Partitions[Study], lacks: list[EmptyRegion]) -> list[Unmatched]:
    """Count each region's rows. Those that an earlier region has for the same arm count there.

    `study` is any of the rows in `parts`.
    """
    lacks = sorted(lacks, key=lambda lack: get_args(Standing).index(lack.standing))

    def sums(part: Study) -> list[ArrayLike]:
        found, taken, mass = [], {arm: ~part.in_target for _, arm, _ in lacks}, part.mass
        for region, arm, _ in lacks:
            inside = region.mask(part)
            own = inside & (part.treatment == arm)
            rows = inside & ~taken[arm] & ~own
            taken[arm] |= inside
            found.append([rows.sum(), own.sum(), mass @ rows])
        return [found, mass @ part.in_target]

    if not lacks:
        return []
    counts, total = parts.sum(sums)
    return [
        Unmatched(
            describe_region(region, study),
            region,
            arm,
            int(rows),
            int(own),
            float(mass / total),
            standing,
        )
        for (region, arm, standing), (rows, own, mass) in zip(lacks, counts, strict=True)
        if rows
    ]


def mask_of(study: Study, groups: Iterable[Unmatched]) -> Mask:
    """The target's rows in any of these groups."""
    rows = np.zeros(len(study), dtype=bool)
    for group in groups:
        if group.region is not None:
            rows |= group.region.mask(study)
    return rows & study.in_target


def known_rows(study: Study, groups: Iterable[Unmatched]) -> Mask | None:
    """The rows that are more than suspected to have no counterparts, if there are any."""
    known = [group for group in groups if group.standing != "suspect"]
    return mask_of(study, known) if known else None


def lacking_terms(study: Study, before: Balance) -> Floats:
    """For each term and arm: the share of the target that has a value of it which the arm lacks."""
    design = study.design
    lacking = np.zeros(before.mean.shape)
    target = before.target_mean(design)
    for at, arm in np.argwhere((before.variance == 0) & (before.mass > 0)).tolist():
        term = before.terms[at]
        column = study.columns[term.covariate]
        if not term.binary or arm not in design.matched_arms:
            continue
        lacking[at, arm] = abs(target[at] - before.mean[at, arm])
        if term.level is None and not study.is_rare[term.covariate]:
            # An indicator's two values need not be 0 and 1.
            lacking[at, arm] /= (np.nanmax(column.values) - np.nanmin(column.values)) or 1.0
    return lacking


def lacking_levels(study: Study, before: Balance) -> list[EmptyRegion]:
    """The levels, gaps and values of an indicator that an arm lacks, grouped by covariate.

    One is certain if chance would have given the arm some, or if it alone breaks the tolerance.
    All the rare indicators are one group.
    """
    design, lacking, scale = study.design, lacking_terms(study, before), before.scale(study.design)
    sizes, needed = before.independent.max(axis=0), math.log(len(before.terms) / FALSE_LACKS)
    whole = design.target.arm
    target = slice(None) if whole is None else [whole]
    values: dict[tuple[int, int, Standing], list[float]] = {}
    rare: dict[tuple[int, Standing], list[Summand]] = {}
    found = []
    for at, arm in np.argwhere(lacking).tolist():
        term, usual = before.terms[at], before.mean[at, arm]
        column = study.columns[term.covariate]
        others = sizes[target].sum() - sizes[arm] * (whole is None)
        evidence = lacking[at, arm] * sizes[target].sum() * math.log1p(sizes[arm] / others)
        gap = np.nanmax(np.abs(before.mean[at, target] - usual))
        is_certain = evidence > needed or gap > design.limits[term.covariate] * scale[at]
        standing: Standing = "certain" if is_certain else "level"
        if study.is_rare[term.covariate] and not usual:
            rare.setdefault((arm, standing), []).append(Summand(term.covariate, None))
        elif term.level is None:
            unusual = column.values[~column.missing & (column.values != usual)][0]
            values[term.covariate, arm, standing] = [float(unusual)]
        elif not column.is_category:
            gaps = Condition((Summand(term.covariate, MISSING),), 0.5, holds=not usual)
            found.append(EmptyRegion(Region((gaps,)), arm, standing))
        elif not usual:
            values.setdefault((term.covariate, arm, standing), []).append(term.level)
    for (covariate, arm, standing), among in values.items():
        condition = Condition((Summand(covariate, None),), among=tuple(among))
        found.append(EmptyRegion(Region((condition,)), arm, standing))
    for (arm, standing), summands in rare.items():
        found.append(EmptyRegion(Region((Condition(tuple(summands), 0.5),)), arm, standing))
    return found


def _share_in(parts: Partitions[Study], groups: list[Unmatched]) -> float:
    inside, total = parts.sum(lambda p: [p.mass @ mask_of(p, groups), p.mass @ p.in_target])
    return float(inside / total)


def check_share(study: Study, parts: Partitions[Study], groups: list[Unmatched]) -> None:
    """Refuse a match in which too many rows lack counterparts."""
    for standings, limit in _LIMITS.items():
        counted = [group for group in groups if group.standing in standings]
        if counted and (share := _share_in(parts, counted)) > limit + 1e-9:
            remedies = [OVERLAP] * (len(study.design.arms) == 2) + [TRIM]
            raise OverlapError(
                f"{share:.1%} of the rows that estimand={study.design.estimand!r} describes have "
                f"no counterparts on {_columns(study, counted)}, past the limit of {limit:.0%}: "
                f"{describe_groups(counted, study.design)}. Try {'; or '.join(remedies)}."
            )


def trimmed(groups: list[Unmatched]) -> list[Unmatched]:
    return [replace(group, region=None) for group in groups]


def describe_groups(groups: Sequence[Unmatched], design: Design, most: int = 6) -> str:
    ranked = sorted(groups, key=lambda group: -group.rows)
    more = f"; and {len(groups) - most} more groups" if len(groups) > most else ""
    return "; ".join(group.in_words(design) for group in ranked[:most]) + more


def _columns(study: Study, groups: list[Unmatched]) -> str:
    used = sorted({at for group in groups if group.region for at in group.region.covariates})
    return listing(repr(study.columns[at].label) for at in used)
