"""A problem whose rows are in partitions. Only samples of them come to this process.

Its own rows are a fixed sample, whose weights stand for the table. They tell before each pass at
what rate to sample the table's own rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.sparse import vstack

from .._core.partitions import Partitions
from .._core.sampling import DRAW, SOLVER, rate_for, uniform
from .._core.types import Floats, Hashes, Indices, Numbers, Values
from .active_set import ActiveSet
from .passes import (
    Pass,
    Totals,
    closeness,
    loss_of,
    losses_between,
    reach_after,
    sweep,
    usual_change,
)
from .problem import Block, Problem, Quotas, Rule

_PILOT_HITS = 200  # rows of a pilot that would be picked: enough to know their rate to 7%
_MOST_CELLS, _OTHER_CELLS = 100_000_000, 40  # in a sample's features, and beside them in each row


@dataclass(frozen=True)
class KeyedProblem(Problem):
    """Rows whose random numbers come from their keys, and not from their places."""

    keys: Hashes = field(kw_only=True)

    @cached_property
    def draws(self) -> Floats:
        return uniform(self.keys, DRAW + self.seed).astype(np.float32)

    @cached_property
    def sampling_keys(self) -> Floats:
        return uniform(self.keys, SOLVER)

    @property
    def sides(self) -> Floats:
        """Those of the quotas. With none, all the rows are on one side."""
        return np.broadcast_to(
            1.0 if self.quotas is None else np.asarray(self.quotas.sides), len(self)
        )

    @property
    def is_small(self) -> bool:
        return False

    @property
    def _fits(self) -> bool:
        return False


@dataclass(frozen=True)
class PartitionedProblem(KeyedProblem):
    parts: Partitions[KeyedProblem] = field(kw_only=True)
    stands_for: Floats = field(kw_only=True)  # is a factor of `weights`

    @cached_property
    def table_rows(self) -> int:
        return round(self.stands_for.sum(dtype=float))

    @cached_property
    def typical_weight(self) -> float:
        weights = self.weights.astype(float)
        return float(weights @ (weights / self.stands_for) / weights.sum())

    def capacity(self, penalty: float = 0.0) -> int:
        """That of the sample's rows grows with the root of their number."""
        own = super().capacity(penalty)
        return min(int(own * (self.table_rows / len(self)) ** 0.5), max(self.most_rows // 4, own))

    @property
    def most_rows(self) -> int:
        """That may come to this process at once."""
        return _MOST_CELLS // (len(self.moments.centre) - self.moments.disjoint + _OTHER_CELLS)

    @cached_property
    def pilot(self) -> tuple[KeyedProblem, Floats]:
        """Enough of the sample to set the rate of a further one, and what each row stands for."""
        hits = self.capacity() * len(self) // self.table_rows
        step = max(min(hits // _PILOT_HITS, len(self) // 2_000), 1)
        rows = np.arange(0, len(self), step)
        picked = Picked.of(self, rows, np.zeros(len(self)))
        picked = picked._replace(weights=picked.weights / self.stands_for[rows])
        return picked.problem(self), self.stands_for[rows] * step


@dataclass(frozen=True)
class _Held:
    """`Features` that are in memory."""

    rows: Block

    def block(self, rows: Indices) -> Block:
        return self.rows.take(rows)

    def sweep(self, b: Floats, level: Numbers, rule: Rule | None) -> tuple[Floats, Floats]:
        margins = level - self.rows.dot(b)
        return margins, self.rows.total(rule(margins, slice(None))) if rule else np.empty(0)


class _HeldProblem(KeyedProblem):
    @property
    def is_small(self) -> bool:
        return True

    @cached_property
    def whole(self) -> Block:
        return cast(_Held, self.features).rows


class Picked(NamedTuple):
    """Some rows of a partition, or of all."""

    block: Block
    keys: Hashes
    places: Indices  # in their partitions
    weights: Floats
    leverage: Floats
    rewards: Floats
    margins: Floats
    sides: Floats

    @classmethod
    def of(cls, part: KeyedProblem, rows: Indices, margins: Floats) -> Picked:
        rewards = part.reward(rows) + np.zeros(len(rows))
        own = part.weights[rows].astype(float), part.leverage[rows], rewards, margins[rows]
        return cls(part.block(rows), part.keys[rows], rows, *own, part.sides[rows])

    @classmethod
    def joined(cls, each: Sequence[Picked]) -> tuple[Picked, Sequence[Indices]]:
        """In the order of their keys, and where each partition's rows went."""
        if len(each) == 1:
            return each[0], [np.arange(len(each[0].keys))]
        blocks, *others = zip(*each, strict=True)
        order = np.argsort(np.concatenate(others[0]))
        went = np.split(np.argsort(order), np.cumsum(list(map(len, blocks)))[:-1])
        dense = np.empty((len(order), blocks[0].dense.shape[1]), dtype=np.float32)
        for block, places in zip(blocks, went, strict=True):
            dense[places] = block.dense
        sparse = None
        if blocks[0].sparse is not None:
            sparse = vstack([block.sparse for block in blocks], format="csr")[order]
        arrays: list[Values] = [np.concatenate(arrays)[order] for arrays in others]
        return cls(Block(dense, sparse), *arrays), went

    def problem(self, like: Problem) -> KeyedProblem:
        """On these rows alone."""
        quotas = like.quotas and Quotas(np.zeros(len(self.sides), dtype=np.intp), None, self.sides)
        return _HeldProblem(
            _Held(self.block), like.moments, self.weights, self.leverage, like.seed, like.solver,
            quotas=quotas, rewards=self.rewards, is_weighting=like.is_weighting, keys=self.keys,
        )  # fmt: skip

    def active(self, like: Problem) -> ActiveSet:
        return ActiveSet.of(self.problem(like), None, self.weights, self.leverage)


class Visit(NamedTuple):
    """What a pass makes of a partition."""

    stays: tuple[Values, ...]  # arrays with an entry for each row
    totals: Totals
    picked: Picked
    more: Floats  # further sums


def visit_all(
    parts: Partitions[KeyedProblem], visit: Callable[..., Visit], *others: Any
) -> tuple[Partitions[tuple[Values, ...]], Totals, list[Picked], Floats]:
    visits = parts.map(visit, *others).persist()
    totals, picked, more = zip(*visits.map(lambda found: found[1:]), strict=True)
    stays = visits.map(attrgetter("stays")).persist()
    return stays, reduce(Totals.plus, totals), list(picked), np.sum(more, axis=0)


def reaches(
    problem: PartitionedProblem, pilot: Floats, everyone: Partitions[Floats] | None
) -> tuple[Floats, Partitions[Floats] | list[None]]:
    """The reach of the pilot's rows and of all. None stands for their leverage."""
    if everyone is None:
        return problem.pilot[0].leverage, [None] * len(problem.parts)
    return pilot, everyone


def _sampled(part: KeyedProblem, importance: Floats, reach: Floats, margins: Floats) -> Picked:
    chance = np.minimum(importance * reach, 1)
    picked = Picked.of(part, rows := np.flatnonzero(part.sampling_keys < chance), margins)
    return picked._replace(weights=picked.weights / chance[rows], leverage=reach[rows])


class PartitionPasses:
    """The same as `Passes`. Each one sums the rows and samples them at once."""

    def __init__(
        self, problem: PartitionedProblem, reach: Floats, all_reach: Partitions[Floats] | None
    ) -> None:
        self.problem, self.rows = problem, problem.table_rows
        self.reach, self.all_reach = reach, all_reach
        self._last: tuple[Floats, Partitions[Floats]] | None = None  # the margins, likewise

    def first_sample(self, size: int) -> ActiveSet:
        problem, (pilot, stands_for) = self.problem, self.problem.pilot
        rate = rate_for(pilot.weights * pilot.leverage, stands_for, size)

        def visit(part: KeyedProblem) -> Picked:
            return _sampled(part, part.weights * rate, part.leverage, np.zeros(len(part)))

        return Picked.joined(list(problem.parts.map(visit)))[0].active(problem)

    def run(self, b: Floats, width: float, size: int) -> Pass:
        problem, (pilot, stands_for) = self.problem, self.problem.pilot
        self.reach, all_reach = reaches(problem, self.reach, self.all_reach)
        own, usual, lasts = pilot.sweep(b)[0], 0.0, []
        if self._last is not None:
            usual, lasts = usual_change(pilot.leverage, own - self._last[0]), [self._last[1]]
            self.reach = reach_after(self.reach, pilot.leverage, own - self._last[0], usual)
        rate = rate_for(closeness(pilot, own, width) * self.reach, stands_for, size)

        def visit(part: KeyedProblem, reach: Floats | None, last: Floats | None = None) -> Visit:
            reach = part.leverage if reach is None else reach
            (margins, totals), hinge = sweep(part, b, width), np.inf
            if last is not None:
                reach = reach_after(reach, part.leverage, margins - last, usual)
                hinge = loss_of(part, last, width)
            picked = _sampled(part, closeness(part, margins, width) * rate, reach, margins)
            return Visit((margins, reach), totals, picked, np.array([hinge]))

        stays, totals, picked, (hinge,) = visit_all(problem.parts, visit, all_reach, *lasts)
        margins, self.all_reach = stays.map(itemgetter(0)), stays.map(itemgetter(1))

        def hinges() -> Floats:
            losses = problem.parts.map(partial(losses_between, width=width), *lasts, margins)
            return losses.reduce(np.add)

        def accept() -> tuple[ActiveSet, Floats]:
            self._last, rows = (own, margins), Picked.joined(picked)[0]
            return rows.active(problem), rows.margins

        return Pass(totals, hinge, hinges, accept)
