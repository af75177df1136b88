import pytest
from distributed import Client, LocalCluster
from long_study import long_table

import pandas_svmbalance.dask  # noqa: F401


@pytest.fixture(scope="session")
def frame():
    return long_table()


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Two worker processes on loopback."""
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=tmp_path_factory.mktemp("workers"),
        ) as cluster,
        Client(cluster) as connected,
    ):
        yield connected
