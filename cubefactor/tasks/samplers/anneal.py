"""Simulated annealing with one column in each SIMD lane.

The rows of a nonnegative basis overlap, so flipping one bit costs much and exchanging two similar rows costs little.
Most moves therefore flip a bit together with a near neighbour. All columns see the same moves and the same random
thresholds: each still follows its own Metropolis chain, the lanes tend to reject together, which is the cheap case,
and no division into batches can change a result.
"""

from dataclasses import dataclass

import numpy as np

from cubefactor.compiled import kernel
from cubefactor.tasks.products import scratch
from cubefactor.tasks.samplers.base import Annealer, Samples, Seed, best_of
from cubefactor.tasks.samplers.lanes import WIDTH, any_less, load, store, where_less
from cubefactor.tasks.samplers.qubos import Qubos
from cubefactor.tasks.samplers.schedule import temperatures

_NEIGHBOURS = 10
_PAIRS = 4  # in one sweep, each bit is tried once alone and this often with a neighbour
_SWEEPS_AT_ONCE = 128  # bounds the random numbers in memory, and the rounding error in the fields


@dataclass(frozen=True, kw_only=True)
class Anneal(Annealer):
    reads: int = 10
    reversal: float = 0.5
    sweeps: int = 12

    def sample(self, qubos: Qubos, start: np.ndarray | None, seed: Seed) -> Samples:
        rng, walker = np.random.default_rng(seed), Walker(qubos)
        # The last sweep at zero may leave a better move open, hence one more.
        cooling = np.append(temperatures(self.schedule(start is not None).fractions(self.sweeps), walker.spread), 0)

        def read() -> np.ndarray:
            origin = rng.integers(2, size=(qubos.rank, 1), dtype=np.uint8) if start is None else start
            return walker.walk(origin, cooling, rng)

        return best_of(qubos, (read() for _ in range(self.reads)), start)


class Walker:
    """QUBOs in float32, in the unit of a typical cheapest move: the squared distance from a row to its nearest."""

    def __init__(self, qubos: Qubos) -> None:
        k, lengths = qubos.rank, qubos.gram.diagonal()
        distances = lengths[:, None] + lengths - 2 * qubos.gram
        distances[(distances <= 1e-9 * lengths[:, None]) | (lengths == 0)] = np.inf  # itself, its twins and zero rows
        cheapest = np.minimum(distances.min(axis=1), lengths)[lengths > 0]
        unit = np.median(cheapest) if len(cheapest) else 1.0
        self.spread = float(lengths.max() / unit)
        np.fill_diagonal(distances, np.nan)  # sorts last
        # A single flip is a pair whose second bit is the idle row k.
        self._neighbours = (
            np.argsort(distances, kind="stable")[:, : min(_NEIGHBOURS, k - 1)] if k > 1 else np.array([[k]])
        )
        self._gram = np.zeros((k + 1, k + 1), np.float32)
        self._gram[:k, :k] = qubos.gram / unit
        self._targets = (qubos.targets * (1 / unit)).astype(np.float32)

    def walk(self, origin: np.ndarray, cooling: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The codes after one Metropolis sweep at each temperature of `cooling`. `origin` is (k, column) or (k, 1)."""
        k, choices = self._neighbours.shape
        codes = np.empty(self._targets.shape, np.uint8)
        codes[:] = origin
        for first in range(0, len(cooling), _SWEEPS_AT_ONCE):
            heat = np.repeat(cooling[first : first + _SWEEPS_AT_ONCE], 1 + _PAIRS).astype(np.float32)[:, None]
            partners = self._neighbours[np.arange(k), rng.integers(choices, size=(len(heat), k))]
            partners[:: 1 + _PAIRS] = k
            allowed = heat * rng.standard_exponential(partners.shape, np.float32)
            _walk(self._gram, self._targets, partners.view(np.uintp), allowed, codes)
        return codes


@kernel
def _walk(gram: np.ndarray, targets: np.ndarray, partners: np.ndarray, allowed: np.ndarray, codes: np.ndarray) -> None:
    """In each turn, flip bit i with `partners[turn, i]` wherever the energy rises by less than `allowed[turn, i]`."""
    k, count = codes.shape
    steps, fields = scratch(k + 1, WIDTH), scratch(k + 1, WIDTH)  # what a flip adds to q, which is 1 − 2q; and Gq − h
    for first in range(0, count, WIDTH):
        width = min(WIDTH, count - first)
        for i in range(k):
            code, target = codes[i, first:], targets[i, first:]
            for lane in range(width):
                steps[i, lane], fields[i, lane] = code[lane], -target[lane]
        for i in range(k):
            field = load(fields, i)
            for j in range(k):
                field = field + gram[i, j] * load(steps, j)
            store(fields, i, field)
        for i in range(k):
            store(steps, i, 1 - 2 * load(steps, i))

        for turn in range(len(partners)):
            for i in range(k):
                j = partners[turn, i]
                one, other = load(steps, i), load(steps, j)
                pull = one * load(fields, i) + other * (load(fields, j) + one * gram[i, j])
                limit = np.float32(0.5) * (allowed[turn, i] - gram[i, i] - gram[j, j])
                if any_less(pull, limit):
                    moved, other_moved = where_less(pull, limit, one, 0), where_less(pull, limit, other, 0)
                    store(steps, i, one - 2 * moved)
                    store(steps, j, other - 2 * other_moved)
                    for m in range(k):
                        store(fields, m, load(fields, m) + gram[i, m] * moved + gram[j, m] * other_moved)

        for i in range(k):
            code = codes[i, first:]
            for lane in range(width):
                code[lane] = steps[i, lane] < 0
        steps[:], fields[:] = 0, 0  # spare lanes of the last tile then hold a problem with nothing to gain
