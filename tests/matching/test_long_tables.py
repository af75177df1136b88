"""A long table is matched from a sample and passes over its partitions."""

import numpy as np
import pandas as pd
import pytest
from long_study import NAMES, ROWS, long_table
from scipy import stats
from support import assert_promise, simulate

from pandas_svmbalance import BalanceWarning, OverlapError
from pandas_svmbalance._core import sampling
from pandas_svmbalance._core.partitions import local
from pandas_svmbalance._input.study import read_study
from pandas_svmbalance._matching.designs import prepare_any
from pandas_svmbalance._matching.partitioned import table as tables
from pandas_svmbalance._solver.subsampling import warm_start


@pytest.fixture(scope="module")
def frame():
    return long_table()


@pytest.fixture
def whole(monkeypatch):
    """Match with all the rows in memory at once."""

    def call(function, *given, **options):
        with monkeypatch.context() as patch:
            patch.setattr(tables, "SHORT", 10**9)
            return function(*given, **options)

    return call


def z_of_cost(matched, treatment, weights=None):
    t = matched[treatment]
    t = t.to_numpy(float) if t.dtype.kind in "if" else t.map({"low": 0, "mid": 1, "top": 2})
    w = np.ones(len(t)) if weights is None else matched[weights]
    pull = w * (t - np.average(t, weights=w)) * (matched.cost - np.average(matched.cost, weights=w))
    return pull.sum() / np.sqrt((pull**2).sum())


@pytest.mark.parametrize(
    ("treatment", "options"),
    [
        ("t", {}),
        ("t", {"estimand": "overlap"}),
        ("t", {"estimand": "ate", "sample_weight": "w"}),
        ("t", {"tolerance": 1e-4}),
        ("arm", {"estimand": "ate"}),
        ("dose", {"estimand": "overlap"}),
        ("t", {"name": "balance"}),
        ("t", {"name": "balance", "tolerance": 2e-5}),
        ("dose", {"name": "balance", "estimand": "ate"}),
    ],
)
def test_it_is_as_balanced_and_as_large_as_the_whole_problem(frame, whole, treatment, options):
    call = frame.svmbal.weight if "name" in options else frame.svmbal.match
    matched = call(treatment, NAMES, **options)
    assert_promise(frame, matched, treatment, NAMES, dose=treatment == "dose", **options)
    weights = options.get("name", options.get("sample_weight"))
    assert abs(z_of_cost(matched, treatment, weights)) < 1.2
    assert len(matched) >= 0.95 * len(whole(call, treatment, NAMES, **options))


def test_the_record_holds_the_balance_of_all_the_rows(frame):
    table = frame.svmbal.match("t", NAMES, sample_weight="w").svmbal.balance_table()
    plain = frame.svmbal.balance_table("t", NAMES, sample_weight="w")
    pd.testing.assert_frame_equal(table[plain.columns], plain, rtol=1e-9)


def test_the_original_frame_knows_every_row(frame):
    matched = frame.svmbal.match("t", NAMES)
    scores = frame.svmbal.scores()
    assert scores.index[scores.kept].equals(matched.index)
    controls = scores[frame.t == 0]
    bins = controls.groupby(pd.cut(controls.share, [-1, 0, 0.1, 0.3, 0.6, 1]), observed=True)
    assert (bins.kept.mean() - bins.share.mean()).abs().max() < 0.03
    assert scores.score[frame.t == 1].mean() > controls.score.mean()
    pd.testing.assert_frame_equal(frame.svmbal.effect("y"), matched.svmbal.effect("y"))


def test_order_and_units_change_next_to_no_rows(frame):
    expected = frame.svmbal.match("t", NAMES).index
    other = frame.sort_values("a").assign(b=lambda table: 1000 * table.b + 5)
    kept = other.svmbal.match("t", NAMES[::-1]).index
    assert len(kept.symmetric_difference(expected)) < 0.005 * len(expected)


def test_another_seed_draws_other_rows(frame):
    first, second = (frame.svmbal.match("t", NAMES, random_state=seed).index for seed in (0, 1))
    assert 0.02 < len(first.difference(second)) / len(first) < 0.4


@pytest.mark.parametrize("mode", ["kernel", "linear"])
def test_equal_rows_are_drawn_one_by_one(frame, mode):
    table = frame.assign(a=1 * (frame.a > 0))
    cells = table.svmbal.match("t", ["a", "region"], mode=mode).groupby("t")[["a", "region"]]
    shares = cells.value_counts(normalize=True).unstack("t")
    assert (shares[0] - shares[1]).abs().max() < (0.002 if mode == "kernel" else 0.05)


def test_rare_treated_find_their_few_counterparts(whole):
    table = long_table(seed=1)
    table["t"] = 1 * (np.random.default_rng(0).random(ROWS) < 2e-5 * np.exp(2 * table.a))
    matched = table.svmbal.match("t", NAMES)
    assert_promise(table, matched, "t", NAMES)
    assert len(matched) >= 0.85 * len(whole(table.svmbal.match, "t", NAMES))


def test_rows_without_counterparts_are_counted_in_the_whole_table(frame):
    table = frame.assign(t=frame.t.mask(frame.c > 2.4, 1))
    with pytest.warns(BalanceWarning, match="no counterparts"):
        lacking = table.svmbal.match("t", NAMES).svmbal.summary().unmatched
    assert lacking.rows[0] == pytest.approx((table.c > 2.4).sum(), rel=0.005)
    with pytest.raises(OverlapError, match="no counterparts on 'c'"):
        frame.assign(t=frame.t.mask(frame.c > 1.2, 1)).svmbal.match("t", NAMES)


def test_the_first_sample_holds_the_thin_tail_that_sets_the_size():
    frame, names = simulate(300_000, columns=4, seed=2, strength=2.0)
    ((_, path),) = prepare_any(read_study(frame, "t", names)[0], "quadprog").paths
    rough = warm_start(path.problem, path.base_penalty, None)
    assert rough.kept == pytest.approx(path.at(path.base_penalty)[1].kept, rel=0.1)


def test_every_narrow_band_of_the_true_score_is_balanced(frame):
    matched = frame.svmbal.match("t", NAMES)
    counts = pd.crosstab(pd.qcut(matched.cost, 40), matched.t)
    assert stats.chi2_contingency(counts).pvalue > 0.001


def test_a_level_that_the_sample_may_miss_is_found(frame):
    table = frame.assign(flag=0.0)
    table.loc[table.index[table.t == 1][:2], "flag"] = 7.0
    matched = table.svmbal.match("t", [*NAMES, "flag"], estimand="ate")
    lacking = matched.svmbal.summary().unmatched.set_index("region")
    assert lacking.loc["flag = 7", "rows"] == 2


@pytest.mark.parametrize("pieces", [1, 7])
def test_keys_are_distinct_and_ignore_how_rows_are_split(monkeypatch, pieces):
    monkeypatch.setattr(sampling, "_BUCKET", 300)
    rng = np.random.default_rng(0)
    hashes = rng.choice(rng.integers(2**64, size=400, dtype=np.uint64), 1_000)

    def keys(cuts):
        return np.concatenate(list(sampling.row_keys(local(np.split(hashes, cuts)), len(hashes))))

    found = keys(np.sort(rng.integers(1_000, size=pieces)).repeat(2))
    assert len(set(found)) == 1_000 and found.tolist() == keys([]).tolist()
