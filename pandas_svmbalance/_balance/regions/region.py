"""A region: a few conditions on the covariates, in the user's own units."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from ..._core.partitions import partition
from ..._core.study import Study
from ..._core.types import Floats, Mask

# A missing number counts as below every value. This cut lies between the two.
PRESENT = -1e300
_OFF_GRID = 2**0.5 - 1  # keeps a cut away from values that other rows may have


class Summand(NamedTuple):
    """A number, the indicator of a level or a product of two numbers, as a term of a sum."""

    covariate: int  # a position in `Study.columns`
    level: int | None
    coefficient: float = 1.0
    fill: float | None = None  # for a missing number; None puts it below every value
    times: tuple[int, float] | None = None  # another number and its fill; both are then centred


Variable = tuple[Summand, ...]


def evaluate(variable: Variable, study: Study, rows: slice = slice(None)) -> Floats:
    def one(summand: Summand) -> Floats:
        column = study.columns[summand.covariate].take(rows)
        if summand.level is not None:
            return summand.coefficient * (column.codes == summand.level)
        if summand.times is not None and summand.fill is not None:
            other = study.columns[summand.times[0]].take(rows).values - summand.times[1]
            return summand.coefficient * np.nan_to_num((column.values - summand.fill) * other)
        fill = -np.inf if summand.fill is None else summand.fill
        return summand.coefficient * np.where(np.isnan(column.values), fill, column.values)

    rare = [summand for summand in variable if study.is_rare[summand.covariate]]
    if not study.rare or len(rare) < 2:
        return reduce(np.add, map(one, variable))
    slopes = np.zeros(len(study.columns))
    slopes[[summand.covariate for summand in rare]] = [summand.coefficient for summand in rare]
    others = (summand for summand in variable if not study.is_rare[summand.covariate])
    return reduce(np.add, map(one, others), study.rare.matrix[rows] @ slopes[study.is_rare])


def cut_between(low: float, high: float) -> float:
    """A cut that `high` is above and `low` is not."""
    if low == -np.inf:
        return PRESENT
    cut = float(low + _OFF_GRID * (high - low))
    return cut if cut < high else float(low)


@dataclass(frozen=True)
class Condition:
    """A variable is above a cut or, if `among` lists any values, has one of them; or it is not."""

    variable: Variable
    cut: float = 0.0
    holds: bool = True
    among: tuple[float, ...] = ()

    def test(self, values: Floats) -> Mask:
        found = np.isin(values, self.among) if self.among else values > self.cut
        return found if self.holds else ~found

    def opposite(self) -> Self:
        return replace(self, holds=not self.holds)


@dataclass(frozen=True)
class Region:
    """The rows that meet every condition or, with `parity`, an odd number of them."""

    conditions: tuple[Condition, ...]
    parity: bool = False

    @classmethod
    def of_level(cls, covariate: int, level: int) -> Self:
        return cls((Condition((Summand(covariate, level),), 0.5),))

    @property
    def covariates(self) -> set[int]:
        return {summand.covariate for c in self.conditions for summand in c.variable}

    @property
    def is_table(self) -> bool:
        """Whether it stands for all the values of a number, or for all the cells of two."""
        return bool(self.conditions[0].among) or isinstance(self, Surface)

    @property
    def is_one_sided(self) -> bool:
        """Whether it is all rows past a cut on one covariate."""
        return len(self.conditions) == len(self.covariates) == 1

    def join(self, masks: list[Mask]) -> Mask:
        return reduce(np.logical_xor if self.parity else np.logical_and, masks)

    def mask(self, study: Study) -> Mask:
        return partition(len(study)).per_row(
            lambda run: self.join(
                [c.test(evaluate(c.variable, study, run)) for c in self.conditions]
            )
        )


@dataclass(frozen=True)
class Surface(Region):
    """The worst corner of two variables that are unbalanced together in many small places."""
