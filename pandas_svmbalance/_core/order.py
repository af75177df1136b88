"""Put rows in the order of their hashes, so that nothing depends on how the table was sorted."""

import numpy as np

from .hashing import Ranks
from .partitions import partition
from .study import Study
from .types import Floats, Hashes, Indices, Values

_BLOCK_BITS = 20  # 2**20 values of a column stay in the cache


class RowOrder:
    """Rows by hash; arm by arm, where each arm is solved apart."""

    def __init__(self, study: Study, hashes: Hashes, ranks: Ranks) -> None:
        by_arm = study.design.matched_arms
        arms = np.array(ranks[0][1:], dtype=np.uint64) << np.uint64(58)

        def key(rows: slice) -> Hashes:
            keys = hashes[rows]
            return keys >> np.uint64(6) | arms.take(study.treatment[rows]) if by_arm else keys

        # `ties` has every row whose hash another row has too, and a few that only nearly do.
        self.rows, self.ties = hash_order(partition(len(hashes)).per_row(key))
        rows = self.rows
        self._stages = [rows]
        if len(rows) > 2 << _BLOCK_BITS:
            # Every read would miss the cache. So shuffle within blocks, then interleave the blocks.
            by_block = np.argsort((rows >> _BLOCK_BITS).astype(np.uint16), kind="stable")
            places = np.empty_like(rows)
            places[by_block] = np.arange(len(rows))
            self._stages = [rows.take(by_block), places]

    def of(self, values: Values, out: Floats | None = None) -> Values:
        """A column in this order. No position needs wrapping, but that mode is the quickest."""
        for stage in self._stages[:-1]:
            values = values.take(stage, mode="wrap")
        return values.take(self._stages[-1], out=out, mode="wrap")


def hash_order(keys: Hashes) -> tuple[Indices, Indices]:
    """The order of the keys, and the positions of those that tie or nearly do."""
    # Sorting values is several times faster than argsort, so positions ride in the low bits.
    low = np.uint64((1 << len(keys).bit_length()) - 1)
    packed = keys & ~low
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    tied = (packed[1:] ^ packed[:-1]) <= low
    order = np.bitwise_and(packed, low, out=packed).view(np.intp)
    unsure = np.flatnonzero(np.append(tied, False) | np.append(False, tied))
    order[unsure] = order[unsure][np.argsort(keys[order[unsure]])]
    return order, order[unsure]
