"""PAPNMF: projected gradient steps, with one adaptive step size for each factor (Robila and Maciak, Eq. 7 to 12)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cubefactor.pipeline.compute.states import States
from cubefactor.pipeline.methods.base import Model, Move, NmfMethod
from cubefactor.tasks.fused import update_basis
from cubefactor.tasks.updates import Descend

BETA, SIGMA = 0.1, 0.01
_LONGEST_SEARCH = 40  # rungs in one round: enough to cross the whole range of float32
_LADDER = np.array([0, -1])  # one pass takes the step of a rung, and also tests the next longer one

# Takes the step of the first size; returns what came of it, and the Armijo sums of every size.
type Attempt = Callable[[np.ndarray], tuple[Any, np.ndarray]]


class Papnmf(NmfMethod):
    """A step size is `step_size` x BETA ** rung, and the method's memory is the rung of each factor."""

    patience = 5  # a gradient step often brings a component back by itself

    @property
    def unit(self) -> float:
        """Step sizes have units. From a given start they are the data's own, as in the paper."""
        return 1.0 if self.given else self.matrix.rms

    def first_memory(self) -> np.ndarray:
        return np.zeros(2, int)

    def move(self, model: Model, states: States | None) -> Move:
        def rule(sizes: np.ndarray) -> Descend:
            return Descend(self.settings.sum_to_one, tuple(sizes.tolist()))

        def move_coefficients(sizes: np.ndarray) -> tuple[Any, np.ndarray]:
            moved, sums = self.update_coefficients(model.basis, states, rule(sizes))
            return (moved, sums), sums.trials

        first, (moved, sums) = self._search(model.memory[0], move_coefficients)
        second, basis = self._search(model.memory[1], lambda sizes: update_basis(model.basis, sums, rule(sizes)))
        figures = ("coefficient_step", self._size(first)), ("basis_step", self._size(second))
        return self.conclude(basis, moved, sums, np.array([first, second]))._replace(figures=figures)

    def _size(self, rung: Any) -> Any:
        return self.settings.step_size * BETA**rung

    def _search(self, rung: int, attempt: Attempt) -> tuple[int, Any]:
        """Lin's search: lengthen the step while it passes Eq. 11 and still changes, or shorten it until it passes.

        The step size seldom changes from one round to the next, and then one attempt is enough.
        """
        taken, (trial, longer) = attempt(self._size(rung + _LADDER))
        lengthen = _passes(trial)
        for _ in range(_LONGEST_SEARCH):
            goes_on = _passes(longer) and (longer != trial).any() if lengthen else not _passes(trial)
            if not goes_on:
                break
            rung += -1 if lengthen else 1
            del taken  # before the next attempt makes as many coefficients again
            taken, (trial, longer) = attempt(self._size(rung + _LADDER))
        return rung, taken


def _passes(trial: np.ndarray) -> bool:
    """Eq. 11."""
    slope, curvature = trial
    return bool((1 - SIGMA) * slope + curvature / 2 <= 0)
