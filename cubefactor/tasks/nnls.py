"""Exact nonnegative least squares for many samples that share one Gram matrix.

Each sample minimises ½ x'Gx − b'x over x ≥ 0, where G = W W' and b = W sample. Small, well-conditioned problems go by
block principal pivoting (Júdice and Pires) through a table with one linear map for each support, so that a step is one
small product, and larger ones by the same method in SIMD lanes. Every other problem, and any sample on which pivoting
stalls, goes by Lawson and Hanson's active set.
"""

from typing import Any

import numpy as np

from cubefactor.compiled import kernel
from cubefactor.tasks.nnls_lanes import pivot_in_lanes

_TABLE_MAX_K = 12  # 2^k maps of (k + 1)² numbers still fit in the cache
_LANES_MAX_K, _LANES_MIN_SAMPLES = 64, 32
_MIN_EIGENVALUE = 1e-8  # the maps are explicit inverses, which lose as many digits as the condition has
_GUESSING_ROUNDS, _GUESSED_TOGETHER = 16, 1024
_DEPENDENT = 1e-13  # squared sine of the angle below which a component lies in the span of the others
_FLAT = 1e-13  # a gradient this small, relative to the sample, is rounding error
_NONE: Any = np.int64(0)  # a count that starts from the literal 0 would compile each helper twice


def solve_nonnegative(
    gram: np.ndarray, projections: np.ndarray, *, sum_to_one: bool = False, start: np.ndarray | None = None
) -> np.ndarray:
    """Return the float64 coefficients (k, sample) for `gram` = W W' (k, k) and `projections` = W X' (k, sample).

    `gram` may be singular. With `sum_to_one` each sample's coefficients also sum to one. `start` (k, sample) is a guess
    at the answer and only saves time. A sample with a projection that is not finite gets NaN.
    """
    unit_gram, scales = _equilibrate(gram, sum_to_one)
    k = len(scales)
    projections = np.require(projections, np.float64, ["C", "W"])
    solution = np.zeros_like(projections) if start is None else np.array(start, np.float64, order="C")
    pending = np.isfinite(projections).all(axis=0)
    count = len(pending)
    tabulate = k <= _TABLE_MAX_K and count > 2**k
    if start is None and not tabulate and count > max(k, _LANES_MIN_SAMPLES) and np.isfinite(unit_gram).all():
        solution = _guess(gram, np.where(pending, projections, 0))
    if not pending.all():
        solution[:, ~pending] = np.nan
    if (tabulate or (k <= _LANES_MAX_K and count > _LANES_MIN_SAMPLES)) and _is_well_conditioned(unit_gram):
        pivot = _pivot_blocks if tabulate else pivot_in_lanes
        pivot(unit_gram, scales, sum_to_one, projections, solution, pending)
    _grow_active_sets(unit_gram, scales, sum_to_one, projections, solution, pending)
    return solution


def solve_each_nonnegative(grams: np.ndarray, projections: np.ndarray, *, sum_to_one: bool = False) -> np.ndarray:
    """As `solve_nonnegative`, with a Gram matrix (sample, k, k) for each sample."""
    columns = np.array(projections.T[:, :, None], np.float64, order="C")
    solutions = np.zeros_like(columns)
    _solve_each(*_equilibrate(grams, sum_to_one), sum_to_one, columns, solutions, np.ones(1, bool))
    return solutions[:, :, 0].T


def _equilibrate(gram: np.ndarray, sum_to_one: bool) -> tuple[np.ndarray, np.ndarray]:
    """Gram matrices with a unit diagonal, which makes tolerances free of units, and each component's scale."""
    gram = np.asarray(gram, np.float64)
    if sum_to_one:  # adding a constant moves no minimum then, and makes G definite for a flat simplex too
        lift = gram.trace(0, -2, -1)[..., None, None] / gram.shape[-1]
        gram = gram + np.where(lift > 0, lift, 1)
    lengths = np.sqrt(gram.diagonal(0, -2, -1))
    scales = np.divide(1.0, lengths, out=np.zeros(lengths.shape), where=lengths > 0)
    return np.ascontiguousarray(gram * scales[..., None, :] * scales[..., None]), scales


def _guess(gram: np.ndarray, projections: np.ndarray) -> np.ndarray:
    """A few rounds of ADMM on all samples at once find most of each support, far sooner than an active set would."""
    unit_gram, scales = _equilibrate(gram, False)
    penalty = np.exp(np.log(np.maximum(np.linalg.eigvalsh(unit_gram), 1e-6)).mean())
    inverse = np.linalg.inv(unit_gram + penalty * np.eye(len(gram)))
    feedback = (penalty * inverse).astype(np.float32)
    guess = (inverse * scales) @ projections
    for start in range(0, guess.shape[1], _GUESSED_TOGETHER):
        part = guess[:, start : start + _GUESSED_TOGETHER]
        first = (part / (np.abs(part).max() or 1)).astype(np.float32)
        state = first.copy()  # the solution where it is positive, and its multiplier elsewhere
        size = np.abs(state)
        for _ in range(_GUESSING_ROUNDS):
            _absorb(state.ravel(), first.ravel(), (feedback @ size).ravel(), size.ravel())
        part[:] = state * np.abs(part).max()
    return guess * scales[:, None]


@kernel
def _absorb(state: np.ndarray, first: np.ndarray, fed_back: np.ndarray, size: np.ndarray) -> None:
    for i in range(len(state)):
        state[i] = first[i] + fed_back[i] + min(state[i], np.float32(0))
        size[i] = abs(state[i])


def _is_well_conditioned(gram: np.ndarray) -> bool:
    return bool(np.isfinite(gram).all() and np.linalg.eigvalsh(gram)[0] > _MIN_EIGENVALUE)


@kernel
def _pivot_blocks(
    gram: np.ndarray,
    scales: np.ndarray,
    sum_to_one: bool,
    projections: np.ndarray,
    solution: np.ndarray,
    pending: np.ndarray,
) -> None:
    """Swap every coefficient of the wrong sign in or out of the support at once; clear `pending` where that ends."""
    k, count = projections.shape
    everything = (1 << k) - 1
    maps = np.empty((1 << k, k + 1, k + 1))
    known = np.zeros(1 << k, np.bool_)
    target = np.empty(k)
    values = np.empty(k)
    for sample in range(count):
        if not pending[sample]:
            continue
        support = _NONE
        for i in range(k):
            target[i] = projections[i, sample] * scales[i]
            support |= (solution[i, sample] > 0) << i
        if support == 0:
            support = everything
        for step in range(3 * k):
            if not known[support]:
                _tabulate(gram, scales, sum_to_one, support, maps[support])
                known[support] = True
            wrong = 0
            for i in range(k):
                value = maps[support, i, k]
                for j in range(k):
                    value += maps[support, i, j] * target[j]
                values[i] = value
                wrong |= (value < 0) << i
            if wrong == 0:
                for i in range(k):
                    solution[i, sample] = values[i] * scales[i] * (support >> i & 1)
                pending[sample] = False
                break
            support ^= wrong if step < k else wrong & -wrong  # single swaps cannot cycle
            if sum_to_one and support == 0:
                break


@kernel
def _tabulate(gram: np.ndarray, scales: np.ndarray, sum_to_one: bool, support: int, out: np.ndarray) -> None:
    """Write the map from (b, 1) to the coefficients inside `support` and the gradient outside it."""
    k = len(gram)
    for i in range(k):
        for j in range(k):
            out[i, j] = gram[i, j]
        out[i, k] = out[k, i] = scales[i] * sum_to_one
    out[k, k] = 0.0
    swept = support | sum_to_one << k
    for pivot in range(k + 1):
        if swept >> pivot & 1:
            inverse = 1.0 / out[pivot, pivot]
            out[pivot, pivot] = 1.0
            for j in range(k + 1):
                out[pivot, j] *= inverse
            for i in range(k + 1):
                if i != pivot:
                    factor = out[i, pivot]
                    out[i, pivot] = 0.0
                    for j in range(k + 1):
                        out[i, j] -= factor * out[pivot, j]
    for i in range(k):
        inside = support >> i & 1
        for j in range(k + 1):
            if j == k or swept >> j & 1:
                out[i, j] *= 2 * inside - 1
            else:
                out[i, j] = -1.0 * (i == j)


@kernel
def _grow_active_sets(
    gram: np.ndarray,
    scales: np.ndarray,
    sum_to_one: bool,
    projections: np.ndarray,
    solution: np.ndarray,
    pending: np.ndarray,
) -> None:
    """Solve each pending sample from its place in `solution`, admitting the steepest component one at a time."""
    k, count = projections.shape
    factor = np.empty((k, k))  # Cholesky factor of the members' Gram matrix, with the diagonal inverted
    members = np.empty(k, np.int64)
    barred = np.empty(k, np.bool_)
    target, x, trial, slope = np.empty(k), np.empty(k), np.empty(k), np.empty(k)
    for sample in range(count):
        if not pending[sample]:
            continue
        size, flat, total = _NONE, 0.0, 0.0
        for i in range(k):
            target[i] = projections[i, sample] * scales[i]
            flat = max(flat, _FLAT * abs(target[i]))
            x[i], barred[i] = 0.0, False
            if 0 < solution[i, sample] < np.inf and _admit(gram, factor, members, size, i):
                size += 1
                x[i] = solution[i, sample] / scales[i]
                total += solution[i, sample]
        if sum_to_one:
            if size == 0:
                nearest, least = size, np.inf
                for i in range(k):
                    cost = (0.5 / scales[i] - target[i]) / scales[i]
                    if cost < least:
                        nearest, least = i, cost
                size += _admit(gram, factor, members, size, nearest)
                x[nearest], total = 1.0, scales[nearest]
            for i in range(k):
                x[i] /= total

        newest = -1
        for _ in range(20 * k + 20):
            multiplier = 0.0
            _substitute(factor, members, size, target, trial)
            if sum_to_one:
                _substitute(factor, members, size, scales, slope)
                excess, reach = -1.0, 0.0
                for p in range(size):
                    excess += scales[members[p]] * trial[p]
                    reach += scales[members[p]] * slope[p]
                multiplier = excess / reach
                for p in range(size):
                    trial[p] -= multiplier * slope[p]

            if newest >= 0:
                if trial[size - 1] <= 0:  # its gradient was rounding error
                    size -= 1
                    barred[newest], newest = True, -1
                    continue
                newest = -1
                for i in range(k):
                    barred[i] = False
            kept = _advance(gram, factor, members, size, x, trial)
            if kept < size:
                size = kept
                continue

            for i in range(k):
                slope[i] = target[i] - multiplier * scales[i]
            for p in range(size):
                member = members[p]
                for i in range(k):
                    slope[i] -= gram[member, i] * trial[p]
            while newest < 0:
                steepest = flat
                for i in range(k):
                    if slope[i] > steepest and x[i] == 0 and not barred[i]:
                        newest, steepest = i, slope[i]
                if newest < 0 or _admit(gram, factor, members, size, newest):
                    break
                barred[newest], newest = True, -1
            if newest < 0:
                break
            size += 1
        for i in range(k):
            solution[i, sample] = x[i] * scales[i]


@kernel
def _solve_each(
    grams: np.ndarray,
    scales: np.ndarray,
    sum_to_one: bool,
    projections: np.ndarray,
    solutions: np.ndarray,
    pending: np.ndarray,
) -> None:
    for sample in range(len(grams)):
        _grow_active_sets(grams[sample], scales[sample], sum_to_one, projections[sample], solutions[sample], pending)


@kernel
def _admit(gram: np.ndarray, factor: np.ndarray, members: np.ndarray, size: int, component: int) -> bool:
    """Extend the factor of the first `size` members by `component`, unless they already span it."""
    rest = gram[component, component]
    for p in range(size):
        value = gram[component, members[p]]
        for q in range(p):
            value -= factor[p, q] * factor[size, q]
        factor[size, p] = value * factor[p, p]
        rest -= factor[size, p] ** 2
    if not rest > _DEPENDENT:
        return False
    factor[size, size] = 1.0 / np.sqrt(rest)
    members[size] = component
    return True


@kernel
def _substitute(factor: np.ndarray, members: np.ndarray, size: int, target: np.ndarray, out: np.ndarray) -> None:
    """Solve the members' normal equations. `out` is in the order of `members`."""
    for p in range(size):
        value = target[members[p]]
        for q in range(p):
            value -= factor[p, q] * out[q]
        out[p] = value * factor[p, p]
    for p in range(size - 1, -1, -1):
        value = out[p] * factor[p, p]
        for q in range(p):
            out[q] -= factor[p, q] * value
        out[p] = value


@kernel
def _advance(
    gram: np.ndarray, factor: np.ndarray, members: np.ndarray, size: int, x: np.ndarray, trial: np.ndarray
) -> int:
    """Move `x` towards `trial` as far as it stays nonnegative, drop the members that reach zero, and count the rest."""
    step, blocker = 1.0, -1
    for p in range(size):
        if trial[p] <= 0:
            limit = x[members[p]] / (x[members[p]] - trial[p])
            if blocker < 0 or limit < step:
                step, blocker = limit, p
    if blocker < 0:
        for p in range(size):
            x[members[p]] = trial[p]
        return size
    kept = _NONE
    for p in range(size):
        member = members[p]
        x[member] += step * (trial[p] - x[member])
        if p != blocker and x[member] > 0 and (kept == p or _admit(gram, factor, members, kept, member)):
            kept += 1
        else:
            x[member] = 0.0
    return kept
