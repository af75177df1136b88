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
from scipy import sparse

from .._study import Array
from . import ridge
from .intercepts import group_sums
from .model import Model
from .sample import Sample

F = dict(hc=0.5, k=0)
CHUNK = 1 << 20  # cells of the design matrix held at once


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
        size, groups = len(model.penalty), model.groups
        self.group_count = 0 if groups is None else int(groups.max()) + 1
        if model.offset is not None:
            psi = model.exposure(sample.study.treatment)
            self.y = self.y - np.einsum("ij,ij->j", model.offset, psi)

        gram, moment, self.average = np.zeros((size, size)), np.zeros(size), np.zeros(size)
        sums = np.zeros((size, self.group_count))
        for rows, part, design in self._chunks():
            weights = sample.weights[rows]
            rooted = design if (weights == 1).all() else design * np.sqrt(weights)
            gram += rooted @ rooted.T
            moment += design @ (weights * self.y[rows])
            self.average += part @ sample.target[rows]
            if groups is not None:
                sums += group_sums(design, groups[rows], weights, self.group_count)
        total, count = float(sample.weights @ self.y**2), float(sample.seen.sum())

        if groups is not None:
            # Eliminate the groups' intercepts from the normal equations.
            mass = np.bincount(groups, sample.weights)
            self.mass = mass + model.group_penalty
            self.group_terms = sums / self.mass
            self.group_y = np.bincount(groups, sample.weights * self.y) / self.mass
            self.group_share = np.bincount(groups, sample.target)
            gram -= self.group_terms @ sums.T
            moment -= sums @ self.group_y
            total -= float(self.mass @ self.group_y**2)
            count -= float((mass / self.mass).sum())
        self.ridge = ridge.solve(gram, moment, total, count, model.penalty)
        self.spare = count - float(self.ridge.freedom.sum())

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
        if model.groups is not None:
            effects[0] += self.group_share @ (self.group_y - beta @ self.group_terms)
        return self.scale * effects @ psi + self.centre * psi[0]

    def errors(self, psi: Array, *, extra: Array | None = None, keep: bool = False) -> Errors:
        """The errors of `means(psi)`. `extra` adds to each row's part; `keep` returns the parts."""
        sample, model, fit = self.sample, self.model, self.ridge
        beta, groups, count = fit.coefficients, model.groups, psi.shape[1]
        per_term = psi[model.exposures].T
        wanted = per_term * self.average
        if groups is not None:
            wanted -= np.outer(psi[0], self.group_terms @ self.group_share)
            intercepts = self.group_y - beta @ self.group_terms
            intercepts -= self.group_share @ intercepts
        direction, effect = wanted @ fit.inverse, per_term * beta
        variance = direction**2 @ fit.penalty
        if groups is not None:
            lift = np.outer(psi[0], self.group_share / self.mass)
            missed = lift - direction @ self.group_terms
            variance += model.group_penalty * (missed**2).sum(axis=1)
        variance *= fit.variance if model.tuned else 0.0
        offset_mean = 0 if model.offset is None else (model.offset @ sample.target)[:, None]

        classical, first, second = np.zeros((3, count))
        kept = []
        for rows, part, design in self._chunks():
            weights, target, y = sample.weights[rows], sample.target[rows], self.y[rows]
            spread = effect @ part - (effect @ self.average)[:, None]
            if model.offset is not None:
                spread += psi.T @ (model.offset[:, rows] - offset_mean)
            if groups is not None:
                group = groups[rows]
                design, y = design - self.group_terms[:, group], y - self.group_y[group]
                spread += np.outer(psi[0], intercepts[group])
            spread *= sample.target_spread * target
            if extra is not None:
                spread += extra[rows] / self.scale
            unit = direction @ design
            if groups is not None:
                unit += lift[:, group]
            gamma = unit * weights
            noise, size, exposed = gamma * (y - beta @ design), np.abs(gamma), gamma * unit

            if sample.clusters is None:
                leverage = np.einsum("ij,ij->j", fit.inverse @ design, design)
                leverage = weights * (leverage + (0 if groups is None else 1 / self.mass[group]))
            else:
                starts = np.flatnonzero(np.diff(sample.clusters[rows], prepend=-1))
                noise, size, exposed, spread, target = (
                    np.add.reduceat(values, starts, axis=-1)
                    for values in (noise, size, exposed, spread, target)
                )
                leverage = np.array([self._explained(g, design, rows, starts) for g in gamma])
                leverage /= np.maximum(exposed, 1e-300)
                spread /= np.sqrt(np.maximum(1 - target, 0.01))
            # A row that the model fits exactly shows no noise: give it the average noise.
            exact = leverage > 0.999
            room = np.where(exact, 1.0, 1 - leverage)
            scores = (
                noise
                / room ** (F["hc"] if model.tuned else 0.5)
                * (1 + F["k"] * model.found / max(self.spare, 1)) ** 0.5
                + spread
            )
            variance += np.einsum("ij,ij->i", scores, scores)
            if exact.any():
                variance += fit.variance * (exposed * exact).sum(axis=1)
            classical += exposed.sum(axis=1)
            size *= size
            first += size.sum(axis=1)
            second += np.einsum("ij,ij->i", size / room, size)
            if keep:
                kept.append(scores)
        df = np.clip(first**2 / np.maximum(second, 1e-300), 1.0, max(self.spare, 1.0))
        return Errors(
            self.scale**2 * variance,
            df,
            self.scale * np.sqrt(classical * fit.variance * max(self.spare, 1.0)),
            self.scale * np.hstack(kept) if keep else None,
        )

    def _explained(self, gamma: Array, design: Array, rows: Array, starts: Array) -> Array:
        """`gamma' H gamma` in each cluster: the noise that the fit hides from its residuals."""
        sums = np.add.reduceat(design * gamma, starts, axis=1)
        explained = np.einsum("ij,ij->j", self.ridge.inverse @ sums, sums)
        if self.model.groups is not None:
            cluster = np.searchsorted(starts, np.arange(len(rows)), side="right") - 1
            cells = sparse.csr_array(
                (gamma, (cluster, self.model.groups[rows])), (len(starts), self.group_count)
            )
            explained += cells.multiply(cells) @ (1 / self.mass)
        return explained
