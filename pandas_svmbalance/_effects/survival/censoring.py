"""Allow for censoring that depends on the covariates.

In each arm, a Cox model of being censored gives every row a score. Rows of like score form a
stratum, within which censoring says next to nothing of the event, so each gets a curve of its own.
Averaging those is weighting by the inverse chance of being followed, with no extreme weights.
"""

from functools import cached_property

import numpy as np
from scipy import special

from ..._core.follow_up import CENSORED, EVENT, FollowUp
from ..._core.partitions import partition, rows_by_code
from ..._core.types import Floats, Indices
from ..rare.signal import held_out_index
from ..sample import Sample
from ..variables import MOST_LEVELS, Variables
from .cox import Cox
from .incidence import Incidence

REASON = "censoring that depends on the covariates"
FALSE_ALARMS = 0.002  # of the test that it does
_MOST_CELLS = 150_000  # rows times terms that the model is fitted on
_FEWEST_CENSORED = 10
_ROWS_PER_STRATUM, _MOST_STRATA = 60, 60
FEWEST_FOLLOWED = 5  # rows of a stratum that must reach the horizon
_STRETCHES = (0.5, 0.7, 0.85, 0.95)  # quantiles of follow-up, past which the plain hazards serve
_FARTHEST = 3.0  # in standard deviations: an outlier must not bend the fit


class Censoring:
    """The rows of each arm that have a status, and what is known of who is censored."""

    def __init__(self, sample: Sample, *, is_plain: bool = False) -> None:
        """If `is_plain`, censoring may differ by arm, and by nothing else."""
        assert sample.time is not None
        self.sample, self.is_plain = sample, is_plain
        self.follow_up = FollowUp(sample.time, np.nan_to_num(sample.outcome).astype(np.int8))
        rows, groups = sample.order[sample.seen[sample.order]], sample.study.groups
        self.arms = [rows[groups[rows] == at] for at in range(len(sample.study.design.kind.names))]

    @cached_property
    def _scores(self) -> list[Floats | None]:
        return [None if self.is_plain else self._score(rows) for rows in self.arms]

    @property
    def depends(self) -> bool:
        return any(score is not None for score in self._scores)

    def _score(self, rows: Indices) -> Floats | None:
        """Each row's log hazard of being censored; None unless it varies beyond chance."""
        study = self.sample.study
        variables = Variables.of(study, rows[:_MOST_CELLS], most=MOST_LEVELS)
        variables = variables.with_sums(self.sample.rare_sums, study, rows[:_MOST_CELLS])
        doses = study.design.kind.exposures(study.treatment)
        doses = (doses - doses.mean(axis=1, keepdims=True)) / doses.std(axis=1, keepdims=True)
        numbers = [at for at, term in enumerate(variables.encoding.terms) if not term.binary]
        values = variables.on(study)

        def terms(rows: Indices) -> Floats:
            z = values(rows)
            z[numbers] = z[numbers].clip(-_FARTHEST, _FARTHEST)
            return np.vstack([z, z[numbers] ** 2 / 2, doses[:, rows]])

        width = variables.count + len(numbers) + len(doses)
        some = rows[: max(_MOST_CELLS // max(width, 1), 2 * width, len(rows) // 50)]
        time, status = self.follow_up.take(some)
        if not width or np.count_nonzero(status == CENSORED) < _FEWEST_CENSORED:
            return None
        fit = Cox(terms(some), time, status == CENSORED, np.ones(len(some)), float(width))
        score = None
        if special.chdtrc(fit.freedom, fit.statistic) <= FALSE_ALARMS:
            score = partition(len(rows), width).per_row(lambda run: fit.beta @ terms(rows[run]))
        return self._with_rare(rows, score)

    def _with_rare(self, rows: Indices, score: Floats | None) -> Floats | None:
        """The score, and what any rare indicators add to it beyond chance.

        They enter by how they go with being censored, and with the event.
        """
        if not (rare := self.sample.study.rare):
            return score
        (time, status), ones = self.follow_up.take(rows), rare.matrix[rows]
        if not (status == EVENT).any():
            return score
        known, weights = np.array([0 * time if score is None else score]), np.ones(len(rows))
        fits = [Cox(known, time, status == each, weights, 1.0) for each in (CENSORED, EVENT)]
        found = [held_out_index(ones, fit.residuals) for fit in fits]
        if not (indices := [index / index.std() for index in found if index is not None]):
            return score
        terms = np.vstack([known, *indices])
        fit = Cox(terms, time, status == CENSORED, weights, 1.0)
        # Each pair of holders counts twice in an index, which doubles its statistic.
        gain = max(fit.statistic - fits[0].statistic, 0) / 2
        return fit.beta @ terms if special.chdtrc(len(indices), gain) <= FALSE_ALARMS else score

    def strata(self, arm: int, horizon: float) -> list[Indices]:
        """An arm's rows by score. A stratum in which too few reach the horizon joins the next."""
        rows, score = self.arms[arm], self._scores[arm]
        if score is None:
            return [rows]
        count = min(round(len(rows) ** (1 / 3)), len(rows) // _ROWS_PER_STRATUM, _MOST_STRATA)
        # The ends are cut finer, since the score changes fastest there. Equal scores stay together.
        cuts = np.quantile(score, (1 - np.cos(np.linspace(0, np.pi, count + 1)[1:-1])) / 2)
        bins = len(cuts) - cuts.searchsorted(score)  # from the most censored down
        followed = np.bincount(bins, self.follow_up.time[rows] >= horizon, len(cuts) + 1)
        stratum, number, so_far = np.empty(len(followed), dtype=np.int16), 0, 0.0
        for at, reaching in enumerate(followed.tolist()):
            stratum[at], so_far = number, so_far + reaching
            if so_far >= FEWEST_FOLLOWED:
                number, so_far = number + 1, 0
        codes = stratum.clip(max=max(number - 1, 0))[bins]
        return [rows[own] for own in rows_by_code(codes)]

    def incidence(self, rows: Indices) -> Incidence:
        return Incidence(self.follow_up.take(rows), self.sample.weights[rows])

    def hazards(self, arm: int, plain: Incidence) -> tuple[Floats, Floats]:
        """Those of the event and of any ending in the strata's mean curve, at `plain`'s times.

        The most censored strata run out of rows first, so each later stretch has coarser ones.
        """
        ends = np.quantile(self.follow_up.time[self.arms[arm]], _STRETCHES)
        stretch = ends.searchsorted(plain.times)
        hazards = np.array([plain.hazard, plain.any_hazard])
        for at, end in enumerate(ends):
            sums = np.zeros((2, len(plain.times)))
            for rows in self.strata(arm, end):
                own = self.incidence(rows)
                share = own.at_risk[0] / plain.at_risk[0] * own.free_before
                sums[:, plain.times.searchsorted(own.times)] += share * [own.hazard, own.any_hazard]
            free = np.maximum(1 - sums[1].cumsum() + sums[1], 1e-12)
            hazards = np.where(stretch == at, sums / free, hazards)
        return hazards[0], hazards[1]
