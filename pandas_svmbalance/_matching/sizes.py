"""Subsets of a set size: for a `ratio`, and for groups that must keep their shares.

Each starts from the subset that the solver would choose, and solves again with its features.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._core.errors import DataError, OverlapError, listing
from .._core.types import Floats, Indices
from .matcher import Matcher, Subset
from .task import Sizes, Task

_MOST_SEARCHES = 3  # for unbalanced regions, at one size
_SLIGHT = 0.02  # the gap in a region's shares that gets a warning, and not a refusal
_NEAR_ENOUGH = 1.01  # times its share: a group that is no larger stays as it is


class Solved(NamedTuple):
    task: Task
    subset: Subset
    name: str = ""  # of the group that it is, if any

    def rows(self, arm: int | None) -> slice:
        return self.task.rows.arm(arm)

    def mass(self, arm: int | None) -> float:
        """The weight that an arm keeps, in the task's units."""
        rows = self.rows(arm)
        return float(self.task.rows.weights[rows].astype(float) @ self.subset.keep[rows])

    def count(self, arm: int) -> int:
        return int((self.subset.keep & self.task.rows.is_first)[self.rows(arm)].sum())

    def available(self, arm: int) -> Floats:
        """The rows or units that an arm could keep in each cell."""
        task = self.task
        return task.by_cell(task.rows.is_first & (task.weights > 0), self.rows(arm))

    @property
    def target(self) -> Floats:
        """The target's weight in each cell, in the task's units."""
        return self.task.by_cell(self.task.rows.weights, self.task.rows.target)

    @property
    def population(self) -> float:
        """The target's weight, in units that all groups share."""
        return float(self.task.study.mass @ self.task.study.in_target)


def _at_sizes(free: Solved, sizes: dict[int | None, Sizes]) -> Solved | None:
    """The most balanced subset of these sizes, if it keeps the promise about as well as `free`."""
    matcher, found = Matcher(free.task.with_sizes(sizes), with_ks=True), None
    allowed = max(_worst_region(free.subset), _SLIGHT)
    for _ in range(_MOST_SEARCHES):
        task = matcher.task
        if (subset := matcher.attempt(matcher.choose("auto"))[1]) is None:
            break
        if (worst := _worst_region(subset)) <= allowed:
            found, allowed = (
                Solved(task, replace(subset, penalty=free.subset.penalty), free.name),
                worst,
            )
        if task.kernel is None or not subset.regions:
            break
        regions = task.kernel.new_among(imbalance.region for imbalance in subset.regions)
        matcher = matcher.with_regions(regions)
    return found


def _worst_region(subset: Subset) -> float:
    return max((imbalance.size for imbalance in subset.regions), default=0.0)


def in_proportion(groups: Sequence[Solved]) -> list[Solved]:
    """Thin the groups, until every arm has them in the shares that the target has."""
    arms = groups[0].task.solved_arms
    rates = {arm: min(group.mass(arm) / group.target.sum() for group in groups) for arm in arms}

    def thinned(group: Solved) -> Solved:
        wanted = {arm: rate * group.target.sum() for arm, rate in rates.items()}
        # A small group may need more than its share to be balanced at all.
        while any(group.mass(arm) > _NEAR_ENOUGH * mass + 0.5 for arm, mass in wanted.items()):
            sizes = {
                arm: Sizes(_divided(group.task, arm, float(mass))) for arm, mass in wanted.items()
            }
            if found := _at_sizes(group, sizes):
                return found
            wanted = {arm: min(1.25 * mass + 1, group.mass(arm)) for arm, mass in wanted.items()}
        return group

    return list(map(thinned, groups))


def _divided(task: Task, arm: int | None, mass: float) -> Floats:
    if arm is None or (allocation := task.allocations.get(arm)) is None:
        return np.array([mass])
    return allocation.quotas(allocation.scale_for(mass))


def at_ratio(groups: Sequence[Solved], ratio: int) -> list[Solved]:
    """Exactly `ratio` controls for each treated row, in every cell; or the largest that can be."""
    found = _try_ratio(groups, ratio)
    if not isinstance(found, str):
        return found
    design = groups[0].task.design
    if design.target.role == "control":  # all the controls are kept, so a higher ratio is easier
        raise OverlapError(
            f'ratio={ratio} cannot be had under estimand="atc": {found}. Try estimand="overlap", '
            "or leave ratio= out."
        )
    low, high = 0, ratio  # the one can be had, and the other cannot
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if isinstance(_try_ratio(groups, middle), str) else (middle, high)
    remedy = f"The largest ratio that can is {low}: pass ratio={low}, or leave it out"
    if not low:
        remedy = "No ratio can: leave it out, and the match keeps as many as can be balanced"
    if len(design.arms) == 2:
        remedy += '; or pass estimand="overlap", which drops treated rows too'
    raise OverlapError(f"ratio={ratio} cannot keep the promise of balance: {found}. {remedy}.")


def _try_ratio(groups: Sequence[Solved], ratio: int) -> list[Solved] | str:
    """The subsets, or what prevents them."""
    design = groups[0].task.design
    treated = design.treated if design.target.role != "target" else 1
    if len(design.arms) - design.has_target_arm > 2 and design.target.role != "treated":
        treated = None  # all the arms are equal
    each = [1 if arm == treated else ratio for arm in range(len(design.arms))]
    arms, sets = design.matched_arms, _sets(groups, each)
    for group, wanted in zip(groups, sets, strict=True):
        for arm in arms:
            if len(short := np.flatnonzero(wanted * each[arm] > group.available(arm))):
                return _shortage(group, arm, short, wanted * each[arm])

    def mass(arm: int) -> float:
        """The weight to keep for each unit of the target's, if kept rows stay as heavy as now."""
        total = sum(
            wanted.sum() * each[arm] * g.mass(arm) / g.count(arm) * g.population / g.target.sum()
            for g, wanted in zip(groups, sets, strict=True)
        )
        return float(total / sum(group.population for group in groups))

    masses, found = {arm: mass(arm) for arm in arms}, []
    for group, wanted in zip(groups, sets, strict=True):
        sizes: dict[int | None, Sizes] = {
            arm: Sizes(masses[arm] * group.target, wanted * each[arm]) for arm in arms
        }
        if (solved := _at_sizes(group, sizes)) is None:
            where = f" where {group.name}" * bool(group.name)
            whom = design.target.in_words(design.treatment, design.arms)
            return f"too few rows resemble {whom}{where}"
        found.append(solved)
    return found


def _sets(groups: Sequence[Solved], each: list[int]) -> list[Floats]:
    """For each group, the sets of one treated row and its controls that each cell must have."""
    design = groups[0].task.design
    if (whole := design.target.arm) is not None and not design.has_target_arm:
        sets: list[Floats] = [
            g.task.by_cell(g.task.rows.is_first, g.rows(whole)) / each[whole] for g in groups
        ]
        if any((counts % 1).any() for counts in sets):
            raise DataError(
                f'estimand="atc" keeps every control, and their number is no multiple of '
                f"ratio={each[whole]}{' in every stratum' * bool(design.exact)}. Try "
                'estimand="overlap".'
            )
        return sets
    arms = design.matched_arms
    rate = min(g.count(arm) / each[arm] / g.population for g in groups for arm in arms)

    def of(group: Solved) -> Floats:
        wanted = np.round(rate * group.population * group.target / group.target.sum())
        room = np.min([group.available(arm) // each[arm] for arm in arms], axis=0)
        return np.maximum(np.minimum(wanted, room), group.target > 0)

    return list(map(of, groups))


def _shortage(group: Solved, arm: int, cells: Indices, wanted: Floats) -> str:
    task, first = group.task, cells[0]
    places = [group.name] * bool(group.name)
    if task.strata is not None:
        stratum = task.strata.codes[task.rows.order[np.argmax(task.cells == first)]]
        places += task.strata.names(np.array([stratum]))
    what = "rows" if task.design.unit is None else "units"
    where = f" where {listing(places)}" * bool(places)
    others = f", and {len(cells) - 1:,} more strata are short too" * (len(cells) > 1)
    return (
        f"arm {task.design.arms[arm]!r} has {group.available(arm)[first]:,.0f} of the "
        f"{wanted[first]:,.0f} {what} needed{where}{others}"
    )
