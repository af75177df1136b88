"""What the commands share: their arguments, a process for each case, and the setting."""

import argparse
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatchcase
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path

import pandas as pd
import tables

CORES = len(os.sched_getaffinity(0))


def arguments(description, cases):
    parser = argparse.ArgumentParser(description=description, epilog="Cases: " + " ".join(cases))
    parser.add_argument("names", nargs="*", help="cases or studies to run; * is a wildcard")
    parser.add_argument("--threads", type=int, default=CORES, help="for us and the peers alike")
    parser.add_argument("--scale", type=float, default=1.0, help="of the simulated rows")
    parser.add_argument("--update", action="store_true", help="save these cases among the others")
    given = parser.parse_args()

    def chosen(name):
        return {c for c in cases if fnmatchcase(c, name) or fnmatchcase(c, f"{name}:*")}

    if unknown := [name for name in given.names if not chosen(name)]:
        parser.error(f"no case is named {', '.join(unknown)}; --help lists them")
    if given.update and given.scale != 1:
        parser.error("only full-size results are saved")
    wanted = set().union(*map(chosen, given.names or ["*"]))
    given.cases = [case for case in cases if case in wanted]
    return given


def apart(work, *given, copies=1):
    """The rows from `work` in a fresh process; of several at once, each call's slowest."""
    with ProcessPoolExecutor(copies, get_context("spawn"), max_tasks_per_child=1) as pool:
        running = [pool.submit(work, *given) for _ in range(copies)]
        rows = pd.DataFrame([row for each in running for row in each.result()])
    slowest = rows.sort_values("seconds").drop_duplicates("call", keep="last")
    return slowest.set_index("call").loc[rows.call.unique()].reset_index()


def run(name, description, cases, packages):
    """Run the cases asked for. `cases` maps each name to a function of the scale."""
    given = arguments(description, cases)
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = str(given.threads)
    os.environ["MPLBACKEND"] = "agg"
    parts = []
    for case in given.cases:
        print(case, end=" ", flush=True)
        try:
            rows = cases[case](given.scale)
        except Exception as error:  # one absent or broken peer must not lose the whole run
            print(repr(error), end=" ")
            rows = pd.DataFrame([{"call": case.partition(":")[2], "note": type(error).__name__}])
        parts.append(rows.assign(study=case.partition(":")[0]))
        print(*rows.get("seconds", pd.Series()).map("{:.3g}".format), flush=True)
    results = pd.concat(parts, ignore_index=True).reindex(columns=tables.FIELDS)
    if given.scale == 1 and (given.update or not given.names):
        tables.save(name, results, setting(given.threads, packages), merge=bool(given.names))
    print("", *tables.render(name, results).values(), sep="\n")


def setting(threads, packages):
    """The command, hardware and versions of this run."""
    found = re.search(r"model name\s*: (.*)", cpu := Path("/proc/cpuinfo").read_text())
    vectors = "AVX-512, " if "avx512f" in cpu else "AVX2, " if "avx2" in cpu else ""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    ours = ["pandas-svmbalance", "pandas", "numpy", "scipy", "qpsolvers", "quadprog", "matplotlib"]
    versions = [f"Python {platform.python_version()}"]
    versions += [f"{name} {version_of(name)}" for name in [*ours, *packages]]
    command = shlex.join(["python", f"benchmarks/speed/{Path(sys.argv[0]).name}", *sys.argv[1:]])
    return (
        f"`{command}` on {found[1] if found else platform.machine()} ({CORES} cores, {vectors}"
        f"{memory:.0f} GB, {platform.system()}), threads: {threads}. {', '.join(versions)}.\n"
    )


def version_of(package):
    if package != "MatchIt":
        try:
            return version(package)
        except ModuleNotFoundError:
            return "absent"
    code = 'cat(format(packageVersion("MatchIt")), "on R", format(getRversion()))'
    found = shutil.which("Rscript") and subprocess.getoutput(f"Rscript -e '{code}' 2>/dev/null")
    return found or "absent"
