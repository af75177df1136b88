"""A whole match, from the caller's frame to the matched one."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from ._cautions import warn_of
from ._describe import describe
from ._duals import row_scores
from ._matching import read_penalty
from ._preparation import prepare
from ._progress import showing
from ._reading import read_study
from ._recall import Origin, forget, recall_original, remember
from ._record import KEY, dumps
from ._solver.qp import check_solver


def match(
    frame: pd.DataFrame,
    treatment: Hashable,
    covariates: Any,
    *,
    penalty: Any,
    solver: str,
    progress: bool | None,
    **options: Any,
) -> pd.DataFrame:
    forget(frame)
    rule, solver = read_penalty(penalty), check_solver(solver)
    study, left_out = read_study(frame, treatment, covariates, **options)
    with showing("Matching", progress):
        matcher = prepare(study, solver)
        setup, subset = matcher.setup, matcher.match(rule)
    kept = setup.positions(subset.keep)
    record = describe(setup, subset, kept, left_out, rule, solver)
    warn_of(setup, subset, record)
    kept, widths = setup.population.rows.take(kept), [s.shares.width for s in subset.solutions]
    bands = dict(zip(setup.solved_arms, widths, strict=True))
    origin = Origin(
        record, frame.index, setup.population.hashes, kept, *row_scores(setup, subset), bands
    )
    del matcher, setup, subset  # the features are as large as the frame that is about to be built
    matched = frame.take(study.rows.take(kept))
    matched.attrs[KEY] = dumps(record)
    remember(frame, origin)
    return matched


def scores(frame: pd.DataFrame) -> pd.DataFrame:
    found = recall_original(frame)
    assert found.whole is not None and found.origin is not None
    kept, share = np.zeros(len(frame), dtype=bool), np.zeros(len(frame))
    score = np.full(len(frame), np.nan)
    kept[found.study.rows] = True
    score[found.whole.rows], share[found.whole.rows] = found.origin.scores, found.origin.shares
    return pd.DataFrame({"kept": kept, "score": score, "share": share}, index=frame.index)
