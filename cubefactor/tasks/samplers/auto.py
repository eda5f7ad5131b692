"""The default sampler: the exact search where it is quick, and annealing for the columns that it leaves."""

from dataclasses import dataclass

import numpy as np

from cubefactor.tasks.samplers.anneal import Anneal
from cubefactor.tasks.samplers.base import Samples, Seed, Tally, best_of
from cubefactor.tasks.samplers.exact import Exact, first_guess
from cubefactor.tasks.samplers.qubos import Qubos

_ALWAYS_PROVED_RANK = 16
# Ordering the bits costs k³ a column. That pays up to a higher rank where there is no good code to start from.
_HIGHEST_RANK_IN_REVERSE, _HIGHEST_RANK_FORWARD = 128, 256
_PROBES = 16
_PROVABLE = 0.85  # of the probes: a column that is not proved uses up all its nodes
_SHORT_SEARCH = 16  # where proofs are out of reach, this much less searching finds most of the gain


@dataclass(frozen=True, kw_only=True)
class Auto(Anneal):
    """Searches first if that proves most of a few columns. Otherwise it anneals, and then searches briefly."""

    reads: int = 6
    nodes: int = 2**14

    def batch(self, k: int) -> int | None:
        return Exact().batch(k)

    def sample(self, qubos: Qubos, start: np.ndarray | None, seed: Seed) -> Samples:
        if qubos.rank <= _ALWAYS_PROVED_RANK:
            return Exact().sample(qubos, start, seed)
        searches = qubos.rank <= (_HIGHEST_RANK_FORWARD if start is None else _HIGHEST_RANK_IN_REVERSE)
        codes = first_guess(qubos, seed) if start is None else start.copy()
        proved, full = np.zeros(len(qubos), bool), Exact(nodes=self.nodes)
        probes = slice(None, None, max(len(qubos) // _PROBES, 1))
        provable = searches and full.search(qubos[probes], codes[:, probes])[1].mean() >= _PROVABLE
        if provable:
            codes, proved = full.search(qubos, codes)
        if not proved.all():
            rest, found = qubos[~proved], codes[:, ~proved]
            annealed = Anneal.sample(self, rest, None if start is None else found, seed).codes
            codes[:, ~proved] = best_of(rest, [found, annealed], None).codes
        if searches and not provable:
            codes, proved = Exact(nodes=self.nodes // _SHORT_SEARCH).search(qubos, codes)
        return Samples(codes, Tally(proved=int(proved.sum())))
