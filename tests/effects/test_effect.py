"""Estimates and their errors, against statsmodels and against known effects."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from outcomes import X, match, simulate
from scipy import stats
from scipy.special import logit
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from threadpoolctl import threadpool_limits

from pandas_svmbalance import BalanceWarning, DataError, DataWarning
from pandas_svmbalance._core import partitions
from pandas_svmbalance._effects import flexible, variance
from pandas_svmbalance._effects.adjustment import fit_sample
from pandas_svmbalance._effects.comparison import ArmComparison
from pandas_svmbalance._effects.sample import Sample
from pandas_svmbalance._input.study import read_study
from pandas_svmbalance._record.recall import recall
from pandas_svmbalance._tables.effect import effect


def unmatched(frame, outcome, covariates, **options):
    """Every row as a sample, for estimates that no match would leave."""
    study = read_study(frame, "t", covariates, **options)[0]
    values = frame[outcome].to_numpy(float)[study.rows]
    weights = study.mass * study.in_target
    return Sample(study, values, np.arange(len(study)), weights / weights.sum())


def interacted(rows, centre, weights=1.0):
    x = (rows[X] - centre).to_numpy()
    t = rows["t"].to_numpy()[:, None]
    design = np.hstack([np.ones_like(t), t, x, t * x])
    return sm.WLS(rows["y"].to_numpy(), design, weights).fit(cov_type="HC2")


@pytest.fixture(scope="module")
def matched():
    return match(simulate())


@pytest.mark.parametrize("weight", [None, "w"])
def test_no_adjustment_is_least_squares_with_hc2(weight):
    rows = match(simulate(), sample_weight=weight)
    found = rows.svmbal.effect("y", adjust="none").loc["y"]
    ols = sm.WLS(rows.y, sm.add_constant(rows.t), rows.w if weight else 1.0).fit(cov_type="HC2")
    assert found.estimate == pytest.approx(ols.params["t"], rel=1e-9)
    assert found.std_error == pytest.approx(ols.bse["t"], rel=1e-9)


def test_interval_uses_small_sample_degrees_of_freedom(matched):
    found = matched.svmbal.effect("y", adjust="none", level=0.9).loc["y"]
    sizes = matched.t.value_counts()
    df = (1 / sizes).sum() ** 2 / (1 / sizes**2 / (sizes - 1)).sum()
    assert found.df == pytest.approx(df)
    interval = stats.t.interval(0.9, df, found.estimate, found.std_error)
    assert (found.ci_low, found.ci_high) == pytest.approx(interval)
    assert found.p_value == pytest.approx(2 * stats.t.sf(found.estimate / found.std_error, df))
    assert (found.n, found.n_treated, found.n_control) == (len(matched), sizes[1], sizes[0])
    assert (found.estimand, found.method, found.measure) == ("att", "none", "difference")


def test_weighted_estimator_agrees_with_r(shared):
    nsw, psid = shared("data/lalonde_nsw.csv.gz"), shared("data/lalonde_psid.csv.gz")
    frame = pd.concat([nsw[nsw.treat == 1], psid]).rename(columns={"treat": "t"})
    frame["w"] = np.select([(frame.t == 1) | (frame.re75 < 5000), frame.re75 < 10000], [1, 0.5])
    sample = unmatched(frame, "re78", ["age"], sample_weight="w")
    found = (
        ArmComparison((0, 1), 0).estimate(fit_sample(sample, "none"), "difference").columns(0.95)
    )
    expected = shared("reference/lalonde_psid_effect.csv").set_index("term").loc["treat"]
    assert found["estimate"] == pytest.approx(expected.estimate, rel=1e-10)
    assert found["std_error"] == pytest.approx(expected.se_hc2, rel=1e-10)


@pytest.mark.parametrize("weight", [None, "w"])
@pytest.mark.parametrize("estimand", ["att", "atc", "ate", "overlap"])
def test_linear_adjustment_averages_over_the_named_population(estimand, weight):
    frame = simulate()
    rows = match(frame, estimand=estimand, mode="linear", tolerance=0.1, sample_weight=weight)
    target = {"att": rows[rows.t == 1], "atc": rows[rows.t == 0], "ate": frame, "overlap": rows}
    target = target[estimand]
    centre = np.average(target[X], axis=0, weights=target.w if weight else None)
    ols = interacted(rows, centre, rows.w if weight else 1.0)
    found = rows.svmbal.effect("y", adjust="linear").loc["y"]
    assert found.estimate == pytest.approx(ols.params[1], rel=1e-6)
    # statsmodels holds the target's covariates fixed; we add the variance of drawing them.
    share = (target.w if weight else np.ones(len(target))) / (
        target.w.sum() if weight else len(target)
    )
    drawn = ((share * ((target[X] - centre) @ ols.params[5:])) ** 2).sum()
    assert found.std_error == pytest.approx(np.sqrt(ols.bse[1] ** 2 + drawn), rel=0.05)


def test_linear_adjustment_with_copied_columns_and_categories():
    frame = simulate().assign(copy=lambda f: 100 * f.a, kind=lambda f: pd.cut(f.c, [-9, -1, 0, 9]))
    rows = match(frame, ["a", "copy", "kind"])
    x = pd.get_dummies(rows[["a", "kind"]], drop_first=True, dtype=float)
    controls = sm.OLS(rows.y[rows.t == 0], sm.add_constant(x[rows.t == 0])).fit()
    expected = (rows.y - controls.predict(sm.add_constant(x)))[rows.t == 1].mean()
    found = rows.svmbal.effect("y", adjust="linear").loc["y", "estimate"]
    assert found == pytest.approx(expected, rel=1e-8)


def test_linear_adjustment_survives_a_level_that_one_arm_lacks():
    frame = simulate().assign(odd=0)
    frame.loc[frame.index[frame.t == 1][:2], "odd"] = 1
    with warnings.catch_warnings(action="ignore", category=BalanceWarning):
        rows = match(frame, [*X, "odd"])
    found = rows.svmbal.effect("y", adjust="linear").loc["y"]
    usual = interacted(rows, rows.loc[rows.t == 1, X].mean())
    assert found.estimate == pytest.approx(usual.params[1], abs=0.05)
    assert found.std_error == pytest.approx(usual.bse[1], rel=0.25)


def test_clustered_errors_are_cr2():
    frame = simulate().assign(t=lambda f: (f.site % 3 == 0).astype(int))
    rows = match(frame)
    found = rows.svmbal.effect("y", adjust="none", cluster="site").loc["y"]
    x = sm.add_constant(rows.t).to_numpy(float)
    ols = sm.OLS(rows.y.to_numpy(), x).fit(cov_type="cluster", cov_kwds={"groups": rows.site})
    bread, variance = np.linalg.inv(x.T @ x), 0.0
    for members in rows.groupby("site").indices.values():
        part = x[members]
        values, vectors = np.linalg.eigh(np.eye(len(part)) - part @ bread @ part.T)
        root = vectors / np.sqrt(values) @ vectors.T
        variance += (bread @ part.T @ root @ ols.resid[members])[1] ** 2
    assert found.std_error == pytest.approx(np.sqrt(variance), rel=1e-9)
    assert found.std_error == pytest.approx(ols.bse[1], rel=0.05)
    assert found.clusters == 60
    assert 15 < found.df < 45


@pytest.mark.parametrize("adjust", ["auto", "none", "linear", "kernel"])
def test_clusters_of_one_row_change_nothing(matched, adjust):
    rows = matched.assign(own=np.arange(len(matched)))
    plain, clustered = (rows.svmbal.effect("y", adjust=adjust, cluster=c) for c in (None, "own"))
    numbers = ["estimate", "std_error", "df"]
    pd.testing.assert_frame_equal(plain[numbers], clustered[numbers], rtol=2e-3)


@pytest.mark.parametrize(("measure", "link"), [("ratio", np.log), ("odds_ratio", logit)])
def test_ratios_are_marginal_with_intervals_on_the_log_scale(matched, measure, link):
    found = matched.svmbal.effect("event", measure=measure, adjust="none").loc["event"]
    risk = matched.groupby("t").event.mean()
    assert np.log(found.estimate) == pytest.approx(link(risk[1]) - link(risk[0]))
    family = sm.families.Poisson() if measure == "ratio" else sm.families.Binomial()
    glm = sm.GLM(matched.event, sm.add_constant(matched.t), family).fit(cov_type="HC0")
    assert found.std_error == pytest.approx(glm.bse["t"], rel=0.01)
    assert found.ci_low * found.ci_high == pytest.approx(found.estimate**2)


@pytest.mark.parametrize(
    "adjust", ["auto", "kernel", make_pipeline(PolynomialFeatures(3), LinearRegression())]
)
def test_flexible_adjustments_remove_what_linear_balance_leaves(adjust):
    frame = simulate(3000, noise=0.3)
    rows, truth = match(frame, mode="linear"), frame.gain[frame.t == 1].mean()
    linear = rows.svmbal.effect("y", adjust="linear").loc["y"]
    found = rows.svmbal.effect("y", adjust=adjust).loc["y"]
    assert linear.estimate - truth > 0.15
    assert abs(found.estimate - truth) < 0.06
    assert found.std_error < linear.std_error


def test_a_regressor_is_cross_fitted_and_left_as_it_was(matched):
    memoriser = KNeighborsRegressor(1)
    found = matched.svmbal.effect("y", adjust=memoriser).loc["y"]
    assert found.method == "KNeighborsRegressor"
    assert found.std_error > matched.svmbal.effect("y").loc["y", "std_error"]
    assert not hasattr(memoriser, "n_features_in_")


def test_regressors_need_only_fit_and_predict(matched):
    class Mean:
        def fit(self, x, y):
            self.mean = y.mean()

        def predict(self, x):
            return np.full(len(x), self.mean)

    for outcome, regressor, like in [
        ("y", Mean(), "none"),
        ("y", LinearRegression(), "linear"),
        ("event", LogisticRegression(), "linear"),
    ]:
        found, expected = (matched.svmbal.effect(outcome, adjust=a) for a in (regressor, like))
        error = expected.std_error.item()
        assert found.estimate.item() == pytest.approx(expected.estimate.item(), abs=error / 4)
        assert found.std_error.item() == pytest.approx(error, rel=0.1)


def test_intervals_cover_the_populations_effect():
    big = simulate(500_000, seed=1000)
    truth = big.gain[big.t == 1].mean()
    found = pd.concat(match(simulate(300, seed)).svmbal.effect("y") for seed in range(130, 250))
    assert ((found.ci_low < truth) & (truth < found.ci_high)).mean() >= 0.9
    assert 0.85 < found.std_error.mean() / np.sqrt(((found.estimate - truth) ** 2).mean()) < 1.25


def test_intervals_widen_where_the_terms_found_were_confounders(monkeypatch):
    rng, frame = np.random.default_rng(2), simulate(1500)
    hidden = np.sin(3 * frame.a) * frame.b
    frame["y"] = 3 * hidden + 0.5 * rng.standard_normal(1500)
    drawn = [frame.assign(t=rng.logistic(size=1500) < k * hidden - 1) for k in (0, 1)]
    studies = [match(study, mode="linear") for study in drawn]

    def lengths():
        return np.array(
            [rows.svmbal.effect("y").eval("ci_high - ci_low").item() for rows in studies]
        )

    allowed, shown = lengths(), studies[1].svmbal.effect("y").loc["y"]
    monkeypatch.setattr(variance, "omitted_bias", lambda *_: 0.0)
    randomised, confounded = allowed / lengths()
    assert randomised < 1.25 < 1.5 < confounded
    assert shown.allowance == pytest.approx(allowed[1] - lengths()[1])
    assert shown.allowance_for == "terms too weak to find"


def test_the_default_is_stable_on_two_dozen_controls(shared):
    nsw, psid = shared("data/lalonde_nsw.csv.gz"), shared("data/lalonde_psid.csv.gz")
    frame = pd.concat([nsw[nsw.treat == 1], psid]).rename(columns={"treat": "t"})
    rows = match(frame, frame.columns.difference(["t", "re78"]))
    auto, plain = (rows.svmbal.effect("re78", adjust=a).iloc[0] for a in ("auto", "none"))
    assert auto.n_control < 50
    assert abs(auto.estimate - plain.estimate) < plain.std_error / 2
    assert 0.75 < auto.std_error / plain.std_error < 1.25


def test_acic_error_is_a_quarter_of_propensity_matchings(shared):
    x, outcomes = shared("data/acic2016_x.csv.gz"), shared("data/acic2016_zy.csv.gz")
    errors = []
    for _, study in outcomes.set_index("row").groupby("instance"):
        frame = x.assign(t=study.z, y=study.y1.where(study.z == 1, study.y0))
        with warnings.catch_warnings(action="ignore", category=BalanceWarning):
            found = match(frame, x.columns).svmbal.effect("y").estimate.item()
        errors.append((found - (study.mu1 - study.mu0)[study.z == 1].mean()) / frame.y.std())
    assert np.sqrt(np.mean(np.square(errors))) < 0.018


def test_each_arm_is_compared_with_the_reference():
    rng, frame = np.random.default_rng(1), simulate(1500)
    arm = (np.outer(frame.a, [0, 0.3, -0.3]) + rng.gumbel(size=(1500, 3))).argmax(axis=1)
    y = frame.a + frame.b**2 + np.array([0, 1, 3])[arm] + 0.5 * rng.standard_normal(1500)
    rows = match(frame.assign(t=np.array(["low", "mid", "top"])[arm], y=y))
    first = rows.svmbal.effect("y").loc["y"]
    assert first.estimate.to_dict() == pytest.approx({"mid vs low": 1, "top vs low": 3}, abs=0.1)
    last = rows.svmbal.effect("y", reference="TOP").loc["y"]
    assert last.estimate["low vs top"] == pytest.approx(-first.estimate["top vs low"])
    assert last.std_error["low vs top"] == pytest.approx(first.std_error["top vs low"])
    plain = rows.svmbal.effect("y", adjust="none")
    ols = sm.OLS.from_formula("y ~ t", rows).fit(cov_type="HC2")
    assert plain.estimate.tolist() == pytest.approx(ols.params.iloc[1:].tolist())
    assert plain.std_error.tolist() == pytest.approx(ols.bse.iloc[1:].tolist())


def test_many_strata_are_adjusted_for_without_a_column_each():
    frame = simulate(3000).assign(y=lambda f: f.y + 5 * np.sin(f.site))
    rows = match(frame, exact="site")
    x = (rows[X] - rows.loc[rows.t == 1, X].mean()).to_numpy()
    design = np.column_stack([rows.t, x, x * rows[["t"]].to_numpy(), pd.get_dummies(rows.site)])
    counts = pd.crosstab(rows.site, rows.t, normalize="columns")
    weights = np.where(rows.t, 1, (counts[1] / counts[0])[rows.site])
    ols = sm.WLS(rows.y.to_numpy(), design.astype(float), weights).fit()
    assert rows.svmbal.effect("y", adjust="linear").estimate.item() == pytest.approx(ols.params[0])
    auto, plain = (rows.svmbal.effect("y", adjust=a).iloc[0] for a in ("auto", "none"))
    assert abs(auto.estimate - frame.gain[frame.t == 1].mean()) < 3 * auto.std_error
    assert auto.std_error < plain.std_error / 2


def test_absorbed_intercepts_give_the_errors_of_explicit_ones():
    frame = simulate(900).assign(y=lambda f: 20 + f.y + np.sin(f.site))
    sample = unmatched(frame, "y", X, exact="site", sample_weight="w")
    found = (
        ArmComparison((0, 1), 0).estimate(fit_sample(sample, "linear"), "difference").columns(0.95)
    )
    x = (frame[X] - np.average(frame[X], axis=0, weights=frame.w * frame.t)).to_numpy()
    design = np.column_stack([frame.t, x, x * frame[["t"]].to_numpy(), pd.get_dummies(frame.site)])
    design, y, w = design.astype(float), frame.y.to_numpy(), frame.w.to_numpy()
    ols = sm.WLS(y, design, w).fit()
    solver = np.linalg.solve(design.T * w @ design, design.T * w)
    noise = solver[0] * ols.resid / np.sqrt(1 - np.einsum("ij,ji->i", design, solver))
    scores = noise + sample.target * (x @ ols.params[4:7])
    assert found["std_error"] == pytest.approx(np.linalg.norm(scores), rel=1e-5)


@pytest.mark.parametrize("outlier", [1e7, 1e12])
def test_the_whole_samples_effect_survives_an_outlier_that_the_match_drops(outlier):
    frame = simulate(3000)
    frame.loc[5, "c"] = outlier
    kept = recall(match(frame, estimand="ate"))
    rest = np.flatnonzero(kept.frame.index != 5)  # whichever way the draw went
    kept = replace(kept, study=kept.study.take(rest), hashes=kept.hashes[rest])
    found = effect(kept, "y").loc["y"]
    assert found.estimate == pytest.approx(frame.gain.mean(), abs=0.15)
    assert found.std_error < 0.1


def test_survey_weights_change_the_population_but_their_scale_does_not():
    frame = simulate(3000).assign(w=lambda f: np.where(f.a > 0.5, 5.0, 1.0))
    treated = frame[frame.t == 1]
    found, rescaled = (
        match(frame.assign(w=frame.w * k), sample_weight="w").svmbal.effect("y") for k in (1, 1e6)
    )
    assert found.estimate.item() == pytest.approx(np.average(treated.gain, weights=treated.w), 0.05)
    assert found.estimate.item() > treated.gain.mean() + 0.3
    pd.testing.assert_frame_equal(found, rescaled)


@pytest.mark.parametrize("cluster", [None, "site"])
def test_partitions_do_not_change_the_result(monkeypatch, cluster):
    sample = unmatched(frame := simulate(7000), "y", X, sample_weight="w")
    sample = replace(sample, clusters=frame[cluster].to_numpy() if cluster else None)
    monkeypatch.setattr(partitions, "_CELLS", 10**9)
    whole = ArmComparison((0, 1), 0).estimate(fit_sample(sample, "auto"), "ratio").columns(0.95)
    monkeypatch.setattr(partitions, "_CELLS", 1)
    chunked = ArmComparison((0, 1), 0).estimate(fit_sample(sample, "auto"), "ratio").columns(0.95)
    pd.testing.assert_frame_equal(pd.DataFrame(whole), pd.DataFrame(chunked), rtol=1e-8)


def test_threads_do_not_change_the_result():
    rows, found = match(simulate(60_000), mode="linear"), []
    for threads in (1, 3):
        with threadpool_limits(threads):
            found.append(rows.svmbal.effect("y"))
    pd.testing.assert_frame_equal(*found, check_exact=True)


def test_a_subsample_of_equal_rows_is_fair_and_ignores_sorting(monkeypatch):
    monkeypatch.setattr(flexible, "TUNING_ROWS", 300)
    frame = simulate(4000).assign(a=lambda f: f.a > 0, b=lambda f: f.b > 0, c=lambda f: f.c > 0)
    frame["y"] = 5.0 * (frame.a ^ frame.b) + frame.t + frame.w
    rows = match(frame, mode="linear")
    found = rows.svmbal.effect("y")
    assert found.estimate.item() == pytest.approx(1, abs=0.1)
    assert found.std_error.item() < 0.04
    pd.testing.assert_frame_equal(found, rows.sort_values("y").svmbal.effect("y"), rtol=1e-9)


def test_missing_outcomes_are_counted_by_arm(matched):
    rows = matched.assign(y=matched.y.mask(np.arange(len(matched)) % 100 == 0))
    lost = rows.y.isna().groupby(rows.t).sum()
    with pytest.warns(DataWarning, match=rf"'y' is missing for {lost[0]} of \d+ rows in arm 0"):
        found = rows.svmbal.effect(["y", "event"], adjust="none")
    assert found.missing_control.tolist() == [lost[0], 0]
    assert found.missing_treated.tolist() == [lost[1], 0]
    assert found.n.tolist() == [len(rows) - lost.sum(), len(rows)]
    assert found.estimate["y"] == pytest.approx(rows.groupby("t").y.mean().diff()[1])


def test_missing_outcomes_that_break_balance_are_flagged_and_keep_the_estimand():
    frame = simulate(3000, noise=0.3)
    rows = match(frame)
    rows["y"] = rows.y.mask((rows.t == 1) & (rows.a > 0.3) & (rows.w > 1))
    with pytest.warns(DataWarning), pytest.warns(BalanceWarning, match="no longer balanced: 'a'"):
        found = rows.svmbal.effect("y")
    assert found.estimate.item() == pytest.approx(frame.gain[frame.t == 1].mean(), abs=0.08)


def test_an_arm_with_no_outcomes_is_an_error(matched):
    rows = matched.assign(y=matched.y.where(matched.t == 1))
    with pytest.warns(DataWarning), pytest.raises(DataError, match=r"'y'.*arm 0 has 0 row"):
        rows.svmbal.effect("y")
