"""`df.svmbal.plot`: signatures, docstrings and calls.

Each figure's import is lazy, so that only drawing needs matplotlib.
"""

from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from .._core.errors import DataError
from .._core.types import Labels, Missing, Statistic
from .._display.plots import drawing
from .._record.recall import recall, recall_original
lazy from .._display.plots.curve import curve
lazy from .._display.plots.distribution import distribution
lazy from .._display.plots.forest import Effects, forest
lazy from .._display.plots.frontier import frontier
lazy from .._display.plots.love import love
lazy from .._display.plots.margin import margin
lazy from .._display.plots.pvalues import pvalues
lazy from .._display.plots.survival import survival
lazy from .._tables.dose_response import dose_response
lazy from .._tables.frontier import frontier as frontier_table
lazy from .._tables.survival import survival as survival_table


class Plots:
    """Figures of a match. Each draws on `ax`, or on a new figure, and returns the Axes."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame

    @drawing()
    def love(
        self,
        statistic: Statistic | None = None,
        *,
        top: int = 100,
        covariates: Labels = None,
        labels: Mapping[Any, object] | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """Each covariate's imbalance before and after, against the limit that was promised.

        Parameters
        ----------
        statistic : {"smd", "ks", "corr", "corr_exposed"}, optional
            A statistic of the balance table; "smd" for arms and "corr" for a dose by default.
        top : int
            The most rows to show. Those least balanced, before or after, come first.
        covariates : label or list of labels, optional
            Those to show; all by default.
        labels : dict, optional
            What to call a covariate, or a row of the balance table.
        """
        return love(recall(self._frame), statistic, top, covariates, labels, ax)

    @drawing()
    def distribution(self, column: Hashable, *, ax: Axes | None = None) -> Axes:
        """A column's distribution in each arm, or in each third of a dose.

        The original frame shows it before and after matching; the matched frame, after only.
        """
        return distribution(recall(self._frame), column, ax)

    @drawing()
    def margin(self, *, ax: Axes | None = None) -> Axes:
        """The SVM's score by arm, with the kept rows marked. Call it on the original frame."""
        return margin(recall_original(self._frame), ax)

    @drawing()
    def pvalues(self, *, ax: Axes | None = None) -> Axes:
        """The covariates' p-values, before and after, against those of a randomised experiment.

        For a dose they come from one regression of it on all covariates; for arms, from an F test
        of each covariate's means.
        """
        return pvalues(recall(self._frame), ax)

    @drawing()
    def frontier(
        self,
        treatment: Hashable | pd.DataFrame,
        covariates: Labels = None,
        outcome: Hashable = None,
        *,
        ax: Axes | None = None,
        **options: Any,
    ) -> Axes:
        """The worst imbalance or, given an outcome, the effect, against the rows kept.

        It takes the arguments of `df.svmbal.frontier`, or the table that it returned.
        """
        if not isinstance(treatment, pd.DataFrame):
            return frontier(
                frontier_table(self._frame, treatment, covariates, outcome, **options), outcome, ax
            )
        if covariates is not None or outcome is not None or options:
            raise DataError("A frontier's table is drawn as it is: pass only the table and ax=.")
        return frontier(treatment, None, ax)

    @drawing()
    def dose_response(
        self,
        outcome: Hashable,
        *,
        doses: ArrayLike | None = None,
        reference: float | pd.DataFrame | None = None,
        level: float = 0.95,
        missing: Missing = "either",
        ax: Axes | None = None,
    ) -> Axes:
        """The curve of `df.svmbal.dose_response`, with its pointwise confidence band."""
        match = recall(self._frame)
        table = dose_response(match, outcome, doses, reference, level, missing)
        return curve(table, match.study.design, outcome, reference, level, ax)

    @drawing()
    def effects(
        self, outcome: Labels, *, level: float = 0.95, ax: Axes | None = None, **options: Any
    ) -> Axes:
        """A forest plot of `df.svmbal.effect`, whose arguments it takes.

        Differences in several outcomes get a panel each, of which the first is returned.
        """
        return forest(Effects.of(recall(self._frame), outcome, level, **options), ax)

    @drawing()
    def survival(
        self,
        outcome: Hashable,
        time: Hashable,
        *,
        event: object = None,
        censored: object = None,
        cluster: Hashable | pd.Series = None,
        level: float = 0.95,
        ax: Axes | None = None,
    ) -> Axes:
        """The curves of `df.svmbal.survival`, with their bands and the numbers at risk."""
        match = recall(self._frame)
        table = survival_table(match, outcome, time, None, event, censored, cluster, level)
        return survival(table, match.study.design, outcome, time, level, ax)
