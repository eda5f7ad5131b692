"""The two ways from a pool of pixels to endmembers. The pool's own spectrum of powers says which one applies.

Where k materials leave nothing but noise, pixels fill a simplex, and its corners are the materials. In a real scene
each material also varies, so a corner is its oddest pixel, and the material is the middle of its nearly pure ones.
"""

from typing import NamedTuple

import numpy as np

from cubefactor.tasks.starts import successive_projections
from cubefactor.tasks.unmixing.archetypes import cone_fit, find_archetypes, scattered_seeds
from cubefactor.tasks.unmixing.facets import fit_faces
from cubefactor.tasks.unmixing.matching import row_lengths, unit_rows
from cubefactor.tasks.unmixing.pool import Pool
from cubefactor.tasks.unmixing.subspace import Subspace, principal_axes

PURITY = 0.75, 0.95  # a pixel counts towards a material from the first share of it, and fully from the second
_START_PIXELS = 1500
_FEWEST_PIXELS_A_FACE = 50
_NOISE_PAST_A_FACE = 0.75  # the mean squared distance of pixels that noise has carried outside, in units of the noise
_PLAIN = 10  # axes over which the power of correlated noise falls by less than half
_FEWEST_AXES, _SPARE_AXES = 16, 6
_NEGLIGIBLE_NOISE = 0.003  # of the signal


class View(NamedTuple):
    """The pool in a few dimensions: all that a start needs."""

    points: np.ndarray  # (pixel, axis)
    weights: np.ndarray  # how many pixels of the scene each stands for
    axes: np.ndarray  # (axis, band)
    scales: np.ndarray  # (band,): a point is pixel / scales @ axes.T

    def spectra(self, vertices: np.ndarray) -> np.ndarray:
        return vertices @ self.axes * self.scales


def is_simplex(subspace: Subspace, k: int) -> bool:
    """Whether all that lies beyond `k` axes is noise, or too weak to matter."""
    powers = subspace.powers
    if not 1 < k <= len(powers) // 2:
        return False
    return bool(powers[k] < max(1.5 * subspace.ceiling, powers[k - 1] / 200) or steps_down_to_a_plain(subspace, k))


def steps_down_to_a_plain(subspace: Subspace, k: int) -> bool:
    """Noise that is correlated between bands rises above the ceiling, but unlike variability it is level."""
    powers = subspace.powers
    return 1 < k < len(powers) - _PLAIN and bool(powers[k - 1] / 3 > powers[k] and powers[k] < 2 * powers[k + _PLAIN])


def simplex_view(pool: Pool, k: int) -> View:
    """On `k` axes, in units of the noise."""
    subspace = pool.subspace
    scales = subspace.noise * np.sqrt(max(subspace.powers[k] / subspace.ceiling, 1))
    return _view(pool, subspace.axes[:k], scales)


def natural_view(pool: Pool, k: int) -> View:
    """In the data's own proportions, by which users compare spectra, but for noisy bands, which count for less."""
    subspace = pool.subspace
    scales = np.sqrt(subspace.moments.trace()) / subspace.band_weights(_NEGLIGIBLE_NOISE)
    axes = principal_axes(subspace.moments, scales, rough=True)[1][: max(_FEWEST_AXES, k + _SPARE_AXES)]
    return _view(pool, axes, scales)


def _view(pool: Pool, axes: np.ndarray, scales: np.ndarray) -> View:
    return View(pool.pixels @ (axes / scales).T * pool.trust[:, None], pool.weights, axes, scales)


def find_hull_corners(view: View, k: int, rng: np.random.Generator) -> np.ndarray:
    """The corners of a simplex as far as its pixels show them: archetypes, from successive projections."""
    heights = np.maximum(view.points[:, 0], 1)
    flat = view.points / heights[:, None]  # on a plane, where brightness no longer matters
    # The plane's extremes show dark materials but also the noise of dark pixels, so seeds are tried part way there too.
    seeds = [successive_projections(points, k) for points in (flat, flat * np.sqrt(heights)[:, None])]
    rows = np.concatenate([*seeds, _draw_for_simplex(view, rng)])
    firsts = (0,) if set(seeds[0]) == set(seeds[1]) else (0, k)
    tries = [find_archetypes(flat[rows], heights[rows] ** 2, first + np.arange(k), noise=len(rows)) for first in firsts]
    fits = [cone_fit(view.points[rows], vertices) for vertices in tries]
    best = int(np.argmin([outside.sum() for _, outside in fits]))
    return _at_usual_brightness(view, tries[best], fits[best][0])


def find_corners(view: View, k: int, rng: np.random.Generator) -> np.ndarray:
    """One start on a simplex: the corners that pixels show, and then the faces pushed out to where they belong."""
    vertices = find_hull_corners(view, k, rng)
    pixels = view.points[_draw_for_simplex(view, rng)]
    amounts, outside = cone_fit(pixels, vertices)
    excess = outside.sum() / max((amounts == 0).sum(), 1) / _NOISE_PAST_A_FACE
    if excess < 1.2 or len(pixels) < _FEWEST_PIXELS_A_FACE * k:
        return vertices
    # Pure pixels place a corner better than faces do, so it moves only by the share that noise does not explain.
    pushed = vertices + (1 - 1 / excess) * (fit_faces(pixels, vertices, rng) - vertices)
    spectra = view.spectra(pushed)
    is_physical = row_lengths(np.minimum(spectra, 0)) < 0.1 * row_lengths(spectra)
    return _at_usual_brightness(view, pushed, cone_fit(pixels, pushed)[0]) if is_physical.all() else vertices


def _draw_for_simplex(view: View, rng: np.random.Generator) -> np.ndarray:
    """Weights are not restored: a simplex is the same for any proportions, and rare materials need the say."""
    size = min(max(_START_PIXELS, 250 * view.points.shape[1]), 2 * _START_PIXELS)
    return _draw(view.points, view.weights, size, rng)[0]


def _at_usual_brightness(view: View, vertices: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Scale each vertex to the plane that pixels lie nearest to, so that a pixel's amounts sum to about one."""
    weights = view.weights / view.weights.sum()
    powers, axes = np.linalg.eigh((view.points.T * weights) @ view.points)
    mean = weights @ view.points
    normal = axes @ (mean @ axes / np.maximum(powers - 1, np.maximum(powers, 1) / 2))  # noise adds 1 to every power
    # Where brightness varies too much to tell, a vertex is not much brighter than it has been seen to be.
    seen = amounts.max(axis=1)
    heights = np.maximum(vertices @ normal / (mean @ normal), 0.25 / np.maximum(seen, 1e-3 * seen.max()))
    return vertices / heights[:, None]


def find_centres(view: View, k: int, rng: np.random.Generator) -> np.ndarray:
    """One start on a real scene: archetypes of the pixels' directions, each moved to the middle of its pure pixels."""
    drawn, weights = _draw(unit_rows(view.points), _say(view), _START_PIXELS, rng)
    directions = unit_rows(view.points[drawn])
    # Extreme pixels are the better seeds for many materials, and typical ones where the extremes are oddities.
    extreme = rng.random() < 0.25
    seeds = successive_projections(directions, k) if extreme else scattered_seeds(directions, weights, k, rng)
    return purify(view, find_archetypes(directions, weights, seeds))


def purify(view: View, vertices: np.ndarray) -> np.ndarray:
    for _ in range(2):
        vertices = unit_rows(membership(view, vertices) @ view.points)
    return vertices


def membership(view: View, vertices: np.ndarray) -> np.ndarray:
    """The weight (k, pixel) of each pixel in the mean of each material's nearly pure pixels. Rows sum to one."""
    shares = shares_of(cone_fit(view.points, unit_rows(vertices))[0])
    for j in np.flatnonzero(~shares.any(axis=1)):  # in no pixel at all: it takes the nearest
        shares[j, np.argmax(unit_rows(view.points) @ vertices[j])] = 1
    weights = purity(shares / shares.max(axis=1, keepdims=True)) * view.weights
    return weights / weights.sum(axis=1, keepdims=True)


def shares_of(amounts: np.ndarray) -> np.ndarray:
    return amounts / np.maximum(amounts.sum(axis=0), np.finfo(float).tiny)


def purity(shares: np.ndarray) -> np.ndarray:
    return np.clip((shares - PURITY[0]) / (PURITY[1] - PURITY[0]), 0, 1)


def misfits(view: View, vertices: np.ndarray) -> np.ndarray:
    """Each pixel's squared angle from the cone of `vertices`, times its brightness relative to the scene's."""
    lengths = np.maximum(row_lengths(view.points), np.finfo(float).tiny)
    return cone_fit(view.points, vertices)[1] / lengths / np.average(lengths, weights=view.weights)


def mean_misfit(view: View, vertices: np.ndarray) -> float:
    return float(np.average(misfits(view, vertices), weights=view.weights))


def _say(view: View) -> np.ndarray:
    """Least squares weighs a direction by brightness² and loses water; equal weights split water in two."""
    return view.weights * row_lengths(view.points)


def _draw(
    points: np.ndarray, weights: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """About `size` rows, favouring those that few others resemble, and the weights that make up for it."""
    leverage = np.einsum("ij,ij->i", points @ np.linalg.pinv((points.T * weights) @ points, hermitian=True), points)
    odds = weights * np.maximum(leverage / np.average(leverage, weights=weights) / 3, 1)
    chances = np.minimum(odds * size / odds.sum(), 1) if len(points) > size else np.ones(len(points))
    rows = np.flatnonzero(rng.random(len(points)) < chances)
    return rows, weights[rows] / chances[rows]
