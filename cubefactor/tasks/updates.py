"""How each NMF method moves a factor, given the other one.

Every rule lowers ½ sᵀGs − pᵀs for each column s of a (k, TILE) `factor`, in place. G is the Gram matrix of the other
factor and p its product with the data. Coefficients and basis pose the same problem, so the same rules serve both.
"""

from typing import NamedTuple

import numpy as np

from cubefactor.tasks.compiled import kernel
from cubefactor.tasks.products import TILE, add_product, frozen
from cubefactor.tasks.simd import COLUMNS, LANES, row_tile

_ZERO, _ONE = np.float32(0), np.float32(1)
_NEGLIGIBLE = np.float32(1e-20)  # flushed to zero: products of smaller numbers are subnormal, and 100x slower

MULTIPLY, DESCEND, SWEEP = range(3)


class Rule(NamedTuple):
    kind: int
    sum_to_one: bool
    epsilon: float = 0.0  # MULTIPLY's guard against division by zero
    step_sizes: np.ndarray = np.empty(0)  # DESCEND tries them all, and takes the first
    sweeps: int = 0  # of SWEEP

    def typed(self) -> "Rule":
        """With the one set of types that the kernels are compiled for, even after a trip to a worker."""
        return Rule(
            int(self.kind), bool(self.sum_to_one), float(self.epsilon), frozen(self.step_sizes), int(self.sweeps)
        )


@kernel
def workspace(k: int) -> np.ndarray:
    return np.zeros((6, k, TILE), np.float32)


@kernel
def apply_rule(
    rule: Rule, factor: np.ndarray, products: np.ndarray, gram: np.ndarray, trials: np.ndarray, work: np.ndarray
) -> None:
    if rule.kind == MULTIPLY:
        _multiply(factor, products, gram, np.float32(rule.epsilon), rule.sum_to_one, work)
    elif rule.kind == DESCEND:
        _descend(factor, products, gram, rule, trials, work)
    elif rule.sum_to_one:
        _exchange(factor, products, gram, rule.sweeps, work[0])
    else:
        _sweep(factor, products, gram, rule.sweeps, work[0])
    if rule.sum_to_one:
        normalize(factor, work[0, 0])


@kernel
def _multiply(
    factor: np.ndarray, products: np.ndarray, gram: np.ndarray, epsilon: np.float32, sum_to_one: bool, work: np.ndarray
) -> None:
    """The multiplicative update (Eq. 6). Negative data can make a product negative, which then counts as zero.

    With `sum_to_one`, the constraint's Lagrange multiplier sᵀGs − sᵀp joins the ratio, each term on its positive side.
    """
    k = len(factor)
    fitted, (above, below) = work[0], (work[1, 0], work[2, 0])
    fitted[:], above[:], below[:] = 0, 0, 0
    add_product(fitted, gram, factor, 0, 0)
    if sum_to_one:
        for j in range(k):
            for i in range(TILE):
                above[i] += factor[j, i] * fitted[j, i]
                below[i] += factor[j, i] * max(products[j, i], _ZERO)
    for j in range(k):
        for i in range(TILE):
            value = factor[j, i] * (max(products[j, i], _ZERO) + above[i]) / (fitted[j, i] + below[i] + epsilon)
            factor[j, i] = value if value > _NEGLIGIBLE else _ZERO


@kernel
def normalize(factor: np.ndarray, totals: np.ndarray) -> None:
    """Scale each column to a sum of one. A column of zeros is shared out evenly."""
    k = len(factor)
    totals[:] = 0
    for j in range(k):
        for i in range(TILE):
            totals[i] += factor[j, i]
    for j in range(k):
        for i in range(TILE):
            factor[j, i] = factor[j, i] / totals[i] if totals[i] > 0 else _ONE / np.float32(k)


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
        for i in range(TILE):
            shift[i] = excess[i] / free[i] if free[i] > 0 else shift[i]
    for j in range(k):
        for i in range(TILE):
            out[j, i] = max(-size * gradient[j, i] - shift[i], -factor[j, i])


@kernel
def _descend(
    factor: np.ndarray, products: np.ndarray, gram: np.ndarray, rule: Rule, trials: np.ndarray, work: np.ndarray
) -> None:
    """A projected gradient step (Eq. 7). Each size adds ⟨gradient, step⟩ and ⟨step, G step⟩ (Eq. 11) to `trials`."""
    k = len(factor)
    gradient, step, bent = work[3], work[4], work[5]
    for j in range(k):
        for i in range(TILE):
            gradient[j, i] = -products[j, i]
    add_product(gradient, gram, factor, 0, 0)  # Eq. 12
    for trial in range(len(trials) - 1, -1, -1):
        _projected_step(step, factor, gradient, rule.step_sizes[trial], rule.sum_to_one, work)
        bent[:] = 0
        add_product(bent, gram, step, 0, 0)
        slope, curvature = _ZERO, _ZERO
        for j in range(k):
            for i in range(TILE):
                slope += gradient[j, i] * step[j, i]
                curvature += bent[j, i] * step[j, i]
        trials[trial, 0] += slope
        trials[trial, 1] += curvature
    for j in range(k):
        for i in range(TILE):
            factor[j, i] += step[j, i]


@kernel
def _sweep(factor: np.ndarray, products: np.ndarray, gram: np.ndarray, sweeps: int, residual: np.ndarray) -> None:
    """HALS: set each row in turn to its best nonnegative value, `sweeps` times over."""
    k = len(factor)
    for _ in range(sweeps):
        for j in range(k):
            if gram[j, j] > 0:
                for i in range(TILE):
                    residual[j, i] = -products[j, i]
                for column in range(0, TILE, COLUMNS * LANES):
                    row_tile(residual, gram, factor, j, column, 0, 0)
                reach = _ONE / gram[j, j]
                for i in range(TILE):
                    factor[j, i] = max(factor[j, i] - reach * residual[j, i], _ZERO)


@kernel
def _exchange(factor: np.ndarray, products: np.ndarray, gram: np.ndarray, sweeps: int, slope: np.ndarray) -> None:
    """HALS on the simplex: move the best amount between two rows, for every pair. Column sums stay as they are."""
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
                gaining, losing, reach = factor[j], factor[other], _ONE / curvature
                for i in range(TILE):
                    amount = min(max(-reach * slope[0, i], -gaining[i]), losing[i])
                    gaining[i] += amount
                    losing[i] -= amount
