"""A greedy search for the few steps, hinges and interactions that explain an outcome."""

from collections.abc import Callable

import numpy as np

from .._study import Array
from .ridge import Problem
from .terms import Shapes, Term, evaluate, term

_MOST_KNOTS, _ROWS_PER_KNOT = 20, 20
_ROUNDS, _PARENTS, _SHORT_LIST, _MOST_ADDED = 8, 40, 100, 20
_PENALTY = 1.0  # on each term that is found: as much as one row

# The squared t statistic that a term needs. Products have more rivals, and so more luck.
_ENTER, _STAY, _SCREEN = 11.0, 7.7, 4.4
_PRODUCT, _WITH_TREATMENT = 1.4, 1.5


def candidate_shapes(z: Array, chosen: Array) -> tuple[Array, Array, Array]:
    """For each chosen variable: itself with its outliers pulled in, then steps and hinges."""
    rows = z.shape[1]
    knots = int(np.clip(rows // _ROWS_PER_KNOT, 3, _MOST_KNOTS))
    places = (np.arange(1, knots + 1) * rows) // (knots + 1)
    tail = max(rows // 50, 4)
    places = np.unique(np.clip([tail, *places, rows - 1 - tail], 0, rows - 1))
    shapes: list[tuple[int, float, float]] = []
    for variable, values in zip(chosen, np.sort(z[chosen], axis=1), strict=True):
        least, most = values[0], values[-1]
        cuts = np.unique(values[places])
        cuts = cuts[cuts < most]
        above = values[np.searchsorted(values, cuts, side="right")]
        if not len(cuts) or (cuts[0] == least and above[0] == most):
            shapes.append((variable, least, most))
            continue
        low, high = values[rows // 200], values[-1 - rows // 200]
        shapes.append((variable, low, high) if low < high else (variable, least, most))
        shapes += [(variable, a, b) for a, b in zip(cuts, above, strict=True)]
        inner = cuts[cuts > least]
        shapes += [(variable, cut, most) for cut in inner[1::3]]
        shapes += [(variable, least, cut) for cut in inner[2::3]]
    variable, low, high = np.array(shapes).reshape(-1, 3).T
    return variable, low, high


def search(
    shapes: Shapes,
    values: Array,
    exposure: Array,
    modifiers: list[int],
    base: Array,
    penalty: Array,
    y: Array,
    lines: list[int],
    within: Callable[[Array], Array],
) -> list[Term]:
    """Add terms to the ridge fit of `y` on `base` while they are clearly needed.

    Each round screens every product of a term in the model with a shape by two matrix products,
    adds the best of a short list one by one, and drops terms that are no longer needed.
    """
    rows, fixed = len(y), len(base)
    squares = values * values
    starts = np.flatnonzero(np.diff(shapes.variable[1:], prepend=-1)) + 1
    run = np.searchsorted(starts, np.arange(len(values)), side="right") - 1
    single = exposure.astype(np.float32)

    found: list[Term] = []
    design, gram, total = base, base @ base.T, float(y @ y)
    overlap = base.astype(np.float32) @ values.T
    norms: dict[Term, Array] = {}
    for remaining in range(_ROUNDS, -1, -1):
        fit = Problem(gram, design @ y, total, rows).solve(penalty)
        keep = _needed(fit.inverse, fit.coefficients, fit.variance, fixed)
        if not keep.all():
            found = [t for t, kept in zip(found, keep[fixed:], strict=True) if kept]
            design, gram, overlap = design[keep], gram[keep][:, keep], overlap[keep]
            penalty = penalty[keep]
            fit = Problem(gram, design @ y, total, rows).solve(penalty)
        room = min(_MOST_ADDED, rows // 8 - len(found))
        if not remaining or room <= 0 or fit.variance < 1e-9 * total / rows:
            break
        residual = y - fit.coefficients @ design

        strength = fit.coefficients[fixed:] ** 2 / fit.inverse.diagonal()[fixed:]
        parents = _parents([found[i] for i in np.argsort(-strength)], modifiers, lines)
        parent_values = evaluate(parents, values, single)
        if new := [i for i, parent in enumerate(parents) if parent not in norms]:
            sums = parent_values[new] ** 2 @ squares.T
            norms.update(zip([parents[i] for i in new], sums, strict=True))
        norm = np.array([norms[parent] for parent in parents])
        # A shape on its own may be nearly in the model already, like a step one knot away.
        norm[0] -= np.einsum("ij,ij->j", fit.inverse @ overlap, overlap)
        parent_values *= within(residual).astype(np.float32)
        score = (parent_values @ values.T) ** 2 / np.maximum(norm, 1e-3 * rows)
        score[:, 0] = 0
        best = np.maximum.reduceat(score, starts, axis=1)
        i, j = np.nonzero((score == best[:, run]) & (score > _SCREEN * fit.variance))
        top = np.argsort(-score[i, j], kind="stable")[:_SHORT_LIST]
        offers = (term(*parents[a], b) for a, b in zip(i[top], j[top].tolist(), strict=True))
        short = [t for t in dict.fromkeys(offers) if t not in found]
        if not short:
            break

        trial = within(evaluate(short, values, single).astype(float))
        cross, own = trial @ design.T, trial @ trial.T
        left = own - cross @ fit.inverse @ cross.T + _PENALTY * np.eye(len(short))
        treated, _, product, _ = np.array(short).T > 0
        bar = _ENTER * _PRODUCT**product * _WITH_TREATMENT**treated
        bar *= np.maximum(_noise_ratio(trial, residual) / 2, 1)
        picks = _forward(left, trial @ residual, bar, fit.variance, rows - fit.freedom.sum(), room)
        if not picks:
            break
        found += [short[k] for k in picks]
        gram = np.block([[gram, cross[picks].T], [cross[picks], own[picks][:, picks]]])
        design = np.vstack([design, trial[picks]])
        overlap = np.vstack([overlap, trial[picks].astype(np.float32) @ values.T])
        penalty = np.append(penalty, np.full(len(picks), _PENALTY))
    return found


def _noise_ratio(terms: Array, residual: Array) -> Array:
    """How much noisier than the rest are the rows that each term rests on, left out one by one.

    A term that only fits a few outlying outcomes would hide their noise from the interval.
    """
    terms, residual = terms.astype(np.float32), residual.astype(np.float32)
    share = terms * terms
    norm = share.sum(axis=1, keepdims=True) + 1e-30
    share /= norm
    terms *= (terms @ residual)[:, None] / norm
    terms -= residual
    noise = np.einsum("ij,ij->i", terms, terms) / len(residual) + 1e-30
    terms /= 1.001 - share
    return np.einsum("ij,ij,ij->i", share, terms, terms) / noise


def _parents(found: list[Term], modifiers: list[int], lines: list[int]) -> list[Term]:
    """The terms that a shape may multiply, most promising first."""
    parents = [term(0), *(term(row) for row in modifiers)]
    for exposure, *shapes in found:
        if not shapes[0]:
            parents.append(term(exposure, *shapes))
        parents += [term(row, shape) for shape in shapes if shape for row in (0, exposure)]
    simple = [term(0, line) for line in lines]
    simple += [term(modifiers[0], line) for line in lines[:4]]
    return list(dict.fromkeys([*list(dict.fromkeys(parents))[:_PARENTS], *simple]))


def _forward(
    gram: Array, moment: Array, bar: Array, variance: float, spare: float, most: int
) -> list[int]:
    """Forward selection among terms whose Gram matrix has the model taken out."""
    picks: list[int] = []
    left, norm = variance * spare, gram.diagonal().copy()
    floor, taken = 1e-7 * norm + 1e-9, np.zeros((most, len(gram)))
    while len(picks) < most and spare > 2:
        gain = np.where(norm > floor, moment**2 / np.maximum(norm, floor), 0)
        best = int(np.argmax(gain / bar))
        left, spare = max(left - gain[best], 0), spare - 1
        if gain[best] <= bar[best] * left / spare * (1 + bar[best] / spare):
            break
        row = (gram[best] - taken[:, best] @ taken) / np.sqrt(norm[best])
        moment = moment - row * moment[best] / np.sqrt(norm[best])
        norm -= row**2
        taken[len(picks)] = row
        picks.append(best)
    return picks


def _needed(inverse: Array, coefficients: Array, variance: float, fixed: int) -> Array:
    """Backward elimination among the terms after the first `fixed`."""
    keep = np.ones(len(coefficients), dtype=bool)
    inverse, coefficients = inverse[fixed:, fixed:].copy(), coefficients[fixed:].copy()
    while keep[fixed:].any():
        loss = coefficients**2 / np.maximum(inverse.diagonal(), 1e-300)
        worst = int(np.argmin(np.where(keep[fixed:], loss, np.inf)))
        if loss[worst] > _STAY * variance:
            break
        column = inverse[worst] / inverse[worst, worst]
        coefficients -= column * coefficients[worst]
        inverse -= np.outer(column, inverse[worst])
        keep[fixed + worst] = False
    return keep
