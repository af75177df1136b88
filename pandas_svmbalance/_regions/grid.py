"""The rows and variables that a search looks at, with a few cut points on each variable."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._balance import Balance, distinct_terms, standardise
from .._fingerprint import Ranks
from .._guards import WIDE
from .._study import Array, Design, Study
from .region import Condition, Region, Summand, Variable, cut_between, evaluate

_MOST_VARIABLES = 300
# The quantiles at which a number is cut: the longest list that keeps the grid within _MOST_CUTS.
_QUANTILES = (
    (0.5, 0.3, 0.7, 0.1, 0.9, 0.025, 0.975),
    (0.5, 0.25, 0.75, 0.08, 0.92),
    (0.5, 0.15, 0.85),
    (0.5,),
)
_INDEX_QUANTILES = (*_QUANTILES[0], 0.005, 0.995, 0.05, 0.95, 0.2, 0.8)
_MOST_CUTS = 260
_FEWEST_ROWS, _MOST_ROWS, _MOST_WORK = 20_000, 100_000, 2e9  # work is rows times cuts squared
_PROBE = 4_000  # rows from which quantiles are taken


class Contrast(NamedTuple):
    """An arm, and the arms that it must resemble. A dose has one contrast, with no arms."""

    arm: int | None
    others: tuple[int, ...]


def contrasts(design: Design) -> list[Contrast]:
    arms = range(len(design.arms))
    if design.is_dose:
        return [Contrast(None, ())]
    if design.target is not None:
        return [Contrast(arm, (design.target,)) for arm in arms if arm != design.target]
    return [Contrast(arm, tuple(a for a in arms if a != arm)) for arm in arms[len(arms) == 2 :]]


def sample_rows(
    rows: Array, treatment: Array, contrast: Contrast, most: int, mass: Array | None = None
) -> tuple[Array, Array]:
    """Up to `most` of these rows, sparing the smaller side, and how many each stands for.

    The rows are in the order of their hashes, so evenly spaced ones are a random sample. Given
    their `mass`, each is taken in proportion to it.
    """
    sides = [rows]
    if contrast.arm is not None:
        arm = treatment.take(rows)
        sides = [rows[arm == contrast.arm], rows[np.isin(arm, contrast.others)]]
    room = max(most // len(sides), most - min(map(len, sides)) if len(sides) > 1 else 0)

    def thinned(side: Array) -> tuple[Array, Array]:
        if len(side) <= room:
            return side, np.ones(len(side))
        if mass is None:
            return side[np.arange(room) * len(side) // room], np.full(room, len(side) / room)
        own = mass.take(side)
        chance = np.minimum(own * (room / own.sum()), 1)
        taken = np.flatnonzero(np.diff(np.floor(chance.cumsum()), prepend=0))
        return side[taken], 1 / chance[taken]

    taken, stands_for = zip(*map(thinned, sides), strict=True)
    return np.concatenate(taken), np.concatenate(stands_for)


@dataclass(frozen=True)
class Scope:
    """What every search of one study looks at."""

    variables: list[Variable]
    is_number: Array
    gaps: Array  # each variable's imbalance before matching: a column per arm, or one for a dose
    contrasts: list[Contrast]
    stratified: set[int]  # the covariates that exact strata settle

    @classmethod
    def of(cls, study: Study, before: Balance, ranks: Ranks) -> "Scope":
        design, scale = study.design, before.scale(study.design)
        usable = [
            at
            for at in distinct_terms(study, before, ranks)
            if len(study.columns[before.terms[at].covariate].levels) <= WIDE
        ]
        gaps = before.corr[:, :1]
        if not design.is_dose:
            gaps = standardise(before.mean - before.overall_mean[:, None], scale[:, None])
        gaps = gaps[usable].astype(np.float32)
        chosen = np.argsort(-np.abs(gaps).max(axis=1, initial=0), kind="stable")[:_MOST_VARIABLES]
        terms = [before.terms[usable[at]] for at in chosen]
        return cls(
            [(Summand(term.covariate, term.level),) for term in terms],
            np.array([not term.binary for term in terms], dtype=bool),
            gaps[chosen].astype(float),
            contrasts(design),
            set(study.stratified),
        )

    @cached_property
    def quantiles(self) -> tuple[float, ...]:
        fitting = (cuts for cuts in _QUANTILES if self._cuts(cuts) <= _MOST_CUTS)
        return next(fitting, _QUANTILES[-1])

    def _cuts(self, quantiles: tuple[float, ...]) -> int:
        return len(self.variables) + (len(quantiles) - 1) * int(self.is_number.sum())

    @property
    def most_rows(self) -> int:
        affordable = _MOST_WORK / (self._cuts(self.quantiles) + 1) ** 2 / len(self.contrasts)
        return int(np.clip(affordable, _FEWEST_ROWS, _MOST_ROWS))


class Grid:
    """The variables' values on some rows."""

    def __init__(self, scope: Scope, study: Study) -> None:
        self.scope, self.study = scope, study
        self._values: dict[Variable, Array] = {}
        self._orders: dict[Variable, Array] = {}
        self._indexes: list[Variable] = []

    def __len__(self) -> int:
        return len(self.study)

    def values(self, variable: Variable) -> Array:
        if variable not in self._values:
            self._values[variable] = evaluate(variable, self.study)
        return self._values[variable]

    def order(self, variable: Variable) -> Array:
        if variable not in self._orders:
            self._orders[variable] = np.argsort(self.values(variable))
        return self._orders[variable]

    def _probe(self, variable: Variable) -> Array:
        return np.sort(self.values(variable)[:: len(self) // _PROBE + 1])

    def test(self, condition: Condition) -> Array:
        return condition.test(self.values(condition.variable))

    def mask(self, region: Region) -> Array:
        return region.join([self.test(condition) for condition in region.conditions])

    @cached_property
    def splits(self) -> list[Condition]:
        """Each variable's cuts, of which the first is nearest to its median."""
        plain = [(variable, self.scope.quantiles) for variable in self.scope.variables]
        pairs = plain + [(variable, _INDEX_QUANTILES) for variable in self._indexes]
        return [Condition(pair[0], cut) for pair in pairs for cut in self._cuts(*pair)]

    def _cuts(self, variable: Variable, quantiles: tuple[float, ...]) -> list[float]:
        if variable[0].level is not None and len(variable) == 1:
            return [0.5]
        ranked = self._probe(variable)
        if not len(steps := 1 + np.flatnonzero(ranked[1:] > ranked[:-1])):
            return []
        nearest = np.abs(steps - len(ranked) * np.array(quantiles)[:, None]).argmin(axis=1)
        places = dict.fromkeys(steps[nearest].tolist())
        return [cut_between(ranked[at - 1], ranked[at]) for at in places]

    @cached_property
    def masks(self) -> Array:
        """A row for each split."""
        return np.array(list(map(self.test, self.splits)), dtype=bool).reshape(-1, len(self))

    @cached_property
    def _standardised(self) -> tuple[Array, Array, Array]:
        z = np.zeros((len(self.scope.variables), len(self)), dtype=np.float32)
        centre, scale = np.zeros(len(z)), np.full(len(z), np.inf)
        for at, variable in enumerate(self.scope.variables):
            values, seen = self.values(variable), self._probe(variable)
            if not len(seen := seen[seen > -np.inf]):
                continue
            # An outlier must not set the scale, so values stop a little past nearly all others.
            low, high = seen[len(seen) // 100], seen[-1 - len(seen) // 100]
            low, high = (2 * low - high, 2 * high - low) if low < high else (seen[0], seen[-1])
            if low < high:
                unit = (seen.clip(low, high) - low) / (high - low)
                centre[at], scale[at] = low + unit.mean() * (high - low), unit.std() * (high - low)
                z[at] = (values.clip(low, high) - centre[at]) / scale[at] * (values > -np.inf)
        return z, centre, scale

    @property
    def standard(self) -> Array:
        """The variables standardised, a row each, with a missing number at the mean."""
        return self._standardised[0]

    def index(self, slopes: Array) -> Variable:
        """The sum of the standardised variables with these slopes, or a multiple of it.

        The largest terms come first, and the first has the coefficient 1.
        """
        _, centre, scale = self._standardised
        slopes = (slopes * (scale < np.inf)).astype(np.float32).astype(float)
        order = np.argsort(-np.abs(slopes), kind="stable")[: np.count_nonzero(slopes)]
        unit = scale[order[0]] / slopes[order[0]] if len(order) else 1.0
        return tuple(
            self.scope.variables[at][0]._replace(
                coefficient=float(slopes[at] / scale[at] * unit), fill=float(centre[at])
            )
            for at in order
        )

    def add_index(self, slopes: Array) -> None:
        """Search a sum of the variables too, as far out as its tails. Call it before `splits`."""
        if len(variable := self.index(slopes)) > 1:
            self._indexes.append(variable)
