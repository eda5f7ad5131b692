"""Tells the signal in a set of pixels from the noise of their bands."""

from typing import NamedTuple

import numpy as np

_QUIETEST = 1e-4  # noise is taken to be at least this share of a band, which keeps noise-free data well conditioned
_MOST_PREDICTORS = 256
_MOST_WAVES = 48
_ROUGH_AXES, _POWER_STEPS = 2 * _MOST_WAVES, 3
_EDGE_MARGIN = 4.0  # Tracy-Widom spreads above the largest eigenvalue of pure noise
_NOISE_MARGIN = 1.01  # for the error in each band's noise
_NOISY = 3.0  # times the median noise


class Subspace(NamedTuple):
    moments: np.ndarray  # (band, band): the mean of x x'
    noise: np.ndarray  # (band,): standard deviations
    axes: np.ndarray  # (axis, band): orthonormal principal axes of pixels / noise, strongest first
    powers: np.ndarray  # (axis,): the mean square along each, where noise has 1
    ceiling: float  # the most power that noise alone gives an axis

    @property
    def rank(self) -> int:
        """How many axes hold signal."""
        return max(int((self.powers > self.ceiling).sum()), 1)

    def band_weights(self, negligible: float) -> np.ndarray:
        """1, but less for noisy bands. Noise below the share `negligible` of the signal never makes a band noisy."""
        signal = np.sqrt(np.maximum(self.moments.diagonal() - self.noise**2, 0).mean())
        usual = max(_NOISY * np.median(self.noise), negligible * signal)
        return usual / np.maximum(self.noise, usual)


def find_subspace(pixels: np.ndarray, *, rough: bool = False) -> Subspace:
    """Whiten (pixel, band) `pixels` by each band's noise, and find the axes that rise above it."""
    count, bands = pixels.shape
    pixels = pixels.astype(np.float64, copy=False)
    moments = pixels.T @ pixels / count
    ceiling = _ceiling(count, bands)
    noise = _regression_noise(moments, count)
    powers, axes = principal_axes(moments, noise, rough=True)
    # A regression also misses the part of the signal that its band alone carries.
    alone = (axes[powers > 2 * ceiling] ** 2).sum(axis=0)
    noise = noise * np.sqrt(1 - np.minimum(alone, 0.5))
    powers, axes = principal_axes(moments, noise, rough=rough)
    return _with_faint_axes(Subspace(moments, noise, axes, powers, ceiling), count)


def _ceiling(count: int, dimensions: int) -> float:
    """Marchenko and Pastur's edge, and a margin for the spread of the largest eigenvalue about it."""
    root = np.sqrt(count) + np.sqrt(dimensions)
    spread = root * (count**-0.5 + dimensions**-0.5) ** (1 / 3)
    return float(_NOISE_MARGIN * (root**2 + _EDGE_MARGIN * spread) / count)


def _with_faint_axes(found: Subspace, count: int) -> Subspace:
    """Look below the ceiling among smooth spectra alone. They are fewer than all spectra, so less noise hides them."""
    bands, strong = len(found.noise), found.axes[: found.rank]
    waves = min(bands // 4, _MOST_WAVES)
    if waves < len(strong):
        return found
    cosines = np.cos(np.pi * np.outer(np.arange(waves), np.arange(0.5, bands) / bands)) / found.noise
    smooth = np.linalg.qr(np.vstack([strong, cosines]).T)[0].T[len(strong) :]
    powers, turns = np.linalg.eigh(smooth / found.noise @ found.moments @ (smooth / found.noise).T)
    faint = powers[::-1] * found.ceiling / _ceiling(count, waves)  # as if under the one ceiling
    axes = np.linalg.qr(np.vstack([strong, turns.T[::-1] @ smooth]).T, "complete")[0].T[: len(found.axes)]
    axes[: len(strong)] = strong
    powers = found.powers.copy()
    powers[len(strong) : len(strong) + waves] = faint
    return found._replace(axes=axes, powers=powers)


def principal_axes(moments: np.ndarray, scales: np.ndarray, *, rough: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The powers and axes of pixels / `scales`, strongest first. The first axis points the way of the pixels.

    With many bands, `rough` saves time by finding only the leading axes, and exactly only those well above the rest.
    """
    whitened = moments / scales / scales[:, None]
    if rough and len(scales) > 4 * _ROUGH_AXES:
        span = np.random.default_rng(0).standard_normal((len(scales), _ROUGH_AXES))
        for _ in range(_POWER_STEPS):
            span = np.linalg.qr(whitened @ span)[0]
        powers, turns = np.linalg.eigh(span.T @ whitened @ span)
        axes = span @ turns
    else:
        powers, axes = np.linalg.eigh(whitened)
    axes = axes.T[::-1]
    return powers[::-1], axes * np.where(axes.sum(axis=1, keepdims=True) < 0, -1, 1)


def _regression_noise(moments: np.ndarray, count: int) -> np.ndarray:
    """What is left of each band after regressing it on the others, as in HySime. Few pixels allow only neighbours."""
    bands = len(moments)
    levels = np.sqrt(np.maximum(moments.diagonal(), 1e-12 * moments.diagonal().max()))
    correlations = moments / levels / levels[:, None] + _QUIETEST**2 * np.eye(bands)
    noise = np.empty(bands)
    for group in np.array_split(np.arange(bands), -(-bands // min(max(count // 4, 1), _MOST_PREDICTORS))):
        precisions = np.linalg.inv(correlations[np.ix_(group, group)]).diagonal()
        noise[group] = levels[group] * np.sqrt(count / (count - len(group) + 1) / precisions)
    # A band that was copied or interpolated from others seems to have no noise at all, and so do those others.
    usual = np.median(noise)
    if (tied := noise < np.clip(3 * _QUIETEST * levels, 0.02 * usual, 0.2 * usual)).any():
        noise[tied] = np.maximum(levels[tied] * _shared_noise(correlations, tied, count), usual)
    return noise


def _shared_noise(correlations: np.ndarray, tied: np.ndarray, count: int) -> np.ndarray:
    """What free bands leave of the `tied` ones, raised so that noise which several share does not add up to an axis."""
    free = np.flatnonzero(~tied)
    free = free[:: -(-len(free) // max(count // 4, 1))]
    across = correlations[np.ix_(free, tied)]
    left = correlations[np.ix_(tied, tied)] - across.T @ np.linalg.solve(correlations[np.ix_(free, free)], across)
    deviations = np.sqrt(left.diagonal())
    shared = np.abs(left) / deviations / deviations[:, None]
    return deviations * np.sqrt(np.where(shared > 0.2, shared, 0).sum(axis=1) * count / (count - len(free) + 1))
