"""Covariates as numbers.

`terms` lists a study's numbers, levels and gaps, and `encoding` makes a matrix of any of them. For
the solver, `rows` stores them and `feature_map` expands them, with the `blocks` that `kernel`
chooses and the treatment `score`; `expansion` multiplies by them, and `centring` gives all
partitions one centre. May import `_core` alone, and never pandas.
"""
