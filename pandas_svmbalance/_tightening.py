"""Turn what a subset still breaks into tighter constraints."""

from dataclasses import replace

import numpy as np

from ._balance import Balance
from ._ks import cumulative
from ._setup import Demands, Setup
from ._study import Array


def tightened(setup: Setup, demands: Demands, keep: Array, after: Balance, attempt: int) -> Demands:
    """The demands for the next attempt, given the rows that the last one kept."""
    basis = setup.basis
    assert demands.radius is not None
    radius, cuts = demands.radius.copy(), dict(demands.cuts)
    numbers = {term: row for row, term in enumerate(basis.terms[: len(basis.numbers)].tolist())}
    # The first miss came from a problem without these constraints, so it is no fault of theirs.
    constrained = attempt > 0
    if setup.design.is_dose and setup.design.estimand == "ate" and demands.kept is None:
        constrained = False  # nor is one from before the dose was scaled on the rows kept
    for term, statistic, value, limit in setup.promise.breaches(after):
        if statistic == "KS" and term in numbers and basis.is_smooth[numbers[term]]:
            for point in _widest_gaps(setup, numbers[term], keep, limit):
                cuts[numbers[term], point] = limit * (0.99 - 0.02 * attempt)
        elif statistic == "KS":
            gap = np.ptp(after.mean[term]) / setup.before.scale(setup.design)[term]
            radius[term] = min(radius[term], 0.99 * gap * limit / value)
        elif constrained:
            radius[term] *= limit / value * (0.995 - 0.03 * attempt)
    if setup.design.is_dose and constrained:
        # The kept rows' spread shifts a little from one attempt to the next.
        radius *= 0.99
    return replace(demands, radius=radius, cuts=cuts, kept=keep)


def _widest_gaps(setup: Setup, row: int, keep: Array, limit: float) -> list[float]:
    """Points spread over the stretch where the arms' distributions are too far apart."""
    basis = setup.basis
    keep = keep & ~basis.gaps.get(row, np.False_)
    members = [keep & (basis.treatment == arm) for arm in range(len(setup.design.arms))]
    members = [member for member in members if member.any()]
    values = [basis.numbers[row][member] for member in members]
    points = np.unique(np.concatenate(values))
    curves = cumulative(values, [basis.weights[m].astype(float) for m in members], points)
    gaps = np.ptp(curves / curves[:, -1:], axis=0)
    wide = points[gaps >= min(0.8 * limit, gaps.max())]
    return [float(points[gaps.argmax()]), *wide[:: len(wide) // 4 + 1].tolist()]
