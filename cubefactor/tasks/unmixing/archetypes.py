"""Archetypal analysis (Cutler and Breiman): the k mixtures of points whose own mixtures fit the points best."""

import numpy as np

from cubefactor.tasks.compiled import kernel
from cubefactor.tasks.nnls import solve_nonnegative

_ROUNDS = 25
_STEPS = 6  # for each archetype in a round


def cone_fit(points: np.ndarray, vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nonnegative amounts (k, point) of `vertices` in each point, and its squared distance from their cone."""
    projections = vertices @ points.T
    amounts = solve_nonnegative(vertices @ vertices.T, projections)
    explained = np.einsum("ji,ji->i", amounts, projections)
    return amounts, np.maximum(np.einsum("ij,ij->i", points, points) - explained, 0)


def scattered_seeds(points: np.ndarray, weights: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Rows of `points`, each drawn in proportion to how badly the earlier ones fit it, as in k-means++."""
    seeds, odds = np.empty(k, np.intp), weights
    for j in range(k):
        seeds[j] = rng.choice(len(points), p=odds / odds.sum())
        odds = weights * (cone_fit(points, points[seeds[: j + 1]])[1] + 1e-30)
    return seeds


def find_archetypes(points: np.ndarray, weights: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Lower Σ weight · ‖point − mixture of archetypes‖² from the rows `seeds`. Returns (k, dimension)."""
    archetypes, columns = points[seeds], np.ascontiguousarray(points.T)
    recipes = np.zeros((len(seeds), len(points)))
    recipes[np.arange(len(seeds)), seeds] = 1
    shares = None
    for _ in range(_ROUNDS):
        shares = solve_nonnegative(archetypes @ archetypes.T, archetypes @ columns, sum_to_one=True, start=shares)
        weighted = shares * weights
        _move_archetypes(columns, weighted @ shares.T, weighted @ points, recipes, archetypes)
    return archetypes


@kernel
def _move_archetypes(
    columns: np.ndarray, gram: np.ndarray, sums: np.ndarray, recipes: np.ndarray, archetypes: np.ndarray
) -> None:
    """Take each archetype towards its least-squares place, inside the points' hull, by pairwise Frank-Wolfe steps."""
    dimensions, count = columns.shape
    target, slopes = np.empty(dimensions), np.empty(count)
    for j in range(len(archetypes)):
        if gram[j, j] <= 0:
            continue
        for d in range(dimensions):
            pull = sums[j, d]
            for other in range(len(archetypes)):
                pull -= gram[j, other] * archetypes[other, d]
            target[d] = archetypes[j, d] + pull / gram[j, j]
        for _ in range(_STEPS):
            for i in range(count):
                slopes[i] = 0.0
            for d in range(dimensions):
                offset = archetypes[j, d] - target[d]
                for i in range(count):
                    slopes[i] += offset * columns[d, i]
            best, worst, lowest, highest = 0, 0, np.inf, -np.inf
            for i in range(count):
                if slopes[i] < lowest:
                    best, lowest = i, slopes[i]
                if recipes[j, i] > 0 and slopes[i] > highest:
                    worst, highest = i, slopes[i]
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
