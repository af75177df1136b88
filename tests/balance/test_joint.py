"""The kept rows look like an experiment in all covariates together, by checks of our own."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score
from support import simulate

from pandas_svmbalance import OverlapError

pytestmark = pytest.mark.filterwarnings("ignore:Some rows have no counterparts")


def graded(rows, seed=0, design="two arms"):
    """Treatment follows a grade of ten covariates, and the mean outcome `cost` is convex in it."""
    frame, names = simulate(rows, columns=10, seed=seed, strength=0.8, offset=-1.8)
    rng, grade = np.random.default_rng([1, seed]), frame[names].sum(axis=1) / 10**0.5
    if design == "dose":
        frame["t"] = 0.5 * grade + rng.standard_normal(rows)
    elif design == "three arms":
        appeal = np.outer(grade, [0, 0.25, 0.5]) + rng.gumbel(size=(rows, 3))
        frame["t"] = np.array(["a", "b", "c"])[appeal.argmax(axis=1)]
    extra = {"site": rng.integers(8, size=rows), "w": rng.uniform(0.5, 2, rows)}
    return frame.assign(cost=np.exp(0.7 * grade), **extra), names


def bias_in_errors(matched, weights=None):
    """The plain contrast in a noiseless outcome, over the error that an experiment would have."""
    rows = matched[matched.t != "b"]
    t = rows.t.to_numpy() if rows.t.dtype.kind in "if" else (rows.t == "c").to_numpy(float)
    w = np.ones(len(rows)) if weights is None else rows[weights].to_numpy()
    pull = w * (t - np.average(t, weights=w)) * (rows.cost - np.average(rows.cost, weights=w))
    return pull.sum() / np.sqrt((pull**2).sum())


@pytest.mark.parametrize(
    ("design", "options"),
    [
        ("two arms", {}),
        ("two arms", {"estimand": "ate"}),
        ("two arms", {"estimand": "overlap"}),
        ("two arms", {"exact": "site"}),
        ("two arms", {"sample_weight": "w"}),
        ("three arms", {}),
        ("dose", {}),
    ],
)
def test_a_convex_outcome_is_not_confounded_in_a_large_table(design, options):
    frame, names = graded(100_000, design=design)
    matched = frame.svmbal.match("t", names, **options)
    assert abs(bias_in_errors(matched, options.get("sample_weight"))) <= 1.2
    assert len(matched) >= 25_000 and matched.svmbal.summary().regions.empty


def test_linear_mode_is_confounded_there_and_its_summary_says_where():
    frame, names = graded(30_000)
    matched = frame.svmbal.match("t", names, mode="linear")
    assert bias_in_errors(matched) > 4
    summary = matched.svmbal.summary()
    assert all(name in summary.regions.region[0] for name in ("x", " + ", "smaller terms"))
    assert "unbalanced beyond chance:" in " ".join(str(summary).split())


def test_the_outcome_model_follows_a_curve_in_its_own_index():
    found = []
    for seed in range(8):
        frame, names = graded(4000, seed)
        frame["y"] = frame.cost + 0.1 * np.random.default_rng(seed).standard_normal(len(frame))
        found.append(frame.svmbal.match("t", names, mode="linear").svmbal.effect("y").estimate)
    assert abs(np.mean(found)) <= 0.02


def mixed(rows, seed):
    rng = np.random.default_rng(seed)
    columns = {
        "age": rng.integers(20, 90, rows),
        "income": rng.lognormal(10, 1, rows),
        "lab": rng.standard_normal(rows),
        "pulse": rng.normal(75, 10, rows),
        "town": rng.choice(["Bergen", "Oslo", "Tromsø"], rows),
        "ward": rng.integers(300, 340, rows),
    }
    return pd.DataFrame(columns), rng


PATTERNS = {
    "pair": lambda f: (f.age > 45) ^ (f.income > 30_000),
    "triple": lambda f: (f.age > 54) ^ (f.lab > 0) ^ (f.pulse > 75),
    "level by number": lambda f: (f.town == "Oslo") ^ (f.lab > 0.3),
    "box": lambda f: (f.age > 45) & (f.lab > -0.3) & (f.pulse < 80),
    "codes": lambda f: np.sin(f.ward**2) > 0,
    "band": lambda f: abs(f.lab - (f.pulse - 75) / 10) < 0.8,
    "step in a sum": lambda f: f.lab + f.pulse / 10 > 8,
}


def patterned(name, seed, rows=4000):
    frame, rng = mixed(rows, seed)
    inside = PATTERNS[name](frame)
    return frame.assign(t=1 * (rng.random(rows) < expit(1.6 * inside - 2)), inside=inside), list(
        frame
    )


@pytest.mark.parametrize("name", PATTERNS)
def test_a_pattern_that_no_covariate_shows_is_balanced(name):
    gaps = []
    for seed in range(3):
        frame, names = patterned(name, seed)
        matched = frame.svmbal.match("t", names)
        gaps.append([rows.groupby("t").inside.mean().diff()[1] for rows in (frame, matched)])
        assert matched.svmbal.summary().regions.empty
    before, after = np.mean(gaps, axis=0)
    assert before > 0.25 and abs(after) <= 0.035


def test_boosted_trees_cannot_tell_the_kept_arms_apart():
    frame, rng = mixed(12_000, 0)
    names, pulse = list(frame), (frame.pulse - 75) / 10
    logit = np.sin(2 * frame.lab + pulse) + 0.8 * PATTERNS["pair"](frame) + frame.age / 50 - 2.5
    frame["t"] = 1 * (rng.random(len(frame)) < expit(logit))

    def auc(rows):
        model = HistGradientBoostingClassifier(max_iter=40, random_state=0)
        return cross_val_score(model, pd.get_dummies(rows[names]), rows.t, scoring="roc_auc").mean()

    assert auc(frame) > 0.68 and auc(frame.svmbal.match("t", names)) <= 0.53


def test_a_region_is_given_in_the_users_names_and_units():
    frame, names = patterned("pair", 0, rows=20_000)
    frame["age"] = pd.Timestamp("1900-01-01") + pd.to_timedelta(frame.age, "D")
    matched = frame.svmbal.match("t", names, mode="linear")
    worst = matched.svmbal.summary().regions.iloc[0]
    assert "1900-02-15" in worst.region and "income" in worst.region
    assert any(f"{cut}" in worst.region for cut in range(29_900, 30_100))
    shares = matched.groupby("t").inside.mean()
    assert abs(worst.share - worst.share_of_others) == pytest.approx(shares.diff()[1], abs=0.01)


def test_a_dose_that_follows_a_product_is_balanced():
    frame, names = simulate(3000, columns=8, dose=True, strength=0)
    product = frame.x2 * frame.x5
    frame["t"] += 0.7 * product
    assert not frame.svmbal.match("t", names, mode="linear").svmbal.summary().regions.empty
    matched = frame.svmbal.match("t", names)
    assert abs(np.polyfit(matched.t, product[matched.index], 1)[0]) <= 0.04


def test_experiments_raise_few_alarms():
    alarms = 0
    for seed in range(60):
        frame, rng = mixed(600, seed)
        names = list(frame)
        frame["t"] = rng.lognormal(size=600) if seed % 3 == 0 else 1 * (rng.random(600) < 0.2)
        # The loosest match keeps every row, so the search sees the experiment as it is.
        summary = frame.svmbal.match("t", names, mode="linear", tolerance=5).svmbal.summary()
        alarms += len(summary.regions) > 0
    assert alarms <= 2


def test_an_index_fitted_to_many_covariates_raises_no_alarm():
    frame, names = simulate(3000, columns=80, strength=0)
    assert frame.svmbal.match("t", names, mode="linear", tolerance=5).svmbal.summary().regions.empty


def test_arms_that_share_no_ground_are_refused_under_overlap_too():
    frame, names = simulate(3000, columns=2)
    frame["t"] = 1 * (frame.x0 * frame.x1 > 0)
    with pytest.raises(OverlapError):
        frame.svmbal.match("t", names, estimand="overlap")


# The draw


def test_a_share_is_the_chance_of_being_kept():
    frame, names = simulate(1500)
    draws = []
    for seed in range(20):
        frame.svmbal.match("t", names, random_state=seed)
        draws.append(frame.svmbal.scores())
    share = draws[0].share
    assert all(draw.share.equals(share) and draw.score.equals(draws[0].score) for draw in draws)
    assert (share[frame.t == 1] == 1).all() and share.between(0.1, 0.9).sum() > 200
    kept, fifths = np.mean([draw.kept for draw in draws], axis=0), (5 * share).round()
    assert pd.Series(kept - share).groupby(fifths).mean().abs().max() <= 0.08


def test_the_draw_is_better_balanced_than_coin_tosses():
    frame, names = simulate(5000)
    matched = frame.svmbal.match("t", names)
    share = frame.svmbal.scores().share
    tossed = frame[np.random.default_rng(0).random(len(frame)) < share]
    expected = share @ frame[names]
    drawn, coins = ((rows[names].sum() - expected).abs().max() for rows in (matched, tossed))
    assert drawn < coins / 3


@pytest.mark.parametrize("mode", ["kernel", "linear"])
@pytest.mark.parametrize("options", [{}, {"estimand": "ate", "exact": ["a", "b"]}, {"dose": True}])
def test_the_order_and_labels_of_the_covariates_do_not_matter(mode, options):
    frame, names = patterned("pair", 1, rows=6000)
    rng, options = np.random.default_rng(0), dict(options)
    if options.pop("dose", False):
        frame["t"] += rng.standard_normal(len(frame))
    # Columns and levels with equal counts can be told apart only by the rest of their rows.
    frame = frame.assign(**{name: rng.permutation(len(frame)) % 2 for name in "abcd"})
    frame["town"] = np.array(["x", "y", "z"])[rng.permutation(len(frame)) % 3]
    frame["y"], names = frame.lab + rng.standard_normal(len(frame)), [*names, "c", "d"]
    first = frame.svmbal.match("t", names, mode=mode, **options)

    labels = dict(zip(names, range(len(names), 0, -1), strict=True))
    other = frame.assign(town=frame.town.map({"x": "r", "y": "p", "z": "q"})).rename(columns=labels)
    options |= {"exact": options.get("exact", [])[::-1]}
    second = other.svmbal.match("t", sorted(labels.values()), mode=mode, **options)
    assert first.index.equals(second.index)
    for adjust in ("auto", "kernel"):
        found = [rows.svmbal.effect("y", adjust=adjust).estimate.item() for rows in (first, second)]
        assert found[0] == pytest.approx(found[1], abs=1e-5)


# A dose's spread


def test_a_small_randomised_dose_keeps_its_spread():
    kept = []
    for seed in range(8):
        frame, names = simulate(250, columns=10, seed=seed)
        frame["t"] = np.random.default_rng([2, seed]).lognormal(3, 0.9, len(frame))
        kept.append(frame.svmbal.match("t", names).t.std() / frame.t.std())
    assert np.mean(kept) >= 0.8


def test_a_large_randomised_dose_keeps_nearly_every_row():
    frame, rng = mixed(20_000, 0)
    matched = frame.assign(t=rng.lognormal(3, 0.8, len(frame))).svmbal.match("t", list(frame))
    assert len(matched) >= 0.95 * len(frame)
    assert stats.kstest(np.log(matched.t), stats.norm(3, 0.8).cdf).statistic <= 0.02


def in_an_ellipse(seed, rows, inner):
    """The treated are commoner between two distances from a point, where the outcome is 2 more."""
    frame, names = simulate(rows, columns=6, seed=seed)
    rng = np.random.default_rng([2, seed])
    distance = np.hypot(frame.x1 - 0.3 + 0.4 * frame.x4, 1.3 * (frame.x4 + 0.2))
    inside = (distance > inner) & (distance < inner + 0.9)
    t = 1 * (rng.random(rows) < expit(1.4 * inside - 1.7))
    return frame.assign(t=t, step=2.0 * inside, x4=50 + 9 * frame.x4), names


@pytest.mark.parametrize("inner", [0.0, 0.8])
@pytest.mark.parametrize(("rows", "seeds", "most"), [(3_000, 6, 0.08), (100_000, 1, 0.02)])
def test_a_disc_or_a_ring_is_balanced(inner, rows, seeds, most):
    gaps = []
    for seed in range(seeds):
        frame, names = in_an_ellipse(seed, rows, inner)
        assert frame.groupby("t").step.mean().diff()[1] > 0.45
        gaps.append(frame.svmbal.match("t", names).groupby("t").step.mean().diff()[1])
    assert abs(np.mean(gaps)) < most


def test_an_unbalanced_ring_is_named_in_the_numbers_own_units():
    frame, names = in_an_ellipse(0, 20_000, 0.8)
    worst = frame.svmbal.match("t", names, mode="linear").svmbal.summary().regions.region[0]
    assert "(x1 - 0." in worst and "(x4 - 4" in worst and "^2" in worst
