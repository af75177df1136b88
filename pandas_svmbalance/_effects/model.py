"""Choose the outcome model that `adjust` names."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from .._study import Array
from . import ridge
from .exposure import ArmBasis, DoseBasis, Exposure
from .intercepts import Intercepts
from .sample import Sample
from .search import candidate_shapes, search
from .terms import Shapes, Term, products, term
from .variables import Variables

Q = dict(
    rows=6000, bent=60, mod=30, pairs=6, sq=30, lines=16, smooth=0.5, waves=0, search=1, found=1
)
CURVE, LINES, SLOPES, SQUARES, PAIRS, FOUND, WAVES, RAMPS = range(1, 9)


@dataclass(frozen=True)
class Model:
    """Terms that are each a function of the treatment times a function of the covariates."""

    exposure: Exposure
    terms: Array  # a `Term` in each row
    penalty: Array
    variables: Variables | None = None
    shapes: Shapes | None = None
    # Gaussian-kernel features cos(waves @ [1, z]), which follow the terms.
    waves: Array = field(default_factory=lambda: np.empty((0, 1)))
    groups: Array | None = None
    group_penalty: float = 0.0
    # Whether the penalties came from the data, and so say how large the terms may be.
    tuned: bool = False
    found: int = 0
    # Predictions made elsewhere: a multiplier of each treatment function, for each row.
    offset: Array | None = None

    @cached_property
    def exposures(self) -> Array:
        """The treatment function in each term."""
        return np.append(self.terms[:, 0], np.zeros(len(self.waves), dtype=np.intp))

    @cached_property
    def _factors(self) -> tuple[Array, Array]:
        used, factors = np.unique(self.terms[:, 1:], return_inverse=True)
        return used, factors.reshape(len(self.terms), -1)

    def covariate_part(self, rows: Array) -> Array:
        """Each term's function of the covariates."""
        if self.variables is None or self.shapes is None:
            return np.ones((len(self.terms), len(rows)))
        z = self.variables(rows)
        used, factors = self._factors
        part = products(self.shapes(z, used), factors)
        return np.vstack([part, _waves(self.waves, z)]) if len(self.waves) else part


def _waves(waves: Array, z: Array) -> Array:
    return np.cos((waves[:, 1:] @ z + waves[:, :1]).astype(np.float32))


def choose(sample: Sample, adjust: str) -> Model:
    """The model for "none", "linear", "kernel" or "auto"."""
    study, flexible = sample.study, adjust in ("auto", "kernel")
    rows = sample.subsample(max(Q["rows"], len(study) // 50))
    exposure: Exposure
    if study.design.is_dose:
        doses = study.treatment[sample.subsample(len(study))]
        ends = np.sort(doses)[np.linspace(0, len(doses) - 1, min(len(doses), 20_000)).astype(int)]
        exposure = DoseBasis(ends, zero_mass=study.design.zero_mass, bend=flexible)
    else:
        exposure = ArmBasis(study.treatment[rows], len(study.design.arms))
    if flexible:
        return _Builder(sample, rows, exposure).build(adjust)
    terms = [term(row) for row in exposure.free]
    if adjust == "none":
        return Model(exposure, np.array(terms), np.zeros(len(terms)))

    variables = Variables(study, sample.subsample(len(study)), every_level=True)
    lines = range(1, variables.count + 1)
    free = len(terms)
    terms += [term(row, line) for row in exposure.free for line in lines]
    # Where an arm cannot identify a slope, these tiny penalties lend it that of the others.
    penalty = np.where(np.array(terms)[:, 0] == 0, 1e-11, 1e-9) * len(study)
    penalty[:free] = 0
    shapes = Shapes.on(np.zeros((variables.count, 1)), *np.empty((3, 0)))[0]
    shapes = replace(shapes, scale=np.ones(len(shapes.scale)))
    return Model(
        exposure, np.array(terms), penalty, variables, shapes,
        groups=variables.groups, group_penalty=1e-6,
    )  # fmt: skip


class _Builder:
    """Grows a penalised model block by block, on a subsample."""

    def __init__(self, sample: Sample, rows: Array, exposure: Exposure) -> None:
        self.exposure = exposure
        self.seed = sample.study.design.random_state
        self.variables = Variables(sample.study, rows)
        self.z = self.variables(rows)
        self.psi = exposure(sample.study.treatment[rows])
        self.y = sample.scaled[0][rows]
        self.groups = None if self.variables.groups is None else self.variables.groups[rows]
        self.intercepts = Intercepts(None, np.ones(len(rows)), 0.0)

    def build(self, adjust: str) -> Model:
        exposure, z, count = self.exposure, self.z, len(self.y)
        self.terms = [term(row) for row in exposure.free + exposure.curved]
        self.terms += [term(0, line + 1) for line in range(len(z))]
        sizes = [len(exposure.free), len(exposure.curved), len(z)]
        self.block = np.repeat([ridge.FREE, CURVE, LINES], sizes)
        self.design = np.vstack([self.psi[exposure.free + exposure.curved], z])
        start = np.repeat([0.0, 1.0, len(z)], sizes)
        fit = self._tune(start, 3)
        residual = self.y - fit.coefficients @ self.design
        if self.groups is not None:
            self.intercepts = Intercepts.estimate(self.groups, residual)
            self.design, self.y = (
                self.intercepts.within(self.design),
                self.intercepts.within(self.y),
            )
            fit = self._tune(fit.penalty, 2)
            residual = self.y - fit.coefficients @ self.design

        ranked = self._rank(fit, residual)[: Q["bent"]]
        shapes, values = Shapes.on(z, *candidate_shapes(z, ranked))
        # The first shape of each ranked variable is its line with the outliers pulled in.
        first = 1 + len(z)
        tamed = first + np.flatnonzero(np.diff(shapes.variable[first:], prepend=-1))
        many = np.diff(tamed, append=len(values)) > 1
        blocks: dict[int, list[Term]] = {}
        if adjust == "auto" and len(z) and Q["search"]:
            blocks[FOUND] = search(
                shapes, values, self.psi, exposure.modifiers, self.design, fit.penalty, self.y,
                tamed[: Q["lines"]], self.intercepts.within,
            )  # fmt: skip
        few = tamed[: min(Q["mod"], max(60 // len(exposure.modifiers), 5))].tolist()
        blocks[SLOPES] = [term(row, line) for row in exposure.modifiers for line in few]
        blocks[SQUARES] = [term(0, line, line) for line in tamed[many][: Q["sq"]].tolist()]
        pairs = combinations_with_replacement(tamed[: Q["pairs"]].tolist(), 2)
        blocks[PAIRS] = [term(0, a, b) for a, b in pairs if a != b]
        waves = np.empty((0, 1 + len(z)))
        if adjust == "kernel":
            blocks[RAMPS] = [term(0, s) for s in range(first, len(values)) if s not in tamed][::4]
        if (adjust == "kernel" or Q["waves"]) and len(z):
            rng = np.random.default_rng(self.seed)
            waves = rng.standard_normal((min(count // 2, Q["waves"] or 150), 1 + len(z))) / np.sqrt(
                len(z)
            )
            waves[:, 0] = rng.uniform(0, 2 * np.pi, len(waves))

        added = [t for terms in blocks.values() for t in terms]
        table = np.array(added, dtype=np.intp).reshape(-1, 4)
        extra = products(values, table[:, 1:]) * self.psi[table[:, 0]]
        extra = self.intercepts.within(np.vstack([extra, _waves(waves, z)]))
        sizes = [*map(len, blocks.values()), len(waves)]
        block = np.repeat([*blocks, WAVES], sizes)
        self.terms += added
        self.block, self.design = np.append(self.block, block), np.vstack([self.design, extra])
        start = np.where(block == FOUND, 1.0, count / 2)
        penalty = self._tune(np.append(fit.penalty, start), ridge.ROUNDS).penalty
        # Smoothing a curve less than is best for prediction keeps its intervals honest.
        penalty = np.where(self.block == CURVE, Q["smooth"] * penalty, penalty)
        return Model(
            exposure, np.array(self.terms), penalty, self.variables, shapes, waves,
            self.variables.groups, self.intercepts.penalty, tuned=True, found=len(blocks.get(FOUND, [])),
        )  # fmt: skip

    def _tune(self, start: Array, rounds: int) -> ridge.Ridge:
        design, y = self.design, self.y
        return ridge.tune(design @ design.T, design @ y, y @ y, len(y), self.block, start, rounds)

    def _rank(self, fit: ridge.Ridge, residual: Array) -> Array:
        """Order the variables by the signs that they matter: a slope, a bend or a varying effect."""
        lines = self.block == LINES
        bent = np.minimum(np.abs(self.z), 3)
        bent -= bent.mean(axis=1, keepdims=True)
        score = fit.coefficients[lines] ** 2 / fit.inverse.diagonal()[lines]
        score += (bent @ residual) ** 2 / (np.einsum("ij,ij->i", bent, bent) + 1e-6)
        score += (self.z @ (residual * self.psi[self.exposure.modifiers[0]])) ** 2 / len(residual)
        return np.argsort(-score.astype(np.float32), kind="stable")
