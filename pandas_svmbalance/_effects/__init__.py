"""Effects in the kept rows.

`sampler` makes a `Sample` for an outcome, `adjustment` chooses its model, and `fit` fits it.
`comparison` gives the estimates, and `variance` their errors. `estimator`, the way in, widens their
intervals for what the data cannot settle. `survival` makes outcomes of follow-up times,
and `rare` brings in rare indicators. `totals`, `order` and `target` let rows lie in partitions.
May import `_matching` and all below, and never pandas.
"""
