"""Where NBMF starts."""

import math

import numpy as np

from cubefactor.tasks.binary_step import Search, best_basis, revive, sums_of
from cubefactor.tasks.fused import update_basis
from cubefactor.tasks.products import frozen
from cubefactor.tasks.samplers.anneal import Walker
from cubefactor.tasks.samplers.auto import Auto
from cubefactor.tasks.samplers.qubos import Qubos
from cubefactor.tasks.starts import random_coefficients
from cubefactor.tasks.updates import Sweep

_FIRST_HEAT, _LAST_HEAT = 0.35, 0.15
_COOLING = np.linspace(1, 0, 4)
_MOMENTUM = np.float32(0.55)
_FEWEST_ROUNDS, _MOST_ROUNDS = 30, 300
_CHEAP_ROUND = 6e7  # multiplications; dearer rounds are fewer, by the square root of their cost
_POLISHING_ROUNDS = 20


def sample_size(k: int, features: int) -> int:
    """How many samples the start wants: enough to place k rows, and no more than 64 MB of them if that allows."""
    return max(min(4096, 2**24 // features), 16 * k)


def random_codes(index: np.ndarray, k: int, seed: int) -> np.ndarray:
    """The paper's start: a fair coin for each bit."""
    return (random_coefficients(index, k, seed) < 0.5).view(np.uint8)


def annealed_start(data: np.ndarray, k: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A basis and codes for `data`, from annealing the two together.

    Alternating exact steps stops at the first local minimum. Here each round shakes the codes with a short reverse
    anneal, takes the result even if it is worse, and lets the basis follow part of the way, with momentum.
    """
    samples, features = data.shape
    unit = np.abs(data).max() or np.float32(1)
    data, rng = frozen(data / unit), np.random.default_rng(seed)
    cost = k * (samples * (features + 14 * k) + k * features)
    rounds = int(np.clip(_MOST_ROUNDS * math.sqrt(_CHEAP_ROUND / cost), _FEWEST_ROUNDS, _MOST_ROUNDS))
    codes = random_codes(np.arange(samples), k, seed)
    basis = last = _follow(np.zeros((k, features), np.float32), data, codes, sweeps=10)
    for number, heat in enumerate(np.linspace(_FIRST_HEAT, _LAST_HEAT, rounds)):
        if number % 10 == 9:
            basis, dead = revive(basis, data, (seed, number))
            codes[dead], last[dead] = 0, basis[dead]
        ahead = np.maximum(basis + _MOMENTUM * (basis - last), 0)
        codes = Walker(Qubos.of(ahead, data)).walk(codes, heat * _COOLING, rng)
        last, basis = basis, _follow(basis, data, codes, sweeps=2)
    return best_basis(sums_of(data, codes), basis) * unit, codes


def polish(data: np.ndarray, basis: np.ndarray, codes: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Plain rounds on a sample, which save passes over all the data."""
    for number in range(_POLISHING_ROUNDS):
        codes, changes = Search(Auto(), (seed, number), local=True, keep_best=True).run(Qubos.of(basis, data), codes)
        basis = best_basis(sums_of(data, codes), basis)
        if changes.better <= len(data) // 100:
            break
    return basis, codes


def _follow(basis: np.ndarray, data: np.ndarray, codes: np.ndarray, sweeps: int) -> np.ndarray:
    return update_basis(basis, sums_of(data, codes), Sweep(sum_to_one=False, dual_sweeps=0, sweeps=sweeps))[0]
