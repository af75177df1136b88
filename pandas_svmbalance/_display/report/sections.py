"""What the report says, in order, and its sections on the design and its balance."""

from collections.abc import Hashable, Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from ..._balance.regions.joint import describe_regions
from ..._core.errors import DataError
from ..._core.types import Indices, Labels
from ..._record.recall import Match
from ..._tables.balance import match_table
from ..._tables.compared import compared, read_names
from ..._tables.summary import imbalances
from ..formatting import as_html, plain, to_scale
from ..plots.distribution import distribution
from ..plots.forest import Effects
from ..plots.love import TITLES, love
from ..plots.margin import margin
from ..plots.pvalues import pvalues
from ..summary import summarise
from ..table_one import table_one
from . import methods, page
from .results import results_of

_LOVE_ROWS = 40
_MOST_TERMS = 500  # in a table: a page with tens of thousands of rows cannot be read
_DISTRIBUTIONS = 4
_HEADS = {
    "smd": "SMD",
    "ks": "KS",
    "corr": "correlation",
    "p_value": "p-value",
    "corr_exposed": "correlation with any exposure",
}


def study(match: Match, outcome: Labels, labels: object, options: dict[str, Any]) -> str:
    summary, design = summarise(match), match.study.design
    if outcome is None and options:
        raise DataError(f"{min(options)}= is for an effect, so report() needs an outcome too.")
    # The effect comes first, so that a mistaken outcome is refused before anything is drawn.
    effects, results = (
        (None, []) if outcome is None else results_of(match, summary, outcome, options)
    )
    asked = None if effects is None else options
    return page.document(
        f"{'Weighted' if design.is_weighting else 'Matched'} study of {plain(design.treatment)}",
        [
            page.tag("h2", "Design and rows kept"),
            summary._repr_html_(),
            _flow(match, effects),
            page.tag("h2", "Table 1"),
            *_shortened(match),
            as_html(table_one(match, None, labels, _shown(match))),
            *_balance(match, labels),
            *results,
            page.tag("h2", "Methods"),
            *(page.tag("p", text) for text in methods.paragraphs(summary, asked)),
            page.bullets(methods.references(design, asked)),
        ],
    )


def _shown(match: Match) -> Indices:
    """The terms in the tables. Of very many, those that were or are the least balanced."""
    sizes = next(iter(imbalances(match).values()))
    ranks = np.argsort(np.argsort(np.negative(sizes), kind="stable")).min(axis=0)
    return np.sort(np.argsort(ranks, kind="stable")[:_MOST_TERMS])


def _shortened(match: Match) -> Iterator[str]:
    if (count := len(match.record.before.terms)) > _MOST_TERMS:
        yield page.tag(
            "p",
            f"The tables show the {_MOST_TERMS} of {count:,} covariates and levels that were "
            "least balanced, before or after. table_one() and balance_table() have them all.",
        )


def _flow(match: Match, effects: Effects | None) -> str:
    """The rows at each step from the table to the analysis."""
    record, kept = match.record, len(match.study)
    dropped = "Given no weight" if record.design.is_weighting else "Dropped for balance"
    losses = {
        "With no treatment": record.no_treatment,
        "Of zero survey weight": record.zero_weight,
        "Trimmed, for lack of counterparts": record.rows_trimmed,
        dropped: sum(record.rows_before) - record.rows_trimmed - kept,
    }
    left = kept + sum(losses.values())
    steps = [("In the table", "", f"{left:,}")]
    steps += [
        (why, f"{n:,}", f"{(left := left - n):,}")
        for why, n in losses.items()
        if n or why == dropped
    ]
    for label, rows in effects.each_outcome() if effects else ():
        used = rows["n"].max()
        steps.append((f"Analysed for {label}", f"{kept - used:,}", f"{used:,}"))
    names, lost, remaining = zip(*steps, strict=True)
    return page.table("Flow of rows", names, {"left out": lost, "remaining": remaining})


def _balance(match: Match, names: object) -> Iterator[str]:
    found, design = imbalances(match), match.study.design
    dose = [] if match.record.dose is None else [design.treatment]
    yield page.tag("h2", "Balance")
    yield page.figures(
        page.figure(
            partial(love, match, name, _LOVE_ROWS, None, names),
            f"{TITLES[name]}, before and after.",
        )
        for name in found
    )
    yield from _balance_tables(match, names)
    if match.regions:
        regions = describe_regions(match.regions, match.study, most=10)
        yield page.caution(f"The kept rows are unbalanced beyond chance, with {regions}.")

    terms = match.record.before.terms
    worst = np.argsort(-next(iter(found.values()))[0])
    covariates = [match.study.columns[at] for at in dict.fromkeys(terms[t][0] for t in worst)]
    labels = [*islice((c.label for c in covariates if not c.missing.all()), _DISTRIBUTIONS)]
    drawn = [
        page.figure(partial(distribution, match, label), f"Distribution of {label}.")
        for label in dose + labels
    ]
    caption = "The covariates' p-values. Those above the line show better balance than chance."
    drawn.append(page.figure(partial(pvalues, match), caption))
    if match.whole is not None:
        drawn.append(page.figure(partial(margin, match), "The SVM's scores, and the rows kept."))
    yield page.tag("h2", "Distributions")
    yield page.tag("p", "The covariates shown are those that were least balanced before matching.")
    yield page.figures(drawn)


def _balance_tables(match: Match, labels: object) -> Iterator[str]:
    record, shown = match.record, _shown(match)
    table, scale = match_table(match).iloc[shown], record.criteria.scale[shown]
    labelled = compared(match)[0].labelled(read_names(labels))
    names = [str(labelled[at]) for at in shown]
    means = [name for name in table.columns if name.startswith("mean")]
    statistics = {_head(name): map(_decimals, table[name]) for name in table.columns.drop(means)}
    yield page.table("Covariate", names, statistics)
    yield page.table(
        "Means",
        names,
        {_head(name): map(to_scale, table[name], scale, strict=True) for name in means},
    )
    if {"date", "duration"} & set(record.kinds):
        yield page.tag("p", "Means of times are in days; those of dates count from 1970.")


def _head(column: Hashable) -> str:
    name, _, when = str(column).rpartition("_")
    if name.startswith("mean"):
        return f"{name[len('mean_') :]} {when}".strip()
    return f"{_HEADS.get(name, name.replace('_', ' '))} {when}".strip()


def _decimals(value: float) -> str:
    return "" if np.isnan(value) else f"{value:z,.3f}"
