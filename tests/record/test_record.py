"""What keeps a match usable, what is refused, and what the record holds."""

import datetime as dt
import gc
import json
import pickle
import weakref
import zlib
from decimal import Decimal
from io import BytesIO, StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from outcomes import GAPPED, with_gaps
from pandas.testing import assert_frame_equal
from small_study import COVARIATES, cases, match, people

from pandas_svmbalance import (
    DataError,
    DataWarning,
    NoMatchError,
    RecordError,
    StaleMatchError,
)
from pandas_svmbalance._record.recall import recall
from pandas_svmbalance._record.storage import dumps, loads

TESTS = Path(__file__).parents[1]
IN_PLACE = pytest.mark.filterwarnings("ignore:The inplace keyword")
DESIGNS = ["arms", "several", "dose", "unmatched", "curved", "weights", "target"]
STORED = [
    f"v{version}-{design}-pandas{major}"
    for version in (1, 2, 3, 4, 5)
    for design in ("arms", "several", "dose")
    for major in (2, 3)
]
STORED += [
    f"{name}-pandas{major}"
    for name in ("v4-weights", "v4-target", "v5-weights", "v5-target", "v5-curved")
    for major in (2, 3)
]


def study():
    frame = people()
    person = frame["person"]
    return frame.assign(
        treat=frame["treat"].map({0: "no", 1: "Yes"}),
        income=(frame["income"] / 7).mask(person % 11 == 0),
        grade=pd.Categorical(person % 3),
        joined=pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(person % 97, "D"),
        waited=pd.to_timedelta(person % 53, "h"),
        site=person % 2 == 0,
        w=1 + person % 5 / 3,
    )


def match_study(frame):
    labels = [*COVARIATES, "grade", "joined", "waited"]
    return match(frame, "treat", labels, exact="site", sample_weight="w")


def parquet(frame):
    return pd.read_parquet(BytesIO(frame.to_parquet()))


def csv(frame):
    return pd.read_csv(StringIO(frame.to_csv(index=False)))


def with_record(frame, source):
    frame.attrs = source.attrs
    return frame


def edit(label, change):
    def edited(frame):
        cells = frame[label].tolist()
        at = frame[label].notna().argmax()
        cells[at] = change(cells[at])
        return frame.assign(**{label: cells})

    return edited


@pytest.fixture(scope="module")
def first():
    return match_study(study())


@pytest.fixture
def matched(first):
    return first.copy()


HARMLESS = {
    "sorted": lambda m: m.sort_values("y"),
    "shuffled and renumbered": lambda m: m.sample(frac=1, random_state=0, ignore_index=True),
    "new index": lambda m: m.set_index("person"),
    "matched columns as the index": lambda m: m.set_index(["site", "age", "treat"]),
    "new column": lambda m: m.assign(weights=0, score="x"),
    "unused column dropped": lambda m: m.drop(columns="person"),
    "columns reordered": lambda m: m[m.columns[::-1]],
    "nullable dtypes": lambda m: m.convert_dtypes(),
    "arrow dtypes": lambda m: m.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda m: m.astype(object),
    "categoricals": lambda m: m.astype(dict.fromkeys(["treat", "age", "region", "w"], "category")),
    "flags as integers": lambda m: m.astype({"site": int, "married": bool, "grade": float}),
    "pickle": lambda m: pickle.loads(pickle.dumps(m)),
    "parquet": parquet,
    "csv, record put back": lambda m: with_record(csv(m), m),
    "merge, record put back": lambda m: with_record(m.merge(people()[["person"]][::-1]), m),
}


@cases("change", HARMLESS)
def test_the_match_stays_usable(matched, change):
    table, effect = matched.svmbal.balance_table(), matched.svmbal.effect("y")
    changed = change(matched)
    assert_frame_equal(changed.svmbal.balance_table(), table, rtol=1e-9)
    assert_frame_equal(changed.svmbal.effect("y"), effect, rtol=1e-6)


HARMFUL = {
    "filtered": (lambda m: m[m["age"] > 25], "filtered"),
    "emptied": (lambda m: m.head(0), "filtered"),
    "repeated": (lambda m: m.take([*range(len(m)), 0]), "repeated"),
    "stacked": (lambda m: pd.concat([m, m]), "repeated"),
    "resampled": (lambda m: m.sample(frac=1, replace=True, random_state=0), "replaced"),
    "one row for another": (lambda m: m.take([1, *range(1, len(m))]), "replaced"),
    "number": (edit("income", lambda value: value + 0.01), "'income'"),
    "number removed": (edit("income", lambda _: np.nan), "'income'"),
    "number made huge": (edit("income", lambda _: 1e300), "'income'"),
    "number made infinite": (edit("income", lambda _: np.inf), "'income'"),
    "number made text": (edit("age", lambda _: "old"), "'age' held numbers"),
    "gaps filled": (lambda m: m.fillna({"income": 0}), "'income'"),
    "rescaled": (lambda m: m.assign(age=m["age"] * 12), "'age'"),
    "column shifted": (lambda m: m.assign(age=np.roll(m["age"], 1)), "'age'"),
    "columns swapped": (lambda m: m.rename(columns={"age": "w", "w": "age"}), "edited"),
    "level": (edit("grade", lambda value: (value + 1) % 3), "'grade'"),
    "new level": (edit("region", lambda _: "west"), "'region' has the new value 'west'"),
    "date": (edit("joined", lambda value: value + pd.Timedelta(minutes=1)), "'joined'"),
    "date made text": (edit("joined", lambda _: "soon"), "'joined' held dates"),
    "arm": (edit("treat", {"no": "Yes", "Yes": "no"}.get), "'treat'"),
    "new arm": (edit("treat", lambda _: "maybe"), "'treat'"),
    "arm removed": (edit("treat", lambda _: None), "'treat'"),
    "stratum": (edit("site", lambda value: not value), "'site'"),
    "weight": (edit("w", lambda value: value * 2), "'w'"),
    "weight made zero": (edit("w", lambda _: 0), "'w'"),
    "column dropped": (lambda m: m.drop(columns="age"), "'age'.*dropped or renamed"),
}


@pytest.mark.parametrize(("change", "message"), HARMFUL.values(), ids=HARMFUL.keys())
def test_a_changed_frame_is_refused(matched, change, message):
    with pytest.raises(StaleMatchError, match=message):
        change(matched).svmbal.balance_table()


def test_an_edited_dose_is_refused():
    matched = match(people(), "y", mode="linear")
    with pytest.raises(StaleMatchError, match="'y'"):
        edit("y", lambda dose: dose + 1e-4)(matched).svmbal.balance_table()


def test_the_fingerprint_sees_the_smallest_edit_that_it_promises(matched):
    origin = loads(matched.attrs["svmbal"]).scalings[1 + COVARIATES.index("income")][0]
    for at in np.flatnonzero(matched["income"].notna())[:10]:
        income = matched["income"].to_numpy(copy=True)
        income[at] += 1.2e-7 * (income[at] - origin)
        with pytest.raises(StaleMatchError):
            matched.assign(income=income).svmbal.balance_table()


def test_csv_read_with_the_options_that_keep_its_values():
    frame = people()
    frame["income"] = (frame["income"] / 7).astype("float32")
    frame["region"] = frame["region"].replace({"east": "None"})
    frame["age"] = pd.Categorical("00" + (frame["age"] // 20).astype(str))
    matched = match(frame)
    with pytest.raises(StaleMatchError, match="dtype="):
        with_record(csv(matched), matched).svmbal.balance_table()
    restored = pd.read_csv(
        StringIO(matched.to_csv()),
        dtype={"income": "float32", "age": str},
        keep_default_na=False,
        na_values="",
    )
    table = with_record(restored, matched).svmbal.balance_table()
    assert_frame_equal(table, matched.svmbal.balance_table())


@pytest.mark.parametrize("lose", [csv, lambda m: m.merge(people()[["person"]])])
def test_a_lost_record_gives_the_remedy(matched, lose):
    with pytest.raises(NoMatchError, match=r"merged\.attrs = matched\.attrs"):
        lose(matched).svmbal.balance_table()


@pytest.mark.parametrize(
    "labels",
    [
        pd.RangeIndex(7),
        pd.Index(np.arange(7) / 2),
        pd.MultiIndex.from_arrays([list("babacab"), range(7)]),
        pd.date_range("2020-01-01", periods=7),
        pd.Index([0, "a b", 2.5, "é", 4, "y", "p"]),
    ],
    ids=["integers", "floats", "multi", "dates", "mixed"],
)
@pytest.mark.filterwarnings("ignore:The DataFrame has column names of mixed type")
@pytest.mark.parametrize("store", [parquet, lambda m: m.set_axis(m.columns.map(str), axis=1)])
def test_labels_that_storage_turns_into_text(labels, store):
    matched = match(people().set_axis(labels, axis=1), labels[0], labels[1:5])
    expected = matched.svmbal.balance_table()
    np.testing.assert_array_equal(store(matched).svmbal.balance_table(), expected)


@pytest.mark.parametrize(
    "convert",
    [
        lambda age: age.map(Decimal),
        lambda age: age.map(lambda years: dt.date(1900 + years, 1, 1)),
        lambda age: age.map(lambda years: dt.time(6, years - 20)),
        lambda age: pd.to_datetime(age * 31, unit="D").dt.to_period("M"),
        lambda age: pd.Categorical(pd.to_datetime(age // 20, unit="D")),
        lambda age: pd.Categorical(age // 20 / 10),
        lambda age: pd.cut(age, 3).astype(str),
        lambda age: (age > 40).astype("boolean").mask(age % 9 == 0),
        lambda age: (age > 40).map({True: "True", False: "False"}),
    ],
)
@pytest.mark.parametrize("store", [parquet, lambda m: with_record(csv(m), m)])
def test_values_that_storage_returns_in_another_dtype(convert, store):
    frame = people()
    matched = match(frame.assign(age=convert(frame["age"])), mode="linear")
    assert_frame_equal(store(matched).svmbal.balance_table(), matched.svmbal.balance_table())


def test_matching_a_matched_frame_starts_afresh(matched):
    table = matched.svmbal.balance_table()
    bare = matched.copy()
    bare.attrs = {}
    again = match(matched, "married", ["age"])
    assert again.attrs == match(bare, "married", ["age"]).attrs
    assert again.svmbal.balance_table().index.tolist() == ["age"]
    assert_frame_equal(matched.svmbal.balance_table(), table)


@pytest.mark.parametrize("spoil", [lambda m: m.iloc[5:], lambda m: with_text(m, "{")])
def test_a_stale_or_damaged_record_does_not_hinder_a_new_match(matched, spoil):
    frame = spoil(matched)
    again = match(frame, "married", ["age"])
    assert_frame_equal(frame.svmbal.balance_table(), again.svmbal.balance_table())


def test_other_attrs_are_kept_and_the_callers_are_untouched():
    frame = people()
    frame.attrs = {"source": "survey"}
    assert match(frame).attrs.keys() == {"source", "svmbal"}
    assert frame.attrs == {"source": "survey"}


# The original frame


def test_the_original_describes_its_latest_match_until_one_fails():
    frame = people()
    match(frame)
    latest = match(frame, "treat", ["age"])
    frame["later"] = 1
    frame.index = pd.MultiIndex.from_arrays([frame["region"], frame["person"]])
    assert_frame_equal(frame.svmbal.balance_table(), latest.svmbal.balance_table())
    with pytest.raises(NoMatchError, match="original frame"):
        latest.svmbal.scores()
    with pytest.raises(DataError):
        match(frame, mode="none")
    with pytest.raises(NoMatchError):
        frame.svmbal.balance_table()


@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.sort_values("y", inplace=True, ignore_index=True),
        lambda frame: frame.drop(index=3, inplace=True),
        lambda frame: frame.replace({"age": {40: 41}}, inplace=True),
    ],
)
@IN_PLACE
def test_an_original_changed_in_place_is_refused(change):
    frame = people()
    match(frame)
    change(frame)
    with pytest.raises(StaleMatchError):
        frame.svmbal.scores()


@IN_PLACE
def test_a_sort_that_moves_only_equal_rows_is_refused():
    frame = people().sort_values(["treat", "married"])
    match(frame, "treat", "married")
    frame.sort_values(["treat", "married", "y"], inplace=True)
    with pytest.raises(StaleMatchError, match="sorted"):
        frame.svmbal.effect("y")


def test_a_match_does_not_keep_the_original_alive():
    frame = people()
    matched, alive = match(frame), weakref.ref(frame)
    del frame
    gc.collect()
    assert alive() is None
    assert len(matched.svmbal.balance_table()) == 6


# The record itself


def with_text(frame, text):
    frame.attrs["svmbal"] = text
    return frame


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-20],
        lambda text: text.replace('"att"', '"ate"'),
        lambda text: text.replace('"version":5', '"version":0'),
        lambda text: text.replace('"version":5', '"version":"1"'),
        lambda text: text.replace('"version":5', '"version":NaN'),
        lambda text: text.replace('"checksum"', '"sum"'),
        json.loads,
        lambda _: None,
        lambda _: "[]",
        lambda _: "[" * 100_000,
    ],
)
def test_a_damaged_record_is_refused(matched, damage):
    with pytest.raises(RecordError, match=r"damaged\. Match the original data again"):
        with_text(matched, damage(matched.attrs["svmbal"])).svmbal.balance_table()


def test_a_newer_record_is_refused(matched):
    with pytest.raises(RecordError, match=r"version 99.*Upgrade"):
        with_text(matched, '{"version": 99, "other": []}').svmbal.balance_table()


def test_a_reformatted_record_reads_the_same(matched):
    text = matched.attrs["svmbal"]
    assert dumps(loads(json.dumps(json.loads(text), indent=2))) == text


def test_the_record_holds_no_row():
    frame = people(4_000)
    frame.index = "person-" + frame["person"].astype(str)
    text, numbers = match(frame, mode="linear").attrs["svmbal"], set()
    json.loads(text, parse_float=lambda number: numbers.add(float(number)))
    assert numbers and not numbers & {*frame["income"], *frame["y"]}
    assert "person" not in text
    assert len(text) < 1.1 * len(match(people(), mode="linear").attrs["svmbal"])


def test_the_summary_counts_rows_that_were_left_out():
    frame = people(1_000).assign(w=lambda frame: (frame["person"] >= 137).astype(int))
    frame["treat"] = frame["treat"].mask(frame["person"] >= 1_000 - 113)
    with pytest.warns(DataWarning, match="113 row"):
        matched = match(frame, mode="linear", sample_weight="w")
    record = loads(matched.attrs["svmbal"])
    assert (record.no_treatment, record.zero_weight, sum(record.rows_before)) == (113, 137, 750)
    assert "113" in str(matched.svmbal.summary())


@pytest.mark.parametrize("name", STORED)
def test_a_stored_match_still_opens(name):
    path = TESTS / "fixtures" / name
    matched = pd.read_parquet(path.with_suffix(".parquet"))
    expected = json.loads(path.with_suffix(".json").read_text())
    record, table = loads(matched.attrs["svmbal"]), matched.svmbal.balance_table()
    assert list(record.rows_before) == expected["before"]["rows"]
    assert list(record.rows_kept) == expected["after"]["rows"]
    for when, facts in expected.items():
        for column, cells in facts["table"].items():
            read = table.loc[list(cells), f"{column}_{when}"].to_dict()
            assert read == pytest.approx(cells, rel=1e-9, abs=1e-12)
    assert record.design.estimand in str(matched.svmbal.summary()).lower()
    assert np.isfinite(matched.svmbal.effect("y")["std_error"]).all()
    with pytest.raises(StaleMatchError):
        edit("age", lambda age: age + 1)(matched).svmbal.balance_table()


@pytest.mark.parametrize("major", [2, 3])
def test_stored_rows_without_counterparts_still_widen_the_interval(major):
    matched = pd.read_parquet(TESTS / "fixtures" / f"v2-unmatched-pandas{major}.parquet")
    lacking = (matched["group"] == "Treated") & (matched["age"] > 64)
    assert matched.svmbal.summary().unmatched["rows"].tolist() == [lacking.sum()]
    assert "age > " in matched.svmbal.effect("y")["allowance_for"].item()


def keys(stored):
    """Every key of a JSON value, at any depth."""
    if isinstance(stored, dict):
        return set(stored).union(*map(keys, stored.values()))
    return set().union(*map(keys, stored)) if isinstance(stored, list) else set()


def stored_text(name):
    return pd.read_parquet(TESTS / "fixtures" / f"{name}.parquet").attrs["svmbal"]


def test_every_field_of_the_record_is_documented():
    page = (TESTS.parent / "docs" / "record.md").read_text(encoding="utf-8")
    written = [dumps(loads(stored_text(f"v5-{name}-pandas3"))) for name in DESIGNS]
    names = keys(list(map(json.loads, written)))
    assert {"dependence", "parity", "among", "support", "worst"} <= names
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize("name", DESIGNS)
def test_a_stored_record_is_written_back_as_it_was(name):
    text = stored_text(f"v5-{name}-pandas3")
    assert json.loads(dumps(loads(text)))["match"] == json.loads(text)["match"]


@pytest.mark.parametrize("kind", ["number", "category", "dose"])
def test_a_version_2_record_still_has_both_readings_of_gaps(kind):
    matched = with_gaps(0, 8000, kind).svmbal.match("t", GAPPED)
    new = matched.svmbal.effect("y", missing="at_random").estimate.item()
    stored = json.loads(matched.attrs["svmbal"])["match"]
    del stored["selections"]
    stored["unmatched"] = []  # version 2 wrote their regions in another way
    checksum = zlib.crc32(json.dumps(stored, separators=(",", ":")).encode())
    old = with_text(matched, json.dumps({"version": 2, "checksum": checksum, "match": stored}))
    shift = old.svmbal.effect("y", missing="as_level").estimate.item() - new
    assert shift > 0.08
    assert old.svmbal.effect("y", missing="at_random").estimate.item() == pytest.approx(
        new, abs=shift / 4
    )


def sorted_ties():
    frame = (
        people(400)
        .assign(age=lambda f: f.age // 10)
        .sort_values(["treat", "age"], ignore_index=True)
    )
    return frame, match(frame, "treat", "age")


@IN_PLACE
def test_sorting_equal_rows_in_place_is_noticed():
    frame, _ = sorted_ties()
    frame.sort_values(["treat", "age", "y"], inplace=True, ignore_index=True)
    with pytest.raises(StaleMatchError, match="sorted or edited"):
        frame.svmbal.effect("y")


def test_an_outcome_of_equal_rows_may_still_be_edited():
    frame, matched = sorted_ties()
    frame["y"] *= 2
    doubled = 2 * matched.svmbal.effect("y").estimate.item()
    assert frame.svmbal.effect("y").estimate.item() == pytest.approx(doubled)


def test_a_frame_that_is_matched_again_describes_one_match():
    first = match(people(600), mode="linear")
    effect, second = first.svmbal.effect("y"), match(first)
    assert_frame_equal(first.svmbal.effect("y"), effect)
    with pytest.raises(DataError, match="result of one match and the source of another"):
        first.svmbal.scores()
    del first.attrs["svmbal"]
    assert first.svmbal.scores().kept.sum() == first.svmbal.effect("y").n.item() == len(second)


def test_stacked_matches_are_not_told_to_use_strata():
    stacked = pd.concat([match(people(seed=seed)) for seed in (0, 1)])
    with pytest.raises(NoMatchError, match=r"Imputed copies.*Rubin") as caught:
        stacked.svmbal.effect("y")
    assert "exact" not in str(caught.value)


@pytest.mark.parametrize("version", [2, 3, 4, 5])
def test_a_stored_region_marks_the_same_rows(version):
    matched = pd.read_parquet(TESTS / "fixtures" / f"v{version}-unmatched-pandas3.parquet")
    found = recall(matched)
    region = found.record.unmatched[0].region
    assert region.mask(found.study).tolist() == (matched["age"] > 64).tolist()
