"""Features that are added after a search, and the solve that starts from the last one."""

import numpy as np
import pytest
from support import simulate

from pandas_svmbalance._balance.regions.region import Condition, Region, Summand
from pandas_svmbalance._input.study import read_study
from pandas_svmbalance._matching.matcher import Matcher
from pandas_svmbalance._matching.preparation import prepare

CORNER = Region(tuple(Condition((Summand(at, None),), 0.3) for at in (0, 1)))
DESIGNS = [{}, {"estimand": "overlap"}, {"exact": "site"}, {"dose": True}]


def prepared(dose=False, **options):
    frame, names = simulate(2000, columns=3, seed=1, dose=dose)
    frame["site"] = np.arange(len(frame)) % 20
    return prepare(read_study(frame, "t", names, **options)[0], "quadprog")


@pytest.mark.parametrize("design", DESIGNS)
def test_each_old_column_is_found_among_the_new(design):
    matcher = prepared(**design)
    old, new = (each.paths[0][0] for each in (matcher, matcher.with_regions([CORNER])))
    places = new.matrix.places_in(old.matrix)
    kept = np.flatnonzero(places >= 0)
    assert len(kept) < len(places)
    assert places[kept].tolist() == list(range(len(old.problem.moments.centre)))
    rows = np.arange(50)
    before = old.matrix.block(rows).columns(places[kept])
    np.testing.assert_allclose(new.matrix.block(rows).columns(kept), before, atol=1e-4)


@pytest.mark.parametrize("design", DESIGNS)
def test_a_solve_from_the_last_gives_the_shares_of_one_from_nothing(design):
    grown = prepared(**design).with_regions([CORNER])
    warm, cold = (each.paths[0][1].shares(1.0).share for each in (grown, Matcher(grown.task)))
    assert np.abs(warm - cold).sum() < 0.03 * cold.sum()


def test_adding_regions_leaves_the_first_matcher_as_it_was():
    matcher = prepared()
    assert CORNER in matcher.with_regions([CORNER]).task.kernel.regions
    assert CORNER not in matcher.task.kernel.regions
