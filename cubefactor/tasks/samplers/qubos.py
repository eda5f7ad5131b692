"""The QUBOs of Eqs. 5 to 7, one for each sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cubefactor.compiled import kernel
from cubefactor.tasks.products import project

_TILE = 64


@dataclass(frozen=True)
class Qubos:
    """Minimise q'Gq − 2h'q over binary q, for each column h of `targets`.

    For a basis B and a sample a, G = BB' and h = Ba, so the energy plus ‖a‖² is ‖a − B'q‖².
    """

    gram: np.ndarray  # (k, k) float64, shared by all columns
    targets: np.ndarray  # (k, column) float64
    index: np.ndarray  # each column's place among all samples

    @classmethod
    def of(cls, basis: np.ndarray, data: np.ndarray, index: np.ndarray | None = None) -> Self:
        """The QUBOs of `data` (sample, feature), for `basis` (k, feature) rounded to float32."""
        basis = basis.astype(np.float32).astype(np.float64)
        unit = 2.0 ** np.frexp(np.abs(basis).max())[1]  # keeps float32 products in range, and rounds nothing
        targets = np.multiply(project(data, basis / unit), unit, dtype=np.float64)
        return cls(basis @ basis.T, targets, np.arange(len(data)) if index is None else index)

    @property
    def rank(self) -> int:
        return len(self.gram)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, columns: slice | np.ndarray) -> Self:
        return type(self)(self.gram, np.ascontiguousarray(self.targets[:, columns]), self.index[columns])

    def energies(self, codes: np.ndarray) -> np.ndarray:
        """The float64 energy of each column of `codes` (k, column)."""
        return _energies(self.gram, self.targets, np.require(codes, np.uint8, ["C", "W"]))


@kernel
def _energies(gram: np.ndarray, targets: np.ndarray, codes: np.ndarray) -> np.ndarray:
    k, count = codes.shape
    energies, bits, field = np.zeros(count), np.empty((k, _TILE)), np.empty(_TILE)
    for first in range(0, count, _TILE):
        width, totals = min(_TILE, count - first), energies[first:]
        for i in range(k):
            code, target = codes[i, first:], targets[i, first:]
            for c in range(width):
                bits[i, c] = code[c]
                field[c] = gram[i, i] - 2 * target[c]
            for j in range(i):
                coupling = 2 * gram[i, j]
                for c in range(width):
                    field[c] += coupling * bits[j, c]
            for c in range(width):
                totals[c] += field[c] * bits[i, c]
    return energies
