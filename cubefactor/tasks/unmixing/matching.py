"""Compares spectra by their angle, which brightness and units do not change."""

import numpy as np


def row_lengths(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", rows, rows))


def unit_rows(rows: np.ndarray) -> np.ndarray:
    lengths = row_lengths(rows)[..., None]
    return rows / np.where(lengths > 0, lengths, 1)


def spectral_angles(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The angle in radians between each row of `first` and of `second`, over the bands where both have a value.

    It is NaN where either is zero on all of those.
    """
    has_first, has_second = np.isfinite(first), np.isfinite(second)
    first, second = np.where(has_first, first, 0).astype(float), np.where(has_second, second, 0).astype(float)
    with np.errstate(invalid="ignore", divide="ignore"):
        cosines = first @ second.T / np.sqrt((first**2 @ has_second.T) * (has_first @ second.T**2))
    return np.arccos(np.clip(cosines, -1, 1))


def best_matches(spectra: np.ndarray, library: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The `count` nearest rows of `library` to each of `spectra`, nearest first, and their angles."""
    angles = spectral_angles(spectra, library)
    nearest = np.argsort(angles, axis=1, kind="stable")[:, :count]
    return nearest, np.take_along_axis(angles, nearest, axis=1)
