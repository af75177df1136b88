"""The same on worker processes, from parquet files."""

import os
import signal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from long_study import NAMES, ROWS, long_table

from pandas_svmbalance import DataWarning
from pandas_svmbalance._dask.partitions import DaskPartitions
from pandas_svmbalance._matching.partitioned.matcher import PartitionedMatcher

pytestmark = pytest.mark.usefixtures("client")


def stored(frame, folder, files=4):
    for at, rows in enumerate(np.array_split(np.arange(len(frame)), files)):
        frame.take(rows).to_parquet(folder / f"part.{at}.parquet", index=True)
    return dd.read_parquet(folder)


@pytest.mark.parametrize(("call", "treatment"), [("match", "arm"), ("weight", "dose")])
def test_a_study_from_parquet(frame, tmp_path, call, treatment):
    (source := tmp_path / "source").mkdir()
    expected = getattr(frame.svmbal, call)(treatment, NAMES, sample_weight="w")
    lazy = getattr(stored(frame, source).svmbal, call)(treatment, NAMES, sample_weight="w")
    lazy.to_parquet(tmp_path / "kept")
    matched = dd.read_parquet(tmp_path / "kept")
    assert len(matched.index.compute().symmetric_difference(expected.index)) < 0.01 * len(expected)
    ours, theirs = matched.svmbal.effect("y"), expected.svmbal.effect("y")
    assert ((ours.estimate - theirs.estimate).abs() <= 0.2 * theirs.std_error).all()
    assert matched.svmbal.summary().regions.empty


def test_a_short_table_warns_in_the_callers_process(frame, tmp_path):
    table = frame.head(2_000).assign(t=lambda own: own.t.mask(own.index < 3))
    with pytest.warns(DataWarning, match="3 row"):
        lazy = stored(table, tmp_path).svmbal.match("t", NAMES)
    with pytest.warns(DataWarning, match="3 row"):
        assert lazy.compute().index.equals(table.svmbal.match("t", NAMES).index)


def test_a_worker_that_is_killed_midway_changes_nothing(client, frame, tmp_path, monkeypatch):
    table = stored(frame, tmp_path)
    expected, solve, killed = (
        table.svmbal.match("t", NAMES).compute(),
        PartitionedMatcher._solve,
        [],
    )

    def kill_and_solve(*given):
        if not killed:
            held = client.has_what()
            fullest = max(held, key=lambda worker: len(held[worker]))
            killed.append(client.run(os.getpid, workers=[fullest])[fullest])
            os.kill(killed[0], signal.SIGKILL)
        return solve(*given)

    monkeypatch.setattr(PartitionedMatcher, "_solve", kill_and_solve)
    found = table.svmbal.match("t", NAMES).compute()
    assert killed and found.attrs == expected.attrs
    pd.testing.assert_frame_equal(found, expected)
    client.wait_for_workers(2)


def test_the_client_gets_only_samples(tmp_path, monkeypatch):
    rows, gather, longest = 4 * ROWS, DaskPartitions.__iter__, []

    def length(value):
        if isinstance(value, np.ndarray | pd.DataFrame):
            return max(value.shape, default=0)
        inner = vars(value).values() if hasattr(value, "__dict__") else value
        is_nested = hasattr(value, "__dict__") or isinstance(value, list | tuple)
        return max(map(length, inner), default=0) if is_nested else 0

    def counted(parts):
        found = list(gather(parts))
        longest.append(sum(map(length, found)))
        return iter(found)

    monkeypatch.setattr(DaskPartitions, "__iter__", counted)
    matched = stored(long_table(rows), tmp_path).svmbal.match("t", NAMES)
    assert matched.svmbal.summary().rows.kept.sum() > rows / 3
    assert abs(matched.svmbal.effect("y").estimate.item() - 1) < 0.02
    assert 0 < max(longest) < rows / 4
