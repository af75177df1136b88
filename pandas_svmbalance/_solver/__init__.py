"""The numerical core. It takes and returns arrays, and knows nothing of estimands or columns.

Each candidate row has a weight `w` and features `z`. With `k = sum(w a)` and
`r = Z'(w a) - k * centre`, it chooses `0 <= a <= 1` to

    maximise    k - |r[penalised]|^2 / (2 * penalty)
    subject to  |r[j]| <= k * radius[j]     for each feature j that is not penalised

through the dual, a support vector machine with no constraints:

    minimise    sum(w * max(m, 0)) + penalty * |b[penalised]|^2 / 2
    where       m = 1 - (z - centre) . b + radius . |b|      (the row's margin)

A row is kept where its margin is positive, and dropped where it is negative.
"""
