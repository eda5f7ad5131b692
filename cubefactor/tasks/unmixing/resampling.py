"""Carries spectra from one set of bands to another."""

from typing import NamedTuple

import numpy as np

_SIGMAS_IN_FWHM = 2 * np.sqrt(2 * np.log(2))
_NODES = np.linspace(-3, 3, 97)  # where a Gaussian response is sampled, in standard deviations
_LEAST_COVER = 0.45  # of a band's response; one at the very end of a spectrum has a half
_GAP = 3.5  # times the steps on either side


class Sensor(NamedTuple):
    wavelength: np.ndarray  # in any order
    fwhm: np.ndarray | None = None

    def steps(self) -> np.ndarray:
        """The distance from each band to the nearer of the bands before and after it."""
        steps = np.abs(np.diff(self.wavelength))
        return np.fmin(np.append(steps, np.nan), np.append(np.nan, steps))

    def widths(self) -> np.ndarray:
        """Bands of unknown width are taken to be as wide as they are apart."""
        return np.nan_to_num(self.steps() if self.fwhm is None else np.where(self.fwhm > 0, self.fwhm, self.steps()))


def resample(spectra: np.ndarray, source: Sensor, target: Sensor) -> np.ndarray:
    """(spectrum, band) `spectra` as `target` would see them, with NaN in bands that they do not cover.

    Each target band is a Gaussian, less the blur that the source's own bands already have.
    """
    if source.wavelength.shape == target.wavelength.shape and np.allclose(
        source.wavelength, target.wavelength, 0, 0.01
    ):
        return spectra
    response, present = _response(source, target), np.isfinite(spectra)
    cover = present @ response.T
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(cover > _LEAST_COVER, np.where(present, spectra, 0) @ response.T / cover, np.nan)


def _response(source: Sensor, target: Sensor) -> np.ndarray:
    """(target band, source band) weights. A row sums to the share of its response that the source covers."""
    known = np.flatnonzero(np.isfinite(source.wavelength))
    order = known[np.argsort(source.wavelength[known], kind="stable")]
    centres, steps = source.wavelength[order], np.nan_to_num(source.steps()[order])
    response = np.zeros((len(target.wavelength), len(source.wavelength)))
    if len(centres) < 2:
        return response
    own = np.interp(target.wavelength, centres, source.widths()[order])
    sigmas = np.sqrt(np.maximum(target.widths() ** 2 - own**2, 0)) / _SIGMAS_IN_FWHM
    nodes = target.wavelength[:, None] + sigmas[:, None] * _NODES
    gaussian = np.exp(-(_NODES**2) / 2)

    # Between source bands a spectrum is linear. At its ends, and beside a gap, a band reaches half a step further.
    left = np.clip(np.searchsorted(centres, nodes) - 1, 0, len(centres) - 2)
    width = centres[left + 1] - centres[left]
    along = np.clip((nodes - centres[left]) / np.maximum(width, 1e-9), 0, 1)
    bridged = (
        (nodes >= centres[0]) & (nodes <= centres[-1]) & (width <= _GAP * np.maximum(steps[left], steps[left + 1]))
    )
    nearest = left + (along > 0.5)
    covered = bridged | (np.abs(nodes - centres[nearest]) <= steps[nearest] / 2)
    along = np.where(bridged, along, along > 0.5)
    weights, rows = covered * gaussian / gaussian.sum(), np.arange(len(nodes))[:, None]
    np.add.at(response, (rows, order[left]), weights * (1 - along))
    np.add.at(response, (rows, order[left + 1]), weights * along)
    return response
