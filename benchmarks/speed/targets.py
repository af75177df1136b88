"""The speed targets, each as a figure worked out from the results."""

import math
from contextlib import suppress

import pandas as pd

COVARIATES_MB = 1_000_000 * 20 * 8 / 1e6
SMALL_PLOT = 0.3  # seconds that a figure may take, however quick the match


class Results:
    """Looking up a case that was not run, or an integer program with no result, is a KeyError."""

    def __init__(self, rows):
        gave_none = rows.seconds.isna() & rows.call.str.startswith("pymatchit")
        self.rows = rows[~gave_none].set_index(["study", "call"]).sort_index()

    def __call__(self, study, call, field="seconds"):
        return self.rows.loc[(study, call), field]

    def is_cut_short(self, study, call):
        return str(self(study, call, "note")).startswith("stopped")


def at_least(work, value, limit, form, remark=""):
    return work, form.format(value) + remark, "at least " + form.format(limit), value >= limit


def at_most(work, value, limit, form, remark=""):
    return work, form.format(value) + remark, "at most " + form.format(limit), value <= limit


def largest(get, study, estimand):
    ours, peer = f"largest-{estimand}", f"pymatchit-{estimand}"
    work, times = f"{study}, largest `{estimand}`", 20 if study == "psid" else 200
    remark = " (pymatchit stopped early)" * get.is_cut_short(study, peer)
    speed = get(study, peer) / get(study, ours)
    yield at_least(f"{work}: speed over pymatchit's", speed, times, "{:.0f}x", remark)
    best = get(study, peer, "controls")
    fewest = best - (2 if study == "psid" else max(0.01 * best // 1, 1))
    remark = f" (pymatchit {best:,.0f})"
    yield at_least(f"{work}: controls", get(study, ours, "controls"), fewest, "{:,.0f}", remark)


def faster(get, study, mode, peers, times):
    best = min(peers, key=lambda peer: get(study, peer))
    speed = get(study, best) / get(study, mode)
    yield at_least(f"{study}, {mode}: speed over {best}'s", speed, times, "{:.2f}x")


def growth(get, study, mode, times):
    ratio = get(study, mode) / get("1m", mode)
    yield at_most(f"{study}, {mode}: time over that of 1m", ratio, times, "{:.1f}x")


def seconds(get, study, call, limit):
    yield at_most(f"{study}, {call}: time", 1000 * get(study, call), 1000 * limit, "{:,.0f} ms")


def memory(get, study, mode, limit):
    yield at_most(f"{study}, {mode}: peak memory", get(study, mode, "peak_mb"), limit, "{:,.0f} MB")


def after_the_match(get, study):
    match, calls = get(study, "match"), get.rows.loc[study].index
    plots = [call for call in calls if call.startswith("plot.")]
    slowest = max(plots, key=lambda call: get(study, call), default="plot")
    limits = {"balance_table": 1, "effect": 1, "summary": 1, "frontier": 4}
    for call, limit in (limits | {slowest: max(1, SMALL_PLOT / match)}).items():
        work = f"{study}, {'slowest plot, ' * (call == slowest)}`{call}`: time over the match's"
        ratio = math.inf if get.is_cut_short(study, call) else get(study, call) / match
        yield at_most(work, ratio, limit, "{:.2f}x")


def in_a_cohort(get, study):
    for call in get.rows.loc[study].index.difference(["floor", "match", "pairs"]):
        ratio = get(study, call) / get(study, "match")
        yield at_most(f"{study}, `{call}`: time over the match's", ratio, 1, "{:.2f}x")


TARGETS = [
    *(
        (largest, study, estimand)
        for study in ("cps", "rhc-dummies", "10k", "psid")
        for estimand in ("att", "overlap")
    ),
    (faster, "1m", "linear", ["empirical-calibration", "LinearSVC"], 2),
    (faster, "1m", "kernel", ["MatchIt"], 2),
    (faster, "1m", "kernel", ["empirical-calibration"], 1),
    (faster, "1m", "weight-linear", ["empirical-calibration"], 2),
    (faster, "1m", "weight", ["empirical-calibration"], 1),
    (in_a_cohort, "1m-kept"),
    (seconds, "1m-kept", "pairs", 10),
    (memory, "1m", "kernel", 5 * COVARIATES_MB),
    (faster, "cps", "kernel", ["SVC"], 1),
    (faster, "rhc", "kernel", ["SVC"], 1),
    (growth, "10m", "linear", 12),
    (growth, "10m", "kernel", 12),
    (memory, "10m", "linear", 8000),
    (memory, "10m", "kernel", 8000),
    (growth, "1m-dose", "linear", 3),
    (growth, "1m-dose", "kernel", 6),
    *((after_the_match, study) for study in ("cps", "rhc", "nmes", "1m")),
    (seconds, "500", "kernel", 0.02),
    (seconds, "nsw", "kernel", 0.02),
    (seconds, "import", "import", 0.05),
    (seconds, "cps", "linear", 0.1),
    (seconds, "cps", "kernel", 0.5),
    (seconds, "nmes", "linear", 0.3),
    (seconds, "nmes", "kernel", 3),
    (seconds, "1m", "linear", 2),
    (seconds, "1m", "kernel", 15),
    (memory, "1m", "linear", 2000),
]


def judge(rows):
    """A row for each target whose cases were run."""
    get, found = Results(rows), []
    for target, *given in TARGETS:
        with suppress(KeyError):
            found.extend(target(get, *given))
    table = pd.DataFrame(found, columns=["work", "measured", "target", "met"])
    return table.assign(met=table.met.map({True: "yes", False: "**no**"}))
