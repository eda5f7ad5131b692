"""PNMF: Lee and Seung's multiplicative updates over column blocks (Robila and Maciak, Eq. 6)."""

from cubefactor.pipeline.compute.states import States
from cubefactor.pipeline.methods.base import Model, Move, NmfMethod
from cubefactor.tasks.fused import update_basis
from cubefactor.tasks.updates import Multiply

EPSILON = 1e-8


class Pnmf(NmfMethod):
    revived_share = 0.01  # a multiplicative update never leaves zero

    @property
    def unit(self) -> float:
        """Only data small enough for epsilon to matter is scaled; the updates themselves are blind to units."""
        return min(self.matrix.rms, 1.0) if self.given else self.matrix.rms

    def move(self, model: Model, states: States | None) -> Move:
        rule = Multiply(self.settings.sum_to_one, EPSILON)
        states, sums = self.update_coefficients(model.basis, states, rule)
        return self.conclude(update_basis(model.basis, sums, rule)[0], states, sums, model.memory)
