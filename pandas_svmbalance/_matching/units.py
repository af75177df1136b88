"""Keep or drop whole units. Each is one row of the solver's problem:

    weight = sum(w),    z = sum(w z) / sum(w)       over the unit's rows

So balancing the units balances their rows, in every feature.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
from scipy.sparse import csr_array

from .._core.partitions import partition
from .._core.types import Floats, Indices, Numbers
from .._features.encoding import indicators
from .._solver.problem import Block, Problem, Rule
from .design_matrix import DesignMatrix, Subproblem


@dataclass(frozen=True)
class UnitFeatures:
    of_rows: DesignMatrix
    means: csr_array  # a row for each unit, which averages its rows

    def block(self, rows: Indices) -> Block:
        means = self.means[rows]
        members = np.sort(means.indices)
        means, sparse = means[:, members].tocsc(), []
        dense = np.zeros((len(rows), len(self.of_rows.source)), dtype=np.float32)
        for run in partition(len(members), dense.shape[1]):
            part, block = means[:, run].tocsr(), self.of_rows.block(members[run])
            present = np.flatnonzero(np.diff(part.indptr))
            dense[present] += part[present] @ block.dense
            sparse += [] if block.sparse is None else [part @ block.sparse]
        return Block(dense, sum(sparse[1:], sparse[0]) if sparse else None)

    def sweep(self, b: Floats, level: Numbers, rule: Rule | None) -> tuple[Floats, Floats]:
        margins = level + self.means @ self.of_rows.sweep(b, 0.0, None)[0]
        if rule is None:
            return margins, np.empty(0)
        mass = rule(margins, slice(None)) @ self.means
        return margins, self.of_rows.sweep(b, 0.0, lambda _, rows: mass[rows])[1]


def by_unit(subproblem: Subproblem, first: Indices, weights: Floats) -> Subproblem:
    """`first` has the first row of each row's unit. Both arrays cover all of the task's rows."""
    rows = subproblem.rows
    firsts, units = np.unique(first[rows] - rows.start, return_inverse=True)
    parts = weights[rows] / np.bincount(units, weights[rows])[units]
    means = indicators(units, len(firsts), parts).T.tocsr()
    problem = _of_units(subproblem.problem, means, firsts)
    return subproblem._replace(problem=problem, units=units, firsts=firsts)


def _of_units(problem: Problem, means: csr_array, firsts: Indices) -> Problem:
    features, moments = cast(DesignMatrix, problem.features), problem.moments
    is_barred = means @ (problem.weights == 0) > 0
    weights = ((means > 0) @ problem.weights.astype(float) * ~is_barred).astype(np.float32)
    if features.sparse is not None:
        levels = (means > 0) @ (features.sparse[:, -moments.disjoint :] != 0)
        if np.diff(levels.indptr).max() > 1:  # a unit may have several levels of a category
            moments = replace(moments, disjoint=0)
    if (quotas := problem.quotas) is not None:
        each = {name: getattr(quotas, name) for name in ("cells", "sides", "counts")}
        quotas = replace(quotas, **{name: x[firsts] for name, x in each.items() if x is not None})
    return replace(
        problem,
        features=UnitFeatures(features, means),
        moments=moments,
        weights=weights,
        leverage=(means @ problem.leverage).astype(np.float32),
        quotas=quotas,
        refit=problem.refit and partial(_refit, problem, means, firsts),
        rewards=None if problem.rewards is None else problem.rewards[firsts],
    )


def _refit(
    problem: Problem,
    means: csr_array,
    firsts: Indices,
    units: Indices,
    mass: Floats,
    penalty: float | None,
) -> Problem | None:
    assert problem.refit is not None
    rows = np.flatnonzero(spread := mass @ means[units])
    moved = problem.refit(rows, spread[rows], penalty)
    return moved and _of_units(moved, means, firsts)
