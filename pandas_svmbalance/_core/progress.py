"""A progress line for work that lasts."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

lazy from tqdm import tqdm

_DELAY = 2.0  # seconds of silence before the line appears

_line: ContextVar[Any] = ContextVar("progress", default=None)


@contextmanager
def showing(task: str, wanted: bool | None) -> Iterator[None]:
    """Count `tick`s on stderr: always, never, or (None) in a terminal or notebook."""
    if wanted is False or (wanted is None and not _watched()):
        yield
        return
    layout = "{desc}: {n} steps [{elapsed}]"
    with tqdm(desc=task, bar_format=layout, delay=0 if wanted else _DELAY, leave=False) as line:
        token = _line.set(line)
        try:
            yield
        finally:
            _line.reset(token)


def tick() -> None:
    if (line := _line.get()) is not None:
        line.update()


def _watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
