from pathlib import Path

import pandas as pd
import pytest

import pandas_svmbalance

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Read a file of real data or reference values, or skip the test without it."""

    def read(name):
        if not (SHARED / name).exists():
            pytest.skip(f"needs ../shared/{name}")
        return pd.read_csv(SHARED / name)

    return read


@pytest.fixture
def cps():
    return pandas_svmbalance.datasets.load_lalonde("cps")


@pytest.fixture
def nsw():
    return pandas_svmbalance.datasets.load_lalonde("nsw")
