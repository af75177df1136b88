"""The warnings that a finished match may need."""

from .._core.errors import BalanceWarning, ConvergenceWarning, DataWarning, listing, warn
from .._features.terms import term_names
from .._matching.result import Findings
from .._matching.unmatched import describe_groups
from .._record.record import Record

_NOTABLE = 0.5  # in standard errors of a mean: the missing share of an arm that gets a warning


def warn_of(result: Findings, record: Record) -> None:
    design, notable = record.design, _NOTABLE / min(record.rows_kept) ** 0.5
    if record.trimmed:
        warn(
            "trim=True dropped rows that have no counterparts: "
            f"{describe_groups(record.trimmed, design)}. Effects describe the rest.",
            DataWarning,
        )
    names = term_names(record.before.terms, result.population.study.columns)
    terms = listing(repr(names[term]) for term in result.criteria.waived_terms(result.after))
    unbalanced = terms and f"So {terms} could not be balanced. "
    known = [group for group in record.unmatched if group.standing != "suspect"]
    is_clear = any(group.standing != "level" for group in known)
    if known and (is_clear or unbalanced or sum(group.share for group in known) >= notable):
        fate = (
            "They are kept, and effect() widens its interval for them, but a comparison of your "
            "own will not."
        )
        if record.outside:
            fate = "They stay in the target, so effect() extrapolates to them."
        warn(
            f"Some rows have no counterparts: {describe_groups(known, design)}. {unbalanced}{fate} "
            "Pass trim=True to drop them.",
            BalanceWarning,
        )
        unbalanced = ""
    if unbalanced or record.strata_shortfall >= notable:
        warn(
            f"{_uneven_strata(record)} {unbalanced}effect() weights the strata to make up for it; "
            "in an analysis of your own, compare the arms within strata.",
            BalanceWarning,
        )
    if result.unbalanced:
        warn(
            "The kept rows are not balanced in all covariates together: they have "
            f"{result.unbalanced}. A plain comparison may be confounded."
            + " Leave ratio= out, or lower it, to mend that."
            * bool(design.ratio),
            BalanceWarning,
        )
    if not result.converged:
        better = "less variable weights" if design.is_weighting else "a larger subset"
        warn(
            "The promise of balance is kept, but the solver stopped short of the optimum, so "
            f"{better} may exist.",
            ConvergenceWarning,
        )


def _uneven_strata(record: Record) -> str:
    if not record.strata_thin:
        return "Each exact stratum keeps a row of each arm, even if that exceeds its share."
    return (
        f"{record.strata_thin:,} of the exact strata have too few rows in an arm for a full "
        f"share, and lack {record.strata_shortfall:.1%} of that arm in all: "
        f"{listing(record.strata_thin_names, 5)}."
    )
