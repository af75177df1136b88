"""One column's distribution in each arm, before and after matching."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from ..._core.errors import DataError
from ..._core.study import Column, recode
from ..._core.types import Floats, Indices
from ..._input.columns import in_order, level_name, read_column
from ..._input.guards import check_finite
from ..._input.labels import look_up
from ..._record.recall import Match
from ..formatting import arm_names, to_scale
from . import bands, canvas

_MOST_LEVELS = 20
_FEW_VALUES = 6  # a number with no more is drawn as a category
_HATCHES = ("", "", "////", "....", "\\\\\\\\", "xxxx", "||||")


@dataclass(frozen=True)
class _Panel:
    """The rows before matching, or after."""

    title: str
    column: Column
    groups: Indices
    weights: Floats | None

    def shares(self, bins: Indices, shape: tuple[int, int]) -> Floats:
        """Each group's percentage in each bin. Rows in bin -1 count towards the total only."""
        mass = bands.tally(self.groups, bins + 1, self.weights, (shape[0], shape[1] + 1))
        return 100 * mass[:, 1:] / mass.sum(axis=1, keepdims=True)


def distribution(match: Match, label: Hashable, ax: canvas.Place) -> Axes:
    design, series = match.study.design, look_up(match.frame, label)
    studies = {"Before": match.whole, "After": match.study}
    first = match.study if match.whole is None else match.whole
    column = next((c for c in first.covariates if c.label == label), None)
    if column is None:
        column = read_column(series.take(first.rows))
        if not column.is_category:
            check_finite(column)
    if column.missing.all():
        raise DataError(f"Column {label!r} is missing in every row, so there is nothing to draw.")
    column = in_order(column, series) if column.is_category else _few_as_levels(column)

    cuts, names = None, arm_names(design)
    if match.record.dose is not None and label != design.treatment:
        cuts = _thirds(match.study.treatment)
        names = _dose_names(cuts, match.study.treatment.max())
    panels = [
        _Panel(
            f"{when} {'weighting' if design.is_weighting else 'matching'}",
            column if study is first else column.take(first.rows.searchsorted(study.rows)),
            study.groups if cuts is None else cuts.searchsorted(study.treatment),
            study.weights,
        )
        for when, study in studies.items()
        if study is not None
    ]
    unit = f"% of each group's {'rows' if match.study.weights is None else 'weight'}"
    draw = _bars if column.is_category else _histograms
    ax, handles = draw(panels, len(names), unit, ax)
    entries = list(zip(handles, canvas.texts(names), strict=True))
    canvas.legend(ax, entries, canvas.text(design.treatment))
    return ax


def _thirds(dose: Floats) -> Floats:
    """Doses that split the rows about evenly, with some rows above each."""
    cuts = np.quantile(dose, [1 / 3, 2 / 3], method="lower")
    return np.unique(np.minimum(cuts, dose[dose < dose.max()].max()))


def _dose_names(cuts: Floats, top: float) -> list[str]:
    step = np.diff([*cuts, top]).min(initial=np.inf)
    ends = [level_name(cut) if cut == round(cut, 2) else to_scale(cut, step) for cut in cuts]
    return [f"up to {ends[0]}", *(f"{a} to {b}" for a, b in pairwise(ends)), f"over {ends[-1]}"]


def _few_as_levels(column: Column) -> Column:
    if column.kind != "number":
        return column
    seen = column.seen
    for part in (seen[:1000], seen):
        if len(values := np.unique(part)) > _FEW_VALUES:
            return column
    codes = np.where(column.missing, -1, values.searchsorted(column.values))
    return Column(column.label, "category", codes, tuple(map(level_name, values)))


def _histograms(
    panels: list[_Panel], groups: int, unit: str, ax: canvas.Place
) -> tuple[Axes, list[Patch]]:
    column, last = panels[0].column, panels[-1]
    seen = column.seen
    edges = _edges(seen, panels[0].groups[~column.missing], int(np.bincount(last.groups).min()))
    tails = bands.tails(seen, edges)
    shares, titles = [], []
    for panel in panels:
        gaps = panel.column.missing
        bins = np.where(gaps, -1, bands.bin_of(np.nan_to_num(panel.column.values), edges))
        shares.append(panel.shares(bins, (groups, len(edges) - 1)))
        lost = ", ".join(f"{max(100 - total, 0):.2g}%" for total in shares[-1].sum(axis=1))
        titles.append(panel.title + (f" (missing: {lost})" if gaps.any() else ""))

    ax = canvas.axes(ax, 1.2 + 1.8 * len(panels))
    most = float(np.max(shares))
    ticks = _ticks(most)
    floors = bands.stack(ax, titles, ticks / most, [f"{tick:g}" for tick in ticks])
    if column.kind == "date":
        edges = edges + dates.date2num(np.datetime64(0, "s"))
        ax.xaxis.set_major_locator(locator := dates.AutoDateLocator())
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
    handles: list[Patch] = []
    for floor, share in zip(floors, shares, strict=True):
        first, *others = floor + bands.FILL * share / most
        handles = [ax.stairs(first, edges, baseline=floor, fill=True, color=canvas.SHADE)]
        for at, heights in enumerate(others):
            look = canvas.style(at + 1) | {"linestyle": canvas.style(at)["linestyle"]}
            handles.append(ax.stairs(heights, edges, baseline=floor, linewidth=1.6, **look))
    title = canvas.text(column.label, 50) + (", in days" if column.kind == "duration" else "")
    return canvas.finish(ax, title + tails, unit), handles


def _edges(values: Floats, groups: Indices, fewest: int) -> Floats:
    """Even bins, as many as the smallest group can fill."""
    count = int(np.clip(2.5 * np.cbrt(fewest), 10, 50))
    low, high = bands.span(values, groups)
    if low == high or (values == np.round(values)).all():
        # Bins that held unequal numbers of whole values would look like a comb.
        width = np.ceil((high - low + 1) / count)
        return np.floor(low) - 0.5 + width * np.arange(np.ceil((high - low + 1) / width) + 1)
    return np.linspace(low, high, count + 1)


def _ticks(most: float) -> Floats:
    ticks = np.asarray(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(0, most))
    return ticks[ticks <= most]


def _bars(
    panels: list[_Panel], groups: int, unit: str, ax: canvas.Place
) -> tuple[Axes, list[Patch]]:
    column = panels[0].column
    levels, place = _commonest(column)
    shares = []
    for panel in panels:
        bins = recode(panel.column.values, place)
        shares.append(
            panel.shares(np.where(bins < 0, len(levels) - 1, bins), (groups, len(levels)))
        )

    ax = canvas.axes(ax, min(1.8 + len(levels) * (0.1 + 0.14 * groups), 12))
    canvas.name_rows(ax, canvas.texts(levels, 30))
    most, thickness = float(np.max(shares)), 0.8 / groups
    handles: list[Patch] = []
    for left, (panel, share) in enumerate(zip(panels, shares, strict=True)):
        ax.axvline(left, color=canvas.GREY, linewidth=0.8)
        ax.text(left + 0.02, -0.5, panel.title, va="bottom")
        handles = []
        for at, lengths in enumerate(bands.FILL * share / most):
            # One outline for all of a group's bars is much faster than a patch for each.
            starts = np.arange(len(levels)) - 0.4 + at * thickness
            edges = (starts[:, None] + [0, thickness]).ravel()
            values = np.column_stack([lengths, 0 * lengths]).ravel()[:-1] + left
            look: canvas.Look = {
                "facecolor": canvas.style(at)["color"] if at else canvas.SHADE,
                "hatch": _HATCHES[at % len(_HATCHES)],
                "edgecolor": "white",
                "orientation": "horizontal",
            }
            handles.append(ax.stairs(values, edges, baseline=left, fill=True, linewidth=0, **look))
    ticks = _ticks(most)
    places = np.arange(len(panels))[:, None] + bands.FILL * ticks / most
    ax.set_xticks(places.ravel(), [f"{tick:g}" for tick in ticks] * len(panels))
    ax.set(xlim=(0, len(panels)), ylim=(len(levels) - 0.4, -0.5 - 0.5 / groups - 0.35))
    return canvas.finish(ax, unit, canvas.text(column.label, 12 + 3 * len(levels))), handles


def _commonest(column: Column) -> tuple[list[str], list[int]]:
    """The names of the rows to draw, with any gap last, and each level's row."""
    counts = np.bincount(column.values + 1, minlength=len(column.levels) + 1)
    shown = np.sort(np.argsort(-counts[1:], kind="stable")[:_MOST_LEVELS]).tolist()
    names = [column.levels[at] for at in shown]
    place = np.full(len(column.levels), len(shown))
    place[shown] = np.arange(len(shown))
    if rest := len(column.levels) - len(shown):
        names.append(f"({rest:,} more)")
    return names + ["(missing)"] * bool(counts[0]), place.tolist()
