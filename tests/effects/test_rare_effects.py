"""Effects with many rare indicators, against dense algebra and against known effects."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse
from sklearn.linear_model import Ridge

from pandas_svmbalance import DataError
from pandas_svmbalance._effects import model
from pandas_svmbalance._effects.predictor import terms_of
from pandas_svmbalance._effects.rare.leverages import Leverages
from pandas_svmbalance._effects.rare.signal import effect_variance
from pandas_svmbalance._record.recall import recall
from pandas_svmbalance._tables.analysis import Analysis

CODES = [f"dx{at}" for at in range(300)]
LOOSE = {"mode": "linear", "tolerance": 0.1}  # which leaves the codes' sum far from balanced


def claims(rows=5000, seed=0):
    """Every code matters a little, to the treatment and to the outcome. The effect is 1."""
    rng = np.random.default_rng(seed)
    codes = rng.random((rows, len(CODES))) < np.linspace(0.035, 0.004, len(CODES))
    risk, age = codes @ rng.normal(0, 0.4, len(CODES)), rng.standard_normal(rows)
    t = 1 * (rng.logistic(size=rows) < 0.7 * (risk - risk.mean()) + 0.3 * age - 1.3)
    others = {"age": age, "t": t, "risk": risk, "ward": rng.integers(60, size=rows)}
    others |= {"y": 2 * risk + age + t + rng.standard_normal(rows), "w": rng.uniform(1, 3, rows)}
    return pd.concat([pd.DataFrame(codes, columns=CODES), pd.DataFrame(others)], axis=1)


def match(frame, others=("age",), **options):
    rows = frame.svmbal.match("t", [*CODES, *others], **LOOSE, **options)
    assert recall(rows).study.rare
    return rows.copy()


@pytest.fixture(scope="module")
def matched():
    return match(claims())


def test_the_codes_confounding_is_removed_and_their_variance_too(matched):
    plain, found = (matched.svmbal.effect("y", adjust=a).iloc[0] for a in ("none", "auto"))
    known = sm.OLS.from_formula("y ~ t + risk + age", matched).fit()
    assert plain.ci_low > 1.2
    assert found.estimate == pytest.approx(known.params.t, abs=found.std_error)
    assert known.bse.t < found.std_error < 1.2 * known.bse.t < 0.7 * plain.std_error


def test_intervals_cover_over_many_outcomes(matched):
    rng, codes = np.random.default_rng(1), matched[CODES].to_numpy()
    outcomes = {
        f"y{at}": matched.risk + codes @ rng.normal(0, 0.3, 300) + rng.standard_normal(len(codes))
        for at in range(40)
    }
    found = matched.assign(**outcomes).svmbal.effect(list(outcomes))
    assert ((found.ci_low < 0) & (found.ci_high > 0)).mean() >= 0.875
    assert 0.75 < found.std_error.mean() / np.sqrt((found.estimate**2).mean()) < 1.35


@pytest.mark.parametrize("cluster", [None, "block"])
@pytest.mark.parametrize("has_wards", [False, True])
def test_the_estimate_and_error_are_those_of_one_dense_ridge_regression(has_wards, cluster):
    frame = claims(3000).astype({"ward": "category"})
    frame["y"] += np.sin(frame.ward.astype(int)) * has_wards
    rows = match(frame, ["age", "ward"][: 1 + has_wards], sample_weight="w")
    rows["block"] = np.arange(len(rows)) // 3
    analysis = Analysis(recall(rows), "either")
    fit = analysis.estimator(analysis.sample(*analysis.outcomes("y"))).fit
    terms = terms_of(fit.model, fit.sample)[0]
    wards = pd.get_dummies(rows.ward).to_numpy().T[: 60 * has_wards]
    extra = np.vstack([fit.sample.study.rare.matrix.T.toarray(), wards])
    x, w, y = np.vstack([terms.design, extra]), fit.sample.weights, rows.y.to_numpy()
    penalty = [fit.equations.penalty] * len(CODES) + [fit.model.group_penalty] * len(wards)
    solver = np.linalg.solve(x * w @ x.T + np.diag([*fit.model.penalty, *penalty]), x * w)
    psi = (fit.model.exposure.table @ [-1, 1])[fit.model.exposures]
    gamma = psi * (terms.part @ fit.sample.target) @ solver[: len(psi)]
    residual = (y - solver @ y @ x) / np.sqrt(1 - np.einsum("ij,ij->j", x, solver))

    found = rows.svmbal.effect("y", cluster=cluster, inference="sample").iloc[0]
    assert found.estimate == pytest.approx(gamma @ y, abs=1e-5 if cluster is None else 0.01)
    assert found.std_error == pytest.approx(np.linalg.norm(gamma * residual), rel=0.08)


@pytest.mark.parametrize("penalty", [0.1, 20])
def test_leverages_are_close_to_the_hat_matrixs(penalty):
    rng = np.random.default_rng(2)
    x, w = 1.0 * (rng.random((1500, 400)) < np.linspace(0.002, 0.02, 400)), rng.uniform(1, 2, 1500)
    exact = w * np.einsum("ij,ji->i", x, np.linalg.solve(x.T * w @ x + penalty * np.eye(400), x.T))
    found = Leverages.of(sparse.csr_array(x), w, penalty).rows
    assert found.sum() == pytest.approx(exact.sum(), rel=0.02)
    assert np.abs(found - exact).mean() < 0.02


def test_the_variance_of_the_effects_is_recovered_and_is_zero_for_noise():
    rng = np.random.default_rng(3)
    ones = sparse.csr_array(1.0 * (rng.random((8000, 1000)) < 0.004))
    signal, noise = ones @ rng.normal(0, 0.3, 1000), rng.standard_normal(8000)
    found = effect_variance(ones, signal - signal.mean() + noise, np.ones(8000))
    assert found == pytest.approx(0.09, rel=0.2)
    assert effect_variance(ones, noise, np.ones(8000)) == 0


def test_the_whole_samples_effect_and_means_are_those_of_all_rows():
    frame = claims(8000)
    frame["y"] += frame.t * frame.risk
    found = match(frame, estimand="ate").svmbal.effect("y").iloc[0]
    assert found.ci_low < 1 + frame.risk.mean() < found.ci_high
    assert found.mean_control == pytest.approx((2 * frame.risk + frame.age).mean(), abs=0.04)


def test_a_doses_curve_is_adjusted_too():
    rng, frame = np.random.default_rng(4), claims()
    frame["t"] = 0.3 * frame.risk + rng.standard_normal(len(frame))
    frame["y"] = 2 * frame.risk + frame.t + rng.standard_normal(len(frame))
    rows = match(frame)
    assert rows.svmbal.effect("y", adjust="none").ci_low.item() > 1.1
    assert rows.svmbal.effect("y").estimate.item() == pytest.approx(1, abs=0.04)
    curve = rows.svmbal.dose_response("y", doses=[-1, 1], reference=0)
    assert curve.estimate.tolist() == pytest.approx([-1, 1], abs=0.08)


def test_the_order_of_rows_and_of_codes_does_not_matter(matched):
    frame = claims()
    other = frame.sample(frac=1, random_state=0).svmbal.match("t", ["age", *CODES[::-1]], **LOOSE)
    assert set(other.index) == set(matched.index)
    pd.testing.assert_frame_equal(other.svmbal.effect("y"), matched.svmbal.effect("y"), rtol=1e-5)


def test_a_linear_adjustment_has_every_code_or_is_refused(matched, monkeypatch):
    x, t = matched[[*CODES, "age"]].to_numpy(float), matched[["t"]].to_numpy()
    x -= x[t[:, 0] == 1].mean(axis=0)
    design = np.hstack([t, 1 + 0 * t, x, t * x])
    expected = np.linalg.lstsq(design, matched.y)[0][0]
    found = matched.svmbal.effect("y", adjust="linear").estimate.item()
    assert found == pytest.approx(expected, abs=1e-4)
    monkeypatch.setattr(model, "MOST_LINEAR_TERMS", 500)
    with pytest.raises(DataError, match="would fit 604 coefficients"):
        matched.svmbal.effect("y", adjust="linear")


def test_a_regressor_gets_a_few_sums_and_the_codes_are_still_adjusted_for(matched):
    class Narrow(Ridge):
        def fit(self, x, y):
            assert x.shape[1] == 3
            return super().fit(x, y)

    found, default = (matched.svmbal.effect("y", adjust=a).iloc[0] for a in (Narrow(), "auto"))
    assert found.estimate == pytest.approx(default.estimate, abs=default.std_error)
    assert found.std_error == pytest.approx(default.std_error, rel=0.1)


@pytest.mark.parametrize(
    ("values", "names"),
    [
        (lambda f: f.dx299, "'dx299',"),
        (lambda f: ~f.dx7, "'dx7',"),
        (lambda f: f.age + 2.0 * f.dx3 - f.dx250, "'age', 'dx3', 'dx250',"),
        (lambda f: f[CODES].sum(axis=1), "'dx0', .* and 294 more"),
    ],
)
def test_an_outcome_that_the_codes_determine_is_refused(matched, values, names):
    with pytest.raises(DataError, match=f"linear combination .*{names}"):
        matched.assign(made=values(matched)).svmbal.effect("made")


def test_an_outcome_that_a_code_nearly_determines_is_not(matched):
    rows = matched.assign(made=matched.dx9 | (matched.index == matched.index[~matched.dx9][0]))
    assert rows.svmbal.effect("made").estimate.item() == pytest.approx(0, abs=0.005)


@pytest.mark.parametrize("is_informative", [False, True])
def test_censoring_that_depends_on_the_codes_is_seen_and_its_bias_lessened(matched, is_informative):
    rng, count = np.random.default_rng(5), len(matched)
    frailty = matched[CODES].to_numpy() @ rng.normal(0, 0.5, len(CODES))
    ends, lost = rng.exponential(np.exp([-frailty, -frailty * is_informative]), (2, count))
    rows = matched.assign(died=ends < lost, years=np.minimum(ends, lost))
    curves = rows.svmbal.survival("died", time="years", at=[1])
    assert ("corrected" in curves) == is_informative
    if is_informative:
        truth = pd.Series(ends > 1).groupby(rows.t.to_numpy()).mean().to_numpy()
        assert (abs(curves.corrected - truth) < 0.75 * abs(curves.estimate - truth)).all()
