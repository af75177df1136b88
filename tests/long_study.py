"""A table that is just long enough to be matched in partitions."""

import numpy as np
import pandas as pd
from scipy.special import expit

ROWS = 262_000
NAMES = ["a", "b", "c", "region"]


def long_table(rows=ROWS, seed=0):
    """Three treatments, `t`, `arm` and `dose`. `cost` is convex in what they depend on."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=NAMES[:3])
    frame["region"] = pd.Series(rng.choice(["east", "north", "west"], rows), dtype="str")
    grade = 0.6 * frame.a + 0.4 * frame.b + 0.3 * (frame.region == "east")
    frame["c"] = frame.c.mask(rng.random(rows) < 0.05)
    frame["t"] = 1 * (rng.random(rows) < expit(grade - 1))
    frame["dose"] = grade / 2 + rng.normal(size=rows)
    frame["arm"] = pd.qcut(frame.dose, 3, labels=["low", "mid", "top"]).astype("str")
    frame["w"], frame["cost"] = rng.uniform(0.5, 2, rows), np.exp(0.7 * grade)
    frame["y"] = frame.cost + frame.t + rng.normal(size=rows)
    return frame
