"""A greedy search for the few steps, hinges and interactions that explain an outcome.

A term enters if `moment^2 / norm > bar * variance`, which is its squared t statistic against a bar.
This is forward selection with backward elimination, as in Friedman's (1991) MARS.
"""

from collections.abc import Callable
from itertools import compress

import numpy as np

from .._core.ridge import NormalEquations, Ridge
from .._core.types import Floats, Indices, Mask
from .terms import ModelTerm, term, term_values

MOST_KNOTS, _ROWS_PER_KNOT = 40, 20  # a step on fewer rows would fit their noise
# These bound the time; the bars set the size.
_ROUNDS, _LONG_LIST, _SHORT_LIST, _MOST_ADDED = 12, 300, 80, 20
_PARENTS, _SEARCHED = 40, 16  # terms of the model, and lines, that a shape may multiply
_PENALTY = 1.0  # on each term that is found: as much as one row

# The squared t statistic that a term needs. Products have more rivals, and so more luck.
# Lines have fewer, and where rows are few they are a safer guess than a step that fits as well.
ENTER, STAY = 12.0, 7.7
_PRODUCT, _STRAIGHT = 1.2, 0.65
# The bar rises with the noise of a term's rows, from this many times that of the rest. The rise
# has a limit, since a real spike looks like noise and, left out, would hide every weaker term.
_NOISY, _MOST_RISE = 1.3, 8.0
# The share of that which gets a term onto the long list. It is low because screening
# underrates a product that resembles a term in the model.
_SCREEN = 0.1


def candidate_shapes(z: Floats, chosen: Indices) -> tuple[Floats, Floats, Floats]:
    """For each chosen variable: itself with its outliers pulled in, then steps and hinges."""
    rows = z.shape[1]
    knots = int(np.clip(rows // _ROWS_PER_KNOT, 3, MOST_KNOTS))
    places = (np.arange(1, knots + 1) * rows) // (knots + 1)
    tail = max(rows // 200, 4)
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
        low, high = (low, high) if low < high else (least, most)
        # The margin lets a trend go on a little, for rows whose outcome was not seen.
        low, high = low - (high - low) / 4, high + (high - low) / 4
        shapes.append((variable, low, high))
        shapes += [(variable, a, b) for a, b in zip(cuts, above, strict=True)]
        inner = cuts[cuts > least]
        shapes += [(variable, cut, max(most, high)) for cut in inner[1::3]]
        shapes += [(variable, min(least, low), cut) for cut in inner[2::3]]
    variable, low, high = np.array(shapes).reshape(-1, 3).T
    return variable, low, high


def omitted_share(found: list[ModelTerm], rows: float) -> float:
    """The share of the noise that may be signal: as many terms again, each just under the bar."""
    return min(ENTER * len(found) / rows, 1.0)


class TermSearch:
    """Adds terms to a ridge fit while they are clearly needed.

    Each round screens every product of a term in the model with a shape by two matrix products,
    scores the best of those and the terms' own neighbours exactly, adds the best of a short list
    one by one, and drops terms that are no longer needed. `lines` are the first shapes of the
    variables to search, and their other shapes follow each.
    """

    def __init__(
        self,
        values: Floats,
        lines: Indices,
        exposure: Floats,
        modifiers: list[int],
        within: Callable[[Floats], Floats],
    ) -> None:
        self.values, self.lines, self.modifiers, self.within = values, lines, modifiers, within
        self.exposure = exposure.astype(np.float32)
        self.shapes = values[lines[0] :]
        self.squares = self.shapes * self.shapes
        self.straight = np.isin(np.arange(len(values)), [0, *lines])
        self.norms: dict[ModelTerm, Floats] = {}

    def run(self, design: Floats, penalty: Floats, y: Floats, rows: float) -> list[ModelTerm]:
        """The terms to add to `design`, for outcomes that are worth so many independent `rows`."""
        fixed, total = len(design), float(y @ y)
        found: list[ModelTerm] = []
        worthwhile = np.inf  # the noise that a round must get below for another to follow
        gram, overlap = design @ design.T, design.astype(np.float32) @ self.shapes.T
        for remaining in range(_ROUNDS, -1, -1):
            fit = NormalEquations(gram, design @ y, total, rows).solve(penalty)
            keep = _needed(fit.inverse, fit.coefficients, fit.variance, fixed)
            if not keep.all():
                found = list(compress(found, keep[fixed:]))
                design, gram, overlap = design[keep], gram[keep][:, keep], overlap[keep]
                penalty = penalty[keep]
                fit = NormalEquations(gram, design @ y, total, rows).solve(penalty)
            room = min(_MOST_ADDED, int(rows // 8) - len(found))
            if not remaining or room <= 0 or not 1e-9 * total / rows < fit.variance < worthwhile:
                break
            worthwhile = 0.99 * fit.variance
            residual = y - fit.coefficients @ design
            offers = self._screened(found, fit, overlap, residual) + self._neighbours(found)
            if not (offers := [offer for offer in dict.fromkeys(offers) if offer not in found]):
                break
            short, trial, bar = self._short_list(offers, design, fit, residual)
            cross, own = trial @ design.T, trial @ trial.T
            left = own - cross @ fit.inverse @ cross.T + _PENALTY * np.eye(len(short))
            spare = rows - float(fit.freedom.sum())
            if not (picks := _forward(left, trial @ residual, bar, fit.variance, spare, room)):
                break
            found += [short[pick] for pick in picks]
            gram = np.block([[gram, cross[picks].T], [cross[picks], own[picks][:, picks]]])
            design = np.vstack([design, trial[picks]])
            overlap = np.vstack([overlap, trial[picks].astype(np.float32) @ self.shapes.T])
            penalty = np.append(penalty, np.full(len(picks), _PENALTY))
        return found

    def _short_list(
        self, offers: list[ModelTerm], design: Floats, fit: Ridge, residual: Floats
    ) -> tuple[list[ModelTerm], Floats, Floats]:
        """The offers that would add most to the model, with their values and their bars."""
        table, design = np.array(offers), design.astype(np.float32)
        trial = self.within(term_values(offers, self.values, self.exposure))
        trial = trial.astype(np.float32, copy=False)
        known, norm = trial @ design.T @ fit.root.T, np.einsum("ij,ij->i", trial, trial)
        left = np.maximum(norm - (known**2).sum(axis=1), 1e-4 * norm) + _PENALTY
        bar = _bars(table) * _STRAIGHT ** self.straight[table[:, 1:]].all(axis=1)
        gain = (trial @ residual.astype(np.float32)) ** 2 / left
        top = np.argsort(-gain / bar, kind="stable")[:_SHORT_LIST]
        new = trial[top] - (known[top] @ fit.root).astype(np.float32) @ design
        bar = bar[top] * np.clip(_noise_ratio(new, residual) / _NOISY, 1, _MOST_RISE)
        return [offers[at] for at in top], trial[top].astype(float), bar

    def _neighbours(self, found: list[ModelTerm]) -> list[ModelTerm]:
        """Each term with another treatment function, or one shape dropped, straight or moved.

        They are so like the terms themselves that screening would miss them.
        """
        ends, offers = {*self.lines.tolist(), len(self.values)}, []
        for exposure, *shapes in found:
            offers += [term(row, *shapes) for row in (0, *self.modifiers)]
            for at, shape in enumerate(shapes):
                rest = shapes[:at] + shapes[at + 1 :]
                others = [0] if shape and any(rest) else []
                if shape and shape not in ends:
                    others.append(int(self.lines[np.searchsorted(self.lines, shape) - 1]))
                    others += [each for each in (shape - 1, shape + 1) if each not in ends]
                offers += [term(exposure, *rest, other) for other in others]
        return offers

    def _screened(
        self, found: list[ModelTerm], fit: Ridge, overlap: Floats, residual: Floats
    ) -> list[ModelTerm]:
        """The most promising products, with at most one for each parent and variable."""
        strength = (fit.coefficients**2 / fit.diagonal)[len(overlap) - len(found) :]
        ranked = [found[at] for at in np.argsort(-strength)]
        parents = _parents(ranked, self.modifiers, self.lines[:_SEARCHED].tolist())
        values = term_values(parents, self.values, self.exposure)
        if new := [at for at, parent in enumerate(parents) if parent not in self.norms]:
            sums = values[new] ** 2 @ self.squares.T
            self.norms.update(zip([parents[at] for at in new], sums, strict=True))
        norm = np.array([self.norms[parent] for parent in parents])
        # A shape on its own may be nearly in the model already, like a step one knot away.
        norm[0] -= np.square(fit.root @ overlap).sum(axis=0)
        values *= self.within(residual).astype(np.float32)
        score = (values @ self.shapes.T) ** 2 / np.maximum(norm, 1e-3 * len(residual))
        bars = _bars(np.array([term(*parent, 1) for parent in parents]))
        score = score / (fit.variance * bars[:, None])

        starts = self.lines - self.lines[0]
        score[:, starts] /= _STRAIGHT
        best = np.maximum.reduceat(score, starts, axis=1)
        best = best.repeat(np.diff(starts, append=len(self.shapes)), axis=1)
        i, j = np.nonzero((score == best) & (score > _SCREEN))
        top = np.argsort(-score[i, j], kind="stable")[:_LONG_LIST]
        pairs = zip(i[top], (j[top] + self.lines[0]).tolist(), strict=True)
        return [term(*parents[parent], shape) for parent, shape in pairs]


def _bars(terms: Indices) -> Floats:
    return ENTER * _PRODUCT ** (terms[:, [0, -2]] > 0).sum(axis=1)


def _noise_ratio(terms: Floats, residual: Floats) -> Floats:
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


def _parents(found: list[ModelTerm], modifiers: list[int], lines: list[int]) -> list[ModelTerm]:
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
    gram: Floats, moment: Floats, bar: Floats, variance: float, spare: float, most: int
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


def _needed(inverse: Floats, coefficients: Floats, variance: float, fixed: int) -> Mask:
    """Backward elimination among the terms after the first `fixed`."""
    keep = np.ones(len(coefficients), dtype=bool)
    inverse, coefficients = inverse[fixed:, fixed:].copy(), coefficients[fixed:].copy()
    while keep[fixed:].any():
        loss = coefficients**2 / np.maximum(inverse.diagonal(), 1e-300)
        worst = int(np.argmin(np.where(keep[fixed:], loss, np.inf)))
        if loss[worst] > STAY * variance:
            break
        column = inverse[worst] / inverse[worst, worst]
        coefficients -= column * coefficients[worst]
        inverse -= np.outer(column, inverse[worst])
        keep[fixed + worst] = False
    return keep
