"""The dose-response curve."""

from numbers import Real

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._core.errors import DataError, listing
from .._core.study import Column
from .._core.types import Floats, Labels, Missing
from .._effects.comparison import Baseline, DoseCurve
from .._input.options import read_level
from .._record.recall import Match
from .analysis import Analysis, naming
from .unexposed import Unexposed

type Reference = float | pd.DataFrame | None  # a dose, or unexposed rows

_Doses = ArrayLike | None
_Base = float | Unexposed | None

POINTS = 50
_BLOCK = 64  # doses whose errors are found in one pass over the rows


def dose_response(
    match: Match,
    outcome: Labels,
    doses: _Doses,
    reference: Reference,
    level: float,
    missing: Missing,
) -> pd.DataFrame:
    """The kept rows' mean outcome had they all had each dose, less that of any reference."""
    study, level = match.study, read_level(level)
    if match.record.dose is None:
        raise DataError(
            f"Treatment {study.design.treatment!r} was matched as arms, so it has no curve. "
            'Call effect(), or match again with treatment_type="dose".'
        )
    outcomes = (analysis := Analysis(match, missing)).outcomes(outcome)
    baseline: _Base
    if isinstance(reference, pd.DataFrame):
        baseline = Unexposed(study, outcomes, reference, analysis.missing)
    elif (baseline := reference) is not None and not isinstance(reference, Real):
        raise DataError(f"reference={reference!r} must be a dose, or a frame of unexposed rows.")
    curves = [_curve(analysis, column, doses, baseline, level) for column in outcomes]
    table = pd.concat(curves, ignore_index=True)
    if len(curves) > 1:
        labels = pd.Index(
            [column.label for column in outcomes], name="outcome", tupleize_cols=False
        )
        table.index = labels.repeat(list(map(len, curves)))
    return table if table["allowance"].any() else table.drop(columns=["allowance", "allowance_for"])


def _curve(
    analysis: Analysis, outcome: Column, doses: _Doses, reference: _Base, level: float
) -> pd.DataFrame:
    sample = analysis.sample(outcome)
    with naming(outcome.label):
        estimator = analysis.estimator(sample)
    kept, zero_mass = sample.study.treatment[sample.seen], analysis.design.zero_mass
    grid = _grid(kept, zero_mass) if doses is None else _within(doses, kept, zero_mass, "doses")
    base = Baseline()
    dose: Floats = np.empty(0)
    if isinstance(reference, Unexposed):
        with naming(outcome.label):
            base = reference.mean(outcome.label)
    elif reference is not None:
        dose = _within(reference, kept, zero_mass, "reference")
    parts = []
    for block in np.array_split(grid, -(-len(grid) // _BLOCK)):
        found = estimator.estimate("difference", DoseCurve(block, dose, base))
        parts.append({"dose": block} | found.interval(level) | found.allowance_columns(level))
    return pd.concat(map(pd.DataFrame, parts))


def _grid(kept: Floats, zero_mass: bool) -> Floats:
    """The doses themselves if they are few, or else even steps over all but the extremes."""
    if len(pd.unique(kept[:1000])) <= POINTS and len(values := np.unique(kept)) <= POINTS:
        return values
    exposed = kept[kept != 0] if zero_mass else kept
    low, high = np.quantile(exposed, [0.01, 0.99])
    grid = np.linspace(low, high, POINTS)
    return np.union1d(grid, [0.0] if len(exposed) < len(kept) else [])


def _within(given: ArrayLike, kept: Floats, zero_mass: bool, argument: str) -> Floats:
    """Read doses, refusing any that the kept rows do not span."""
    try:
        doses = np.atleast_1d(np.array(given, dtype=float))
    except TypeError, ValueError:
        doses = np.empty(0)
    if doses.ndim != 1 or not len(doses) or np.isnan(doses).any():
        raise DataError(f"{argument}= must be a dose or a list of doses, with none missing.")
    span = kept[kept != 0] if zero_mass else kept
    apart = len(span) < len(kept)
    outside = ((doses < span.min()) | (doses > span.max())) & ~(apart & (doses == 0))
    if outside.any():
        raise DataError(
            f"{argument}= has {listing(f'{dose:g}' for dose in doses[outside])}, outside the "
            f"matched rows' doses ({'0, and ' if apart else ''}{span.min():g} to {span.max():g}). "
            "The curve is not extrapolated: choose doses in that range."
        )
    return doses
