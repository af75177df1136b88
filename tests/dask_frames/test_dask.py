"""A Dask DataFrame gives what the same rows give in pandas, however it is split."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from long_study import NAMES, ROWS

from pandas_svmbalance import (
    ColumnError,
    DataError,
    DataWarning,
    NoMatchError,
    StaleMatchError,
)


def split(frame, cuts):
    """Partitions between these positions, which may repeat."""
    pieces = [frame.iloc[a:b] for a, b in zip([0, *cuts], [*cuts, len(frame)], strict=True)]
    return dd.from_map(lambda piece: piece, pieces, meta=frame.iloc[:0], enforce_metadata=False)


def assert_agree(lazy, expected):
    kept = lazy.compute()
    assert len(kept.index.symmetric_difference(expected.index)) <= 0.01 * len(expected)
    ours, theirs = lazy.svmbal.effect("y"), expected.svmbal.effect("y")
    assert ((ours.estimate - theirs.estimate).abs() <= 0.2 * theirs.std_error).all()
    pd.testing.assert_frame_equal(ours, kept.svmbal.effect("y"), rtol=1e-5)
    pd.testing.assert_frame_equal(lazy.svmbal.balance_table(), kept.svmbal.balance_table())
    pd.testing.assert_frame_equal(lazy.svmbal.summary().rows, kept.svmbal.summary().rows)


@pytest.mark.parametrize("rows", [3_000, ROWS])
@pytest.mark.parametrize(
    ("call", "treatment", "options"),
    [
        ("match", "t", {}),
        ("match", "t", {"mode": "linear", "estimand": "overlap", "tolerance": 0.02}),
        ("match", "arm", {}),
        ("match", "dose", {"sample_weight": "w"}),
        ("weight", "t", {"estimand": "ate"}),
        ("weight", "dose", {"mode": "linear"}),
    ],
)
def test_the_same_as_pandas(frame, rows, call, treatment, options):
    table = frame.head(rows).sort_values(treatment)
    lazy = split(table, [0, 1, rows // 5, rows // 5, rows // 2, rows])
    found, expected = (getattr(t.svmbal, call)(treatment, NAMES, **options) for t in (lazy, table))
    assert isinstance(found, dd.DataFrame) and found.npartitions == lazy.npartitions
    assert_agree(found, expected)


def test_rows_that_tie_on_the_hard_margin(frame):
    lazy, options = (
        split(frame, [70_000, 71_000]),
        {"covariates": ["region", "c"], "mode": "linear"},
    )
    assert_agree(lazy.svmbal.match("t", **options), frame.svmbal.match("t", **options))


@pytest.mark.parametrize("rows", [3_000, ROWS])
def test_unknown_categories_and_rows_that_are_left_out(frame, rows):
    table = frame.head(rows).sort_values("region")
    table = table.assign(t=table.t.mask(np.arange(rows) < 40))
    lazy = split(table, [40, rows // 4, rows // 2]).astype({"region": "category"})
    assert not lazy.region.cat.known
    with pytest.warns(DataWarning, match="40 row"):
        expected = table.svmbal.match("t", NAMES)
    with pytest.warns(DataWarning, match="40 row"):
        assert_agree(lazy.svmbal.match("t", NAMES), expected)


@pytest.mark.parametrize("rows", [3_000, ROWS])
@pytest.mark.parametrize("treatment", ["arm", "dose"])
def test_the_balance_of_a_table_as_it_stands(frame, rows, treatment):
    table = frame.head(rows)
    found, expected = (
        each.svmbal.balance_table(treatment, NAMES, sample_weight="w")
        for each in (split(table, [9, 2_000]), table)
    )
    pd.testing.assert_frame_equal(found, expected, rtol=1e-7)


@pytest.mark.parametrize("rows", [3_000, ROWS])
def test_the_record_survives_parquet(frame, tmp_path, rows):
    lazy = dd.from_pandas(frame.head(rows), npartitions=3).svmbal.weight("t", NAMES)
    lazy.assign(z=lazy.y * 2).to_parquet(tmp_path)
    expected = 2 * lazy.svmbal.effect("y").estimate.item()
    for stored in (dd.read_parquet(tmp_path), pd.read_parquet(tmp_path)):
        assert stored.svmbal.effect("z").estimate.item() == pytest.approx(expected)
    assert len(dd.read_parquet(tmp_path).compute().svmbal.table_one()) > len(NAMES)


@pytest.mark.parametrize("rows", [3_000, ROWS])
def test_a_changed_frame_is_stale(frame, rows):
    lazy = dd.from_pandas(frame.head(rows), npartitions=3).svmbal.weight("t", NAMES)
    for changed in (lazy[lazy.a > -2], lazy.assign(a=lazy.a + 1), lazy.assign(weight=1.0)):
        with pytest.raises(StaleMatchError):
            changed.svmbal.summary()


def test_a_partition_may_come_back_in_another_order_but_not_with_other_rows(frame):
    state = {"change": lambda piece: piece}
    pieces = [frame.iloc[:100_000], frame.iloc[100_000:]]
    lazy = dd.from_map(lambda at: state["change"](pieces[at]), [0, 1], meta=frame.iloc[:0])
    matched = lazy.svmbal.match("t", NAMES)
    expected = matched.compute().index
    state["change"] = lambda piece: piece[::-1]
    assert matched.compute().index.sort_values().equals(expected)
    state["change"] = lambda piece: piece[1:]
    with pytest.raises(StaleMatchError, match="other rows"):
        matched.compute()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t.assign(a=t.a.mask(t.index == 77_777, np.inf)), "'a' has 1 infinite"),
        (lambda t: t.assign(region=t.region.mask(t.index == 77_777, "East")), "letter case"),
        (lambda t: t.assign(t=t.t.mask(t.index == 77_777, 9)), "stray code"),
    ],
)
def test_one_bad_row_in_a_long_table_is_refused(frame, edit, message):
    with pytest.raises(DataError, match=message):
        split(edit(frame), [100_000]).svmbal.match("t", NAMES)


@pytest.fixture
def unreadable(frame):
    """Reading it fails, so any other error came at once."""
    return dd.from_map(lambda _: 1 / 0, [0, 1], meta=frame.iloc[:0])


@pytest.mark.parametrize(
    "option",
    [
        {"exact": "region"},
        {"by": "region"},
        {"unit": "w"},
        {"ratio": 1},
        {"trim": True},
        {"target": {"a": 0}},
    ],
    ids=str,
)
def test_an_unsupported_option_says_so_at_once(unreadable, option):
    with pytest.raises(DataError, match=rf"{next(iter(option))}= .* not supported .* compute\(\)"):
        unreadable.svmbal.match("t", NAMES, **option)


def test_other_mistakes_are_named_at_once(unreadable):
    with pytest.raises(DataError, match="cluster= "):
        unreadable.svmbal.effect("y", cluster="region")
    with pytest.raises(ColumnError, match="Did you mean 'region'"):
        unreadable.svmbal.match("t", ["regoin"])
    with pytest.raises(DataError, match="mode='lineal'"):
        unreadable.svmbal.match("t", NAMES, mode="lineal")
    with pytest.raises(DataError, match="MatchIt"):
        unreadable.svmbal.match("t", NAMES, caliper=0.2)
    with pytest.raises(AttributeError, match=r"'pairs'.*compute\(\)"):
        unreadable.svmbal.pairs()


def test_a_frame_with_no_match_or_an_unsupported_one(frame):
    table = frame.head(2_000)
    with pytest.raises(NoMatchError):
        dd.from_pandas(table, npartitions=2).svmbal.summary()
    matched = table.svmbal.match("t", NAMES[:2], exact="region")
    with pytest.raises(DataError, match="matched with exact="):
        split(matched, [100]).svmbal.summary()
