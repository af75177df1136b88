"""Each arm's curve, as a table."""

from collections.abc import Hashable

import pandas as pd

from .._core.errors import DataError
from .._core.follow_up import COMPETING
from .._core.types import Labels
from .._effects.survival.censoring import REASON, Censoring
from .._effects.survival.curves import curve_of
from .._effects.survival.endpoints import check_reach
from .._input.follow_up import read_horizons
from .._input.options import read_level
from .._record.recall import Match
from .analysis import Analysis, naming
from .question import read_question


def survival(
    match: Match,
    outcome: Labels,
    time: Labels,
    at: object = None,
    event: object = None,
    censored: object = None,
    cluster: Hashable = None,
    level: float = 0.95,
) -> pd.DataFrame:
    design, level = match.study.design, read_level(level)
    if not design.arms:
        raise DataError(
            f"Treatment {design.treatment!r} is a dose, which has no arms to draw curves for. Call "
            "effect() with time=, or cut it into arms."
        )
    analysis = Analysis(match, "as_level", cluster)
    question = read_question(analysis, outcome, "hazard_ratio", "auto", time, None, event, censored)
    if len(question.outcomes) > 1:
        raise DataError("survival() takes one outcome. Call it for each.")
    ((label, sample),) = question.samples()
    censoring, times = Censoring(sample), None if at is None else read_horizons(at)
    competes, parts = (sample.outcome == COMPETING).any(), []
    for position, arm in enumerate(design.arms):
        with naming(label):
            check_reach(censoring, position, 0.0 if times is None else float(times.max()))
        curve = curve_of(censoring, position, level)
        curve = curve if times is None else curve.at(times)
        estimate, low, high = curve.risk, curve.low, curve.high
        if not competes:
            estimate, low, high = 1 - estimate, 1 - high, 1 - low
        columns = {
            "time": curve.time, "estimate": estimate, "std_error": curve.error, "ci_low": low,
            "ci_high": high, "at_risk": curve.at_risk, "events": curve.events,
        }  # fmt: skip
        if censoring.depends:
            columns["corrected"] = estimate + (curve.shift if competes else -curve.shift)
            columns["allowance"] = abs(curve.shift)
        parts.append(pd.DataFrame({"arm": arm} | columns))
    table = pd.concat(parts, ignore_index=True)
    if censoring.depends:
        table["allowance_for"] = REASON
    return table.assign(measure="cumulative_incidence" if competes else "survival")
