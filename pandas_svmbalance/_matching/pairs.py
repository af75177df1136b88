"""Split balanced rows into close sets (Zubizarreta, Paredes and Rosenbaum, 2014).

    minimise  the sum, over the larger arm's rows, of the Mahalanobis distance to their set's anchor

The anchors are the smaller arm's rows. This is an assignment problem, in which each anchor has a
place for every row that it may take. Its time is cubic, so a large one is first halved again and
again along its direction of greatest spread, and each part is solved exactly.
"""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from .._balance.missing import standardised
from .._balance.statistics import Balance, distinct_terms
from .._core.hashing import Ranks
from .._core.limits import WIDE
from .._core.partitions import partition, rows_by_code
from .._core.study import Study
from .._core.threads import parallel_map
from .._core.types import Floats, Hashes, Indices
from .._features.encoding import indicators

# A part has this much work divided by the rows of the table, within these limits on its own rows.
_WORK, _FEWEST, _MOST = 1e8, 160, 3_000
_PROBE = 128  # rows from which a direction is taken

_Part = tuple[Indices, Indices]  # anchors, and the rows to be shared among them


def close_sets(study: Study, balance: Balance, ranks: Ranks, hashes: Hashes) -> Indices:
    """A set number for each row. They do not depend on the rows' order."""
    rows = study.one_of_each_unit(np.argsort(hashes))
    if study.units is None:
        x, place = _whitened(study, balance, ranks)[rows], np.argsort(rows)
    else:
        number = np.empty(study.units.max() + 1, dtype=np.intp)
        number[study.units[rows]] = np.arange(len(rows))
        means = indicators(place := number[study.units], len(rows), 1 / np.bincount(place)[place])
        x = (means.T @ _whitened(study, balance, ranks)).astype(np.float32)
    most = int(np.clip(_WORK / len(rows), _FEWEST, _MOST))
    arms = len(study.design.arms)
    cells = study.strata[rows] * arms + study.treatment[rows]
    members = rows_by_code(cells, (study.strata.max() + 1) * arms)

    parts: list[_Part] = []
    for start in range(0, len(members), arms):
        anchors, *others = sorted(filter(len, members[start : start + arms]), key=len)
        parts += [part for other in others for part in _halved(x, anchors, other, most)]
    anchor = np.arange(len(rows))
    owners = parallel_map(lambda part: _assign(x, *part), parts, len(rows) * most)
    for (_, other), found in zip(parts, owners, strict=True):
        anchor[other] = found
    return np.unique(anchor, return_inverse=True)[1][place]


def _whitened(study: Study, balance: Balance, ranks: Ranks) -> Floats:
    """A row for each row, in which the Mahalanobis distance is the Euclidean one."""
    terms, share = distinct_terms(study, balance, ranks), balance.overall_mean

    def is_used(at: int) -> bool:
        """Of very many levels or indicators, only the common ones count."""
        covariate = balance.terms[at].covariate
        is_sparse = study.is_rare[covariate] or len(study.columns[covariate].levels) > WIDE
        return not is_sparse or share[at] > 1 / WIDE

    encoding = standardised(balance, list(filter(is_used, terms)))
    z = partition(len(study), len(encoding) + 1).map(lambda run: encoding.standard(study, run))
    gram, total = z.sum(lambda part: [part @ part.T, part.sum(axis=1)])
    values, vectors = np.linalg.eigh((gram - np.outer(total, total) / len(study)) / len(study))
    used = values > 1e-9  # the levels of a category add up to one
    root = vectors[:, used] / np.sqrt(values[used])
    return z.per_row(lambda part: (part.T @ root).astype(np.float32))


def _halved(x: Floats, anchors: Indices, others: Indices, most: int) -> Iterator[_Part]:
    """Parts that are small enough, and in each of which the arms have the same ratio."""
    if len(others) <= most or len(anchors) == 1:
        yield anchors, others
        return
    probe = x[others[:: len(others) // _PROBE + 1]]
    probe -= probe.mean(axis=0)
    direction = probe[0]
    for _ in range(3):  # the power method
        direction = (probe @ direction) @ probe / (np.linalg.norm(direction) + 1e-30)
    half = len(anchors) // 2
    sides = [
        np.split(rows[np.argpartition(x.take(rows, axis=0) @ direction, cut)], [cut])
        for rows, cut in ((anchors, half), (others, half * len(others) // len(anchors)))
    ]
    for own, theirs in zip(*sides, strict=True):
        yield from _halved(x, own, theirs, most)


def _assign(x: Floats, anchors: Indices, others: Indices) -> Indices:
    """The anchor of each other row. No anchor has more than one row more than another."""
    if len(anchors) == 1:
        return anchors.repeat(len(others))
    a, b = x[others].astype(float), x[anchors].astype(float)
    distance = np.sqrt(
        np.maximum((a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T, 0)
    )
    each, spare = divmod(len(others), len(anchors))
    # The last places cost more than any distance, so they are taken only when the rest are full.
    places = [distance] * each + [distance + 2 * distance.max() + 1] * bool(spare)
    return anchors[linear_sum_assignment(np.hstack(places))[1] % len(anchors)]
