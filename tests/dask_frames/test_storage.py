"""Workers that are short of memory keep their rows in files, unless they may not spill."""

import os
import time
from contextlib import contextmanager
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.sizeof import sizeof
from distributed import Client, LocalCluster
from distributed.protocol import deserialize, deserialize_bytes, serialize, serialize_bytes
from long_study import NAMES
from threadpoolctl import threadpool_info

from pandas_svmbalance._dask import storage
from pandas_svmbalance._dask.partitions import DaskPartitions


@contextmanager
def full_workers(folder, **memory):
    """Two, each of which counts as full from the start."""
    settings = {f"distributed.worker.memory.{name}": value for name, value in memory.items()}
    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": folder}
    with (
        dask.config.set(settings),
        LocalCluster(n_workers=2, threads_per_worker=1, **where) as cluster,
        Client(cluster) as client,
    ):
        client.run(lambda: setattr(storage, "_IN_MEMORY", -1))
        yield


def files(folder):
    return list(Path(folder).rglob("svmbal-*"))


def test_rows_in_files_give_the_results_of_rows_in_memory(frame, tmp_path):
    dd.from_pandas(frame, npartitions=3).to_parquet(tmp_path / "source")
    table = dd.read_parquet(tmp_path / "source")

    def study():
        lazy = table.svmbal.weight("t", NAMES, sample_weight="w")
        return lazy.compute(), lazy.svmbal.balance_table(), lazy.svmbal.effect("y")

    expected = study()
    with full_workers(tmp_path):
        for found, wanted in zip(study(), expected, strict=True):
            pd.testing.assert_frame_equal(found, wanted)


@pytest.mark.parametrize(
    ("memory", "count"),
    [({}, 3), ({"target": False, "spill": False}, 0), ({"max-spill": "1GB"}, 0)],
)
def test_only_a_worker_that_may_spill_freely_writes(tmp_path, memory, count):
    table = dd.from_pandas(pd.DataFrame({"x": np.arange(30.0)}), npartitions=3)
    with full_workers(tmp_path, **memory):
        parts = DaskPartitions.of(table).map(lambda part: part.x.to_numpy()).store()
        assert np.array_equal(np.concatenate(list(parts)), np.arange(30.0))
        assert len(files(tmp_path)) == count
        del parts
        deadline = time.monotonic() + 60
        while files(tmp_path) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not files(tmp_path)


def test_a_file_is_private_and_is_sent_whole_but_not_spilled(tmp_path):
    arrays = [np.arange(3, dtype=np.int8), np.empty(0), np.eye(300).T]
    held = storage._OnDisk.of(arrays, tmp_path)
    assert os.name != "posix" or not files(tmp_path)[0].stat().st_mode & 0o077
    assert all(array.flags.aligned for array in held.value)
    assert sizeof(held) > arrays[-1].nbytes > 100 * len(spilled := serialize_bytes(held))
    assert all(map(np.array_equal, deserialize_bytes(spilled).value, arrays, strict=True))
    sent = serialize(held, context={"sender": "another machine"})
    held.path.unlink()
    assert all(map(np.array_equal, deserialize(*sent).value, arrays, strict=True))


def test_a_task_gives_blas_one_thread():
    def limits(_):
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    table = dd.from_pandas(pd.DataFrame({"x": range(4)}), npartitions=2)
    assert list(DaskPartitions.of(table).map(limits)) == [{1}, {1}]
