"""The balance of a study whose rows are in partitions, in two passes over them."""

from collections.abc import Iterator, Sequence

import numpy as np

from .._core.partitions import Partitions
from .._core.study import Study
from .._core.types import Floats
from .._features.terms import Term
from .ks import Bins, Observed, Weighted, pick, unsure_bins
from .measuring import Measured, Scales, Sums, finish, measure
from .statistics import Balance

_MOST_CELLS = 4_000_000  # of the bins of all numbers and arms, in one partition
_PROBE = 64  # values that show whether a column has many ties


def measure_partitions(
    parts: Partitions[Study], terms: tuple[Term, ...], probe: Study, rows: int, with_ks: bool = True
) -> Balance:
    """That of `measure`. `probe` is some of the rows, and `rows` roughly how many there are."""
    if len(parts) == 1:
        return next(iter(parts.map(lambda whole: measure(whole, terms, with_ks))))
    scales, arms = Scales.of(probe, np.arange(len(probe))), len(probe.design.arms)
    numbers = [at for at, term in enumerate(terms) if not term.binary and with_ks and arms]

    def measured(part: Study) -> Measured:
        return Measured(part, np.arange(len(part)), scales)

    def columns(part: Measured) -> Iterator[Observed]:
        return (part.number(part.study.columns[terms[at].covariate]) for at in numbers)

    most = max(_MOST_CELLS // max(len(numbers) * arms, 1), 100)
    bins = [Bins.spanning(number.values, rows) for number in columns(measured(probe))]
    bins = [each._replace(size=min(each.size, most)) for each in bins]

    def count(part: Measured) -> tuple[Sums, Floats]:
        counts = [b.counts(x, b.places(x.values)) for b, x in zip(bins, columns(part), strict=True)]
        return part.sums(terms, with_ks=False), np.array(counts)

    each = parts.map(measured)
    sums, counts = each.map(count).reduce(lambda a, b: (a[0].merged(b[0]), a[1] + b[1]))
    unsure = list(map(unsure_bins, counts))

    def in_doubt(part: Measured) -> list[list[Weighted]]:
        own = zip(bins, columns(part), unsure, strict=True)
        return [list(map(_tallied, pick(x, b.places(x.values), doubt))) for b, x, doubt in own]

    if numbers:
        by_number = zip(*each.map(in_doubt), strict=True)
        picked = [list(map(_joined, zip(*arms, strict=True))) for arms in by_number]
        sums.ks[numbers] = list(map(Bins.distances, bins, counts, unsure, picked, strict=True))
    return finish(terms, sums)


def _tallied(arm: Weighted) -> Weighted:
    """One value may fill most of a column, and is then given once."""
    values, weights = arm
    if len(np.unique(probe := values[:_PROBE])) >= len(probe) / 2:
        return arm
    values, at = np.unique(values, return_inverse=True)
    return values, np.bincount(at, weights).astype(float)


def _joined(pieces: Sequence[Weighted]) -> Weighted:
    values = np.concatenate([values for values, _ in pieces])
    if all(weights is None for _, weights in pieces):
        return values, None
    return values, np.concatenate([np.ones(len(x)) if w is None else w for x, w in pieces])
