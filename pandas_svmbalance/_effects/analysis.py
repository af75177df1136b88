"""The steps that every estimate shares: from a match and a label to a `Sample`."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._balance import measure
from .._errors import BalanceWarning, DataError, DataWarning, listing, warn
from .._fingerprint import mix
from .._recall import Match
from .._study import Array, Column, Study
from .._treatment import find_arm
from . import population
from .contrasts import NotEstimableError
from .inputs import read_clusters
from .sample import Sample


class Imbalance(NamedTuple):
    worst: float  # |SMD|, or |correlation| for a dose
    covariate: Any
    breaches: list[str]


class Analysis:
    """A match with the options that apply to all of its outcomes."""

    def __init__(
        self, match: Match, cluster: Hashable | None = None, reference: Any = None
    ) -> None:
        self.match, self.study, self.design = match, match.study, match.study.design
        self.clusters = read_clusters(match.frame, self.study, cluster)
        arms = self.design.arms
        if reference is not None and not arms:
            raise DataError(
                f"Treatment {self.design.treatment!r} is a dose, and its slope has no reference. "
                "Leave reference= out, or call dose_response()."
            )
        if isinstance(reference, pd.DataFrame):
            raise DataError(f"reference= names one of the arms: {listing(map(repr, arms))}.")
        self.reference = 0 if reference is None else find_arm(arms, reference, "reference")
        self.others = [at for at in range(len(arms)) if at != self.reference]
        self.contrasts = [f"{arms[at]} vs {arms[self.reference]}" for at in self.others]

    @cached_property
    def _shares(self) -> Array:
        share, strata = population.shares(self.study), np.array(self.match.record.strata_shares)
        return population.with_strata(self.study, share, strata) if len(strata) else share

    @cached_property
    def _target(self) -> tuple[Array, float]:
        share = self._shares
        if self.design.estimand != "ate":
            return share, 1.0
        before = self.match.record.before
        spread = population.spread(share, before) if self.clusters is None else 1.0
        return population.calibrate(self.study, share, before), spread

    def _order(self, outcome: Array) -> Array:
        """A random order that ignores the frame's sorting, even among rows that are equal."""
        order, hashes = self.match.order, self.match.hashes
        ranked = hashes[order]
        if (ranked[1:] != ranked[:-1]).all():
            return order
        order = np.lexsort((outcome, hashes))
        place = np.arange(len(order)) - np.searchsorted(ranked, ranked)
        return order[np.argsort(mix(ranked + place.astype(np.uint64)))]

    def sample(self, outcome: Column) -> Sample:
        """All kept rows. Missing outcomes are reported, with what they do to balance."""
        share, spread = self._target
        order = self._order(outcome.values)
        strata = population.stratum_weights(self.study, self._shares, ~outcome.missing)
        sample = Sample(self.study, outcome.values, order, share, self.clusters, spread, strata)
        if not sample.seen.all():
            self._report_missing(outcome.label, sample.seen)
        return sample

    def part_of(self, sample: Sample, rows: Array) -> Sample:
        """A subgroup as a sample of its own; `rows` are in the sample's order."""
        study, share = sample.study.take(rows), self._shares[rows]
        clusters = None if sample.clusters is None else sample.clusters[rows]
        share = share / (share.sum() or 1.0)
        strata = population.stratum_weights(study, share, sample.seen[rows])
        return Sample(
            study, sample.outcome[rows], np.arange(len(rows)), share, clusters, 1.0, strata
        )

    def _report_missing(self, label: Hashable, seen: Array) -> None:
        study, arms = self.study, self.design.arms
        members = [study.treatment == at for at in range(len(arms))] or [np.ones_like(seen)]
        names = [f" in arm {arm!r}" for arm in arms] or [""]
        losses = [
            f"{np.count_nonzero(rows & ~seen):,} of {np.count_nonzero(rows):,} rows{name}"
            for rows, name in zip(members, names, strict=True)
        ]
        warn(
            f"Outcome {label!r} is missing for {listing(losses, 12)}. The estimate assumes that "
            "those rows are like the others of the same treatment and covariates.",
            DataWarning,
        )
        if breaches := self.imbalance(study.take(np.flatnonzero(seen))).breaches:
            warn(
                f"The rows that have outcome {label!r} are no longer balanced: "
                f"{listing(breaches, 3)}. The estimate may be confounded; compare it with one "
                "from a match of the rows that have the outcome.",
                BalanceWarning,
            )

    def imbalance(self, study: Study) -> Imbalance:
        """The balance of some kept rows, on the scale of the match's promise."""
        promise = self.match.record.promise
        balance, names = measure(study, promise.before.terms), self.match.names
        if self.design.is_dose:
            sizes = np.abs(balance.corr).max(axis=1)
        else:
            sizes = np.abs(balance.smd(promise.before.scale(self.design)))
        sizes = sizes * [term.covariate < len(study.covariates) for term in balance.terms]
        breaches = [
            f"{names[breach.term]!r} has {breach.statistic} {breach.value:.2f}"
            for breach in promise.breaches(balance)
            if breach.statistic != "drift"  # a part need not look like the whole
        ]
        return Imbalance(float(sizes.max()), names[int(sizes.argmax())], breaches)

    def table(self, parts: list[tuple[tuple[Any, ...], dict[str, Any]]]) -> pd.DataFrame:
        """Stack the columns of each (outcome,) or (outcome, group), a row for each contrast."""
        count = len(self.contrasts) or 1
        columns = {
            name: np.concatenate([_repeat(part[name], count) for _, part in parts])
            for name in parts[0][1]
        }
        levels = {
            name: _labels([key[at] for key, _ in parts for _ in range(count)], name)
            for at, name in enumerate(["outcome", "group"][: len(parts[0][0])])
        }
        if count > 1:
            levels["contrast"] = _labels(self.contrasts * len(parts), "contrast")
        elif self.contrasts:
            columns["contrast"] = np.array(self.contrasts * len(parts))
        if len(levels) == 1:
            return pd.DataFrame(columns, index=levels["outcome"])
        # Levels in order of appearance keep the index sorted, so that .loc does not warn.
        codes, values = zip(*(level.factorize() for level in levels.values()), strict=True)
        return pd.DataFrame(columns, index=pd.MultiIndex(values, codes, names=list(levels)))


@contextmanager
def naming(outcome: Hashable) -> Iterator[None]:
    """Say which outcome could not be estimated."""
    try:
        yield
    except NotEstimableError as error:
        raise DataError(f"The effect on {outcome!r} cannot be estimated: {error}") from None


def _labels(values: list[Any], name: str) -> pd.Index:
    return pd.Index(values, name=name, tupleize_cols=False)


def _repeat(value: Any, count: int) -> Array:
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, int | float):
        return np.full(count, value)
    return np.fromiter([value] * count, dtype=object)
