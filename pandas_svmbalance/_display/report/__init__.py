"""The study as one self-contained HTML file, which holds aggregates and no rows."""

from os import PathLike
from pathlib import Path
from typing import Any

from ..._core.types import Labels
from ..._record.recall import Match
from ..plots import drawing
lazy from .sections import study


@drawing()
def report(
    match: Match,
    path: str | PathLike[str],
    outcome: Labels,
    labels: object,
    options: dict[str, Any],
) -> Path:
    target = Path(path).expanduser()
    # The page is finished first, so that an error leaves any earlier file as it was.
    target.write_text(study(match, outcome, labels, options), encoding="utf-8")
    return target
