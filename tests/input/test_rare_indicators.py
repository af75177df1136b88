"""Thousands of rare 0/1 columns are held sparse, and give what any other columns would."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from support import assert_promise

from pandas_svmbalance import BalanceWarning, DataError, StaleMatchError
from pandas_svmbalance._input import sparse as reading
from pandas_svmbalance._record.recall import recall

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have no counterparts")


def coded(rows=3_000, codes=300, seed=0):
    """Dense codes, an age, and a treatment and outcome that a fifth of the codes bear on."""
    rng = np.random.default_rng(seed)
    x = rng.random((rows, codes)) < 0.2 / (1 + np.arange(codes)) ** 0.5
    age = rng.normal(size=rows)
    risk = x @ (rng.normal(0, 0.5, codes) * (rng.random(codes) < 0.2)) + 0.3 * age
    t = 1 * (rng.logistic(size=rows) < risk - 1.3)
    frame = pd.DataFrame(x.astype(np.int8)).add_prefix("dx").join(pd.Series(age, name="age"))
    others = pd.DataFrame({"t": t, "y": risk + t + rng.normal(size=rows), "note": "a"})
    return frame.join(others), list(frame)


def held_as(frame, dtype):
    return frame.astype({name: dtype for name in frame if name.startswith("dx")})


@pytest.fixture(scope="module")
def study():
    frame, names = coded()
    return frame, names, frame.svmbal.match("t", names)


def test_the_promise_is_kept_on_every_code(study):
    frame, names, matched = study
    assert recall(matched).study.is_rare.sum() > 250
    assert_promise(frame, matched, "t", names, strays=True)


@pytest.mark.parametrize(
    "dtype",
    [
        pd.SparseDtype("int8", 0),
        pd.SparseDtype(bool),
        pd.SparseDtype(float, 0),
        bool,
        float,
        "Int8",
    ],
    ids=str,
)
def test_any_dtype_gives_the_same_rows_and_keeps_its_own(study, dtype):
    frame, names, expected = study
    table = held_as(frame, dtype).set_axis(frame.index[::-1] + 7)
    matched = table.svmbal.match("t", names)
    pd.testing.assert_frame_equal(matched, table.iloc[expected.index].astype(table.dtypes))
    pd.testing.assert_frame_equal(matched.svmbal.effect("y"), expected.svmbal.effect("y"))


def test_the_order_of_rows_and_columns_does_not_matter(study):
    frame, names, expected = study
    matched = frame.sample(frac=1, random_state=1).svmbal.match("t", names[::-1])
    assert set(matched.index) == set(expected.index)


@pytest.mark.parametrize("treatment", ["t", "y"])
def test_the_table_is_that_of_dense_columns(study, monkeypatch, treatment):
    frame, names, _ = study
    frame = frame.copy().assign(w=np.random.default_rng(0).integers(4, size=len(frame)))
    held = frame.svmbal.balance_table(treatment, names, sample_weight="w")
    monkeypatch.setattr(reading, "MANY_RARE", 10_000)
    dense = frame.svmbal.balance_table(treatment, names, sample_weight="w")
    same = [name for name in held if not name.startswith("p_value")]
    pd.testing.assert_frame_equal(held[same], dense[same], atol=1e-12)


def test_a_match_that_held_them_dense_is_still_recognised(study, monkeypatch):
    frame, names, _ = study
    with monkeypatch.context() as patch:
        patch.setattr(reading, "MANY_RARE", 10_000)
        matched = frame.svmbal.match("t", names, mode="linear")
    assert recall(matched).study.rare is not None
    assert matched.svmbal.balance_table().smd_after.abs().max() < 0.1


@pytest.mark.parametrize("edited", [lambda x: 1 - x, lambda x: x + 2])
def test_an_edited_code_is_noticed(study, edited):
    matched = study[2].copy()
    matched.loc[matched.index[5], "dx250"] = edited(matched["dx250"].iloc[5])
    with pytest.raises(StaleMatchError):
        matched.svmbal.balance_table()


def test_codes_that_no_control_has_are_one_group(study):
    frame, names, _ = study
    frame, holders = frame.copy(), frame.index[frame.t == 1][:40]
    for at, name in enumerate(names[-21:-1]):
        frame[name] = frame.index.isin(holders[2 * at : 2 * at + 2]) * 1
    with pytest.warns(BalanceWarning, match=r"40 treated rows .* any of dx280, dx281"):
        frame.svmbal.match("t", names)


def test_a_wide_table_is_never_made_dense(tmp_path):
    rows, codes, rng = 8_000, 4_000, np.random.default_rng(0)
    ones = sparse.random(rows, codes, 0.004, "csc", "int8", rng, lambda n: np.ones(n))
    columns = {f"dx{j}": pd.arrays.SparseArray.from_spmatrix(ones[:, [j]]) for j in range(codes)}
    frame = pd.DataFrame(columns | {"t": rng.random(rows) < 0.3, "y": rng.normal(size=rows)})
    tracemalloc.start()
    try:
        matched = frame.svmbal.match("t", list(columns))
        table, effect = matched.svmbal.balance_table(), matched.svmbal.effect("y")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < rows * codes * 4
    assert len(table) == codes and table.smd_after.abs().max() < 0.1
    assert effect.ci_low.item() < 0 < effect.ci_high.item()
    assert len(str(matched.svmbal.summary())) < 3_000
    assert matched.svmbal.report(tmp_path / "study.html").stat().st_size < 2_000_000


def test_columns_that_are_not_rare_count_towards_the_limit():
    x = np.random.default_rng(0).random((60, 2_100)) < 0.02
    frame = pd.DataFrame(np.where(x, 1, np.nan)).copy().assign(t=np.arange(60) % 2)
    with pytest.raises(DataError, match=r"limit of 2,000.*0 where a code is absent"):
        frame.svmbal.match("t", range(2_100))
