"""The job-training study on the bundled data: python -m pandas_svmbalance"""

from .datasets import load_lalonde


def main() -> None:
    df = load_lalonde()
    covariates = df.columns.drop(["treat", "re78"])
    matched = df.svmbal.match(treatment="treat", covariates=covariates)
    balance = matched.svmbal.balance_table()
    effect = matched.svmbal.effect(outcome="re78")
    print(balance[["smd_before", "smd_after", "ks_before", "ks_after"]].round(3))
    print(effect[["estimate", "ci_low", "ci_high", "n_treated", "n_control"]].round())


if __name__ == "__main__":
    main()
