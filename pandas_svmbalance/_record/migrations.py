"""Bring a stored match from each earlier format version to the next. These work on JSON alone."""

from copy import deepcopy

import numpy as np

from .._input.columns import level_name
from .schema import Json


def _from_version_1(match: Json) -> Json:
    exact: list[Json] = [[]] * len(match["design"]["exact"])
    arms = [level_name(arm) for arm in match["design"]["arms"]]
    arms = ["0", "1"] if len(arms) == 2 else arms
    return match | {
        "design": match["design"] | {"trim": False},
        "exact_levels": [None] * len(exact),
        "strata_thin": 0,
        "strata_thin_names": [],
        "strata_shortfall": 0.0,
        "strata_shares": [],
        "unmatched": [],
        "trimmed": [],
        "joint": False,
        # Version 1 hashed columns and levels in the order given, but several arms by name.
        "ranks": [
            [0, *np.argsort(np.argsort(arms)).tolist()],
            *([1 + at, *range(len(levels))] for at, levels in enumerate(match["levels"] + exact)),
        ],
    }


def _from_version_2(match: Json) -> Json:
    """Version 2 has each covariate's imbalance, but not that given the others. It stands in."""
    before, found = match["before"], []
    mean, variance, mass = (
        np.nan_to_num(np.array(before[key], float)) for key in ("mean", "variance", "mass")
    )
    share = mass / np.maximum(mass.sum(axis=1, keepdims=True), 1e-300)
    gaps = np.where(mass > 0, mean - (mean * share).sum(axis=1, keepdims=True), 0.0)
    deviation = np.sqrt(((variance + gaps**2) * share).sum(axis=1, keepdims=True))
    slopes = (gaps[:, 1:] - gaps[:, :1]) / np.maximum(deviation, 1e-300)
    if match["dose"]:
        slopes = np.array(before["corr"], float) / match["dose"]["sd"]
        slopes[:, 1:] = 0  # those of being exposed, which the dose's own already count
    for covariate, kind in enumerate(match["kinds"]):
        *terms, last = [at for at, term in enumerate(before["terms"]) if term[0] == covariate]
        if terms and before["terms"][last][1] == -1:
            knots, terms = [] if kind == "category" else [-8.0, 8.0], terms[:40]
            # A level's share is among all rows, and a selection's among those that have a value.
            seen = 1 - mean[last] @ share[last] if kind == "category" else 1.0
            found.append(
                {
                    "covariate": covariate,
                    "terms": terms,
                    "knots": knots,
                    "slopes": (slopes[terms].T / seen).tolist(),
                }
            )
    return match | {"selections": found}


def _from_version_3(match: Json) -> Json:
    return match | {
        "design": match["design"] | {"weight_name": None, "ratio": None, "by": [], "unit": None},
        "before": match["before"] | {"units": None, "outside": None},
        "regions": [],
        "groups": [],
        "outside": None,
    }


def _from_version_4(match: Json) -> Json:
    """No term of a region was a product."""
    match = deepcopy(match)
    regions = [group["region"] for group in match["unmatched"] + match["trimmed"]]
    for region in filter(None, regions + match["regions"]):
        for condition in region["conditions"]:
            condition["variable"] = [[*summand, None] for summand in condition["variable"]]
    return match


MIGRATIONS = {1: _from_version_1, 2: _from_version_2, 3: _from_version_3, 4: _from_version_4}
