"""Histograms, and several panels of them stacked in one Axes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from ..._core.types import Floats, Indices, Values
from . import canvas

FILL = 0.8  # of a band's height, leaving room for its title
_TAIL = 0.005


def span(values: Floats, groups: Indices) -> tuple[float, float]:
    """The values' range, less any thin tail of a group so long that it would squeeze the rest."""
    present = np.flatnonzero(np.bincount(groups))
    ends = np.array([np.quantile(values[groups == at], [_TAIL, 1 - _TAIL]) for at in present])
    low, inner_low, inner_high, high = values.min(), ends.min(), ends.max(), values.max()
    reach = (inner_high - inner_low) / 4 or np.inf
    return (
        float(low if inner_low - low < reach else inner_low),
        float(high if high - inner_high < reach else inner_high),
    )


def bin_of(values: Floats, edges: Floats) -> Indices:
    """Each value's bin among even `edges`. The end bins take whatever lies beyond them."""
    position = (values.clip(edges[0], edges[-1]) - edges[0]) / (edges[1] - edges[0])
    return np.minimum(position.astype(np.intp), len(edges) - 2)


def tails(values: Floats, edges: Floats) -> str:
    """A note for the axis, if any value lies beyond it."""
    slack = (edges[1] - edges[0]) * 1e-6
    beyond = values.min() < edges[0] - slack or values.max() > edges[-1] + slack
    return " (end bins include the tails)" if beyond else ""


def tally(groups: Indices, bins: Indices, weights: Floats | None, shape: tuple[int, int]) -> Values:
    cells = groups.astype(np.intp) * shape[1] + bins
    return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)


def stack(ax: Axes, titles: Sequence[str], heights: Floats, labels: Sequence[str]) -> Indices:
    """Lay out a band of unit height for each title, top down, and return their floors.

    Every band gets the ticks `labels`, at `heights` between 0 and 1.
    """
    floors = np.arange(len(titles))[::-1]
    for floor, title in zip(floors.tolist(), titles, strict=True):
        ax.axhline(floor, color=canvas.GREY, linewidth=0.8)
        place: canvas.Look = {
            "transform": ax.get_yaxis_transform(),
            "va": "bottom",
            "in_layout": False,
        }
        ax.text(0.01, floor + FILL + 0.02, title, **place, **canvas.AS_TEXT)
    ax.set_yticks((floors[:, None] + FILL * heights).ravel(), list(labels) * len(titles))
    ax.set_ylim(0, len(titles))
    return floors
