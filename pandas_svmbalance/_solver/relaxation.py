"""From a smoothed solution to a checked fractional one, with few rows partly kept.

    value = sum(w reward share) - |r[penalised]|^2 / (2 penalty)
    bound = sum(w max(margins, 0)) + penalty |b[penalised]|^2 / 2

By weak duality no selection is worth more than `bound`, at any `b`. Their gap is the check.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._core.partitions import least
from .._core.types import Floats, Indices, Numbers
from .active_set import ActiveSet
from .newton import NewtonSolver, share_kept, smoothed_loss
from .problem import MomentConditions, Problem
from .qp import MOST_UNKNOWNS, solve_band
from .stages import fix_in_stages
from .subsampling import Iterate, lowest_between

_PRECISION = 2e-4  # of the objective: well under a row in a thousand
_SHARES_PRECISION = 1e-3
_DRAW_PRECISION = 5e-3  # what is left adds a hundredth to the variance of a mean
ACCEPTED_GAP = 0.005  # of the bound; rounding loses about as much
DRAW_GAP = 0.05  # a draw is not meant to be the largest subset
PROXIMAL_WEIGHT = 0.1  # at first; a tenth of that in each further round
FEW_ROUNDS, _MOST_ROUNDS = 3, 8
# The band that is handed to the quadratic program, as a share of the unknowns that it can take. A
# wider one costs more there than Newton's steps do.
_BAND_SHARE = 0.4
_PARTLY_DRAWN, _ROUGHER = 0.1, 6  # of the kept rows, and times those of an exact solution
_MENDED = 0.1  # of the root of the kept weight: rows that strata may be off, at no cost in balance
_NEIGHBOURS = 16  # rows outside the band that go too, beyond a fifth of its own
_PLAY = 0.01  # how far past its limit a constraint's sum may be, in standard deviations of one row

_Solved = tuple[Floats, Floats, float, Floats]  # the active rows' shares, `total`, `kept` and `b`


@dataclass(frozen=True)
class Relaxation:
    b: Floats
    margins: Floats
    share: Floats  # how much of each row is kept
    open_rows: Indices  # those near the margin, which rounding may change
    total: Floats
    kept: float
    value: float  # the objective reached
    bound: float  # no selection has a higher one
    converged: bool


@dataclass(frozen=True)
class Shares:
    """The SVM's solution for every row."""

    b: Floats
    margins: Floats
    share: Floats
    width: float  # of the band of margins in which rows are partly kept

    @classmethod
    def at(cls, problem: Problem, point: Iterate) -> Shares:
        margins = problem.sweep(point.b)[0]
        share = share_kept(margins, point.width, problem.cap) * (problem.weights > 0)
        return cls(point.b, margins, share, point.width)


def draw_noise(problem: Problem, width: float) -> Floats:
    return (np.float32(0.5) - problem.draws) * np.float32(width)


def is_feasible(moments: MomentConditions, total: Floats, kept: float) -> bool:
    """Whether the constraints hold as nearly as rounding to whole rows can mend."""
    past = (moments.excess(total, kept) - (0.5 + 1e-5 * kept)).clip(0)
    is_stratum = moments.is_equality & (np.arange(len(past)) >= len(past) - moments.disjoint)
    return bool(not past[~is_stratum].any() and past.sum() <= _MENDED * max(kept, 0) ** 0.5)


def draw(problem: Problem, penalty: float, point: Iterate) -> tuple[Problem, Relaxation]:
    """A balanced draw from the shares at `point`, and the problem that it solves.

    Keeping a row when a uniform number is under its share is the same as keeping it when its
    margin, plus uniform noise as wide as the band, is positive. Solving the hard-margin problem
    with that noise in the rewards then changes only the rows that were nearly drawn otherwise,
    and so takes out the imbalance that the draw put in.
    """
    noise = draw_noise(problem, point.width)
    noisy = problem.with_rewards(problem.reward() + noise)
    if problem.is_wide:
        return noisy, _in_stages(problem, penalty, point, noise)
    start = replace(point, width=point.width / 4, damping=None)
    return noisy, _solve_near_margin(noisy, penalty, start, np.zeros_like(noise), DRAW_GAP)


def relax(problem: Problem, penalty: float, point: Iterate) -> Relaxation:
    """The hard margin's solution, from a smoothed one."""
    if problem.is_wide:
        return _in_stages(problem, penalty, point, 0.0)
    if point.in_band <= 2 * vertex_rows(point):
        return _solve_near_margin(problem, penalty, point, None, ACCEPTED_GAP)
    # Ties leave thousands of rows partly kept. Nudging each row's reward at random, by as much as
    # the smoothing, settles them without bias, and the rows left open then cancel the noise.
    nudge = (problem.draws[::-1] - np.float32(0.5)) * np.float32(point.width)
    return _solve_near_margin(
        problem, penalty, replace(point, width=point.width / 4), nudge, ACCEPTED_GAP
    )


def _in_stages(problem: Problem, penalty: float, point: Iterate, noise: Numbers) -> Relaxation:
    """For a wide problem. The gap is that of the shares from which the rows are drawn."""
    moments, weights, width = problem.moments, problem.weights, point.width
    if problem.is_small:
        active = ActiveSet.of(problem, None, weights, point.reach)
        newton = NewtonSolver(active, penalty, point.b, width)
        newton.reach_width(width, _SHARES_PRECISION)
        point = replace(point, b=newton.b)
    start = Shares.at(problem, point)
    mass = start.share * weights
    kept = float(mass.sum(dtype=float))
    cost = moments.cost(problem.total(mass), kept, penalty)
    value = problem.earned(mass) + width / 2 * (kept - float(mass @ start.share)) - cost
    bound = smoothed_loss(start.margins, weights, width, 1.0) + moments.loss(point.b, penalty)
    converged = abs(bound - value) <= DRAW_GAP * (kept + cost) + 0.5

    share, margins = fix_in_stages(problem, penalty, point, start.share), start.margins + noise
    distance = np.where(share % 1, 0, np.abs(margins))
    rows = least(np.flatnonzero(weights), distance, 2 * problem.capacity())
    total, kept = problem.total(share * weights), float(share @ weights)
    return Relaxation(point.b, margins, share, rows, total, kept, value, bound, converged)


def vertex_rows(point: Iterate) -> float:
    """An exact solution has no more rows in doubt than this."""
    return 1.5 * np.count_nonzero(point.b) + 32


def _solve_near_margin(
    problem: Problem, penalty: float, point: Iterate, nudges: Floats | None, gap: float
) -> Relaxation:
    """Solve the rows near the margin with the rest fixed, and free more until the gap is small.

    Given `nudges` to its reward, each row starts wholly kept or wholly dropped.
    """
    moments, weights, b = problem.moments, problem.weights, point.b
    nudge = np.zeros_like(weights) if nudges is None else nudges

    def dual(b: Floats, margins: Floats) -> float:
        hinge = (np.maximum(margins, 0) * weights).sum(dtype=float)
        return float(hinge + moments.loss(b, penalty))

    def shares(margins: Floats, rows: slice) -> Floats:
        if nudges is None:
            return share_kept(margins, point.width)
        return (margins + nudge[rows] > 0).astype(np.float32)

    def scale() -> float:
        """What a gap is measured against. At a fixed size the objective can be zero or less."""
        return kept + moments.cost(total, kept, penalty) if problem.has_fixed_size else bound

    def is_solved() -> bool:
        return bool(feasible and abs(bound - value) <= gap * scale() + 0.5)

    margins, total = problem.sweep(b, lambda m, rows: shares(m, rows) * weights[rows])
    share = shares(margins, slice(None)).astype(float)
    kept, bound = float(share @ weights), dual(b, margins)
    rows: Indices = np.flatnonzero(weights)
    if not problem.is_small:
        rows = least(rows, np.abs(margins + nudge) / point.reach, problem.capacity(penalty))

    proximal_weight = PROXIMAL_WEIGHT
    for _ in range(FEW_ROUNDS if problem.is_small else _MOST_ROUNDS):
        # All the rows of a small problem are in memory already, the barred ones too.
        at = slice(None) if problem.is_small else rows
        own = None if problem.is_small else rows
        active = ActiveSet.of(problem, own, weights[at].astype(float), point.reach)
        active.rewards = active.rewards + nudge[at].astype(float)
        if not problem.is_small:
            active.fix_other_rows(share[rows], total, kept, problem.earned(share * weights))
            active.proximal_weight = proximal_weight * moments.elastic
            active.most_gain = 0.5 * scale() + 10
        active.damping = point.damping if problem.is_small else None
        start = replace(point, b=b)
        share[at], total, kept, found = hard_margin(active, penalty, start, gap == DRAW_GAP)
        value = problem.earned(share * weights) - moments.cost(total, kept, penalty)
        feasible = is_feasible(moments, total, kept)
        if not problem.is_small and is_solved():
            break

        before, after = margins, problem.sweep(found)[0]
        b, margins = lowest_between((b, before), (found, after), dual)
        bound = dual(b, margins)
        if scale() < 1 or is_solved():
            break
        # Free the fixed rows that this solution would move first.
        wrong = ((after + nudge > 0) != (share > 0.5)) & (weights > 0)
        wrong[rows] = False
        proximal_weight /= 10
        when = (before + nudge) * (2 * share - 1) / (np.abs(after - before) + 1e-9)
        rows = np.union1d(rows, least(np.flatnonzero(wrong), when, len(rows) // 2))
    return Relaxation(b, margins, share, rows, total, kept, value, bound, is_solved())


def hard_margin(active: ActiveSet, penalty: float, start: Iterate, is_draw: bool) -> _Solved:
    """Shares of which few are fractions.

    A draw of very many rows may leave more fractions. Rounding a tenth of the kept rows adds under
    a hundredth to the variance of a mean, and the flips take most of that out.
    """
    exact = vertex_rows(start)
    rough = int(min(_PARTLY_DRAWN * start.kept, _ROUGHER * exact, len(active.block) / 2))
    if not is_draw or rough < 2 * exact or active.moments.radius @ np.abs(start.b):
        newton = NewtonSolver(active, penalty, start.b, start.width)
        return _vertex(newton, exact, _DRAW_PRECISION if is_draw else _PRECISION)
    # It starts from a band of three times so many, since the Hessian of them all would be slow.
    distance = np.abs(active.margins(start.b))
    width = 2 * float(np.quantile(distance, min(3 * rough / len(distance), 1)))
    newton = NewtonSolver(active, penalty, start.b, min(width, start.width))
    newton.narrow(_PRECISION, rough, few=rough)
    newton.settle(_DRAW_PRECISION)
    return newton.share, newton.total, newton.kept, newton.b


def _vertex(newton: NewtonSolver, most_in_band: float, precision: float) -> _Solved:
    """Newton's method narrows the band until one quadratic program can take all of it.

    Only if too many rows stay partly kept, or that answer fails its check, does it go on alone.
    """
    moments = newton.active.moments
    room = MOST_UNKNOWNS - np.count_nonzero(moments.is_equality)  # each needs a row of its own
    newton.narrow(_PRECISION, most_in_band, few=_BAND_SHARE * room)
    if len(newton.band) <= room:
        if exact := _decompose(newton):
            return exact
        newton.narrow(_PRECISION, most_in_band)
    newton.settle(precision)
    return newton.share, newton.total, newton.kept, newton.b


def _decompose(newton: NewtonSolver) -> _Solved | None:
    """Solve the band exactly, then again with any rows that this puts on the wrong side.

    This is the decomposition of Osuna, Freund and Girosi (1997). Its answer is taken only if the
    duality gap, worked out here, is small.
    """
    active, moments, b, margins = newton.active, newton.active.moments, newton.b, newton.margins
    share, total, kept = newton.share.copy(), newton.total, newton.kept
    usable = np.flatnonzero(active.weights)
    for _ in range(FEW_ROUNDS):
        agreement = np.where(abs(share - 0.5) < 0.5 - 1e-9, -np.inf, margins * (2 * share - 1))
        count = min(int((agreement[usable] < 0).sum()) * 6 // 5 + _NEIGHBOURS, MOST_UNKNOWNS)
        rows = least(usable, agreement / active.reach, count)
        if not (found := solve_band(active, rows, share, b, (total, kept), newton.penalty)):
            return None
        change, b = found
        share[rows] = (share[rows] + change / active.weights[rows]).clip(0, 1)
        total, kept = total + active.block.take(rows).total(change), kept + float(change.sum())
        margins = active.margins(b)
        slack = kept * moments.level(b * ~moments.penalised) - total @ (b * ~moments.penalised)
        gap = (np.maximum(margins, 0) - share * margins) @ active.weights + abs(slack)
        if gap <= _PRECISION * newton.scale and moments.excess(total, kept).max() <= _PLAY:
            return share, total, kept, b
    return None
