"""Time the largest tables: thousands of rare codes, of strata, 50 arms, and a Dask cluster."""

import runpy
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import runner
from measure import balance, own_balance, timed
from studies import DATA, Study, load, normal

TIMER = partial(timed, long=0.0, budget=0.0)  # once, after a small study has loaded every module
CLAIMS = {"10k-2k": (10_000, 2_000), "200k-10k": (200_000, 10_000), "450k-24k": (450_000, 24_000)}
FILE_ROWS = 250_000


def claims(name, scale):
    rows, codes = (round(size * scale) for size in CLAIMS[name])
    return Study(runpy.run_path(str(DATA.parent / "cases.py"))["claims"](0, rows, codes)[0])


def many_strata(scale, strength=0.5):
    """Ten rows to a stratum. Those with no control are left out, since `att` would refuse them."""
    frame = normal(round(500_000 * scale), strength=strength).frame
    frame["site"] = np.random.default_rng(1).integers(len(frame) // 10, size=len(frame))
    return Study(frame[frame.groupby("site").t.transform("min") == 0], {"exact": "site"})


def many_arms(scale):
    frame = normal(round(200_000 * scale), strength=0.5, dose=True).frame
    return Study(frame.assign(t=pd.qcut(frame.t, 50, labels=[f"arm {at}" for at in range(50)])))


def our_calls(make, scale):
    load("500").match().svmbal.effect("y")
    study = make(scale)
    warnings.simplefilter("ignore")
    matched, found = TIMER(study.match)
    rows = [{"call": "match", **found, **own_balance(study, matched)}]
    with tempfile.TemporaryDirectory() as folder:
        later = {
            "balance_table": matched.svmbal.balance_table,
            "summary": matched.svmbal.summary,
            "effect": partial(matched.svmbal.effect, "y"),
            "report": partial(matched.svmbal.report, Path(folder) / "study.html"),
        }
        return rows + [{"call": name, **TIMER(call)[1]} for name, call in later.items()]


def lasso(make, scale):
    """An L1 logit, and each treated row's nearest control on its score, with replacement."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import NearestNeighbors

    study = make(scale)
    x, t = study.frame[study.covariates].sparse.to_coo().tocsr().astype(float), study.frame.t == 1

    def call():
        # liblinear is deprecated, but its successor takes ten times as long here.
        fit = LogisticRegression(l1_ratio=1, alpha=10, solver="liblinear", random_state=0).fit(x, t)
        score = fit.decision_function(x)[:, None]
        return NearestNeighbors(n_neighbors=1).fit(score[~t]).kneighbors(score[t])[1].ravel()

    nearest, found = TIMER(call)
    weights = np.ones(len(t))
    weights[~t] = np.bincount(nearest, minlength=(~t).sum())
    warnings.simplefilter("ignore")
    return [{"call": "L1 logit, nearest", **found, **balance(study, weights)}]


def counted(partition, log):
    with open(log, "a") as file:
        file.write(".")
    return partition


def on_a_cluster(rows, scale):
    """Two workers of one thread and 1.5 GB each. The peak memory is the client's."""
    import dask.dataframe as dd
    from distributed import Client, LocalCluster

    import pandas_svmbalance.dask  # noqa: F401

    limits = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1.5GB"}
    with tempfile.TemporaryDirectory() as name:
        (source := Path(name) / "source").mkdir()
        for at in range(files := round(rows * scale / FILE_ROWS)):
            study = normal(FILE_ROWS, seed=at)
            study.frame.to_parquet(source / f"{at:03}.parquet", use_dictionary=False)
        log, kept = Path(name) / "reads", Path(name) / "kept"
        with LocalCluster(host="127.0.0.1", local_directory=name, **limits) as own, Client(own):
            table = dd.read_parquet(source)
            table = table.map_partitions(counted, log, meta=table._meta)
            matched, found = TIMER(lambda: table.svmbal.match("t", study.covariates))
            written = TIMER(partial(matched.to_parquet, kept))[1]
            written["note"] = f"the table was read {len(log.read_text()) / files:g} times in all"
            stored = dd.read_parquet(kept).svmbal
            worst, measured = TIMER(lambda: stored.balance_table().abs().max())
            found |= {
                "kept": len(stored._frame),
                "imbalance": worst.smd_after,
                "ks": worst.ks_after,
            }
            effect, estimated = TIMER(partial(stored.effect, "y"))
    estimated["note"] = f"{effect.estimate.item():.4f} ({effect.std_error.item():.4f}); it is 1"
    calls = {"match": found, "to_parquet": written, "balance_table": measured, "effect": estimated}
    return [{"call": call, **row} for call, row in calls.items()]


CASES = {
    **{
        f"claims-{name}:{who.__name__}": partial(runner.apart, who, partial(claims, name))
        for name in CLAIMS
        for who in (our_calls, lasso)
    },
    "50k-strata": partial(runner.apart, our_calls, many_strata),
    "50k-strata-thin": partial(runner.apart, our_calls, partial(many_strata, strength=1.0)),
    "50-arms": partial(runner.apart, our_calls, many_arms),
    "10m-dask": partial(runner.apart, on_a_cluster, 10_000_000),
    "50m-dask": partial(runner.apart, on_a_cluster, 50_000_000),
}

if __name__ == "__main__":
    runner.run("speed_scale", __doc__, CASES, ["scikit-learn", "dask", "pyarrow"])
