"""The rows that one solve works on."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._core.types import Floats, Indices, Numbers
from .hessian import Hessian
from .problem import Block, MomentConditions, Problem


@dataclass
class ActiveSet:
    """Rows in memory, and the sums of all others, whose shares are held fixed."""

    block: Block
    weights: Floats
    reach: Floats  # how far each row's margin tends to move with `b`
    moments: MomentConditions
    solver: str
    rewards: Floats
    cap: float  # on a row's share
    fixed_total: Numbers = 0.0
    fixed_kept: float = 0.0
    fixed_reward: float = 0.0  # what they earn, less what the smoothing charges them
    # Holding rows fixed can leave no way to meet a constraint. Each may then be broken, against a
    # proximal term of this weight that ties its multiplier to where it started.
    proximal_weight: Numbers = 0.0
    most_gain: float = np.inf  # more than this shows that the fixed rows are badly wrong
    damping: Hessian | None = None  # from an earlier solve on the same rows

    @classmethod
    def of(cls, problem: Problem, rows: Indices | None, weights: Floats, reach: Floats) -> Self:
        """Some of a problem's rows, or all, with these weights."""
        block, at = (problem.whole, slice(None)) if rows is None else (problem.block(rows), rows)
        rewards = problem.reward(at) + np.zeros_like(weights)
        moments, solver = problem.moments, problem.solver
        return cls(block, weights, reach[at], moments, solver, rewards, problem.cap, moments.offset)

    def fix_other_rows(self, share: Floats, total: Floats, kept: float, earned: float) -> None:
        """Take these sums over all rows, when its own rows have this `share`."""
        mass = self.weights * share
        self.fixed_total, self.fixed_kept = total - self.block.total(mass), kept - float(mass.sum())
        self.fixed_reward = earned - float((mass * self.rewards).sum())

    def margins(self, b: Floats) -> Floats:
        return self.rewards + self.moments.level(b) - self.block.dot(b)
