"""Classical samplers of D-Wave's Ocean SDK, and any other dimod sampler.

They ignore a QPU's keywords in silence, so the schedule is translated into whichever of their own each one declares.
"""

import inspect
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import dimod
import numpy as np
from dwave.samplers.sa.simulated_annealing import simulated_annealing

from cubefactor.errors import InputError
from cubefactor.tasks.draws import uniform
from cubefactor.tasks.samplers.base import Annealer, Samples, Seed, best_of
from cubefactor.tasks.samplers.qubos import Qubos
from cubefactor.tasks.samplers.schedule import temperatures

# These samplers flip one bit at a time, so energies are in units of the median squared length of a row.
_COLDEST = 0.005
_TRANSVERSE_FIELD = 4.0  # at s = 0, in units of the temperature


@dataclass(frozen=True, kw_only=True)
class Ocean(Annealer):
    path: str  # package.module:Class
    reads: int = 10
    reversal: float = 0.5
    sweeps: int = 100

    def batch(self, k: int) -> int:
        return 32

    def check(self, reverse: bool) -> None:
        """Raise InputError if this sampler cannot do the work."""
        accepted = _keywords_of(self._create())
        if reverse and not ("initial_states" in accepted or {"initial_state", "anneal_schedule"} <= accepted):
            raise InputError(
                f"{self.path} cannot start from a state, so it cannot anneal in reverse: use --mode forward"
            )

    def sample(self, qubos: Qubos, start: np.ndarray | None, seed: Seed) -> Samples:
        sampler = self._create()
        accepted = _keywords_of(sampler)
        following, found = self._following(accepted, qubos, start is not None), []
        for column, place in enumerate(qubos.index):
            bits = None if start is None else start[:, column]
            starting = self._starting(accepted, bits, np.random.default_rng((*seed, place)))
            answer = sampler.sample(spin_model(qubos[column : column + 1]), **following, **starting)
            reads = answer.record.sample[:, np.argsort(answer.variables)] > 0
            found.append(np.repeat(reads.view(np.uint8), answer.record.num_occurrences, axis=0))
        shape = max(map(len, found)), qubos.rank  # a sampler may return fewer reads for some columns
        return best_of(qubos, np.stack([np.resize(reads, shape) for reads in found], axis=2), start)

    def _create(self) -> dimod.Sampler:
        module, _, name = self.path.partition(":")
        try:
            kind = getattr(import_module(module), name)
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise InputError(f"cannot load the sampler {self.path}: {error}") from None
        if not (isinstance(kind, type) and issubclass(kind, dimod.Sampler)):
            raise InputError(f"{self.path} is not a dimod sampler")
        if any(parent.__module__.startswith("dwave.system") for parent in kind.__mro__):
            raise InputError(f"{self.path} would spend solver time with no budget: use --sampler dwave")
        try:
            return kind()
        except TypeError as error:
            raise InputError(f"{self.path} must be a sampler that needs no arguments: {error}") from None

    def _following(self, accepted: set[str], qubos: Qubos, reverse: bool) -> dict[str, Any]:
        """The keywords that make the sampler follow the schedule."""
        schedule = self.schedule(reverse)
        s = schedule.fractions(self.sweeps)
        if "beta_schedule" in accepted:
            return {"beta_schedule_type": "custom", "beta_schedule": inverse_temperatures(qubos, s)}
        if "Hd_field" in accepted:
            problem, transverse = s**3 / _COLDEST, _TRANSVERSE_FIELD * (1 - s) ** 2
            return {"beta_schedule_type": "custom", "Hp_field": problem, "Hd_field": transverse}
        if "anneal_schedule" in accepted:
            return {"anneal_schedule": list(schedule.points)}
        if "num_restarts" in accepted:  # a search that stops by the clock could not be repeated
            return {"timeout": None, "num_restarts": 0}
        return {}

    def _starting(self, accepted: set[str], bits: np.ndarray | None, rng: np.random.Generator) -> dict[str, Any]:
        """The keywords for the number of reads and where they start."""
        common = {"num_reads": self.reads, "seed": int(rng.integers(2**31))}
        keywords = {name: value for name, value in common.items() if name in accepted}
        if bits is None:
            return keywords
        spins = 2 * bits.astype(np.int8) - 1
        if "initial_states" not in accepted:
            return keywords | {"initial_state": dict(enumerate(spins.tolist()))}
        states = np.tile(spins, (self.reads, 1))
        if not any(name in accepted for name in ("beta_schedule", "Hd_field", "anneal_schedule")):
            states[rng.random(states.shape) < self.reversal / 2] *= -1  # with no schedule, a share r is drawn anew
        return keywords | {"initial_states": (states, range(len(bits)))}


@dataclass(frozen=True, kw_only=True)
class Neal(Annealer):
    """dwave-neal's compiled annealer. Its Python wrapper holds the GIL for a third of a call, so it is left out."""

    reads: int = 10
    reversal: float = 0.3
    sweeps: int = 100

    def batch(self, k: int) -> int:
        return 64

    def sample(self, qubos: Qubos, start: np.ndarray | None, seed: Seed) -> Samples:
        fields, couplers = spin_terms(qubos)
        betas = inverse_temperatures(qubos, self.schedule(start is not None).fractions(self.sweeps))
        shared = *(array.tolist() for array in couplers), 1, betas.tolist()  # it converts lists faster than arrays
        spins = np.empty((len(qubos), self.reads, qubos.rank), np.int8)
        bits = np.random.default_rng(seed).integers(2, size=spins.shape[1:]) if start is None else start.T[:, None]
        spins[:] = np.where(bits, 1, -1)
        for field, states, lot in zip(fields.tolist(), spins, uniform(qubos.index, *seed), strict=True):
            states[:] = simulated_annealing(self.reads, field, *shared, int(lot * 2**31), states)[0]
        return best_of(qubos, (spins > 0).view(np.uint8).transpose(1, 2, 0), start)


def _keywords_of(sampler: dimod.Sampler) -> set[str]:
    """Ocean's own annealers take more than their `parameters` admit."""
    return {*sampler.parameters, *inspect.signature(sampler.sample).parameters}


def flip_cost(qubos: Qubos) -> float:
    """The unit of energy in `spin_terms`."""
    lengths = qubos.gram.diagonal()
    return float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0


def inverse_temperatures(qubos: Qubos, fractions: np.ndarray) -> np.ndarray:
    return 1 / (_COLDEST + temperatures(fractions, qubos.gram.diagonal().max() / flip_cost(qubos)))


def spin_terms(qubos: Qubos) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The QUBOs as Ising models: the fields (column, k), and the two ends and the strength of each shared coupler."""
    unit, (rows, columns) = flip_cost(qubos), np.tril_indices(qubos.rank, -1)
    couplings = qubos.gram / (2 * unit)
    # A field stronger than all its couplings fixes its spin at any strength, and would waste a QPU's range.
    decisive = np.abs(couplings).sum(axis=1) + 1
    fields = np.clip(couplings.sum(axis=1) - qubos.targets.T / unit, -decisive, decisive)
    return fields, (rows, columns, couplings[rows, columns])


def spin_model(qubos: Qubos) -> dimod.BinaryQuadraticModel:
    """The QUBOs side by side as one Ising model, in which bit i of column c is the spin c·k + i."""
    fields, (rows, columns, strengths) = spin_terms(qubos)
    offsets = qubos.rank * np.arange(len(qubos))[:, None]
    couplers = (rows + offsets).ravel(), (columns + offsets).ravel(), np.tile(strengths, len(qubos))
    return dimod.BinaryQuadraticModel.from_numpy_vectors(fields.ravel(), couplers, 0.0, dimod.SPIN)
