"""The facts of a match, as attributes, as text and as HTML."""

import textwrap
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

from ._balance import Balance, standardise
from ._dependence import nonlinear_dependence
from ._errors import listing
from ._promise import KS_LIMIT
from ._recall import Match
from ._regions import joint
from ._regions.wording import describe
from ._study import Array, Design
from ._unmatched import Unmatched, in_words

Grid = list[list[str]]  # a header row, then rows that each begin with their name

_WIDTH = 88
_LONGEST_LABEL = 28
_NAMED_RANGE = 0.015  # of the target population
STATISTICS = {
    "smd": "|SMD|",
    "ks": "KS distance",
    "corr": "|correlation|",
    "corr_exposed": "|correlation| with any exposure",
    "drift": "Drift from all rows, in SDs",
}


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
    worst : DataFrame
        The largest value of each statistic `before` and `after`, and the covariates that have them.
    dose : DataFrame or None
        The dose's `mean`, `sd`, `min`, `max` and nonlinear `dependence`, `before` and `after`.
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
    strays : tuple
        Rows of the balance table that miss the promise, through rows without counterparts or
        uneven strata.
    regions : DataFrame
        The regions of the covariates in which the kept rows are unbalanced beyond chance.
    unmatched, trimmed : DataFrame
        The groups of rows without counterparts that were kept, and those that were dropped.
    """

    design: Design
    rows: pd.DataFrame
    worst: pd.DataFrame
    dose: pd.DataFrame | None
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
    is_drawn: bool  # whether the rows were drawn from shares, under the joint promise
    notes: dict[str, str]  # the last three tables in words, by heading

    @property
    def estimand(self) -> str:
        return self.design.estimand + " (trimmed)" * bool(len(self.trimmed))

    @property
    def population(self) -> str:
        """Whom an effect from this match describes."""
        design = self.design
        if design.target is not None:
            arm = f"{plain(design.treatment)} = {plain(design.arms[design.target])}"
            whom = f"the {'treated' if design.estimand == 'att' else 'control'} rows ({arm})"
        elif design.estimand == "ate":
            whom = "the whole sample"
        else:
            whom = "the kept rows only, who may differ from the whole sample"
        whom += ", less those without counterparts" * bool(len(self.trimmed))
        return whom + (", as weighted" if design.sample_weight is not None else "")

    @property
    def promise(self) -> str:
        """The balance that the subset was required to have."""
        design = self.design
        low, high = min(design.limits), max(design.limits)
        limit = f"{low:g}" if low == high else f"its own tolerance ({low:g} to {high:g})"
        text = f"every {STATISTICS['corr' if design.is_dose else 'smd']} within {limit}"
        if design.mode == "kernel" and not design.is_dose:
            text += f", and every KS distance within {KS_LIMIT:g} or what chance allows"
        text += ", for each pair of arms" * (len(design.arms) > 2)
        return text + "; and no region of the covariates unbalanced beyond chance" * self.is_drawn

    @property
    def left_out(self) -> str:
        """The rows that took no part in the match, in words; empty if there were none."""
        reasons = {"with no treatment": self.no_treatment, "of zero weight": self.zero_weight}
        return " and ".join(f"{counted(n, 'row')} {why}" for why, n in reasons.items() if n)

    def __repr__(self) -> str:
        facts = _facts(self)
        indent = max(len(name) for name, _ in facts) + 2
        lines = [
            textwrap.fill(
                text, _WIDTH, initial_indent=name.ljust(indent), subsequent_indent=" " * indent
            )
            for name, text in facts
        ]
        return "\n\n".join(["\n".join(lines), *map(_text_table, _grids(self))])

    def _repr_html_(self) -> str:
        facts = "".join(
            f'<tr><th scope="row" style="text-align:left">{name}</th>'
            f'<td style="text-align:left">{escape(text)}</td></tr>'
            for name, text in _facts(self)
        )
        tables = "".join(map(html_table, _grids(self)))
        # The classes stop a notebook from typesetting a label's dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{facts}</table>{tables}</div>'


def summarise(match: Match) -> Summary:
    record = match.record
    unmatched = list(filter(_is_worth_naming, record.unmatched))
    return Summary(
        design=match.study.design,
        rows=_rows(match),
        worst=_worst(match),
        dose=_dose(match),
        penalty=record.penalty,
        penalty_rule=record.penalty_rule,
        bound=record.bound,
        no_treatment=record.no_treatment,
        zero_weight=record.zero_weight,
        strata=record.strata,
        strata_dropped=record.strata_dropped,
        strata_dropped_names=record.strata_dropped_names,
        strays=tuple(match.names[term] for term in record.promise.pardoned(match.after)),
        strata_thin=record.strata_thin,
        strata_thin_names=record.strata_thin_names,
        regions=_regions(match),
        unmatched=_groups(unmatched, record.design),
        trimmed=_groups(record.trimmed, record.design),
        is_drawn=record.joint,
        notes=_notes(match, unmatched),
    )


def _is_worth_naming(group: Unmatched) -> bool:
    """A search can always find some empty combination, but an empty range is a plain fact."""
    is_range = group.region is not None and group.region.is_one_sided
    return group.standing != "suspect" or (is_range and group.share >= _NAMED_RANGE)


def _regions(match: Match) -> pd.DataFrame:
    arms = match.record.design.arms
    values = ["share", "share_of_others"] if arms else ["mean_dose", "mean_dose_elsewhere"]
    rows = [
        (describe(region, match.study), None if arm is None else arms[arm], *found, z, limit)
        for region, (arm, _), found, z, limit, _ in match.regions
    ]
    table = pd.DataFrame(rows, columns=["region", "arm", *values, "z", "limit"])
    return table if arms else table.drop(columns="arm")


def _groups(groups: Iterable[Unmatched], design: Design) -> pd.DataFrame:
    rows = [
        (g.name, g.rows, g.share, None if g.arm is None else design.arms[g.arm], g.counterparts)
        for g in groups
    ]
    return pd.DataFrame(rows, columns=["region", "rows", "share", "lacking_arm", "counterparts"])


def _notes(match: Match, unmatched: list[Unmatched]) -> dict[str, str]:
    record, design = match.record, match.record.design
    together = "no region of the covariates is unbalanced beyond chance"
    if match.regions:
        together = f"unbalanced beyond chance: {joint.in_words(match.regions, match.study)}"
    notes = {
        "Trimmed": in_words(record.trimmed, design),
        "No counterparts": in_words(unmatched, design),
        "Joint balance": together,
    }
    return {name: plain(text) for name, text in notes.items() if text}


def _rows(match: Match) -> pd.DataFrame:
    record, design = match.record, match.record.design
    rows = pd.DataFrame(
        {"before": record.rows_before, "kept": record.rows_kept},
        index=pd.Index(design.arms or ["all"], name="arm"),
    )
    rows["dropped"] = rows["before"] - rows["kept"]
    if design.sample_weight is not None:
        rows["effective_before"] = record.before.size.max(axis=0)
        rows["effective_kept"] = match.after.size.max(axis=0)
    return rows


def imbalances(match: Match) -> dict[str, tuple[Array, Array]]:
    """Each statistic's absolute value for every row of the balance table, before and after."""
    design, before, after = match.record.design, match.record.before, match.after
    scale = before.scale(design)

    def sizes(balance: Balance) -> dict[str, Array]:
        if design.is_dose:
            return dict(zip(("corr", "corr_exposed"), np.abs(balance.corr.T), strict=False))
        return {"smd": np.abs(balance.smd(scale)), "ks": balance.ks.max(axis=1)}

    first, last = sizes(before), sizes(after)
    return {name: (first[name], last[name]) for name in first}


def _worst(match: Match) -> pd.DataFrame:
    design, before, names = match.record.design, match.record.before, match.names

    def largest(values: Array, when: str) -> dict[str, object]:
        return {when: values.max(), f"covariate_{when}": names[values.argmax()]}

    found = {
        name: largest(first, "before") | largest(last, "after")
        for name, (first, last) in imbalances(match).items()
    }
    if design.target is None:
        gaps = match.after.mean - before.overall_mean[:, None]
        drift = np.abs(standardise(gaps, before.scale(design)[:, None]))
        found["drift"] = largest(drift.max(axis=1), "after")
    return pd.DataFrame(list(found.values()), index=pd.Index(list(found), name="statistic"))


def _dose(match: Match) -> pd.DataFrame | None:
    if (facts := match.record.dose) is None:
        return None
    return pd.DataFrame(
        {
            "before": [facts.mean, facts.sd, facts.low, facts.high, facts.dependence],
            "after": [*match.study.dose_spread(), nonlinear_dependence(match.study, match.hashes)],
        },
        index=["mean", "sd", "min", "max", "dependence"],
    )


def _facts(summary: Summary) -> list[tuple[str, str]]:
    design = summary.design
    kind = "a dose" if design.is_dose else f"{len(design.arms)} arms"
    if design.zero_mass:
        kind += " that is zero for many rows"
    aim = "means and distributions" if design.mode == "kernel" else "means only"
    if design.is_dose:
        aim = "correlations" + (" and nonlinear dependence" if design.mode == "kernel" else " only")
    facts = {
        "Treatment": f"{plain(design.treatment)} ({kind})",
        "Covariates": _labels(design.covariates, 12),
        "Weights": design.sample_weight is not None and plain(design.sample_weight),
        "Exact": bool(design.exact) and _strata(summary),
        "Estimand": f"{summary.estimand}: the effect in {summary.population}",
        "Mode": f"{design.mode}: balances {aim}",
        "Promise": summary.promise,
        "Exception": bool(summary.strays)
        and f"{_labels(summary.strays, 6)} could not be balanced, for lack of counterparts",
        **summary.notes,
        "Penalty": _penalty(summary),
        "Size bound": summary.bound is not None and _bound(summary),
        "Left out": summary.left_out,
    }
    return [(name, text) for name, text in facts.items() if isinstance(text, str) and text]


def _penalty(summary: Summary) -> str:
    if summary.penalty is None:
        return "none: this is the largest subset found within the promise"
    how = {"auto": "chosen automatically", "gacv": "chosen by GACV", "given": "as given"}
    return f"{number(summary.penalty, 3)} ({how[summary.penalty_rule]})"


def _strata(summary: Summary) -> str:
    design = summary.design
    text = f"{_labels(design.exact, 6)}: {counted(summary.strata, 'stratum', 'strata')}"
    lack = "with one dose only" if design.is_dose else "with no rows in one arm"
    for words, count, names in (
        (f"dropped {{:,}} {lack}", summary.strata_dropped, summary.strata_dropped_names),
        ("{:,} with too few rows for a full share", summary.strata_thin, summary.strata_thin_names),
    ):
        if count:
            more = ", ..." if count > len(names) else ""
            text += f"; {words.format(count)} ({_labels(names, len(names))}{more})"
    return text


def _bound(summary: Summary) -> str:
    kind = {"att": "every treated row", "atc": "every control"}.get(summary.estimand, "equal arms")
    return (
        f"no subset with {kind} within the tolerance has more than {summary.bound:,} rows; "
        f"this one has {summary.rows['kept'].sum():,}"
    )


def _grids(summary: Summary) -> list[Grid]:
    rows = summary.rows
    counts = [["Rows", *(name.replace("_", " ") for name in rows.columns)]]
    for name, row in zip(arm_names(summary.design), rows.to_numpy(), strict=True):
        counts.append([name, *(f"{count:,.0f}" for count in row)])

    several = len(summary.design.arms) > 2
    worst = [["Worst pair of arms" if several else "Worst balance", "before", "after"]]
    for statistic, found in summary.worst.iterrows():
        cells = [
            f"{found[when]:.3f} ({shortened(found[f'covariate_{when}'], _LONGEST_LABEL)})"
            if pd.notna(found[when])
            else ""
            for when in ("before", "after")
        ]
        worst.append([STATISTICS[str(statistic)], *cells])
    if (dose := summary.dose) is None:
        return [counts, worst]

    worst.insert(-1, ["Nonlinear dependence", *(f"{v:.3f}" for v in dose.loc["dependence"])])
    mean, sd, low, high = dose.to_numpy()[:4]

    def end(value: float) -> str:
        return to_scale(value, min(abs(value), sd[1]))

    spread = [
        ["Dose", "before", "after"],
        ["Mean", *(to_scale(value, sd[1]) for value in mean)],
        ["SD", to_scale(sd[0], sd[1]), f"{to_scale(sd[1], sd[1])} ({sd[1] / sd[0]:.0%} kept)"],
        ["Range", *(f"{end(a)} to {end(b)}" for a, b in zip(low, high, strict=True))],
    ]
    return [counts, worst, spread]


def _text_table(grid: Grid) -> str:
    widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
    pad = str.rjust if _all_numbers(grid) else str.ljust
    return "\n".join(
        "   ".join([name.ljust(widths[0]), *map(pad, cells, widths[1:])]).rstrip()
        for name, *cells in grid
    )


def html_table(grid: Grid) -> str:
    """A table whose cells are all escaped."""
    side = "right" if _all_numbers(grid) else "left"

    def line(row: list[str], tag: str, scope: str) -> str:
        cells = "".join(f'<{tag} style="text-align:{side}">{escape(c)}</{tag}>' for c in row[1:])
        return f'<tr><th scope="{scope}" style="text-align:left">{escape(row[0])}</th>{cells}</tr>'

    body = "".join(line(row, "td", "row") for row in grid[1:])
    return f"<table><thead>{line(grid[0], 'th', 'col')}</thead><tbody>{body}</tbody></table>"


def _all_numbers(grid: Grid) -> bool:
    return not any("(" in cell for row in grid[1:] for cell in row[1:])


def arm_names(design: Design) -> list[str]:
    """Each arm's value, with its role where it has one."""
    names = [plain(arm) for arm in design.arms]
    if len(names) == 2:
        return [
            name if name.casefold() == role else f"{role} ({name})"
            for role, name in zip(("control", "treated"), names, strict=True)
        ]
    return names or ["all doses"]


def plain(label: object) -> str:
    """A label as one line of text, with no character that a terminal would act on."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(label))


def shortened(label: object, most: int) -> str:
    """A label cut in the middle, since levels of one covariate differ at the end."""
    text, half = plain(label), (most - 3) // 2
    return text if len(text) <= most else f"{text[:half]}...{text[-half:]}"


def number(value: float, digits: int = 4) -> str:
    """A number to some significant digits, and to the unit if that is more."""
    if np.isnan(value):
        return ""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:.{digits}g}"


def to_scale(value: float, scale: float) -> str:
    """A number with the decimals that show three digits of `scale`, such as its error."""
    if not (0 < scale < np.inf and np.isfinite(value)):
        return number(value)
    place = int(np.floor(np.log10(scale))) - 2
    if place < -8 or abs(value) >= 1e15:
        return number(value, 6)
    return f"{value:z,.{max(-place, 0)}f}"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def _labels(labels: Iterable[Hashable], most: int) -> str:
    return listing(map(plain, labels), most)
