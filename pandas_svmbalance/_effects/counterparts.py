"""Widen an interval for rows that have no counterparts.

Their outcomes may step away from what the other rows predict. If the step is the baseline's, the
arm that lacks those rows would have shown it too; if it is the treatment's doing, it would not. The
data cannot say which, so the interval reaches from the one reading to the other, which differ by

    the rows' share of the target population * the step
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from .._core.errors import NotEstimableError, listing
from .._core.study import Study
from .._core.types import Adjust, Floats, Mask
from .._matching.unmatched import Unmatched
from .adjustment import fit_sample
from .fit import Fit
from .model import unadjusted
from .predictor import Predictor, terms_of
from .sample import Sample

_CLEAR_STEP = 3.0  # in standard errors: what a region that chance may have emptied must show


@dataclass(frozen=True)
class Bounds:
    """The least and the most that each arm's mean may be, sampling error aside."""

    low: Floats
    high: Floats
    reason: str  # what parts them

    @classmethod
    def of(cls, fit: Fit, groups: Sequence[Unmatched], adjust: Adjust) -> Self | None:
        """None if no rows lack counterparts, or if they are too few to say anything."""
        sample, groups = fit.sample, [group for group in groups if group.region is not None]
        if groups:
            (seen,) = sample.partitions.sum(partial(_seen_rows, groups))
            groups = [group for group, count in zip(groups, seen, strict=True) if count]
        if not groups:
            return None
        # Without those outcomes, a model can only carry the other rows' pattern into the regions.
        try:
            rest = sample.without_outcomes(partial(_in_any, groups))
            blind = fit_sample(rest, "auto" if adjust == "none" else adjust)
        except NotEstimableError:
            blind = Fit(sample, unadjusted(sample))
        low = blind.means(blind.model.exposure.table)
        high, noise, names = low.copy(), blind.scale * blind.ridge.variance**0.5, []
        sums = sample.partitions.sum(partial(_steps, groups, blind.predictor))
        for group, (share, rows, weight, total) in zip(groups, sums, strict=True):
            if not rows:
                continue
            step = total / weight
            low, high = low + share * step, high + share * step
            if group.standing == "suspect" and abs(step) < _CLEAR_STEP * noise / rows**0.5:
                continue
            names.append(group.name)
            (low if step > 0 else high)[group.arm] -= share * step
        return cls(low, high, f"rows without counterparts: {listing(names, 3)}") if names else None


def _masks(groups: list[Unmatched], study: Study) -> list[tuple[Mask, Mask]]:
    """For each group: the rows in its region, and those of them that lack counterparts."""
    masks = [(group.region.mask(study), group.arm) for group in groups if group.region is not None]
    return [(inside, inside & (study.treatment != arm)) for inside, arm in masks]


def _seen_rows(groups: list[Unmatched], part: Sample) -> list[list[int]]:
    return [[int((rows & part.seen).sum()) for _, rows in _masks(groups, part.study)]]


def _in_any(groups: list[Unmatched], study: Study) -> Mask:
    return np.logical_or.reduce([rows for _, rows in _masks(groups, study)])


def _steps(groups: list[Unmatched], blind: Predictor, part: Sample) -> list[Floats]:
    """For each group: its share of the target, its rows, their weight and their sum of residuals.

    A row counts in the first group that has it.
    """
    counted, sums = np.zeros(len(part.study), dtype=bool), []
    masks, residuals = _masks(groups, part.study), np.zeros(len(part.study))
    hidden = np.flatnonzero(np.logical_or.reduce([rows for _, rows in masks]) & part.seen)
    residuals[hidden] = part.outcome[hidden] - terms_of(blind.model, part, hidden).per_row(blind)
    for inside, rows in masks:
        share, at = part.target @ (inside & ~counted), np.flatnonzero(rows & part.seen & ~counted)
        weights = part.weights[at]
        sums.append(np.array([share, len(at), weights.sum(), weights @ residuals[at]]))
        counted |= rows
    return sums
