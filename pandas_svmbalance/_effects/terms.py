"""The terms of an outcome model: products of simple shapes of one covariate each."""

from dataclasses import dataclass
from typing import Self, SupportsInt

import numpy as np

from .._core.types import Floats, Indices, Rows, Values

DEGREE = 3  # shapes in a product: few outcomes have rows enough to show more
_MOST_RUNS = 8  # of like terms that are multiplied apart, to spare those between them

# The treatment function's row, then the sorted shapes that multiply it. Shape 0 is the constant.
ModelTerm = tuple[int, int, int, int]


def term(exposure: int, *shapes: SupportsInt) -> ModelTerm:
    a, b, c = sorted([0] * DEGREE + list(map(int, shapes)))[-DEGREE:]
    return exposure, a, b, c


@dataclass(frozen=True)
class Shapes:
    """Standardised functions `clip(variable, low, high)`: lines, hinges, ramps and steps.

    Shape 0 is the constant, and shape `j + 1` is variable `j` itself.
    """

    variable: Indices
    low: Floats
    high: Floats
    centre: Floats
    scale: Floats

    @classmethod
    def lines(cls, count: int) -> Self:
        low, high = np.full(count + 1, -np.inf), np.full(count + 1, np.inf)
        return cls(np.arange(-1, count).clip(0), low, high, np.zeros(count + 1), np.ones(count + 1))

    @classmethod
    def on(cls, z: Floats, variable: Values, low: Floats, high: Floats) -> tuple[Self, Floats]:
        """Follow the constant and lines with these shapes; give their values on a standard `z`."""
        lines = cls.lines(len(z))
        variable = np.append(lines.variable, variable).astype(np.intp)
        low, high = np.append(lines.low, low), np.append(lines.high, high)
        centre, scale = np.zeros(len(low)), np.ones(len(low))
        values = np.empty((len(low), z.shape[1]), dtype=np.float32)
        for start in range(0, len(low), 32):
            part = slice(start, start + 32)
            raw = cls(variable, low, high, centre, scale)(z, part)
            centre[part] = raw.mean(axis=1)
            raw -= centre[part, None]
            scale[part] = np.sqrt(np.einsum("ij,ij->i", raw, raw) / z.shape[1]) + 1e-300
            np.multiply(raw, 1 / scale[part, None], out=values[part], casting="same_kind")
        values[0] = 1
        return cls(variable, low, high, centre, scale), values

    def __call__(self, z: Floats, which: Rows) -> Floats:
        """`which` must be ascending."""
        shapes = np.arange(len(self.low))[which]
        variable = self.variable[shapes]
        out = z.take(variable, axis=0) if len(z) else np.empty((len(shapes), z.shape[1]))
        out[shapes == 0] = 1
        rest, shapes = out[np.count_nonzero(shapes <= len(z)) :], shapes[shapes > len(z), None]
        np.clip(rest, self.low[shapes], self.high[shapes], out=rest)
        rest -= self.centre[shapes]
        rest *= 1 / self.scale[shapes]
        return out


def scaled_rows(out: Floats, values: Floats, factors: Indices) -> Floats:
    """Multiply each row of `out`, in place, by the row of `values` that it names; row 0 is ones."""
    ends = np.flatnonzero(np.diff(factors > 0, prepend=False, append=False)).tolist()
    if len(ends) > 2 * _MOST_RUNS:
        ends = [ends[0], ends[-1]]
    for run in map(slice, ends[::2], ends[1::2], strict=True):
        out[run] *= values.take(factors[run], axis=0)
    return out


def products(values: Floats, factors: Indices) -> Floats:
    """Multiply the rows of `values` that each row of `factors` names; row 0 must be ones."""
    out = values.take(factors[:, -1], axis=0)
    for column in factors.T[:-1]:
        scaled_rows(out, values, column)
    return out


def term_values(terms: list[ModelTerm], values: Floats, exposure: Floats) -> Floats:
    """Terms, from the values of the shapes and of the treatment's functions."""
    table = np.array(terms, dtype=np.intp).reshape(-1, DEGREE + 1)
    return scaled_rows(products(values, table[:, 1:]), exposure, table[:, 0])
