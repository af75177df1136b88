"""The straight line nearest to a dose's curve, over the kept rows' doses.

slope = sum(pull * curve(dose)),    pull = weight * (dose - mean) / sum(weight * (dose - mean)^2)
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from .._core.partitions import partition
from .._core.types import Floats
from .exposure import DoseBasis
from .fit import Fit
from .missing import Combination
from .predictor import Terms
from .sample import Sample


@dataclass(frozen=True, eq=False)
class DoseLine:
    mean: float  # of the doses
    squares: float  # their weighted sum, about the mean
    contrast: Floats  # of the treatment's functions, whose mean is the slope
    step: Combination  # the same, for the treatment's regressors
    bend: Floats  # the slopes on those functions of the curve less the line

    @classmethod
    def of(cls, fit: Fit) -> DoseLine:
        if cls not in fit.known:
            fit.known[cls] = cls._found(fit)
        return fit.known[cls]

    @classmethod
    def _found(cls, fit: Fit) -> DoseLine:
        basis = fit.model.exposure
        assert isinstance(basis, DoseBasis)
        count = len(basis.table)
        (sums,) = fit.sample.partitions.sum(partial(_sums, basis))
        means = sums[0] / sums[0, 0]
        products = sums[1] - sums[1, 0] * means  # about the means, with the standardised dose
        slopes = products / products[1] / basis.scale
        slopes[0] = 0
        bend = fit.means(np.eye(count))
        bend[1] -= bend @ slopes[:count] * basis.scale
        bend[0] = -bend[1:] @ means[1:count]
        regressors = np.outer(slopes[count:], [1, 0])
        step = Combination(np.zeros(2, dtype=np.intp), regressors, np.array([[1.0], [-1.0]]))
        mean, squares = basis.centre + basis.scale * means[1], products[1] * basis.scale**2
        return cls(mean, squares, slopes[:count, None], step, bend)

    def departures(self, terms: Terms) -> Floats:
        """How far each row's dose moves the slope, where the curve is off the line."""
        study = terms.sample.study
        weights = 1.0 if study.weights is None else study.weights[terms.rows]
        pull = weights * (study.treatment[terms.rows] - self.mean) / self.squares
        return pull * (self.bend @ terms.psi)


def _sums(basis: DoseBasis, part: Sample) -> list[Floats]:
    """Of the treatment's functions and regressors: weighted, and also times the dose."""
    dose, weights, kind = part.study.treatment, part.study.mass, part.study.design.kind

    def sums(run: slice) -> list[Floats]:
        values = np.vstack([basis(dose[run]), kind.regressors(dose[run])])
        return [(values[:2] * weights[run]) @ values.T]

    return partition(len(dose), 4 * len(basis.table)).sum(sums)
