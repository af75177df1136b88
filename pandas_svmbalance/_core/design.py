"""What was asked for."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from .target import Target, target_of
from .treatment import Arms, Dose, TreatmentKind
from .types import Arm, Estimand, Mode

DEFAULT_TOLERANCE = 0.1  # the usual threshold for an SMD
_EXACT = 1e-5  # what weights can reach of a tolerance of zero, from features in single precision


@dataclass(frozen=True)
class Design:
    """What was asked for, with every default resolved."""

    treatment: Hashable
    covariates: tuple[Hashable, ...]
    arms: tuple[Arm, ...]  # the treatment's own values, control first for two; empty for a dose
    treated: int | None  # position in `arms`
    estimand: Estimand | Literal["target"]
    mode: Mode
    tolerance: tuple[float, ...] | None  # one for each covariate
    exact: tuple[Hashable, ...]
    sample_weight: Hashable
    random_state: int
    zero_mass: bool = False  # a dose that is zero for many rows
    trim: bool = False  # whether rows without counterparts may leave the target population
    weight_name: Hashable = None  # of the column of balancing weights; None asks for a subset
    ratio: int | None = None  # controls for each treated row
    by: tuple[Hashable, ...] = ()  # the last of the `exact` columns, whose groups are each balanced
    unit: Hashable = None  # the id column of rows that stay together
    # Only in the studies that a match makes for itself, and so never stored:
    has_target_arm: bool = False  # the last arm is no treatment, but an outside population
    strictness: float = 1.0  # a factor on every tolerance

    @property
    def is_weighting(self) -> bool:
        return self.weight_name is not None

    @cached_property
    def kind(self) -> TreatmentKind:
        return Arms(self.arms) if self.arms else Dose(self.zero_mass)

    @cached_property
    def target(self) -> Target:
        found = target_of(self.estimand, self.treated)
        return found.as_arm(len(self.arms) - 1) if self.has_target_arm else found

    @property
    def matched_arms(self) -> list[int]:
        """The arms that are solved apart; none if all rows are one problem."""
        return self.target.matched_arms(len(self.arms))

    @cached_property
    def limits(self) -> tuple[float, ...]:
        """The largest |SMD| or |correlation| promised for each covariate."""
        limits = self.tolerance or (DEFAULT_TOLERANCE,) * len(self.covariates)
        return tuple(max(limit * self.strictness, _EXACT * self.is_weighting) for limit in limits)
