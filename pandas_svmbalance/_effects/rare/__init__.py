"""Thousands of rare indicators, such as diagnosis codes, at a cost that goes with their ones.

`sums` makes a few variables of them, which any model can take. If they still show a `signal`, `fit`
gives each an effect of its own, from `equations` and at the cost of some `leverages`. `copies`
finds outcomes that they determine.
"""
