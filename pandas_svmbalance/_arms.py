"""The problems for a treatment with arms."""

from functools import partial

import numpy as np

from ._features import LINEAR_WEIGHT
from ._products import Layout
from ._setup import Demands, Part, Setup
from ._solver.problem import Problem, Quotas
from ._study import Array

_STRATUM_SMD = 0.048  # a little under half of the default tolerance, to allow for rounding
_HEADROOM = 1.04  # of the strata's quotas over the size of a subset that does not fill them


def arm_part(setup: Setup, arm: int | None, demands: Demands, scale: float | None = None) -> Part:
    """Bring one arm to the target population or, if `arm` is None, two arms to each other.

    `scale` is that of the strata's quotas, which are refitted to the size of the subset.
    """
    basis = setup.features(arm)
    rows = slice(0, len(basis)) if arm is None else basis.arm(arm)
    sides = (2 * basis.treatment - 1).astype(np.float32) if arm is None else None
    # Two equal arms: a difference in means is twice the signed sum over all kept rows.
    half, centred = (0.5, 0.0) if arm is None else (1.0, 1.0)
    seen = setup.seen(demands.kept)
    layout = Layout(
        basis, None if sides is None else sides[None], basis.shift, _cuts(setup, demands)
    )

    if demands.penalised:
        used = np.setdiff1d(np.flatnonzero(basis.weight), setup.stratified)
        layout.dense(0, used, basis.scale[used] * basis.weight[used])
        for wide in basis.wide:
            gain = wide.scale * LINEAR_WEIGHT
            layout.levels(0, wide.codes, gain, centred * wide.share * gain, None)
    if demands.radius is not None:
        linear = np.arange(1, basis.linear)
        centre, radius = demands.box(basis.terms, seen * half)
        layout.dense(0, linear, basis.scale[linear], centre, radius, basis.terms)
        for wide in basis.wide:
            if wide.terms is None:
                continue
            centre, radius = demands.box(wide.terms, half)
            centre = centre + centred * wide.share * wide.scale
            layout.levels(0, wide.codes, wide.scale, centre, radius, wide.terms)
    for at, ((row, _), limit) in enumerate(demands.cuts.items()):
        layout.dense(0, np.array([basis.width + at]), 2.0, 0.0, 2 * half * limit * seen[row])

    quotas, leverage, refit, sizes = None, basis.leverage[rows], None, (0.0, 0.0)
    if arm is not None and setup.strata is not None:
        allocation, cells = setup.allocations[arm], setup.cells
        scale = scale or allocation.largest
        wanted = allocation.quotas(scale)
        shares, sizes = wanted / wanted.sum(), allocation.sizes(_STRATUM_SMD)
        # The strata that run out of rows first cap the subset's size, however few are solved.
        demand = shares / np.maximum(allocation.available, 1e-30)
        elastic = np.arange(len(shares)) != demand.argmax()
        layout.levels(0, cells, np.ones(len(shares)), shares, 0.0, elastic=elastic)
        quotas = Quotas(
            cells[rows],
            shares,
            full=allocation.is_thin(scale),
            wanted=allocation.shares,
            lean=allocation.lean,
        )
        leverage = setup.leverage(cells[rows], rows)
        refit = partial(_refit, setup, arm, demands, scale)
    elif setup.strata is not None:
        layout.levels(0, setup.cells, np.ones(len(setup.strata.usable)), 0.0, 0.0)
        quotas = Quotas(setup.cells, None, sides)
        leverage = setup.leverage(2 * setup.cells + basis.treatment, rows)
    elif sides is not None:
        layout.dense(0, np.array([0]), 1.0, 0.0, 0.0)
        quotas = Quotas(np.zeros(len(basis), dtype=np.intp), None, sides)
        leverage = setup.leverage(basis.treatment, rows)

    features, goal, terms = layout.build(rows)
    problem = Problem(
        features,
        goal,
        setup.weights[rows],
        leverage,
        setup.design.random_state,
        quotas,
        refit,
        smoothing=setup.smoothing * demands.penalised,
        sizes=sizes,
    )
    return Part(problem, rows, terms)


def _refit(
    setup: Setup, arm: int, demands: Demands, scale: float, rows: Array, mass: Array
) -> Problem | None:
    """The problem with the quotas that suit a subset of this weight, if they are other ones."""
    allocation = setup.allocations[arm]
    old = allocation.quotas(scale)
    filled = mass.sum() / old.sum()
    if 1 / _HEADROOM**2 < filled < 0.99:
        return None
    scale = allocation.scale_for(mass.sum() * (1.5 if filled >= 0.99 else _HEADROOM))
    new = allocation.quotas(scale)
    same = np.array_equal(new == allocation.available, old == allocation.available)
    if same and np.abs(new / new.sum() - old / old.sum()).sum() < 0.002:
        return None
    return arm_part(setup, arm, demands, scale).problem


def _cuts(setup: Setup, demands: Demands) -> Array:
    """Indicators of being at or below each cut, centred on the target population."""
    basis = setup.basis
    cuts = np.zeros((len(demands.cuts), len(basis)), dtype=np.float32)
    for cut, (row, point) in zip(cuts, demands.cuts, strict=True):
        below, seen = basis.numbers[row] <= point, ~basis.gaps.get(row, np.False_)
        weights = (basis.weights * seen)[basis.target].astype(float)
        cut[:] = seen * (below - below[basis.target] @ weights / weights.sum())
    return cuts
