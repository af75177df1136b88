"""How a covariate that has gaps went with the treatment, before matching.

A match balances the values that it sees, and the gaps as a level. If values were merely lost, the
rows with gaps still differ in them as all rows once did, given the other covariates. So on the rows
that have a value, each of a few shapes of the covariate is regressed on the treatment and the rest:

    shapes = slopes' regressors(treatment) + (a line in the other covariates)

The slopes are those at the other covariates' means in the target's rows that have the gap.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._core.design import Design
from .._core.ridge import inverse_root
from .._core.study import Study
from .._core.threads import parallel_map
from .._core.types import Floats, Indices
from .._features.encoding import Encoding
from .._features.terms import MISSING
from .statistics import Balance

_KNOTS = (-8.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 8.0)  # in standard deviations: two ends, and hinges
_FARTHEST = 1.5  # in standard deviations: how far from its rows a slope's change is followed
_MOST_BENT = 20  # covariates with gaps: past these, each has its line alone
_MOST_LEVELS = 40  # the commonest of a category
_MOST_ADJUSTERS = 60  # the least balanced terms: the others hardly change a slope
_MOST_WORK, _FEWEST_ROWS = 4e9, 5_000  # work is rows times terms squared, over all regressions


@dataclass(frozen=True)
class Selection:
    covariate: int
    terms: tuple[int, ...]  # in the balance table: a number's one, or a category's levels
    knots: tuple[float, ...]  # a number's; none for a category
    slopes: Floats  # a row for each of the treatment's regressors, and a column for each shape

    def shapes(self, study: Study, before: Balance) -> Floats:
        """A row for each shape, centred on the rows that have a value, and zero at a gap."""
        shapes = standardised(before, self.terms).standard(study)
        if self.knots:
            z = shapes[0].clip(self.knots[0], self.knots[-1])
            shapes = np.array([z, *(np.maximum(z, knot) for knot in self.knots[1:-1])])
        seen = ~study.columns[self.covariate].missing
        return (shapes - (shapes @ seen)[:, None] / max(seen.sum(), 1)) * seen


def standardised(before: Balance, terms: Sequence[int]) -> Encoding:
    at = list(terms)
    scale = np.sqrt(before.overall_variance[at])
    return Encoding(
        [before.terms[i] for i in at], before.overall_mean[at], np.where(scale > 0, scale, 1.0)
    )


def adjusters(design: Design, before: Balance) -> list[int]:
    """The terms that the regressions allow for."""
    size = np.abs(before.selection(design)).max(axis=1).astype(np.float32)
    ranked = np.argsort(-size, kind="stable").tolist()
    return [at for at in ranked if size[at] and before.terms[at].level != MISSING][:_MOST_ADJUSTERS]


def affordable_rows(terms: int, regressions: int) -> int:
    return max(int(_MOST_WORK / regressions / terms**2), _FEWEST_ROWS)


def selections(study: Study, before: Balance, order: Indices) -> tuple[Selection, ...]:
    """One for each covariate that has both gaps and values that vary. `order` is a random one."""
    owned: dict[int, list[int]] = {}
    for at, term in enumerate(before.terms):
        owned.setdefault(term.covariate, []).append(at)
    gapped = [
        (covariate, terms[:-1])
        for covariate, terms in owned.items()
        if covariate < len(study.covariates)
        and terms[1:]
        and before.terms[terms[-1]].level == MISSING
    ]
    if not gapped:
        return ()
    others = standardised(before, adjusters(study.design, before))
    rows = affordable_rows(len(others) + len(_KNOTS), len(gapped))
    part = study.take(order[:: len(order) // rows + 1])
    z, owners = (
        others.standard(part),
        np.array([term.covariate for term in others.terms], dtype=int),
    )
    gaps = np.array([part.columns[at].missing for at in owners], dtype=bool).reshape(z.shape)

    def selection(covariate: int, terms: list[int]) -> Selection:
        knots: tuple[float, ...] = _KNOTS if len(gapped) <= _MOST_BENT else (_KNOTS[0], _KNOTS[-1])
        if study.covariates[covariate].is_category:
            terms, knots = sorted(terms, key=lambda at: -before.overall_mean[at])[:_MOST_LEVELS], ()
        found, used = Selection(covariate, tuple(terms), knots, np.empty(0)), owners != covariate
        missing = part.columns[covariate].missing
        seen, lost = np.flatnonzero(~missing), np.flatnonzero(missing & part.in_target)
        x, centre = z[np.ix_(used, seen)], np.zeros(used.sum())
        if len(lost):
            # Where others are lost with this covariate, the match could not balance on them either.
            x *= ~gaps[np.ix_(used, np.resize(lost, len(seen)))]
            centre = np.average(z[np.ix_(used, lost)], axis=1, weights=part.mass[lost])
        treatment = study.design.kind.regressors(part.treatment[seen])
        shapes = found.shapes(part, before)[:, seen]
        return replace(
            found, slopes=_slopes(treatment, x - centre[:, None], shapes, part.mass[seen])
        )

    return tuple(parallel_map(lambda pair: selection(*pair), gapped, z.size * len(gapped)))


def _slopes(treatment: Floats, others: Floats, shapes: Floats, weights: Floats) -> Floats:
    """The treatment's coefficients where the `others` are zero.

    They may change along the one direction that leads there from the rows that inform them most.
    """
    if len(weights) <= len(treatment) + 1:
        return np.zeros((len(treatment), len(shapes)))
    weights = weights / weights.mean()

    def centred(x: Floats) -> Floats:
        return x - np.average(x, axis=1, weights=weights, keepdims=True)

    def ridge(x: Floats, moments: Floats, free: int = 0) -> Floats:
        """Each term after the `free` ones has a penalty as heavy as one row."""
        gram = (x * weights) @ x.T
        root = inverse_root(
            gram, np.where(np.arange(len(x)) < free, 1e-9 * gram.diagonal() + 1e-300, 1.0)
        )
        return root.T @ (root @ moments)

    treatment, z = centred(treatment), centred(others)
    information = weights * (treatment**2).sum(axis=0)
    index = ridge(z, others @ information) @ others if len(z) else np.zeros(len(weights))
    index /= np.hypot(index.std(), 1e-6 * index.mean()) or np.inf
    index -= index.mean() - np.clip(index.mean(), -_FARTHEST, _FARTHEST)
    changes = treatment * index / (treatment.std(axis=1, keepdims=True) + 1e-300)
    x = np.vstack([treatment, z, centred(np.vstack([changes, index**2]))])
    return ridge(x, (x * weights) @ shapes.T, len(treatment))[: len(treatment)]
