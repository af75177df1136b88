"""Renew the manual's figures and the README's printed output: python docs/images/make.py"""

import io
import re
from contextlib import redirect_stdout
from pathlib import Path

import matplotlib.pyplot as plt

HERE = Path(__file__).resolve().parent
README = HERE.parents[1] / "README.md"

page, example = README.read_text(encoding="utf-8"), {}
code, output = (re.search(rf"```{kind}\n(.*?)```", page, re.DOTALL) for kind in ("python", "text"))
with redirect_stdout(io.StringIO()) as printed:
    exec(code[1], example)
lines = "".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines())
README.write_text(page[: output.start(1)] + lines + page[output.end(1) :], encoding="utf-8")

df, covariates = example["df"], example["covariates"]
figure, ax = plt.subplots(figsize=(6.8, 3.2), layout="constrained")
example["matched"].svmbal.plot.love(ax=ax)
figure.savefig(HERE / "love.png", dpi=90)

figure, axes = plt.subplots(2, 2, figsize=(12, 8), layout="constrained")
df.svmbal.plot.distribution("age", ax=axes[0, 0]).set_title('distribution("age")')
df.svmbal.plot.margin(ax=axes[0, 1]).set_title("margin()")
df.svmbal.plot.pvalues(ax=axes[1, 0]).set_title("pvalues()")
df.svmbal.plot.frontier("treat", covariates, ax=axes[1, 1]).set_title("frontier(...)")
figure.savefig(HERE / "gallery.png", dpi=80)
