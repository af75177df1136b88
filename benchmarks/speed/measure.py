"""Time, memory and balance, measured in the same way for every matcher."""

import re
from pathlib import Path
from statistics import median
from time import perf_counter


def peak_memory():
    """The most that this process has held, in MB. Unlike getrusage, it omits the parent's."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def timed(call, long, budget):
    """The call's result and its measurements.

    The first call is a warm-up, unless it takes `long` seconds. The repeats after it go on until
    they have used `budget` seconds.
    """

    def once():
        start = perf_counter()
        return call(), perf_counter() - start

    result, first = once()
    peak, times = peak_memory(), [first] if first >= long else []
    while first < long and sum(times) < budget:
        times.append(once()[1])
    return result, {"seconds": median(times), "repeats": len(times), "peak_mb": peak}


def own_balance(study, matched):
    """Rows kept and the worst imbalance of one of our matches."""
    worst = matched.svmbal.balance_table().abs().max()
    if study.is_dose:
        return {"kept": len(matched), "imbalance": worst.corr_after}
    return {
        "kept": len(matched),
        "controls": int((matched.t == 0).sum()) or None,  # several arms have no controls
        "imbalance": worst.smd_after,
        "ks": worst.ks_after,
    }


def balance(study, weights, estimand=None):
    """The same under a peer's weights for the rows, by the same definitions."""
    frame, kept = study.frame, {"kept": int((weights > 0).sum())}

    def table(rows, **options):
        found = rows.svmbal.balance_table("t", study.covariates, estimand=estimand, **options)
        return found.rename(columns=lambda name: name.removesuffix("_before"))

    after = table(frame.assign(weight=weights), sample_weight="weight")
    if study.is_dose:
        return kept | {"imbalance": after["corr"].abs().max()}
    # Differences are scaled by the spread before matching.
    before = table(frame)
    left = (after.mean_treated - after.mean_control) / (before.mean_treated - before.mean_control)
    return kept | {
        "controls": int((weights[frame.t == 0] > 0).sum()),
        "imbalance": (left * before.smd).abs().max(),
        "ks": after.ks.max(),
    }
