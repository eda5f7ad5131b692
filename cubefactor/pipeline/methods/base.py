"""What the NMF methods share: their start, the pass over the blocks, and the revival of dead components."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from cubefactor.pipeline.compute.states import States
from cubefactor.pipeline.data.blocks import Block
from cubefactor.pipeline.data.matrix import Matrix
from cubefactor.pipeline.loop import Round
from cubefactor.pipeline.settings.nmf import NmfSettings
from cubefactor.tasks import starts
from cubefactor.tasks.fused import Operator, Sums, update_block
from cubefactor.tasks.products import squared_residuals
from cubefactor.tasks.updates import Rule

DEFAULT_MAX_ITER, DEFAULT_TOL = 500, 1e-4


class Factors(NamedTuple):
    basis: np.ndarray  # (k, feature)
    coefficients: np.ndarray  # (k, sample)


class Model(NamedTuple):
    basis: np.ndarray  # for the data divided by the method's `unit`
    idle: np.ndarray  # for how many rounds each component has been dead
    memory: np.ndarray  # a few numbers that the method carries from round to round
    previous: np.ndarray  # the basis of the round before
    error: float = np.inf


class Move(NamedTuple):
    """One round of a method."""

    basis: np.ndarray
    states: States
    sums: Sums
    error: float
    memory: np.ndarray
    figures: tuple[tuple[str, float], ...] = ()


@dataclass(frozen=True)
class NmfMethod(ABC):
    matrix: Matrix
    settings: NmfSettings
    given: Factors | None = None

    model_type: ClassVar[type] = Model
    patience: ClassVar[int] = 1  # rounds after which a dead component is replaced
    revived_share: ClassVar[float] = 0.0  # the coefficient that its replacement starts with
    resolution: ClassVar[float] = 1.0  # the squared error x samples below which the sums' rounding would show in it

    @property
    def unit(self) -> float:
        return self.matrix.rms

    @property
    def default_tol(self) -> float:
        return DEFAULT_TOL

    def first_memory(self) -> np.ndarray:
        return np.empty(0)

    @abstractmethod
    def move(self, model: Model, states: States | None) -> Move: ...

    def start(self) -> tuple[Model, States | None]:
        k, settings = self.settings.k, self.settings
        states: States | None
        if self.given:
            basis, states = self.given.basis / self.unit, self.matrix.distribute(self.given.coefficients)
        elif settings.init == "random":
            basis = np.random.default_rng(settings.seed).random((k, self.matrix.features))
            basis *= (2 if settings.sum_to_one else 4 / k) * self.matrix.rms / self.unit  # as large as the data
            states = self.matrix.sweep(_random_block, None, k, settings.seed)[0]
        else:
            basis, states = self.default_start()
        if states and settings.sum_to_one:
            states = self.matrix.sweep(_normalize_block, states)[0]
        basis = basis.astype(np.float32)
        return Model(basis, self.patience * ~basis.any(axis=1), self.first_memory(), basis), states

    def default_start(self) -> tuple[np.ndarray, States | None]:
        k = self.settings.k
        return starts.extreme_basis(self.matrix.sample / self.unit, k), self.matrix.sweep(_even_block, None, k)[0]

    def advance(self, model: Model, states: States | None) -> Round:
        dead = model.idle >= self.patience
        if dead.any():
            basis = model.basis.copy()
            worst = starts.worst_fitted(self.matrix.sample / self.unit, basis[~dead], int(dead.sum()))
            basis[dead] = starts.lifted(worst)
            states = self.matrix.sweep(_revive_block, states, dead, self.revived_share, self.settings.sum_to_one)[0]
            model = model._replace(basis=basis, previous=basis, idle=np.where(dead, 0, model.idle))
        move = self.move(model, states)
        # Where coefficients sum to one, a basis row of zeros is shade, and does its part.
        working = (move.sums.gram.diagonal() > 0) & (move.basis.any(axis=1) | self.settings.sum_to_one)
        model = Model(move.basis, np.where(working, 0, model.idle + 1), move.memory, model.basis, move.error)
        return Round(model, move.states, {"error": move.error, **dict(move.figures)})

    def update_coefficients(self, basis: np.ndarray, states: States | None, rule: Rule) -> tuple[States, Sums]:
        return self.matrix.sweep(_update_block, states, Operator.of(basis, self.unit, rule))

    def conclude(self, basis: np.ndarray, states: States, sums: Sums, memory: np.ndarray) -> Move:
        """The error follows from the sums, unless it is too small for them. Then it takes a pass of its own."""
        energy = self.matrix.energy / self.unit**2
        squared = sums.squared_error(basis, energy) / energy
        if squared * self.matrix.samples < self.resolution:
            squared = self.matrix.sweep(_misfit_block, states, basis * self.unit)[1] / self.matrix.energy
        return Move(basis, states, sums, squared**0.5, memory)


def _update_block(block: Block, old: np.ndarray | None, operator: Operator) -> tuple[np.ndarray, Sums]:
    return update_block(block.values, old, operator)


def _misfit_block(block: Block, coefficients: np.ndarray, basis: np.ndarray) -> tuple[None, float]:
    return None, float(squared_residuals(block.values, basis, coefficients).sum())


def _random_block(block: Block, _: None, k: int, seed: int) -> tuple[np.ndarray, None]:
    return starts.random_coefficients(block.index, k, seed), None


def _even_block(block: Block, _: None, k: int) -> tuple[np.ndarray, None]:
    return np.full((k, len(block.values)), 1 / k, np.float32), None


def _normalize_block(_: Block, coefficients: np.ndarray) -> tuple[np.ndarray, None]:
    totals = coefficients.sum(axis=0)
    return np.divide(
        coefficients, totals, out=np.full_like(coefficients, 1 / len(coefficients)), where=totals > 0
    ), None


def _revive_block(
    block: Block, coefficients: np.ndarray, dead: np.ndarray, share: float, sum_to_one: bool
) -> tuple[np.ndarray, None]:
    revived = np.where(dead[:, None], np.float32(share), coefficients)
    return _normalize_block(block, revived) if sum_to_one else (revived, None)
