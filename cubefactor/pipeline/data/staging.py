"""Copies an array that is too large to rechunk in memory, such as one with a chunk for each band, to scratch files.

Each chunk is read once and stored raw. A block then reads just its own rows from the chunks that it crosses.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any

import dask.array as da
import fsspec
import numpy as np

from cubefactor.pipeline.data.blocks import Window, as_float32


@dataclass(frozen=True)
class Staged:
    folder: str
    edges: tuple[np.ndarray, ...]  # where the chunks begin and end, along each axis

    @classmethod
    def copy_of(cls, grid: da.Array, folder: str, compute: Callable[..., Any]) -> Staged:
        staged = cls(folder, tuple(np.cumsum((0, *sizes)) for sizes in grid.chunks))
        compute(grid.map_blocks(staged._write, chunks=(1, 1, 1), meta=np.empty((0, 0, 0), bool)))
        return staged

    def read(self, window: Window) -> np.ndarray:
        filesystem, folder = fsspec.url_to_fs(self.folder)
        rows, columns, features = self.edges
        planes = np.empty((features[-1], *window.shape), np.float32)  # chunks of few bands fill these fastest
        for i, j, b in product(
            _crossed(rows, window.rows), _crossed(columns, window.columns), range(len(features) - 1)
        ):
            top, bottom = max(rows[i], window.rows.start), min(rows[i + 1], window.rows.stop)
            left, right = max(columns[j], window.columns.start), min(columns[j + 1], window.columns.stop)
            width, depth = columns[j + 1] - columns[j], features[b + 1] - features[b]
            start, end = (int(4 * width * depth * (row - rows[i])) for row in (top, bottom))
            stored = np.frombuffer(filesystem.cat_file(f"{folder}/{i}.{j}.{b}", start, end), np.float32)
            part = stored.reshape(-1, width, depth)[:, left - columns[j] : right - columns[j]]
            y, x = top - window.rows.start, left - window.columns.start
            planes[features[b] : features[b + 1], y : y + len(part), x : x + part.shape[1]] = part.transpose(2, 0, 1)
        return planes.transpose(1, 2, 0)

    def _write(self, chunk: np.ndarray, block_id: tuple[int, ...] = ()) -> np.ndarray:
        with fsspec.open(f"{self.folder}/{'.'.join(map(str, block_id))}", "wb", expand=False) as file:
            file.write(as_float32(chunk).reshape(-1).view(np.uint8).data)
        return np.ones((1, 1, 1), bool)


def _crossed(edges: np.ndarray, span: slice) -> list[int]:
    return np.flatnonzero((edges[:-1] < span.stop) & (edges[1:] > span.start) & (np.diff(edges) > 0)).tolist()
