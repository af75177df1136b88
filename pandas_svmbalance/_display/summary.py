"""The facts of a match, as attributes, as text and as HTML."""

import textwrap
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from html import escape

import pandas as pd

from .._balance.ks import KS_LIMIT
from .._balance.regions.joint import describe_regions
from .._core.design import Design
from .._core.errors import listing
from .._matching.unmatched import Unmatched, describe_groups
from .._record.recall import Match
from .._tables.summary import (
    dose_table,
    group_table,
    missing_table,
    region_table,
    row_table,
    unmatched_table,
    worst_table,
    worth_naming,
)
from .formatting import STATISTICS, arm_names, as_html, counted, number, plain, shortened, to_scale

_WIDTH = 88
_LONGEST_LABEL = 28
_TO_TARGET = "Drift from the target, in SDs"
_AS_RECORDED = (
    "estimand", "penalty", "penalty_rule", "bound", "no_treatment", "zero_weight", "strata",
    "strata_dropped", "strata_dropped_names", "strata_thin", "strata_thin_names",
)  # fmt: skip


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """What `df.svmbal.summary()` returns. Print it, or read its attributes.

    Attributes
    ----------
    design
        `treatment`, `covariates`, `arms`, `estimand`, `mode`, `exact`, `sample_weight` and
        `random_state`, with every default resolved.
    rows : DataFrame
        `before`, `kept` and `dropped` for each arm, and effective sizes if there are weights.
        After `weight`, also the `largest_weight`.
    worst : DataFrame
        The largest value of each statistic `before` and `after`, and the covariates that have them.
    dose : DataFrame or None
        The dose's `mean`, `sd`, `min`, `max` and nonlinear `dependence`, `before` and `after`.
    missing : DataFrame
        The share of the rows that lack each covariate, `before` matching and among those `kept`.
    groups : DataFrame
        For each group of `by`: its rows `before` and `kept`, and its worst balance after.
    target : str
        What was given of an outside population, in words; empty if there is none.
    penalty : float or None
        None if the subset is simply the largest found within the promise.
    penalty_rule : {"auto", "gacv", "given"}
    bound : int or None
        The most rows that any subset within the tolerance could have, where that is known.
    no_treatment, zero_weight : int
        Rows left out before matching. They are not counted in `rows`.
    strata, strata_dropped, strata_thin : int
        A thin stratum keeps all its rows of an arm, and still has less than its share.
    strata_dropped_names, strata_thin_names : tuple of str
        The first few.
    rare : int
        How many covariates are rare indicators that are held sparse.
    strays : tuple
        Rows of the balance table that miss the promise, through rows without counterparts or
        uneven strata.
    regions : DataFrame
        The regions of the covariates in which the kept rows are unbalanced beyond chance.
    unmatched, trimmed : DataFrame
        The groups of rows without counterparts that were kept, and those that were dropped.
    """

    design: Design
    estimand: str
    rows: pd.DataFrame
    worst: pd.DataFrame
    dose: pd.DataFrame | None
    missing: pd.DataFrame
    groups: pd.DataFrame
    target: str
    penalty: float | None
    penalty_rule: str
    bound: int | None
    no_treatment: int
    zero_weight: int
    strata: int
    strata_dropped: int
    strata_dropped_names: tuple[str, ...]
    strata_thin: int
    strata_thin_names: tuple[str, ...]
    strays: tuple[object, ...]
    regions: pd.DataFrame
    unmatched: pd.DataFrame
    trimmed: pd.DataFrame
    is_joint: bool  # whether the joint promise was made
    rare: int
    notes: dict[str, str]  # the last three tables in words, by heading

    @property
    def is_drawn(self) -> bool:
        """Whether the rows were drawn from shares."""
        return self.is_joint and not self.design.is_weighting

    @property
    def population(self) -> str:
        """Whom an effect from this match describes."""
        design = self.design
        whom = plain(design.target.in_words(design.treatment, design.arms))
        whom += ", less those without counterparts" * bool(len(self.trimmed))
        return whom + (", as weighted" if design.sample_weight is not None else "")

    @property
    def promise(self) -> str:
        """The balance that the subset was required to have."""
        design = self.design
        low, high = min(design.limits), max(design.limits)
        limit = f"{low:g}" if low == high else f"its own tolerance ({low:g} to {high:g})"
        text = f"every {STATISTICS[design.kind.statistics[0]]} within {limit}"
        if design.mode == "kernel" and "ks" in design.kind.statistics:
            text += f", and every KS distance within {KS_LIMIT:g} or what chance allows"
        text += ", for each pair of arms" * (len(design.arms) > 2)
        text += "; and no region of the covariates unbalanced beyond chance" * self.is_joint
        return text + f"; overall and in each group of {_labels(design.by, 6)}" * bool(design.by)

    @property
    def ratio(self) -> str:
        """The ratio of the arms that was asked for, in words; empty if none was."""
        design, what = self.design, "row" if self.design.unit is None else "unit"
        if design.ratio is None:
            return ""
        text = f"{counted(design.ratio, 'control')} for each treated {what}"
        if len(design.arms) > 2:
            text = f"{counted(design.ratio, what)} of each other arm for each treated {what}"
            text = text if design.target.arm is not None else f"as many {what}s in every arm"
        return text + ", in every stratum" * bool(design.exact)

    @property
    def left_out(self) -> str:
        """The rows that took no part in the match, in words; empty if there were none."""
        reasons = {"with no treatment": self.no_treatment, "of zero weight": self.zero_weight}
        return " and ".join(f"{counted(n, 'row')} {why}" for why, n in reasons.items() if n)

    @property
    def gaps(self) -> str:
        """How much of each covariate the kept rows lack, in words; empty if nothing."""
        shares = self.missing["kept"][self.missing["kept"] > 0]
        each = (f"{plain(label)} in {number(100 * share, 2)}%" for label, share in shares.items())
        return f"{listing(each)} of the kept rows" * bool(len(shares))

    def __repr__(self) -> str:
        facts = _facts(self)
        indent = max(len(name) for name, _ in facts) + 2
        lines = [
            textwrap.fill(
                text, _WIDTH, initial_indent=name.ljust(indent), subsequent_indent=" " * indent
            )
            for name, text in facts
        ]
        return "\n\n".join(["\n".join(lines), *map(_as_text, _tables(self))])

    def _repr_html_(self) -> str:
        facts = "".join(
            f'<tr><th scope="row" style="text-align:left">{name}</th>'
            f'<td style="text-align:left">{escape(text)}</td></tr>'
            for name, text in _facts(self)
        )
        tables = "".join(map(as_html, _tables(self)))
        # The classes stop a notebook from typesetting a label's dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{facts}</table>{tables}</div>'


def summarise(match: Match) -> Summary:
    record = match.record
    unmatched = worth_naming(record.unmatched)
    return Summary(
        design=match.study.design,
        rows=row_table(match),
        worst=worst_table(match),
        dose=dose_table(match),
        missing=missing_table(match),
        groups=group_table(match),
        target=_target(match),
        strays=tuple(match.names[term] for term in record.criteria.waived_terms(match.after)),
        regions=region_table(match),
        unmatched=unmatched_table(unmatched, record.design),
        trimmed=unmatched_table(record.trimmed, record.design),
        is_joint=record.joint,
        rare=len(record.rare),
        notes=_notes(match, unmatched),
        **{name: getattr(record, name) for name in _AS_RECORDED},
    )


def _target(match: Match) -> str:
    if (outside := match.record.outside) is None:
        return ""
    labels = _labels((match.study.columns[at].label for at in outside.named), 12)
    source = "published means or shares"
    if outside.rows is not None:
        source = f"a table of {outside.rows:,.0f} effective rows, with values"
    what = "rows" if match.study.units is None else "units"
    return f"{source} of {labels}; {outside.support:,.0f} effective {what} here resemble it"


def _notes(match: Match, unmatched: list[Unmatched]) -> dict[str, str]:
    record, design = match.record, match.record.design
    together = "no region of the covariates is unbalanced beyond chance"
    if match.regions:
        together = f"unbalanced beyond chance: {describe_regions(match.regions, match.study)}"
    notes = {
        "Trimmed": describe_groups(record.trimmed, design),
        "No counterparts": describe_groups(unmatched, design),
        "Joint balance": together,
    }
    return {name: plain(text) for name, text in notes.items() if text}


def _facts(summary: Summary) -> list[tuple[str, str]]:
    design = summary.design
    facts = {
        "Treatment": f"{plain(design.treatment)} ({design.kind})",
        "Covariates": _labels(design.covariates, 12),
        "Missing": summary.gaps,
        "Weights": _weights(design),
        "Exact": bool(design.exact) and _strata(summary),
        "Estimand": f"{summary.estimand}: the effect in {summary.population}",
        "Target": summary.target,
        "Ratio": summary.ratio,
        "Unit": design.unit is not None and f"{plain(design.unit)}, whose rows stay together",
        "Mode": f"{design.mode}: balances {design.kind.aims[design.mode]}",
        "Promise": summary.promise,
        "Exception": bool(summary.strays)
        and f"{_labels(summary.strays, 6)} could not be balanced, for lack of counterparts",
        **summary.notes,
        "Penalty": _penalty(summary),
        "Size bound": summary.bound is not None and _bound(summary),
        "Left out": summary.left_out,
    }
    return [(name, text) for name, text in facts.items() if isinstance(text, str) and text]


def _weights(design: Design) -> str:
    survey = "" if design.sample_weight is None else plain(design.sample_weight)
    if not design.is_weighting:
        return survey
    return f"{plain(design.weight_name)}, which balance the rows" + f" and include {survey}" * bool(
        survey
    )


def _penalty(summary: Summary) -> str:
    if summary.design.ratio and summary.design.target.is_fixed:
        return "none: the ratio sets the size"
    if summary.penalty is None and summary.design.is_weighting:
        return "none: these are the least variable weights found within the promise"
    if summary.penalty is None:
        return "none: this is the largest subset found within the promise"
    how = {"auto": "chosen automatically", "gacv": "chosen by GACV", "given": "as given"}
    return f"{number(summary.penalty, 3)} ({how[summary.penalty_rule]})"


def _strata(summary: Summary) -> str:
    design = summary.design
    text = f"{_labels(design.exact, 6)}: {counted(summary.strata, 'stratum', 'strata')}"
    lack = f"with {design.kind.no_comparison}"
    for words, count, names in (
        (f"dropped {{:,}} {lack}", summary.strata_dropped, summary.strata_dropped_names),
        ("{:,} with too few rows for a full share", summary.strata_thin, summary.strata_thin_names),
    ):
        if count:
            more = ", ..." if count > len(names) else ""
            text += f"; {words.format(count)} ({_labels(names, len(names))}{more})"
    return text


def _bound(summary: Summary) -> str:
    role = summary.design.target.role
    kind = {"treated": "every treated row", "control": "every control"}.get(role, "equal arms")
    return (
        f"no subset with {kind} within the tolerance has more than {summary.bound:,} rows; "
        f"this one has {summary.rows['kept'].sum():,}"
    )


def _tables(summary: Summary) -> list[pd.DataFrame]:
    """The summary's tables, with every cell as text."""
    counts = summary.rows.map("{:,.0f}".format)
    if "largest_weight" in counts:
        counts["largest_weight"] = summary.rows["largest_weight"].map("{:,.1f}".format)
    counts = counts.rename(columns=lambda name: name.replace("_", " "))
    counts = counts.set_axis(arm_names(summary.design)).rename_axis(columns="Rows")

    def largest(found: pd.Series, when: str) -> str:
        covariate = shortened(found[f"covariate_{when}"], _LONGEST_LABEL)
        return f"{found[when]:.3f} ({covariate})" if pd.notna(found[when]) else ""

    def table(corner: str, rows: list[list[str]]) -> pd.DataFrame:
        columns = pd.Index(["before", "after"], name=corner)
        return pd.DataFrame([row[1:] for row in rows], [row[0] for row in rows], columns)

    title = "Worst pair of arms" if len(summary.design.arms) > 2 else "Worst balance"
    worst = [
        [
            _TO_TARGET if name == "drift" and summary.target else STATISTICS[name],
            largest(found, "before"),
            largest(found, "after"),
        ]
        for name, found in summary.worst.iterrows()
    ]
    groups = [_group_cells(summary.groups)] if len(summary.groups) else []
    if (dose := summary.dose) is None:
        return [counts, table(title, worst), *groups]

    worst.insert(-1, ["Nonlinear dependence", *(f"{v:.3f}" for v in dose.loc["dependence"])])
    mean, sd, low, high = dose.to_numpy()[:4]

    def end(value: float) -> str:
        return to_scale(value, min(abs(value), sd[1]))

    spread = [
        ["Mean", *(to_scale(value, sd[1]) for value in mean)],
        ["SD", to_scale(sd[0], sd[1]), f"{to_scale(sd[1], sd[1])} ({sd[1] / sd[0]:.0%} kept)"],
        ["Range", *(f"{end(a)} to {end(b)}" for a, b in zip(low, high, strict=True))],
    ]
    return [counts, table(title, worst), table("Dose", spread), *groups]


def _group_cells(groups: pd.DataFrame) -> pd.DataFrame:
    cells = groups.iloc[:, :2].map("{:,}".format).join(groups.iloc[:, 2:].map("{:.3f}".format))
    cells = cells.rename(index=lambda name: shortened(name, 2 * _LONGEST_LABEL), columns=STATISTICS)
    return cells.rename_axis(index=None, columns="Groups")


def _as_text(table: pd.DataFrame) -> str:
    side = (
        "right" if table.columns.name in ("Rows", "Groups") else "left"
    )  # the others have words in them
    table = table.map("  {}".format).rename(columns="  {}".format)
    if side == "left":
        table = table.apply(lambda cells: cells.str.ljust(cells.str.len().max()))
    return "\n".join(map(str.rstrip, table.to_string(justify=side).splitlines()))


def _labels(labels: Iterable[Hashable], most: int) -> str:
    return listing(map(plain, labels), most)
