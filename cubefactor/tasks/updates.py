"""How each NMF method moves a factor, given the other one.

Every rule lowers ½ sᵀGs − pᵀs for each column s of a (k, TILE) `factor`, in place. G is the Gram matrix of the other
factor and p its product with the data. Coefficients and basis pose the same problem, so the same rules serve both.
A rule's type picks its code when a pass is compiled, so a job compiles only the rule that it uses.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from cubefactor.compiled import FAST_MATH, kernel
from cubefactor.tasks.products import TILE, add_product
from cubefactor.tasks.simd import COLUMNS, LANES, row_tile

_ZERO, _ONE = np.float32(0), np.float32(1)
_NO_PREFETCH = np.intp(0)
_NEGLIGIBLE = np.float32(1e-20)  # flushed to zero: products of smaller numbers are subnormal, and 100x slower
LADDER = 2  # step sizes that one pass tries
WORK_TILES = 6


class Multiply(NamedTuple):
    """The multiplicative update (Eq. 6)."""

    sum_to_one: bool
    epsilon: float


class Descend(NamedTuple):
    """A projected gradient step (Eq. 7) of the first size. Every size adds its two sums of Eq. 11 to `trials`."""

    sum_to_one: bool
    sizes: tuple[float, float]


class Sweep(NamedTuple):
    """HALS: sweeps that set each row in turn to its best value, after a leap towards the solution."""

    sum_to_one: bool
    dual_sweeps: int
    sweeps: int


type Rule = Multiply | Descend | Sweep


class Problem(NamedTuple):
    products: np.ndarray  # p, (k, TILE)
    gram: np.ndarray  # G
    inverse: np.ndarray  # of G, within the plane of equal sums if columns sum to one; only Sweep has it
    trials: np.ndarray  # (LADDER, 2)
    work: np.ndarray  # (WORK_TILES, k, TILE)


def apply_rule(rule: Rule, factor: np.ndarray, problem: Problem) -> None:
    raise NotImplementedError("only kernels can call this")


@overload(apply_rule, jit_options={"fastmath": FAST_MATH, "error_model": "numpy"}, strict=False)
def _choose(rule: Any, factor: Any, problem: Any) -> Any:
    return {Multiply: _multiply, Descend: _descend, Sweep: _leap_and_sweep}[rule.instance_class]


@kernel
def _affine(out: np.ndarray, matrix: np.ndarray, factor: np.ndarray, weight: np.float32, offset: np.ndarray) -> None:
    """out = matrix @ factor + weight · offset."""
    for j in range(len(out)):
        for i in range(TILE):
            out[j, i] = weight * offset[j, i]
    add_product(out, matrix, factor, _NO_PREFETCH, _NO_PREFETCH)


@kernel
def _column_dots(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> None:
    for i in range(TILE):
        out[i] = 0
    for j in range(len(left)):
        for i in range(TILE):
            out[i] += left[j, i] * right[j, i]


@kernel
def _normalize(factor: np.ndarray, totals: np.ndarray) -> None:
    """Scale each column to a sum of one. A column of zeros is shared out evenly."""
    k = len(factor)
    for i in range(TILE):
        totals[i] = 0
    for j in range(k):
        for i in range(TILE):
            totals[i] += factor[j, i]
    for j in range(k):
        for i in range(TILE):
            factor[j, i] = factor[j, i] / totals[i] if totals[i] > 0 else _ONE / np.float32(k)


def _multiply(rule: Multiply, factor: np.ndarray, problem: Problem) -> None:
    """Negative data can make a product negative, which then counts as zero.

    With `sum_to_one`, the constraint's Lagrange multiplier sᵀGs − sᵀp joins the ratio, each term on its positive side.
    """
    products, work, epsilon = problem.products, problem.work, np.float32(rule.epsilon)
    fitted, above, below = work[0], work[1, 0], work[2, 0]
    _affine(fitted, problem.gram, factor, _ZERO, products)
    if rule.sum_to_one:
        _column_dots(above, factor, fitted)
        _column_dots(below, factor, products)
    for j in range(len(factor)):
        for i in range(TILE):
            ratio = (max(products[j, i], _ZERO) + above[i]) / (fitted[j, i] + max(below[i], _ZERO) + epsilon)
            value = factor[j, i] * ratio
            factor[j, i] = value if value > _NEGLIGIBLE else _ZERO
    if rule.sum_to_one:
        _normalize(factor, work[3, 0])


def _descend(rule: Descend, factor: np.ndarray, problem: Problem) -> None:
    work = problem.work
    gradient, step, bent = work[3], work[4], work[5]
    _affine(gradient, problem.gram, factor, -_ONE, problem.products)  # Eq. 12
    for trial in range(LADDER - 1, -1, -1):
        _projected_step(step, factor, gradient, np.float32(rule.sizes[trial]), rule.sum_to_one, work)
        _affine(bent, problem.gram, step, _ZERO, step)
        _column_dots(work[0, 0], step, gradient)
        _column_dots(work[1, 0], step, bent)
        slope, curvature = _ZERO, _ZERO
        for i in range(TILE):
            slope, curvature = slope + work[0, 0, i], curvature + work[1, 0, i]
        problem.trials[trial, 0] += slope
        problem.trials[trial, 1] += curvature
    for j in range(len(factor)):
        for i in range(TILE):
            factor[j, i] += step[j, i]
    if rule.sum_to_one:
        _normalize(factor, work[0, 0])


@kernel
def _projected_step(
    out: np.ndarray, factor: np.ndarray, gradient: np.ndarray, size: np.float32, sum_to_one: bool, work: np.ndarray
) -> None:
    """out = P(s − size·gradient) − s (Eq. 10), formed directly so that short steps keep their digits."""
    k = len(factor)
    shift, free, excess = work[0, 0], work[1, 0], work[2, 0]
    shift[:] = -np.inf if sum_to_one else 0
    # Michelot's projection on the simplex: each round fixes at least one more entry at zero, or has converged.
    for _ in range(k if sum_to_one else 0):
        free[:], excess[:] = 0, 0
        for j in range(k):
            for i in range(TILE):
                move = -size * gradient[j, i]
                stays = move - shift[i] > -factor[j, i]
                free[i] += _ONE if stays else _ZERO
                excess[i] += move if stays else -factor[j, i]
        changed = 0
        for i in range(TILE):
            level = excess[i] / free[i] if free[i] > 0 else shift[i]
            changed += level != shift[i]
            shift[i] = level
        if not changed:
            break
    for j in range(k):
        for i in range(TILE):
            out[j, i] = max(-size * gradient[j, i] - shift[i], -factor[j, i])


def _leap_and_sweep(rule: Sweep, factor: np.ndarray, problem: Problem) -> None:
    """Sweeps alone crawl when the basis rows are alike, as spectra are. Sweeps on the dual problem do not, as long as
    few coefficients are zero. So leap to the dual's answer, in those columns where it is the better one.
    """
    k, gram, work = len(factor), problem.gram, problem.work
    gradient, free, multipliers, leap, spare, gain = work[0], work[1], work[2], work[3], work[4], work[5, 0]
    if rule.sum_to_one:
        _normalize(factor, gain)
    _affine(gradient, gram, factor, -_ONE, problem.products)
    _affine(free, problem.inverse, gradient, -_ONE, factor)  # minus the solution without signs: a Newton step
    for j in range(k):
        for i in range(TILE):
            multipliers[j, i] = max(gradient[j, i], _ZERO) if factor[j, i] == 0 and not rule.sum_to_one else _ZERO
    _sweep(multipliers, free, problem.inverse, rule.dual_sweeps, spare)
    _affine(leap, problem.inverse, multipliers, -_ONE, free)
    for j in range(k):
        for i in range(TILE):
            leap[j, i] = _ZERO if multipliers[j, i] > 0 else max(leap[j, i], _ZERO)
    if rule.sum_to_one:
        _normalize(leap, gain)

    for j in range(k):
        for i in range(TILE):
            free[j, i] = leap[j, i] - factor[j, i]
    _affine(spare, gram, free, np.float32(2), gradient)
    _column_dots(gain, free, spare)
    for j in range(k):
        for i in range(TILE):
            factor[j, i] = leap[j, i] if gain[i] < 0 else factor[j, i]
    if rule.sum_to_one:
        _exchange(factor, problem.products, gram, rule.sweeps, spare)
    else:
        _sweep(factor, problem.products, gram, rule.sweeps, spare)


@kernel
def _sweep(factor: np.ndarray, products: np.ndarray, gram: np.ndarray, sweeps: int, gradient: np.ndarray) -> None:
    for _ in range(sweeps):
        for j in range(len(factor)):
            if gram[j, j] > 0:
                for i in range(TILE):
                    gradient[j, i] = -products[j, i]
                for column in range(0, TILE, COLUMNS * LANES):
                    row_tile(gradient, gram, factor, j, column, 0, 0)
                reach = _ONE / gram[j, j]
                for i in range(TILE):
                    factor[j, i] = max(factor[j, i] - reach * gradient[j, i], _ZERO)


@kernel
def _exchange(factor: np.ndarray, products: np.ndarray, gram: np.ndarray, sweeps: int, slope: np.ndarray) -> None:
    """A sweep on the simplex: move the best amount between two rows, for every pair. Column sums stay as they are."""
    k = len(factor)
    contrast = np.empty((1, k), np.float32)
    for turn in range(max(sweeps, k // 2) if k > 1 else 0):
        for j in range(k):
            other = (j + 1 + turn % (k // 2)) % k
            for m in range(k):
                contrast[0, m] = gram[j, m] - gram[other, m]
            curvature = contrast[0, j] - contrast[0, other]
            if curvature > 0:
                for i in range(TILE):
                    slope[0, i] = products[other, i] - products[j, i]
                for column in range(0, TILE, COLUMNS * LANES):
                    row_tile(slope, contrast, factor, 0, column, 0, 0)
                reach = _ONE / curvature
                for i in range(TILE):
                    slope[0, i] = min(max(-reach * slope[0, i], -factor[j, i]), factor[other, i])
                for i in range(TILE):
                    factor[j, i] += slope[0, i]
                for i in range(TILE):
                    factor[other, i] -= slope[0, i]
