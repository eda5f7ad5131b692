"""Runs a recipe from several starts, and settles on one set of endmembers."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from cubefactor.tasks.unmixing import recipes
from cubefactor.tasks.unmixing.matching import pair_up, spectral_angles, unit_rows
from cubefactor.tasks.unmixing.pool import Pool, fewest_pixels
from cubefactor.tasks.unmixing.recipes import View
from cubefactor.tasks.unmixing.subspace import Subspace, find_subspace

Mapper = Callable[..., list[Any]]  # (function, items, *shared) -> [function(item, *shared) for item in items]

_SIMPLEX_STARTS, _NATURAL_STARTS = 5, 20  # a real scene has more local minima
_TIE = 1.04  # starts whose mean squared misfits are within this ratio are equally good
_SAME_ANGLE = 0.1  # radians within which two starts found the same material, unless others are as near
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
        self.subspace: Subspace = find_subspace(pool.pixels * pool.trust[:, None])

    def find(self, k: int) -> Materials:
        if recipes.is_simplex(self.subspace, k):
            view = recipes.simplex_view(self.pool, self.subspace, k)
            starts = self.run(recipes.find_corners, view, [k], self._starts or _SIMPLEX_STARTS)[0]
            # Each of them holds the pixels, so misfit cannot choose. The one that most agree with does.
            vertices = _consensus(view, starts)
            return Materials(view.spectra(vertices), stability(view, vertices, starts), True)
        view = recipes.natural_view(self.pool, self.subspace, k)
        starts = self.run(recipes.find_centres, view, [k], self._starts or _NATURAL_STARTS)[0]
        least = min(start.misfit for start in starts)
        vertices = _consensus(view, [start for start in starts if start.misfit <= _TIE * least])
        vertices = _make_room_for_rare(view, vertices)
        members = recipes.membership(view, vertices) * self.pool.trust
        spectra = members @ self.pool.pixels / members.sum(axis=1, keepdims=True)
        return Materials(spectra, stability(view, vertices, starts), False)

    def run(self, recipe: Callable[..., np.ndarray], view: View, ks: Iterable[int], count: int) -> list[list[Start]]:
        """`count` starts for each of `ks`, as parallel tasks."""
        done = self._mapper(run_start, [(self._seed, k, number) for k in ks for number in range(count)], recipe, view)
        return [done[first : first + count] for first in range(0, len(done), count)]


def run_start(key: tuple[int, int, int], recipe: Callable[..., np.ndarray], view: View) -> Start:
    vertices = recipe(view, key[1], np.random.default_rng(key))
    return Start(vertices, recipes.mean_misfit(view, vertices))


def stability(view: View, vertices: np.ndarray, starts: list[Start]) -> np.ndarray:
    return np.mean([_counterparts(view, vertices, start.vertices)[1] for start in starts], axis=0)


def with_rare_material(view: View, vertices: np.ndarray) -> np.ndarray | None:
    """`vertices` and one more, if a single material fits far worse than all else but is too rare to move the mean."""
    misfits = recipes.misfits(view, vertices)
    worst = _worst_pixels(view, misfits)
    newcomer = recipes.purify(view, np.vstack([vertices, view.points[worst[len(worst) // 2]]]))[-1]
    extended = np.vstack([vertices, newcomer])
    after = recipes.misfits(view, extended)
    return extended if misfits[worst[-1]] > 4 * after[_worst_pixels(view, after)[-1]] else None


def _make_room_for_rare(view: View, vertices: np.ndarray) -> np.ndarray:
    """Give a rare material the place of an endmember that only described another one's variation."""
    extended = with_rare_material(view, vertices)
    if extended is None:
        return vertices
    options = [recipes.purify(view, np.delete(extended, j, axis=0)) for j in range(len(vertices))]
    best = min(options, key=lambda option: recipes.mean_misfit(view, option))
    return best if recipes.mean_misfit(view, best) < 2 * recipes.mean_misfit(view, vertices) else vertices


def _worst_pixels(view: View, misfits: np.ndarray) -> np.ndarray:
    """As many as the rarest material has, worst first."""
    order, total = np.argsort(-misfits), view.weights.sum()
    return order[: max(np.searchsorted(np.cumsum(view.weights[order]), _RAREST * total), fewest_pixels(total))]


def _consensus(view: View, starts: list[Start]) -> np.ndarray:
    """The most central start, with each vertex averaged over the starts that found it too."""
    spectra = [view.spectra(start.vertices) for start in starts]
    distances = [sum(_total_angle(one, other) for other in spectra) for one in spectra]
    central = starts[int(np.argmin(distances))].vertices
    found, agreed = map(np.array, zip(*(_counterparts(view, central, start.vertices) for start in starts), strict=True))
    return np.einsum("sk,skd->kd", agreed / agreed.sum(axis=0), found)


def _total_angle(first: np.ndarray, second: np.ndarray) -> float:
    angles = spectral_angles(first, second)
    return float(angles[pair_up(angles)].sum())


def _counterparts(view: View, vertices: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`others` in the order of `vertices`, and whether each is the same material."""
    spectra = unit_rows(view.spectra(vertices))
    angles = spectral_angles(spectra, view.spectra(others))
    rows, columns = pair_up(angles)
    neighbour = (spectral_angles(spectra, spectra) + np.pi * np.eye(len(spectra))).min(axis=1)
    return others[columns], ~(angles[rows, columns] > np.clip(neighbour / 2, 1e-6, _SAME_ANGLE))
