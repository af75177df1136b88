"""What the match learned of who gets which treatment, as variables for an outcome model.

    score = (cov(z) + ridge)^-1 gap . z

With `gap` the covariates' differences between arms before matching, that is Fisher's linear
discriminant. A model that may bend along it leaves little of its own error to be mistaken for an
effect (Hahn, Murray and Carvalho, 2020).
"""

from typing import NamedTuple

import numpy as np

from .._balance.regions.region import Region
from .._balance.statistics import Balance
from .._core.design import Design
from .._core.types import Floats
from .rare.sums import RareSums
from .variables import Variables

_RIDGE = 0.01  # keeps the slopes of the levels of a category finite


class Assignment(NamedTuple):
    before: Balance
    regions: tuple[Region, ...]  # whose share differed between the arms
    rare: RareSums | None = None

    def score(self, design: Design, variables: Variables, z: Floats) -> list[Floats]:
        """The slopes on `z` of the standardised score, unless the arms did not differ."""
        encoding = variables.encoding
        selection = self.before.selection(design) * self.before.scale(design)[:, None]
        known = {term[:2]: gap for term, gap in zip(self.before.terms, selection, strict=True)}
        if not (used := [at for at, term in enumerate(encoding.terms) if term[:2] in known]):
            return []
        gaps = np.nan_to_num([known[encoding.terms[at][:2]] / encoding.scale[at] for at in used])
        ridge = (_RIDGE + len(used) / z.shape[1]) * np.eye(len(used))
        each = np.linalg.solve(z[used] @ z[used].T / z.shape[1] + ridge, gaps)
        # Each arm has a score of its own. Their leading component parts the arms best.
        slopes = np.zeros(len(z))
        slopes[used] = each @ np.linalg.eigh(gaps.T @ each)[1][:, -1]
        if (score := slopes @ z).std() < 1e-6:
            return []
        # The long tail points up, so that the arms' labels do not matter.
        return [slopes / np.copysign(score.std(), score**2 @ score)]
