"""An ambiguous table gets an error that names the column, the cause and the remedy."""

import datetime as dt
import tracemalloc
from io import StringIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from small_study import COVARIATES, match, people

from pandas_svmbalance import ColumnError, DataError, OverlapError

ROWS = len(people())
SERIAL = np.arange(ROWS)


@pytest.fixture
def df():
    return people()


def cycle(values):
    return pd.Series(list(values) * ROWS).head(ROWS)


def assert_refused(words, frame, *labels, error=DataError, **options):
    with pytest.raises(error) as caught:
        match(frame, *labels, **options)
    assert [word for word in words if word not in str(caught.value)] == [], caught.value


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1, 2], ["1 and 2", "treated="]),
        ([-1, 1], ["-1 and 1", "treated="]),
        (["A", "B"], ["'A' and 'B'", "treated="]),
        (["F", "M"], ["'F' and 'M'", "treated="]),
        (["case", "control"], ["treated="]),
        (["control", "placebo"], ["treated="]),
        ([1], ["one arm", "two arms or more"]),
        (["Yes", "yes"], ["one arm"]),
        (["x", None], ["one arm", "fill it in"]),
        ([np.nan], ["missing in every row"]),
        ([0, 1, 2], ["0, 1, 2", "treatment_type="]),
        (range(10), ["treatment_type="]),
        ([0, 1] * 50 + [99], ["0, 1, 99", "stray code"]),
        ([0, 1] * 50 + [0.37], ["0, 0.37, 1", "stray code"]),
        ([0, 1, 0, 0.31], ["0, 0.31, 1", "stray code"]),
        ([1, 2, 1, 1.31], ["1, 1.31, 2", "stray code"]),
        ([0, 1, 1 + 2e-16], ["0, 1, 1.0000000000000002", "stray code"]),
        ([0.5, 2.5] * 50 + [99.9], ["0.5, 2.5, 99.9", "stray code"]),
        ([n / 20 for n in range(1, 12)] + [0, 1] * 115, ["0, 0.05, 0.1", "stray code"]),
        ([*range(20), "#DIV/0!"], ["numbers as text", "'#DIV/0!'", "na_values="]),
        ([0, np.inf], ["infinite", "NaN"]),
        ([*range(20), -np.inf], ["infinite", "NaN"]),
        (["yes", "no", "n/a"], ["'n/a' in 80 row", "NaN"]),
        (["A", "B", "?"], ["'?'", "NaN"]),
        ([0, 1, "unknown"], ["'unknown'", "NaN"]),
        (["yes", "no"] * 30 + ["yse"], ["'yse' in 3 row", "Correct"]),
        (["control", "treated"] * 2 + [0, 1], ["0, 1 in 80 row", "Correct"]),
        (["drug", "Drug", "placebo"], ["letter case", "category"]),
        (["A", "a"], ["letter case", "category"]),
        (["1,5", "2,25", "3"], ["numbers as text", "to_numeric"]),
        ([f"arm {n}" for n in range(60)], ["limit of 50 arms", "Group"]),
        (["A", "B"] * 119 + ["C", "A"], ["too few rows in arm 'C'", "at least 2"]),
        ([[0], [1]], ["lists", "one number or label"]),
    ],
)
def test_an_unclear_treatment(df, values, words):
    assert_refused(["'treat'", *words], df.assign(treat=cycle(values)))


def test_a_categorical_does_not_make_an_arm_of_a_missing_value(df):
    df["treat"] = cycle(["yes", "no", "Unknown"]).astype("category")
    assert_refused(["'treat'", "'Unknown'", 'treatment_type="arms"'], df)


def test_options_that_do_not_fit_the_treatment(df):
    assert_refused(["treated=2", "0, 1"], df, treated=2)
    assert_refused(["treated=", "0, 1"], df, treated=np.array([0, 1]))
    assert_refused(["'y'", "is a dose", "Leave treated="], df, "y", treated=1)
    assert_refused(["'y'", "50 arms"], df, "y", treatment_type="arms")
    assert_refused(["'region'", "a dose is a number"], df, "region", "age", treatment_type="dose")
    assert_refused(["'att'", "a dose", "'overlap'"], df, "y", estimand="att")
    assert_refused(["needs treated=", "'east'"], df, "region", "age", estimand="att")


def test_too_few_rows(df):
    assert_refused(["empty", "no rows"], df.head(0))
    assert_refused(["'treat'", "empty"], pd.DataFrame(), error=ColumnError)
    assert_refused(["'treat'", "too few rows", "at least 2"], df.groupby("treat").head(1))
    assert_refused(["'y'", "too few rows", "at least 5"], df.head(4), "y")


@pytest.mark.parametrize(
    "spell",
    [
        "{}", "{},5", "$1,{:03}", "-$1.{}", "1.{:03},50 €", "CHF 1'{:03}", "{}%", "({})",
        "1\u202f{:03}",
        "\u2212{}", "{}e-3", "'{}", '="{:05}"', "{} kg", "{}.5k", "R$ {},00",
    ],
)  # fmt: skip
@pytest.mark.parametrize("dtype", [object, "string[pyarrow]"])
def test_numbers_held_as_text(df, spell, dtype):
    df["income"] = cycle(spell.format(n) for n in range(15)).astype(dtype)
    assert_refused(["'income'", "numbers as text", "pd.to_numeric", "category"], df)


@pytest.mark.parametrize("stray", ["n/a", "?", "#DIV/0!", "refused", "<5", "12O"])
@pytest.mark.parametrize("label", ["income", "married"])
def test_a_stray_word_among_numbers_is_shown(df, label, stray):
    df[label] = df[label].astype(object).where(df.index != 7, stray)
    assert_refused([repr(label), f"such as {stray!r}", "na_values="], df)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d", "%d/%m/%Y", "%d.%m.%y", "%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%b %d, %Y",
        "%d %B %Y", "%d%b%Y", "%d-%b-%y", "%A, %B %d, %Y", "%B %Y", "%b-%y", "%Y-%m", "%H:%M",
        "%d days %H:%M:%S",
    ],
)  # fmt: skip
def test_dates_held_as_text(df, form):
    df["age"] = cycle(pd.date_range("2020-01-01", periods=6, freq="1001h").strftime(form))
    assert_refused(["'age'", "dates or times as text", "pd.to_datetime"], df)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1.0, 2.0, np.inf], ["80 infinite", "NaN"]),
        ([1.0, np.nan, -np.inf], ["80 infinite", "NaN"]),
        ([1.0, 1.7e308], ["1.7e+308", "Rescale"]),
        ([1e-200, 2e-200], ["2e-200", "Rescale"]),
        ([2**62, 2**62 + 1], ["floating point", "Subtract"]),
        ([1j, 2], ["complex", "real part"]),
        ([[1], [2]], ["lists", "one number or label"]),
        ([{"a": 1}, "b"], ["containers"]),
        (["Male", "male ", "Female"], ["'Male' / 'male'", ".str.lower()", "category"]),
        (["south", "South.", "north"], ["'South.' / 'south'", "punctuation", "category"]),
        (["UK", "\uff35\uff2b", "US"], ["'UK' / ", ".replace()", "category"]),
        (["don't know", "don\u2019t know"], ["form of a character", ".replace()"]),
        ([10**20, 10**20 + 1], ["floating point", "Subtract"]),
        ([dt.date(2020, 1, 1), dt.date(2020, 1, 2), "n/a"], ["dates", "pd.to_datetime"]),
        ([dt.date(2020, 1, 1), 43_831], ["as text", "Convert"]),
        ([dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, tzinfo=dt.UTC)], ["zone", "utc=True"]),
        ([f"P-{n}" for n in SERIAL], ["identifier", "Leave it out"]),
        ([f"remark {n}" if n % 5 == 0 else None for n in SERIAL], ["free text", "Leave it out"]),
    ],
)
def test_an_unusable_covariate(df, values, words):
    assert_refused(["'age'", *words], df.assign(age=cycle(values)))


def test_unusable_covariates_in_other_dtypes(df):
    lists = pd.Series([[1]] * ROWS, dtype=pd.ArrowDtype(pa.list_(pa.int8())))
    assert_refused(["'age'", "lists"], df.assign(age=lists))
    assert_refused(["'age'", "too large"], df.assign(age=pd.Series([10**400] * ROWS, dtype=object)))
    assert_refused(["'age'", "identifier"], df.assign(age=pd.Categorical(SERIAL)))


@pytest.mark.parametrize(
    ("label", "values"),
    [
        ("id", SERIAL * 977 % 100_003),
        ("patientID", SERIAL + 0.0),
        ("household_id", SERIAL * 2 // 3),
        ("Unnamed: 0", SERIAL),
        ("index", SERIAL[::-1]),
        ("ptid", SERIAL + 1000),
        ("Case No", SERIAL + 1),
        ("Participant", SERIAL + 1),
        ("level_0", SERIAL),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_numeric_identifier(df, label, values):
    words = [repr(label), "identifier", "Leave it out", "rename"]
    assert_refused(words, df.assign(**{label: values}), "treat", ["age", label])


@pytest.mark.parametrize(
    "copy",
    [
        lambda df: df["treat"],
        lambda df: df["income"] + 10_000 * df["treat"],
        lambda df: df["region"] + df["treat"].astype(str),
        lambda df: df["age"].where(df["treat"] == 1),
    ],
    ids=["copy", "range", "levels", "gaps"],
)
def test_a_covariate_that_separates_the_arms(df, copy):
    words = ["'after'", "separates the arms", "leave it out"]
    assert_refused(words, df.assign(after=copy), "treat", ["age", "after"], error=OverlapError)


def test_a_label_that_is_not_there(df):
    def missing(words, frame, *labels, **options):
        assert_refused(words, frame, *labels, error=ColumnError, **options)

    missing(["'incme'", "Did you mean 'income'?"], df, "treat", ["age", "incme"])
    missing(["'Treat'", "Did you mean 'treat'?"], df, "Treat")
    missing(["'age'", "Did you mean ' AGE '?"], df.rename(columns={"age": " AGE "}))
    missing(["'regoin'", "Did you mean 'region'?"], df, exact="regoin")
    missing(["'wt'", "The columns are 'treat', 'age'"], df, sample_weight="wt")
    missing(["'age'", "reset_index()"], df.set_index("age"))
    missing(["as a list: ['age', 'income']"], df, "treat", "age + income")
    missing(["Formulas", "treatment='treat'"], df, "treat ~ age + income")
    missing(["Did you mean 0?"], df.set_axis(range(7), axis=1), "0", [1])
    missing(["'treat'", "sep="], pd.read_csv(StringIO(df.to_csv(sep=";"))))
    for title in ("Study 1\n", "Study 1,,,,,,\n"):
        missing(["'treat'", "skiprows="], pd.read_csv(StringIO(title + df.to_csv(index=False))))


def test_labels_in_the_wrong_role(df):
    assert_refused(["'age'", "2 columns", "Rename"], pd.concat([df, df["age"]], axis=1))
    assert_refused(["'treat'", "covariates=", "Remove"], df, "treat", ["treat", "age"])
    assert_refused(["'treat'", "exact=", "Remove"], df, exact="treat")
    assert_refused(["'treat'", "sample_weight="], df, sample_weight="treat")
    assert_refused(["covariates= is empty"], df, "treat", [])


def test_values_in_place_of_labels(df):
    assert_refused(["label of one column", "Series"], df, df["treat"])
    assert_refused(["label of one column", "list"], df, "treat", [COVARIATES])
    assert_refused(["without brackets, such as 'treat'"], df, ["treat"])
    assert_refused(["label of one column", "ndarray"], df, sample_weight=np.ones(ROWS))
    assert_refused(["frame.columns"], df, "treat", df[COVARIATES])
    # Here the values 0 and 1, and False and True, would also pass for labels.
    numbered = df.set_axis([5, 0, 1, 2, 3, 4, 6], axis=1)
    assert_refused(["not passed as values: use 2"], numbered, 5, numbered[2])
    assert_refused(["mask", "frame.columns[mask]"], numbered, 5, numbered.columns < 3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mode": "rbf"}, ["mode='rbf'", "'kernel', 'linear'"]),
        ({"estimand": "atm"}, ["estimand='atm'", "'overlap'"]),
        ({"treatment_type": "continuous"}, ["'arms', 'dose'"]),
        ({"tolerance": -0.1}, ["tolerance", "-0.1"]),
        ({"tolerance": np.nan}, ["tolerance", "nan"]),
        ({"tolerance": "0.1"}, ["tolerance", "'0.1'"]),
        ({"tolerance": {"agee": 0.1}}, ["'agee'", "the covariates are 'age'"]),
        ({"random_state": None}, ["random_state", "whole number"]),
    ],
)
def test_a_wrong_option(df, options, words):
    assert_refused(words, df, **options)


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1, 2, -1], ["80 negative", "zero to leave it out"]),
        ([1, 2, np.nan], ["80 missing", "zero to leave it out"]),
        ([1, np.inf], ["infinite"]),
        ([0], ["zero in every row"]),
        (["1,5", "2"], ["numbers as text", "pd.to_numeric"]),
        (["heavy", "light"], ["'heavy'", "a weight is a number"]),
        ([pd.Timedelta(days=1)], ["durations", "Convert"]),
    ],
)
def test_unusable_weights(df, values, words):
    assert_refused(["'w'", *words], df.assign(w=cycle(values)), sample_weight="w")


def test_strata_that_differ_only_in_case(df):
    assert_refused(["'sex'", "letter case"], df.assign(sex=cycle("MmF")), exact="sex")


def test_too_many_columns_or_levels():
    def table(columns, levels, rows):
        codes = pd.Categorical(np.arange(rows) % levels)
        return pd.DataFrame(dict.fromkeys(range(columns), codes) | {"treat": np.arange(rows) % 2})

    assert_refused(["encoded columns", "limit of 2,000"], table(2001, 3, 6), "treat", range(2001))
    assert_refused(["rare 0/1 columns", "50,000"], table(1, 3, 6), "treat", range(52_001))
    assert_refused(["encoded columns", "limit of 2,000"], table(70, 30, 90), "treat", range(70))
    assert_refused(["5,001 levels", "column 0", "exact="], table(1, 5001, 20_000), "treat", [0])
    many = pd.DataFrame({"treat": np.arange(100_002) % 2, "x": 1.0, "cell": np.arange(100_002)})
    assert_refused(["'cell'", "limit of 100,000", "group"], many, "treat", "x", exact="cell")


def test_the_memory_limit_comes_before_any_allocation():
    # Every cell is the same byte, so the table itself takes no memory.
    frame = pd.DataFrame(np.broadcast_to(np.int8(1), (20_000_000, 61)), copy=False)
    assert_refused(["memory limit"], frame, 0, range(1, 61))  # imports what the call needs
    tracemalloc.start()
    try:
        assert_refused(["20,000,000 rows by 60", "fewer covariates"], frame, 0, range(1, 61))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000
