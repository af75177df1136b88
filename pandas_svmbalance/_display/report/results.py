"""The report's sections on the effect and its sensitivity."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import pandas as pd

from ..._core.errors import DataError, collecting_warnings
from ..._core.types import Labels
from ..._effects.estimates import LINKS
from ..._input.labels import as_labels
from ..._record.recall import Match
from ..._tables.dose_response import dose_response
from ..._tables.sensitivity import sensitivity
from ..._tables.survival import survival as survival_table
from ..formatting import MEASURES, number, p_value, to_scale
from ..plots.curve import curve
from ..plots.forest import Effects, counts, forest, row_names
from ..plots.survival import survival
from ..summary import Summary
from . import methods, page
from .estimation import Options


def results_of(
    match: Match, summary: Summary, outcome: Labels, options: Options
) -> tuple[Effects, list[str]]:
    """The effects and their sections. Warnings go under the heading, for readers to see."""
    with collecting_warnings() as messages:
        effects = Effects.of(match, outcome, **options)
        times = as_labels(match.frame, options.get("time")) or (None,)
        each = [
            (label, rows, options | {"time": times[at % len(times)]})
            for at, (label, rows) in enumerate(effects.each_outcome())
        ]
        sections = [
            *_estimates(summary, effects),
            page.figures(figure for one in each for figure in _figures(match, effects.level, *one)),
            *_sensitivity(match, [(label, own) for label, _, own in each]),
        ]
    return effects, [page.tag("h2", "Effect"), *map(page.caution, messages), *sections]


def _estimates(summary: Summary, effects: Effects) -> Iterator[str]:
    design, (table, level) = summary.design, effects
    measure, has_horizon = table["measure"].iloc[0], "at" in {*table, *table.index.names}
    what = design.kind.effect_in_words
    if measure not in ("difference", "slope"):
        what = f"the {MEASURES[measure].lower()}" + " for a unit of dose" * (not design.arms)
    if has_horizon and measure not in ("rmst", "hazard_ratio"):
        what = f"the {MEASURES[measure].lower()}, of the risk of the event"
    what += f" by time {table['at'].iloc[0]:g}" if "at" in table else ""
    if "contrast" in table:
        what += f" for {design.treatment} {table['contrast'].iloc[0]}"
    yield page.tag(
        "p",
        f"Each estimate is {what}, in {summary.population}. It is causal only if the covariates "
        "include everything that drives both treatment and outcome.",
    )
    is_ratio = LINKS[measure].is_ratio
    scale = table["std_error"] * (table["estimate"] if is_ratio else 1)
    estimate, low, high = (
        map(to_scale, table[x], scale, strict=True) for x in ("estimate", "ci_low", "ci_high")
    )
    errors = table["std_error"]
    columns: dict[str, Iterable[str]] = {
        "estimate": estimate,
        "standard error" + " of its log" * is_ratio: map(to_scale, errors, errors, strict=True),
        f"{100 * level:g}% interval": map("{} to {}".format, low, high, strict=True),
        "p-value": map(p_value, table["p_value"]),
    }
    if "p_heterogeneity" in table:
        columns["p of equal effects"] = map(p_value, table["p_heterogeneity"])
    if table["allowance"].any():
        columns["interval widened by"] = map(to_scale, table["allowance"], errors, strict=True)
        columns["for"] = table["allowance_for"]
    yield page.table("Outcome", row_names(table.index), columns)
    yield _absolute(table)


def _absolute(table: pd.DataFrame) -> str:
    """Each arm's rows, events and adjusted mean."""
    has_events = any(str(name).startswith("events") for name in table)
    columns: dict[str, Iterable[str]] = {
        f"{head.lower()}{': events / rows' * has_events}": cells
        for head, cells in counts(table).items()
    }
    for arm in ("treated", "control"):
        if f"mean_{arm}" in table and table[f"mean_{arm}"].notna().any():
            columns[f"{arm}: mean"] = map(number, table[f"mean_{arm}"])
    names = [
        f"{name}, in each arm" if "n_treated" in table else f"{name}, rows"
        for name in row_names(table.index)
    ]
    return page.table("Absolute results", names, columns)


def _figures(
    match: Match, level: float, label: Any, rows: pd.DataFrame, options: Options
) -> Iterator[str]:
    design, time = match.study.design, options["time"]
    if not design.arms and time is None:
        points = dose_response(match, [label], None, None, level, options.get("missing", "either"))
        draw = partial(curve, points, design, label, None, level)
        yield page.figure(draw, f"Mean {label}, had all kept rows had each dose.")
    if design.arms or len(rows) > 1 or time is not None:
        yield page.figure(partial(forest, Effects(rows, level)), f"Effect on {label}.", wide=True)
    if design.arms and time is not None and rows["measure"].iloc[0] != "rate_ratio":
        own = {name: options.get(name) for name in ("event", "censored", "cluster")}
        table = survival_table(match, [label], [time], level=level, **own)
        draw = partial(survival, table, design, label, time, level)
        yield page.figure(draw, f"Time to {label} in each arm, with no adjustment.")


def _sensitivity(match: Match, outcomes: list[tuple[Any, Options]]) -> Iterator[str]:
    yield page.tag("h2", "Sensitivity to hidden confounding")
    yield page.tag("p", methods.SENSITIVITY)
    parts = []
    for label, options in outcomes:
        try:
            parts.append(
                sensitivity(match, [label], **{k: v for k, v in options.items() if k != "by"})
            )
        except DataError as error:  # an effect may have no risk ratio
            yield page.caution(f"No sensitivity analysis. {error}")
    if not parts:
        return
    table = pd.concat(parts)
    columns = {
        "E-value": table["e_value"].map(_e_value),
        "E-value of the interval": table["e_value_ci"].map(_e_value),
        "robustness value": table["robustness_value"].map("{:.1%}".format),
        "robustness value of the interval": table["robustness_value_ci"].map("{:.1%}".format),
    }
    yield page.table("Outcome", row_names(table.index), columns)


def _e_value(value: float) -> str:
    return to_scale(value, value)
