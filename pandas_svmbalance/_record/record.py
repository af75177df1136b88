"""What is known of a match once it is made. `schema` says how it is stored."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from .._balance.criteria import BalanceCriteria
from .._balance.missing import Selection
from .._balance.regions.region import Region
from .._balance.statistics import Balance
from .._core.design import Design
from .._core.hashing import INDICATOR, Ranks
from .._core.limits import MANY_RARE, RARE
from .._core.scaling import Scaling
from .._core.types import ColumnKind, Indices, PenaltyRule
from .._matching.result import GroupFacts, OutsideFacts
from .._matching.unmatched import Unmatched


@dataclass(frozen=True)
class DoseFacts:
    """The dose before matching."""

    mean: float
    sd: float
    low: float
    high: float
    dependence: float
    p_values: tuple[float | None, ...]  # one for each term


@dataclass(frozen=True)
class Record:
    design: Design
    kinds: tuple[ColumnKind, ...]  # of each covariate
    levels: tuple[tuple[str, ...], ...]  # of each covariate
    exact_levels: tuple[tuple[str, ...] | None, ...]  # None where they are too many
    before: Balance  # its `ks` holds only the worst pair of arms
    exempt_terms: tuple[int, ...]
    dose: DoseFacts | None
    selections: tuple[Selection, ...]  # of the covariates that have gaps
    rows_before: tuple[int, ...]  # in each arm; one number for a dose
    rows_kept: tuple[int, ...]
    no_treatment: int  # rows left out for that reason
    zero_weight: int
    strata: int
    strata_dropped: int
    strata_dropped_names: tuple[str, ...]  # the first few
    strata_thin: int
    strata_thin_names: tuple[str, ...]  # the worst few
    strata_shortfall: float  # the share of an arm's kept rows that the thin strata lack
    strata_shares: tuple[float, ...]  # of the target, where the kept rows cannot tell
    groups: tuple[GroupFacts, ...]
    outside: OutsideFacts | None
    unmatched: tuple[Unmatched, ...]
    trimmed: tuple[Unmatched, ...]
    regions: tuple[Region, ...]  # those that a search found unbalanced, and that became features
    joint: bool  # whether the joint promise was made
    penalty_rule: PenaltyRule | Literal["given"]
    penalty: float | None  # None: the largest subset within the tolerance
    bound: int | None  # on the rows, of both arms, in any subset within the tolerance
    solver: str
    scalings: tuple[Scaling | None, ...]
    ranks: Ranks
    fingerprint: str

    @cached_property
    def criteria(self) -> BalanceCriteria:
        return BalanceCriteria(self.design, self.before, self.exempt_terms)

    @cached_property
    def rare(self) -> Indices:
        """The positions of the covariates to hold sparse, whichever rows are at hand."""
        before, count = self.before, len(self.kinds)
        owners = np.array([term.covariate for term in before.terms])
        is_rare = [
            at < count
            and binary
            and self.kinds[at] == "number"
            and self.scalings[1 + at] == INDICATOR
            for at, _, binary in before.terms
        ]
        # Weights can make a column somewhat commoner than its count of ones does.
        limit = RARE * (1 + 1e-9 if self.design.sample_weight is None else 4)
        is_seldom = (before.overall_mean >= 0) & (before.overall_mean <= limit)
        rare = owners[is_rare & is_seldom & (np.bincount(owners)[owners] == 1)]
        return rare if len(rare) > MANY_RARE else rare[:0]

    @property
    def rows_trimmed(self) -> int:
        """Of the table's own. An outside population's are not among them."""
        return 0 if self.outside else sum(group.rows for group in self.trimmed)

    @property
    def estimand(self) -> str:
        return self.design.estimand + " (trimmed)" * bool(self.trimmed)
