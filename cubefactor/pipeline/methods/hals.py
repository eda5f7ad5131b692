"""HALS with inner sweeps and an extrapolated basis (after Ang and Gillis), fitted to a sample first."""

from dataclasses import replace

import numpy as np

from cubefactor.pipeline.compute.engine import Engine
from cubefactor.pipeline.compute.runtime import Runtime
from cubefactor.pipeline.compute.states import States
from cubefactor.pipeline.data.layout import Demand
from cubefactor.pipeline.data.matrix import Matrix
from cubefactor.pipeline.data.sources import Source
from cubefactor.pipeline.loop import iterate
from cubefactor.pipeline.methods.base import DEFAULT_MAX_ITER, DEFAULT_TOL, Model, Move, NmfMethod
from cubefactor.tasks import starts
from cubefactor.tasks.fused import update_basis
from cubefactor.tasks.updates import Sweep

_FIRST_MOMENTUM, _GROWTH, _CEILING_GROWTH, _SHRINKAGE = 0.5, 1.1, 1.02, 1.5
_BASIS_RULE = Sweep(sum_to_one=False, dual_sweeps=5, sweeps=3)


class Hals(NmfMethod):
    """The method's memory is the momentum and its ceiling. The error never rises."""

    resolution = 10.0  # the error steers the momentum, so rounding in it would change the path

    @property
    def starts_on_sample(self) -> bool:
        return not self.given and self.settings.init == "auto" and self.matrix.samples > 4 * len(self.matrix.sample)

    @property
    def default_tol(self) -> float:
        """After the sample has converged, full passes gain little and cost much."""
        return 10 * DEFAULT_TOL if self.starts_on_sample else DEFAULT_TOL

    def first_memory(self) -> np.ndarray:
        return np.array([_FIRST_MOMENTUM, 1.0])

    def default_start(self) -> tuple[np.ndarray, None]:
        drawn = self.matrix.sample
        if not self.starts_on_sample or not drawn.any():
            return starts.extreme_basis(drawn / self.unit, self.settings.k), None
        here = Runtime(Engine.in_this_thread(), self.matrix.runtime.budget, quiet=True)
        settings = self.settings.model_copy(update={"block_size": None})
        sample = Matrix([Source.of(drawn)], settings, Demand(settings.k, len(drawn)), here)
        fit = iterate(replace(self, matrix=sample), sample, max_iter=DEFAULT_MAX_ITER, tol=DEFAULT_TOL)
        return fit.model.basis * (sample.rms / self.unit), None

    def move(self, model: Model, states: States | None) -> Move:
        momentum, ceiling = model.memory
        if np.array_equal(model.basis, model.previous):
            return self._alternate(model.basis, states, model.memory)
        ahead = np.maximum(model.basis + np.float32(momentum) * (model.basis - model.previous), 0)
        bolder = np.array([min(ceiling, _GROWTH * momentum), min(1, _CEILING_GROWTH * ceiling)])
        move = self._alternate(ahead, states, bolder)
        if move.error <= model.error:
            return move
        return self._alternate(model.basis, states, np.array([momentum / _SHRINKAGE, momentum]))

    def _alternate(self, basis: np.ndarray, states: States | None, memory: np.ndarray) -> Move:
        rule = Sweep(self.settings.sum_to_one, dual_sweeps=3 if states else 9, sweeps=2)
        states, sums = self.update_coefficients(basis, states, rule)
        return self.conclude(update_basis(basis, sums, _BASIS_RULE)[0], states, sums, memory)
