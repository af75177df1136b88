"""What the SVM says of a finished subset: each row's score, and how large any subset could be.

score = 1 - margin,    bound = sum(max(margin, 0))     (weak duality, at any `b`)
"""

import math
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from .._core.partitions import local
from .._core.threads import parallel_map
from .._core.types import Floats
from .._features.rows import SortedRows
from .._features.terms import MISSING
from .design_matrix import DesignMatrix
from .matcher import Subset
from .solution import Solution
from .task import Task


def size_bound(task: Task, subset: Subset) -> int | None:
    """The most rows that any subset within the tolerance could have, where that is known."""
    design, target, solution = task.design, task.design.target, subset.solutions[0]
    plain = len(design.arms) == 2 and not design.exact and design.sample_weight is None
    plain &= design.unit is None and design.ratio in (None, 1)
    is_largest = subset.penalty is None and design.mode == "linear" and not design.is_weighting
    if not (plain and is_largest) or target.may_drift or (task.rows.gaps and not target.is_fixed):
        return None
    if solution.all_margins and any(term.level == MISSING for term in task.before.terms):
        return None  # a sample does not tell exactly how many values are seen
    sides = 1 if target.is_fixed else 2  # two arms that are brought to each other are equal in size
    # The dual bounds the relaxation at any point. Take it at the tolerance as asked, which the
    # last attempt may have tightened, and with as many values seen as the tolerance allows.
    problem, terms = solution.subproblem.problem, solution.subproblem.terms
    relaxation = solution.relaxation
    limits, seen = task.criteria.limits, np.ones(len(task.before.terms))
    gapped = task.terms[list(task.rows.gaps)]
    seen[task.terms] = task.seen(None)
    seen[gapped] += limits[gapped] * task.criteria.scale[gapped + 1]
    asked = (limits * seen)[terms] / sides
    widening = np.where(terms >= 0, asked - problem.moments.radius, 0.0) @ np.abs(relaxation.b)
    margins = solution.all_margins or local([relaxation.margins])
    (bound,) = margins.sum(lambda own: [np.maximum(own + widening, 0).sum(dtype=float)])
    fixed = task.rows.target_size if target.is_fixed else 0
    most = math.floor(bound * (1 + 1e-6) + 1e-4)
    return fixed + most - most % sides


class Fitted(NamedTuple):
    """One subproblem's solution, as far as its rows' scores need it."""

    features: DesignMatrix
    b: Floats
    level: float
    margins: Floats  # of the rows in the features' own run
    share: Floats

    @classmethod
    def of(cls, solution: Solution) -> Fitted:
        problem, units = solution.subproblem.problem, solution.subproblem.units
        shares = solution.shares
        features = cast(DesignMatrix, getattr(problem.features, "of_rows", problem.features))
        level = problem.moments.level(shares.b)
        return cls(features, shares.b, level, shares.margins[units], shares.share[units])


def row_scores(rows: SortedRows, each: list[Fitted]) -> list[Floats]:
    """Each row's SVM score and then its share, in the order of the rows' study.

    With two arms, a higher score is more like the treated.
    """
    design, whole = rows.study.design, rows.study.design.target.arm
    scores, shares = np.zeros(len(rows), dtype=np.float32), np.ones(len(rows), dtype=np.float32)
    for features, b, level, margins, share in each:
        scores[features.rows], shares[features.rows] = 1 - margins, share
        if whole is not None:
            margins = replace(features, rows=rows.target).sweep(b, level, None)[0]
            scores[rows.target] -= margins / len(each)
    if len(design.arms) == 2:
        side = rows.treatment if whole is None else 1 - whole
        scores *= 2 * side - 1
    return list(parallel_map(rows.unsorted, (scores, shares), 2 * len(rows)))
