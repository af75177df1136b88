"""How long each row was followed, and how its follow-up ended."""

from typing import NamedTuple

import numpy as np

from .types import Floats, Indices, Mask

CENSORED, EVENT, COMPETING = range(3)


class FollowUp(NamedTuple):
    time: Floats
    status: Indices  # one of the three above

    def take(self, rows: Indices | Mask) -> FollowUp:
        return FollowUp(self.time[rows], self.status[rows])

    def until(self, horizon: float) -> FollowUp:
        """With every row censored at the horizon."""
        status = np.where(self.time > horizon, CENSORED, self.status)
        return FollowUp(np.minimum(self.time, horizon), status)

    @property
    def reach(self) -> float:
        """The last time by which the risk is known: any at all, if no row is left at risk."""
        last = float(self.time.max())
        return last if (self.status[self.time == last] == CENSORED).any() else np.inf
