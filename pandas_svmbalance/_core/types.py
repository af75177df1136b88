"""The kinds of array, and the options that are words."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32 | np.float64]
Indices = NDArray[np.integer]  # positions, codes or counts
Mask = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
Values = NDArray[Any]  # a column as it is stored: floats for a number, indices for levels or arms
Kept = NDArray[Any]  # how much of each row: a mask for a subset, or else balancing weights
Rows = slice | Indices
Numbers = Floats | float  # one for each row or term, or one for all

Labels = Hashable | Iterable[Hashable]  # of one column, or of several
Arm = str | int | float | bool  # a treatment's value, in a form that JSON keeps
Tolerance = float | Mapping[Any, float] | None  # for all covariates, or by label

Mode = Literal["kernel", "linear"]
Estimand = Literal["att", "atc", "ate", "overlap"]
TreatmentType = Literal["arms", "dose"]
PenaltyRule = Literal["auto", "gacv"]
Penalty = PenaltyRule | float
Measure = Literal["difference", "ratio", "odds_ratio", "rmst", "hazard_ratio", "rate_ratio"]
Adjustment = Literal["auto", "none", "linear", "kernel"]
Missing = Literal["either", "as_level", "at_random"]
Inference = Literal["population", "sample"]
ColumnKind = Literal["number", "date", "duration", "category"]
Statistic = Literal["smd", "ks", "corr", "corr_exposed", "drift"]


class Regressor(Protocol):
    """In scikit-learn's style. A classifier with `predict_proba` will do too."""

    def fit(self, x: Floats, y: Floats, /) -> object: ...

    def predict(self, x: Floats, /) -> ArrayLike: ...


Adjust = Adjustment | Regressor
