import itertools

import numpy as np

from cubefactor.tasks.samplers.qubos import Qubos


def mixtures(k, samples=40, features=30, noise=0.3, seed=0):
    """A basis of overlapping rows, and noisy sums of them."""
    rng = np.random.default_rng(seed)
    basis = rng.random((k, features))
    return basis, rng.random((samples, k)) @ basis + noise * rng.standard_normal((samples, features))


def qubos_of(basis, data):
    return Qubos(basis @ basis.T, basis @ data.T, np.arange(len(data)))


def misfits(basis, data, codes):
    return ((data - codes.T @ basis) ** 2).sum(axis=1)


def least_misfits(basis, data):
    """By trying every code."""
    models = np.array(list(itertools.product((0.0, 1.0), repeat=len(basis)))) @ basis
    return np.array([((models - sample) ** 2).sum(axis=1).min() for sample in data])
