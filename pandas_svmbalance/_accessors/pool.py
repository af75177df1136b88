"""`pandas_svmbalance.pool`: its signature, docstring and call."""

from collections.abc import Iterable

import pandas as pd

lazy from .._tables.pool import pool as pooled


def pool(tables: Iterable[pd.DataFrame], level: float = 0.95) -> pd.DataFrame:
    """Combine the results of `effect` on each imputed copy of a table, by Rubin's rules.

    Ratios are pooled on the log scale, and the degrees of freedom are Barnard and Rubin's. The
    interval also has the tables' mean allowance. `missing_information` is the share of the
    estimate's variance that comes from the missing values.
    """
    return pooled(tables, level)
