"""One arm's curve, with a band that is symmetric in log(-log(1 - risk))."""

from typing import NamedTuple

import numpy as np
from scipy import special

from ..._core.types import Floats, Indices
from .censoring import Censoring
from .incidence import free_before


class Curve(NamedTuple):
    """An entry for the start, and for each time at which some row's follow-up ends."""

    time: Floats
    risk: Floats
    error: Floats
    low: Floats
    high: Floats
    shift: Floats  # in the risk, once censoring that depends on the covariates is allowed for
    at_risk: Indices  # rows, just before that time
    events: Indices  # so far

    def at(self, times: Floats) -> Curve:
        steps = self.time.searchsorted(times, "right") - 1
        at_risk = np.append(self.at_risk, 0)[self.time.searchsorted(times)]
        return Curve._make(each[steps] for each in self)._replace(time=times, at_risk=at_risk)


def curve_of(censoring: Censoring, arm: int, level: float) -> Curve:
    rows, clusters = censoring.arms[arm], censoring.sample.clusters
    plain, clusters = censoring.incidence(rows), None if clusters is None else clusters[rows]
    risk, error = plain.risk.clip(0, 1), np.sqrt(plain.variances(clusters))
    units = len(rows) if clusters is None else len(np.unique(clusters))
    tail = (1 - level) / 2
    quantile = (
        -special.ndtri(tail) if clusters is None else -special.stdtrit(max(units - 1, 1), tail)
    )
    inner = risk.clip(1e-300, 1 - 1e-12)
    hazard = -np.log1p(-inner)
    factor = np.exp(np.minimum(quantile * error / (1 - inner) / hazard, 30))
    low, high = -np.expm1(-hazard / factor), -np.expm1(-hazard * factor)
    # Before any event, or after the last row's, the rows show no noise: an exact limit stands in.
    at_risk = plain.from_the_end(np.bincount(plain.place))
    low = np.where(risk == 0, 0.0, np.where(risk > 1 - 1e-12, tail ** (1 / len(rows)), low))
    high = np.where(risk == 0, 1 - tail ** (1 / at_risk), np.maximum(high, risk))

    shift = 0 * risk
    if censoring.depends:
        of_event, of_any = censoring.hazards(arm, plain)
        shift = np.cumsum(free_before(of_any) * of_event) - risk
    ends = (low + np.minimum(shift, 0)).clip(0), (high + np.maximum(shift, 0)).clip(max=1)
    events = plain.by_time(plain.is_event).cumsum().astype(int)
    found = Curve(plain.times, risk, error, *ends, shift, at_risk, events)
    if plain.times[0] == 0:
        return found
    start = 0, 0, 0, 0, 0, 0, len(rows), 0
    return Curve(*(np.insert(each, 0, first) for each, first in zip(found, start, strict=True)))
