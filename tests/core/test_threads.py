"""Calls from several threads give the serial result, and leave the process as it was."""

import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import matplotlib as mpl
import pytest
from support import simulate
from threadpoolctl import threadpool_info

from pandas_svmbalance._core import threads


def limits():
    return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]


def test_a_pool_gives_the_serial_rows_and_changes_nothing(tmp_path):
    def work(seed):
        frame, names = simulate(1500 + 4000 * (seed % 3), columns=8, seed=seed)
        matched = frame.assign(y=frame.x0**2).svmbal.match("t", names)
        page = matched.svmbal.report(tmp_path / f"{seed}.html").read_bytes() if seed < 2 else None
        return matched.index.tolist(), matched.svmbal.effect("y").estimate.item(), page

    serial = list(map(work, range(6)))
    before = limits(), list(warnings.filters), mpl.rcParams["svg.fonttype"]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, range(6))) == serial
        assert (limits(), warnings.filters, mpl.rcParams["svg.fonttype"]) == before


def test_the_first_caller_may_leave_first():
    with threads.own_threads():
        pass
    before, second_is_in, first_has_left = limits(), threading.Event(), threading.Event()

    def second():
        with threads.own_threads():
            second_is_in.set()
            first_has_left.wait(60)
            return limits()

    with ThreadPoolExecutor(1) as pool:
        with threads.own_threads():
            held = pool.submit(second)
            second_is_in.wait(60)
        first_has_left.set()
        assert set(held.result()) <= {1}
        assert limits() == before


def test_nested_passes_finish_where_threads_inherit_their_context():
    script = """
from pandas_svmbalance._core import threads
threads._allowed = lambda: 2
inner = lambda at: sum(threads.parallel_map(abs, range(at), 10**9))
with threads.own_threads():
    print(*threads.parallel_map(inner, [3, 4, 5], 10**9))
"""
    command = [sys.executable, "-X", "thread_inherit_context=1", "-c", script]
    assert subprocess.check_output(command, text=True, timeout=120).split() == ["3", "6", "10"]


FOUR, NONE = {"num_threads": 4}, {"num_threads": 1, "threading_layer": "disabled"}


@pytest.mark.parametrize(
    ("loaded", "allowed"),
    [
        ([FOUR, NONE], 4),
        ([FOUR, {"num_threads": 1}], 4),
        ([NONE], 6),
        ([], 6),
        ([{"num_threads": 1}], 1),
    ],
)
def test_one_single_threaded_or_unseen_blas_leaves_the_passes_parallel(
    monkeypatch, loaded, allowed
):
    monkeypatch.setattr(threads, "_blas", lambda: SimpleNamespace(info=lambda: loaded))
    monkeypatch.setattr(os, "cpu_count", lambda: 6)
    assert threads._allowed() == allowed
