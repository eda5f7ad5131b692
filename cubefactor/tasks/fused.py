"""NMF's pass over one block: update the coefficients S, and sum S X and S Sᵀ, reading the data X only once."""

from typing import NamedTuple

import numpy as np

from cubefactor.tasks.compiled import kernel
from cubefactor.tasks.products import (
    TILE,
    TILES_IN_FLOAT32,
    add_inner,
    add_product,
    address,
    carry,
    frozen,
    read_tile,
    scratch,
    write_tile,
)
from cubefactor.tasks.updates import Rule, apply_rule, normalize, workspace

_NOTHING = frozen(np.empty((0, 0)))


class Sums(NamedTuple):
    """All that a basis update needs to know about the data, in float64."""

    cross: np.ndarray  # S X, (k, feature)
    gram: np.ndarray  # S Sᵀ, (k, k)
    trials: np.ndarray  # the two Armijo sums for each of the rule's step sizes

    def squared_error(self, basis: np.ndarray, energy: float) -> float:
        """‖X − SᵀW‖² for any basis W, given ‖X‖²."""
        basis = basis.astype(np.float64)
        return max(energy + float(np.vdot(basis, self.gram @ basis - 2 * self.cross)), 0.0)


class Operator(NamedTuple):
    """The basis as the pass uses it. It works on X / unit, so nothing depends on the data's units."""

    projector: np.ndarray  # W / unit
    gram: np.ndarray  # W Wᵀ
    inverse: np.ndarray  # of the Gram matrix, to start from the least-squares solution; or empty
    unit: float

    @classmethod
    def of(cls, basis: np.ndarray, unit: float, *, cold: bool = False) -> "Operator":
        exact = basis.astype(np.float64)
        gram = exact @ exact.T
        ridge = 1e-6 * np.diag(gram.diagonal() + 1e-12)
        inverse = frozen(np.linalg.inv(gram + ridge)) if cold else _NOTHING
        return cls(frozen(exact / unit), frozen(gram), inverse, unit)


def update_block(data: np.ndarray, old: np.ndarray | None, operator: Operator, rule: Rule) -> tuple[np.ndarray, Sums]:
    """New (k, sample) coefficients, from the `old` ones or, for a cold operator, from none."""
    k, features = operator.projector.shape
    new = np.empty((k, len(data)), np.float32)
    sums = Sums(np.zeros((k, features)), np.zeros((k, k)), np.zeros((len(rule.step_sizes), 2)))
    _update(
        frozen(data), _NOTHING if old is None else frozen(old), *map(frozen, operator[:3]), rule.typed(), new, *sums
    )
    return new, sums._replace(cross=sums.cross / operator.unit)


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
    tile, products, work = scratch(k, TILE), scratch(k, TILE), workspace(k)
    cross_sum, gram_sum = scratch(k, features), scratch(k, k)
    for start in range(0, len(data), TILE):
        samples = data[start : start + TILE]
        count, half = len(samples), samples.nbytes // 2
        following = address(samples) + samples.nbytes  # each of the two large products fetches half of the next tile
        products[:] = 0
        add_inner(products, projector, samples, following, half)
        products[:, count:] = 0
        if len(inverse):
            tile[:] = 0
            add_product(tile, inverse, products, 0, 0)
            for j in range(k):
                for i in range(TILE):
                    tile[j, i] = max(tile[j, i], np.float32(0))
            if rule.sum_to_one:
                normalize(tile, work[0, 0])
        else:
            read_tile(tile, old, start, count)
        apply_rule(rule, tile, products, gram, trials, work)
        tile[:, count:] = 0
        write_tile(new, tile, start, count)
        add_product(cross_sum, tile, samples, following + half, half)
        add_inner(gram_sum, tile, tile, 0, 0)
        if (start // TILE + 1) % TILES_IN_FLOAT32 == 0 or start + TILE >= len(data):
            carry(cross_total, cross_sum)
            carry(gram_total, gram_sum)


def update_basis(basis: np.ndarray, sums: Sums, rule: Rule) -> tuple[np.ndarray, np.ndarray]:
    """The basis after `rule`, and the Armijo sums. Its features play the part that samples play for coefficients."""
    new, trials = np.empty(basis.shape, np.float32), np.zeros((len(rule.step_sizes), 2))
    _update_columns(
        frozen(basis), frozen(sums.cross), frozen(sums.gram), rule._replace(sum_to_one=False).typed(), new, trials
    )
    return new, trials


@kernel
def _update_columns(
    old: np.ndarray, cross: np.ndarray, gram: np.ndarray, rule: Rule, new: np.ndarray, trials: np.ndarray
) -> None:
    k, features = old.shape
    tile, products, work = scratch(k, TILE), scratch(k, TILE), workspace(k)
    for start in range(0, features, TILE):
        count = min(TILE, features - start)
        read_tile(tile, old, start, count)
        read_tile(products, cross, start, count)
        apply_rule(rule, tile, products, gram, trials, work)
        write_tile(new, tile, start, count)
