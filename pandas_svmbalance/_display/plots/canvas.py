"""What the figures share: axes, styles that survive greyscale, and labels that stay text."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import matplotlib as mpl
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation
lazy from matplotlib import pyplot as plt

from ..._core.errors import DataError
from ..formatting import plain, shortened

Look = dict[str, Any]  # keyword arguments for matplotlib

WIDTH = 6.8  # inches
BLUE, ORANGE, GREY, SHADE, PALE = "#005a9c", "#d55e00", "#6b6b6b", "#c4c4c4", "#d9d9d9"
# Without these, matplotlib would typeset a label that has two dollar signs, or fail to.
AS_TEXT: Look = {"parse_math": False, "usetex": False}
BEFORE: Look = {"marker": "o", "color": ORANGE, "markerfacecolor": "white", "ls": ""}
HOLLOW: Look = {**BEFORE, "color": BLUE}
AFTER: Look = {"marker": "o", "color": BLUE, "ls": ""}
GUIDE: Look = {"color": GREY, "linestyle": "--", "linewidth": 1, "zorder": 1.5}

_COLOURS = (GREY, BLUE, ORANGE, "#009e73", "#000000", "#cc79a7", "#56b4e9")
_DASHES = ("-", "--", ":", "-.", (0, (6, 2, 1, 2, 1, 2)), (0, (8, 3)))
_LEGEND = 72  # characters that fit across a figure of our own
_MARKERS = "osD^vPX<>*h"


class Sheet(Figure):
    """A blank figure that pyplot does not know of, and that a plot may size for itself."""


Place = Axes | Sheet | None


def axes(ax: Place, height: float = 4.2, width: float = WIDTH) -> Axes:
    """The caller's axes, or those of a new figure."""
    if isinstance(ax, Axes):
        return ax
    if ax is None:
        figure = plt.figure()
    elif isinstance(ax, Sheet):
        figure = ax
    else:
        raise DataError(f"ax= takes one matplotlib Axes, not a {type(ax).__name__}.")
    figure.set_size_inches(width, height)
    figure.set_layout_engine("constrained")
    return figure.add_subplot()


def panels(ax: Axes, heights: list[float]) -> list[Axes]:
    """Split the place of these axes among panels, one under another. They become the first."""
    if len(heights) == 1:
        return [ax]
    if (place := ax.get_subplotspec()) is None:
        raise DataError("Several outcomes each need a panel, so ax= must be one of a grid's axes.")
    gap = {} if ax.figure.get_layout_engine() else {"hspace": 1.0}
    grid = place.subgridspec(len(heights), 1, height_ratios=heights, **gap)
    ax.set_subplotspec(grid[0])
    return [ax, *(ax.figure.add_subplot(grid[at]) for at in range(1, len(heights)))]


def height_of(rows: int) -> float:
    """Inches for a figure with a line for each of some labels."""
    return 1.2 + min(0.3 * rows, 1.5 + 0.15 * rows)


def style(at: int) -> Look:
    """The colour and dashes of one of several series."""
    return {"color": _COLOURS[at % len(_COLOURS)], "linestyle": _DASHES[at % len(_DASHES)]}


def marker(at: int) -> str:
    return _MARKERS[at % len(_MARKERS)]


def text(label: object, most: int = 40) -> str:
    """A label from the data, cut short, with codes for any characters that the fonts lack."""
    shown = shortened(label, most)
    # An SVG that keeps its text is drawn with the viewer's fonts.
    if shown.isascii() or mpl.rcParams["svg.fonttype"] == "none":
        return shown
    fonts = [
        font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[family])))
        for family in mpl.rcParams["font.family"]
    ]
    drawable = (
        c if any(font.get_char_index(ord(c)) for font in fonts) else ascii(c)[1:-1] for c in shown
    )
    return shortened("".join(drawable), most)


def texts(labels: Iterable[object], most: int = 40) -> list[str]:
    """Labels for one axis or legend. Those that cutting would make alike are numbered."""
    labels = list(labels)
    shown = [text(label, most) for label in labels]
    if len(set(shown)) >= len(set(map(plain, labels))):
        return shown
    return [f"{name} [{at}]" if shown.count(name) > 1 else name for at, name in enumerate(shown, 1)]


def name_rows(ax: Axes, labels: Sequence[str]) -> float:
    """Label rows 0, 1, ... from the top, and return the font size at which they fit."""
    room = ax.bbox.height * 72 / ax.figure.dpi / len(labels)
    size = min(mpl.rcParams["font.size"], 0.85 * room)
    ax.set_yticks(range(len(labels)), labels, fontsize=size, **AS_TEXT)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0, pad=7)
    return size


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]], title: str = "") -> None:
    """A legend above the axes, where it hides no data."""
    widths = [8 + len(name) for _, name in entries]
    room = int(_LEGEND * max(ax.bbox.width / ax.figure.dpi / (0.775 * WIDTH), 0.1))
    columns = len(entries) if sum(widths) <= room else max(1, room // max(widths))
    # The names go in afterwards, since matplotlib hides one that starts with an underscore.
    box = ax.legend(
        [handle for handle, _ in entries], ["-"] * len(entries), title=title, ncols=columns,
        loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0.2, alignment="left",
        frameon=False, fontsize="small", title_fontsize="small",
    )  # fmt: skip
    for shown, (_, name) in zip(box.get_texts(), entries, strict=True):
        shown.set(text=name, **AS_TEXT)
    box.get_title().set(**AS_TEXT)

    # A title keeps clear of inset axes but not of a legend, so blank ones hold its place.
    lines = -(-len(entries) // columns) + bool(title)
    inches = (0.4 + 1.3 * lines) * mpl.rcParams["font.size"] / 72
    above = ax.figure.dpi_scale_trans + ScaledTranslation(0, 1, cast(Any, ax.transAxes))
    ax.inset_axes((0, 0, 0.1, inches), transform=above, navigate=False).set_axis_off()


def finish(ax: Axes, x: str, y: str = "") -> Axes:
    ax.set_xlabel(x, **AS_TEXT)
    ax.set_ylabel(y, **AS_TEXT)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def interval(level: float) -> str:
    return f"{100 * float(level):g}% interval"
