"""The bounded set of pixels that stands for a whole cube: rich in rare materials, and rid of corrupt pixels."""

from typing import NamedTuple

import numpy as np

from cubefactor.compiled import kernel
from cubefactor.errors import InputError
from cubefactor.tasks.products import frozen, project
from cubefactor.tasks.unmixing.subspace import Subspace, find_subspace

POOL_SIZE = 12_288
_BACKGROUND_PIXELS = 4096
_BACKGROUND_AXES = 20
_MOST_ENRICHMENT = 64.0  # 0.05% of a scene becomes 3% of the pool
_MOST_WITNESSES = 2048
_SPIKE_BANDS = 3
_FAINTEST = 6.0  # times the noise; a darker pixel has no direction to speak of


class Pool(NamedTuple):
    pixels: np.ndarray  # (pixel, band)
    weights: np.ndarray  # how many pixels of the scene each stands for
    trust: np.ndarray  # at most 1: the factor that brings a pixel's noise down to the usual level
    subspace: Subspace


class Background(NamedTuple):
    """What the common pixels of a scene look like."""

    noise: np.ndarray  # (band,)
    axes: np.ndarray  # (axis, band), of pixels / noise
    powers: np.ndarray

    def measure(self, pixels: np.ndarray) -> np.ndarray:
        """Each pixel's leverage along the axes, and its energy outside them: the cheap form for whole blocks."""
        squares = np.square(project(pixels, self.axes / self.noise))
        energy = np.empty(len(pixels), np.float32)
        _weighted_energy(frozen(pixels), frozen(1 / self.noise), energy)
        return np.stack([(squares / self.powers[:, None]).sum(axis=0), energy - squares.sum(axis=0)])

    def energies(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The energy of each float64 pixel in units of the noise, and the part of it outside the axes."""
        whole = np.einsum("ij,ij,j->i", pixels, pixels, self.noise**-2)
        return whole, np.maximum(whole - _energy(pixels @ (self.axes / self.noise).T), 0)

    def residuals(self, pixels: np.ndarray) -> np.ndarray:
        whitened = pixels / self.noise
        whitened -= whitened @ self.axes.T @ self.axes
        return whitened


class Lottery(NamedTuple):
    """Gives each pixel a chance of joining the pool, which grows with how unlike the background it is."""

    background: Background
    usual: np.ndarray  # (2, 1): for each of the background's measures
    spread: np.ndarray  # (2, 1): how far above that it takes to be unusual
    rate: float  # the chance of an ordinary pixel

    @classmethod
    def of(cls, background: Background, sample: np.ndarray, total: int) -> Lottery:
        """The lottery that draws about POOL_SIZE of `total` pixels, judging by a uniform `sample` of them."""
        with np.errstate(over="ignore", invalid="ignore"):
            usual, high = np.nanquantile(background.measure(sample), [0.5, 0.98], axis=1, keepdims=True)
        odds = cls(background, usual, np.maximum(high - usual, 1), 1.0)
        return odds._replace(rate=POOL_SIZE / total / float(odds._odds(sample).mean()))

    @property
    def best_chance(self) -> float:
        return self.rate * _MOST_ENRICHMENT

    def chances(self, pixels: np.ndarray) -> np.ndarray:
        return np.minimum(self.rate * self._odds(pixels), 1)

    def _odds(self, pixels: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore", invalid="ignore"):  # a corrupt value may be too large to square
            novelty = ((self.background.measure(pixels) - self.usual) / self.spread).max(axis=0)
        return np.square(np.square(np.fmin(np.fmax(novelty, 1), _MOST_ENRICHMENT**0.25)))


def fewest_pixels(total: float) -> int:
    """How many pixels of the pool it takes to be a material in a scene of `total`."""
    return int(np.clip(total / 10_000, 12, 30))


def find_background(sample: np.ndarray) -> Background:
    """Fit the subspace of a uniform sample in random order, leaving out whatever only a few pixels do."""
    pixels = sample[:_BACKGROUND_PIXELS].astype(np.float64)
    for _ in range(5):
        found = find_subspace(pixels, rough=True)
        rank = min(found.rank, _BACKGROUND_AXES)
        background = Background(found.noise, found.axes[:rank], np.maximum(found.powers[:rank], found.ceiling))
        # A leverage of 1/m means that about m pixels make an axis.
        leverage = np.square(pixels @ (background.axes / found.noise).T) @ (1 / (background.powers - 1)) / len(pixels)
        stray = background.energies(pixels)[1]
        odd = (leverage > max(1 / fewest_pixels(0), min(6 * leverage.mean(), 0.9))) | (stray > _fence(stray))
        if not odd.any() or odd.mean() > 0.25:
            break
        pixels = pixels[~odd]
    return background


def screen_pool(pixels: np.ndarray, weights: np.ndarray, background: Background) -> Pool:
    """Keep a pixel that strays far from the background only if others stray the same way, as a material's do."""
    exact = pixels.astype(np.float64)
    whole, stray = background.energies(exact)
    limit = max(_fence(stray, weights), len(background.noise))
    lone = stray > limit
    lone[lone] = ~_is_corroborated(background.residuals(exact[lone]), fewest_pixels(weights.sum()))
    # A bright pixel may stray by no larger an angle than others do. It is noisy, not corrupt.
    angular = stray / np.maximum(whole, 1)
    heights = exact @ (background.axes[0] / background.noise)
    visible = heights > min(_FAINTEST, np.quantile(heights, 0.9) / 2)
    kept = visible & (heights > 0) & ~(lone & (angular > _fence(angular, weights)))
    if not kept.any():
        raise InputError("no pixel holds a spectrum that is mostly above zero")
    trust = np.sqrt(limit / np.where(lone, stray, limit))
    exact[lone] *= trust[lone, None]
    for _ in range(4):
        trusted = exact if kept.all() else exact[kept]
        pool = Pool(pixels[kept], weights[kept], trust[kept], find_subspace(trusted))
        alone = _makes_an_axis_alone(trusted, pool.subspace, fewest_pixels(weights.sum()))
        if not alone.any():
            break
        kept[kept] = ~alone
    return pool


def _makes_an_axis_alone(pixels: np.ndarray, subspace: Subspace, fewest: int) -> np.ndarray:
    """Which pixels lie far out along the signal's axes, with too few others even a third as far out that way."""
    points = pixels @ (subspace.axes[: min(subspace.rank, _BACKGROUND_AXES)] / subspace.noise).T
    points /= np.sqrt(np.maximum(np.square(points).mean(axis=0) - 1, 0.1))
    leverage = _energy(points)
    alone = leverage > max(len(points) / (3 * fewest), 20 * leverage.mean())
    alone[alone] = (3 * points[alone] @ points.T > leverage[alone, None]).sum(axis=1) < fewest
    return alone


def _is_corroborated(residuals: np.ndarray, fewest: int) -> np.ndarray:
    directions = (residuals / np.sqrt(_energy(residuals))[:, None]).astype(np.float32)
    # An error in a few bands is the detector's, however often it recurs.
    in_few_bands = np.sort(directions**2, axis=1)[:, -_SPIKE_BANDS:].sum(axis=1)
    candidates = np.flatnonzero((in_few_bands < 0.7) | (residuals.shape[1] < 10 * _SPIKE_BANDS))
    stride = len(candidates) // _MOST_WITNESSES + 1
    witnesses = directions[candidates[::stride]]
    corroborated = np.zeros(len(residuals), bool)
    for part in np.array_split(candidates, stride**2):
        corroborated[part] = stride * (directions[part] @ witnesses.T > 0.5).sum(axis=1) >= fewest
    return corroborated


def _fence(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The level beyond which a value is no part of the bulk."""
    middle, high = np.quantile(values, [0.5, 0.9], weights=weights, method="inverted_cdf")
    return float(max(middle + 8 * (high - middle), 2 * middle))


def _energy(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


@kernel
def _weighted_energy(pixels: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(pixels)):
        total = np.float32(0)
        for band in range(len(weights)):
            total += (pixels[i, band] * weights[band]) ** 2
        out[i] = total
