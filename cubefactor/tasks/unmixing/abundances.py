"""Solves pixels exactly for given endmembers: pixel ≈ brightness × Σ abundance × endmember."""

from typing import NamedTuple

import numpy as np

from cubefactor.errors import InputError
from cubefactor.tasks.nnls import solve_each_nonnegative, solve_nonnegative
from cubefactor.tasks.products import project, squared_residuals

_GRAM_VALUES = 2**20  # held at once, for pixels that each have a Gram matrix of their own
_LIKE_UNITS = 20.0  # no shade or glint makes a whole scene this much darker or brighter than its materials


class Unmixer(NamedTuple):
    endmembers: np.ndarray  # (k, band)
    weights: np.ndarray  # (band,): the factor on each band's residual
    axes: np.ndarray  # (axis, band), float32: weights times an orthonormal basis of the weighted endmembers
    coordinates: np.ndarray  # (k, axis): the endmembers on those axes
    sum_to_one: bool  # whether brightness is held at 1

    @classmethod
    def of(cls, endmembers: np.ndarray, weights: np.ndarray | None = None, *, sum_to_one: bool = False) -> Unmixer:
        """Projecting on orthonormal axes, not on the endmembers, keeps float32 from squaring their condition."""
        endmembers = endmembers.astype(np.float64)
        weights = np.ones(endmembers.shape[1]) if weights is None else weights
        axes = (np.linalg.qr((endmembers * weights).T)[0].T * weights).astype(np.float32)
        return cls(endmembers, weights, axes, endmembers @ axes.T, sum_to_one)

    def amounts(self, pixels: np.ndarray) -> np.ndarray:
        """Brightness times abundance, (k, pixel)."""
        projections = self.coordinates @ project(pixels, self.axes)
        return solve_nonnegative(self.coordinates @ self.coordinates.T, projections, sum_to_one=self.sum_to_one)

    def layers(self, pixels: np.ndarray) -> tuple[np.ndarray, float]:
        """The k abundances, brightness and root mean square residual of each pixel, and the total squared residual."""
        amounts = self.amounts(pixels)
        squares = squared_residuals(pixels, self.endmembers, amounts)
        return self._stack(pixels, amounts, np.sqrt(squares / pixels.shape[1])), float(squares.sum())

    def gappy_layers(self, pixels: np.ndarray) -> tuple[np.ndarray, float, float]:
        """As `layers` for pixels with NaN in some bands, and then their energy. Too few bands give NaN."""
        k, bands = self.endmembers.shape
        present = ~np.isnan(pixels)
        solvable = present.sum(axis=1) >= (k if k <= bands else bands / 2)
        present, values = present[solvable], np.nan_to_num(pixels[solvable]).astype(np.float64)
        weighted = self.endmembers * self.weights**2
        projections = weighted @ values.T
        amounts, step = np.empty_like(projections), max(_GRAM_VALUES // (k * bands), 1)
        for first in range(0, len(values), step):
            part = slice(first, first + step)
            grams = ((present[part, None] * weighted).reshape(-1, bands) @ self.endmembers.T).reshape(-1, k, k)
            amounts[:, part] = solve_each_nonnegative(grams, projections[:, part], sum_to_one=self.sum_to_one)
        squares = np.square(values - present * (amounts.T @ self.endmembers)).sum(axis=1)
        layers = np.full((k + 2, len(pixels)), np.nan, np.float32)
        layers[:, solvable] = self._stack(values, amounts, np.sqrt(squares / present.sum(axis=1)))
        return layers, float(squares.sum()), float(np.square(values).sum())

    def _stack(self, pixels: np.ndarray, amounts: np.ndarray, rmse: np.ndarray) -> np.ndarray:
        brightness = amounts.sum(axis=0)
        layers = np.empty((len(amounts) + 2, len(pixels)), np.float32)
        np.divide(amounts, np.where(brightness > 0, brightness, 1), out=layers[:-2], casting="same_kind")
        layers[-2], layers[-1] = brightness, rmse
        # A pixel with no light in it fits any abundances. It goes to the endmember that it is least unlike.
        black = np.flatnonzero(brightness == 0)
        layers[np.argmax(self.endmembers @ pixels[black].T, axis=0), black] = 1
        return layers


def unit_factor(endmembers: np.ndarray, sample: np.ndarray, *, sum_to_one: bool) -> float:
    """The power of 100 that takes `endmembers` to the units of `sample`: between fractions, percent and × 10,000."""
    brightness = Unmixer.of(endmembers).amounts(sample).sum(axis=0)
    usual = np.quantile(brightness, 0.9) if len(brightness) else 0
    if usual == 0:
        return 1.0
    factor = 1.0 if 1 / _LIKE_UNITS < usual < _LIKE_UNITS else 100.0 ** round(np.log10(usual) / 2)
    if sum_to_one and (np.median(brightness) > 4 * factor or (factor != 1 and usual < factor / 4)):
        raise InputError(
            f"the pixels are about {usual:.3g} times as bright as the endmembers, so they are in other units and "
            "cannot be fully constrained. Scale the endmembers, or leave brightness free"
        )
    return factor
