"""Problems with hundreds of overlapping sparse columns, against solvers that form all of them."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from support import assert_promise

from pandas_svmbalance._solver import problem as problems
from pandas_svmbalance._solver.path import PenaltyPath
from pandas_svmbalance._solver.problem import Block, MomentConditions, Problem
from pandas_svmbalance._solver.relaxation import draw, relax
from pandas_svmbalance._solver.rounding import round_rows

CODES, COMMON = 560, 4


def claims(rows, seed=0, copies=False):
    """A few common codes and many rare ones, some of which bear on the treatment."""
    rng = np.random.default_rng(seed)
    shares = np.r_[np.full(COMMON, 0.3), np.geomspace(0.03, 0.012, CODES)]
    x = rng.random((rows, len(shares))) < shares * rng.gamma(4, 1 / 4, (rows, 1))
    if copies:
        x[:, -100:] = x[:, 100:200]
        x[:, -200:-100] = x[:, 200:300] & (rng.random((rows, 100)) < 0.9)
    risk = x @ (0.4 * rng.normal(size=len(shares)) * (rng.random(len(shares)) < 0.2))
    return x, rng.logistic(size=rows) < risk - risk.mean() - 1


class Held:
    def __init__(self, whole):
        self.block = whole.take


def problem_of(x, treated, penalised=True, tolerance=None, **options):
    """The controls, brought to the treated rows' means."""
    means, scales = x[treated].mean(axis=0), 1 / x.std(axis=0)
    runs = [(np.full(len(means), 1.5), 0.0)] * penalised + [(scales, tolerance)] * bool(tolerance)
    common, rare = slice(COMMON), slice(COMMON, None)
    dense = np.hstack([(x[~treated, common] - means[common]) * gain[common] for gain, _ in runs])
    ones = np.hstack([x[~treated, rare] * gain[rare] for gain, _ in runs])
    centre = np.concatenate([np.zeros(dense.shape[1]), *((means * g)[rare] for g, _ in runs)])
    radii = [radius for _, radius in runs]
    radius = np.r_[np.repeat(radii, COMMON), np.repeat(radii, CODES)]
    moments = MomentConditions(centre, radius, radius == 0, radius > 0)
    features = Held(Block(dense.astype(np.float32), sparse.csr_array(ones)))
    each = np.ones(len(dense), dtype=np.float32)
    return Problem(features, moments, each, each, 0, "quadprog", **options)


def centred(problem):
    whole = problem.whole
    return np.hstack([whole.dense, whole.sparse.toarray()]) - problem.moments.centre


@pytest.mark.parametrize("copies", [False, True])
@pytest.mark.parametrize("options", [{}, {"is_weighting": True}, {"tolerance": 0.03}])
def test_the_shares_are_those_that_the_whole_hessian_gives(monkeypatch, copies, options):
    problem = problem_of(*claims(2000, copies=copies), smoothing=0.5, **options)
    assert problem.is_wide
    found = PenaltyPath(problem).shares(2.0).share
    monkeypatch.setattr(problems, "_MOST_LOOSE", 10_000)
    formed = replace(problem)
    assert not formed.is_wide
    assert np.abs(found - PenaltyPath(formed).shares(2.0).share).mean() <= 0.01


def test_the_shares_are_those_of_the_primal_problem():
    problem, penalty = problem_of(*claims(2000), smoothing=0.5), 2.0
    found, z = PenaltyPath(problem).shares(penalty), centred(problem)

    def cost(a):
        r = a @ z
        value = r @ r / (2 * penalty) - a.sum() - found.width * a @ (1 - a) / 2
        return value, z @ r / penalty - 1 - found.width * (0.5 - a)

    best = optimize.minimize(cost, np.zeros(len(z)), jac=True, bounds=optimize.Bounds(0, 1))
    assert np.abs(found.share - best.x).mean() <= 0.01


def test_the_draw_is_better_balanced_than_independent_ones():
    problem = problem_of(*claims(6000), smoothing=0.5)
    path, z = PenaltyPath(problem), centred(problem)
    share = path.shares(1.0).share
    noisy, relaxation = draw(problem, 1.0, path.at(1.0)[1])
    keep = round_rows(noisy, relaxation, 1.0)[0]
    assert relaxation.converged
    assert keep.sum() == pytest.approx(share.sum(), rel=0.02)
    errors, independent = ((keep - share) @ z) ** 2, share * (1 - share) @ z**2
    assert errors.sum() <= 0.7 * independent.sum()
    assert errors[:COMMON].sum() <= 0.05 * independent[:COMMON].sum()
    for rows in (share < 0.5, share >= 0.5):
        assert keep[rows].mean() == pytest.approx(share[rows].mean(), abs=0.04)


@pytest.mark.parametrize("copies", [False, True])
def test_whole_rows_within_a_tolerance_come_near_the_linear_program(copies):
    problem = problem_of(*claims(1500, copies=copies), penalised=False, tolerance=0.1)
    z = centred(problem).T
    best = optimize.linprog(
        -np.ones(len(problem)), np.vstack([z, -z]) - 0.1, np.zeros(2 * len(z)), bounds=(0, 1)
    )
    relaxation = relax(problem, 0.5, PenaltyPath(problem).at(0.5)[1])
    keep = round_rows(problem, relaxation, 0.5)[0]
    assert np.abs(z @ keep).max() <= 0.1 * keep.sum() + 1e-6
    assert -0.97 * best.fun <= keep.sum() <= -best.fun


def table(rows):
    x, treated = claims(rows, seed=1)
    frame = pd.DataFrame(x.astype(np.int8)).add_prefix("dx")
    rng = np.random.default_rng(2)
    others = {"t": 1 * treated, "site": rng.integers(5, size=rows), "w": rng.uniform(1, 2, rows)}
    return pd.concat([frame, pd.DataFrame(others)], axis=1), list(frame)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (3000, {"tolerance": 0.06}),
        (3000, {"mode": "linear", "estimand": "overlap", "exact": "site", "tolerance": 0.04}),
        (3000, {"mode": "linear", "exact": "site", "sample_weight": "w", "tolerance": 0.08}),
        (40_000, {"mode": "linear", "tolerance": 0.02}),
    ],
)
def test_a_wide_match_keeps_the_promise(rows, options):
    frame, names = table(rows)
    matched = frame.svmbal.match("t", names, **options)
    assert_promise(frame, matched, "t", names, **options)
    assert (matched.t == 0).sum() >= 0.1 * rows
