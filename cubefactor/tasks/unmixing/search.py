"""Runs a recipe from several starts, and settles on one set of endmembers."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from cubefactor.tasks.unmixing import recipes
from cubefactor.tasks.unmixing.matching import spectral_angles, unit_rows
from cubefactor.tasks.unmixing.pool import Pool, fewest_pixels
from cubefactor.tasks.unmixing.recipes import View

type Mapper = Callable[..., list[Any]]  # (function, items, *shared) -> [function(item, *shared) for item in items]

_SIMPLEX_STARTS, _NATURAL_STARTS = 5, 20  # a real scene has more local minima
_TIE = 1.04  # starts whose mean squared misfits are within this ratio are equally good
_SAME_ANGLE = 0.1  # radians within which two starts found the same material, unless others are as near
_MOST_RARE = 3
_RAREST = 2e-4  # the share of a scene that a rescued material must cover


class Start(NamedTuple):
    vertices: np.ndarray
    misfit: float


class Materials(NamedTuple):
    spectra: np.ndarray  # (k, band), in the data's units
    stability: np.ndarray  # (k,): the share of starts that found each
    is_simplex: bool


class Search:
    def __init__(self, pool: Pool, seed: int, mapper: Mapper, starts: int | None = None) -> None:
        self.pool, self._seed, self._mapper, self._starts = pool, seed, mapper, starts

    def find(self, k: int) -> Materials:
        return self._find_simplex(k) if recipes.is_simplex(self.pool.subspace, k) else self._find_natural(k)

    def _find_simplex(self, k: int) -> Materials:
        view = recipes.simplex_view(self.pool, k)
        attempts = self.attempt(recipes.find_corners, view, k, self._starts or _SIMPLEX_STARTS)
        vertices = _consensus(view, attempts)  # all of them hold the pixels, so misfit cannot choose
        return Materials(view.spectra(vertices), stability(view, vertices, attempts), True)

    def _find_natural(self, k: int) -> Materials:
        view = recipes.natural_view(self.pool, k)
        vertices, attempts = self._settle(view, k)
        rare = rare_materials(view, vertices)[: k // 2]
        if len(rare):  # they take the places of endmembers that only describe how others vary, if there are such
            common, fewer = self._settle(view, k - len(rare))
            both = np.vstack([common, rare])
            if recipes.mean_misfit(view, both) < 2 * recipes.mean_misfit(view, vertices):
                vertices, attempts = both, [np.vstack([one, rare_materials(view, one)]) for one in fewer]
        members = recipes.membership(view, vertices) * self.pool.trust
        spectra = members @ self.pool.pixels / members.sum(axis=1, keepdims=True)
        return Materials(spectra, stability(view, vertices, attempts), False)

    def _settle(self, view: View, k: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """The consensus of the best starts, and the vertices of all."""
        starts = self.run(recipes.find_centres, view, [k], self._starts or _NATURAL_STARTS)[0]
        least = min(start.misfit for start in starts)
        best = [start.vertices for start in starts if start.misfit <= _TIE * least]
        return _consensus(view, best), [start.vertices for start in starts]

    def attempt(self, recipe: Callable[..., np.ndarray], view: View, k: int, count: int) -> list[np.ndarray]:
        """The vertices from `count` starts, as parallel tasks."""
        return self._mapper(_attempt, [(self._seed, k, number) for number in range(count)], recipe, view)

    def run(self, recipe: Callable[..., np.ndarray], view: View, ks: Iterable[int], count: int) -> list[list[Start]]:
        """`count` starts for each of `ks`, with their misfits, as parallel tasks."""
        done = self._mapper(_run_start, [(self._seed, k, number) for k in ks for number in range(count)], recipe, view)
        return [done[first : first + count] for first in range(0, len(done), count)]


def _attempt(key: tuple[int, int, int], recipe: Callable[..., np.ndarray], view: View) -> np.ndarray:
    return recipe(view, key[1], np.random.default_rng(key))


def _run_start(key: tuple[int, int, int], recipe: Callable[..., np.ndarray], view: View) -> Start:
    vertices = _attempt(key, recipe, view)
    return Start(vertices, recipes.mean_misfit(view, vertices))


def stability(view: View, vertices: np.ndarray, attempts: list[np.ndarray]) -> np.ndarray:
    """The share of `attempts` that found each of `vertices`."""
    return np.mean([_counterparts(view, vertices, attempt)[1] for attempt in attempts], axis=0)


def rare_materials(view: View, vertices: np.ndarray) -> np.ndarray:
    """Materials that `vertices` fit far worse than all else, but which are too rare to move the mean misfit."""
    extended, misfits = vertices, recipes.misfits(view, vertices)
    for _ in range(_MOST_RARE):
        worst = _worst_pixels(view, misfits)
        newcomer = recipes.purify(view, np.vstack([extended, unit_rows(view.points[worst[len(worst) // 2]])]))[-1]
        after = recipes.misfits(view, np.vstack([extended, newcomer]))
        if misfits[worst[-1]] <= 4 * after[_worst_pixels(view, after)[-1]] + 1e-9:
            break
        extended, misfits = np.vstack([extended, newcomer]), after
    return extended[len(vertices) :]


def _worst_pixels(view: View, misfits: np.ndarray) -> np.ndarray:
    """As many as the rarest material has, worst first."""
    order, total = np.argsort(-misfits), view.weights.sum()
    return order[: max(np.searchsorted(np.cumsum(view.weights[order]), _RAREST * total), fewest_pixels(total))]


def _consensus(view: View, attempts: list[np.ndarray]) -> np.ndarray:
    """The most central attempt, with each vertex averaged over the attempts that found it too."""
    spectra = [view.spectra(one) for one in attempts]
    everything = np.vstack(spectra)
    tables = (np.nan_to_num(spectral_angles(everything, one)) for one in spectra)
    distances = np.array([table.min(axis=1).reshape(len(attempts), -1).sum(axis=1) for table in tables])
    central = attempts[int(np.argmin((distances + distances.T).sum(axis=1)))]
    found, agreed = map(np.array, zip(*(_counterparts(view, central, one) for one in attempts), strict=True))
    return np.einsum("sk,skd->kd", agreed / agreed.sum(axis=0), found)


def _counterparts(view: View, vertices: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nearest of `others` to each of `vertices`, and whether it is the same material."""
    spectra = view.spectra(vertices)
    angles = np.nan_to_num(spectral_angles(spectra, view.spectra(others)))
    neighbour = (np.nan_to_num(spectral_angles(spectra, spectra)) + np.pi * np.eye(len(spectra))).min(axis=1)
    return others[angles.argmin(axis=1)], angles.min(axis=1) <= np.clip(neighbour / 2, 1e-6, _SAME_ANGLE)
