"""The way in: solve whichever design was asked for."""

from functools import partial

from .._core.outside import Outside
from .._core.study import Study
from .._core.types import Penalty
from .groups import match_groups
from .matcher import Matcher, Subset
from .outside import match_outside
from .partitioned.matcher import PartitionedMatcher, prepare_table
from .partitioned.result import PartitionedResult
from .partitioned.table import Table, is_long, whole_table_options
from .preparation import prepare
from .result import Findings, Result
from .sizes import Solved, at_ratio

_MOST_TIED = 0.05  # of the kept rows; two ways of drawing them disagree on a tenth of those


def solve_design(
    study: Study, rule: Penalty, solver: str, outside: Outside | None = None
) -> Findings:
    if not _is_long(study):
        return _solve_whole(study, rule, solver, outside)
    subset = (matcher := prepare_any(study, solver)).match(rule)
    if any(solution.tied > _MOST_TIED for solution in subset.solutions):
        subset = (matcher := _prepare_partitioned(study, solver)).match(rule)
    return result_of(matcher, subset)


def prepare_any(study: Study, solver: str, with_ks: bool = False) -> Matcher:
    """The matcher that suits the study.

    A long table must give the rows that it would under Dask, so it is drawn in partitions. Linear
    mode is quicker whole, and then differs only where many rows tie on the margin.
    """
    if _is_long(study) and study.design.mode == "kernel":
        return _prepare_partitioned(study, solver, with_ks)
    return prepare(study, solver, with_ks)


def _prepare_partitioned(study: Study, solver: str, with_ks: bool = False) -> Matcher:
    return prepare_table(Table.in_memory(study), solver, with_ks)


def result_of(matcher: Matcher, subset: Subset) -> Findings:
    if isinstance(matcher, PartitionedMatcher):
        return PartitionedResult.of(matcher.task, subset)
    return Result.of(matcher.task, subset)


def _is_long(study: Study) -> bool:
    design = study.design
    return is_long(design, len(study)) and not (study.rare or whole_table_options(design))


def _solve_whole(
    study: Study, rule: Penalty, solver: str, outside: Outside | None = None
) -> Result:
    design = study.design
    if outside is not None:
        solve, weigh = (partial(_solve_whole, rule=each, solver=solver) for each in (rule, "auto"))
        return match_outside(study, outside, solve, weigh)
    if design.by:
        return match_groups(study, rule, solver)
    matcher = prepare(study, solver)
    solved = Solved(matcher.task, matcher.match(rule))
    if design.ratio and design.target.is_fixed:  # under "overlap" it is part of the one problem
        (solved,) = at_ratio([solved], design.ratio)
    return Result.of(solved.task, solved.subset)
