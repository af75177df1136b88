"""An allowance for the bias of terms that were too weak for the search to find.

Their variance is `model.missed` of the noise. How far they confound the estimate is guessed from
the terms that the model does have. It is a rule of thumb, with constants set on simulations.
"""

import numpy as np

from .._ridge import Problem, Ridge
from .._study import Array
from .model import Model

_ALIKE = 0.2  # how much the missed terms confound, next to those that were found
_SMOOTH = 20  # a smooth outcome needs no more terms than this
_ROUGH = 0.45  # what each further term adds, next to chance


def missed_bias(model: Model, problem: Problem, fit: Ridge, wanted: Array, chance: Array) -> Array:
    """The squared bias to expect of each estimate `wanted @ fit.coefficients`.

    `chance` is each estimate's variance for noise of variance one, which is also the squared
    imbalance that an experiment would leave in a standardised term.
    """
    if not model.missed:
        return np.zeros(len(wanted))
    count, gram, left = model.straight, problem.gram, model.missed * fit.variance
    lines = problem.among(slice(count)).solve(model.penalty[:count])

    # How far the other terms moved the estimate, for each unit of variance that they explained.
    moved = wanted @ fit.coefficients - wanted[:, :count] @ lines.coefficients
    shown = moved**2 / max(lines.variance - fit.variance, left) - chance

    # Those moves can cancel, so a rough outcome gets an allowance whenever its terms are less
    # balanced than they are in a matched experiment, at about half of chance.
    bends = count + np.flatnonzero(model.exposures[count:] == 0)
    cross = gram[:count, bends]
    slopes = lines.inverse @ cross
    variance = (gram.diagonal()[bends] - (cross * slopes).sum(axis=0)) / problem.rows
    gaps = wanted[:, bends] - wanted[:, :count] @ slopes
    imbalance = (gaps**2 / np.maximum(variance, 1e-6)).sum(axis=1) / max(len(bends), 1)
    rough = max(model.found - _SMOOTH, 0) * np.clip(2 * imbalance - chance, 0, chance)
    return left * np.maximum(_ALIKE * shown, _ROUGH * rough)
