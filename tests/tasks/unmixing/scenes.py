"""Small scenes with known materials, which need no public data."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from cubefactor.tasks.unmixing.pool import find_background, screen_pool
from cubefactor.tasks.unmixing.search import Search

WAVELENGTHS = np.linspace(400, 2400, 60)


def materials(k, seed=0, wavelengths=WAVELENGTHS):
    """Smooth spectra: a few bumps each, on a floor."""
    rng = np.random.default_rng(seed)
    centres, widths = rng.uniform(400, 2400, (k, 5, 1)), rng.uniform(60, 300, (k, 5, 1))
    return 0.1 + 0.25 * np.exp(-(((wavelengths - centres) / widths) ** 2)).sum(axis=1)


def mix(spectra, count=2500, *, snr=35, purest=1.0, shade=0.0, seed=0):
    """(pixel, band) float32 mixtures, and their (pixel, k) abundances."""
    rng, k = np.random.default_rng(seed), len(spectra)
    shares = rng.dirichlet(np.full(k, 0.3 if purest == 1 else 0.8), 4 * count)
    shares[:k] = np.eye(k)
    shares = rng.permutation(shares[shares.max(axis=1) <= purest][:count])
    pixels = shares @ spectra * rng.uniform(1 - shade, 1 + shade, (count, 1))
    pixels += rng.normal(0, np.sqrt(np.mean(pixels**2)) * 10 ** (-snr / 20), pixels.shape)
    return pixels.astype(np.float32), shares


def angles(found, truth):
    """From each true spectrum to its partner, written apart from the product's own scoring."""
    found, truth = (rows / np.linalg.norm(rows, axis=1, keepdims=True) for rows in (np.array(found, float), truth))
    table = np.arccos(np.clip(truth @ found.T, -1, 1))
    return table[linear_sum_assignment(table)]


def search(pixels, seed=0):
    pool = screen_pool(pixels, np.ones(len(pixels)), find_background(pixels))
    return Search(pool, seed, lambda function, items, *shared: [function(item, *shared) for item in items])
