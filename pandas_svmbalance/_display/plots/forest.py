"""A forest plot of effects. Outcomes that may differ in their units each get a panel."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from ..._core.types import Labels
from ..._effects.estimates import LINKS
from ..._input.labels import as_labels
from ..._record.recall import Match
from ..._tables.effect import effect
from ..formatting import MEASURES, p_value, plain, to_scale
from . import canvas

_WIDTH = 8.4  # inches: the numbers stand beside the plot
_OVERALL = "Overall"


class Effects(NamedTuple):
    table: pd.DataFrame  # with subgroups, each outcome's overall rows come last
    level: float

    @classmethod
    def of(cls, match: Match, outcome: Labels, level: float = 0.95, **options: Any) -> Effects:
        table = effect(match, outcome, level=level, **options)
        if not (by := as_labels(match.frame, options.pop("by", None))):
            return cls(table, level)
        name, order = ", ".join(map(plain, by)), list(table.index.names)
        groups = [f"{name} = {plain(group)}" for group in table.index.get_level_values("group")]
        whole = effect(match, outcome, level=level, **options).assign(group=_OVERALL)
        parts = table.droplevel("group").assign(group=groups), whole
        both = pd.concat(parts).set_index("group", append=True).reorder_levels(order)
        codes = both.index.get_level_values("outcome").factorize()[0]
        return cls(both.iloc[np.argsort(codes, kind="stable")], level)

    def each_outcome(self) -> list[tuple[Any, pd.DataFrame]]:
        codes, labels = self.table.index.get_level_values("outcome").factorize()
        return [(label, self.table[codes == at]) for at, label in enumerate(labels)]


def forest(effects: Effects, ax: canvas.Place) -> Axes:
    """Returns the first panel."""
    table = effects.table
    is_ratio = LINKS[table["measure"].iloc[0]].is_ratio
    parts = [table] if is_ratio else [rows for _, rows in effects.each_outcome()]
    heights = [canvas.height_of(len(rows)) + 0.4 for rows in parts]
    panels = canvas.panels(canvas.axes(ax, sum(heights), _WIDTH), heights)
    for panel, rows in zip(panels, parts, strict=True):
        _draw(panel, rows, effects.level, is_ratio)
    return panels[0]


def _draw(ax: Axes, table: pd.DataFrame, level: float, is_ratio: bool) -> None:
    estimate, low, high = table[["estimate", "ci_low", "ci_high"]].to_numpy(dtype=float).T
    rows, index, title = np.arange(len(table)), table.index, MEASURES[table["measure"].iloc[0]]
    has_horizon = "at" in {*table, *index.names}
    is_risk = has_horizon and table["measure"].iloc[0] not in ("rmst", "hazard_ratio")
    title = f"Risk {title.lower()}" if is_risk and title in ("Difference", "Ratio") else title
    if index.nlevels > 1 and len(outcomes := index.unique("outcome")) == 1:
        index = index.droplevel(0)
        title += f" {'for' if is_ratio or has_horizon else 'in'} {canvas.text(outcomes[0], 24)}"
    size = 0.9 * canvas.name_rows(ax, canvas.texts(row_names(index), 32))
    ax.axvline(int(is_ratio), **canvas.GUIDE)
    ax.hlines(rows, low, high, color=canvas.BLUE)
    ax.plot(estimate, rows, **canvas.AFTER)
    if "balanced" in table:
        is_whole = table.index.get_level_values("group") == _OVERALL
        ax.plot(estimate[is_whole], rows[is_whole], "D", color="black", markersize=7)
        if (doubtful := table["balanced"].eq(False).to_numpy() & ~np.isnan(estimate)).any():
            (hollow,) = ax.plot(estimate[doubtful], rows[doubtful], **canvas.HOLLOW)
            canvas.legend(ax, [(hollow, "Subgroup is not balanced")])
    intervals = [_interval(*ends, is_ratio) for ends in zip(estimate, low, high, strict=True)]
    _columns(ax, {f"Estimate ({canvas.interval(level)})": intervals} | counts(table), size)
    if is_ratio:
        _log_axis(ax)
    notes = [canvas.text(table["contrast"].iloc[0], 30)] if "contrast" in table else []
    notes += [f"by time {table['at'].iloc[0]:g}"] if "at" in table else []
    notes.append(table["estimand"].iloc[0])
    canvas.finish(ax, "\n".join([title, f"({', '.join(notes)})", *_tests(table)]))


def _interval(value: float, low: float, high: float, is_ratio: bool) -> str:
    scale = min(high - low, value if is_ratio else np.inf)
    words = "{} ({} to {})".format(*(to_scale(end, 3 * scale) for end in (value, low, high)))
    return "no estimate" if np.isnan(value) else words


def counts(table: pd.DataFrame) -> dict[str, list[str]]:
    """Each arm's rows, after its events if they are known."""

    def cells(suffix: str) -> list[str]:
        events = table.get(f"events{suffix}", pd.Series(np.nan, table.index))
        pairs = zip(events, table[f"n{suffix}"], strict=True)
        return [f"{some:,.0f} / " * (not np.isnan(some)) + f"{rows:,}" for some, rows in pairs]

    heads = {"Treated": "_treated", "Control": "_control"} if "n_treated" in table else {"Rows": ""}
    return {head: cells(suffix) for head, suffix in heads.items()}


def _columns(ax: Axes, columns: dict[str, list[str]], size: float) -> None:
    """Text to the right of the plot, under headings."""
    start, on = 8.0, ax.get_yaxis_transform()
    for head, cells in columns.items():
        ax.annotate(
            head, (1, 1), (start, 2), "axes fraction", "offset points", size=size, weight="bold"
        )
        for row, cell in enumerate(cells):
            ax.annotate(cell, (1, row), (start, 0), on, "offset points", size=size, va="center")
        start += 12 + 0.6 * size * max(len(head) + 1, *map(len, cells))


def _tests(table: pd.DataFrame) -> Iterable[str]:
    if "p_heterogeneity" not in table:
        return []
    tests = table["p_heterogeneity"].droplevel("group").dropna()
    tests = tests[~tests.index.duplicated()]
    index = tests.index
    if index.nlevels > 1 and len(index.unique("outcome")) == 1:
        index = index.droplevel(0)
    names = [f", {name}" * (len(tests) > 1) for name in canvas.texts(row_names(index), 24)]
    values = (text if text.startswith("<") else f"= {text}" for text in map(p_value, tests))
    return [f"Test of equal effects{name}: p {p}" for name, p in zip(names, values, strict=True)]


def row_names(index: pd.Index) -> list[str]:
    """Each row's outcome, group, horizon and contrast."""

    def name(key: Iterable[object]) -> str:
        pairs = zip(index.names, key, strict=True)
        return ": ".join(f"by {part:g}" if level == "at" else plain(part) for level, part in pairs)

    return list(map(name, index if index.nlevels > 1 else zip(index)))


def _log_axis(ax: Axes) -> None:
    ax.set_xscale("log")
    low, high = ax.get_xlim()
    steps = LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,))
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5]) if high < 10 * low else steps)
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(NullLocator())
