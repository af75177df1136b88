"""Products with the features, against the features written out."""

import numpy as np
import pytest
from support import simulate

from pandas_svmbalance._features.expansion import Expansion
from pandas_svmbalance._input.study import read_study
from pandas_svmbalance._matching.preparation import prepare


@pytest.mark.parametrize("columns", [3, 14])
def test_they_are_those_of_the_written_features(columns):
    frame, names = simulate(3000, columns=columns, seed=1)
    basis = prepare(read_study(frame, "t", names)[0], "quadprog").task.features(0)[0]
    expansion = Expansion(basis, *np.indices((2, basis.width)).reshape(2, -1))
    assert (expansion.pairs is None) == (columns == 3)
    rng, rows = np.random.default_rng(0), slice(100, 700)
    table, mass = (rng.normal(size=(2, n)).astype(np.float32) for n in (basis.width, 600))
    raw, own = basis.raw(rows).astype(float), expansion.of(rows)
    assert expansion.dot(table, *own) == pytest.approx(table @ raw, abs=1e-3)
    assert expansion.total(mass, *own) == pytest.approx(mass @ raw.T, abs=1e-3)
