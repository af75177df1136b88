"""The limits on input. See docs/inputs.md."""

MAX_ARMS = 50
MAX_LEVELS = 5_000  # of all category covariates together
MAX_STRATA = 100_000
MAX_GROUPS = 200  # of by=
MAX_COLUMNS = 2_000  # encoded, not counting what is held sparse
MAX_RARE = 50_000  # indicators that are held sparse
MAX_CELLS = 1_000_000_000  # rows times covariates, likewise
MAX_ONES = 250_000_000  # in all the indicators that are held sparse
WIDE = 32  # levels, past which a category is held sparse
# 0/1 columns with at most this share of ones are held sparse, if there are more than so many.
RARE, MANY_RARE = 0.05, 128
