"""The default outcome model: its variables, its search, its risks and its use of weights."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from outcomes import X, match, simulate
from scipy.special import expit, logit
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from pandas_svmbalance._display.report.outcome_model import outcome_model, references
from pandas_svmbalance._effects.predictor import terms_of
from pandas_svmbalance._effects.risks import LogOdds
from pandas_svmbalance._record.recall import recall
from pandas_svmbalance._tables.analysis import Analysis


def fit_of(rows, outcome="y"):
    analysis = Analysis(recall(rows), "either")
    return analysis.estimator(analysis.sample(*analysis.outcomes(outcome))).fit


def bounded_risks(predicted, arm, events, weights):
    log_odds = LogOdds.around(np.average(events, weights=weights))
    for at, row in enumerate(predicted):
        own = weights * (arm == at)
        shift = log_odds.shift(log_odds.masses(row, own)[0], np.average(events, weights=own))
        yield expit(log_odds.of(row) + shift)


def normal(seed, rows, columns):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, columns))
    return rng, x, pd.DataFrame(x).add_prefix("x")


def test_the_treatment_score_is_the_linear_discriminant_of_the_whole_table():
    rng, x, frame = normal(0, 4000, 5)
    covariates, units = list(frame), np.array([1, 10, 100, 0.1, 1])
    t = rng.logistic(size=4000) < x @ [0.6, -0.4, 0.2, 0, 0] - 1
    rows = match((frame * units).assign(t=t, y=rng.standard_normal(4000)), covariates)
    fit = fit_of(rows)
    score = fit.model.variables.on(fit.sample.study)(slice(None))[-1]
    fisher = LinearDiscriminantAnalysis().fit(x, t).decision_function(x[rows.index])
    assert abs(np.corrcoef(score, fisher)[0, 1]) > 0.99


def test_the_treatment_score_ignores_the_arms_labels():
    frame = simulate(900)
    fits = fit_of(match(frame)), fit_of(match(frame.assign(t=1 - frame.t), treated=0))
    first, second = (fit.model.variables.indices[-1] for fit in fits)
    assert first == pytest.approx(second, abs=0.05)


def test_a_region_that_the_match_found_explains_what_no_search_would_reach():
    rng, x, frame = normal(1, 3000, 12)
    sign = np.sign(x[:, :3].prod(axis=1))
    study = frame.assign(t=rng.logistic(size=3000) < sign - 1.2, y=3 * sign + rng.normal(size=3000))
    fit = fit_of(match(study, list(frame)))
    assert fit.scale * fit.ridge.variance**0.5 < 1.5


def test_a_spike_on_a_few_rows_does_not_hide_the_other_terms():
    rng, x, frame = normal(2, 3000, 6)
    base = 60 * np.maximum(x[:, 0] - 2.2, 0) * x[:, 1] + 2 * (x[:, 2] > 0.3) * (x[:, 3] > 0)
    study = frame.assign(t=rng.logistic(size=3000) < x[:, 2] - 1, y=base + rng.normal(size=3000))
    fit = fit_of(match(study, list(frame)))
    assert fit.scale * fit.ridge.variance**0.5 < 1.2


def test_risks_within_bounds_that_fit_their_arms_are_left_alone():
    rng = np.random.default_rng(3)
    arm, weights, x = rng.integers(2, size=400), rng.uniform(1, 3, 400), rng.random(400)
    events = 1.0 * (rng.random(400) < 0.3 + 0.3 * x)
    lines = sm.WLS(events, np.column_stack([arm == 0, arm == 1, x]), weights).fit().params
    predicted = lines[:2, None] + lines[2] * x
    found = np.array([*bounded_risks(predicted, arm, events, weights)])
    assert found == pytest.approx(predicted, rel=1e-9)


def test_truncated_risks_are_shifted_as_by_a_logistic_regression_with_an_offset():
    rng = np.random.default_rng(4)
    x, arm = rng.standard_normal(500), np.arange(500) % 2
    events, predicted = 1.0 * (rng.random(500) < expit(3 * x)), np.array([0.5 + 0.4 * x] * 2)
    offset = logit(predicted[0].clip(0.01 * events.mean(), 1 - 0.01 * (1 - events.mean())))
    glm = sm.GLM(events, np.eye(2)[arm], sm.families.Binomial(), offset=offset).fit()
    found = np.array([*bounded_risks(predicted, arm, events, np.ones(500))])
    assert found == pytest.approx(expit(offset + glm.params[:, None]))


@pytest.mark.parametrize("adjust", ["auto", "kernel"])
@pytest.mark.parametrize("call", ["match", "weight"])
def test_a_lone_event_leaves_its_arm_a_positive_risk(call, adjust):
    frame = simulate(300, seed=5)
    rows = getattr(frame.svmbal, call)("t", X, mode="linear", tolerance=0.4)
    # The one control with the event is where a line gives it a negative part in the mean.
    lone = rows.a.where(rows.t == 0).idxmin()
    rows = rows.assign(rare=((rows.t == 1) & (rows.a < 0)) | (rows.index == lone))
    treated = rows.rare[rows.t == 1].mean()
    difference = rows.svmbal.effect("rare", adjust=adjust).estimate.item()
    ratio = rows.svmbal.effect("rare", adjust=adjust, measure="ratio").estimate.item()
    assert 0 < treated - difference < 1
    assert treated / ratio == pytest.approx(treated - difference)


def test_every_predicted_risk_is_a_probability():
    frame = simulate(1500, seed=6)
    fit = fit_of(match(frame.assign(y=frame.a + frame.b + frame.c > 2)))
    risks = terms_of(fit.model, fit.sample).per_row(fit.predictor)
    assert 0 < risks.min() < 0.01
    assert 0.9 < risks.max() < 1


def test_a_curve_of_risks_stays_between_zero_and_one():
    frame = simulate(800, seed=7).assign(t=lambda rows: rows.w + 0.2 * rows.a)
    curve = match(frame.assign(y=frame.t > 2)).svmbal.dose_response("y").estimate
    assert (curve.min(), curve.max()) == (0, 1)


def test_weights_are_flattened_unless_they_know_something_that_the_model_does_not():
    frame = simulate(1500, seed=8)
    rows = frame.svmbal.weight("t", X)
    assert fit_of(rows).model.power < 0.6
    rows = rows.assign(y=10 * rows.weight + np.random.default_rng(0).standard_normal(len(rows)))
    assert fit_of(rows).model.power > 0.9


@pytest.mark.parametrize("adjust", ["none", "linear"])
def test_the_plain_adjustments_use_the_weights_as_they_are(adjust):
    rows = simulate(seed=9).svmbal.weight("t", X)
    x = (rows[X] - rows[X][rows.t == 1].mean()).to_numpy()[:, : 3 * (adjust == "linear")]
    t = rows[["t"]].to_numpy()
    expected = sm.WLS(rows.y, np.hstack([t, 1 + 0 * t, x, t * x]), rows.weight).fit().params.iloc[0]
    assert rows.svmbal.effect("y", adjust=adjust).estimate.item() == pytest.approx(expected)


def test_flattened_weights_keep_each_stratums_share():
    frame = simulate(1500, seed=10).assign(site=lambda rows: rows.site % 5)
    sample = fit_of(frame.svmbal.weight("t", X, exact="site")).sample
    shares = sample.study.by_stratum(sample.weights)
    shares /= shares.sum(axis=0)
    assert shares[:, 0] == pytest.approx(shares[:, 1])
    assert np.ptp(sample.flattening) > 0.1


@pytest.mark.parametrize("outcome", ["y", "event"])
def test_a_weighted_effect_ignores_the_order_of_rows_and_columns(outcome):
    frame = simulate(1200, seed=11)
    found = [
        each.svmbal.weight("t", covariates).svmbal.effect(outcome)[["estimate", "std_error"]]
        for each, covariates in [(frame, X), (frame.sample(frac=1, random_state=0), X[::-1])]
    ]
    pd.testing.assert_frame_equal(*found, rtol=1e-4)


@pytest.mark.parametrize(
    ("call", "treatment", "cited"),
    [
        ("match", "t", {"Friedman", "MacKay", "Gruber"}),
        ("weight", "t", {"Friedman", "MacKay", "Gruber", "Shimodaira"}),
        ("match", "w", {"Friedman", "MacKay"}),
    ],
)
def test_the_description_cites_just_its_references(call, treatment, cited):
    design = recall(getattr(simulate().svmbal, call)(treatment, X)).study.design
    text = outcome_model(design, is_timed=False, is_sample=False, has_rare=False)
    assert {source.partition(",")[0] for source in references(design)} == cited
    assert {
        name for name in ("Friedman", "MacKay", "Gruber", "Shimodaira") if name in text
    } == cited
    assert ("spline in the dose" in text) == (treatment == "w")
