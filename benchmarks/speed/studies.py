"""The tables that are timed. Each has a treatment `t`, an outcome `y` and its covariates."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import pandas_svmbalance  # noqa: F401

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
FEWEST_ROWS = 500


@dataclass(frozen=True)
class Study:
    frame: pd.DataFrame
    options: dict = field(default_factory=dict)

    @property
    def covariates(self):
        return [name for name in self.frame if name not in ("t", "y", self.options.get("exact"))]

    @property
    def is_dose(self):
        return self.frame.t.dtype == float

    def match(self, **options):
        return self.frame.svmbal.match("t", self.covariates, **self.options, **options)

    def dummies(self):
        return pd.get_dummies(self.frame[self.covariates], drop_first=True, dtype=float)


def read(name, treatment, outcome):
    return pd.read_csv(DATA / f"{name}.csv.gz").rename(columns={treatment: "t", outcome: "y"})


def lalonde(controls):
    frame = read("lalonde_nsw", "treat", "re78")
    if controls != "nsw":
        others = read(f"lalonde_{controls}", "treat", "re78")
        frame = pd.concat([frame[frame.t == 1], others], ignore_index=True)
    return Study(frame.assign(u74=1 * (frame.re74 == 0), u75=1 * (frame.re75 == 0)))


def rhc():
    """Without the three covariates that have gaps, which no peer accepts."""
    frame = read("rhc", "swang1", "dth30").drop(columns=["cat2", "adld3p", "urin1"])
    frame = frame.drop(columns=["ptid", "sadmdte", "dschdte", "dthdte", "lstctdte"])
    return Study(frame.drop(columns=["death", "t3d30"]).assign(t=1 * (frame.t == "RHC")))


def rhc_as_dummies():
    """The same constraints for all: we would balance a category's first level, peers would not."""
    study = rhc()
    x = study.dummies().T.reset_index(drop=True).T.add_prefix("x")
    return Study(x.join(study.frame[["t", "y"]]))


def nmes():
    frame = read("nmes_smoking", "packyears", "TOTALEXP").drop(columns="HSQACCWT")
    codes = ["RACE3", "beltuse", "educate", "marital", "SREGION", "POVSTALB"]
    return Study(frame.assign(t=np.log(frame.t)).astype(dict.fromkeys(codes, "category")))


def normal(rows, columns=20, strength=1.0, offset=-1.57, dose=False, seed=0):
    """Independent normal covariates that all bear on the treatment; by default 21% are treated."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((columns, rows))
    index = x.sum(axis=0) / np.sqrt(columns)
    frame = pd.DataFrame(x.T, columns=[f"x{j}" for j in range(columns)], copy=False)
    if dose:
        frame["t"] = strength * index / 2 + rng.standard_normal(rows)
    else:
        frame["t"] = 1 * (strength * index + offset > rng.logistic(size=rows))
    frame["y"] = frame.t + index + np.sin(x[0]) + rng.standard_normal(rows)
    return Study(frame)


def with_groups(rows):
    """A column `group`, of a thousand levels at full size, that is related to the treatment."""
    frame = normal(rows).frame
    key = frame.x0 + np.random.default_rng(1).normal(0, 3, rows)
    return Study(frame.assign(group=pd.Categorical(pd.qcut(key, rows // 100, labels=False))))


def with_strata(rows):
    return replace(with_groups(rows), options={"exact": "group"})


def binary(rows):
    study = normal(rows)
    cuts = np.linspace(-0.5, 1.5, len(study.covariates))
    return Study(study.frame.assign(**(1 * (study.frame[study.covariates] > cuts))))


def five_arms(rows):
    frame = normal(rows, dose=True).frame
    return Study(frame.assign(t=pd.qcut(frame.t, 5, labels=list("abcde"))))


def text(rows, arrow):
    """Half of the covariates are five-level text, held as Python objects or, with all, in Arrow."""
    frame = normal(rows).frame
    for name in frame.columns[:10]:
        levels = ["lowest", "low", "middle", "high", "highest"]
        frame[name] = pd.qcut(frame[name], 5, labels=levels).astype(object)
    return Study(frame.convert_dtypes(dtype_backend="pyarrow") if arrow else frame)


REAL = {
    "nsw": partial(lalonde, "nsw"),
    "psid": partial(lalonde, "psid"),
    "cps": partial(lalonde, "cps"),
    "rhc": rhc,
    "rhc-dummies": rhc_as_dummies,
    "nmes": nmes,
}
SIZES = {
    "500": (500, partial(normal, columns=10)),
    "10k": (10_000, normal),
    "1m": (1_000_000, normal),
    "10m": (10_000_000, normal),
    "1m-kept": (1_400_000, partial(normal, strength=0.15, offset=-0.8)),
    "1m-dose": (1_000_000, partial(normal, dose=True)),
}
SHAPES = {
    "plain": (100_000, normal),
    "500-covariates": (20_000, partial(normal, columns=500)),
    "1000-levels": (100_000, with_groups),
    "rare-treated": (100_000, partial(normal, offset=-7.4)),
    "thin-overlap": (100_000, partial(normal, strength=3.0, offset=-4.0)),
    "binary": (100_000, binary),
    "five-arms": (100_000, five_arms),
    "1000-strata": (100_000, with_strata),
    "text": (100_000, partial(text, arrow=False)),
    "arrow": (100_000, partial(text, arrow=True)),
    "dose": (100_000, partial(normal, dose=True)),
}


def load(name, scale=1.0):
    """A study by name, with `scale` times its rows if it is simulated."""
    if name in REAL:
        return REAL[name]()
    rows, make = (SIZES | SHAPES)[name]
    return make(max(round(rows * scale), FEWEST_ROWS))
