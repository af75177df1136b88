"""The problems for a treatment with arms."""

import numpy as np

from ._features import LINEAR_WEIGHT
from ._products import Layout
from ._setup import Demands, Part, Setup
from ._solver.problem import Problem, Quotas
from ._study import Array


def arm_part(setup: Setup, arm: int | None, demands: Demands) -> Part:
    """Bring one arm to the target population or, if `arm` is None, two arms to each other."""
    basis = setup.basis
    rows = slice(0, len(basis)) if arm is None else basis.arm(arm)
    sides = (2 * basis.treatment - 1).astype(np.float32) if arm is None else None
    # Two equal arms: a difference in means is twice the signed sum over all kept rows.
    half, centred = (0.5, 0.0) if arm is None else (1.0, 1.0)
    seen = setup.seen(demands.kept)
    layout = Layout(
        basis, None if sides is None else sides[None], basis.shift, _cuts(setup, demands)
    )

    if demands.penalised:
        used = np.flatnonzero(basis.weight)
        layout.dense(0, used, basis.scale[used] * basis.weight[used])
        for wide in basis.wide:
            gain = wide.scale * LINEAR_WEIGHT
            layout.levels(0, wide.codes, gain, centred * wide.share * gain, None)
    if demands.radius is not None:
        linear = np.arange(1, basis.linear)
        centre, radius = demands.box(basis.terms, seen * half)
        layout.dense(0, linear, basis.scale[linear], centre, radius, basis.terms)
        for wide in basis.wide:
            centre, radius = demands.box(wide.terms, half)
            centre = centre + centred * wide.share * wide.scale
            layout.levels(0, wide.codes, wide.scale, centre, radius, wide.terms)
    for at, ((row, _), limit) in enumerate(demands.cuts.items()):
        layout.dense(0, np.array([basis.width + at]), 2.0, 0.0, 2 * half * limit * seen[row])

    quotas, leverage = None, basis.leverage[rows]
    if setup.strata is not None:
        cells, count = setup.cells, len(setup.strata.usable)
        masses = np.bincount(cells[basis.target], basis.weights[basis.target], count)
        shares = masses / masses.sum()
        # The stratum that runs out of rows first caps the subset's size, however few are solved.
        demand = shares / np.maximum(np.bincount(cells[rows], basis.weights[rows], count), 1e-30)
        elastic = (np.arange(count) != demand.argmax()) | (arm is None)
        layout.levels(0, cells, np.ones(count), centred * shares, 0.0, elastic=elastic)
        quotas = Quotas(cells[rows], shares if sides is None else None, sides)
        groups = cells[rows] if sides is None else 2 * cells + basis.treatment
        leverage = setup.leverage(groups, rows)
    elif sides is not None:
        layout.dense(0, np.array([0]), 1.0, 0.0, 0.0)
        quotas = Quotas(np.zeros(len(basis), dtype=np.intp), None, sides)
        leverage = setup.leverage(basis.treatment, rows)

    features, goal, terms = layout.build(rows)
    seed = setup.design.random_state
    return Part(Problem(features, goal, setup.weights[rows], leverage, seed, quotas), rows, terms)


def _cuts(setup: Setup, demands: Demands) -> Array:
    """Indicators of being at or below each cut, centred on the target population."""
    basis = setup.basis
    cuts = np.zeros((len(demands.cuts), len(basis)), dtype=np.float32)
    for cut, (row, point) in zip(cuts, demands.cuts, strict=True):
        below, seen = basis.numbers[row] <= point, ~basis.gaps.get(row, np.False_)
        weights = (basis.weights * seen)[basis.target].astype(float)
        cut[:] = seen * (below - below[basis.target] @ weights / weights.sum())
    return cuts
