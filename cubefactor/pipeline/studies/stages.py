"""QUBOs from a real run, for the studies of samplers."""

from typing import NamedTuple

import numpy as np

from cubefactor.pipeline import nbmf
from cubefactor.pipeline.compute.runtime import Runtime
from cubefactor.pipeline.data.layout import Demand
from cubefactor.pipeline.data.matrix import Matrix
from cubefactor.pipeline.data.sources import Source
from cubefactor.pipeline.loop import Round
from cubefactor.pipeline.methods.binary import Nbmf
from cubefactor.pipeline.settings.nbmf import NbmfSettings
from cubefactor.tasks.products import squared_residuals
from cubefactor.tasks.samplers.anneal import Anneal
from cubefactor.tasks.samplers.base import Sampler
from cubefactor.tasks.samplers.qubos import Qubos

_ITERATIONS = 2, 4, 8, 16
STAGES = len(_ITERATIONS)


class Stage(NamedTuple):
    """Some samples' QUBOs in one iteration, and the codes that they had from the iteration before."""

    iteration: int
    qubos: Qubos
    start: np.ndarray
    squared_error: float  # of those codes


def draw_samples(source: Source, count: int, settings: NbmfSettings, runtime: Runtime) -> np.ndarray:
    """Up to `count` valid samples on the good features, in random order."""
    return Matrix([source], settings, Demand(layers=1, sample=count), runtime).sample


def real_bases(samples: np.ndarray, settings: NbmfSettings, runtime: Runtime) -> list[np.ndarray]:
    """The basis that each iteration of the paper's algorithm searches with. `anneal` runs it, being quick and free."""
    method = Nbmf(nbmf.load([Source.of(samples)], settings, Anneal(), runtime), settings, Anneal(), Anneal())
    rounds = [Round(*method.start(), {})]
    while len(rounds) < _ITERATIONS[-1]:
        rounds.append(method.advance(rounds[-1].model, rounds[-1].states))
    return [each.model.basis for each in rounds]


def stages(samples: np.ndarray, bases: list[np.ndarray], sampler: Sampler, seed: int) -> list[Stage]:
    """A QUBO for each of `samples`, from early and late iterations. The starts are `sampler`'s own forward anneals."""
    found = []
    for first, iteration in enumerate(_ITERATIONS[: len(samples)]):
        index, before, now = np.arange(first, len(samples), STAGES), bases[iteration - 2], bases[iteration - 1]
        start = sampler.sample(Qubos.of(before, samples[index], index), None, (seed,)).codes
        squared_error = float(squared_residuals(samples[index], now, start).sum())
        found.append(Stage(iteration, Qubos.of(now, samples[index], index), start, squared_error))
    return found
