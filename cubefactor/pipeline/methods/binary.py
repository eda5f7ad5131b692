"""NBMF as a method of the one loop."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from cubefactor.pipeline.compute.states import States
from cubefactor.pipeline.data.blocks import Block
from cubefactor.pipeline.data.matrix import Matrix
from cubefactor.pipeline.loop import Round
from cubefactor.pipeline.settings.nbmf import NbmfSettings
from cubefactor.tasks.binary_start import annealed_start, polish, random_codes
from cubefactor.tasks.binary_step import Changes, Search, best_basis, revive, sums_of
from cubefactor.tasks.fused import Sums
from cubefactor.tasks.products import squared_residuals
from cubefactor.tasks.samplers.base import Sampler
from cubefactor.tasks.samplers.qubos import Qubos

DEFAULT_TOL = 1e-3

# What `advance` records besides the error. Name: (long name, units).
FIGURES = {
    "basis_change": ("norm of the change in the basis, relative to the last basis", "1"),
    "code_change": ("share of the bits that changed", "1"),
    "share_better": ("share of the samples for which the sampler found a better code", "1"),
    "share_same": ("share of the samples for which the sampler's best code was as good as the last", "1"),
    "share_worse": ("share of the samples for which the sampler's best code was worse than the last", "1"),
    "share_proved": ("share of the samples whose code was proved optimal", "1"),
    "sampler_time": ("CPU time in the sampler, added over all tasks", "s"),
    "qpu_time": ("QPU access time", "s"),
    "chain_breaks": ("share of the chains that broke", "1"),
}


class Model(NamedTuple):
    basis: np.ndarray  # in the data's units
    iteration: int = 0
    error: float = math.inf


@dataclass(frozen=True)
class Nbmf:
    matrix: Matrix
    settings: NbmfSettings
    forward: Sampler
    reverse: Sampler

    model_type: ClassVar[type] = Model

    @property
    def starts_on_sample(self) -> bool:
        return self.settings.init == "auto" and self.matrix.samples > 2 * len(self.matrix.sample)

    @property
    def default_tol(self) -> float:
        """After the sample has converged, full passes gain little and cost much."""
        return 5 * DEFAULT_TOL if self.starts_on_sample else DEFAULT_TOL

    def start(self) -> tuple[Model, States]:
        matrix, k, seed = self.matrix, self.settings.k, self.settings.seed
        if self.settings.init == "random":
            states, sums = matrix.sweep(_random_block, None, k, seed)
            return Model(best_basis(sums)), states
        basis, codes = annealed_start(matrix.sample, k, seed)
        if self.starts_on_sample:
            basis, codes = polish(matrix.sample, basis, codes, seed)
        return Model(basis), matrix.sweep(_sampled_block, None, matrix.sample_index, codes)[0]

    def advance(self, model: Model, states: States | None) -> Round:
        matrix, reverse = self.matrix, self.settings.mode == "reverse"
        seed, local = (self.settings.seed, model.iteration), reverse and model.iteration > 0
        searched, dead = revive(model.basis, matrix.sample, seed)
        search = Search(self.reverse if local else self.forward, seed, local, keep_best=reverse)
        moved, (sums, squared_error, changes) = matrix.sweep(_search_block, states, searched, dead, search)
        basis, error = model.basis, model.error
        if changes.flipped or dead.any() or not model.iteration:
            basis = best_basis(sums, searched)
            error = math.sqrt(max(squared_error + _rise(sums, searched, basis), 0) / matrix.energy)
        if reverse and error > model.error:  # by rounding alone, in the QUBOs of data that is mostly a constant
            basis, error, changes = model.basis, model.error, changes._replace(flipped=0)
        else:
            states = moved
        figures = {"error": error, "basis_change": _change(model.basis, basis), **self._figures(changes)}
        return Round(Model(basis, model.iteration + 1, error), states, figures)

    def _figures(self, changes: Changes) -> dict[str, float]:
        samples, tally = self.matrix.samples, changes.tally
        figures = {
            "code_change": changes.flipped / (samples * self.settings.k),
            "share_better": changes.better / samples,
            "share_same": (samples - changes.better - changes.worse) / samples,
            "share_worse": changes.worse / samples,
            "share_proved": tally.proved / samples,
            "sampler_time": changes.seconds,
        }
        if self.settings.sampler == "dwave":
            figures |= {"qpu_time": tally.qpu_seconds, "chain_breaks": tally.broken_chains / tally.reads}
        return figures


def _rise(sums: Sums, old: np.ndarray, new: np.ndarray) -> float:
    """The change in the squared error. Unlike a difference from ‖X‖², it keeps its digits when the fit is close."""
    old, new = old.astype(np.float64), new.astype(np.float64)
    return float(np.vdot(new - old, sums.gram @ (new + old) - 2 * sums.cross))


def _change(old: np.ndarray, new: np.ndarray) -> float:
    """Eq. 11."""
    old = old.astype(np.float64)
    return float(np.linalg.norm(new - old) / (np.linalg.norm(old) or 1))


def _random_block(block: Block, _: None, k: int, seed: int) -> tuple[np.ndarray, Sums]:
    codes = random_codes(block.index, k, seed)
    return codes, sums_of(block.values, codes)


def _sampled_block(block: Block, _: None, index: np.ndarray, sampled: np.ndarray) -> tuple[np.ndarray, None]:
    """The codes that the start found for the samples at `index`, and zeros for the others."""
    codes = np.zeros((len(sampled), len(block.index)), np.uint8)
    places = np.searchsorted(block.index, index)
    here = np.append(block.index, -1)[places] == index
    codes[:, places[here]] = sampled[:, here]
    return codes, None


def _search_block(
    block: Block, previous: np.ndarray, basis: np.ndarray, dead: np.ndarray, search: Search
) -> tuple[np.ndarray, tuple[Sums, float, Changes]]:
    codes, changes = search.run(Qubos.of(basis, block.values, block.index), previous & ~dead[:, None])
    squared_error = float(squared_residuals(block.values, basis, codes).sum())
    return codes, (sums_of(block.values, codes, exact=True), squared_error, changes)
