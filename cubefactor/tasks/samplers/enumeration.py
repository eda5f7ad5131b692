"""Optimal codes at a small rank, by trying all of them.

A code's number holds its bits. Its linear term is the sum of one for its low bits and one for its high bits, so the
best of the codes that share their high bits costs a subtraction and a comparison each, with one column in each lane.
"""

import numpy as np

from cubefactor.compiled import kernel
from cubefactor.tasks.samplers.qubos import Qubos

_LOW_BITS = 4
_LOW_CODES = 2**_LOW_BITS
_TILE = 64


def best_of_all(qubos: Qubos) -> np.ndarray:
    """The best code (k, column) of each QUBO."""
    half_quadratics = np.zeros(1)
    for bit, row in enumerate(qubos.gram):
        couplings = np.empty((2**bit, 1))
        _subset_sums(couplings, row[:bit, None].copy(), 0, 1)
        half_quadratics = np.append(half_quadratics, half_quadratics + row[bit] / 2 + couplings[:, 0])
    table = np.pad(half_quadratics, (0, -len(half_quadratics) % _LOW_CODES), constant_values=np.inf)
    numbers = _lowest(table.reshape(-1, _LOW_CODES), qubos.targets)
    return (numbers >> np.arange(qubos.rank, dtype=np.uint16)[:, None] & 1).astype(np.uint8)


@kernel
def _subset_sums(out: np.ndarray, rows: np.ndarray, first: int, width: int) -> None:
    """out[n] = the sum of the `rows` that the bits of n pick, over `width` columns from `first`."""
    for c in range(width):
        out[0, c] = 0
    for bit in range(len(rows)):
        row = rows[bit, first:]
        for n in range(1 << bit):
            without, with_it = out[n], out[n + (1 << bit)]
            for c in range(width):
                with_it[c] = without[c] + row[c]


@kernel
def _lowest(half_quadratics: np.ndarray, targets: np.ndarray) -> np.ndarray:
    count = targets.shape[1]
    numbers = np.empty(count, np.uint16)
    low, high = np.zeros((_LOW_CODES, _TILE)), np.zeros((len(half_quadratics), _TILE))
    lowest, best = np.empty(_TILE), np.empty(_TILE)
    for first in range(0, count, _TILE):
        width = min(_TILE, count - first)
        _subset_sums(low, targets[:_LOW_BITS], first, width)
        _subset_sums(high, targets[_LOW_BITS:], first, width)
        lowest[:], best[:] = np.inf, 0
        for n in range(len(high)):
            for c in range(_TILE):
                least = half_quadratics[n, 0]
                for code in range(1, _LOW_CODES):
                    part = half_quadratics[n, code] - low[code, c]
                    least = part if part < least else least
                energy = least - high[n, c]
                best[c] = max(best[c], float(n) if energy < lowest[c] else 0.0)  # a masked store would be slower
                lowest[c] = min(lowest[c], energy)
        for c in range(width):
            n, pick, least = int(best[c]), 0, np.inf
            for code in range(_LOW_CODES):
                part = half_quadratics[n, code] - low[code, c]
                pick, least = (code, part) if part < least else (pick, least)
            numbers[first + c] = n * _LOW_CODES + pick
    return numbers
