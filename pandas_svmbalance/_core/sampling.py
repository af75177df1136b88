"""Samples of a table in partitions that do not depend on how it is split or sorted.

Each row has a `key`: the hash of its values, and of its place among the rows that equal it. All its
random numbers come from that key.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .hashing import Words, hashed_columns, mix, range_scaling, rank_by_content
from .partitions import Partitions
from .study import Study, stack
from .types import Floats, Hashes, Indices, Values

# Each use of random numbers has a stream of its own. The draw's seed is added to the last.
SAMPLE, FOLD, SOLVER, SEARCH, DRAW = range(5)
_BUCKET = 4_000_000  # hashes that one task compares
_Repeats = tuple[Hashes, Indices]  # hashes that occur twice or more, and the rows before with each


class KeyedRows(NamedTuple):
    study: Study
    keys: Hashes

    def take(self, rows: Indices | slice) -> "KeyedRows":
        return KeyedRows(self.study.take(rows), self.keys[rows])


def uniform(keys: Hashes, stream: int) -> Floats:
    """A number between 0 and 1 for each key."""
    salt = mix(np.array([(1 + stream) % 2**64], dtype=np.uint64))
    return (mix(keys + salt) >> np.uint64(11)).view(np.int64) * 2.0**-53


def row_keys(parts: Partitions[Study], like: Study, ends: Floats, rows: int) -> Partitions[Hashes]:
    """`like` is any of the rows. `ends` has the least and greatest of each of `hashed_columns`."""
    scalings = tuple(range_scaling(*pair) for pair in np.nan_to_num(ends).tolist())
    words = parts.map(lambda part: Words.of(part, scalings)).cache()
    levels = [len(column.levels) for column in hashed_columns(like)]
    ranks = rank_by_content(words, levels, 1 + len(like.columns), rows)
    hashes = words.map(lambda part: part.hashes(ranks)).persist()
    # Equal hashes meet in one bucket, which tells each partition how many came before it.
    buckets = math.ceil(rows / _BUCKET)
    cuts = np.arange(1, buckets, dtype=np.uint64) * np.uint64(2**64 // buckets - 1)
    pieces = hashes.map(lambda own: np.split(ranked := np.sort(own), ranked.searchsorted(cuts)))
    return hashes.map(
        _keys, pieces.transpose(buckets).map(_repeats).transpose(len(parts))
    ).persist()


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


class Picked(NamedTuple):
    """Sums over all rows, and a few of the rows with a note on each."""

    sums: Floats
    rows: KeyedRows
    notes: Values


def gather(parts: Partitions[Any], pick: Callable[..., Picked], *others: Any) -> Picked:
    """One pass. The rows that are picked come in the order of their keys."""

    def listed(*part: Any) -> tuple[Floats, list[Picked]]:
        found = pick(*part)
        return found.sums, [found._replace(sums=np.empty(0))]

    sums, each = parts.map(listed, *others).reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]))
    return _joined(sums, each)


def _joined(sums: Floats, each: Sequence[Picked]) -> Picked:
    keys = np.concatenate([picked.rows.keys for picked in each])
    rows, order = KeyedRows(stack([picked.rows.study for picked in each]), keys), np.argsort(keys)
    return Picked(sums, rows.take(order), np.concatenate([picked.notes for picked in each])[order])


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
