"""Make a `Sample` of the kept rows for each outcome, in memory or in partitions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._core.partitions import Partitions, local, rows_by_code
from .._core.study import Study, stack
from .._core.types import Floats, Hashes, Indices, Inference, Mask
from .._matching.result import OutsideFacts
from .assignment import Assignment
from .order import first_rows, quotas, row_order
from .sample import Sample
from .target import TargetShares
from .totals import Totals


@dataclass(frozen=True)
class Sampler:
    study: Study  # with `parts`, only its columns count
    assignment: Assignment
    strata_shares: tuple[float, ...]  # of the whole sample, where the kept rows cannot tell
    clusters: Indices | None
    inference: Inference
    outside: OutsideFacts | None
    parts: Partitions[Study] | None = None

    @cached_property
    def _shares(self) -> TargetShares:
        parts = local([self.study]) if self.parts is None else self.parts
        return TargetShares.of(self.study, parts, self.assignment, self.strata_shares)

    @cached_property
    def _plain(self) -> Floats:
        return self._shares.plain(self.study)

    @cached_property
    def _target(self) -> Floats:
        return self._shares.calibrated(self.study)

    def _spread(self, *, is_calibrated: bool) -> float:
        """`Sample.target_spread`, for rows that were or were not calibrated to the whole table."""
        if self.outside is not None:  # its own make-up is counted apart
            return float(not is_calibrated)
        fraction = 1.0  # of the table's target that the kept rows are worth
        if self.study.design.target.may_drift:
            whole = float(self.assignment.before.size.sum(axis=1).max())
            fraction = min(self._shares.effective_rows / whole, 1.0)
        if self.inference == "sample":
            return 0.0 if is_calibrated else (1 - fraction) ** 0.5
        return fraction**0.5 if is_calibrated and self.clusters is None else 1.0

    def _outside(self, share: float) -> OutsideFacts | None:
        """What is known of this share of an outside population."""
        if (outside := self.outside) is None:
            return None
        rows = None if outside.rows is None or self.inference == "sample" else outside.rows * share
        return replace(outside, rows=rows, support=outside.support * share)

    def sample(self, hashes: Hashes, outcome: Floats, time: Floats | None = None) -> Sample:
        share, spread = self._target, self._spread(is_calibrated=True)
        strata = stratum_weights(self.study, self._plain, ~np.isnan(outcome))
        order, rare = row_order(hashes, outcome), self.assignment.rare
        means = rare.means if rare and self.study.design.target.may_drift else None
        return Sample(
            self.study, outcome, order, share, self.clusters, spread, strata, self.assignment,
            outside=self._outside(1.0), time=time, rare_means=means,
        )  # fmt: skip

    def partitioned(self, hashes: Partitions[Hashes], outcome: Partitions[Floats]) -> Sample:
        """The sample of the `parts`, which have no strata, clusters or outside population."""
        assert self.parts is not None
        shares, spread = self._shares, self._spread(is_calibrated=True)
        totals = self.parts.map(
            lambda study, y: Totals.of(study, y, study.mass * ~np.isnan(y)), outcome
        ).reduce(Totals.merged)

        def sample(study: Study, y: Floats) -> Sample:
            order, share = np.arange(len(study)), shares.calibrated(study)
            return Sample(study, y, order, share, None, spread, given_totals=totals)

        keyed = self.parts.map(lambda study, *own: (*own, study.groups), hashes, outcome)
        first = first_rows(keyed, int(totals.rows.sum()), quotas(totals.seen))
        places = rows_by_code(first.partition, len(self.parts))
        taken = self.parts.map(Study.take, [first.position[own] for own in places])
        study = stack(list(taken)).take(np.argsort(np.concatenate(places)))
        parts = self.parts.map(sample, outcome)
        return replace(sample(study, first.outcome), assignment=self.assignment, parts=parts)

    def subgroup(self, sample: Sample, rows: Indices) -> Sample:
        """Some rows, given in the sample's order, as a sample of their own."""
        study, share = sample.study.take(rows), self._plain[rows]
        clusters = None if sample.clusters is None else sample.clusters[rows]
        outside, share = self._outside(float(share.sum())), share / (share.sum() or 1.0)
        strata = stratum_weights(study, share, sample.seen[rows])
        outcome, order = sample.outcome[rows], np.arange(len(rows))
        spread = self._spread(is_calibrated=False)
        return Sample(
            study, outcome, order, share, clusters, spread, strata, self.assignment,
            outside=outside, time=None if sample.time is None else sample.time[rows],
        )  # fmt: skip


def stratum_weights(study: Study, share: Floats, seen: Mask) -> Floats | None:
    """The factor on each row's weight that gives every arm the target's shares of the strata."""
    if not (study.exact and study.design.kind.weights_strata):
        return None
    strata, mass = study.strata, study.by_stratum(seen * study.mass)
    wanted = np.bincount(strata, share)[:, None] * (mass > 0)
    wanted *= mass.sum(axis=0) / np.maximum(wanted.sum(axis=0), 1e-300)
    # In a subgroup, a stratum may have none of the target's rows. Its others stay as they are.
    return np.divide(wanted, mass, out=np.ones(mass.shape), where=wanted > 0)[strata, study.groups]
