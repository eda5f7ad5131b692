"""HALS with inner sweeps and an extrapolated basis (after Ang and Gillis), fitted to a sample first."""

import os
from dataclasses import replace

import numpy as np

from cubefactor.pipeline.engine import Engine
from cubefactor.pipeline.layout import Demand
from cubefactor.pipeline.loop import iterate
from cubefactor.pipeline.matrix import Matrix
from cubefactor.pipeline.methods.base import Model, Move, NmfMethod
from cubefactor.pipeline.runtime import Runtime
from cubefactor.pipeline.sources import Source
from cubefactor.pipeline.states import States
from cubefactor.tasks import starts
from cubefactor.tasks.fused import update_basis
from cubefactor.tasks.updates import Sweep

E = lambda n, d: float(os.environ.get(n, d))
_FIRST_MOMENTUM, _GROWTH, _CEILING_GROWTH, _SHRINKAGE = 0.5, E("G", 1.05), E("CG", 1.01), E("SH", 1.5)


class Hals(NmfMethod):
    """The method's memory is the momentum and its ceiling."""

    @property
    def starts_on_sample(self) -> bool:
        return (
            not self.given
            and self.settings.init == "auto"
            and self.matrix.samples > E("SM", 16) * len(self.matrix.sample)
        )

    @property
    def default_tol(self) -> float:
        return E("FT", 1e-3) if self.starts_on_sample else 1e-4

    def first_memory(self) -> np.ndarray:
        return np.array([_FIRST_MOMENTUM, 1.0])

    def default_start(self) -> tuple[np.ndarray, None]:
        if not self.starts_on_sample:
            return starts.extreme_basis(self.matrix.sample / self.unit, self.settings.k), None
        here = Runtime(Engine("sync"), self.matrix.runtime.budget, quiet=True)
        settings = self.settings.model_copy(update={"block_size": None})
        sample = Matrix([Source.of(self.matrix.sample)], settings, Demand(settings.k, len(self.matrix.sample)), here)
        fit = iterate(replace(self, matrix=sample), sample, max_iter=int(E("SI", 500)), tol=E("ST", 1e-4))
        return fit.model.basis * (sample.rms / self.unit), None

    def move(self, model: Model, states: States | None) -> Move:
        momentum, ceiling = model.memory
        if np.array_equal(model.basis, model.previous):
            return self._alternate(model.basis, states, model.memory)
        ahead = np.maximum(model.basis + np.float32(momentum) * (model.basis - model.previous), 0)
        bolder = np.array([min(ceiling, _GROWTH * momentum), min(1, _CEILING_GROWTH * ceiling)])
        move = self._alternate(ahead, states, bolder)
        if self.error(move.basis, move.sums) <= model.error:
            return move
        return self._alternate(model.basis, states, np.array([momentum / _SHRINKAGE, momentum]))

    def _alternate(self, basis: np.ndarray, states: States | None, memory: np.ndarray) -> Move:
        rule = Sweep(self.settings.sum_to_one, int(E("DS", 3)) * (1 if states else int(E("COLD", 3))), int(E("PS", 2)))
        states, sums = self.update_coefficients(basis, states, rule)
        return Move(update_basis(basis, sums, Sweep(False, int(E("WD", 5)), int(E("WP", 3))))[0], states, sums, memory)
