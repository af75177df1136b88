"""The problem to solve, and the only two ways in which the solver touches its rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol, Self

import numpy as np
from scipy.sparse import csr_array

from .._core.partitions import LocalPartitions, equal_parts
from .._core.types import Floats, Indices, Mask, Numbers, Rows

Sums = tuple[Floats, float]  # of the kept rows: their features, and their weight
Rule = Callable[[Floats, slice], Floats]

FULL_WIDTH = 2.0  # of a band as wide as the margin itself, in which `b = 0` gives shares of one
NEARLY = 0.999  # of a size at which quotas hold a subset, and which no solve hits exactly
_MOST_CELLS = 12_000_000  # of features that are held whole: 48 MB
_MOST_LOOSE = 500  # sparse columns that overlap and are still multiplied out, as dense ones are
_MANY_LINKS = 10_000_000  # products of a disjoint column with a dense one
# A wide problem's hard margin: a narrower band is slow to reach, and rounding undoes its gain.
_WIDE_BAND = 0.03
_NARROWEST = 0.003  # of any band that is drawn from, for the same reason
_TINY = 30  # rows to a stratum, up to which a sample that reaches each would hold most of them
_FEW_SAMPLES = 3  # a problem with no more rows than these have is quicker solved whole
_MOST_RELIEF = 2.5  # how many times smaller a high penalty lets a sample be


@dataclass(frozen=True)
class Block:
    """The features of some rows, in memory: dense columns, then any sparse ones."""

    dense: Floats
    sparse: csr_array | None = None

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def sparse_width(self) -> int:
        return 0 if self.sparse is None else int(self.sparse.shape[1])

    @cached_property
    def _squared(self) -> csr_array | None:
        return None if self.sparse is None else self.sparse.power(2)

    def sparse_squares(self, mass: Floats) -> Floats:
        """The weighted sum of squares of each sparse column."""
        return np.empty(0) if self._squared is None else mass @ self._squared

    def is_wide(self, moments: MomentConditions) -> bool:
        """Whether too many sparse columns overlap for a matrix of their products."""
        return self.sparse_width - moments.disjoint > _MOST_LOOSE

    def take(self, rows: Indices) -> Block:
        sparse = None if self.sparse is None else self.sparse[rows]
        return Block(self.dense.take(rows, axis=0), sparse)

    @cached_property
    def _parts(self) -> LocalPartitions[slice]:
        return equal_parts(*self.dense.shape)

    def dot(self, b: Floats) -> Floats:
        width = self.dense.shape[1]
        own = b[:width].astype(self.dense.dtype)
        product = self._parts.per_row(lambda run: np.dot(self.dense[run], own)).astype(float)
        return product if self.sparse is None else product + self.sparse @ b[width:]

    def total(self, mass: Floats) -> Floats:
        own = mass.astype(self.dense.dtype)
        (total,) = self._parts.sum(lambda run: [np.dot(own[run], self.dense[run])])
        return total if self.sparse is None else np.concatenate([total, mass @ self.sparse])

    def columns(self, wanted: Indices) -> Floats:
        """Some columns (ascending), as a dense float64 matrix."""
        width = self.dense.shape[1]
        dense = self.dense.take(wanted[wanted < width], axis=1).astype(float)
        if self.sparse is None:
            return dense
        return np.hstack([dense, self.sparse[:, wanted[wanted >= width] - width].toarray()])

    def gram(self, weight: Floats | Mask, centre: Floats) -> Floats:
        """Inner products between rows, over the centred columns with these weights."""
        width = self.dense.shape[1]
        dense = (self.dense - centre[:width]) * np.sqrt(weight[:width], dtype=float)
        gram = dense @ dense.T
        if self.sparse is not None:
            weighted, middle = self.sparse * weight[width:], centre[width:]
            lean = weighted @ middle - middle**2 @ weight[width:] / 2
            gram += (weighted @ self.sparse.T).toarray() - lean[:, None] - lean
        return gram

    def squares(self, moments: MomentConditions) -> Floats:
        """Each row's squared length, over the centred and penalised columns."""
        centre = moments.centre * moments.penalised
        plain = Block(self.dense**2, self._squared).dot(moments.penalised.astype(float))
        return plain - 2 * self.dot(centre) + centre @ centre


class Features(Protocol):
    """Rows of features that may be too many to hold at once."""

    def block(self, rows: Indices) -> Block: ...

    def sweep(self, b: Floats, level: Floats | float, rule: Rule | None) -> tuple[Floats, Floats]:
        """In one pass: `level - Z b`, and the sum of the rows, weighted by `rule` of that."""
        ...


@dataclass(frozen=True)
class MomentConditions:
    """What is asked of each feature's mean."""

    centre: Floats
    radius: Floats
    penalised: Mask
    # Features that a solve on some rows may leave unbalanced, since the others may be at fault.
    elastic: Mask
    disjoint: int = 0  # the last features are sparse, and no row has two of them
    offset: Numbers = 0.0  # is added to the kept rows' sums, so that a total can be asked for

    @property
    def is_equality(self) -> Mask:
        return ~self.penalised & (self.radius == 0)

    def among(self, columns: Indices, disjoint: int) -> MomentConditions:
        """Those of some features, of which the last are `disjoint`."""
        names = "centre", "radius", "penalised", "elastic", "offset"
        each = {n: np.broadcast_to(getattr(self, n), len(self.centre))[columns] for n in names}
        return MomentConditions(**each, disjoint=disjoint)

    def level(self, b: Floats) -> float:
        return float(self.centre @ b + self.radius @ np.abs(b))

    def ridge(self, b: Floats) -> float:
        return float(b**2 @ self.penalised)

    def loss(self, b: Floats, penalty: float) -> float:
        """The part of the dual objective that no row enters."""
        return penalty * self.ridge(b) / 2 - float(np.sum(self.offset * b))

    def excess(self, total: Floats, kept: float) -> Floats:
        """How far each constrained feature's sum is past its limit."""
        past = np.abs(total - kept * self.centre) - kept * self.radius
        return np.where(self.penalised, 0.0, np.maximum(past, 0.0))

    def cost(self, total: Floats, kept: float, penalty: float) -> float:
        """What the imbalance of the selection with these sums takes from its reward."""
        return self.ridge(total - kept * self.centre) / (2 * penalty)


@dataclass(frozen=True)
class Quotas:
    """Cells whose kept weight must be as near as whole rows allow to what the goal asks."""

    cells: Indices
    shares: Floats | None = None  # of the kept weight, for each cell
    sides: Floats | None = None  # +1 or -1: instead of shares, a cell's two sides must be equal
    # The cells that keep every row. Any other that has a share keeps at least one.
    full: Mask | None = None
    wanted: Floats | None = None  # the shares that the cells would have, but for those two rules
    # A number for each cell, whose mean in the kept rows the rounding brings as near 0 as it can.
    lean: Floats | None = None
    counts: Floats | None = None  # what each row counts for in a quota, if not its weight
    size: float | None = None  # the sum of the quotas, where that is fixed


@dataclass(frozen=True)
class Problem:
    features: Features
    moments: MomentConditions
    weights: Floats  # zero bars a row
    leverage: Floats  # roughly, the length of each row's features
    seed: int
    solver: str  # the name of one in qpsolvers
    # The penalty times the width of the band in which rows are partly kept, for rows of weight
    # one; 0 for a hard margin.
    smoothing: float = 0.0
    quotas: Quotas | None = None
    # Features that depend on the rows kept: given a sample of those, their weights and the
    # penalty (None after a rough start), this returns the updated problem, or None once settled.
    refit: Callable[[Indices, Floats, float | None], Self | None] | None = field(
        default=None, repr=False
    )
    rewards: Floats | None = None  # what keeping each row is worth; None stands for 1
    # The kept weight that the automatic penalty must reach, and that it should if it comes near.
    sizes: tuple[float, float] = (0.0, 0.0)
    is_weighting: bool = False  # whether the shares are weights, which have no cap
    tiny_strata: csr_array | None = None  # the last features, where they are sampled whole
    # Features that are held whole, by their identity, so that a copy of the problem shares them.
    held: dict[int, tuple[Features, Block]] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return len(self.weights)

    @cached_property
    def draws(self) -> Floats:
        """A uniform number for each row, for the draw and for ties. The seed's only use."""
        return np.random.default_rng([1, self.seed]).random(len(self), dtype=np.float32)

    @cached_property
    def sampling_keys(self) -> Floats:
        """Another uniform number for each row, from which the solver takes its samples."""
        return np.random.default_rng(0).random(len(self), dtype=np.float32)

    @cached_property
    def typical_weight(self) -> float:
        """The kept weight that counts as one row in an estimate's variance."""
        squares = np.einsum("i,i", self.weights, self.weights, dtype=float)
        return float(squares / self.weights.sum(dtype=float))

    def reward(self, rows: Rows = slice(None)) -> Numbers:
        return 1.0 if self.rewards is None else self.rewards[rows]

    def earned(self, mass: Floats, rows: Rows = slice(None)) -> float:
        """The total reward of keeping this much of each row."""
        return float((mass if self.rewards is None else mass * self.rewards[rows]).sum(dtype=float))

    @property
    def has_fixed_size(self) -> bool:
        return bool(np.any(self.moments.offset))

    @property
    def cap(self) -> float:
        return np.inf if self.is_weighting else 1.0

    def width(self, penalty: float) -> float:
        """The width of the band. A wider one than 1/2 would thin rows that need no thinning."""
        if self.is_weighting:
            return FULL_WIDTH  # it only sets the weights' scale
        if not self.smoothing:
            return _WIDE_BAND * self.is_wide
        return min(max(self.smoothing * self.typical_weight / penalty, _NARROWEST), 0.5)

    def with_strata(self, strata: csr_array) -> Self:
        """Given its last columns: sampled by whole strata, if those are tiny."""
        by_strata = replace(self, tiny_strata=strata)
        is_tiny = _FEW_SAMPLES * by_strata.capacity() < len(self) <= _TINY * self.moments.disjoint
        return by_strata if is_tiny and not self.is_wide else self

    def with_shift(self, shift: float) -> Self:
        """With so much added to every row's reward."""
        return replace(self, rewards=self.reward() + np.full(len(self), shift)) if shift else self

    def with_rewards(self, rewards: Floats) -> Self:
        """The hard-margin problem on the same rows, with other rewards."""
        return replace(self, rewards=rewards, smoothing=0.0)

    @cached_property
    def _first_row(self) -> Block:
        return self.features.block(np.arange(1))

    @property
    def is_wide(self) -> bool:
        may_be = len(self.moments.centre) - self.moments.disjoint > _MOST_LOOSE
        return may_be and self._first_row.is_wide(self.moments)

    @property
    def is_slow(self) -> bool:
        """Whether each solve takes long."""
        disjoint = self.moments.disjoint
        return not self.is_small or disjoint * (len(self.moments.centre) - disjoint) > _MANY_LINKS

    def capacity(self, penalty: float = 0.0) -> int:
        """How many rows to work on at once. A high penalty forgives more of a sample's error."""
        sparse = self._first_row.sparse_width if self.is_wide else self.moments.disjoint
        dense = len(self.moments.centre) - sparse
        # With few features, more rows cost less than the extra pass that they save.
        rows = max(16 * dense, 2 * np.sqrt(len(self) * dense), min(len(self) / 40, 1e6 / dense))
        relief = min(max(penalty, 1.0) ** 0.5, _MOST_RELIEF)
        return int(max(2_000, rows / relief) + 20 * sparse * (self.tiny_strata is None))

    @property
    def is_small(self) -> bool:
        return len(self) <= 2 * self.capacity()

    @property
    def _fits(self) -> bool:
        """Whether to keep all the features in memory, rather than make them anew in each pass."""
        return self.is_small or len(self) * len(self.moments.centre) <= _MOST_CELLS

    @property
    def whole(self) -> Block:
        if (key := id(self.features)) not in self.held:
            self.held[key] = self.features, self.features.block(np.arange(len(self)))
        return self.held[key][1]

    def release(self) -> None:
        self.held.clear()

    def block(self, rows: Indices) -> Block:
        return self.whole.take(rows) if self._fits else self.features.block(rows)

    def total(self, mass: Floats) -> Floats:
        """The sum of the rows with these weights, and the offset."""
        return self.sweep(np.zeros(len(self.moments.centre)), lambda _, rows: mass[rows])[1]

    def sweep(self, b: Floats, rule: Rule | None = None) -> tuple[Floats, Floats]:
        """Every row's margin, and the sum of the rows weighted by `rule` of their margins."""
        level = self.reward() + self.moments.level(b)
        if self._fits:
            margins = level - self.whole.dot(b)
            total = self.whole.total(rule(margins, slice(None))) if rule else np.empty(0)
        else:
            margins, total = self.features.sweep(b, level, rule)
        return margins, total + self.moments.offset if rule else total
