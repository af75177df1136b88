"""The small tables of a summary: rows kept, worst balance, regions and the dose."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from .._balance.dependence import DoseSpread, nonlinear_dependence
from .._balance.regions.wording import describe_region
from .._core.design import Design
from .._core.study import Study
from .._core.types import Arm, Floats, Statistic
from .._features.terms import MISSING
from .._matching.unmatched import Unmatched
from .._record.recall import Match

_NAMED_RANGE = 0.015  # of the target population


def worth_naming(groups: Iterable[Unmatched]) -> list[Unmatched]:
    """A search can always find some empty combination, but an empty range is a plain fact."""

    def is_range(group: Unmatched) -> bool:
        return (
            group.region is not None and group.region.is_one_sided and group.share >= _NAMED_RANGE
        )

    return [group for group in groups if group.standing != "suspect" or is_range(group)]


def region_table(match: Match) -> pd.DataFrame:
    arms = match.record.design.arms
    names: dict[int | None, Arm] = dict(enumerate(arms))
    values = ["share", "share_of_others"] if arms else ["mean_dose", "mean_dose_elsewhere"]
    rows = [
        (describe_region(region, match.study), names.get(contrast.arm), *found, z, limit)
        for region, contrast, found, z, limit, _ in match.regions
    ]
    table = pd.DataFrame(rows, columns=["region", "arm", *values, "z", "limit"])
    return table if arms else table.drop(columns="arm")


def unmatched_table(groups: Iterable[Unmatched], design: Design) -> pd.DataFrame:
    rows = [
        (g.name, g.rows, g.share, None if g.arm is None else design.arms[g.arm], g.counterparts)
        for g in groups
    ]
    return pd.DataFrame(rows, columns=["region", "rows", "share", "lacking_arm", "counterparts"])


def row_table(match: Match) -> pd.DataFrame:
    record, design = match.record, match.record.design
    rows = pd.DataFrame(
        {"before": record.rows_before, "kept": record.rows_kept},
        index=pd.Index(design.arms or ["all"], name="arm"),
    )
    rows["dropped"] = rows["before"] - rows["kept"]
    if match.study.units is not None:
        firsts = match.study.one_of_each_unit(np.arange(len(match.study)))
        rows["units_kept"] = match.study.group_sizes(firsts)
    if match.study.weights is not None:
        rows["effective_before"] = record.before.size.max(axis=0)
        rows["effective_kept"] = match.after.size.max(axis=0)
    if design.is_weighting:
        rows["largest_weight"] = match.parts.map(_largest_weights).reduce(np.maximum)
    return rows


def _largest_weights(part: Study) -> Floats:
    largest = np.zeros(len(part.design.kind.names))
    np.maximum.at(largest, part.groups, part.mass)
    return largest


def group_table(match: Match) -> pd.DataFrame:
    """The rows and the worst balance in each group of `by`."""
    groups, statistics = match.record.groups, match.record.design.kind.statistics
    table = pd.DataFrame(
        [(group.before, group.kept, group.worst, group.ks) for group in groups],
        pd.Index([group.name for group in groups], name="group"),
        ["before", "kept", statistics[0], "ks"],
    )
    return table if "ks" in statistics else table.drop(columns="ks")


def imbalances(match: Match) -> dict[Statistic, tuple[Floats, Floats]]:
    """Each statistic's absolute value for every row of the balance table, before and after."""
    before, after = map(match.record.criteria.statistics, (match.record.before, match.after))
    return {name: (np.abs(before[name]), np.abs(after[name])) for name in before}


def worst_table(match: Match) -> pd.DataFrame:
    criteria, names = match.record.criteria, match.names

    def largest(values: Floats, when: str) -> dict[str, object]:
        return {when: values.max(), f"covariate_{when}": names[values.argmax()]}

    found = {
        name: largest(first, "before") | largest(last, "after")
        for name, (first, last) in imbalances(match).items()
    }
    if criteria.design.target.arm is None:
        found["drift"] = largest(criteria.drift(match.after), "after")
    return pd.DataFrame(list(found.values()), index=pd.Index(list(found), name="statistic"))


def dose_table(match: Match) -> pd.DataFrame | None:
    if (facts := match.record.dose) is None:
        return None
    return pd.DataFrame(
        {
            "before": [facts.mean, facts.sd, facts.low, facts.high, facts.dependence],
            "after": [
                *DoseSpread.of(match.parts)[:4],
                nonlinear_dependence(match.study, match.hashes),
            ],
        },
        index=["mean", "sd", "min", "max", "dependence"],
    )


def missing_table(match: Match) -> pd.DataFrame:
    """The share of the rows that lack each covariate, the largest first."""
    before, count = match.record.before, len(match.study.covariates)
    gaps = [at for at, t in enumerate(before.terms) if t.level == MISSING and t.covariate < count]
    labels = [match.study.columns[before.terms[at].covariate].label for at in gaps]
    shares = {"before": before.overall_mean[gaps], "kept": match.after.overall_mean[gaps]}
    table = pd.DataFrame(shares, pd.Index(labels, name="covariate", tupleize_cols=False))
    return table.sort_values("kept", ascending=False, kind="stable")
