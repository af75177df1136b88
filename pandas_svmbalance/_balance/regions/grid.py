"""The rows and variables that a search looks at, with a few cut points on each variable."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..._core.hashing import Ranks
from ..._core.limits import WIDE
from ..._core.partitions import partition
from ..._core.study import Study
from ..._core.types import Floats, Indices, Mask
from ..._features.encoding import Encoding
from ..._features.terms import Term
from ..statistics import Balance, distinct_terms
from .contrasts import Contrast, contrasts
from .region import Condition, Region, Summand, Variable, cut_between, evaluate

_MOST_VARIABLES = 300  # the least balanced: the search is quadratic in them
_MOST_RARE = 32  # of them: a corner of a rare indicator seldom has rows enough to show anything
# The quantiles at which a number is cut: the longest list that keeps the grid within _MOST_CUTS.
_QUANTILES = (
    (0.5, 0.3, 0.7, 0.1, 0.9, 0.025, 0.975),
    (0.5, 0.25, 0.75, 0.08, 0.92),
    (0.5, 0.15, 0.85),
    (0.5,),
)
_INDEX_QUANTILES = (*_QUANTILES[0], 0.005, 0.995, 0.05, 0.95, 0.2, 0.8)
_MOST_CUTS = 260  # likewise
_FEWEST_ROWS, _MOST_ROWS, _MOST_WORK = 20_000, 100_000, 2e9  # work is rows times cuts squared
_PROBE = 4_000  # rows from which quantiles are taken


@dataclass(frozen=True)
class SearchSpace:
    """What every search of one study looks at."""

    terms: list[Term]
    gaps: Floats  # each variable's imbalance before matching: a column per arm, or one for a dose
    contrasts: list[Contrast]
    stratified: set[int]  # the covariates that exact strata settle

    @classmethod
    def of(cls, study: Study, before: Balance, ranks: Ranks) -> SearchSpace:
        design = study.design
        levels = [len(study.columns[term.covariate].levels) for term in before.terms]
        usable = [at for at in distinct_terms(study, before, ranks) if levels[at] <= WIDE]
        gaps = before.selection(design)[usable].astype(np.float32)
        ranked = np.argsort(-np.abs(gaps).max(axis=1, initial=0), kind="stable")
        is_rare = study.is_rare[[before.terms[usable[at]].covariate for at in ranked]]
        chosen = ranked[~is_rare | (is_rare.cumsum() <= _MOST_RARE)][:_MOST_VARIABLES]
        terms = [before.terms[usable[at]] for at in chosen]
        return cls(terms, gaps[chosen].astype(float), contrasts(design), set(study.stratified))

    @cached_property
    def variables(self) -> list[Variable]:
        return [(Summand(term.covariate, term.level),) for term in self.terms]

    @cached_property
    def numbers(self) -> list[Variable]:
        """The variables that have more than two values."""
        return [v for v, term in zip(self.variables, self.terms, strict=True) if not term.binary]

    @cached_property
    def quantiles(self) -> tuple[float, ...]:
        fitting = (cuts for cuts in _QUANTILES if self._cuts(cuts) <= _MOST_CUTS)
        return next(fitting, _QUANTILES[-1])

    def _cuts(self, quantiles: tuple[float, ...]) -> int:
        return len(self.variables) + (len(quantiles) - 1) * len(self.numbers)

    @property
    def most_rows(self) -> int:
        affordable = _MOST_WORK / (self._cuts(self.quantiles) + 1) ** 2 / len(self.contrasts)
        return int(np.clip(affordable, _FEWEST_ROWS, _MOST_ROWS))


class Grid:
    """The variables' values on some rows."""

    def __init__(self, space: SearchSpace, study: Study) -> None:
        self.space, self.study = space, study
        self._values: dict[Variable, Floats] = {}
        self._orders: dict[Variable, Indices] = {}
        self._indexes: list[Variable] = []

    def __len__(self) -> int:
        return len(self.study)

    def values(self, variable: Variable) -> Floats:
        if variable not in self._values:
            self._values[variable] = evaluate(variable, self.study)
        return self._values[variable]

    def order(self, variable: Variable) -> Indices:
        if variable not in self._orders:
            self._orders[variable] = np.argsort(self.values(variable))
        return self._orders[variable]

    def _probe(self, variable: Variable) -> Floats:
        return np.sort(self.values(variable)[:: len(self) // _PROBE + 1])

    def test(self, condition: Condition) -> Mask:
        return condition.test(self.values(condition.variable))

    def mask(self, region: Region) -> Mask:
        return region.join([self.test(condition) for condition in region.conditions])

    @cached_property
    def splits(self) -> list[Condition]:
        """Each variable's cuts, of which the first is nearest to its median."""
        plain = [(variable, self.space.quantiles) for variable in self.space.variables]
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
    def masks(self) -> Mask:
        """A row for each split."""
        return np.array(list(map(self.test, self.splits)), dtype=bool).reshape(-1, len(self))

    @cached_property
    def _encoding(self) -> tuple[Encoding, Floats]:
        """That of the variables, and the lowest and highest standardised value of each."""
        found = np.tile([0.0, np.inf, 0.0, 0.0], (len(self.space.variables), 1))
        for row, variable in zip(found, self.space.variables, strict=True):
            seen = self._probe(variable)
            if not len(seen := seen[seen > -np.inf]):
                continue
            # An outlier must not set the scale, so values stop a little past nearly all others.
            low, high = seen[len(seen) // 100], seen[-1 - len(seen) // 100]
            low, high = (2 * low - high, 2 * high - low) if low < high else (seen[0], seen[-1])
            if low < high:
                unit = (seen.clip(low, high) - low) / (high - low)
                row[:] = low + unit.mean() * (high - low), unit.std() * (high - low), low, high
        centre, scale, *ends = found.T
        return Encoding(self.space.terms, centre, scale), (ends - centre) / scale

    @cached_property
    def standard(self) -> Floats:
        """The variables standardised, a row each, with a missing number at the mean."""
        encoding, ends = self._encoding
        z = np.empty((len(encoding), len(self)), dtype=np.float32)
        partition(len(self), len(z)).for_each(
            lambda run: encoding.standard(self.study, run).clip(*ends[:, :, None], out=z[:, run])
        )
        return z

    def scaling(self, at: int) -> tuple[float, float]:
        """The centre and the scale with which a variable is standardised."""
        return float(self._encoding[0].centre[at]), float(self._encoding[0].scale[at])

    def index(self, slopes: Floats) -> Variable:
        """The sum of the standardised variables with these slopes, or a multiple of it.

        The largest terms come first, and the first has the coefficient 1.
        """
        centre, scale = self._encoding[0].centre, self._encoding[0].scale
        slopes = (slopes * (scale < np.inf)).astype(np.float32).astype(float)
        order = np.argsort(-np.abs(slopes), kind="stable")[: np.count_nonzero(slopes)]
        unit = scale[order[0]] / slopes[order[0]] if len(order) else 1.0
        return tuple(
            self.space.variables[at][0]._replace(
                coefficient=float(slopes[at] / scale[at] * unit), fill=float(centre[at])
            )
            for at in order
        )

    def add_index(self, slopes: Floats) -> None:
        """Search a sum of the variables too, as far out as its tails. Call it before `splits`."""
        if len(variable := self.index(slopes)) > 1:
            self._indexes.append(variable)
