"""Which exact strata can be used."""

import numpy as np

from ._errors import DataError, OverlapError, listing
from ._guards import MAX_STRATA
from ._study import Array, Study


class Strata:
    """The joint strata of the exact columns. Raises if the estimand needs one that is unusable."""

    def __init__(self, study: Study) -> None:
        design = study.design
        self.study, self.codes = study, study.strata()
        count = int(self.codes.max()) + 1
        labels = listing(map(repr, design.exact))
        if count > MAX_STRATA:
            raise DataError(
                f"exact={labels} makes {count:,} strata, past the limit of {MAX_STRATA:,}. "
                "Use fewer columns, or group their values."
            )
        self.example = np.zeros(count, dtype=np.intp)
        self.example[self.codes] = np.arange(len(study))
        needed = np.full(count, design.estimand != "overlap")
        if design.is_dose:
            differs = study.treatment != study.treatment[self.example][self.codes]
            self.usable: Array = np.bincount(self.codes, differs, count) > 0
        else:
            arms = len(design.arms)
            table = np.bincount(self.codes * arms + study.treatment, minlength=count * arms)
            present = table.reshape(count, arms) > 0
            self.usable = np.count_nonzero(present, axis=1) == arms
            if design.target is not None:
                needed = present[:, design.target]

        lack = "one dose only" if design.is_dose else "no rows in one arm"
        if len(lost := np.flatnonzero(needed & ~self.usable)):
            other = ', or use estimand="overlap", which drops them' * (len(design.arms) <= 2)
            raise OverlapError(
                f"estimand={design.estimand!r} needs {len(lost):,} of the exact strata that have "
                f"{lack}: {listing(self.names(lost), 10)}. Merge them with others or filter them "
                f"out{other}."
            )
        if not self.usable.any():
            raise OverlapError(
                f"Every stratum of exact={labels} has {lack}. Use fewer columns or group values."
            )

    def names(self, strata: Array) -> list[str]:
        def name(row: int) -> str:
            cells = ((c.label, (*c.levels, "missing")[c.values[row]]) for c in self.study.exact)
            return " & ".join(f"{label}={level}" for label, level in cells)

        return [name(row) for row in self.example[strata]]
