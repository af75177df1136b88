"""Samples of a table in partitions that do not depend on how it is split or sorted.

Each row has a `key`: the hash of its values, and of its place among the rows that equal it. All its
random numbers come from that key.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .hashing import mix
from .partitions import Partitions
from .study import Study, stack
from .types import Floats, Hashes, Indices

# Each use of random numbers has a stream of its own. The draw's seed is added to the last.
SAMPLE, FOLD, SOLVER, SEARCH, DRAW = range(5)
_BUCKET = 4_000_000  # hashes that one task compares
_Repeats = tuple[Hashes, Indices]  # hashes that occur twice or more, and the rows before with each


class KeyedRows(NamedTuple):
    study: Study
    keys: Hashes

    def take(self, rows: Indices | slice) -> KeyedRows:
        return KeyedRows(self.study.take(rows), self.keys[rows])


def uniform(keys: Hashes, stream: int) -> Floats:
    """A number between 0 and 1 for each key."""
    salt = mix(np.array([(1 + stream) % 2**64], dtype=np.uint64))
    return (mix(keys + salt) >> np.uint64(11)).view(np.int64) * 2.0**-53


def row_keys(hashes: Partitions[Hashes], rows: int) -> Partitions[Hashes]:
    """`hashes` should be persisted."""
    # Equal hashes meet in one bucket, which tells each partition how many came before it.
    buckets = math.ceil(rows / _BUCKET)
    cuts = np.arange(1, buckets, dtype=np.uint64) * np.uint64(2**64 // buckets - 1)
    pieces = hashes.map(lambda own: np.split(ranked := np.sort(own), ranked.searchsorted(cuts)))
    repeats = pieces.transpose(buckets).map(_repeats).transpose(len(hashes))
    return hashes.map(_keys, repeats).persist()


def _repeats(pieces: list[Hashes]) -> list[_Repeats]:
    ranked = np.sort(np.concatenate(pieces))
    repeated = np.unique(ranked[1:][ranked[1:] == ranked[:-1]])
    found: list[_Repeats] = []
    so_far = np.zeros(len(repeated), dtype=np.intp)
    for piece in pieces:
        counts = piece.searchsorted(repeated, "right") - piece.searchsorted(repeated)
        found.append((repeated[counts > 0], so_far[counts > 0]))
        so_far += counts
    return found


def _keys(hashes: Hashes, repeats: list[_Repeats]) -> Hashes:
    repeated, before = map(np.concatenate, zip(*repeats, strict=True))
    if not len(repeated):
        return hashes
    ranked = hashes.take(order := np.argsort(hashes, kind="stable"))
    at = repeated.searchsorted(ranked).clip(max=len(repeated) - 1)
    place = (
        np.arange(len(ranked)) - ranked.searchsorted(ranked) + before[at] * (repeated[at] == ranked)
    )
    keys = np.empty_like(hashes)
    keys[order] = ranked + mix(place.astype(np.uint64))  # the first of them keeps its hash
    return keys


def sample(
    parts: Partitions[KeyedRows], chance: Callable[[Study], Floats], stream: int
) -> KeyedRows:
    """Rows drawn with these chances, in the order of their keys."""

    def drawn(part: KeyedRows) -> KeyedRows:
        rows = np.flatnonzero(uniform(part.keys, stream) < chance(part.study))
        return part.take(rows.take(np.argsort(part.keys.take(rows))))

    if len(parts) == 1:
        return next(iter(parts.map(drawn)))
    studies, keys = zip(*parts.map(drawn), strict=True)
    found = KeyedRows(stack(studies), np.concatenate(keys))
    return found.take(np.argsort(found.keys))


def rate_for(importance: Floats, stands_for: Floats, size: int) -> float:
    """The factor on importance that draws about `size` rows of the table, from a sample of it.

    A row's chance is that product, up to 1.
    """
    if stands_for @ (importance > 0) <= size:
        return 1e30
    rate = size / (stands_for @ importance)
    for _ in range(5):
        rate *= size / (stands_for @ np.minimum(importance * rate, 1))
    return float(rate)
