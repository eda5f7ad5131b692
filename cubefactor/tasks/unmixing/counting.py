"""Estimates how many materials a scene has, and keeps the evidence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cubefactor.tasks.unmixing import recipes
from cubefactor.tasks.unmixing.archetypes import cone_fit
from cubefactor.tasks.unmixing.matching import unit_rows
from cubefactor.tasks.unmixing.recipes import View
from cubefactor.tasks.unmixing.search import Search, Start, rare_materials, stability

MOST_MATERIALS = 30
_STARTS, _CONFIRMING_STARTS = 3, 12
_BATCH = 4  # candidates tried together; the search ends with a batch in which none earns its place
_DISTINCT = 0.08  # radians from every mixture of the other endmembers
_CLEAR_OF_NOISE = 2.0
_BANDS_TO_TELL_NOISE = 16  # with fewer, a second material may pass for the noise of some bands


class Candidate(NamedTuple):
    k: int
    power: float  # along the k-th axis, over the most that noise gives: above 1 is signal
    misfit: float  # root mean square angle between pixels and their model
    distinctness: float  # the least angle between an endmember and the mixtures of the others
    stability: float  # the mean over endmembers


class Count(NamedTuple):
    k: int
    runners_up: list[int]
    candidates: list[Candidate]


def count_materials(search: Search) -> Count:
    """The rank of the signal where the scene is a simplex. A real scene's rank counts every variation too."""
    subspace, most = search.pool.subspace, min(MOST_MATERIALS, *search.pool.pixels.shape)
    if subspace.rank <= most and _ends_in_noise(search, subspace.rank):
        return _count_simplex(search, subspace.rank, most)
    if steps := [k for k in range(most + 1) if recipes.steps_down_to_a_plain(subspace, k)]:
        return _count_simplex(search, steps[0], most)
    return _count_natural(search, most)


def _count_simplex(search: Search, k: int, most: int) -> Count:
    ks = range(max(k - 2, 1), min(k + 2, most, len(search.pool.subspace.powers) - 1) + 1)
    # Candidates are judged on all of the signal, since what each one's own view leaves out is how they differ.
    whole, candidates = recipes.natural_view(search.pool, ks[-1]), []
    for other in ks:
        view = recipes.simplex_view(search.pool, other)
        attempts = search.attempt(recipes.find_hull_corners, view, other, 2)
        moved = [unit_rows(view.spectra(vertices) / whole.scales @ whole.axes.T) for vertices in attempts]
        candidates.append(_candidate(search, whole, [Start(one, recipes.mean_misfit(whole, one)) for one in moved]))
    return Count(k, [other for other in (k + 1, k - 1) if other in ks], candidates)


def _count_natural(search: Search, most: int) -> Count:
    """The most materials that still earn their place, and then any rare ones."""
    candidates: dict[int, Candidate] = {}
    best: dict[int, tuple[View, np.ndarray]] = {}

    def fit(view: View, ks: Sequence[int], count: int) -> dict[int, float]:
        for k, starts in zip(ks, search.run(recipes.find_centres, view, ks, count), strict=True):
            best[k] = view, min(starts, key=lambda start: start.misfit).vertices
            candidates[k] = _candidate(search, view, starts)
        return {k: _merit(candidates[k - 1], candidates[k]) if k > 1 else 1.0 for k in candidates}

    for first in range(1, most + 1, _BATCH):
        ks = range(first, min(first + _BATCH, most + 1))
        merits = fit(recipes.natural_view(search.pool, ks[-1]), ks, _STARTS)
        if all(merits[k] < 1 for k in ks):
            break
    # A poor local minimum has endmembers that stand clear of each other too, so the winner must survive more starts.
    confirmed = {1}
    while (k := max(k for k, merit in merits.items() if merit >= 1)) not in confirmed:
        confirmed.add(k)
        merits = fit(best[k][0], [k], _CONFIRMING_STARTS)
    k = min(k + len(rare_materials(*best[k])), most)
    # Fewer materials are always a fair summary; more are worth a look in order of their merit.
    larger = sorted((other for other in merits if other > k), key=lambda other: -merits[other])
    return Count(k, larger[:2] + [k - 1] * (k > 2), list(candidates.values()))


def _ends_in_noise(search: Search, rank: int) -> bool:
    """Whether the powers fall off a cliff into the noise, or `rank` corners hold the pixels as well as noise allows."""
    subspace = search.pool.subspace
    if rank == 1 or not recipes.is_simplex(subspace, rank):
        return rank == 1 and len(subspace.powers) > _BANDS_TO_TELL_NOISE
    if subspace.powers[rank - 1] > _CLEAR_OF_NOISE * subspace.ceiling:
        return True
    view = recipes.simplex_view(search.pool, rank)
    vertices = search.attempt(recipes.find_hull_corners, view, rank, 1)[0]
    return bool(np.average(cone_fit(view.points, vertices)[1], weights=view.weights) < _CLEAR_OF_NOISE * rank)


def _candidate(search: Search, view: View, starts: list[Start]) -> Candidate:
    vertices, misfit = min(starts, key=lambda start: start.misfit)
    k = len(vertices)
    gaps = [cone_fit(vertices[j : j + 1], np.delete(vertices, j, axis=0))[1][0] for j in range(k) if k > 1]
    return Candidate(
        k,
        power=float(search.pool.subspace.powers[k - 1] / search.pool.subspace.ceiling),
        misfit=float(np.sqrt(misfit)),
        distinctness=float(np.arcsin(np.sqrt(min(*gaps, 1)))) if gaps else np.nan,
        stability=float(stability(view, vertices, [start.vertices for start in starts]).mean()),
    )


def _merit(previous: Candidate, candidate: Candidate) -> float:
    """At least 1 if every endmember stands clear of the others, or the last one halves the squared misfit."""
    clear = candidate.distinctness / max(_DISTINCT, 2 * candidate.misfit)
    gain = previous.misfit**2 / max(candidate.misfit**2, 1e-7) / 2
    return max(clear, gain)
