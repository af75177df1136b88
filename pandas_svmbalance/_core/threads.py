"""Parallel passes whose result does not depend on the number of threads.

BLAS splits its sums by thread count, so it is held to one thread, and we spread fixed pieces of
work over the threads that it would have used.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from .types import Floats

WORTH_THREADS = 1_000_000  # array cells
_MOST_THREADS = 8  # past these, memory sets the pace

_lock = threading.Lock()
_callers, _workers = 0, 1
_release = ExitStack()
# The threads over which this one may spread its work.
_pool: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that it is found too)

    return ThreadpoolController().select(user_api="blas")


def _allowed() -> int:
    """What the user lets BLAS have. One that is unseen, or built without threads, says nothing."""
    seen = [
        each["num_threads"] for each in _blas().info() if each.get("threading_layer") != "disabled"
    ]
    return min(max(seen, default=os.cpu_count() or 1), _MOST_THREADS)


def _limit_this_thread() -> AbstractContextManager[object]:
    return _blas().limit(limits=1)


def _start_worker() -> None:
    _limit_this_thread()
    _pool.set(None)  # a thread that inherited the pool would wait on itself


@contextmanager
def own_threads(most: int = _MOST_THREADS) -> Iterator[None]:
    """Hold BLAS to one thread until the last caller leaves, and use up to `most` of our own.

    Where its limit is one for the whole process, only the thread that set it may undo it, and the
    first caller need not be the last to leave. So a thread of our own sets it. Where each thread
    has a limit, each sets its own.
    """
    global _callers, _workers
    with _lock:
        if not _callers:
            _workers = _allowed()
            owner, held = _release.enter_context(ThreadPoolExecutor(1)), ExitStack()
            _release.callback(lambda: owner.submit(held.close).result())
            owner.submit(lambda: held.enter_context(_limit_this_thread())).result()
        _callers += 1
    pool = ThreadPoolExecutor(count := min(_workers, most), __name__, _start_worker)
    before = _pool.set(pool if count > 1 else None)
    try:
        with _limit_this_thread():
            yield
    finally:
        _pool.reset(before)
        pool.shutdown(cancel_futures=True)
        with _lock:
            _callers -= 1
            if not _callers:
                _release.close()


class Scratch(threading.local):
    """Memory that each thread uses again for one run of rows after another, since fresh pages
    cost more than most sums."""

    _cells = np.empty(0, dtype=np.float32)

    def matrix(self, height: int, width: int) -> Floats:
        """It is overwritten by this thread's next one."""
        if len(self._cells) < height * width:
            self._cells = np.empty(height * width, dtype=np.float32)
        return self._cells[: height * width].reshape(height, width)


def parallel_map[T, R](work: Callable[[T], R], items: Sequence[T], cells: int) -> Iterator[R]:
    """Apply `work` to each item in order, in threads if it touches enough array `cells` to pay."""
    if cells >= WORTH_THREADS and len(items) > 1 and (pool := _pool.get()):
        yield from pool.map(work, items)
    else:
        yield from map(work, items)
