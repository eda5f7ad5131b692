"""NMF's pass over one block: update the coefficients S, and sum S X and S Sᵀ, reading the data X only once."""

from typing import NamedTuple

import numpy as np

from cubefactor.compiled import kernel
from cubefactor.tasks.products import (
    TILE,
    TILES_IN_FLOAT32,
    add_inner,
    add_product,
    address,
    aligned,
    carry,
    frozen,
    read_tile,
    scratch,
    write_tile,
)
from cubefactor.tasks.updates import LADDER, WORK_TILES, Problem, Rule, Sweep, apply_rule

_RIDGE = 1e-6  # of the diagonal: keeps an inverse within what float32 can use


class Sums(NamedTuple):
    """All that a basis update needs to know about the data, in float64."""

    cross: np.ndarray  # S X, (k, feature)
    gram: np.ndarray  # S Sᵀ, (k, k)
    trials: np.ndarray  # the two Armijo sums for each of the rule's step sizes

    def squared_error(self, basis: np.ndarray, energy: float) -> float:
        """‖X − SᵀW‖² for any basis W, given ‖X‖²."""
        basis = basis.astype(np.float64)
        return max(energy + float(np.vdot(basis, self.gram @ basis - 2 * self.cross)), 0.0)


class Quadratic(NamedTuple):
    gram: np.ndarray
    inverse: np.ndarray

    @classmethod
    def of(cls, gram: np.ndarray, rule: Rule) -> Quadratic:
        if not isinstance(rule, Sweep):
            return cls(frozen(gram), frozen(gram[:0]))
        diagonal = gram.diagonal()
        inverse = np.linalg.inv(gram + np.diag(np.where(diagonal > 1e-30, _RIDGE * diagonal, 1)))
        if rule.sum_to_one:
            totals = inverse.sum(axis=0)
            inverse -= np.outer(totals, totals) / totals.sum()
        return cls(frozen(gram), frozen(inverse))


class Operator(NamedTuple):
    """The basis W as the pass uses it. It works on X / unit, so nothing depends on the data's units."""

    projector: np.ndarray  # W / unit
    quadratic: Quadratic  # of W Wᵀ
    unit: float
    rule: Rule

    @classmethod
    def of(cls, basis: np.ndarray, unit: float, rule: Rule) -> Operator:
        exact = basis.astype(np.float64)
        return cls(frozen(exact / unit), Quadratic.of(exact @ exact.T, rule), unit, rule)


def update_block(data: np.ndarray, old: np.ndarray | None, operator: Operator) -> tuple[np.ndarray, Sums]:
    """New (k, sample) coefficients, from the `old` ones or from zeros."""
    k, features = operator.projector.shape
    new = np.empty((k, len(data)), np.float32)
    sums = Sums(np.zeros((k, features)), np.zeros((k, k)), np.zeros((LADDER, 2)))
    arrays = data, new[:, :0] if old is None else old, operator.projector, *operator.quadratic
    _update(*map(frozen, arrays), operator.rule, new, *sums)
    np.divide(sums.cross, operator.unit, out=sums.cross)
    return new, sums


def update_basis(basis: np.ndarray, sums: Sums, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
    """The basis after `rule`, and the Armijo sums. Its features play the part that samples play for coefficients."""
    new, trials = np.empty(basis.shape, np.float32), np.zeros((LADDER, 2))
    rule = rule._replace(sum_to_one=False)
    _update_columns(frozen(basis), frozen(sums.cross), *Quadratic.of(sums.gram, rule), rule, new, trials)
    return new, trials


@kernel
def _problem(gram: np.ndarray, inverse: np.ndarray, trials: np.ndarray) -> Problem:
    work = scratch((WORK_TILES + 1) * len(gram), TILE).reshape(WORK_TILES + 1, len(gram), TILE)
    return Problem(work[WORK_TILES], gram, inverse, trials, work)


@kernel
def _update(
    data: np.ndarray,
    old: np.ndarray,
    projector: np.ndarray,
    gram: np.ndarray,
    inverse: np.ndarray,
    rule: Rule,
    new: np.ndarray,
    cross_total: np.ndarray,
    gram_total: np.ndarray,
    trials: np.ndarray,
) -> None:
    k, features = projector.shape
    problem, rows = _problem(gram, inverse, trials), aligned(projector)
    tile, products = scratch(k, TILE), problem.products
    cross_sum, gram_sum = scratch(k, features), scratch(k, k)
    for start in range(0, len(data), TILE):
        samples = data[start : start + TILE]
        count, half = len(samples), samples.nbytes // 2
        following = address(samples) + samples.nbytes  # each of the two large products fetches half of the next tile
        _clear_from(products, np.intp(0))
        add_inner(products, rows, samples, following, half)
        _clear_from(products, count)
        read_tile(tile, old, start, count if old.size else 0)
        apply_rule(rule, tile, problem)
        _clear_from(tile, count)
        write_tile(new, tile, start, count)
        add_product(cross_sum, tile, samples, following + half, half)
        add_inner(gram_sum, tile, tile, 0, 0)
        if (start // TILE + 1) % TILES_IN_FLOAT32 == 0 or start + TILE >= len(data):
            carry(cross_total, cross_sum)
            carry(gram_total, gram_sum)


@kernel
def _clear_from(tile: np.ndarray, column: int) -> None:
    for j in range(len(tile)):
        for i in range(np.uintp(column), np.uintp(TILE)):
            tile[j, i] = 0


@kernel
def _update_columns(
    old: np.ndarray,
    cross: np.ndarray,
    gram: np.ndarray,
    inverse: np.ndarray,
    rule: Rule,
    new: np.ndarray,
    trials: np.ndarray,
) -> None:
    k, features = old.shape
    problem, tile = _problem(gram, inverse, trials), scratch(k, TILE)
    for start in range(0, features, TILE):
        count = min(TILE, features - start)
        read_tile(tile, old, start, count)
        read_tile(problem.products, cross, start, count)
        apply_rule(rule, tile, problem)
        write_tile(new, tile, start, count)
