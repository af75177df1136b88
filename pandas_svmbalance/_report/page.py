"""Pieces of HTML. Each function escapes the text that it is given."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable
from html import escape

import matplotlib.style

from .._plots.canvas import Sheet
from .._summary import Grid, html_table, plain

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }
h1 { font-size: 1.7rem; line-height: 1.25; }
h2 { margin-top: 2.5rem; border-bottom: 2px solid #005a9c; break-after: avoid; }
p, li { max-width: 46rem; }
table { display: block; overflow-x: auto; border-collapse: collapse; margin: 1.2rem 0;
  font-size: 0.9rem; font-variant-numeric: tabular-nums; }
th, td { padding: 0.25rem 0.6rem; border-bottom: 1px solid #e2e2e2; vertical-align: top; }
thead th { border-bottom-color: #6b6b6b; vertical-align: bottom; }
tbody th { font-weight: 500; min-width: 5.5rem; max-width: 22rem; }
.figures { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(26rem, 100%), 1fr));
  gap: 1.5rem; margin: 1.5rem 0; }
figure { margin: 0; break-inside: avoid; }
img { width: 100%; }
figcaption { font-size: 0.85rem; color: #4a4a4a; }
.caution { border-left: 4px solid #d55e00; background: #fdf3ec; padding: 0.5rem 0.8rem; }
@media print { body { font-size: 11px; max-width: none; } table { font-size: 8px; } }
"""
# Text stays text in the figures, and the same match gives the same file.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "svmbal", "font.size": 11}


def document(title: str, body: Iterable[str]) -> str:
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"{tag('title', title)}\n<style>{_STYLE}</style>\n</head>\n<body>",
            tag("h1", title),
            *body,
            "</body>\n</html>\n",
        ]
    )


def tag(name: str, text: str) -> str:
    return f"<{name}>{escape(plain(text))}</{name}>"


def caution(text: str) -> str:
    return f'<p class="caution">{escape(plain(text))}</p>'


def table(grid: Grid) -> str:
    return html_table([[plain(cell) for cell in row] for row in grid])


def bullets(items: Iterable[str]) -> str:
    return f"<ul>{''.join(tag('li', item) for item in items)}</ul>"


def figures(parts: Iterable[str]) -> str:
    return f'<div class="figures">{"".join(parts)}</div>'


def figure(draw: Callable[[Sheet], object], caption: str) -> str:
    """A figure as an image of its own, whose ids and styles cannot reach the page."""
    svg = io.BytesIO()
    with matplotlib.style.context(["default", _SVG]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        draw(sheet := Sheet())
        sheet.savefig(svg, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
    image = f'<img alt="{escape(plain(caption))}" src="{source}">'
    return f"<figure>{image}{tag('figcaption', caption)}</figure>"
