"""Fit a model to every row, and give estimates and robust errors from it.

An estimate is the model's prediction under some treatments, averaged over the target rows. It is
a weighted sum `gamma @ y` of the outcomes, and its error has four parts: each row's noise,
`gamma * residual`; the draw of the target rows, whose effects differ; the bias that the ridge
penalty may leave where the arms are not exactly balanced; and that of terms too weak to be found.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import _ridge as ridge
from .._study import Array
from .chunks import Chunks
from .intercepts import Absorbed
from .missed import missed_bias
from .model import Model
from .sample import Sample

_SINGLE = 100_000  # cells from which leverages are found in single precision
_SEARCH_COST = 2  # further degrees of freedom that a term costs for having been picked


@dataclass(frozen=True)
class Errors:
    variance: Array
    df: Array
    # The classical standard error times the root of the residual degrees of freedom.
    bias_scale: Array
    scores: Array | None  # each row's part in the error, or each cluster's by its number


class Fit:
    """A weighted ridge fit, made in chunks of rows."""

    def __init__(self, sample: Sample, model: Model) -> None:
        self.sample, self.model = sample, model
        self.y, self.centre, self.scale = sample.scaled
        if model.offset is not None:
            psi = model.exposure(sample.study.treatment)
            self.y = self.y - np.einsum("ij,ij->j", model.offset, psi)
        self.chunks, self.groups = Chunks(sample, model), None
        if model.groups is not None:
            self.groups = Absorbed(model.groups, model.group_penalty, sample, self.y)

        gram, moment, self.average, *group_means = self.chunks.total(self._moments)
        problem = ridge.Problem(gram, moment, sample.weights @ self.y**2, sample.seen.sum())
        self.problem = self.groups.eliminate(problem, *group_means) if self.groups else problem
        self.ridge = self.problem.solve(model.penalty, refine=0 if model.tuned else 2)
        self.spare = float(self.problem.rows - self.ridge.freedom.sum())
        free = len(model.exposure.free)
        self._free_root = ridge.inverse_root(self.problem.gram[:free, :free], np.full(free, 1e-12))

    def _moments(self, rows: Array, part: Array, design: Array) -> list[Array]:
        weights = self.sample.weights[rows]
        rooted = design if (weights == 1).all() else design * np.sqrt(weights)
        moment, average = design @ (weights * self.y[rows]), part @ self.sample.target[rows]
        group_means = [self.groups.means(rows, design, weights)] if self.groups else []
        return [rooted @ rooted.T, moment, average, *group_means]

    def means(self, psi: Array) -> Array:
        """The target's mean outcome for each column of treatment functions, or a sum of those."""
        model, beta = self.model, self.ridge.coefficients
        effects = np.bincount(model.exposures, beta * self.average, minlength=len(psi))
        if model.offset is not None:
            effects += model.offset @ self.sample.target
        if self.groups:
            effects[0] += self.groups.share @ self.groups.intercepts(beta)
        return self.scale * effects @ psi + self.centre * psi[0]

    def predict(self, rows: Array) -> Array:
        """The fitted outcome of these rows, under the treatment that each had."""
        model, beta = self.model, self.ridge.coefficients
        psi = model.exposure(self.sample.study.treatment[rows])
        fitted = beta @ (psi.take(model.exposures, axis=0) * model.covariate_part(rows))
        if model.offset is not None:
            fitted += np.einsum("ij,ij->j", model.offset[:, rows], psi)
        if self.groups:
            fitted += self.groups.intercepts(beta)[self.groups.codes[rows]]
        return self.scale * fitted + self.centre

    def errors(self, psi: Array, *, extra: Array | None = None, keep: bool = False) -> Errors:
        """The errors of `means(psi)`. `extra` adds to each row's part; `keep` returns the parts."""
        wanted, clusters = psi[self.model.exposures].T * self.average, self.sample.clusters
        if self.groups:
            wanted -= np.outer(psi[0], self.groups.terms @ self.groups.share)
        direction = wanted @ self.ridge.root.T @ self.ridge.root
        units = len(self.y) if clusters is None else clusters.max() + 1
        scores = np.zeros((psi.shape[1], units)) if keep else None
        work = partial(self._error_sums, psi, direction, extra, scores)
        variance, classical, first, second = self.chunks.total(work)
        variance += self._penalty_bias(direction, psi[0])
        variance += missed_bias(self.model, self.problem, self.ridge, wanted, classical)
        spare = max(self.spare, 1.0)
        return Errors(
            self.scale**2 * variance,
            np.clip(first**2 / np.maximum(second, 1e-300), 1.0, spare),  # Satterthwaite's
            self.scale * np.sqrt(classical * self.ridge.variance * spare),
            None if scores is None else self.scale * scores,
        )

    def _error_sums(
        self,
        psi: Array,
        direction: Array,
        extra: Array | None,
        kept: Array | None,
        rows: Array,
        part: Array,
        design: Array,
    ) -> list[Array]:
        """A chunk's robust variance, its variance for unit noise, and two sums for the df."""
        sample, model, fit, groups = self.sample, self.model, self.ridge, self.groups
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
            units, (leverage, fixed) = rows, weights * self._leverages(design)
            absorbed = weights / groups.mass[at] if groups else 0
        else:
            units, starts = np.unique(sample.clusters[rows], return_index=True)
            noise, size, exposed, spread, target = (
                np.add.reduceat(values, starts, axis=-1)
                for values in (noise, size, exposed, spread, target)
            )
            spread /= np.sqrt(np.maximum(1 - target, 0.01))
            hidden = self._hidden_noise(gamma, design, rows, starts)
            leverage, fixed, absorbed = hidden / np.maximum(exposed, 1e-300)

        # A row that the model fits exactly shows no noise: it is given the average noise.
        exact = leverage + absorbed > 0.999
        room = shrunk = np.where(exact, 1.0, 1 - leverage - absorbed)
        if model.tuned:  # HC2 becomes HC3 for the terms that were tuned to these outcomes
            shrunk = room * room / np.clip(1 - fixed - absorbed, room, 1.0)
        inflation = 1 + _SEARCH_COST * model.found / max(self.spare, 1)
        scores = noise * np.sqrt(inflation / shrunk) + spread
        if kept is not None:
            kept[:, units] = scores
        size *= size
        return [
            np.einsum("ij,ij->i", scores, scores) + fit.variance * (exposed * exact).sum(axis=1),
            exposed.sum(axis=1),
            size.sum(axis=1),
            np.einsum("ij,ij->i", size / room, size),
        ]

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

    def _leverages(self, design: Array) -> Array:
        """Each column's leverage in the model, and in the treatment's own terms."""
        root, free = self.ridge.root, self._free_root @ design[: len(self._free_root)]
        if design.size > _SINGLE and self.model.tuned:
            # The costliest step on large data, where a few digits of a leverage are plenty.
            root, design = root.astype(np.float32), design.astype(np.float32)
        return np.array([np.einsum("ij,ij->j", x, x) for x in (root @ design, free)])

    def _hidden_noise(self, gamma: Array, design: Array, rows: Array, starts: Array) -> Array:
        """`gamma' H gamma` in each cluster, for the two leverages and the groups' hat matrix H."""
        hidden = np.zeros((3, len(gamma), len(starts)))
        for at, weights in enumerate(gamma):
            hidden[:2, at] = self._leverages(np.add.reduceat(design * weights, starts, axis=1))
            if self.groups:
                hidden[2, at] = self.groups.hidden_noise(weights, rows, starts)
        return hidden
