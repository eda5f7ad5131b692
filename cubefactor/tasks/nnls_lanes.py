"""Block principal pivoting for too many components to tabulate, with one sample in each SIMD lane.

Every lane factorizes the Gram matrix of its own support, padded with the identity to the size of the largest. A lane
whose sample is solved takes the next one.
"""

import numpy as np

from cubefactor.compiled import kernel

_LANES = 48  # not a power of two, whose strides would collide in the cache
_MOST_STEPS = 16


@kernel
def pivot_in_lanes(
    gram: np.ndarray,
    scales: np.ndarray,
    sum_to_one: bool,
    projections: np.ndarray,
    solution: np.ndarray,
    pending: np.ndarray,
) -> None:
    """Pivot from the supports in `solution`, and clear `pending` where that ends. Other samples keep a better guess."""
    k, count = projections.shape
    system = np.empty((k + 2, k + 1, _LANES))  # a lower triangle, and then the rows of b and of the sum's constraint
    targets, inside = np.empty((_LANES, k)), np.empty((_LANES, k), np.bool_)
    members, sizes = np.empty((_LANES, k + 1), np.uint32), np.empty(_LANES, np.int64)
    samples, steps = np.empty(_LANES, np.uint64), np.empty(_LANES, np.int64)
    multipliers, values = np.zeros(_LANES), np.empty(k)
    lanes = waiting = np.int64(0)
    while True:
        while lanes < _LANES and waiting < count:
            if pending[waiting]:
                samples[lanes], steps[lanes] = waiting, 0
                for i in range(k):
                    targets[lanes, i] = projections[i, waiting] * scales[i]
                    inside[lanes, i] = solution[i, waiting] > 0
                lanes += 1
            waiting += 1
        if lanes == 0:
            return

        width = 0
        for lane in range(lanes):
            size = 0
            for i in range(k):
                members[lane, np.uint32(size)] = i
                size += inside[lane, i]
            sizes[lane], width = size, max(width, size)
        for p in range(width):
            for q in range(p + 1):
                for lane in range(lanes):
                    system[p, q, lane] = p == q
            for lane in range(lanes):
                system[width, p, lane] = system[width + 1, p, lane] = 0.0
        for lane in range(lanes):
            for p in range(sizes[lane]):
                member = members[lane, p]
                system[width, p, lane], system[width + 1, p, lane] = targets[lane, member], scales[member]
                for q in range(p):
                    system[p, q, lane] = gram[member, members[lane, q]]
        _solve_lanes(system, width, lanes, sum_to_one, multipliers)

        for lane in range(lanes - 1, -1, -1):  # backwards, since a solved lane is given the last one
            for i in range(k):
                values[i] = multipliers[lane] * scales[i] - targets[lane, i]
            for p in range(sizes[lane]):
                member, amount = members[lane, p], system[width, p, lane]
                for i in range(k):
                    values[i] += gram[member, i] * amount
            negative = 0
            for p in range(sizes[lane]):
                values[members[lane, p]] = system[width, p, lane]
                negative += system[width, p, lane] < 0
            # Swapping both ways at once is the quickest where it ends, but like components can make it cycle.
            admit, wrong = negative == 0 or steps[lane] < 2, 0
            for i in range(k):
                swap = (values[i] < 0) & (admit | inside[lane, i])
                inside[lane, i] ^= swap
                wrong += swap
            steps[lane] += 1
            if wrong == 0 or steps[lane] == _MOST_STEPS:
                pending[samples[lane]] = wrong > 0 or (sum_to_one and sizes[lane] == 0)
                for i in range(k):
                    solution[i, samples[lane]] = max(values[i], 0.0) * scales[i] * inside[lane, i]
                lanes -= 1
                samples[lane], steps[lane] = samples[lanes], steps[lanes]
                for i in range(k):
                    targets[lane, i], inside[lane, i] = targets[lanes, i], inside[lanes, i]


@kernel
def _solve_lanes(system: np.ndarray, width: int, lanes: int, sum_to_one: bool, multipliers: np.ndarray) -> None:
    """Cholesky's method, which also substitutes forwards in the two last rows. The answer replaces the row of b."""
    total, reach = np.empty(lanes), np.empty(lanes)
    for q in range(width):
        for p in range(q, width + 1 + sum_to_one):
            for lane in range(lanes):
                total[lane] = system[p, q, lane]
            for r in range(q // 2):
                for lane in range(lanes):
                    even = system[p, 2 * r, lane] * system[q, 2 * r, lane]
                    total[lane] -= even + system[p, 2 * r + 1, lane] * system[q, 2 * r + 1, lane]
            if q % 2:
                for lane in range(lanes):
                    total[lane] -= system[p, q - 1, lane] * system[q, q - 1, lane]
            if p == q:
                for lane in range(lanes):
                    reach[lane] = 1.0 / np.sqrt(total[lane])
                    total[lane] = 1.0  # so the diagonal is kept inverted
            for lane in range(lanes):
                system[p, q, lane] = total[lane] * reach[lane]
    if sum_to_one:
        for lane in range(lanes):
            total[lane], reach[lane] = -1.0, 0.0
        for p in range(width):
            for lane in range(lanes):
                total[lane] += system[width + 1, p, lane] * system[width, p, lane]
                reach[lane] += system[width + 1, p, lane] ** 2
        for lane in range(lanes):
            multipliers[lane] = total[lane] / reach[lane]
    for p in range(width - 1, -1, -1):
        for lane in range(lanes):
            total[lane] = system[width, p, lane] - multipliers[lane] * system[width + 1, p, lane]
        for q in range(p + 1, width):
            for lane in range(lanes):
                total[lane] -= system[q, p, lane] * system[width, q, lane]
        for lane in range(lanes):
            total[lane] *= system[p, p, lane]
        for lane in range(lanes):
            system[width, p, lane] = total[lane]
