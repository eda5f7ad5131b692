"""A made-up landscape whose truth is known at every pixel, so that any part can be drawn on its own."""

from typing import NamedTuple

import numpy as np

_WAVES = 24  # in each smooth field
_CONTRAST = 3.5  # of the fields: high enough for patches of nearly pure material, with mixed edges
_WATER_VAPOUR = ((1340, 1440), (1800, 1950))  # nm


class Landscape(NamedTuple):
    endmembers: np.ndarray  # (k, band)
    good: np.ndarray
    waves: np.ndarray  # (k + 1, wave, 3): frequency down, frequency across and phase; the last field is brightness
    noise: float
    seed: int

    @classmethod
    def draw(cls, wavelengths: np.ndarray, k: int, size: int, *, snr: float, bad_bands: bool, seed: int) -> Landscape:
        """`size` is the scene's extent in pixels. Patches grow with it, up to a few hundred pixels."""
        random = np.random.default_rng(seed)
        endmembers = np.array([_spectrum(wavelengths, random) for _ in range(k)], np.float32)
        wet = np.any([(low <= wavelengths) & (wavelengths <= high) for low, high in _WATER_VAPOUR], axis=0)
        waves = random.normal(size=(k + 1, _WAVES, 3)) / np.clip(size / 16, 1, 40)
        waves[..., 2] = random.uniform(0, 2 * np.pi, (k + 1, _WAVES))
        noise = float(np.sqrt(np.mean(endmembers**2))) * 10 ** (-snr / 20)
        return cls(endmembers, ~(wet & bad_bands), waves, noise, seed)

    def truth(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(k + 1, row, column): the abundances, which sum to one, and then the brightness."""
        down, across, phase = self.waves.transpose(2, 0, 1)
        vertical = np.exp(1j * (down[:, None] * rows[:, None] + phase[:, None])).astype(np.complex64)
        horizontal = np.exp(1j * across[..., None] * columns).astype(np.complex64)
        fields = np.einsum("krw,kwc->krc", vertical, horizontal, optimize=True).real * np.float32(np.sqrt(2 / _WAVES))
        weights = np.exp(_CONTRAST * (fields[:-1] - fields[:-1].max(axis=0)))
        return np.concatenate([weights / weights.sum(axis=0), 1 + 0.25 * np.tanh(fields[-1:])])

    def pixels(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(row, column, band). Each row has its own stream of noise, so blocks of rows can be of any height."""
        truth = self.truth(rows, columns)
        amounts = (truth[:-1] * truth[-1]).transpose(1, 2, 0)
        spread = np.where(self.good, self.noise, 0.1).astype(np.float32)
        visible = self.endmembers * self.good
        cube = np.empty((len(rows), len(columns), len(spread)), np.float32)
        for row, line, mix in zip(rows, cube, amounts, strict=True):
            np.random.default_rng([self.seed, row, columns[0]]).standard_normal(dtype=np.float32, out=line)
            line *= spread
            line += mix @ visible
        return cube


def _spectrum(wavelengths: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A continuum of soft steps, with absorption bands cut into it."""
    edges, heights, softness = random.uniform([450, -2.5, 20], [2300, 2.5, 250], (4, 3)).T[..., None]
    centres, depths, widths = random.uniform([420, 0.1, 15], [2450, 0.6, 110], (5, 3)).T[..., None]
    continuum = 1 / (1 + np.exp(-(heights * np.tanh((wavelengths - edges) / softness)).sum(axis=0) / 2))
    spectrum = continuum * np.prod(1 - depths * np.exp(-0.5 * ((wavelengths - centres) / widths) ** 2), axis=0)
    return spectrum / spectrum.max() * random.uniform(0.25, 0.75)
