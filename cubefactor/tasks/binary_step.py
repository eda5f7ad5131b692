"""One round of NBMF: new codes for a block (Eq. 3), a new basis from all blocks' sums (Eq. 2), and revival."""

import time
from typing import NamedTuple

import numpy as np

from cubefactor.tasks.fused import Sums
from cubefactor.tasks.nnls import solve_nonnegative
from cubefactor.tasks.products import weigh
from cubefactor.tasks.samplers.auto import Auto
from cubefactor.tasks.samplers.base import Sampler, Seed, Tally, choose
from cubefactor.tasks.samplers.qubos import Qubos

_REVIVAL_CANDIDATES = 512


def sums_of(data: np.ndarray, codes: np.ndarray, *, exact: bool = False) -> Sums:
    """`exact` sums take longer, but their rounding cannot pass for a better basis when the fit is close."""
    weights = codes.astype(np.float32)
    cross = weights.astype(np.float64) @ data if exact else weigh(data, weights)
    return Sums(cross, (weights @ weights.T).astype(np.float64), np.empty((0, 2)))


def best_basis(sums: Sums, guess: np.ndarray | None = None) -> np.ndarray:
    """Eq. 2. A component that is unused, or whose code repeats another's, gets a row of zeros."""
    return solve_nonnegative(sums.gram, sums.cross, start=guess).astype(np.float32)


class Changes(NamedTuple):
    """What a search did to the codes. They add up over blocks."""

    better: int  # columns for which the sampler found a lower energy than their last code has
    worse: int  # columns for which its best read was higher
    flipped: int  # bits
    seconds: float  # of CPU time, which leaves out waiting for a core or for the GIL
    tally: Tally


class Search(NamedTuple):
    sampler: Sampler
    seed: Seed
    local: bool  # whether anneals start from the last codes
    keep_best: bool  # whether a column keeps its last code unless a better one is found

    def run(self, qubos: Qubos, previous: np.ndarray) -> tuple[np.ndarray, Changes]:
        if not len(qubos):
            return previous, Changes(0, 0, 0, 0.0, Tally())
        began = time.thread_time()
        codes, tally = self.sampler.sample(qubos, previous if self.local else None, self.seed)
        seconds = time.thread_time() - began
        gains = qubos.energies(previous) - qubos.energies(codes)
        if self.keep_best:
            codes = choose(gains > 0, codes, previous)
        better, worse, flipped = (int(np.count_nonzero(mask)) for mask in (gains > 0, gains < 0, codes ^ previous))
        return codes, Changes(better, worse, flipped, seconds, tally)


def revive(basis: np.ndarray, samples: np.ndarray, seed: Seed) -> tuple[np.ndarray, np.ndarray]:
    """Give each row of zeros what the basis misses in one of the worst fitted `samples`.

    Returns the new basis and which rows were dead. With those rows' bits cleared, no sample's fit has changed.
    """
    dead = basis.max(axis=1) == 0
    if not dead.any():
        return basis, dead
    samples = samples[:_REVIVAL_CANDIDATES]
    codes = Auto(reads=1).sample(Qubos.of(basis, samples), None, seed).codes
    missed = np.maximum(samples - codes.T @ basis.astype(np.float64), 0)
    revived = basis.copy()
    for row in np.flatnonzero(dead):
        revived[row] = worst = missed[np.einsum("ij,ij->i", missed, missed).argmax()].copy()
        helped = 2 * missed @ worst > worst @ worst  # these would take the new row, so the next must serve others
        missed[helped] = np.maximum(missed[helped] - worst, 0)
    return revived, dead
