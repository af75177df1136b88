"""The problem for a dose: functions of the dose must not covary with the covariates' features.

    z = g(dose) * (f(x) - mean f)        for each standardised function `g`

This is Ratkovic's (2012) condition of zero covariance. For the whole sample's effect, `f(x)` and
`g(dose)` alone must keep their means too.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from .._core.partitions import take
from .._core.types import Floats, Indices, Numbers, Rows
from .._features.feature_map import LINEAR_WEIGHT
from .._features.rows import RowVariable, SortedRows
from .._solver.problem import Problem
from .constraints import Constraints
from .design_matrix import DesignBuilder, DesignMatrix, Subproblem
from .dose_functions import SAMPLE, dose_functions, orthonormal, smooth_rank, weight_residual
from .task import Task, leverage_within

_CURVE_WEIGHTS = (0.3, 0.15, 0.2)  # of the square and cube of the dose's rank, and its own square
_SETTLED, _ROUGHLY = 0.03, 0.1  # in standard deviations
_SMALLEST_SPREAD = 0.3  # of a covariate, relative to the whole sample's
_LEAST_RANK_VARIANCE = 0.15  # of the doses kept, relative to the whole sample's
_NO_LIMIT = 5.0  # the radius that makes a constraint one-sided
_WEIGHT_GAIN = 1.5  # of the weights' own moments: one heavy row's effect can be worth many others'
_WEIGHT_DRIFT = 0.02  # their limit, in standard deviations, where there is no penalty


def dose_subproblem(task: Task, constraints: Constraints) -> Subproblem:
    """Under "overlap" the features are centred and scaled on the rows kept, and so are refitted."""
    dose = _DoseProblem(task, constraints)
    if constraints.kept is None:
        return dose.build(slice(None), task.weights, dose.basis.shift, 1.0)
    rows = np.flatnonzero(constraints.kept)
    rows = rows[:: len(rows) // SAMPLE + 1]
    mass = task.weights[rows] * constraints.kept[rows]
    shift, spread = dose.moments(rows, mass)
    if task.design.target.is_fixed:
        shift = dose.basis.shift  # a centred dose is enough to make the products covariances
    return dose.build(rows, mass, shift, spread)


class _DoseProblem:
    def __init__(self, task: Task, constraints: Constraints) -> None:
        self.task, self.constraints = task, constraints
        self.basis, self.leverage = task.features(None)
        self.plain, self.is_weighted = 1 + task.design.zero_mass, np.ptp(task.rows.weights) > 0
        self.centres = list(task.centres)
        if self.centres:
            origin, step = task.population.hashed.scalings[0] or (0.0, 1.0)
            self.centres[0] = (self.centres[0] - origin) / step
        is_curved = task.design.mode == "kernel" and constraints.penalised
        self.weights = [1.0] * self.plain + list(_CURVE_WEIGHTS) * is_curved
        self.rank = smooth_rank(task.rows)
        self.functions = dose_functions(task.rows, self.rank if is_curved else None)
        self.residual = weight_residual(task.linear) if self.is_weighted else None

    @cached_property
    def weight_moments(self) -> list[float]:
        """The weight residual's mean, alone and times the standardised dose's square."""
        factors = self._factors(slice(None), self.task.weights)(self.task.rows)
        return [self._overall(tilt)[0] for tilt in factors[-2:]]

    def moments(self, rows: Indices, mass: Floats) -> tuple[Floats, Floats]:
        """The features' means in these rows, and the linear ones' spread relative to all rows."""
        basis, share = self.basis, mass.astype(float) / mass.sum(dtype=float)
        standard = basis.standard(rows)
        mean = (standard @ share.astype(np.float32)).astype(float)
        mean[0] = 0.0
        linear = standard[1 : basis.linear] - mean[1 : basis.linear, None]
        return basis.shift + mean / basis.scale, np.sqrt(linear**2 @ share)

    def _factors(self, at: Rows, mass: Floats) -> RowVariable:
        """The dose's functions, standardised on these rows; then one more, and any weights' two.

        The one more is the constant or, under "overlap", how far the dose is from the middle.
        """
        sample, functions, rank, residual = self.task.rows, self.functions, self.rank, self.residual
        share, representative = mass / mass.sum(dtype=float), self.task.design.target.is_fixed
        values = take(sample.derived(functions), at).astype(float)
        centres, mix = orthonormal(values, share, self.centres, self.plain)
        middle, variance = np.float32(0), np.float32(1)
        if not representative:
            ranks = sample.derived(rank)
            middle, variance = np.float32(ranks[at] @ share), np.float32(ranks.var(dtype=float))

        def factors(rows: SortedRows) -> Floats:
            found = mix @ (rows.derived(functions) - centres)
            last = np.ones_like(found[0]) if representative else (rows.derived(rank) - middle) ** 2
            tilts = [rows.derived(residual) * found[0] ** power for power in (0, 2) if residual]
            return np.vstack([found, last / variance, *tilts])

        return factors

    def build(self, rows: Rows, mass: Floats, shift: Floats, spread: Numbers) -> Subproblem:
        task, basis, constraints, weights = self.task, self.basis, self.constraints, self.weights
        representative = task.design.target.is_fixed
        builder = DesignBuilder(basis, functions := self._factors(rows, mass), shift)
        factors = task.rows.derived(functions)
        linear, constant = np.arange(1, basis.linear), np.array([0])

        if constraints.penalised:
            gain, used = basis.scale * basis.weight, np.flatnonzero(basis.weight)
            gain[linear] /= 1.0 if representative else np.maximum(spread, _SMALLEST_SPREAD)
            # The fainter a function of the dose, the fewer features it is worth.
            kinds = basis.kinds[used]
            squared, cubed = used[kinds != "pairs"], used[np.isin(kinds, ["linear", "score"])]
            for factor, weight in enumerate(weights):
                some = [*[used] * self.plain, squared, cubed, cubed][factor]
                builder.dense(factor, some, gain[some] * weight)
                if representative and not self.centres:
                    scale = LINEAR_WEIGHT * weight
                    builder.dense(
                        factor, constant, scale, scale * self._overall(factors[factor])[0]
                    )
            if representative:
                builder.dense(len(weights), used, gain[used])
            for wide in basis.sparse:
                gain = wide.gain
                for factor in range(self.plain):
                    builder.levels(factor, wide.codes, gain, 0.0, None)
                if representative:
                    builder.levels(len(weights), wide.codes, gain, wide.share * gain, None)
        for at, centre in enumerate(
            self.weight_moments if self.is_weighted else (), start=len(weights) + 1
        ):
            # A heavy row moves the balance more, so it is more often dropped, most of all at an
            # extreme dose. An effect that varies with the weight would then lean to the light rows.
            radius = None if constraints.penalised else _WEIGHT_DRIFT * _WEIGHT_GAIN
            builder.dense(at, constant, _WEIGHT_GAIN, _WEIGHT_GAIN * centre, radius)
        if constraints.radius is not None:
            self._constrain(builder, factors, spread, len(weights) if representative else None)

        if not representative:
            # Rows of one dose have no covariance with anything, so the doses must stay spread.
            floor = _LEAST_RANK_VARIANCE
            builder.dense(len(weights), constant, 1.0, floor + _NO_LIMIT, _NO_LIMIT)
        if task.design.zero_mass and (self.centres or not representative):
            builder.dense(1, constant, 1.0, 0.0, 0.0)
        if self.centres and task.strata is None:
            builder.dense(0, constant, 1.0, 0.0, 0.0)
        if None in task.sizes:
            everyone_alike = np.zeros(len(task.rows), dtype=np.intp)
            size = float(task.sizes[None].masses.sum())
            builder.levels(len(weights), everyone_alike, np.ones(1), 0.0, 0.0, total=size)

        leverage = self.leverage
        if task.smoothing:
            leverage = leverage * (1 + np.abs(factors[: len(weights)]).max(axis=0))
        if task.strata is not None:
            builder.levels(0, task.cells, np.ones(len(task.strata.usable)), 0.0, 0.0)
            leverage = leverage_within(task.cells, leverage)

        def refit(rows: Indices, mass: Floats, penalty: float | None) -> Problem | None:
            if len(rows) < 3:
                return None
            dose = factors[0, rows].astype(float)
            mean = np.average(dose, weights=mass)
            deviation = np.sqrt(np.average((dose - mean) ** 2, weights=mass))
            new_shift, new_spread = self.moments(rows, mass)
            moved = np.abs((new_shift - shift) * basis.scale)[linear].max(initial=0)
            change = max(abs(mean), abs(deviation - 1), moved / 2)
            if deviation < 1e-6 or change < _SETTLED:
                return None
            # Solving a long table again is slow, and round-off must seldom decide whether to.
            is_costly = penalty is not None and task.rows.keys is not None
            if is_costly and change < _ROUGHLY and abs(mean) * moved < _SETTLED**2:
                return None
            return self.build(rows, mass, new_shift, new_spread).problem

        features, moments, terms = builder.build(everyone := slice(0, len(task.rows)))
        again = None if representative else refit

        problem = task.problem(features, moments, leverage, constraints.penalised, _information)
        return Subproblem(replace(problem, refit=again), features, everyone, terms)

    def _overall(self, factor: Floats) -> tuple[float, float]:
        """A function's mean and standard deviation in all rows."""
        weights = self.task.weights.astype(float)
        mean = float(np.average(factor, weights=weights))
        return mean, float(np.sqrt(np.average((factor - mean) ** 2, weights=weights)))

    def _constrain(
        self, builder: DesignBuilder, factors: Floats, spread: Numbers, constant: int | None
    ) -> None:
        basis, constraints, dense = self.basis, self.constraints, self.task.terms
        linear, seen = np.arange(1, basis.linear), self.task.seen(constraints.kept)
        # The spread is that of a column whose gaps are filled with its mean.
        reach = seen if np.isscalar(spread) else np.sqrt(seen) * spread
        drift = self.task.criteria.drift_limits * 0.99
        tabled = [(wide, wide.terms) for wide in basis.sparse if wide.terms is not None]
        for factor in range(self.plain):
            builder.dense(factor, linear, basis.scale[linear], *constraints.box(dense, reach))
            for wide, terms in tabled:
                builder.levels(factor, wide.codes, wide.scale, *constraints.box(terms))
            if constant is not None and not self.centres:
                mean, deviation = self._overall(factors[factor])
                builder.dense(factor, np.array([0]), 1.0, mean, deviation * float(drift.min()) / 2)
        if constant is not None:
            builder.dense(constant, linear, basis.scale[linear], 0.0, drift[dense] * seen)
            for wide, terms in tabled:
                centre = wide.share * wide.scale
                builder.levels(constant, wide.codes, wide.scale, centre, drift[terms])


def _information(features: DesignMatrix) -> Floats:
    """A slope learns from a row by its squared distance from the mean dose; a curve, from all."""
    assert features.factors is not None
    return (1 + features.factors[0] ** 2) / 2
