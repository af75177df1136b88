"""Keep the results files, and make tables of them. As a script, it rewrites the docs' tables."""

import sys
from pathlib import Path

import pandas as pd
from targets import judge

sys.path.append(str(Path(__file__).resolve().parents[1]))
from pages import RESULTS, ROOT, fill, markdown

PAGES = ROOT / "docs" / "benchmarks.md", RESULTS / "speed.md"

KEY = ["study", "call"]
QUALITY = ["peak_mb", "kept", "controls", "imbalance", "ks"]
FIELDS = [*KEY, "seconds", "repeats", *QUALITY, "note"]
NUMBERS = {
    "seconds": ("Seconds", "{:.3g}"),
    "linear": ("Linear mode, seconds", "{:.3g}"),
    "default": ("Default mode, seconds", "{:.3g}"),
    "floors": ("Times the floor", "{:,.0f}"),
    "matches": ("Times the match", "{:.2f}"),
    "peak_mb": ("Peak MB", "{:,.0f}"),
    "kept": ("Rows kept", "{:,.0f}"),
    "controls": ("Controls", "{:,.0f}"),
    "imbalance": ("Worst SMD or r", "{:.3f}"),
    "ks": ("Worst KS", "{:.3f}"),
}


def relative(results):
    def over(call):
        seconds = results[results.call == call].set_index("study").seconds
        return results.seconds / results.study.map(seconds)

    return results.assign(floors=over("floor"), matches=over("match"))


def by_mode(results, linear, default):
    """Our seconds in each mode, a row for each study."""
    ours = results[results.call.isin([linear, default])]
    seconds = ours.pivot(index="study", columns="call", values="seconds").loc[ours.study.unique()]
    return (
        seconds.reindex(columns=[linear, default])
        .set_axis(["linear", "default"], axis=1)
        .reset_index()
    )


def render(name, results):
    """The tables of a run, by the names of their markers in the docs."""
    results = relative(results)
    if name == "speed":
        # A study's calls are listed from its floor on; before that come the matchers.
        later = (results.call == "floor").groupby(results.study).cummax()
        calls = results[later & ~results.call.isin(["floor", "match linear"])]
        tables = {
            "matchers": results[~later][[*KEY, "seconds", *QUALITY, "note"]],
            "calls": calls[[*KEY, "seconds", "matches", "note"]],
            "targets": judge(results),
            "modes": by_mode(results, "linear", "kernel"),
            "million": results[~later & (results.study == "1m")][["call", "seconds", *QUALITY]],
            "largest": results[results.call.str.endswith("-att")][[*KEY, "seconds", "controls"]],
        }
    elif name == "speed_scale":
        is_match = results.imbalance.notna()
        tables = {
            "scale": results[is_match][[*KEY, "seconds", "peak_mb", "kept", "imbalance"]],
            "scale_calls": results[~is_match][[*KEY, "seconds", "peak_mb", "note"]],
        }
    else:
        matches = results[results.call.str.startswith("match")]
        ranked = results[results.call != "floor"].sort_values("floors", ascending=False)
        tables = {
            "shapes_by_mode": by_mode(results, "match linear", "match"),
            "shapes": matches[[*KEY, "seconds", *QUALITY, "note"]],
            "distances": ranked[[*KEY, "seconds", "floors", "matches", "note"]],
        }
    return {marker: markdown(table, NUMBERS) for marker, table in tables.items()}


def read(name):
    return pd.read_csv(RESULTS / f"{name}.csv", dtype={"study": str})


def save(name, results, setting, merge):
    path, record = RESULTS / f"{name}.csv", RESULTS / f"{name}_setting.txt"
    if merge and path.exists():
        both = pd.concat([read(name), results]).set_index(KEY)
        results = both[~both.index.duplicated("last")].loc[both.index.unique()].reset_index()
        setting = f"{record.read_text()}\nThen, for some rows: {setting}"
    results.to_csv(path, index=False, float_format="%.8g")
    record.write_text(setting)
    rewrite(name)


def rewrite(name):
    fill(render(name, read(name)) | {name: (RESULTS / f"{name}_setting.txt").read_text()}, *PAGES)


if __name__ == "__main__":
    for saved in RESULTS.glob("speed*.csv"):
        rewrite(saved.stem)
