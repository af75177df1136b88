"""Hundreds of exact strata, of a few rows each."""

import numpy as np
import pytest
import qpsolvers
from scipy import sparse
from support import assert_promise, simulate

from pandas_svmbalance import OverlapError
from pandas_svmbalance._input.study import read_study
from pandas_svmbalance._matching.preparation import prepare


def sites(rows, count, seed=0):
    frame, names = simulate(rows, columns=3, seed=seed, strength=0.6)
    frame["site"] = np.random.default_rng(seed).integers(count, size=rows)
    return frame[frame.groupby("site").t.transform("min") == 0], names


def strong_selection(seed):
    """So strong that a control for each site is more than can be balanced."""
    frame, names = simulate(8000, columns=3, seed=seed, strength=1.5)
    frame["site"] = np.arange(len(frame)) // 10
    return frame[frame.groupby("site").t.transform("min") == 0], names


def best_shares(problem, penalty, width):
    """Those of the whole program, whose unknowns are the shares, the soft sums and the size."""
    moments, w = problem.moments, problem.weights.astype(float)
    sums = sparse.csr_array(problem.whole.columns(np.arange(len(moments.centre))).T * w)
    residuals = sparse.eye_array(len(moments.centre), format="csc")[:, moments.penalised]
    blocks = [[sums, -residuals, -moments.centre[:, None]], [w[None], None, -np.ones((1, 1))]]
    soft = residuals.shape[1]
    shares = sparse.eye(len(w), len(w) + soft + 1)
    offset = np.broadcast_to(moments.offset, len(moments.centre))
    found = qpsolvers.solve_qp(
        sparse.diags(np.r_[width * w, np.full(soft, 1 / penalty), 0], format="csc"),
        np.r_[-w * (1 + width / 2), np.zeros(soft + 1)],
        sparse.vstack([shares, -shares], format="csc"),
        np.r_[np.ones(len(w)), np.zeros(len(w))],
        sparse.csc_matrix(sparse.block_array(blocks)),
        np.append(-offset, 0),
        solver="clarabel",
    )
    return found[: len(w)] * (w > 0)


@pytest.mark.parametrize("estimand", ["att", "overlap"])
@pytest.mark.parametrize(("rows", "penalty"), [(3000, 1.0), (3000, 30.0), (10_000, 1.0)])
def test_the_shares_are_those_of_the_whole_program(estimand, rows, penalty):
    frame, names = sites(rows, rows // 10)
    study = read_study(frame, "t", names, exact="site", estimand=estimand)[0]
    ((_, path),) = prepare(study, "quadprog").paths
    assert (path.problem.tiny_strata is None) == (rows == 3000)
    found = path.shares(penalty)
    best = best_shares(path.at(penalty)[0], penalty, found.width)
    assert found.share.sum() == pytest.approx(best.sum(), rel=0.01)
    assert np.abs(found.share - best).mean() <= 0.02


def test_a_high_penalty_keeps_what_the_whole_program_does():
    frame, names = sites(16_000, 100)
    ((_, path),) = prepare(read_study(frame, "t", names, exact="site")[0], "quadprog").paths
    assert not path.problem.is_small
    found = path.shares(300.0)
    best = best_shares(path.at(300.0)[0], 300.0, found.width)
    assert found.share.sum() == pytest.approx(best.sum(), rel=0.01)


@pytest.mark.parametrize("mode", ["kernel", "linear"])
@pytest.mark.parametrize("estimand", ["att", "overlap"])
def test_a_match_keeps_the_promise(mode, estimand):
    frame, names = sites(6000, 600, seed=1)
    options = {"exact": "site", "mode": mode, "estimand": estimand}
    matched = frame.svmbal.match("t", names, **options)
    assert_promise(frame, matched, "t", names, **options)
    assert (matched.t == 0).sum() >= 0.7 * frame.t.sum()


@pytest.mark.filterwarnings("ignore:.*too few rows in an arm")
@pytest.mark.parametrize("rows", [5000, 100_000])
def test_whole_quotas_leave_the_means_far_closer_than_chance(rows):
    frame, names = sites(rows, rows // 10, seed=3)
    matched = frame.svmbal.match("t", names, exact="site")
    treated, controls = (matched.loc[matched.t == arm, names].sum(axis=1) for arm in (1, 0))
    assert abs(treated.mean() - controls.mean()) < 0.3 * controls.sem()


@pytest.mark.filterwarnings("ignore:.*too few rows in an arm")
@pytest.mark.parametrize("estimand", ["att", "overlap"])
@pytest.mark.parametrize(("mode", "rows"), [("linear", 300_000), ("kernel", 150_000)])
def test_rounding_many_weighted_strata_leaves_no_bias(mode, rows, estimand):
    frame, names = sites(rows, rows // 10, seed=6)
    frame = frame[frame.groupby("site").t.transform("max") == 1]
    frame = frame.assign(w=np.random.default_rng(0).lognormal(0, 0.4, len(frame)))
    options = {"mode": mode, "estimand": estimand, "sample_weight": "w"}
    matched = frame.svmbal.match("t", names, exact="site", **options)
    arms = [(arm[names].sum(axis=1), arm.w) for _, arm in matched.groupby("t")]
    gap = np.ptp([np.average(index, weights=w) for index, w in arms])
    assert gap < 0.6 * np.hypot(*(index.sem() for index, _ in arms))


def test_a_stratum_with_an_odd_control_is_not_made_up_for_by_far_rows():
    frame, names = sites(40_000, 4000, seed=5)
    matched = frame.svmbal.match("t", names, exact="site", estimand="overlap", ratio=2)
    treated, controls = (matched.loc[matched.t == arm, names].sum(axis=1) for arm in (1, 0))
    assert abs(treated.mean() - controls.mean()) < treated.sem()


@pytest.mark.parametrize("seed", [3, 4, 6])
def test_a_penalty_that_would_keep_less_keeps_a_row_of_each_stratum(seed):
    frame, names = strong_selection(seed)
    study = read_study(frame, "t", names, exact="site")[0]
    ((_, path),) = prepare(study, "quadprog").paths
    problem, found = path.at(0.5)[0], path.shares(0.5)
    kept = np.bincount(problem.quotas.cells, found.share)
    assert kept[problem.quotas.shares > 0] == pytest.approx(1, abs=0.02)

    def imbalance(share):
        return problem.moments.cost(problem.total(share * problem.weights), kept.sum(), 0.5)

    best = best_shares(problem, 0.5, found.width)
    assert imbalance(found.share) == pytest.approx(imbalance(best), rel=0.01)


@pytest.mark.parametrize("seed", [0, 3])
def test_a_gap_that_no_row_of_each_stratum_can_close_is_refused_and_not_moved(seed):
    frame, names = strong_selection(seed)
    with pytest.raises(OverlapError, match="The closest leaves"):
        frame.svmbal.match("t", names, exact="site")


def test_weights_give_thousands_of_strata_their_shares():
    frame, names = sites(50_000, 5000, seed=2)
    weighted = frame.svmbal.weight("t", names, exact="site")
    assert_promise(frame, weighted, "t", names, exact="site", name="weight")
