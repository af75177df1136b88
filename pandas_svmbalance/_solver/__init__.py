"""The numerical core. It takes and returns arrays, and knows nothing of estimands or columns.

Each candidate row has a weight `w` and features `z`. With `k = sum(w a)` and
`r = Z'(w a) - k * centre + offset`, it chooses `0 <= a <= 1` to

    maximise    k - |r[penalised]|^2 / (2 * penalty)
    subject to  |r[j]| <= k * radius[j]     for each feature j that is not penalised

through the dual, a support vector machine with no constraints:

    minimise    sum(w * max(m, 0)) + penalty * |b[penalised]|^2 / 2 - offset . b
    where       m = 1 - (z - centre) . b + radius . |b|      (the row's margin)

A row is kept where its margin is positive, and dropped where it is negative. A problem may give
each row its own reward in place of the 1.

With `smoothing`, the hinge is rounded off over a band of margins of some `width`, which adds
`width * sum(w a (1 - a)) / 2` to the objective. Then `a = clip(m / width + 1/2, 0, 1)` is unique,
and is the row's share: its chance of being kept in the draw. With no cap at 1 it is a weight, and
`weighting` needs no draw.

A `problem` is solved along a `path` of penalties by `subsampling` and `newton`, and `tuning` picks
one. `relaxation` takes it to the hard margin with `qp`, and `rounding` to whole rows. A wide
problem, with thousands of sparse columns, takes its steps by `conjugate` gradients, is drawn in
`stages`, and is repaired by a `walk`. A long one is `partitioned`: solved in a few `passes`, and
drawn in `partitioned_rows`. One with `tiny_strata` is sampled by whole strata, whose quotas
`apportion` makes whole.

Needs only `_core`, and never pandas.
"""
