"""Studies in which balancing one covariate at a time is not enough.

Each takes a seed and returns a frame, with the treatment `t`, and the names of its covariates.
`effect`, where it is a column, is each row's true effect, which only the scoring sees.
"""

import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

SHARED = Path(__file__).resolve().parents[3] / "shared"


@cache
def _cases():
    return runpy.run_path(str(SHARED / "cases.py"))


def case(name, **options):
    """One of the studies in ../shared/cases.py."""
    return lambda seed: _cases()[name](seed, **options)


@cache
def read(name):
    return pd.read_csv(SHARED / "data" / f"{name}.csv.gz")


def _standard(values):
    values = np.asarray(values, dtype=float)
    return (values - values.mean()) / (values.std() or 1)


def normal(rng, rows, columns=20):
    """Independent normal covariates, and their sum as the severity."""
    table = pd.DataFrame(rng.standard_normal((rows, columns))).add_prefix("x")
    return table, _standard(table.sum(axis=1))


def patients(rng, rows):
    """Correlated covariates of every kind, and a severity that is not linear in them."""
    z = 0.85 * rng.standard_normal((9, rows)) + 0.5 * rng.standard_normal(rows)
    table = pd.DataFrame(
        {
            "age": (62 + 12 * z[0]).round(),
            "creatinine": np.exp(0.5 * z[1]),
            "sodium": 140 + 4 * z[2],
            "diabetes": z[3] > 0.8,
            "admissions": np.floor(np.exp(0.6 * z[4] + 0.5)),
            "region": pd.cut(z[5], [-np.inf, -0.8, 0, 0.8, np.inf], labels=list("nesw")),
            "spending": np.exp(7 + 1.2 * z[6]) * (z[6] > -0.6),
            "height": 170 + 9 * z[7],
            "female": z[8] > 0,
        }
    )
    parts = z[0], z[1], np.abs(z[2]), 1.5 * table.diabetes, 0.5 * z[4], 0.5 * z[0] * table.female
    return table, _standard(sum(parts))


def severity(seed, rows, people=normal, treatment="two arms"):
    """The sicker get more treatment, which does nothing. Death and cost are convex in severity."""
    rng = np.random.default_rng([1, seed])
    table, sick = people(rng, rows)
    if treatment == "dose":
        t = 0.5 * sick + rng.standard_normal(rows)
    elif treatment == "three arms":
        appeal = np.outer([0, 0.3, 0.6], sick) + np.array([[0], [-0.3], [-0.8]])
        t = np.array(list("abc"))[(appeal + rng.gumbel(size=appeal.shape)).argmax(axis=0)]
    else:
        t = 1 * (rng.random(rows) < expit(0.8 * sick - 2))
    died = 1 * (rng.random(rows) < expit(1.5 * sick - 3))
    cost = rng.lognormal(0.7 * sick, 0.5)
    extra = {"site": rng.integers(20, size=rows), "weight": rng.uniform(0.3, 3, rows)}
    return table.assign(t=t, died=died, cost=cost, **extra), list(table)


def _outcome(rng, table, treated, baseline, effect=1.0):
    y = baseline + effect * treated + rng.standard_normal(len(table))
    return table.assign(t=1 * treated, y=y, effect=effect), list(table)


def pattern(seed, shape, rows=3000):
    """Treatment and outcome share a pattern that no covariate shows alone."""
    rng = np.random.default_rng([2, seed])
    table, _ = patients(rng, rows)
    if shape == "ward":
        table["ward"] = rng.integers(100, 140, rows)
        shared = rng.standard_normal(40)[table.ward - 100]
    else:
        inside = {
            "crossing": (table.creatinine > 1.2) ^ table.region.isin(["n", "e"]),
            "box": (table.age > 55) & (table.spending > 600) & ~table.female,
            "ring": abs(np.hypot(_standard(table.sodium), _standard(table.height)) - 1.2) < 0.4,
            "ratio": table.creatinine / table.age > 0.02,
            "wave": np.sin(table.sodium / 2.5 + table.height / 6),
            "band": (table.height - 170 - (table.age - 62) / 2).abs() < 5,
        }[shape]
        shared = _standard(inside)
    treated = rng.random(rows) < expit(0.7 * shared - 1.2)
    return _outcome(rng, table, treated, shared + np.log(table.creatinine))


def always_treated(seed, shape, share, people=normal, rows=3000):
    """About `share` of the treated lie where everyone is treated, and their outcome steps by 2.

    The step is the baseline's on even seeds, and the treatment's on odd ones.
    """
    rng = np.random.default_rng([3, seed])
    table = normal(rng, rows, 8)[0] if people is normal else people(rng, rows)[0]
    numbers = table.select_dtypes(float)
    if shape == "sum":
        depth = numbers.iloc[:, :4].apply(_standard).sum(axis=1)
    else:
        depth = numbers.iloc[:, : {"end": 1, "corner": 2}[shape]].rank().min(axis=1)
    inside = depth > depth.quantile(1 - 0.24 * share / (1 - 0.76 * share))
    treated = inside | (rng.random(rows) < expit(0.3 * _standard(numbers.iloc[:, -1]) - 1.17))
    baseline = numbers.iloc[:, :3].apply(_standard).sum(axis=1) + 2 * inside * (1 - seed % 2)
    return _outcome(rng, table, treated, baseline, 1 + 2 * inside * (seed % 2))


def first_year(seed, **options):
    frame, covariates = case("first_year", **options)(seed)
    return frame.assign(effect=5.0 * (frame.year == 2015)), covariates


def many_strata(seed, rows=50_000, strata=5_000):
    rng = np.random.default_rng([4, seed])
    table, sick = normal(rng, rows, 5)
    site = rng.integers(strata, size=rows)
    level = rng.standard_normal(strata)[site]
    treated = rng.random(rows) < expit(0.5 * sick + 0.3 * level - 1.3)
    frame, covariates = _outcome(rng, table, treated, sick + level)
    frame["site"] = site
    return frame[frame.groupby("site").t.transform("min") == 0], covariates


def dose_experiment(seed, rows=20_000):
    rng = np.random.default_rng([5, seed])
    table, sick = patients(rng, rows)
    return _outcome(rng, table, rng.lognormal(3, 0.8, rows), sick)


def rugged(seed, rows):
    """The chance of treatment is a sum of random steps, waves and products."""
    rng = np.random.default_rng([6, seed])
    table, _ = patients(rng, rows)
    z = np.array([_standard(table[name].rank()) for name in table])
    logit = np.zeros(rows)
    for _ in range(6):
        a, b, c = z[rng.choice(len(z), 3, replace=False)]
        cut = rng.uniform(-1, 1, 3)
        shapes = np.sin(3 * a + b), (a > cut[0]) * b, (a > cut[0]) * (b > cut[1]) * (c < cut[2]), a
        logit += rng.normal(0, 0.3) * _standard(shapes[rng.integers(4)]).clip(-3, 3)
    return _outcome(rng, table, rng.random(rows) < expit(logit - 1.2), logit)


def acic(number):
    """One of the 154 draws, with its sample effect and the outcome's standard deviation."""
    truth, x = read("acic2016_truth").iloc[number], read("acic2016_x")
    draw = _acic_draws().get_group((truth.setting, truth.replication))
    columns = {"t": draw.z.to_numpy(), "y": draw.y.to_numpy() / truth.y_sd}
    return x.assign(**columns, effect=truth.satt / truth.y_sd), list(x)


@cache
def _acic_draws():
    return read("acic2016_draws").groupby(["setting", "replication"])


def lalonde(controls):
    frame = read("lalonde_nsw")
    if controls != "nsw":
        frame = pd.concat([frame[frame.treat == 1], read(f"lalonde_{controls}")], ignore_index=True)
    frame = frame.assign(u74=1 * (frame.re74 == 0), u75=1 * (frame.re75 == 0))
    return frame.rename(columns={"treat": "t"}), list(frame.columns.drop(["treat", "re78"]))


def rhc():
    frame = read("rhc")
    others = ["swang1", "ptid", "sadmdte", "dschdte", "dthdte", "lstctdte", "death", "t3d30"]
    covariates = list(frame.columns.drop([*others, "dth30"]))
    return frame.assign(t=1 * (frame.swang1 == "RHC")), covariates


def nmes(dose):
    codes = ["RACE3", "beltuse", "educate", "marital", "SREGION", "POVSTALB"]
    frame = read("nmes_smoking" if dose else "nmes_all").astype(dict.fromkeys(codes, "category"))
    t = np.log(frame.packyears) if dose else frame.smoker
    return frame.assign(t=t), ["AGESMOKE"] * dose + ["LASTAGE", "MALE", *codes]
