"""The treatment score: each row's log odds of being in an arm, or its expected dose.

Rows with the same score are alike in how they came to be treated, so balancing the score's whole
distribution removes most of what a finite set of features would leave (Rosenbaum and Rubin, 1983).
It is a ridge regression on the features, with a penalty for each block that is chosen by marginal
likelihood. Blocks that do not raise that likelihood are left out, and in an experiment all are.

    score = slopes[fold] . features + level_effects[level] + effects[fold] . rare indicators

The score is cross-fitted, or its tails would hold the rows whose own treatment put them there.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, cg

from .._core import ridge
from .._core.sampling import FOLD, uniform
from .._core.threads import parallel_map
from .._core.types import Floats, Indices, Mask, Numbers, Values
from .feature_map import FeatureMap
from .rows import RowVariable, SortedRows

_MOST_ROWS, _MOST_RARE_ROWS = 24_000, 200_000  # to fit it on
_FOLDS = 8  # each fit then sees nearly all the rows
_EVIDENCE = 2.0  # the rise in log marginal likelihood for which features are let in
_MOST_STEPS = 8  # of Newton's method; separation would never settle
_SETTLED = 0.15  # the spread of a Newton step, in log odds, after which no other is taken
_LITTLE_NOISE = 0.02  # of the score's variance: with less, one fit serves every fold
_FARTHEST = 6.0  # in standard deviations: an outlier must not bend the fit


@dataclass(eq=False)
class Score:
    """A `RowVariable`. Slopes and effects have a row for each fold, or one for all."""

    model: FeatureMap | None = None
    slopes: Numbers = 0.0
    effects: tuple[tuple[RowVariable, Floats], ...] = ()  # of sparse features, by their codes

    def __call__(self, rows: SortedRows) -> Floats:
        score: Floats = np.zeros(len(rows), dtype=np.float32)
        folds = rows.derived(_folds)
        if self.model is not None:
            model = self.model.on(rows)
            score = model.per_row(
                lambda x, run: _of_own_fold(np.dot(self.slopes, _clipped(model, x)), folds[run])
            )
        for variable, effects in self.effects:
            if isinstance(codes := rows.derived(variable), csr_array):
                score += _of_own_fold(effects @ codes.T, folds)
            else:
                score += effects[codes + 1]
        return score


def _of_own_fold(values: Floats, folds: Indices) -> Floats:
    return values[0] if len(values) == 1 else values[folds, np.arange(len(folds))]


def _folds(rows: SortedRows) -> Indices:
    if rows.keys is not None:
        return (uniform(rows.keys, FOLD) * _FOLDS).astype(np.int8)
    folds = np.random.default_rng(0).integers(_FOLDS, size=len(rows), dtype=np.int8)
    return folds if rows.first is None else folds[rows.first]


def treatment_score(
    basis: FeatureMap,
    sample: Callable[[int], Indices],
    response: Callable[[Floats, Floats], Floats | Mask],
) -> Score | None:
    """None if the features do not predict the treatment.

    `sample` gives up to so many rows to fit it on, and `response` what is predicted, from those
    rows' treatment and weights.
    """
    everyone, folds, score = basis.rows, basis.rows.derived(_folds), Score()

    def start(most: int) -> tuple[Indices, _Fit]:
        rows = sample(most)
        rows = rows[np.argsort(folds[rows], kind="stable")]
        weights = everyone.weights[rows].astype(float)
        y = response(everyone.treatment[rows].astype(float), weights)
        return rows, _Fit(y, weights, np.searchsorted(folds[rows], np.arange(_FOLDS + 1)))

    rows, fit = start(_MOST_ROWS)
    x = _clipped(basis, basis.standard(rows))
    blocks = np.unique(basis.kinds, return_inverse=True)[1] + 1
    blocks[0] = ridge.FREE
    for model in (basis.only("regions", "surfaces"), basis):
        used = np.isin(basis.kinds, model.kinds)
        if (found := fit.improved(x if used.all() else x[used], blocks[used])) is not None:
            score = Score(model.on(everyone.nobody), found.astype(np.float32))

    for wide in basis.sparse:
        if isinstance(codes := everyone.derived(wide.codes), csr_array):
            # Each is seen in few rows, so many more are needed.
            many, wider = start(_MOST_RARE_ROWS)
            so_far = score(everyone)[many]
            wider.predictor += so_far - np.average(so_far, weights=wider.weights)
            effects = wider.indicator_effects(codes[many])
        else:
            effects = fit.level_effects(codes[rows] + 1, len(wide.share) + 1)
        score = replace(score, effects=(*score.effects, (wide.codes, effects)))
    return score if np.ptp(everyone.derived(score)) > 0 else None


def _clipped(basis: FeatureMap, x: Floats) -> Floats:
    x[: basis.linear].clip(-_FARTHEST, _FARTHEST, out=x[: basis.linear])
    return x


class _Fit:
    """A logistic or linear regression that grows, by iteratively reweighted least squares.

    The rows of fold `f` are those from `starts[f]` to `starts[f + 1]`.
    """

    def __init__(self, y: Floats | Mask, weights: Floats, starts: Indices) -> None:
        self.y, self.logistic = y.astype(float), y.dtype == bool
        self.weights = weights * weights.sum() / (weights @ weights)  # sums to the effective rows
        self.folds = list(map(slice, starts[:-1], starts[1:], strict=True))
        mean = np.average(y, weights=weights)
        self.predictor = np.full(len(y), special.logit(mean) if self.logistic else mean)
        self.used: Indices = np.array([ridge.FREE])

    def _working(self) -> tuple[Floats, Floats]:
        """The working residuals, and their weights."""
        if not self.logistic:
            return self.y - self.predictor, self.weights
        chance = special.expit(self.predictor)
        variance = np.maximum(chance * (1 - chance), 1e-3)
        return (self.y - chance) / variance, self.weights * variance

    def _problem(self, x: Floats) -> tuple[ridge.NormalEquations, list[tuple[Floats, Floats]]]:
        """The least-squares problem of the next step, and each fold's part in it."""
        residual, weights = self._working()
        root, response = np.sqrt(weights).astype(np.float32), self.predictor + residual

        def sums(fold: slice) -> tuple[Floats, Floats]:
            rooted = x[:, fold] * root[fold]
            return rooted @ rooted.T, rooted @ (root[fold] * response[fold]).astype(np.float32)

        parts = list(parallel_map(sums, self.folds, x.size))
        gram, moment = (np.sum(each, axis=0, dtype=float) for each in zip(*parts, strict=True))
        total = float(weights @ response**2)
        return ridge.NormalEquations(gram, moment, total, self.weights.sum()), parts

    def improved(self, x: Floats, blocks: Indices) -> Floats | None:
        """Each fold's slopes for these features, if they predict better than those used so far."""
        problem, parts = self._problem(x)
        fit = problem.tune(blocks, np.bincount(blocks)[blocks] * (blocks != ridge.FREE) * 1.0, 3)
        before = problem.among(earlier := np.isin(blocks, self.used))
        evidence = before.evidence(before.solve(fit.penalty[earlier]), fit.variance)
        if not problem.evidence(fit, fit.variance) > evidence + _EVIDENCE:
            return None
        for _ in range(_MOST_STEPS):
            step = fit.coefficients.astype(np.float32) @ x - self.predictor
            self.predictor = self.predictor + step / max(1.0, step.std() / 2)
            if not self.logistic or step.std() < _SETTLED:
                break
            problem, parts = self._problem(x)
            fit = problem.tune(blocks, fit.penalty, 1)
        self.used = blocks
        noise = fit.variance * (fit.freedom.sum() - 1) / problem.gram[0, 0]
        if noise < _LITTLE_NOISE * self.predictor.var():
            return fit.coefficients[None]

        def without(part: tuple[Floats, Floats]) -> Floats:
            rest = problem._replace(gram=problem.gram - part[0], moment=problem.moment - part[1])
            return rest.solve(fit.penalty).coefficients

        return np.array([*parallel_map(without, parts, len(x) ** 3)])

    def level_effects(self, codes: Indices, count: int) -> Floats:
        """Add a shrunken effect for each level of a wide category, and return them."""
        residual, weights = self._working()
        sums, mass = (np.bincount(codes, each, count) for each in (weights * residual, weights))
        effects = sums / (mass + self._shrinkage(sums, mass))
        self.predictor = self.predictor + effects[codes]
        return effects

    def _shrinkage(self, sums: Values, mass: Values) -> float:
        """The penalty for effects with these sums of residuals, by the method of moments."""
        residual, weights = self._working()
        noise = 1.0 if self.logistic else np.average(residual**2, weights=weights)
        seen = mass > 0
        excess = (sums[seen] ** 2 / mass[seen]).sum() / max(noise, 1e-12) - seen.sum()
        is_chance = excess <= 2 * np.sqrt(2 * seen.sum())  # within two standard deviations
        return np.inf if is_chance else float(mass.sum() / excess)

    def indicator_effects(self, ones: csr_array) -> Floats:
        """Each fold's shrunken effects of many indicators, by conjugate gradients."""
        residual, weights = self._working()
        residual, count = residual - np.average(residual, weights=weights), ones.shape[1]
        mass = weights @ ones
        if (penalty := self._shrinkage((weights * residual) @ ones, mass)) == np.inf:
            return np.zeros((1, count), dtype=np.float32)

        def without(fold: slice) -> Floats:
            own = weights.astype(np.float32)
            own[fold] = 0

            def moments(values: Floats) -> Floats:
                return (own * (values - own @ values / own.sum())).astype(np.float32) @ ones

            shape, diagonal = (count, count), diags_array(1 / (mass + penalty), dtype=np.float32)
            gram = LinearOperator(shape, lambda b: moments(ones @ b) + penalty * b, dtype="f")
            return cg(gram, moments(residual), rtol=0.03, maxiter=20, M=diagonal)[0]

        return np.array([*parallel_map(without, self.folds, ones.nnz)], dtype=np.float32)
