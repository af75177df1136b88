"""What every stage shares.

The `study` and its `design`, with the kind of `treatment` and the `target` population; `types`,
`errors` and `limits`; the `hashing` and `order` of rows; `partitions`, `threads` and `progress`;
`sampling` and `scaling` across partitions; rare `indicators`; and `ridge` regression. Imports no
other folder, and never pandas.
"""
