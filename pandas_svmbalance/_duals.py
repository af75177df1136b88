"""What the SVM says of a finished subset: each row's score, and how large any subset could be."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ._matching import Subset
from ._setup import Setup
from ._study import Array


def size_bound(setup: Setup, subset: Subset) -> int | None:
    """The most rows that any subset within the tolerance could have, where that is known."""
    design, basis, solution = setup.design, setup.basis, subset.solutions[0]
    plain = len(design.arms) == 2 and not design.exact and design.sample_weight is None
    if (
        subset.penalty is not None
        or design.mode == "kernel"
        or not plain
        or design.estimand == "ate"
    ):
        return None
    if design.estimand == "overlap" and basis.gaps:
        return None
    # The dual bounds the relaxation at any point. Take it at the tolerance as asked, which the
    # last attempt may have tightened, and with as many values seen as the tolerance allows.
    problem, relaxation, terms = solution.part.problem, solution.relaxation, solution.part.terms
    limits, seen = setup.promise.limits, np.ones(len(setup.before.terms))
    gapped = basis.terms[list(basis.gaps)]
    seen[basis.terms] = setup.seen(None)
    seen[gapped] += limits[gapped] * setup.before.scale(design)[gapped + 1]
    asked = (limits * seen)[terms] * (0.5 if design.estimand == "overlap" else 1.0)
    widening = np.where(terms >= 0, asked - problem.goal.radius, 0.0) @ np.abs(relaxation.b)
    bound = np.maximum(relaxation.margins + widening, 0).sum(dtype=float)
    fixed = len(basis) - len(problem)
    most = math.floor(bound * (1 + 1e-6) + 1e-4)
    return fixed + (most - most % 2 if design.estimand == "overlap" else most)


def row_scores(setup: Setup, subset: Subset) -> tuple[Array, Array]:
    """Each row's SVM score and its share, in the order of all the usable rows.

    With two arms, a higher score is more like the treated.
    """
    basis, design = setup.basis, setup.design
    scores, shares = np.zeros(len(basis), dtype=np.float32), np.ones(len(basis), dtype=np.float32)
    for solution in subset.solutions:
        problem, rows = solution.part.problem, solution.part.rows
        scores[rows], shares[rows] = 1 - solution.shares.margins, solution.shares.share
        if design.target is not None:
            features: Any = problem.features
            b = solution.shares.b
            margins = replace(features, rows=basis.target).sweep(b, problem.goal.level(b), None)[0]
            scores[basis.target] -= margins / len(subset.solutions)
    if len(design.arms) == 2:
        side = basis.treatment if design.target is None else 1 - design.target
        scores *= 2 * side - 1
    population = setup.population
    places = population.rows.take(basis.order) if population.trimmed else basis.order
    ordered = np.repeat(np.array([[np.nan], [0]], dtype=np.float32), len(population.whole), axis=1)
    ordered[0, places], ordered[1, places] = scores, shares
    return ordered[0], ordered[1]
