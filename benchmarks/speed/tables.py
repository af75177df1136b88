"""Keep the results files, and make tables of them. As a script, it rewrites the docs' tables."""

import re
from pathlib import Path

import pandas as pd
from targets import judge

ROOT = Path(__file__).resolve().parents[2]
RESULTS = ROOT / "benchmarks" / "results"
PAGE = ROOT / "docs" / "benchmarks.md"

KEY = ["study", "call"]
QUALITY = ["peak_mb", "kept", "controls", "imbalance", "ks"]
FIELDS = [*KEY, "seconds", "repeats", *QUALITY, "note"]
NUMBERS = {
    "seconds": ("Seconds", "{:.3g}"),
    "floors": ("Times the floor", "{:,.0f}"),
    "matches": ("Times the match", "{:.2f}"),
    "peak_mb": ("Peak MB", "{:,.0f}"),
    "kept": ("Rows kept", "{:,.0f}"),
    "controls": ("Controls", "{:,.0f}"),
    "imbalance": ("Worst SMD or r", "{:.3f}"),
    "ks": ("Worst KS", "{:.3f}"),
}


def markdown(table):
    """Columns are padded, so that the table reads well in a terminal too."""
    columns = []
    for name, values in table.dropna(axis=1, how="all").items():
        title, form = NUMBERS.get(name, (name.capitalize(), "{}"))
        cells = [title, *("" if pd.isna(value) else form.format(value) for value in values)]
        width, is_number = max(map(len, cells)), name in NUMBERS
        cells = [cell.rjust(width) if is_number else cell.ljust(width) for cell in cells]
        columns.append([cells[0], "-" * (width - 1) + (":" if is_number else "-"), *cells[1:]])
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*columns, strict=True))


def relative(results):
    def over(call):
        seconds = results[results.call == call].set_index("study").seconds
        return results.seconds / results.study.map(seconds)

    return results.assign(floors=over("floor"), matches=over("match"))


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
        }
    else:
        matches = results[results.call.str.startswith("match")]
        ranked = results[results.call != "floor"].sort_values("floors", ascending=False)
        tables = {
            "shapes": matches[[*KEY, "seconds", *QUALITY, "note"]],
            "distances": ranked[[*KEY, "seconds", "floors", "matches", "note"]],
        }
    return {marker: markdown(table) for marker, table in tables.items()}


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
    page, setting = PAGE.read_text(), (RESULTS / f"{name}_setting.txt").read_text()
    for marker, text in (render(name, read(name)) | {name: setting}).items():
        found = re.search(rf"<!-- {marker} -->\n(.*?)<!-- end -->", page, re.DOTALL)
        page = f"{page[: found.start(1)]}\n{text}\n{page[found.end(1) :]}"
    PAGE.write_text(page)


if __name__ == "__main__":
    for saved in RESULTS.glob("speed*.csv"):
        rewrite(saved.stem)
