"""Regions of the covariates in which the treatment does not look randomised.

`region` says what a region is, and `wording` how it reads. `grid`, `search`, `climber`,
`ellipses` and `chi_squared` find those in which a signed sum over the rows is beyond chance, for
one of the `contrasts`. Two checks use them: `screening` looks at the table before matching, with
`empty` for regions that an arm lacks, and `joint` looks at the rows kept.
"""
