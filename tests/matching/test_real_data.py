"""Size and balance on the public studies, and the largest subset against linear programs."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from support import LALONDE, assert_promise, encode, lalonde, nmes

RHC_OTHERS = ["ptid", "sadmdte", "dschdte", "dthdte", "lstctdte", "death", "t3d30", "dth30"]


def study(shared, name):
    """A frame whose treatment is `treat`, and its covariates."""
    if name in ("nsw", "psid", "cps"):
        return lalonde(shared, name), LALONDE
    frame = shared("data/rhc.csv.gz")
    covariates = frame.columns.drop(["swang1", *RHC_OTHERS])
    if name == "complete rhc":
        covariates = covariates.drop(["cat2", "adld3p", "urin1"])
    return frame.assign(treat=1 * (frame.swang1 == "RHC")), list(covariates)


def controls(matched):
    return (matched.treat == 0).sum()


def program(frame, covariates, estimand, tolerance):
    """Rows `A` such that a selection `a` of the candidates is balanced if `A a <= 0`."""
    x = pd.concat([column for _, column in encode(frame, covariates)], axis=1).to_numpy()
    treated = frame.treat.to_numpy() == 1
    binary = np.array([len(np.unique(column)) == 2 for column in x.T])
    one, zero = (
        np.where(binary, x[arm].var(axis=0), x[arm].var(axis=0, ddof=1))
        for arm in (treated, ~treated)
    )
    centred = x - x[treated].mean(axis=0)
    if estimand == "att":
        z = (centred[~treated] / np.sqrt(np.where(one > 0, one, x.var(axis=0)))).T
        return np.vstack([z, -z]) - tolerance
    sign = np.where(treated, 1.0, -1.0)
    z = (centred / np.sqrt((one + zero) / 2)).T * sign
    return np.vstack([z - tolerance / 2, -z - tolerance / 2, sign, -sign])


def linear_bound(limits):
    found = optimize.linprog(
        -np.ones(limits.shape[1]), limits, np.zeros(len(limits)), bounds=(0, 1), method="highs-ipm"
    )
    assert found.success
    return -found.fun


def largest(frame, covariates, tolerance, estimand="att"):
    options = {"mode": "linear", "tolerance": tolerance, "estimand": estimand}
    matched = frame.svmbal.match("treat", covariates, **options)
    assert_promise(frame, matched, "treat", covariates, **options)
    return matched


@pytest.mark.parametrize(
    ("name", "fewest", "smd", "ks"),
    [("nsw", 130, 0.03, 0.06), ("psid", 20, 0.1, 0.16), ("cps", 110, 0.03, 0.06)],
)
def test_job_training_with_default_settings(shared, name, fewest, smd, ks):
    frame = lalonde(shared, name)
    matched = frame.svmbal.match("treat", LALONDE)
    assert_promise(frame, matched, "treat", LALONDE, tolerance=smd)
    assert controls(matched) >= fewest
    assert matched.svmbal.balance_table().ks_after.max() <= ks


def test_heart_catheters_with_every_covariate_as_read(shared):
    frame, covariates = study(shared, "rhc")
    matched = frame.svmbal.match("swang1", covariates, treated="RHC")
    assert len(covariates) == 53
    # A level that two treated patients hold, and no kept control, has an SMD of 0.0303.
    assert_promise(frame, matched, "treat", covariates, tolerance=0.0305)
    assert controls(matched) >= 400
    assert matched.svmbal.balance_table().ks_after.max() <= 0.06


@pytest.mark.filterwarnings("ignore::pandas_svmbalance.BalanceWarning")
def test_one_patients_stratum_does_not_loosen_the_heart_catheter_match(shared):
    frame, covariates = study(shared, "rhc")
    matched = frame.svmbal.match("treat", covariates, exact="cat1")
    assert_promise(frame, matched, "treat", covariates, tolerance=0.05, exact="cat1")


def test_the_heart_catheter_estimate_ignores_the_covariates_order(shared):
    frame, covariates = study(shared, "rhc")
    first, second = (frame.svmbal.match("treat", c) for c in (covariates, covariates[::-1]))
    assert first.index.equals(second.index)
    pd.testing.assert_frame_equal(first.svmbal.effect("dth30"), second.svmbal.effect("dth30"))


@pytest.mark.filterwarnings("ignore::pandas_svmbalance.BalanceWarning")
@pytest.mark.parametrize("instance", range(1, 6))
def test_acic_is_matched(shared, instance):
    x, drawn = shared("data/acic2016_x.csv.gz"), shared("data/acic2016_zy.csv.gz")
    frame = x.assign(z=drawn[drawn.instance == instance].set_index("row").z)
    assert_promise(frame, frame.svmbal.match("z", x.columns), "z", x.columns, strays=True)


# The most controls that scipy.optimize.milp found. It takes too long to run here.
@pytest.mark.parametrize(
    ("name", "estimand", "tolerance", "best"),
    [
        ("cps", "att", 0.05, 315),
        ("psid", "att", 0.05, 20),
        ("psid", "att", 0.075, 28),
        ("psid", "att", 0.1, 30),
        ("psid", "att", 0.2, 50),
        ("psid", "overlap", 0.05, 107),
        ("psid", "overlap", 0.1, 116),
        ("nsw", "att", 0.01, 149),
        ("nsw", "att", 0.05, 159),
        ("nsw", "overlap", 0.02, 175),
    ],
)
def test_the_largest_subset_is_near_the_integer_programs(shared, name, estimand, tolerance, best):
    matched = largest(lalonde(shared, name), LALONDE, tolerance, estimand)
    assert controls(matched) >= best - max(0.01 * best, 1)


@pytest.mark.parametrize(
    ("name", "estimand", "tolerance"),
    [
        ("cps", "att", 0.1),
        ("cps", "overlap", 0.05),
        ("complete rhc", "att", 0.02),
        ("complete rhc", "att", 0.05),
        ("complete rhc", "overlap", 0.05),
    ],
)
def test_a_large_subset_keeps_99_percent_of_the_bound(shared, name, estimand, tolerance):
    frame, covariates = study(shared, name)
    bound = linear_bound(program(frame, covariates, estimand, tolerance))
    matched = largest(frame, covariates, tolerance, estimand)
    fixed = frame.treat.sum() if estimand == "att" else 0
    assert 0.99 * bound <= len(matched) - fixed <= bound + 1e-6
    assert bound - 2 < matched.svmbal.summary().bound - fixed <= 1.005 * bound


def test_smokers_are_balanced_on_their_dose(shared):
    frame, covariates = nmes(shared, "smoking")
    frame["dose"] = np.log(frame.packyears)
    matched = frame.svmbal.match("dose", covariates)
    assert_promise(
        frame, matched, "dose", covariates, estimand="overlap", dose=True, tolerance=0.01
    )
    assert len(matched) >= 3500
    assert matched.dose.std() >= 0.7 * frame.dose.std()
    dose, age = (matched[name] - matched[name].mean() for name in ("dose", "LASTAGE"))
    assert abs(dose.corr(age**2)) <= 0.03
    assert abs(age.corr(dose**2)) <= 0.03


@pytest.mark.parametrize("mode", ["kernel", "linear"])
def test_pack_years_with_non_smokers_are_balanced_for_smoking_at_all(shared, mode):
    frame, covariates = nmes(shared, "all")
    matched = frame.svmbal.match("packyears", covariates, mode=mode)
    for exposure in ("packyears", "smoker"):
        assert_promise(frame, matched, exposure, covariates, estimand="overlap", dose=True)
    assert len(matched) >= 0.3 * len(frame)
    assert 0.25 <= matched.smoker.mean() <= 0.75
    assert matched.packyears.std() >= 0.5 * frame.packyears.std()
