"""QUBOs from a real run, for the studies of samplers."""

from typing import NamedTuple

import numpy as np

from cubefactor.pipeline import nbmf
from cubefactor.pipeline.layout import Demand
from cubefactor.pipeline.loop import Round
from cubefactor.pipeline.matrix import Matrix
from cubefactor.pipeline.methods.binary import Nbmf
from cubefactor.pipeline.runtime import Runtime
from cubefactor.pipeline.settings.nbmf import NbmfSettings
from cubefactor.pipeline.sources import Source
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


def stages(samples: np.ndarray, count: int, sampler: Sampler, settings: NbmfSettings, runtime: Runtime) -> list[Stage]:
    """`count` QUBOs from early and late reverse iterations of the paper's algorithm.

    The run itself uses `anneal`, which is quick and free. The starts are `sampler`'s own forward anneals.
    """
    matrix = nbmf.load([Source.of(samples)], settings, Anneal(), runtime)
    method = Nbmf(matrix, settings, Anneal(), Anneal())
    rounds, found = [Round(*method.start(), {})], []
    while len(rounds) < _ITERATIONS[-1]:
        rounds.append(method.advance(rounds[-1].model, rounds[-1].states))
    for first, iteration in enumerate(_ITERATIONS[: min(count, len(samples))]):
        index = np.arange(first, min(count, len(samples)), STAGES)
        before, now = (rounds[iteration - back].model.basis for back in (2, 1))
        start = sampler.sample(Qubos.of(before, samples[index], index), None, (settings.seed,)).codes
        squared_error = float(squared_residuals(samples[index], now, start).sum())
        found.append(Stage(iteration, Qubos.of(now, samples[index], index), start, squared_error))
    return found
