"""The problem for a dose: functions of the dose must not covary with the covariates' features."""

from functools import cached_property

import numpy as np

from ._features import LINEAR_WEIGHT
from ._products import Layout
from ._regions.joint import standard_dose
from ._setup import Demands, Part, Setup
from ._solver.problem import Problem
from ._study import Array

_CURVE_WEIGHTS = (0.3, 0.15, 0.2)  # of the square and cube of the dose's rank, and its own square
_SETTLED = 0.03  # in standard deviations
_SMALLEST_SPREAD = 0.3  # of a covariate, relative to the whole sample's
_LEAST_RANK_VARIANCE = 0.15  # of the doses kept, relative to the whole sample's
_NO_LIMIT = 5.0  # the radius that makes a constraint one-sided
_SAMPLE = 25_000


def dose_part(setup: Setup, demands: Demands) -> Part:
    """Under "overlap" the features are centred and scaled on the rows kept, and so are refitted."""
    builder = _Builder(setup, demands)
    if demands.kept is None:
        return builder.build(slice(None), setup.weights, builder.basis.shift, 1.0)
    rows = np.flatnonzero(demands.kept)
    rows = rows[:: len(rows) // _SAMPLE + 1]
    shift, spread = builder.moments(rows, setup.weights[rows])
    if setup.design.estimand == "ate":
        shift = builder.basis.shift  # a centred dose is enough to make the products covariances
    return builder.build(rows, setup.weights[rows], shift, spread)


class _Builder:
    def __init__(self, setup: Setup, demands: Demands) -> None:
        self.setup, self.demands, self.basis = setup, demands, setup.features(None)
        dose = self.basis.treatment
        self.functions = [dose]
        if setup.design.zero_mass:
            self.functions.append((setup.study.treatment != 0)[self.basis.order].astype(np.float32))
        self.plain = len(self.functions)
        if setup.design.mode == "kernel" and demands.penalised:
            rank = self.rank
            unit = standard_dose(dose.astype(float), self.basis.weights).astype(np.float32)
            self.functions += [rank * rank, rank * rank * rank, unit * unit]

    @cached_property
    def rank(self) -> Array:
        return _smooth_rank(self.basis.treatment)

    def moments(self, rows: Array, mass: Array) -> tuple[Array, Array]:
        """The features' means in these rows, and the linear ones' spread relative to all rows."""
        basis, share = self.basis, mass.astype(float) / mass.sum(dtype=float)
        standard = basis.standard(rows)
        mean = (standard @ share.astype(np.float32)).astype(float)
        mean[0] = 0.0
        linear = standard[1 : basis.linear] - mean[1 : basis.linear, None]
        return basis.shift + mean / basis.scale, np.sqrt(linear**2 @ share)

    def _factors(self, rows: Array | slice, mass: Array) -> tuple[Array, list[float]]:
        """The dose's functions, standardised on these rows, and their weights."""
        share = mass.astype(float) / mass.sum(dtype=float)
        factors: list[Array] = []
        weights: list[float] = []
        for at, function in enumerate(self.functions):
            factor = function - np.float32(share @ function[rows])
            if at >= self.plain:
                earlier = np.array([done[rows] for done in factors], dtype=float)
                gram = (earlier * share) @ earlier.T
                slopes = np.linalg.lstsq(gram, earlier @ (share * factor[rows]), rcond=1e-8)[0]
                for slope, done in zip(slopes, factors, strict=True):
                    factor -= np.float32(slope) * done
            spread = np.sqrt(share @ factor[rows].astype(float) ** 2)
            # A curve that the earlier functions already span adds nothing.
            usable = spread > (1e-15 if at == 0 else 1e-3)
            factors.append(factor * np.float32(1 / spread if usable else 0))
            weights.append(1.0 if at < self.plain else _CURVE_WEIGHTS[at - self.plain])
        return np.array(factors), weights

    def build(self, rows: Array | slice, mass: Array, shift: Array, spread: Array | float) -> Part:
        setup, basis, demands = self.setup, self.basis, self.demands
        factors, weights = self._factors(rows, mass)
        representative = setup.design.estimand == "ate"
        if representative:
            last = np.ones(len(basis), dtype=np.float32)
        else:
            middle = np.float32(np.average(self.rank[rows], weights=mass))
            last = (self.rank - middle) ** 2 / np.float32(self.rank.var(dtype=float))
        factors = np.vstack([factors, last])
        layout = Layout(basis, factors, shift, np.empty((0, len(basis))))
        linear, constant = np.arange(1, basis.linear), np.array([0])

        if demands.penalised:
            gain, used = basis.scale * basis.weight, np.flatnonzero(basis.weight)
            gain[linear] /= 1.0 if representative else np.maximum(spread, _SMALLEST_SPREAD)
            # The fainter a function of the dose, the fewer features it is worth.
            kinds = basis.kinds[used]
            squared, cubed = used[kinds != "pairs"], used[np.isin(kinds, ["linear", "score"])]
            for factor, weight in enumerate(weights):
                some = [*[used] * self.plain, squared, cubed, cubed][factor]
                layout.dense(factor, some, gain[some] * weight)
                if representative:
                    scale = LINEAR_WEIGHT * weight
                    layout.dense(factor, constant, scale, scale * self._overall(factors[factor])[0])
            if representative:
                layout.dense(len(weights), used, gain[used])
            for wide in basis.wide:
                gain = wide.scale * LINEAR_WEIGHT
                for factor in range(self.plain):
                    layout.levels(factor, wide.codes, gain, 0.0, None)
                if representative:
                    layout.levels(len(weights), wide.codes, gain, wide.share * gain, None)
        if demands.radius is not None:
            self._constrain(layout, factors, spread, len(weights) if representative else None)

        if not representative:
            # Rows of one dose have no covariance with anything, so the doses must stay spread.
            floor = _LEAST_RANK_VARIANCE
            layout.dense(len(factors) - 1, constant, 1.0, floor + _NO_LIMIT, _NO_LIMIT)
            if setup.design.zero_mass:
                layout.dense(1, constant, 1.0, 0.0, 0.0)

        leverage = basis.leverage
        if setup.smoothing:
            leverage = leverage * (1 + np.abs(factors[: len(weights)]).max(axis=0))
        if setup.strata is not None:
            layout.levels(0, setup.cells, np.ones(len(setup.strata.usable)), 0.0, 0.0)
            leverage = setup.leverage(setup.cells, slice(None))

        def refit(rows: Array, mass: Array) -> Problem | None:
            if len(rows) < 3:
                return None
            dose = factors[0, rows].astype(float)
            mean = np.average(dose, weights=mass)
            deviation = np.sqrt(np.average((dose - mean) ** 2, weights=mass))
            new_shift, new_spread = self.moments(rows, mass)
            moved = np.abs((new_shift - shift) * basis.scale)[linear].max(initial=0)
            if deviation < 1e-6 or max(abs(mean), abs(deviation - 1), moved / 2) < _SETTLED:
                return None
            return self.build(rows, mass, new_shift, new_spread).problem

        features, goal, terms = layout.build(everyone := slice(0, len(basis)))
        seed, again = setup.design.random_state, None if representative else refit
        smoothing = setup.smoothing * demands.penalised
        # A slope learns from a row by its squared distance from the mean dose; a curve, from all.
        rewards = (1 + factors[0] ** 2) / 2 if smoothing else None
        problem = Problem(
            features, goal, setup.weights, leverage, seed, None, again, rewards, smoothing
        )
        return Part(problem, everyone, terms)

    def _overall(self, factor: Array) -> tuple[float, float]:
        """A function's mean and standard deviation in all rows."""
        weights = self.setup.weights.astype(float)
        mean = np.average(factor, weights=weights)
        return mean, np.sqrt(np.average((factor - mean) ** 2, weights=weights))

    def _constrain(
        self, layout: Layout, factors: Array, spread: Array | float, constant: int | None
    ) -> None:
        basis, demands = self.basis, self.demands
        linear, seen = np.arange(1, basis.linear), self.setup.seen(demands.kept)
        # The spread is that of a column whose gaps are filled with its mean.
        reach = seen if np.isscalar(spread) else np.sqrt(seen) * spread
        drift = self.setup.promise.drift_limits * 0.99
        tabled = [(wide, wide.terms) for wide in basis.wide if wide.terms is not None]
        for factor in range(self.plain):
            layout.dense(factor, linear, basis.scale[linear], *demands.box(basis.terms, reach))
            for wide, terms in tabled:
                layout.levels(factor, wide.codes, wide.scale, *demands.box(terms))
            if constant is not None:
                mean, deviation = self._overall(factors[factor])
                layout.dense(factor, np.array([0]), 1.0, mean, deviation * drift.min() / 2)
        if constant is not None:
            layout.dense(constant, linear, basis.scale[linear], 0.0, drift[basis.terms] * seen)
            for wide, terms in tabled:
                centre = wide.share * wide.scale
                layout.levels(constant, wide.codes, wide.scale, centre, drift[terms])


def _smooth_rank(dose: Array) -> Array:
    """The dose's rank from -1 to 1, interpolated between quantiles."""
    sample = np.sort(dose[:: len(dose) // _SAMPLE + 1])
    quantiles = sample[np.linspace(0, len(sample) - 1, 33).astype(int)]
    knots = np.unique([dose.min(), *quantiles, dose.max()])
    ranks = (sample.searchsorted(knots) + sample.searchsorted(knots, "right")) / len(sample) - 1
    return np.interp(dose, knots, ranks).astype(np.float32)
