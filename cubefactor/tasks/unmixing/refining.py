"""Refines endmembers on every pixel of a cube, from sums that blocks return."""

from typing import NamedTuple

import numpy as np

from cubefactor.tasks.products import squared_residuals, weigh
from cubefactor.tasks.unmixing.abundances import Unmixer
from cubefactor.tasks.unmixing.recipes import purity, shares_of


class Sums(NamedTuple):
    pixels: np.ndarray  # (k, band): Σ weight · pixel
    amounts: np.ndarray  # (k, k): Σ weight · amounts
    weights: np.ndarray  # (k,)
    squared_error: float


def plausible_limits(unmixer: Unmixer, clean: np.ndarray) -> np.ndarray:
    """The brightness and squared residual past which a pixel is taken for corrupt, judging by `clean` pixels."""
    return 2 * _measure(unmixer, clean)[1].max(axis=1)


def sum_block(pixels: np.ndarray, unmixer: Unmixer, limits: np.ndarray, is_simplex: bool) -> Sums:
    amounts, measures = _measure(unmixer, pixels)
    lengths = np.linalg.norm(unmixer.endmembers, axis=1, keepdims=True)
    weights = (amounts if is_simplex else purity(shares_of(amounts * lengths))) * (limits >= measures.T).all(axis=1)
    return Sums(weigh(pixels, weights), weights @ amounts.T, weights.sum(axis=1), float(measures[1].sum()))


def refine(unmixer: Unmixer, sums: Sums, is_simplex: bool) -> np.ndarray:
    """Real materials move to the mean of their nearly pure pixels, and a simplex tilts by least squares."""
    endmembers, weights = unmixer.endmembers, sums.weights[:, None]
    if not is_simplex:
        return np.maximum(np.divide(sums.pixels, weights, out=endmembers.copy(), where=weights >= 1), 0)
    step = np.linalg.lstsq(sums.amounts, sums.pixels - sums.amounts @ endmembers)[0]
    # Within their own span, least squares would only inflate the corners to take in the noise.
    within = step @ unmixer.axes.T @ np.linalg.pinv(unmixer.coordinates) @ endmembers
    return np.maximum(endmembers + step - within, 0)


def _measure(unmixer: Unmixer, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    amounts = unmixer.amounts(pixels)
    return amounts, np.stack([amounts.sum(axis=0), squared_residuals(pixels, unmixer.endmembers, amounts)])
