"""Effects on rows in partitions, against those on the whole matched frame."""

import pickle
import warnings
from dataclasses import replace

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from outcomes import GAPPED, X, simulate, with_gaps

from pandas_svmbalance import DataError
from pandas_svmbalance._core.partitions import Partitions
from pandas_svmbalance._effects import flexible, order
from pandas_svmbalance._record.recall import recall
from pandas_svmbalance._tables.partitioned_effect import partitioned_effect


class Remote(Partitions):
    """Pickles every function, as for another process, and logs its size and the passes made."""

    def __init__(self, count, load, log):
        self.count, self.load, self.log = count, load, log

    def __reduce__(self):
        raise AssertionError("A function refers to the partitions.")

    def __len__(self):
        return self.count

    def __iter__(self):
        self.log["passes"] += 1
        return (pickle.loads(pickle.dumps(self.load(at))) for at in range(self.count))

    def __getitem__(self, at):
        return self.load(at)

    def _sent(self, work):
        self.log["bytes"] = max(self.log["bytes"], len(text := cloudpickle.dumps(work)))
        return text

    def map(self, work, *others):
        text = self._sent(work)

        def load(at):
            with warnings.catch_warnings(action="error"):
                return pickle.loads(text)(self.load(at), *[other[at] for other in others])

        return Remote(self.count, load, self.log)

    def reduce(self, combine):
        return super().reduce(pickle.loads(self._sent(combine)))

    def persist(self):
        return Remote(self.count, list(self).__getitem__, self.log)

    def transpose(self, count):
        return Remote(count, list(map(list, zip(*self, strict=True))).__getitem__, self.log)


def split(rows, outcomes, by):
    """Sorted by a column and cut unevenly, with some partitions empty and one a single row."""
    match, places = recall(rows), np.argsort(rows[by].to_numpy(), kind="stable")
    parts = []
    for own in np.split(places, [0, 1, len(rows) // 7, len(rows) // 7, len(rows) * 3 // 4]):
        study = replace(match.study.take(own), rows=np.arange(len(own)))
        parts.append((study, match.hashes[own], rows[outcomes].take(own)))
    return match.record, Remote(len(parts), parts.__getitem__, {"passes": 0, "bytes": 0})


def compare(rows, outcomes=("y",), by="t", **options):
    """The table and the log of passes, once both ways gave the same table and warnings."""
    record, parts = split(rows, list(outcomes), by)
    with warnings.catch_warnings(record=True, action="always") as first:
        expected = rows.svmbal.effect(list(outcomes), **options)
    with warnings.catch_warnings(record=True, action="always") as second:
        found = partitioned_effect(record, parts, outcomes, **options)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-5, atol=1e-9)
    assert [str(each.message) for each in second] == [str(each.message) for each in first]
    return found, parts.log


@pytest.fixture(autouse=True)
def few_rows_held(monkeypatch):
    monkeypatch.setattr(order, "MOST_HELD", 600)
    monkeypatch.setattr(order, "_SORTED_TOGETHER", 500)


@pytest.fixture(scope="module")
def matched():
    return simulate(4000).svmbal.match("t", X)


def design(name):
    frame, options = simulate(4000), {"estimand": name}
    if name == "arms":
        frame["t"], options = frame.t.mask(frame.site > 40, 2), {"treatment_type": "arms"}
    elif name.endswith("dose"):
        frame["t"] = (0.3 * frame.a + frame.w) * (frame.site > 20 if name == "zero dose" else 1)
        frame["y"], options = frame.y + frame.t**2, {}
    return frame, options


@pytest.mark.parametrize("call", ["match", "weight"])
@pytest.mark.parametrize("name", ["att", "atc", "ate", "overlap", "arms", "dose", "zero dose"])
def test_each_design_gives_the_table_of_the_whole_frame(name, call):
    frame, options = design(name)
    rows = getattr(frame.svmbal, call)("t", X, **options)
    found, _ = compare(rows, ("y", "event"), by="t" if call == "match" else "y")
    assert np.isfinite(found.std_error).all()


@pytest.mark.parametrize("adjust", ["auto", "none", "linear", "kernel"])
def test_each_adjustment_does_with_survey_weights_and_categories(adjust):
    frame = simulate(4000).assign(
        ward=lambda f: (f.site * 2 + (f.w > 2)).astype("category"),
        kind=lambda f: np.where(f.index % 500 == 0, "rare", np.where(f.w > 1, "one", "other")),
        y=lambda f: f.y + np.sin(f.site) + 9 * (f.kind == "rare"),
    )
    rows = frame.svmbal.match(
        "t", [*X, "ward", "kind"], estimand="ate", sample_weight="w", mode="linear"
    )
    found, _ = compare(rows, by="site", adjust=adjust, inference="sample", level=0.9)
    assert found.method.item() == adjust


@pytest.mark.parametrize("measure", ["difference", "ratio", "odds_ratio"])
def test_few_events_get_their_allowance(matched, measure):
    rows = matched.assign(y=np.where(matched.c > 2.3, "yes", "no"))
    found, _ = compare(rows, by="c", measure=measure, reference=1)
    assert "few events" in found.allowance_for.item()


@pytest.mark.parametrize("kind", ["number", "category", "dose"])
@pytest.mark.parametrize("missing", ["either", "at_random"])
def test_gaps_in_a_covariate_are_read_alike(kind, missing):
    rows = with_gaps(0, 4000, kind).svmbal.match("t", GAPPED)
    found, _ = compare(rows, by="other", missing=missing)
    assert ("missing values" in found.allowance_for.item()) == (missing == "either")


def test_missing_outcomes_give_the_same_warnings(matched):
    rows = matched.assign(y=matched.y.mask((matched.t == 1) & (matched.a > 0.3)))
    found, _ = compare(rows, ("y", "event"), by="y")
    assert found.missing_treated.tolist() == [rows.y.isna().sum(), 0]


@pytest.mark.filterwarnings("ignore::pandas_svmbalance.BalanceWarning")
@pytest.mark.parametrize("outcome", ["y", "event"])
def test_rows_without_counterparts_widen_the_interval_alike(monkeypatch, outcome):
    monkeypatch.setattr(flexible, "TUNING_ROWS", 400)
    frame = simulate(4000).assign(alone=lambda f: (f.t == 1) & (f.site < 4))
    frame = frame.assign(y=frame.y + 5 * frame.alone, event=frame.event | frame.alone)
    rows = frame.svmbal.match("t", [*X, "alone"])
    found, _ = compare(rows, (outcome,), by="site")
    assert "rows without counterparts" in found.allowance_for.item()


@pytest.mark.parametrize("ties", ["one pair", "all"])
def test_equal_rows_in_different_partitions_leave_the_subsample_alone(ties):
    frame = simulate(4000)
    if ties == "all":
        frame[X] = frame[X].round()
    else:
        first, second = frame.index[frame.t == 1][[0, -1]]
        frame.loc[second, X] = frame.loc[first, X]
    rows = frame.svmbal.match("t", X, mode="linear")
    assert rows.duplicated([*X, "t"]).any()
    compare(rows, by="w")


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (lambda f: f.a, {}, "a copy of"),
        (lambda f: f.a - 2 * f.b, {}, "linear combination"),
        (lambda f: 0 * f.a, {}, "same value"),
        (lambda f: np.nan * f.a, {}, "is missing in every"),
        (lambda f: f.y.mask(f.site < 2, np.inf), {}, "infinite"),
        (lambda f: np.where(f.t, "high", "low"), {}, "holds the labels"),
        (lambda f: f.y.where(f.t == 1), {}, "needs two"),
        (lambda f: f.event + 1, {"measure": "ratio"}, "coded 1 and 2"),
        (lambda f: f.event + f.t, {"measure": "odds_ratio"}, "needs a yes/no"),
        (lambda f: f.y - 50, {"measure": "ratio"}, "positive means"),
        (lambda f: pd.to_datetime(f.site, unit="D"), {"measure": "ratio"}, "holds dates"),
        (lambda f: f.y, {"measure": "rmst"}, "needs time="),
        (lambda f: f.y, {"level": 95}, "between 0 and 1"),
    ],
)
@pytest.mark.filterwarnings("ignore::pandas_svmbalance.DataWarning")
def test_refusals_are_those_of_the_whole_frame(matched, values, options, message):
    rows = matched.assign(y=values(matched))
    with pytest.raises(DataError, match=message) as expected:
        rows.svmbal.effect("y", **options)
    with pytest.raises(DataError) as found:
        partitioned_effect(*split(rows, ["y"], "t"), ("y",), **options)
    assert str(found.value) == str(expected.value)


def test_an_outcome_that_is_a_covariate_in_some_partitions_only_is_accepted(matched):
    found, _ = compare(matched.assign(y=matched.y.where(matched.t == 1, matched.a)))
    assert found.n.item() == len(matched)


@pytest.mark.parametrize(("name", "outcome"), [("att", "y"), ("ate", "event"), ("dose", "y")])
def test_passes_are_few_and_send_no_rows(monkeypatch, name, outcome):
    monkeypatch.setattr(order, "MOST_HELD", 10_000)
    frame, options = design(name)
    frame = pd.concat([frame.assign(c=frame.c + 1e-3 * at) for at in range(15)], ignore_index=True)
    rows = frame.svmbal.weight("t", X, mode="linear", **options)
    _, log = compare(rows, (outcome,))
    assert log["passes"] <= 10
    assert log["bytes"] < 4 * len(rows)
