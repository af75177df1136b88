"""`df.svmbal.plot`: signatures, docstrings and calls.

Each method imports its figure's module, so that only drawing needs matplotlib.
"""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import pandas as pd

from .._errors import DataError
from .._recall import recall, recall_original
from .._threads import own_threads

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@contextmanager
def drawing() -> Iterator[None]:
    """What every figure needs: matplotlib, and the same threads as the tables."""
    try:
        import matplotlib  # noqa: F401
    except ImportError as error:
        raise ImportError(
            "Plots and reports need matplotlib, which is the extra 'plot'. Install it with "
            '`pip install matplotlib`, or with `pip install ".[plot]"` in a clone of '
            "pandas-svmbalance."
        ) from error
    with own_threads():
        yield


class Plots:
    """Figures of a match. Each draws on `ax`, or on a new figure, and returns the Axes."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame

    @drawing()
    def love(
        self, statistic: str | None = None, *, top: int = 100, ax: "Axes | None" = None
    ) -> "Axes":
        """Each covariate's imbalance before and after, against the limit that was promised.

        Parameters
        ----------
        statistic : {"smd", "ks", "corr", "corr_exposed"}, optional
            A statistic of the balance table; "smd" for arms and "corr" for a dose by default.
        top : int
            The most rows to show. Those least balanced, before or after, come first.
        """
        from .love import love

        return love(recall(self._frame), statistic, top, ax)

    @drawing()
    def distribution(self, column: Hashable, *, ax: "Axes | None" = None) -> "Axes":
        """A column's distribution in each arm, or in each third of a dose.

        The original frame shows it before and after matching; the matched frame, after only.
        """
        from .distribution import distribution

        return distribution(recall(self._frame), column, ax)

    @drawing()
    def margin(self, *, ax: "Axes | None" = None) -> "Axes":
        """The SVM's score by arm, with the kept rows marked. Call it on the original frame."""
        from .margin import margin

        return margin(recall_original(self._frame), ax)

    @drawing()
    def pvalues(self, *, ax: "Axes | None" = None) -> "Axes":
        """The covariates' p-values, before and after, against those of a randomised experiment.

        For a dose they come from one regression of it on all covariates; for arms, from an F test
        of each covariate's means.
        """
        from .pvalues import pvalues

        return pvalues(recall(self._frame), ax)

    @drawing()
    def frontier(
        self,
        treatment: Hashable | pd.DataFrame,
        covariates: Any = None,
        outcome: Hashable | None = None,
        *,
        ax: "Axes | None" = None,
        **options: Any,
    ) -> "Axes":
        """The worst imbalance or, given an outcome, the effect, against the rows kept.

        It takes the arguments of `df.svmbal.frontier`, or the table that it returned.
        """
        from .frontier import frontier

        if not isinstance(treatment, pd.DataFrame):
            table = self._frame.svmbal.frontier(treatment, covariates, outcome, **options)
            return frontier(table, outcome, ax)
        if covariates is not None or outcome is not None or options:
            raise DataError("A frontier's table is drawn as it is: pass only the table and ax=.")
        return frontier(treatment, None, ax)

    @drawing()
    def dose_response(
        self,
        outcome: Hashable,
        *,
        doses: Any = None,
        reference: Any = None,
        level: float = 0.95,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """The curve of `df.svmbal.dose_response`, with its pointwise confidence band."""
        from .._effects import dose_response
        from .curve import curve

        match = recall(self._frame)
        table = dose_response(match, outcome, doses=doses, reference=reference, level=level)
        return curve(table, match.study.design, outcome, reference, level, ax)

    @drawing()
    def effects(
        self, outcome: Any, *, level: float = 0.95, ax: "Axes | None" = None, **options: Any
    ) -> "Axes":
        """A forest plot of `df.svmbal.effect`, whose arguments it takes."""
        from .forest import forest

        table = self._frame.svmbal.effect(outcome, level=level, **options)
        return forest(table, level, options.get("by"), ax)
