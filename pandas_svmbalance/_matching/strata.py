"""Exact strata: which can be used, and how many rows of an arm each should keep.

    quotas = clip(shares * scale, one_row, available)

The largest `scale` minimises `(step * shortfall)^2 + 1 / sum(quotas)`: squared bias plus variance.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._core.errors import DataError, OverlapError, listing
from .._core.limits import MAX_STRATA
from .._core.study import Study, joint_name
from .._core.types import Floats, Indices, Mask
from .unmatched import OVERLAP, TRIM, Unmatched, share_of_target

_STEP = 2.0  # how far a thin stratum's outcomes may be from the others', in standard deviations
_WORTH_IT = 1.2  # the growth of a subset for which strata may fall short of their shares
_SIZES_TRIED = 48  # scales, at each of which one more stratum runs out of rows
_PRIOR_PRECISION = 2.0  # of the strata's log odds
_NAMED = 10  # strata of each kind, in the record


class StrataFacts(NamedTuple):
    """What the record keeps of the strata."""

    strata: int = 0
    strata_dropped: int = 0
    strata_dropped_names: tuple[str, ...] = ()
    strata_thin: int = 0
    strata_thin_names: tuple[str, ...] = ()
    strata_shortfall: float = 0.0
    strata_shares: tuple[float, ...] = ()


class Strata:
    """The joint strata of the exact columns."""

    def __init__(self, study: Study) -> None:
        design = study.design
        self.study, self.codes = study, study.strata
        count = int(self.codes.max()) + 1
        if count > MAX_STRATA:
            raise DataError(
                f"exact={listing(map(repr, design.exact))} makes {count:,} strata, past the limit "
                f"of {MAX_STRATA:,}. Use fewer columns, or group their values."
            )
        self.example = np.zeros(count, dtype=np.intp)
        self.example[self.codes] = np.arange(len(study))
        self.usable = design.kind.varies_within(self.codes, study.treatment)
        weights = study.in_target * study.mass
        self.shares = np.bincount(self.codes, weights, count) / weights.sum()
        self.needed = (self.shares > 0) & design.target.is_fixed

    def lost(self) -> tuple[Mask, Unmatched] | None:
        """The target's rows in strata that cannot be used."""
        if not (lost := self.needed & ~self.usable).any():
            return None
        rows = lost[self.codes] & self.study.in_target
        name = listing(self.names(np.flatnonzero(lost)), 10)
        share = share_of_target(self.study, rows)
        return rows, Unmatched(name, None, None, int(rows.sum()), 0, share, "certain")

    def check(self) -> None:
        """Refuse strata that the estimand needs and that cannot be used."""
        design, lack = self.study.design, self.study.design.kind.no_comparison
        if not self.usable.any():
            raise OverlapError(
                f"Every stratum of exact={listing(map(repr, design.exact))} has {lack}. "
                "Use fewer columns or group values."
            )
        if (lost := self.lost()) is not None:
            remedies = ["merging them with others", TRIM] + [OVERLAP] * (len(design.arms) <= 2)
            raise OverlapError(
                f"estimand={design.estimand!r} needs {(self.needed & ~self.usable).sum():,} of the "
                f"exact strata that have {lack}, with {lost[1].rows:,} of its rows: "
                f"{lost[1].name}. Try {'; or '.join(remedies)}."
            )

    def thin(self, kept: Indices) -> tuple[Indices, float]:
        """The strata that kept all of an arm and still fall short, the worst first.

        Also the largest share of an arm's kept rows that should have been in them, and is not.
        """
        counts, mass = (self.study.by_stratum(w, kept) for w in (None, self.study.weights))
        short = (self.shares[:, None] - mass / mass.sum(axis=0)) * self.needed[:, None]
        short *= (counts == self.study.by_stratum()) & (short * counts.sum(axis=0) >= 1)
        worst = short.max(axis=1)
        return np.argsort(-worst, kind="stable")[: np.count_nonzero(worst)], short.sum(axis=0).max()

    def names(self, strata: Indices) -> list[str]:
        return [joint_name(self.study.exact, row) for row in self.example[strata]]

    def facts(self, kept: Indices) -> StrataFacts:
        design, dropped = self.study.design, np.flatnonzero(~self.usable)
        has_quotas = design.matched_arms and not design.is_weighting
        thin, shortfall = self.thin(kept) if has_quotas else (dropped[:0], 0.0)
        has_shares = design.matched_arms and (design.target.may_drift or design.has_target_arm)
        return StrataFacts(
            len(self.usable),
            len(dropped),
            tuple(self.names(dropped[:_NAMED])),
            len(thin),
            tuple(self.names(thin[:_NAMED])),
            float(shortfall),
            tuple(self.shares[self.shares > 0].tolist()) if has_shares else (),
        )


@dataclass(frozen=True)
class Allocation:
    """How one arm's kept weight is divided among the strata.

    At a `scale`, each stratum should keep that multiple of its share of the target. It keeps one
    row if that would be less, and all that it has if that would be more: it is then thin.
    """

    target: Floats  # the weight of the target population in each stratum
    available: Floats
    one_row: Floats

    @cached_property
    def shares(self) -> Floats:
        return self.target / self.target.sum()

    def quotas(self, scale: float) -> Floats:
        return (self.shares * scale).clip(self.one_row, self.available) * (self.shares > 0)

    def scale_for(self, size: float) -> float:
        """The scale, up to the largest, at which the quotas add up to this size."""
        low, high = 0.0, self.largest
        for _ in range(20):
            middle = (low + high) / 2
            low, high = (middle, high) if self.quotas(middle).sum() < size else (low, middle)
        return high

    def is_met(self, kept: Floats, heaviest: float) -> bool:
        """Whether, at some scale, every stratum has a row and is within about one of its quota."""
        needed = self.shares > 0
        has_more = (kept < 0.9999 * self.available)[needed]
        kept, shares = kept[needed], self.shares[needed]
        least, most = (kept - heaviest) / shares, (kept + heaviest) / shares
        return bool(kept.all() and least.max() <= 1.05 * most[has_more].min(initial=np.inf))

    def is_thin(self, scale: float) -> Mask:
        return self.shares * scale > self.available * (1 + 1e-6)

    @cached_property
    def lean(self) -> Floats:
        """Each stratum's shrunken log odds of the target against the arm, centred on the target.

        Strata that are short of an arm tend to differ in their outcomes too. Rounding the quotas
        so that this averages zero makes up for the thin ones in a plain comparison.
        """
        both = self.target + self.available
        share = self.target.sum() / both.sum()
        odds = (self.target - share * both) / (both * share * (1 - share) + _PRIOR_PRECISION)
        return odds - odds @ self.shares

    def is_uneven(self) -> bool:
        """Whether some stratum is thin, or so small that one row may well exceed its share."""
        wanted = self.shares * self.largest
        return bool(
            (self.is_thin(self.largest) | ((wanted > 0) & (wanted < 4 * self.one_row))).any()
        )

    def sizes(self, limit: float) -> tuple[float, float]:
        """The least weight that gives each stratum a row, and that at which no such row puts a
        stratum more than `limit` standard deviations over its share."""
        shares, one_row = self.shares[self.shares > 0], self.one_row[self.shares > 0]
        diluted = (one_row / (shares + limit * np.sqrt(shares * (1 - shares)))).max()
        most = 0.98 * self.quotas(self.largest).sum()
        return float(min(one_row.sum(), most)), float(min(diluted, most))

    @cached_property
    def largest(self) -> float:
        """The scale that best trades the bias of a plain comparison against its variance."""
        needed = self.shares > 0
        full = np.unique((self.available[needed] / self.shares[needed]).astype(np.float32))
        spaced = np.geomspace(1, len(full), _SIZES_TRIED).astype(int) - 1
        scales = full[np.unique(spaced)].astype(float)
        scales = scales[(scales == scales[0]) | (scales > _WORTH_IT * scales[0])]
        return float(min(scales, key=self._squared_error))

    def _squared_error(self, scale: float) -> float:
        quotas = self.quotas(scale)
        short = np.maximum(self.shares - quotas / quotas.sum(), 0)
        # Strata are thin for a common reason, so their biases add up. The worst is counted apart,
        # or one hopeless stratum would make every other shortfall look costly.
        worst = short.max()
        return float(_STEP**2 * ((short.sum() - worst) ** 2 + worst**2) + 1 / quotas.sum())
