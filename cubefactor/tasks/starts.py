"""Where a factorization starts, and what replaces a component that has died."""

import numpy as np

from cubefactor.tasks.draws import uniform
from cubefactor.tasks.nnls import solve_nonnegative
from cubefactor.tasks.products import project, squared_residuals


def successive_projections(points: np.ndarray, k: int) -> np.ndarray:
    """The rows of `points` that SPA picks: each is the furthest from the span of the earlier ones."""
    points = points / np.float32(np.abs(points).max() or 1)
    remaining = np.einsum("ij,ij->i", points, points).astype(np.float64)
    axes, picks = np.zeros((k, points.shape[1])), np.empty(k, np.intp)
    for j in range(k):
        picks[j] = np.argmax(remaining)
        axis = points[picks[j]].astype(np.float64)
        for _ in range(2):  # once more restores the orthogonality that rounding cost
            axis -= (axes @ axis) @ axes
        axes[j] = axis / (np.linalg.norm(axis) or 1)
        remaining -= project(points, axes[j : j + 1])[0] ** 2
        remaining[picks[j]] = -np.inf
    return picks


def extreme_basis(sample: np.ndarray, k: int) -> np.ndarray:
    """Extreme samples, lifted just above zero, where a multiplicative update could never move them."""
    return lifted(sample[successive_projections(sample, k)])


def lifted(rows: np.ndarray) -> np.ndarray:
    return np.maximum(rows, np.float32(1e-3 * np.abs(rows).mean() or 1e-3))


def random_coefficients(index: np.ndarray, k: int, seed: int) -> np.ndarray:
    """Uniform (k, sample) coefficients that depend on each sample's index, not on its block."""
    return uniform(index * k + np.arange(k)[:, None], seed, 1).astype(np.float32)


def worst_fitted(sample: np.ndarray, basis: np.ndarray, count: int) -> np.ndarray:
    """The `count` samples that `basis` explains worst."""
    misfit = np.einsum("ij,ij->i", sample, sample)
    if len(basis):
        coefficients = solve_nonnegative(basis.astype(np.float64) @ basis.T, project(sample, basis))
        misfit = squared_residuals(sample, basis, coefficients)
    return sample[np.resize(np.argsort(-misfit, kind="stable"), count)]
