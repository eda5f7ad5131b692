"""What every sampler takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cubefactor.tasks.samplers.qubos import Qubos
from cubefactor.tasks.samplers.schedule import HOLD, Schedule

type Seed = tuple[int, ...]


class Tally(NamedTuple):
    """What a sampler did. Every field adds up over batches."""

    reads: int = 0  # over all columns
    better_reads: int = 0  # of lower energy than the start
    worse_reads: int = 0
    proved: int = 0  # columns whose code is known to be optimal
    qpu_seconds: float = 0.0
    broken_chains: float = 0.0  # the sum, over the reads, of the share of their chains that broke


class Samples(NamedTuple):
    codes: np.ndarray  # (k, column) uint8: each column's best read, which may be worse than its start
    tally: Tally


class Sampler(ABC):
    """A sampler holds only its settings, so that it can travel in a task."""

    @abstractmethod
    def sample(self, qubos: Qubos, start: np.ndarray | None, seed: Seed) -> Samples:
        """Search around `start` (k, column), or everywhere if it is None."""

    def batch(self, k: int) -> int | None:
        """How many columns are worth a task of their own, or None if they cost less than reading them."""
        return 1024


@dataclass(frozen=True, kw_only=True)
class Annealer(Sampler):
    """A sampler that takes the best of several anneals."""

    reads: int
    reversal: float  # r of Eq. 8
    hold: float = HOLD  # t_r of Eq. 8

    def schedule(self, reverse: bool) -> Schedule:
        return Schedule.reverse(self.reversal, self.hold) if reverse else Schedule.forward()


def best_of(qubos: Qubos, reads: Iterable[np.ndarray], start: np.ndarray | None) -> Samples:
    """Rescore each (k, column) read in float64, whatever energy its sampler reported, and keep the lowest."""
    best, lowest = np.zeros(qubos.targets.shape, np.uint8), np.full(len(qubos), np.inf)
    before = None if start is None else qubos.energies(start)
    count = better = worse = 0
    for codes in reads:
        energies = qubos.energies(codes)
        best = choose(energies < lowest, codes, best)
        lowest = np.minimum(lowest, energies)
        count += len(qubos)
        if before is not None:
            better += int(np.count_nonzero(energies < before))
            worse += int(np.count_nonzero(energies > before))
    return Samples(best, Tally(count, better, worse))


def choose(columns: np.ndarray, chosen: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """`np.where` for uint8 codes, without its branch for every bit."""
    return otherwise ^ ((chosen ^ otherwise) & columns.view(np.uint8))
