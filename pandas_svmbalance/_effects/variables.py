"""The covariates that an outcome model uses, standardised on the rows that it is tuned on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from .._balance.regions.region import Region
from .._core.partitions import Partitions, local
from .._core.study import Column, Study
from .._core.types import Floats, Indices, Mask, Rows
from .._features.encoding import Encoding, indicators
from .._features.terms import Term
from .totals import Spread

# A category with more levels than this gets intercepts that cost no column each.
MOST_LEVELS = 40
_MOST_REGIONS = 30  # the first found, which were the most unbalanced


class Groups(NamedTuple):
    """What gets intercepts: the levels of a category or, with no `column`, the strata."""

    column: int | None
    size: int

    def codes(self, study: Study) -> Indices:
        if self.column is None:
            return study.strata
        return study.columns[self.column].values.astype(np.intp) + 1


class Sums(NamedTuple):
    """Standardised sums of the rare indicators."""

    slopes: Floats | sparse.csr_array  # a row for each indicator
    centre: Floats
    scale: Floats

    def __call__(self, study: Study, rows: Rows) -> Floats:
        assert study.rare
        sums = study.rare.matrix[rows] @ self.slopes
        return ((sums.toarray() if sparse.issparse(sums) else sums) - self.centre).T / self.scale[
            :, None
        ]


@dataclass(frozen=True)
class Variables:
    """A row for each number, each gap in one and each level of a category.

    Then come any sums of `rare` indicators, the indicators of any `regions`, and last any
    `indices`, which are sums of the rest.
    """

    encoding: Encoding
    groups: Groups | None
    rare: Sums | None = None
    regions: tuple[tuple[Region, float], ...] = ()  # each with its share of the rows
    indices: tuple[Floats, ...] = ()  # the slopes of each

    @classmethod
    def of(
        cls, study: Study, rows: Indices, *, absorb: int | None = None, most: int | None = None
    ) -> Self:
        return cls.of_partitions(study, local([(study, rows)]), absorb=absorb, most=most)

    @classmethod
    def of_partitions(
        cls,
        study: Study,
        parts: Partitions[tuple[Study, Indices]],
        *,
        absorb: int | None = None,
        most: int | None = None,
    ) -> Self:
        """On some rows of each of the `parts`, which have the columns of `study`.

        `groups` are the strata if they are many, or else the levels of the largest category if it
        has more than `absorb`. Any other category keeps its `most` common levels.
        """
        used, groups = _columns(study, absorb)
        summaries = parts.map(
            lambda part: [_Summary.of(part[0].columns[at].take(part[1])) for at in used]
        ).reduce(lambda first, second: list(map(_Summary.merged, first, second, strict=True)))
        pairs = zip(used, summaries, strict=True)
        found = [term for at, summary in pairs for term in summary.terms(at, most)]
        found.sort(key=lambda each: each[0].level is not None)
        terms, centre, scale = zip(*found, strict=True) if found else ((), (), ())
        return cls(Encoding(terms, centre, scale), groups)

    def with_sums(self, slopes: Floats | None, study: Study, rows: Indices) -> Self:
        """With those of these sums of any rare indicators that vary."""
        if slopes is None or not study.rare or not len(rows):
            return self
        sums = study.rare.matrix[rows] @ slopes
        varies = np.ptp(sums, axis=0) > 1e-9 * np.abs(slopes).max(axis=0)
        sums, slopes = sums[:, varies], slopes[:, varies]
        return replace(self, rare=Sums(slopes, sums.mean(axis=0), sums.std(axis=0)))

    def with_each_rare(self, study: Study, seen: Mask) -> Self:
        """With every rare indicator that varies in these rows."""
        if not study.rare:
            return self
        shares = seen.astype(float) @ study.rare.matrix / seen.sum()
        used = np.flatnonzero((shares > 0) & (shares < 1))
        slopes, shares = indicators(used, len(shares)).T.tocsr(), shares[used]
        return replace(self, rare=Sums(slopes, shares, np.sqrt(shares * (1 - shares))))

    def with_regions(self, regions: Sequence[Region], study: Study, rows: Indices) -> Self:
        part = study.take(rows) if regions else study
        shares = [(region, float(region.mask(part).mean())) for region in regions[:_MOST_REGIONS]]
        return replace(self, regions=tuple(each for each in shares if 0 < each[1] < 1))

    @property
    def count(self) -> int:
        sums = len(self.rare.centre) if self.rare else 0
        return len(self.encoding) + sums + len(self.regions) + len(self.indices)

    def on(self, study: Study) -> Callable[[Rows], Floats]:
        """Their values, as a function of the study's rows."""
        masks = [(region.mask(study), share) for region, share in self.regions]

        def values(rows: Rows) -> Floats:
            z = self.encoding.standard(study, rows)
            if self.rare:
                z = np.vstack([z, self.rare(study, rows)])
            if masks:
                z = np.vstack([z, *((mask[rows] - p) / np.sqrt(p * (1 - p)) for mask, p in masks)])
            return np.vstack([z, np.array(self.indices) @ z]) if self.indices else z

        return values


def _columns(study: Study, absorb: int | None) -> tuple[list[int], Groups | None]:
    """The positions of the columns that become variables, and what gets intercepts instead."""
    columns = {at: study.columns[at] for at in np.flatnonzero(~study.is_rare).tolist()}
    for at, column in enumerate(study.exact, start=len(study.covariates)):
        if column.label in study.design.covariates:
            del columns[at]
    if absorb and study.exact and study.strata.max() >= MOST_LEVELS:
        many = {column.label for column in study.exact if len(column.levels) > MOST_LEVELS}
        used = [at for at, c in columns.items() if c.label not in many or not c.levels]
        return used, Groups(None, int(study.strata.max()) + 1)
    levels = {at: len(column.levels) for at, column in columns.items()}
    if absorb and max(levels.values(), default=0) > absorb:
        largest = max(levels, key=levels.__getitem__)
        return [at for at in columns if at != largest], Groups(largest, levels[largest] + 1)
    return list(columns), None


class _Summary(NamedTuple):
    """Of one column."""

    counts: Indices  # of the gaps, and then of each level or of the values
    values: Spread  # of a number

    @classmethod
    def of(cls, column: Column) -> _Summary:
        if column.is_category:
            return cls(np.bincount(column.values + 1, minlength=len(column.levels) + 1), Spread())
        seen = column.seen
        return cls(np.array([len(column.values) - len(seen), len(seen)]), Spread.of(seen))

    def merged(self, other: _Summary) -> _Summary:
        return _Summary(self.counts + other.counts, self.values.merged(other.values))

    def terms(self, at: int, most: int | None) -> Iterator[tuple[Term, float, float]]:
        """The terms that vary, each with its mean and standard deviation."""
        shares = self.counts / max(int(self.counts.sum()), 1)
        if self.values.deviation:
            yield Term(at, None, False), self.values.mean, self.values.deviation * shares[1] ** 0.5
        codes = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)].tolist()
        # Beyond two levels each keeps its own variable, so that a penalty treats all alike.
        for code in codes[1:] if len(codes) <= 2 else codes[:most]:
            yield Term(at, code - 1, True), shares[code], np.sqrt(shares[code] * (1 - shares[code]))
