"""Thousands of rare indicators, such as diagnosis codes, at a cost that goes with their ones.

`sums` makes a few variables of them, which any model can take. `effects` then gives each indicator
a shrunken effect of its own, with the `leverages` that this costs. `copies` finds outcomes that
they determine.
"""
