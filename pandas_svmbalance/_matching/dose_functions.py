"""The functions of a dose whose products with the covariates' features are balanced.

Each is fitted on the task's rows, and can then be worked out for any.
"""

import numpy as np

from .._balance.regions.contrasts import standardiser
from .._core.ridge import NormalEquations
from .._core.types import Floats
from .._features.feature_map import FeatureMap
from .._features.rows import RowVariable, SortedRows

SAMPLE = 25_000  # rows, for moments and ranks


def smooth_rank(sample: SortedRows) -> RowVariable:
    """The dose's rank from -1 to 1, interpolated between quantiles."""
    dose = sample.treatment
    ranked = np.sort(dose[:: len(dose) // SAMPLE + 1])
    quantiles = ranked[np.linspace(0, len(ranked) - 1, 33).astype(int)]
    knots = np.unique([dose.min(), *quantiles, dose.max()])
    ranks = (ranked.searchsorted(knots) + ranked.searchsorted(knots, "right")) / len(ranked) - 1
    return lambda rows: np.interp(rows.treatment, knots, ranks).astype(np.float32)


def dose_functions(sample: SortedRows, rank: RowVariable | None) -> RowVariable:
    """The dose and any being exposed; given its `rank`, that squared and cubed, and its square."""
    standard = standardiser(sample.treatment.astype(float), sample.weights) if rank else None

    def functions(rows: SortedRows) -> Floats:
        found = [rows.treatment]
        if rows.study.design.zero_mass:
            found.append(rows.of(rows.study.treatment != 0))
        if rank and standard:
            own = rows.derived(rank)
            found += [own * own, own * own * own, standard(rows.treatment) ** 2]
        return np.array(found, dtype=np.float32)

    return functions


def orthonormal(
    values: Floats, share: Floats, centres: list[float], plain: int
) -> tuple[Floats, Floats]:
    """The centres and the mix that standardise functions, in rows with these shares.

    Those after the `plain` ones lose what the earlier ones explain. Any `centres` come first.
    """
    means = np.append(centres, (values @ share)[len(centres) :])
    centred = values - means[:, None]
    gram, mix = (centred * share) @ centred.T, np.eye(len(values))
    for at, own in enumerate(mix):
        if at >= plain:
            earlier = mix[:at]
            own -= (
                np.linalg.lstsq(earlier @ gram @ earlier.T, earlier @ gram @ own, 1e-8)[0] @ earlier
            )
        spread = np.sqrt(max(own @ gram @ own, 0))
        # A curve that the earlier functions already span adds nothing.
        own *= 1 / spread if spread > (1e-15 if at == 0 else 1e-3) else 0
    return means.astype(np.float32)[:, None], mix.astype(np.float32)


def weight_residual(linear: FeatureMap) -> RowVariable:
    """The standardised log weight, less what the covariates and the dose predict of it."""
    sample, linear = linear.rows, linear.on(linear.rows.nobody)
    log = standardiser(np.log(sample.weights, dtype=float), sample.weights)
    dose = standardiser(sample.treatment.astype(float), sample.weights)
    some = np.arange(0, len(sample), len(sample) // SAMPLE + 1)
    x = np.vstack([linear.on(sample).standard(some), dose(sample.treatment[some])])
    weighted, y = x * sample.weights[some], log(np.log(sample.weights[some], dtype=float))
    equations = NormalEquations(weighted @ x.T, weighted @ y, 1.0, len(some))
    slopes = equations.solve(np.ones(len(x))).coefficients

    def residual(rows: SortedRows) -> Floats:
        own = linear.on(rows)
        fitted = own.per_row(lambda z, _: slopes[:-1] @ z)
        fitted += slopes[-1] * dose(rows.treatment)
        return (log(np.log(rows.weights, dtype=float)) - fitted).astype(np.float32)

    return residual
