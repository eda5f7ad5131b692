"""Classical samplers of D-Wave's Ocean SDK, and any other dimod sampler.

They ignore a QPU's keywords in silence, so the schedule is translated into whichever of their own each one declares.
"""

from collections.abc import Container
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import dimod
import numpy as np

from cubefactor.errors import InputError
from cubefactor.tasks.samplers.base import Annealer, Samples, Seed, best_of
from cubefactor.tasks.samplers.qubos import Qubos

# Temperatures for single flips, in units of the median squared length of a row, which is what such a flip costs.
_HOTTEST, _COLDEST = 0.25, 0.01
_TRANSVERSE_FIELD = 0.25
_JOINED_COLUMNS = 8  # in one call of the thermal annealer, whose Python code would otherwise keep the GIL busy


@dataclass(frozen=True, kw_only=True)
class Ocean(Annealer):
    path: str  # package.module:Class
    reads: int = 10
    reversal: float = 0.5
    sweeps: int = 100

    def batch(self, k: int) -> int:
        return 4 * _JOINED_COLUMNS

    def check(self, reverse: bool) -> None:
        """Raise InputError if this sampler cannot do the work."""
        accepted = self._create().parameters
        if reverse and not ("initial_states" in accepted or {"initial_state", "anneal_schedule"} <= accepted.keys()):
            raise InputError(
                f"{self.path} cannot start from a state, so it cannot anneal in reverse: use --mode forward"
            )

    def sample(self, qubos: Qubos, start: np.ndarray | None, seed: Seed) -> Samples:
        sampler = self._create()
        step = _JOINED_COLUMNS if "beta_schedule" in sampler.parameters else 1
        parts = []
        for columns in (slice(first, first + step) for first in range(0, len(qubos), step)):
            part = qubos[columns]
            rng = np.random.default_rng((*seed, part.index[0]))
            keywords = self._keywords(sampler.parameters, None if start is None else start[:, columns].T.ravel(), rng)
            answer = sampler.sample(spin_model(part), **keywords)
            reads = answer.record.sample[:, np.argsort(answer.variables)] > 0
            reads = np.repeat(reads, answer.record.num_occurrences, axis=0)
            parts.append(reads.view(np.uint8).reshape(len(reads), len(part), -1).transpose(0, 2, 1))
        count = max(map(len, parts))  # a sampler of its own mind may return fewer reads for some columns
        return best_of(qubos, np.concatenate([np.resize(p, (count, *p.shape[1:])) for p in parts], axis=2), start)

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

    def _keywords(self, accepted: Container[str], start: np.ndarray | None, rng: np.random.Generator) -> dict[str, Any]:
        schedule = self.schedule(start is not None)
        common = {"num_reads": self.reads, "seed": int(rng.integers(2**31))}
        keywords: dict[str, Any] = {name: value for name, value in common.items() if name in accepted}
        s, kick = schedule.fractions(self.sweeps), 0.0
        if "beta_schedule" in accepted:
            keywords |= {"beta_schedule_type": "custom", "beta_schedule": inverse_temperatures(s)}
        elif "Hd_field" in accepted:
            fields = {"Hp_field": s / _COLDEST / 2, "Hd_field": _TRANSVERSE_FIELD * (1 - s) / _COLDEST / 2}
            keywords |= {"beta_schedule_type": "custom", **fields}
        elif "anneal_schedule" in accepted:
            keywords["anneal_schedule"] = list(schedule.points)
        else:  # with no schedule to follow, each read starts with a share r of its bits drawn anew
            kick = self.reversal / 2
            if "num_restarts" in accepted:  # a search that stops by the clock could not be repeated
                keywords |= {"timeout": None, "num_restarts": 0}
        if start is not None:
            spins = np.where(start ^ (rng.random((self.reads, len(start))) < kick), np.int8(1), np.int8(-1))
            if "initial_states" in accepted:
                keywords["initial_states"] = spins, range(len(start))
            else:
                keywords["initial_state"] = dict(enumerate(spins[0].tolist()))
        return keywords


def inverse_temperatures(s: np.ndarray) -> np.ndarray:
    """β for each anneal fraction, in the units of `spin_model`."""
    return 1 / (_COLDEST + (_HOTTEST - _COLDEST) * (1 - s))


def spin_model(qubos: Qubos) -> dimod.BinaryQuadraticModel:
    """The QUBOs side by side as one Ising model, in which bit i of column c is the spin c·k + i."""
    k, lengths = qubos.rank, qubos.gram.diagonal()
    unit = np.median(lengths[lengths > 0]) if lengths.any() else 1.0
    rows, columns = np.tril_indices(k, -1)
    couplings = qubos.gram / (2 * unit)
    # A field stronger than all its couplings fixes its spin at any strength, and would waste a QPU's range.
    decisive = np.abs(couplings).sum(axis=1) + 1
    fields = np.clip(couplings.sum(axis=1) - qubos.targets.T / unit, -decisive, decisive)
    offsets = k * np.arange(len(qubos))[:, None]
    quadratic = (rows + offsets).ravel(), (columns + offsets).ravel(), np.tile(couplings[rows, columns], len(qubos))
    return dimod.BinaryQuadraticModel.from_numpy_vectors(fields.ravel(), quadratic, 0.0, dimod.SPIN)
