"""A random order of the rows that ignores how they are sorted or partitioned, and its first rows.

Rows go by their hashes. If any two are equal, each goes by a new hash of its own and its place
among its equals, so that a subsample does not take or leave them all together.
"""

from typing import NamedTuple

import numpy as np

from .._core.hashing import mix
from .._core.partitions import Partitions, rows_by_code
from .._core.types import Floats, Hashes, Indices, Values

MOST_HELD = 100_000  # rows of any subsample, before the small arms are spared
_SORTED_TOGETHER = 1_000_000  # rows


def row_order(hashes: Hashes, outcome: Floats) -> Indices:
    order = np.argsort(hashes)
    if not _has_ties(hashes[order]):
        return order
    return np.argsort(_tie_keys(hashes, outcome))


def _has_ties(ranked: Hashes) -> bool:
    return bool((ranked[1:] == ranked[:-1]).any())


def _tie_keys(hashes: Hashes, outcome: Floats) -> Hashes:
    order, keys = np.lexsort((outcome, hashes)), np.empty_like(hashes)
    ranked = hashes[order]
    place = np.arange(len(order)) - np.searchsorted(ranked, ranked)
    keys[order] = mix(ranked + place.astype(np.uint64))
    return keys


def quotas(sizes: Indices, most: int | None = None) -> Indices:
    """How many rows of groups of these sizes make a subsample that spares the small ones."""
    most = min(most or MOST_HELD, MOST_HELD)
    if sizes.sum() <= most:
        return sizes
    return np.maximum(sizes * most // sizes.sum(), most // (2 * len(sizes)))


def first_of_each(groups: Indices, counts: Indices) -> Indices:
    """The positions of the first so many rows of each group."""
    return np.concatenate([np.flatnonzero(groups == at)[:size] for at, size in enumerate(counts)])


class Keyed(NamedTuple):
    """Rows, each with where it lies."""

    keys: Hashes
    outcome: Floats
    groups: Indices
    partition: Indices
    position: Indices

    def take(self, rows: Indices) -> Keyed:
        return Keyed._make(each.take(rows) for each in self)

    def first(self, counts: Indices) -> Keyed:
        """Each group's first rows that have an outcome, by their keys."""
        order = np.argsort(self.keys)
        order = order[~np.isnan(self.outcome[order])]
        return self.take(order[np.sort(first_of_each(self.groups[order], counts))])


def _joined(pieces: list[Keyed]) -> Keyed:
    return Keyed(*map(np.concatenate, zip(*pieces, strict=True)))


def first_rows(
    parts: Partitions[tuple[Hashes, Floats, Values]], rows: int, counts: Indices
) -> Keyed:
    """`Keyed.first` in the `row_order` of so many rows' hashes, outcomes and groups.

    Equal rows may lie in any partitions, so they are first brought together by their hashes.
    """
    buckets = min(-(-rows // _SORTED_TOGETHER), len(parts))

    def split(part: tuple[Hashes, Floats, Values], number: int) -> list[Keyed]:
        hashes, outcome, groups = part
        where = np.full(len(hashes), number, np.int32), np.arange(len(hashes), dtype=np.int32)
        keyed = Keyed(hashes, outcome, groups.astype(np.int8), *where)
        bucket = (hashes % np.uint64(buckets)).astype(np.int16)
        return list(map(keyed.take, rows_by_code(bucket, buckets)))

    def candidates(pieces: list[Keyed]) -> tuple[bool, Keyed, Keyed]:
        """Whether there are ties, and the first rows if there are none anywhere, or some."""
        keyed = _joined(pieces)
        has_ties = _has_ties(np.sort(keyed.keys))
        keys = _tie_keys(keyed.keys, keyed.outcome) if has_ties else mix(keyed.keys)
        return has_ties, keyed.first(counts), keyed._replace(keys=keys).first(counts)

    def merge(
        a: tuple[bool, Keyed, Keyed], b: tuple[bool, Keyed, Keyed]
    ) -> tuple[bool, Keyed, Keyed]:
        plain, tied = (_joined(list(pair)).first(counts) for pair in zip(a[1:], b[1:], strict=True))
        return a[0] or b[0], plain, tied

    pieces = parts.map(split, list(range(len(parts)))).transpose(buckets)
    has_ties, plain, tied = pieces.map(candidates).reduce(merge)
    return tied if has_ties else plain
