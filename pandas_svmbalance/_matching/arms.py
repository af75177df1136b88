"""The problems for a treatment with arms (Ratkovic, 2012).

z = f(x) - mean f in the target      for an arm that is brought to the target population
z = side * f(x), sum(side a) = 0     for two arms that are brought to each other
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from .._core.types import Floats, Indices
from .._features.blocks import Stored
from .._features.feature_map import FeatureMap
from .._features.rows import SortedRows
from .._solver.problem import Problem, Quotas
from .constraints import Constraints
from .design_matrix import DesignBuilder, Subproblem
from .task import Sizes, Task, leverage_within

_STRATUM_SMD = 0.048  # a little under half of the default tolerance, to allow for rounding
_FIXED_SIZE_GAIN = 2.0  # of the means: a size that is too large should cost other features first
_MASS_GAIN = 2.0  # of a cell's weight, where its count is what is fixed
_NEARLY = 1.15  # times one scale, up to which another is taken to give the same
_HEADROOM = 1.04  # of the strata's quotas over the size of a subset that does not fill them
_FILLED, _GROWTH = 0.99, 1.5  # quotas that a subset fills may be holding it back, and so grow


class _Refitted(NamedTuple):
    """The strata's quotas are refitted to the size of the subset."""

    scale: float
    before: Problem  # whose features stay as they were
    unfilled: dict[
        float | None, float
    ]  # for a penalty, a scale whose quotas it is known not to fill


def arm_subproblem(
    task: Task, arm: int | None, constraints: Constraints, refitted: _Refitted | None = None
) -> Subproblem:
    """Bring one arm to the target population or, if `arm` is None, two arms to each other."""
    (basis, leverage), treatment = task.features(arm), task.rows.treatment
    rows = task.rows.arm(arm)
    ratio = task.design.ratio or 1
    # Two arms: a difference in means is twice the signed sum over all kept rows.
    signs = np.array([-(1 + ratio) / ratio / 2, (1 + ratio) / 2], dtype=np.float32)
    sides = signs[treatment] if arm is None else None
    functions = (lambda rows: signs[rows.treatment][None]) if arm is None else None
    half, centred = (0.5, 0.0) if arm is None else (1.0, 1.0)
    seen = task.seen(constraints.kept)
    basis = _with_cuts(basis, constraints)
    builder = DesignBuilder(basis, functions, basis.shift)

    if constraints.penalised:
        used = np.setdiff1d(np.flatnonzero(basis.weight), task.stratified)
        factor = np.where((used < basis.linear) & (arm in task.sizes), _FIXED_SIZE_GAIN, 1.0)
        builder.dense(0, used, basis.scale[used] * basis.weight[used] * factor)
        for wide in basis.sparse:
            builder.levels(0, wide.codes, wide.gain, centred * wide.share * wide.gain, None)
    if constraints.radius is not None:
        linear = np.arange(1, basis.linear)
        centre, radius = constraints.box(task.terms, seen * half)
        builder.dense(0, linear, basis.scale[linear], centre, radius, task.terms)
        for wide in basis.sparse:
            if wide.terms is None:
                continue
            centre, radius = constraints.box(wide.terms, half)
            centre = centre + centred * wide.share * wide.scale
            builder.levels(0, wide.codes, wide.scale, centre, radius, wide.terms)
    first_cut = basis.width - len(constraints.cuts)
    for at, ((row, _), limit) in enumerate(constraints.cuts.items(), start=first_cut):
        builder.dense(0, np.array([at]), 2.0, 0.0, 2 * half * limit * seen[row])

    quotas, leverage, refit, sizes = None, leverage[rows], None, (0.0, 0.0)
    if arm in task.sizes:
        quotas = _ask_for(builder, task, task.sizes[arm], rows)
        leverage = leverage_within(task.cells[rows], leverage)
    elif arm is None and task.design.ratio and (ratio > 1 or task.is_weighted):
        quotas = _ask_for_ratio(builder, task, np.asarray(sides))
        leverage = leverage_within(2 * task.cells + treatment, leverage)
    elif arm is not None and task.strata is not None and task.design.is_weighting:
        shares, cells = task.allocations[arm].shares, task.cells  # no stratum can run out
        builder.levels(0, cells, np.ones(len(shares)), shares, 0.0)
        quotas, leverage = Quotas(cells[rows], shares), leverage_within(cells[rows], leverage)
    elif arm is not None and task.strata is not None:
        allocation, cells = task.allocations[arm], task.cells
        scale = refitted.scale if refitted else allocation.largest
        wanted = allocation.quotas(scale)
        shares, sizes = wanted / wanted.sum(), allocation.sizes(_STRATUM_SMD)
        # The strata that run out of rows first cap the subset's size, however few are solved.
        demand = shares / np.maximum(allocation.available, 1e-30)
        elastic = np.arange(len(shares)) != demand.argmax()
        builder.levels(0, cells, np.ones(len(shares)), shares, 0.0, elastic=elastic)
        full, lean = allocation.is_thin(scale), allocation.lean
        quotas = Quotas(cells[rows], shares, None, full, allocation.shares, lean)
        leverage = leverage_within(cells[rows], leverage)
        refit = partial(_refit, task, arm, constraints)
    elif task.strata is not None:
        builder.levels(0, task.cells, np.ones(len(task.strata.usable)), 0.0, 0.0)
        quotas = Quotas(task.cells, None, sides)
        leverage = leverage_within(2 * task.cells + treatment, leverage)
    elif sides is not None:
        builder.dense(0, np.array([0]), 1.0, 0.0, 0.0)
        quotas = Quotas(np.zeros(len(treatment), dtype=np.intp), None, sides)
        leverage = leverage_within(treatment, leverage)

    features, moments, terms = builder.build(rows)
    problem = task.problem(features, moments, leverage, constraints.penalised)
    if refitted is not None:
        problem = replace(problem, features=refitted.before.features, held=refitted.before.held)
    again = refit and partial(refit, refitted or _Refitted(scale, problem, {}))
    problem = replace(problem, quotas=quotas, refit=again, sizes=sizes)
    return Subproblem(problem, features, rows, terms)


def _ask_for(builder: DesignBuilder, task: Task, sizes: Sizes, rows: slice) -> Quotas:
    """Fix an arm's weight in each cell, or else its count of rows."""
    cells, ones = task.cells, np.ones(len(sizes.masses))
    if sizes.counts is None:
        builder.levels(0, cells, ones, 0.0, 0.0, total=sizes.masses)
        return Quotas(
            cells[rows], sizes.masses / sizes.masses.sum(), size=float(sizes.masses.sum())
        )
    if task.is_weighted:  # a count alone would be filled with the heaviest rows
        builder.levels(0, cells, _MASS_GAIN * ones, 0.0, None, total=_MASS_GAIN * sizes.masses)
    builder.levels(0, cells, ones, 0.0, 0.0, each=1 / task.rows.unit_weights, total=sizes.counts)
    size, each = float(sizes.counts.sum()), np.ones(len(cells[rows]))
    return Quotas(cells[rows], sizes.counts / size, counts=each, size=size)


def _ask_for_ratio(builder: DesignBuilder, task: Task, sides: Floats) -> Quotas:
    """Two arms that are brought to each other, with `ratio` controls for each treated row."""
    cells, ones = task.cells, np.ones(task.cells.max() + 1)
    if task.is_weighted:
        builder.levels(0, cells, _MASS_GAIN * ones, 0.0, None)
    builder.levels(0, cells, ones, 0.0, 0.0, each=1 / task.rows.unit_weights)
    return Quotas(cells, None, sides, counts=np.where(sides > 0, 1, 1 / (task.design.ratio or 1)))


def _refit(
    task: Task,
    arm: int,
    constraints: Constraints,
    last: _Refitted,
    rows: Indices,
    mass: Floats,
    penalty: float | None,
) -> Problem | None:
    """The problem with the quotas that suit a subset of this weight, if they are other ones."""
    allocation = task.allocations[arm]
    old = allocation.quotas(last.scale)
    filled = mass.sum() / old.sum()
    if 1 / _HEADROOM**2 < filled < _FILLED:
        return None
    scale = allocation.scale_for(float(mass.sum()) * (_GROWTH if filled >= _FILLED else _HEADROOM))
    if filled >= _FILLED and _NEARLY * scale >= last.unfilled.get(penalty, np.inf):
        return None  # or the refits would swing between two solutions
    new, unfilled = (
        allocation.quotas(scale),
        {penalty: last.scale} if filled < _FILLED else last.unfilled,
    )
    same = np.array_equal(new == allocation.available, old == allocation.available)
    if same and np.abs(new / new.sum() - old / old.sum()).sum() < 0.002:
        return None
    return arm_subproblem(task, arm, constraints, _Refitted(scale, last.before, unfilled)).problem


def _with_cuts(basis: FeatureMap, constraints: Constraints) -> FeatureMap:
    """Add indicators of being at or below each cut, centred on the target population."""
    if not (cuts := list(constraints.cuts)):
        return basis
    sample, target = basis.rows, basis.rows.target_rows
    centres = [
        np.average(
            sample.numbers[row][target] <= point,
            weights=(sample.weights * sample.seen(row))[target],
        )
        for row, point in cuts
    ]

    def centred(rows: SortedRows) -> Floats:
        each = zip(cuts, centres, strict=True)
        found = [
            rows.seen(row) * ((rows.numbers[row] <= point) - mean) for (row, point), mean in each
        ]
        return np.array(found, dtype=np.float32)

    zeros = np.zeros(len(cuts))
    return basis.with_block(Stored("cuts", centred, len(cuts)), shift=zeros, weight=zeros)
