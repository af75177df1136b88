"""The package's errors and warnings."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from inspect import currentframe
from types import FrameType

_PACKAGE = __name__.partition(".")[0]


class SVMBalanceError(Exception):
    """Base class of every error that this package raises."""


class DataError(SVMBalanceError, ValueError):
    """The table or an argument cannot be used as given."""


class ColumnError(SVMBalanceError, KeyError):
    """A named column is not in the table."""

    def __str__(self) -> str:
        # KeyError would show the message in quotes.
        return str(self.args[0])


class OverlapError(DataError):
    """No subset was found that keeps the promise of balance."""


class NoMatchError(DataError):
    """The frame carries no match."""


class StaleMatchError(DataError):
    """The frame was filtered or edited after it was matched."""


class RecordError(DataError):
    """The stored match record is damaged, or comes from a newer release."""


class NotEstimableError(DataError):
    """These rows cannot give this estimate; the message is the cause and the remedy."""


class SVMBalanceWarning(UserWarning):
    """Base class of every warning that this package gives."""


class DataWarning(SVMBalanceWarning):
    """Rows were left out because a value is missing, or were trimmed."""


class BalanceWarning(SVMBalanceWarning):
    """A result rests on rows that are not fully balanced."""


class ConvergenceWarning(SVMBalanceWarning):
    """The subset is balanced, but a larger one may exist."""


Caution = tuple[str, type[SVMBalanceWarning]]
_collected: ContextVar[list[str] | None] = ContextVar("warnings", default=None)
_deferred: ContextVar[list[Caution] | None] = ContextVar("deferred", default=None)


@contextmanager
def collecting_warnings() -> Iterator[list[str]]:
    """Also note this thread's warnings, and give each only once. No filter is touched."""
    messages: list[str] = []
    token = _collected.set(messages)
    try:
        yield messages
    finally:
        _collected.reset(token)


@contextmanager
def deferring_warnings() -> Iterator[list[Caution]]:
    """Note this thread's warnings in place of giving them, for a caller in another process."""
    cautions: list[Caution] = []
    token = _deferred.set(cautions)
    try:
        yield cautions
    finally:
        _deferred.reset(token)


def warn(message: str, category: type[SVMBalanceWarning]) -> None:
    """Warn, pointing at the first line outside this package."""
    if (cautions := _deferred.get()) is not None:
        cautions.append((message, category))
        return
    if (messages := _collected.get()) is not None:
        if message in messages:
            return
        messages.append(message)
    frame, level = currentframe(), 1
    while frame is not None and _package(frame) == _PACKAGE:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def _package(frame: FrameType) -> str:
    name = str(frame.f_globals.get("__name__", "")).partition(".")[0]
    # The accessor's methods are wrapped by a context manager.
    return _PACKAGE if name == "contextlib" else name


def listing(items: Iterable[object], most: int = 6) -> str:
    """Join items for a message, cutting a long list short."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
