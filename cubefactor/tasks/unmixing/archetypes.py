"""Archetypal analysis (Cutler and Breiman): the k mixtures of points whose own mixtures fit the points best."""

import numpy as np

from cubefactor.compiled import kernel
from cubefactor.tasks.nnls import solve_nonnegative

_ROUNDS = 25
_SETTLED = 2e-3  # a round that lowers the loss by less than this share is the last
_STEPS = 6  # for each archetype in a round
_STRETCH = 64


def cone_fit(
    points: np.ndarray, vertices: np.ndarray, start: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The nonnegative amounts (k, point) of `vertices` in each point, and its squared distance from their cone."""
    projections = vertices @ points.T
    amounts = solve_nonnegative(vertices @ vertices.T, projections, start=start)
    explained = np.einsum("ji,ji->i", amounts, projections)
    return amounts, np.maximum(np.einsum("ij,ij->i", points, points) - explained, 0)


def scattered_seeds(points: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Rows of `points`, each drawn in proportion to how badly the earlier ones fit it, as in k-means++."""
    seeds, odds = np.empty(k, np.intp), weights
    amounts = np.zeros((k, len(points)))
    for j in range(k):
        seeds[j] = rng.choice(len(points), p=odds / odds.sum())
        amounts[: j + 1], misfits = cone_fit(points, points[seeds[: j + 1]], amounts[: j + 1])
        odds = weights * (misfits + 1e-30)
    return seeds


def find_archetypes(points: np.ndarray, weights: np.ndarray, seeds: np.ndarray, *, noise: float = 0) -> np.ndarray:
    """Lower Σ weight · ‖point − mixture of archetypes‖² from the rows `seeds`. Returns (k, dimension).

    `noise` is a loss that could not be told from none.
    """
    archetypes, columns = points[seeds], np.ascontiguousarray(points.T)
    recipes = np.zeros((len(seeds), len(points)))
    recipes[np.arange(len(seeds)), seeds] = 1
    rough = (columns - columns.mean(axis=1, keepdims=True)).astype(np.float32)  # enough to choose a point by
    shares, previous, energy = None, np.inf, weights @ np.square(columns).sum(axis=0)
    for _ in range(_ROUNDS):
        shares = solve_nonnegative(archetypes @ archetypes.T, archetypes @ columns, sum_to_one=True, start=shares)
        weighted = shares * weights
        gram, sums = weighted @ shares.T, weighted @ points
        _move_archetypes(columns, rough, gram, sums, recipes, archetypes)
        loss = energy + np.vdot(archetypes, gram @ archetypes - 2 * sums)
        if previous - loss < _SETTLED * max(loss, noise):
            break
        previous = loss
    return archetypes


@kernel
def _move_archetypes(
    columns: np.ndarray,
    rough: np.ndarray,
    gram: np.ndarray,
    sums: np.ndarray,
    recipes: np.ndarray,
    archetypes: np.ndarray,
) -> None:
    """Take each archetype towards its least-squares place, inside the points' hull, by pairwise Frank-Wolfe steps."""
    dimensions, count = columns.shape
    target, slopes = np.empty(dimensions), np.empty(count, np.float32)
    offset, used = np.empty(dimensions, np.float32), np.empty(count + _STEPS, np.uint32)
    for j in range(len(archetypes)):
        if gram[j, j] <= 0:
            continue
        for d in range(dimensions):
            pull = sums[j, d]
            for other in range(len(archetypes)):
                pull -= gram[j, other] * archetypes[other, d]
            target[d] = archetypes[j, d] + pull / gram[j, j]
        size = 0
        for i in range(count):
            if recipes[j, i] > 0:
                used[size], size = i, size + 1
        for _ in range(_STEPS):
            for d in range(dimensions):
                offset[d] = archetypes[j, d] - target[d]
            _slopes(offset, rough, slopes)
            best, worst, lowest, highest = 0, 0, np.float32(np.inf), np.float32(-np.inf)
            for first in range(0, count, _STRETCH):
                stretch, lower = slopes[first : first + _STRETCH], 0
                for i in range(len(stretch)):  # unlike a search, a count runs in SIMD
                    lower += stretch[i] < lowest
                for i in range(len(stretch) if lower else 0):
                    if stretch[i] < lowest:
                        best, lowest = first + i, stretch[i]
            for i in range(size):
                if recipes[j, used[i]] > 0 and slopes[used[i]] > highest:
                    worst, highest = used[i], slopes[used[i]]
            used[size], size = best, size + 1
            if not highest > lowest:
                break
            length = 0.0
            for d in range(dimensions):
                length += (columns[d, best] - columns[d, worst]) ** 2
            moved = min((highest - lowest) / length, recipes[j, worst])
            recipes[j, worst] -= moved
            recipes[j, best] += moved
            for d in range(dimensions):
                archetypes[j, d] += moved * (columns[d, best] - columns[d, worst])


@kernel
def _slopes(offset: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """offset @ columns, four rows at a time."""
    for i in range(len(out)):
        out[i] = 0
    for four in range(len(offset) // 4):
        d = 4 * four
        a, b, c, e = offset[d], offset[d + 1], offset[d + 2], offset[d + 3]
        for i in range(len(out)):
            out[i] += a * columns[d, i] + b * columns[d + 1, i] + c * columns[d + 2, i] + e * columns[d + 3, i]
    for d in range(len(offset) // 4 * 4, len(offset)):
        a, row = offset[d], columns[d]
        for i in range(len(out)):
            out[i] += a * row[i]
