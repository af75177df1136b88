"""`df.svmbal`: signatures, docstrings and calls.

The imports are lazy, so that importing the package loads neither SciPy nor a solver.
"""

from collections.abc import Hashable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Never

import pandas as pd
from numpy.typing import ArrayLike

from .._core.threads import own_threads
from .._core.types import (
    Adjust,
    Estimand,
    Inference,
    Labels,
    Measure,
    Missing,
    Mode,
    Penalty,
    Tolerance,
    TreatmentType,
)
lazy from .._display.report import report
lazy from .._display.summary import Summary, summarise
lazy from .._display.table_one import table_one
lazy from .._input.options import refuse_unknown
lazy from .._record.recall import Match, recall
lazy from .._tables.balance import check_plain, match_table, plain_table
lazy from .._tables.dose_response import dose_response
lazy from .._tables.effect import effect
lazy from .._tables.frontier import frontier
lazy from .._tables.match import match, scores, weight
lazy from .._tables.merge import merge
lazy from .._tables.pairs import pairs
lazy from .._tables.sensitivity import sensitivity
lazy from .._tables.survival import survival
lazy from .plots import Plots

type Target = pd.DataFrame | pd.Series | Mapping[Any, Any] | None


@pd.api.extensions.register_dataframe_accessor("svmbal")
class SVMBalanceAccessor:
    """Match, check and estimate. No method changes the frame."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._frame = frame

    def _recall(self) -> Match:
        return recall(self._frame)

    @own_threads()
    def match(
        self,
        treatment: Hashable,
        covariates: Labels,
        *,
        mode: Mode = "kernel",
        estimand: Estimand | None = None,
        treated: object = None,
        treatment_type: TreatmentType | None = None,
        tolerance: Tolerance = None,
        penalty: Penalty = "auto",
        exact: Labels = None,
        sample_weight: Hashable = None,
        trim: bool = False,
        ratio: int | None = None,
        by: Labels = None,
        target: Target = None,
        unit: Hashable = None,
        solver: str = "quadprog",
        random_state: int = 0,
        progress: bool | None = None,
        **unknown: Never,
    ) -> pd.DataFrame:
        """Keep a large subset of rows in which the treatment looks randomised.

        Parameters
        ----------
        treatment : label
            A column with two arms, several arms, or a numeric dose.
        covariates : label or list of labels
            What to balance: numbers, booleans, dates, text or categories. A missing value is
            balanced as such, and drops no row.
        mode : {"kernel", "linear"}
            Balance the covariates' joint distribution, or keep the most rows with close means.
        estimand : {"att", "atc", "ate", "overlap"}, optional
            Whom the subset stands for: the treated (all kept), the controls (all kept), all
            rows, or whichever rows have counterparts. The default is "att" for two arms or when
            `treated` is given, "ate" for several arms, and "overlap" for a dose.
        treated : optional
            The treated arm's value, where it is not obvious.
        treatment_type : {"arms", "dose"}, optional
            Needed when the treatment is three to ten whole numbers.
        tolerance : float or {covariate: float}, optional
            The largest |SMD| (|correlation| for a dose) allowed; 0.1 if not given. In linear
            mode, giving it asks for the largest subset within it.
        penalty : {"auto", "gacv"} or float
            The SVM's penalty. A higher one keeps more rows, less well balanced. 0 demands
            exactly equal means before rounding, which often no subset has.
        exact : label or list of labels, optional
            Columns whose joint strata get the same shares in every arm, as far as each has rows.
        sample_weight : label, optional
            A column of survey weights. Rows of zero weight are left out.
        trim : bool
            Drop the rows of the target population that have no counterparts, and say so in the
            estimand. Otherwise they are kept and named, up to a tenth of that population.
        ratio : int, optional
            Keep exactly this many controls for each treated row, in every exact stratum. If that
            cannot keep the promise, the error gives the largest ratio that can.
        by : label or list of labels, optional
            Keep the promise within each group of these columns too. They also count as `exact`.
        target : DataFrame or dict, optional
            An outside population, in place of `estimand`: its rows, or `{covariate: mean}` and
            `{covariate: {level: share}}`. Covariates that it lacks are balanced between the arms.
        unit : label, optional
            An id column. A unit's rows are kept or dropped together, and `effect` clusters on it.
        solver : str
            Any solver that qpsolvers has installed, for the quadratic programs.
        random_state : int
            Seeds the draw of the rows, and the breaking of ties.
        progress : bool, optional
            By default, slow work shows progress in terminals and notebooks only.

        Returns
        -------
        DataFrame
            Some of the rows, in their order, with their index, columns and dtypes.

        Raises
        ------
        OverlapError
            If no subset is found within the tolerance and, in kernel mode, with each KS distance
            within 0.1 or what chance allows arms of that size; or if more than a tenth of the
            target population has no counterparts.
        """
        refuse_unknown("match", unknown)
        return match(
            self._frame,
            treatment,
            covariates,
            mode=mode,
            estimand=estimand,
            treated=treated,
            treatment_type=treatment_type,
            tolerance=tolerance,
            penalty=penalty,
            exact=exact,
            sample_weight=sample_weight,
            trim=trim,
            ratio=ratio,
            by=by,
            target=target,
            unit=unit,
            solver=solver,
            random_state=random_state,
            progress=progress,
        )

    @own_threads()
    def weight(
        self,
        treatment: Hashable,
        covariates: Labels,
        name: Hashable = "weight",
        *,
        mode: Mode = "kernel",
        estimand: Estimand | None = None,
        treated: object = None,
        treatment_type: TreatmentType | None = None,
        tolerance: Tolerance = None,
        penalty: Literal["auto"] | float = "auto",
        exact: Labels = None,
        sample_weight: Hashable = None,
        trim: bool = False,
        by: Labels = None,
        target: Target = None,
        unit: Hashable = None,
        solver: str = "quadprog",
        random_state: int = 0,
        progress: bool | None = None,
        **unknown: Never,
    ) -> pd.DataFrame:
        """Weight the rows so that the treatment looks randomised.

        Weights use more of the data than a subset does, and need no draw. The arguments, the
        promise of balance and the refusals are those of `match`, but for these.

        Parameters
        ----------
        name : label
            Of the new column. The frame must not have it already.
        tolerance : float or {covariate: float}, optional
            In linear mode, giving it asks for the least variable weights within it.
        penalty : "auto" or float
            A higher one gives more even weights, less well balanced.
        random_state : int
            Has no part in the weights. It seeds `effect`'s kernel model, and any regressor.

        Returns
        -------
        DataFrame
            The rows of positive weight, and a column of weights. These include any
            `sample_weight`, and average 1 in each arm.
        """
        refuse_unknown("weight", unknown)
        return weight(
            self._frame,
            treatment,
            covariates,
            name,
            mode=mode,
            estimand=estimand,
            treated=treated,
            treatment_type=treatment_type,
            tolerance=tolerance,
            penalty=penalty,
            exact=exact,
            sample_weight=sample_weight,
            trim=trim,
            by=by,
            target=target,
            unit=unit,
            solver=solver,
            random_state=random_state,
            progress=progress,
        )

    @own_threads()
    def balance_table(
        self,
        treatment: Hashable = None,
        covariates: Labels = None,
        *,
        estimand: Estimand | None = None,
        treated: object = None,
        treatment_type: TreatmentType | None = None,
        sample_weight: Hashable = None,
        extra: Labels = None,
    ) -> pd.DataFrame:
        """Balance before and after the match, a row per covariate or level.

        For arms: `smd`, `ks`, `variance_ratio` and each arm's mean; with several arms, of the
        worst pair. For a dose: `corr`, `mean`, `p_value` and `drift`.

        `extra` adds columns that were not matched on. Only the original frame has their balance
        before the match.

        Given `treatment` and `covariates`, it describes any frame as it stands, in the `*_before`
        columns alone. The other arguments then mean what they do in `match`.
        """
        options = {
            "estimand": estimand,
            "treated": treated,
            "treatment_type": treatment_type,
            "sample_weight": sample_weight,
        }
        if check_plain(treatment, covariates, options):
            return plain_table(self._frame, treatment, covariates, extra, **options)
        return match_table(self._recall(), extra)

    @own_threads()
    def table_one(
        self, extra: Labels = None, labels: Mapping[Any, object] | None = None
    ) -> pd.DataFrame:
        """Table 1 of a paper: n (%) and mean (SD) by arm, before and after, with SMDs, as text.

        `extra` adds columns as in `balance_table`. `labels` says what to call a column, or a row of
        the balance table. Export it with `to_latex`, `to_html` or `to_excel`.
        """
        return table_one(self._recall(), extra, labels)

    @own_threads()
    def effect(
        self,
        outcome: Labels,
        *,
        measure: Measure = "difference",
        adjust: Adjust = "auto",
        by: Labels = None,
        cluster: Hashable | pd.Series = None,
        reference: object = None,
        level: float = 0.95,
        missing: Missing = "either",
        inference: Inference = "population",
        time: Labels = None,
        at: object = None,
        event: object = None,
        censored: object = None,
    ) -> pd.DataFrame:
        """The treatment's effect in the population that the estimand names.

        Parameters
        ----------
        outcome : label or list of labels
            Numeric, boolean or yes/no columns. With `time`, how each row's follow-up ended.
        measure : {"difference", "ratio", "odds_ratio", "rmst", "hazard_ratio", "rate_ratio"}
            All are marginal. For a dose, the difference is the average slope per unit. The last
            three need `time`, with which the first three compare the risk by `at`.
        adjust : {"auto", "none", "linear", "kernel"} or a scikit-learn-style regressor
            The outcome model that removes what imbalance is left.
        by : label, optional
            Estimate in each group of this column, and test whether the effects differ.
        cluster : label, optional
            A column within whose groups errors may be correlated, or a Series such as `pairs()`.
            The match's `unit` by default.
        reference : optional
            The arm that the others are compared with; the first by default.
        level : float
            The confidence level.
        missing : {"either", "as_level", "at_random"}
            How to read gaps in the covariates: whoever chose the treatment did not know those
            values either ("as_level"), or they did, and the values were lost since ("at_random").
            By default the estimate is the first, and the interval covers both.
        inference : {"population", "sample"}
            Whether the interval is for the population that the rows were sampled from, or for the
            effect in these very rows, as when the table is the whole population.
        time : label or list of labels, optional
            The length of each row's follow-up, for all outcomes or for each. A censored time must
            be given here, and never as the outcome.
        at : number, duration or list of them, optional
            The horizons, in the units of `time`, or in days if that holds durations.
        event, censored : optional
            The outcome's values for the event and for censoring. Any others are competing events.

        Returns
        -------
        DataFrame
            A row per outcome, contrast and group, with `estimate`, `std_error`, `ci_low`,
            `ci_high`, `p_value` and `estimand`. `allowance` is how much the interval was widened
            beyond its standard error, and `allowance_for` says why. With arms, `mean_treated` and
            `mean_control` are the adjusted means or risks that give the estimate.
        """
        return effect(
            self._recall(),
            outcome,
            measure=measure,
            adjust=adjust,
            by=by,
            cluster=cluster,
            reference=reference,
            level=level,
            missing=missing,
            inference=inference,
            time=time,
            at=at,
            event=event,
            censored=censored,
        )

    @own_threads()
    def survival(
        self,
        outcome: Hashable,
        time: Hashable,
        *,
        at: object = None,
        event: object = None,
        censored: object = None,
        cluster: Hashable | pd.Series = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Each arm's Kaplan-Meier curve or, if events compete, its cumulative incidence.

        It has a row for each `arm` and `time`, with `estimate`, `std_error`, `ci_low`, `ci_high`,
        the rows `at_risk` and the `events` so far. The times are `at`, or else all at which a row's
        follow-up ends. The other arguments are those of `effect`.
        """
        return survival(self._recall(), outcome, time, at, event, censored, cluster, level)

    @own_threads()
    def dose_response(
        self,
        outcome: Hashable,
        *,
        doses: ArrayLike | None = None,
        reference: float | pd.DataFrame | None = None,
        level: float = 0.95,
        missing: Missing = "either",
    ) -> pd.DataFrame:
        """The mean outcome at each of `doses`, which must lie within the doses kept.

        `reference` is a dose, or a frame of unexposed rows to balance to the matched ones; the
        curve is then the difference from it.
        """
        return dose_response(self._recall(), outcome, doses, reference, level, missing)

    @own_threads()
    def sensitivity(
        self,
        outcome: Labels,
        *,
        measure: Measure = "difference",
        adjust: Adjust = "auto",
        cluster: Hashable | pd.Series = None,
        reference: object = None,
        level: float = 0.95,
        missing: Missing = "either",
        inference: Inference = "population",
        time: Labels = None,
        at: object = None,
        event: object = None,
        censored: object = None,
    ) -> pd.DataFrame:
        """How strong a hidden confounder would have to be: E-values and robustness values.

        Its arguments, estimates and intervals are those of `effect`.
        """
        return sensitivity(
            self._recall(),
            outcome,
            measure=measure,
            adjust=adjust,
            cluster=cluster,
            reference=reference,
            level=level,
            missing=missing,
            inference=inference,
            time=time,
            at=at,
            event=event,
            censored=censored,
        )

    @own_threads()
    def frontier(
        self,
        treatment: Hashable,
        covariates: Labels,
        outcome: Hashable = None,
        *,
        mode: Mode = "kernel",
        estimand: Estimand | None = None,
        treated: object = None,
        treatment_type: TreatmentType | None = None,
        exact: Labels = None,
        sample_weight: Hashable = None,
        trim: bool = False,
        unit: Hashable = None,
        solver: str = "quadprog",
        random_state: int = 0,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Size against balance at eleven penalties, from nearly all rows to the tightest match.

        Columns: `penalty`, `n_kept`, `max_smd` and `max_ks` (`max_corr` for a dose), `gacv`,
        `balanced` (whether the subset keeps the promise), `auto` (the default choice), and the
        effect if `outcome` is given. `match(penalty=...)` returns a balanced row's subset.
        """
        return frontier(
            self._frame,
            treatment,
            covariates,
            outcome,
            mode=mode,
            estimand=estimand,
            treated=treated,
            treatment_type=treatment_type,
            exact=exact,
            sample_weight=sample_weight,
            trim=trim,
            unit=unit,
            solver=solver,
            random_state=random_state,
            progress=progress,
        )

    @own_threads()
    def pairs(self) -> pd.Series:
        """Split the kept rows into close sets, within exact strata: a set number for each row.

        Each set has one row of the smallest arm, and the other arms are shared out evenly, so as to
        make the total Mahalanobis distance small. With `unit`, the sets are of whole units. On the
        original frame, a dropped row has no number.
        """
        return pairs(self._recall())

    @own_threads()
    def merge(self, other: pd.DataFrame | pd.Series, on: Labels) -> pd.DataFrame:
        """Add another table's columns by a left join, and keep the match and the index.

        `on` names columns or index levels of both. A key that `other` has twice is refused, since
        it would repeat a row. A row whose key is missing, or is not in `other`, gets gaps.
        """
        return merge(self._recall(), other, on)

    @own_threads()
    def scores(self) -> pd.DataFrame:
        """`kept`, the SVM's `score` and its `share` for every row of the frame that was matched.

        A row's share is its chance of being kept. With two arms, a higher score is more like the
        treated, and the share falls from 1 to 0 across the margin: at -1 for controls, at 1 for
        the treated. Otherwise it falls at 1. After `weight`, the share is the row's weight, and it
        reaches 0 at twice those scores.
        """
        return scores(self._frame)

    @own_threads()
    def summary(self) -> Summary:
        """The design, the rows kept and the balance reached, for a terminal or a notebook."""
        return summarise(self._recall())

    @own_threads()
    def report(
        self,
        path: str | PathLike[str],
        outcome: Labels = None,
        *,
        labels: Mapping[Any, object] | None = None,
        **options: Any,
    ) -> Path:
        """Write the study as one self-contained HTML file, and return its path.

        `labels` are those of `table_one`, and the other options are those of `effect`.
        """
        return report(self._recall(), path, outcome, labels, options)

    @property
    def plot(self) -> Plots:
        """Figures of the match. They need matplotlib, which is the extra `plot`."""
        return Plots(self._frame)
