"""Estimates with their intervals, and the scale on which each measure of effect is a difference."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from .._core.types import Floats, Numbers, Values
from .variance import Errors

NEGLIGIBLE = 0.01  # of an interval's length: a smaller allowance is not worth its explanation
_FARTHEST_Z, _BISECTIONS = 32.0, 36  # a p-value is sought down to 1e-224, to about eight digits


class Link(NamedTuple):
    """A measure is the difference of two arms' means, each put through `function`."""

    function: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    # The means for which it is defined. Where they have a limit, it is the logarithm of a ratio.
    low: float = -np.inf
    high: float = np.inf

    @property
    def is_ratio(self) -> bool:
        return self.low == 0


# By the name that a table of effects gives its measure.
LINKS: dict[str, Link] = {
    "difference": Link(np.positive, np.ones_like),
    "ratio": Link(np.log, np.reciprocal, 0),
    "odds_ratio": Link(special.logit, lambda risk: 1 / (risk * (1 - risk)), 0, 1),
}
LINKS |= {
    "slope": LINKS["difference"],
    "rmst": LINKS["difference"],
    "hazard_ratio": LINKS["ratio"],
    "rate_ratio": LINKS["ratio"],
}


Ends = tuple[Floats, Floats]  # of intervals, on the scale of their estimates


class Allowance(NamedTuple):
    """A step that changes the ends of intervals which leave out a `tail` on each side."""

    reason: str
    apply: Callable[[Ends, Floats], Ends]


@dataclass(frozen=True)
class Estimates:
    """Estimates on the scale of their intervals, which is the logarithm for a ratio."""

    value: Floats
    errors: Errors
    logged: bool = False
    allowances: tuple[Allowance, ...] = ()
    means: Floats | None = None  # of each arm, from which the estimates come

    def quantile(self, tail: Numbers) -> Floats:
        return -special.stdtrit(self.errors.df, tail)

    def _steps(self, tail: Numbers) -> Iterator[Ends]:
        """The ends for sampling error alone, and then after each allowance."""
        tail = np.broadcast_to(tail, self.value.shape)
        reach = self.quantile(tail) * np.sqrt(self.errors.variance)
        yield (ends := (self.value - reach, self.value + reach))
        for allowance in self.allowances:
            yield (ends := allowance.apply(ends, tail))

    def ends(self, tail: Numbers) -> Ends:
        return list(self._steps(tail))[-1]

    def allowing(self, reason: str, apply: Callable[[Ends, Floats], Ends]) -> Self:
        return replace(self, allowances=(*self.allowances, Allowance(reason, apply)))

    def with_variance(self, reason: str, variance: Floats) -> Self:
        """Report this smaller variance, and keep the intervals by an allowance."""
        more = np.sqrt(self.errors.variance) - np.sqrt(variance)
        found = replace(self, errors=replace(self.errors, variance=variance), allowances=())
        found = found.with_more_error(reason, more)
        return replace(found, allowances=found.allowances + self.allowances)

    def with_more_error(self, reason: str, more: Floats) -> Self:
        """Widen as a standard error that is so much larger would, unless that is negligible."""
        if not (more := more * (more > NEGLIGIBLE * np.sqrt(self.errors.variance))).any():
            return self

        def apply(ends: Ends, tail: Floats) -> Ends:
            return ends[0] - self.quantile(tail) * more, ends[1] + self.quantile(tail) * more

        return self.allowing(reason, apply)

    def widened(self, reason: str, below: Numbers, above: Numbers) -> Self:
        return self.allowing(reason, lambda ends, _: (ends[0] - below, ends[1] + above))

    def covering(self, reason: str, base: Estimates, other: Estimates) -> Self:
        """Widen by as much as the interval of another reading sticks out of that of the `base`."""

        def apply(ends: Ends, tail: Floats) -> Ends:
            (low, high), (least, most) = base.ends(tail), other.ends(tail)
            below, above = _excess(low, least), _excess(most, high)
            matters = below + above > NEGLIGIBLE * (high - low)
            return ends[0] - below * matters, ends[1] + above * matters

        return self.allowing(reason, apply)

    def bounds(self, level: float) -> Floats:
        """The estimates and the two ends of their intervals, on the measure's own scale."""
        ends = np.array([self.value, *self.ends((1 - level) / 2)])
        with np.errstate(over="ignore"):
            return np.exp(ends) if self.logged else ends

    def interval(self, level: float) -> dict[str, Floats]:
        estimate, low, high = self.bounds(level)
        return {
            "estimate": estimate,
            "std_error": np.sqrt(self.errors.variance),
            "ci_low": low,
            "ci_high": high,
        }

    def columns(self, level: float) -> dict[str, Floats]:
        return self.interval(level) | {"p_value": self._p_value()}

    def allowance_columns(self, level: float) -> dict[str, Values]:
        """How much longer each interval is than its standard error makes it, and why.

        The reason that added most comes first.
        """
        lengths = np.array([_excess(high, low) for low, high in self._steps((1 - level) / 2)])
        reasons = [
            "; ".join(self.allowances[at].reason for at in np.argsort(-added) if added[at] > 0)
            for added in _excess(lengths[1:], lengths[:-1]).T
        ]
        return {
            "allowance": _excess(lengths[-1], lengths[0]),
            "allowance_for": np.array(reasons, dtype=object),
        }

    def _p_value(self) -> Floats:
        """One less the level at which the interval just reaches no effect."""
        if not self.allowances:
            error, exact = np.sqrt(self.errors.variance), np.where(self.value == 0, 0.0, np.inf)
            statistic = np.divide(np.abs(self.value), error, out=exact, where=error != 0)
            return 2 * special.stdtr(self.errors.df, -statistic)
        z = np.zeros(len(self.value))
        for step in _FARTHEST_Z / 2 ** np.arange(1, _BISECTIONS):
            low, high = self.ends(special.ndtr(-z - step))
            z += step * ((low > 0) | (high < 0))
        return 2 * special.ndtr(-z)


def _excess(first: Floats, second: Floats) -> Floats:
    """How far the first is over the second, if at all. Either may be infinite."""
    return np.subtract(first, second, out=np.zeros(first.shape), where=first > second)
