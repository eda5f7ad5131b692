"""The default sampler: the exact search where it is quick, and annealing for the columns that it leaves."""

from dataclasses import dataclass, replace

import numpy as np

from cubefactor.tasks.samplers.anneal import Anneal
from cubefactor.tasks.samplers.base import Samples, Seed, Tally, best_of
from cubefactor.tasks.samplers.exact import Exact
from cubefactor.tasks.samplers.qubos import Qubos

_ALWAYS_PROVED_RANK = 16
_HIGHEST_SEARCHED_RANK = 128  # above it, ordering the bits alone takes longer than the anneals
_PROBES = 16


@dataclass(frozen=True, kw_only=True)
class Auto(Anneal):
    nodes: int = 2**14

    def batch(self, k: int) -> int | None:
        return Exact().batch(k)

    def sample(self, qubos: Qubos, start: np.ndarray | None, seed: Seed) -> Samples:
        if qubos.rank <= _ALWAYS_PROVED_RANK:
            return Exact().sample(qubos, start, seed)
        codes = Anneal.sample(replace(self, reads=1), qubos, None, (*seed, 1)).codes if start is None else start
        proved = np.zeros(len(qubos), bool)
        if self._can_prove(qubos, codes):
            codes, proved = Exact(nodes=self.nodes).search(qubos, codes)
        if not proved.all():
            rest, codes = qubos[~proved], codes.copy()
            annealed = Anneal.sample(self, rest, None if start is None else codes[:, ~proved], seed).codes
            codes[:, ~proved] = best_of(rest, [codes[:, ~proved], annealed], None).codes
        return Samples(codes, Tally(proved=int(proved.sum())))

    def _can_prove(self, qubos: Qubos, codes: np.ndarray) -> bool:
        """Whether the search ends within its budget on most of a few columns."""
        if qubos.rank > _HIGHEST_SEARCHED_RANK:
            return False
        probes = slice(None, None, max(len(qubos) // _PROBES, 1))
        return bool(Exact(nodes=self.nodes).search(qubos[probes], codes[:, probes])[1].mean() >= 0.75)
