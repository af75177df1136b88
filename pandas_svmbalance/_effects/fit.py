"""Fit a model to every row, and give estimates and robust errors from it.

An estimate is the model's prediction under some treatments, averaged over the target rows. It is
a weighted sum `gamma @ y` of the outcomes, and its error has three parts: each row's noise,
`gamma * residual`; the draw of the target rows, whose effects differ; and the bias that the ridge
penalty may leave where the arms are not exactly balanced.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .._study import Array
from . import ridge
from .intercepts import Absorbed
from .model import Model
from .sample import Sample

CHUNK = 1 << 20  # cells of the design matrix held at once
_SEARCH_COST = 3  # further degrees of freedom that a term costs for having been picked


@dataclass(frozen=True)
class Errors:
    variance: Array
    df: Array
    # The classical standard error times the root of the residual degrees of freedom.
    bias_scale: Array
    scores: Array | None  # each cluster's or row's part in the error


class Fit:
    """A weighted ridge fit, made in chunks of rows."""

    def __init__(self, sample: Sample, model: Model) -> None:
        self.sample, self.model = sample, model
        self.y, self.centre, self.scale = sample.scaled
        self._cache: list[tuple[Array, Array, Array]] = []
        if model.offset is not None:
            psi = model.exposure(sample.study.treatment)
            self.y = self.y - np.einsum("ij,ij->j", model.offset, psi)
        size = len(model.penalty)
        self.groups = None
        if model.groups is not None:
            self.groups = Absorbed(model.groups, model.group_penalty, sample, self.y, size)

        gram, moment, self.average = np.zeros((size, size)), np.zeros(size), np.zeros(size)
        for rows, part, design in self._chunks():
            weights = sample.weights[rows]
            rooted = design if (weights == 1).all() else design * np.sqrt(weights)
            gram += rooted @ rooted.T
            moment += design @ (weights * self.y[rows])
            self.average += part @ sample.target[rows]
            if self.groups:
                self.groups.add(rows, design, weights)
        problem = ridge.Problem(gram, moment, sample.weights @ self.y**2, sample.seen.sum())
        if self.groups:
            problem = self.groups.eliminate(problem)
        self.ridge = problem.solve(model.penalty, refine=0 if model.tuned else 2)
        self.spare = float(problem.rows - self.ridge.freedom.sum())

    def _chunks(self) -> Iterator[tuple[Array, Array, Array]]:
        """Whole clusters of rows, with their terms' covariate parts and the terms themselves."""
        if self._cache:
            yield from self._cache
            return
        sample, model, count = self.sample, self.model, len(self.y)
        cuts = np.arange(0, count, max(CHUNK // max(len(model.penalty), 64), 2048))
        order = np.arange(count)
        if sample.clusters is not None:
            order = np.argsort(sample.clusters, kind="stable")
            ranked = sample.clusters[order]
            cuts = np.unique(np.searchsorted(ranked, ranked[cuts]))
        varying = np.flatnonzero(model.exposures)
        for start, stop in pairwise([*cuts, count]):
            rows = order[start:stop]
            part = model.covariate_part(rows)
            design = part.copy()
            psi = model.exposure(sample.study.treatment[rows])
            design[varying] *= psi[model.exposures[varying]]
            if len(cuts) <= 2:
                self._cache.append((rows, part, design))
            yield rows, part, design

    def means(self, psi: Array) -> Array:
        """The target's mean outcome for each column of treatment functions, or a sum of those."""
        model, beta = self.model, self.ridge.coefficients
        effects = np.bincount(model.exposures, beta * self.average, minlength=len(psi))
        if model.offset is not None:
            effects += model.offset @ self.sample.target
        if self.groups:
            effects[0] += self.groups.share @ self.groups.intercepts(beta)
        return self.scale * effects @ psi + self.centre * psi[0]

    def errors(self, psi: Array, *, extra: Array | None = None, keep: bool = False) -> Errors:
        """The errors of `means(psi)`. `extra` adds to each row's part; `keep` returns the parts."""
        sample, model, fit, groups = self.sample, self.model, self.ridge, self.groups
        wanted = psi[model.exposures].T * self.average
        if groups:
            wanted -= np.outer(psi[0], groups.terms @ groups.share)
        direction = wanted @ fit.inverse
        variance = self._penalty_bias(direction, psi[0])
        inflation = np.sqrt(1 + _SEARCH_COST * model.found / max(self.spare, 1))

        classical, first, second = np.zeros((3, psi.shape[1]))
        kept = []
        for rows, part, design in self._chunks():
            y, target, weights = self.y[rows], sample.target[rows], sample.weights[rows]
            spread = self._departures(psi, rows, part) * (sample.target_spread * target)
            if extra is not None:
                spread += extra[rows] / self.scale
            lift: Array | float = 0.0
            if groups:
                at = groups.codes[rows]
                design, y = design - groups.terms[:, at], y - groups.y[at]
                lift = np.outer(psi[0], groups.share[at] / groups.mass[at])
            unit = direction @ design + lift
            gamma = unit * weights
            noise, size, exposed = gamma * (y - fit.coefficients @ design), abs(gamma), gamma * unit

            if sample.clusters is None:
                leverage = weights * np.einsum("ij,ij->j", fit.inverse @ design, design)
                absorbed = weights / groups.mass[at] if groups else 0
            else:
                starts = np.flatnonzero(np.diff(sample.clusters[rows], prepend=-1))
                noise, size, exposed, spread, target = (
                    np.add.reduceat(values, starts, axis=-1)
                    for values in (noise, size, exposed, spread, target)
                )
                spread /= np.sqrt(np.maximum(1 - target, 0.01))
                hidden = self._hidden_noise(gamma, design, rows, starts)
                leverage, absorbed = hidden / np.maximum(exposed, 1e-300)

            # A row that the model fits exactly shows no noise: it is given the average noise.
            exact = leverage + absorbed > 0.999
            room = np.where(exact, 1.0, 1 - leverage - absorbed)
            # HC2, or HC3 for the terms of a model that was tuned to these outcomes.
            shrunk = room * room / np.where(exact, 1.0, 1 - absorbed) if model.tuned else room
            scores = noise * (inflation / np.sqrt(shrunk)) + spread
            variance += np.einsum("ij,ij->i", scores, scores)
            if exact.any():
                variance += fit.variance * (exposed * exact).sum(axis=1)
            classical += exposed.sum(axis=1)
            size *= size
            first += size.sum(axis=1)
            second += np.einsum("ij,ij->i", size / room, size)
            if keep:
                kept.append(scores)
        spare = max(self.spare, 1.0)
        return Errors(
            self.scale**2 * variance,
            np.clip(first**2 / np.maximum(second, 1e-300), 1.0, spare),  # Satterthwaite's
            self.scale * np.sqrt(classical * fit.variance * spare),
            self.scale * np.hstack(kept) if keep else None,
        )

    def _penalty_bias(self, direction: Array, total: Array) -> Array:
        """The squared bias to expect of coefficients as large as their penalties suggest."""
        bias = direction**2 @ self.ridge.penalty
        if groups := self.groups:
            missed = np.outer(total, groups.share / groups.mass) - direction @ groups.terms
            bias += self.model.group_penalty * (missed**2).sum(axis=1)
        return bias * (self.ridge.variance if self.model.tuned else 0.0)

    def _departures(self, psi: Array, rows: Array, part: Array) -> Array:
        """How far each row's own prediction is from the target's."""
        model, beta = self.model, self.ridge.coefficients
        slopes = psi[model.exposures].T * beta
        gaps = slopes @ part - (slopes @ self.average)[:, None]
        if model.offset is not None:
            gaps += psi.T @ (model.offset[:, rows] - (model.offset @ self.sample.target)[:, None])
        if groups := self.groups:
            intercepts = groups.intercepts(beta)
            gaps += np.outer(psi[0], intercepts[groups.codes[rows]] - groups.share @ intercepts)
        return gaps

    def _hidden_noise(self, gamma: Array, design: Array, rows: Array, starts: Array) -> Array:
        """`gamma' H gamma` in each cluster, for the terms' and the groups' parts of the hat H."""
        hidden = np.zeros((2, len(gamma), len(starts)))
        for at, weights in enumerate(gamma):
            sums = np.add.reduceat(design * weights, starts, axis=1)
            hidden[0, at] = np.einsum("ij,ij->j", self.ridge.inverse @ sums, sums)
            if self.groups:
                hidden[1, at] = self.groups.hidden_noise(weights, rows, starts)
        return hidden
