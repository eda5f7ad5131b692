"""Optimal codes: by trying all of them at a small rank, and by branch and bound above it.

For any point x, with g = Gx − h, the energy of q exceeds that of x by 2g'(q − x) + (q − x)'G(q − x). Fixing the bits
one at a time splits the second term into one square for each bit, as in sphere decoding, and each bit's share of the
first is least at 0 or 1. So every partial sum bounds its subtree from below, and tightly if x solves the problem
relaxed to [0, 1].
"""

from dataclasses import dataclass

import numpy as np

from cubefactor.compiled import kernel
from cubefactor.tasks.products import scratch
from cubefactor.tasks.samplers.anneal import Anneal
from cubefactor.tasks.samplers.base import Sampler, Samples, Seed, Tally
from cubefactor.tasks.samplers.enumeration import best_of_all
from cubefactor.tasks.samplers.lanes import WIDTH, load, store, where_less
from cubefactor.tasks.samplers.qubos import Qubos

ENUMERATED_RANK = 14
_RIDGE = 1e-6
_RELAXATION_SWEEPS = 100


@dataclass(frozen=True, kw_only=True)
class Exact(Sampler):
    nodes: int = 10**7  # for each column; 2^(k+1) always suffice

    def sample(self, qubos: Qubos, start: np.ndarray | None, seed: Seed) -> Samples:
        if start is None and qubos.rank > ENUMERATED_RANK:
            start = first_guess(qubos, seed)
        codes, proved = self.search(qubos, start)
        return Samples(codes, Tally(proved=int(proved.sum())))

    def batch(self, k: int) -> int | None:
        return None if k <= ENUMERATED_RANK else super().batch(k)

    def search(self, qubos: Qubos, start: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The best codes found within the budget, and for each column whether its code is proved optimal."""
        if qubos.rank <= ENUMERATED_RANK:
            return best_of_all(qubos), np.ones(len(qubos), bool)
        return self.branch(qubos, start)

    def branch(self, qubos: Qubos, start: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        live = qubos.gram.diagonal() > 0
        codes, proved = np.zeros(qubos.targets.shape, np.uint8), np.ones(len(qubos), bool)
        if live.any():
            unit = qubos.gram.diagonal().max()
            gram, targets = qubos.gram[np.ix_(live, live)] / unit, qubos.targets[live] / unit
            # As q² = q, this changes no energy. It makes G definite where rows are equal or outnumber the features.
            ridge = _RIDGE * gram.diagonal()
            gram, targets = gram + np.diag(ridge), targets + ridge[:, None] / 2
            found = codes[live] if start is None else start[live].astype(np.uint8, "C")
            centres = found.astype(np.float32)
            _relax(*(np.float32(array / gram.diagonal()[:, None]) for array in (gram, targets)), centres)
            _branch(gram, np.linalg.inv(gram), targets, centres, self.nodes, found, proved)
            codes[live] = found
        return codes, proved


def first_guess(qubos: Qubos, seed: Seed) -> np.ndarray:
    """One quick anneal. A depth-first search that runs out of nodes can end far worse than this."""
    return Anneal(reads=1).sample(qubos, None, (*seed, 1)).codes


@kernel
def _relax(gram: np.ndarray, targets: np.ndarray, centres: np.ndarray) -> None:
    """Move `centres` towards the minimum over [0, 1] by coordinate descent. G is scaled to a unit diagonal."""
    k, count = centres.shape
    points, pulls = scratch(k, WIDTH), scratch(k, WIDTH)
    for first in range(0, count, WIDTH):
        width = min(WIDTH, count - first)
        for i in range(k):
            for lane in range(width):
                points[i, lane], pulls[i, lane] = centres[i, first + lane], targets[i, first + lane]
        for _ in range(_RELAXATION_SWEEPS):
            for i in range(k):
                point = load(points, i) + load(pulls, i)
                for j in range(k):
                    point = point - gram[i, j] * load(points, j)
                store(points, i, where_less(point, 0, 0, where_less(point, 1, point, 1)))
        for i in range(k):
            for lane in range(width):
                centres[i, first + lane] = points[i, lane]


@kernel
def _branch(
    gram: np.ndarray,
    inverse: np.ndarray,
    targets: np.ndarray,
    centres: np.ndarray,
    budget: int,
    codes: np.ndarray,
    proved: np.ndarray,
) -> None:
    """Improve each column of `codes` depth first. Level k − 1 is the root and level 0 holds the leaves."""
    k, count = codes.shape
    centre, slope, gap = np.empty(k), np.empty(k), np.empty(k)
    means = np.empty((k, k))  # at each level, where the lower levels' bits would lie if they were continuous
    bits, untried = np.empty(k), np.empty(k)  # the path, and the cost of each level's other branch
    for column in range(count):
        for i in range(k):
            centre[i] = centres[i, column]
            gap[i] = codes[i, column] - centre[i]
        bound = 0.0
        for i in range(k):
            gradient, bend = -targets[i, column], 0.0
            for j in range(k):
                gradient += gram[i, j] * centre[j]
                bend += gram[i, j] * gap[j]
            slope[i] = 2 * gradient
            bound += bend * gap[i] + max(slope[i] if codes[i, column] else -slope[i], 0.0)
        order, weights, shifts = _order_bits(inverse, centre, slope)
        for level in range(k):
            means[k - 1, level] = centre[order[level]]

        level, cost = k - 1, 0.0
        for _ in range(budget):
            mean, lean = means[level, level], slope[order[level]]
            zero = cost + weights[level] * mean * mean + max(-lean, 0.0)
            one = cost + weights[level] * (1 - mean) * (1 - mean) + max(lean, 0.0)
            bits[level], cost, untried[level] = one < zero, min(zero, one), max(zero, one)
            if level == 0 and cost < bound:
                bound = cost
                for i in range(k):
                    codes[order[i], column] = bits[i]
            if not cost < bound:
                while level < k and not untried[level] < bound:
                    level += 1
                if level == k:
                    break
                bits[level], cost, untried[level] = 1 - bits[level], untried[level], np.inf
            surprise = bits[level] - means[level, level]
            for lower in range(level):
                means[level - 1, lower] = means[level, lower] + shifts[level, lower] * surprise
            level -= 1
        proved[column] = level == k


@kernel
def _order_bits(
    inverse: np.ndarray, centre: np.ndarray, slope: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Put nearest the root the bit whose wrong value costs most, by a pivoted LDL' factorization of the inverse of G.

    Returns each level's bit, the weight of its square, and how far it shifts the means of the levels below.
    """
    k = len(centre)
    order, weights, shifts = np.arange(k), np.empty(k), inverse.copy()
    for level in range(k - 1, -1, -1):
        pick, dearest = level, -1.0
        for place in range(level + 1):
            bit = order[place]
            price = max(centre[bit], 1 - centre[bit]) ** 2 / shifts[place, place] + abs(slope[bit])
            if price > dearest:
                pick, dearest = place, price
        order[pick], order[level] = order[level], order[pick]
        for i in range(k):
            shifts[i, pick], shifts[i, level] = shifts[i, level], shifts[i, pick]
        for i in range(level + 1):
            shifts[pick, i], shifts[level, i] = shifts[level, i], shifts[pick, i]
        weights[level] = 1 / shifts[level, level]
        for i in range(level):
            shifts[level, i] *= weights[level]
        for i in range(level):
            factor = shifts[i, level]
            for j in range(level):
                shifts[i, j] -= factor * shifts[level, j]
    return order, weights, shifts
