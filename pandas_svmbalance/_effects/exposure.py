"""The treatment as a few functions, on which an outcome model is built.

Calling a basis gives a row for each function. Row 0 is the constant. Its `table` has a column for
each group of rows to which a regressor is fitted apart: each arm, or all doses together.
"""

import numpy as np

from .._core.treatment import Arms
from .._core.types import Floats, Indices, Values
from .sample import Sample

MOST_KNOTS = 16  # the penalty, not their number, sets the smoothness
_MOST_DOSES = 20_000  # evenly spaced by rank, to place the knots


class ArmBasis:
    """A constant and each arm's standardised indicator."""

    def __init__(self, sizes: Indices) -> None:
        share, count = sizes / sizes.sum(), len(sizes)
        indicators = (np.eye(count) - share[:, None]) / np.sqrt(share * (1 - share))[:, None]
        self.table = np.vstack([np.ones(count), indicators])
        self.free = [0, *range(2, count + 1)]
        self.curved: list[int] = []
        # Two indicators are one function; more must all be offered, so that no arm is special.
        self.modifiers = [2] if count == 2 else list(range(1, count + 1))

    def __call__(self, arm: Values) -> Floats:
        return self.table.take(arm, axis=1)


class DoseBasis:
    """A constant, the dose, a jump at zero if many rows are there, and a natural cubic spline.

    The spline's functions are scaled so that a ridge penalty on them is a penalty on curvature,
    and rotated so that the smoothest comes first.
    """

    def __init__(self, dose: Floats, *, zero_mass: bool, bend: bool) -> None:
        self.centre, self.scale = dose.mean(), dose.std()
        exposed = dose[dose != 0] if zero_mass else dose
        self.jump = bend and len(exposed) < len(dose) and len(np.unique(exposed)) > 1
        self.free = [0, 1, 2] if self.jump else [0, 1]
        self.knots = _knots((exposed - self.centre) / self.scale) if bend else np.empty(0)

        raw, free = self._raw(dose), len(self.free)
        self.mix = np.eye(len(raw))
        if len(raw) > free:
            straight = np.linalg.lstsq(raw[:free].T, raw[free:].T, rcond=None)[0].T
            bent = raw[free:] - straight @ raw[:free]
            variance, rotation = np.linalg.eigh(bent @ bent.T / len(dose))
            self.mix[free:, :free] = -straight
            self.mix[free:] = rotation.T[::-1] @ self.mix[free:] / np.sqrt(variance[-1])
        self.table = np.eye(len(raw), 1)
        self.curved = list(range(free, len(raw)))
        self.modifiers = self.free[1:] + self.curved[:1]

    def _raw(self, dose: Floats) -> Floats:
        t = (dose - self.centre) / self.scale
        rows = [np.ones_like(t), t] + ([(dose == 0).astype(float)] if self.jump else [])
        for a, b, c in zip(self.knots, self.knots[1:], self.knots[2:], strict=False):
            # The function whose second derivative is a tent on (a, c), with its peak at b.
            rise, fall = np.clip(t, a, b) - a, np.clip(t, b, c) - b
            row = rise * rise * rise / (3 * (b - a)) + (b - a) * np.maximum(t - b, 0)
            row += fall * fall * (1 - fall / (3 * (c - b))) + (c - b) * np.maximum(t - c, 0)
            # Sparse doses may bend less in each unit, or a long tail would take all the freedom.
            rows.append(row / (c - a))
        return np.array(rows)

    def __call__(self, dose: Floats) -> Floats:
        return self.mix @ self._raw(dose)


def _knots(dose: Floats) -> Floats:
    """Doses spaced half by rank and half by size, so that a thin tail can bend too."""
    values, counts = np.unique(dose, return_counts=True)
    rank = (counts.cumsum() - counts / 2) / len(dose)
    size = np.clip(values, *np.interp([0.005, 0.995], rank, values))
    place = rank + (size - size[0]) / (size[-1] - size[0] or 1.0)
    wanted = np.linspace(place[0], place[-1], int(np.clip(len(dose) // 10, 3, MOST_KNOTS)))
    knots = values[np.rint(np.interp(wanted, place, np.arange(len(values)))).astype(int)]
    return knots[np.diff(knots, prepend=-np.inf) > 1e-6]


Exposure = ArmBasis | DoseBasis


def exposure_of(sample: Sample, *, bend: bool) -> Exposure:
    """The basis for the rows that have an outcome; a dose's is a line unless it may `bend`."""
    design, totals = sample.study.design, sample.totals
    if isinstance(design.kind, Arms):
        return ArmBasis(totals.seen)
    treatment = sample.study.treatment[sample.subsample()]
    ranks = np.linspace(0, len(treatment) - 1, min(len(treatment), _MOST_DOSES))
    doses = np.sort(treatment)[np.rint(ranks).astype(np.intp)]
    doses[[0, -1]] = totals.treatment.low, totals.treatment.high
    return DoseBasis(doses, zero_mass=design.zero_mass, bend=bend)
