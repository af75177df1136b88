"""Time every call on tables of many shapes, and list them by their distance from the floor."""

from functools import partial

import runner
from calls import calls, time_calls
from measure import timed
from studies import SHAPES, load

TIMER = partial(timed, long=0.5, budget=0.2)
LIMIT = 20  # seconds for one call


def work(shape, scale):
    # A small study loads every module first, so that a slow call needs no warm-up of its own.
    results = {}
    for name, call in calls(load("500"), results):
        results[name] = call()
    return time_calls(load(shape, scale), TIMER, LIMIT)


CASES = {shape: partial(runner.apart, work, shape) for shape in SHAPES}
CASES["several-processes"] = partial(runner.apart, work, "plain", copies=max(runner.CORES, 2))

if __name__ == "__main__":
    runner.run("speed_wide", __doc__, CASES, ["pyarrow"])
