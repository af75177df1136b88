"""The outcome models that are tuned to the data: `adjust="auto"` and `adjust="kernel"`.

Both hold blocks of terms that are shrunk together: lines and squares, each also changing with the
treatment, and products. "kernel" adds hinges, steps and the random features of a Gaussian kernel
(Rahimi and Recht, 2007). "auto" adds the few terms that a search finds instead, each also changing
with the treatment. Beside the covariates, the variables are the regions that the match found, the
treatment score and the model's own linear prediction. The terms and their penalties are chosen on
a subsample, and `Fit` then uses every row.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np

from .._core import ridge
from .._core.types import Floats, Indices
from .exposure import exposure_of
from .flattening import weight_power
from .intercepts import Intercepts
from .model import Model, fourier_features
from .sample import Sample
from .search import TermSearch, candidate_shapes, omitted_share
from .terms import ModelTerm, Shapes, term, term_values
from .variables import MOST_LEVELS, Variables

CURVE, LINES, TREATMENT_BY_LINES, SQUARES, TREATMENT_BY_SQUARES, PAIRS = range(1, 7)
FOUND, TREATMENT_BY_FOUND, HINGES, FOURIER = range(7, 11)

# How many of the most promising variables get each kind of term.
_SHAPED, _SQUARED, _PAIRED = 60, 30, 6
# Terms: a fit's time is quadratic in them.
_MOST_SLOPES, _MOST_HINGES, _MOST_FREQUENCIES = 60, 200, 150
TUNING_ROWS, TUNING_SHARE = 5_000, 0.02  # of the sample, whichever is more, up to `MOST_HELD`
_ROWS_PER_FREE_SUM = 25  # of rare indicators: on fewer rows, it is shrunk like any other line
_INDEX_SIGNAL = 3.0  # how many times the variance of its own noise a linear prediction needs
# Smoothing a curve less than is best for prediction keeps its intervals honest.
_UNDERSMOOTH = 0.25


class _Design:
    """Blocks of terms on the subsample, with their tuned ridge fit."""

    def __init__(self, y: Floats) -> None:
        self.y, self.block, self.rows = y, np.empty(0, dtype=np.intp), float(len(y))
        self.values: Floats = np.empty((0, len(y)))
        self.penalty: Floats = np.empty(0)
        self._added: list[Floats] = []
        self._gram = np.empty((0, 0))

    def add(self, block: int, values: Floats, penalty: float) -> None:
        self._added.append(values)
        self.block = np.append(self.block, np.full(len(values), block))
        self.penalty = np.append(self.penalty, np.full(len(values), penalty))

    def tune(self, rounds: int) -> ridge.Ridge:
        known, y = len(self._gram), self.y
        self.values, self._added = np.vstack([self.values, *self._added]), []
        old, new = self.values[:known], self.values[known:]
        cross = new @ old.T
        self._gram = np.block([[self._gram, cross.T], [cross, new @ new.T]])
        problem = ridge.NormalEquations(self._gram, self.values @ y, float(y @ y), self.rows)
        fit = problem.tune(self.block, self.penalty, rounds)
        self.penalty = fit.penalty
        return fit

    def absorb(self, intercepts: Intercepts) -> None:
        self.values, self.y = intercepts.within(self.values), intercepts.within(self.y)
        self._gram = np.empty((0, 0))

    def residual(self, fit: ridge.Ridge) -> Floats:
        return self.y - fit.coefficients @ self.values

    def unexplained(self, fit: ridge.Ridge, others: Floats) -> Floats:
        """The residuals of other outcomes, with the same penalties."""
        return others - others @ self.values.T @ fit.inverse @ self.values


def flexible(sample: Sample, *, kernel: bool) -> Model:
    study, exposure = sample.study, exposure_of(sample, bend=True)
    rows = sample.subsample(max(TUNING_ROWS, int(TUNING_SHARE * sample.totals.rows.sum())))
    variables = Variables.of(study, rows, absorb=MOST_LEVELS, most=5 * MOST_LEVELS)
    variables = variables.with_sums(sample.rare_sums, study, rows)
    if assignment := sample.assignment:
        variables = variables.with_regions(assignment.regions, study, rows)
    z = variables.on(study)(rows)
    psi, modifiers = exposure(study.treatment[rows]), exposure.modifiers

    terms = [term(row) for row in exposure.free + exposure.curved]
    terms += [term(0, line + 1) for line in range(len(z))]
    design = _Design(sample.scaled[0][rows])
    design.add(ridge.FREE, psi[exposure.free], 0.0)
    design.add(CURVE, psi[exposure.curved], 1.0)
    own, sums, regions = np.split(z, [len(variables.encoding), len(z) - len(variables.regions)])
    design.add(LINES, own, len(z))
    is_free = len(rows) >= _ROWS_PER_FREE_SUM * len(sums)
    design.add(ridge.FREE if is_free else LINES, sums, 0.0 if is_free else len(z))
    design.add(LINES, regions, len(z))
    fit, intercepts = design.tune(3), Intercepts()
    if (effect := sample.design_effect(rows, z * design.residual(fit))) > 1:
        design.rows /= effect
        fit = design.tune(3)
    if variables.groups is not None:
        intercepts = Intercepts.estimate(variables.groups.codes(study)[rows], design.residual(fit))
        design.absorb(intercepts)
        fit = design.tune(2)

    by_promise = _rank(z, psi[modifiers], fit, design.residual(fit))
    scores = assignment.score(study.design, variables, z) if assignment else []
    if indices := (*_index(z, fit), *scores):
        new = np.arange(len(z), len(z) + len(indices))
        variables, z = replace(variables, indices=indices), np.vstack([z, np.array(indices) @ z])
        terms += [term(0, line + 1) for line in new.tolist()]
        design.add(LINES, intercepts.within(z[new]), float(design.penalty[-new[0] :].max()) or 1.0)
        fit, by_promise = design.tune(0), np.append(new, by_promise)
    ranked = by_promise[:_SHAPED]
    shapes, values = Shapes.on(z, *candidate_shapes(z, ranked))
    # Each ranked variable's first shape is its line with the outliers pulled in.
    first = 1 + len(z)
    lines = first + np.flatnonzero(np.diff(shapes.variable[first:], prepend=-1))
    numbers = lines[np.diff(lines, append=len(values)) > 1]
    varied = lines[: np.clip(_MOST_SLOPES // len(modifiers), 1, _SQUARED)]
    bowed = numbers[: min(_PAIRED, len(varied))]
    blocks: dict[int, list[ModelTerm]] = {
        TREATMENT_BY_LINES: [term(row, line) for row in modifiers for line in varied],
        SQUARES: [term(0, line, line) for line in numbers[:_SQUARED]],
        TREATMENT_BY_SQUARES: [term(row, line, line) for row in modifiers for line in bowed],
        PAIRS: [term(0, a, b) for a, b in combinations(lines[:_PAIRED], 2)],
    }
    found: list[ModelTerm] = []
    frequencies: Floats = np.empty((0, first))
    if kernel and len(z):
        curved = np.setdiff1d(np.arange(first, len(values)), lines)
        blocks[HINGES] = [term(0, shape) for shape in curved[::4][:_MOST_HINGES]]
        frequencies = _frequencies(
            min(len(rows) // 2, _MOST_FREQUENCIES), len(z), study.design.random_state
        )
        # The variables get their slopes by rank, so that the covariates' order does not matter.
        frequencies[:, 1 + by_promise] = frequencies[:, 1:].copy()
    elif len(z):
        # The lines of unpromising variables keep their slopes, which spares the search their cost.
        base = np.append(np.arange(len(terms) - len(z)), len(terms) - len(z) + ranked)
        y = design.residual(fit) + fit.coefficients[base] @ design.values[base]
        search = TermSearch(values, lines, psi, modifiers, intercepts.within)
        found = search.run(design.values[base], design.penalty[base], y, design.rows)
        # Without its plain twin, a term seen in one arm would be mirrored into the other.
        blocks[FOUND] = list(dict.fromkeys(found + [term(0, *shape) for _, *shape in found]))
        varying = dict.fromkeys(term(row, *shape) for _, *shape in found for row in modifiers)
        blocks[TREATMENT_BY_FOUND] = [each for each in varying if each not in found][:_MOST_SLOPES]

    for block, added in blocks.items():
        terms += added
        start = 1.0 if block == FOUND else len(rows) / 2
        design.add(block, intercepts.within(term_values(added, values, psi)), start)
    design.add(FOURIER, intercepts.within(fourier_features(frequencies, z)), len(rows) / 2)
    fit, power = design.tune(6), 1.0
    penalty = fit.penalty * np.where(design.block == CURVE, _UNDERSMOOTH, 1)
    if study.balancing is not None:
        probes = design.unexplained(fit, intercepts.within(psi[modifiers] * study.balancing[rows]))
        power = weight_power(sample.outcomes.size, probes, design.residual(fit))
    return Model(
        exposure, np.array(terms), penalty, variables, shapes, intercepts.penalty, frequencies,
        tuned=True, power=power, found=len(found), omitted=omitted_share(found, design.rows),
        straight=int((design.block <= LINES).sum()), design_effect=effect,
    )  # fmt: skip


def _index(z: Floats, fit: ridge.Ridge) -> list[Floats]:
    """The slopes of the standardised linear prediction, if it is well known and has many parts.

    Costs and risks are curves in such an index, which no few products of covariates can follow.
    """
    slopes, freedom = (values[len(values) - len(z) :] for values in (fit.coefficients, fit.freedom))
    variance = float(np.var(slopes @ z))
    is_known = variance * z.shape[1] > _INDEX_SIGNAL * fit.variance * freedom.sum()
    if not is_known or (slopes**2).sum() <= 2 * (slopes**2).max(initial=0):
        return []
    return [slopes / variance**0.5]


def _rank(z: Floats, modifiers: Floats, fit: ridge.Ridge, residual: Floats) -> Indices:
    """Order the variables by the signs that they matter: a slope, a bend or a varying effect."""
    bent = np.minimum(np.abs(z), 3)
    bent -= bent.mean(axis=1, keepdims=True)
    score = (fit.coefficients**2 / fit.diagonal)[len(fit.penalty) - len(z) :]
    score += (bent @ residual) ** 2 / (np.einsum("ij,ij->i", bent, bent) + 1e-6)
    score += (((modifiers * residual) @ z.T) ** 2).max(axis=0) / len(residual)
    return np.argsort(-score.astype(np.float32), kind="stable")


def _frequencies(count: int, variables: int, seed: int) -> Floats:
    random = np.random.default_rng(seed)
    slopes = random.standard_normal((count, variables)) / np.sqrt(variables)
    return np.column_stack([random.uniform(0, 2 * np.pi, count), slopes])
