"""The bundled job-training data."""

import pytest
from pandas.testing import assert_frame_equal

from pandas_svmbalance import DataError
from pandas_svmbalance.datasets import load_lalonde


@pytest.mark.parametrize(
    ("controls", "count", "difference"), [("cps", 15_992, -8497.52), ("NSW", 260, 1794.34)]
)
def test_the_published_sizes_and_differences(controls, count, difference):
    earnings = load_lalonde(controls).groupby("treat")["re78"]
    assert earnings.size().to_dict() == {0: count, 1: 185}
    assert earnings.mean().diff()[1] == pytest.approx(difference, abs=0.01)


def test_ten_complete_covariates():
    df = load_lalonde()
    assert df.columns.drop(["treat", "re78"]).tolist() == [
        "age", "educ", "black", "hisp", "married", "nodegree", "re74", "re75", "u74", "u75"
    ]  # fmt: skip
    assert df.notna().all(axis=None)
    assert df["u74"].equals((df["re74"] == 0).astype("int64"))
    assert df["u75"].equals((df["re75"] == 0).astype("int64"))


def test_both_samples_have_the_same_trainees():
    assert_frame_equal(*(load_lalonde(name).query("treat == 1") for name in ("cps", "nsw")))


def test_other_controls_are_refused():
    with pytest.raises(DataError, match=r"'psid' is not .cps. or .nsw."):
        load_lalonde("psid")
