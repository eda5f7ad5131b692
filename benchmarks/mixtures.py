"""Scenes with known materials: the published ones, and a simulated suite from the USGS spectra and the Urban maps."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.io import loadmat
from scipy.ndimage import gaussian_filter1d

from cubefactor.tasks.unmixing.matching import spectral_angles

DATA = Path(os.environ.get("CUBEFACTOR_DATA", Path(__file__).parents[2] / "shared" / "data"))
PUBLISHED = {
    "Samson": ("samson/samson_1.mat", "V", "samson/Samson_GT.mat"),
    "Jasper Ridge": ("jasper/jasperRidge2_R198.mat", "Y", "jasper/Jasper_GT.mat"),
}
FAMILIES = {
    "pure": "Pure pixels: Dirichlet 0.3, and 5 pure pixels of each",
    "one pure": "One pure pixel of each: Dirichlet 1",
    "mixed": "No pure pixels: none above 0.8",
    "urban": "Urban maps (k = 6)",
    "rare": "One material in 0.05% of the pixels",
    "outliers": "0.5% corrupt pixels",
    "noisy bands": "A tenth of the bands 20 times as noisy",
    "dark": "One material 10 times darker",
    "variable": "Each spectrum varies by 3%",
}
_LEAST_ANGLE = 0.08  # the library has many near copies of one mineral


class Scene(NamedTuple):
    cube: np.ndarray  # (y, x, band)
    endmembers: np.ndarray  # (k, band)
    abundances: np.ndarray  # (k, y, x)


def published(name: str) -> Scene:
    cube_file, variable, truth_file = PUBLISHED[name]
    pixels, truth = loadmat(DATA / "unmixing" / cube_file)[variable].T, loadmat(DATA / "unmixing" / truth_file)
    side = round(len(pixels) ** 0.5)
    cube = np.ascontiguousarray(pixels.reshape(side, side, -1), np.float32)
    return Scene(cube, truth["M"].T, truth["A"].reshape(-1, side, side))


@cache
def usgs_spectra() -> np.ndarray:
    return loadmat(DATA / "libraries/usgs_1995/USGS_1995_Library.mat")["datalib"].T[3:]


def simulated(family: str, k: int, snr: float, seed: int = 0, side: int | None = None) -> Scene:
    """Shade varies by 20% either way in scenes with an odd `k`."""
    rng = np.random.default_rng([list(FAMILIES).index(family), k, int(snr), seed])
    side = side or (200 if family == "rare" else 100)
    shares = _shares(family, k, side**2, rng)
    endmembers = _distinct_spectra(shares.shape[1], rng)
    bands = endmembers.shape[1]
    if family == "dark":
        endmembers[0] /= 10
    pixels = shares @ endmembers
    if family == "variable":
        for share, spectrum in zip(shares.T, endmembers, strict=True):
            modes = gaussian_filter1d(rng.normal(size=(4, bands)), bands / 10)
            pixels += share[:, None] * rng.normal(0, 0.015, (len(pixels), 4)) @ (spectrum * modes / modes.std())
    if k % 2:
        pixels *= rng.uniform(0.8, 1.2, (len(pixels), 1))
    noise = np.full(bands, np.sqrt(np.mean(pixels**2)) * 10 ** (-snr / 20), np.float32)
    if family == "noisy bands":
        noise[rng.choice(bands, bands // 10)] *= 20
    pixels += noise * rng.standard_normal(pixels.shape, np.float32)
    if family == "outliers":
        junk, spiked, flashed = np.array_split(rng.choice(len(pixels), len(pixels) // 200, replace=False), 3)
        pixels[junk] = rng.uniform(0, 2, (len(junk), bands))
        pixels[spiked, rng.choice(bands, len(spiked))] = 20
        pixels[flashed] *= 10
        shares[np.concatenate([junk, spiked])] = np.nan
    return Scene(pixels.reshape(side, side, -1).astype(np.float32), endmembers, shares.T.reshape(-1, side, side))


def _shares(family: str, k: int, count: int, rng: np.random.Generator) -> np.ndarray:
    if family == "urban":
        maps = loadmat(DATA / "unmixing/urban_truth_only/end6_groundTruth.mat")["A"].T
        return maps[rng.choice(len(maps), count, replace=False)]
    if family == "mixed":
        shares = rng.dirichlet(np.full(k, 0.6), 2 * count)
        return shares[shares.max(axis=1) < 0.8][:count]
    if family == "rare":
        rare = np.zeros((count, 1))
        rare[: count // 2000] = rng.uniform(0.8, 1, (count // 2000, 1))
        return rng.permutation(np.hstack([(1 - rare) * _shares("pure", k - 1, count, rng), rare]))
    concentration, copies = (1, 1) if family == "one pure" else (0.3, 5)
    shares = rng.dirichlet(np.full(k, concentration), count)
    shares[: k * copies] = np.tile(np.eye(k), (copies, 1))
    return rng.permutation(shares)


def _distinct_spectra(k: int, rng: np.random.Generator) -> np.ndarray:
    shuffled = rng.permutation(usgs_spectra())
    chosen = shuffled[:1]
    for spectrum in shuffled[1:]:
        if len(chosen) < k and spectral_angles(spectrum[None], chosen).min() > _LEAST_ANGLE:
            chosen = np.vstack([chosen, spectrum])
    return chosen
