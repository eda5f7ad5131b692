"""Cuts a source into blocks, and loads one. A block is a window of the source's grid, with every feature."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask._task_spec import convert_legacy_graph, cull
from dask.array.core import normalize_chunks, slices_from_chunks
from dask.task_spec import DataNode, TaskRef
from dask.typing import Key

from cubefactor.tasks.screening import GAPPY, VALID, Census, screen

type Chunks = tuple[tuple[int, ...], ...]
type Reader = Callable[[], np.ndarray]


@dataclass(frozen=True)
class Window:
    source: int
    rows: slice
    columns: slice
    width: int  # of the whole source
    offset: int  # the samples of earlier sources

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    def index(self) -> np.ndarray:
        """Each sample's place among all samples, in row order."""
        starts = self.offset + self.width * np.arange(self.rows.start, self.rows.stop)
        return np.add.outer(starts, np.arange(self.columns.start, self.columns.stop)).ravel()


@dataclass(frozen=True)
class Block:
    values: np.ndarray  # the valid samples on the good features: (sample, feature), float32, read-only, maybe empty
    index: np.ndarray  # their places among all samples, whatever the blocks
    gappy: np.ndarray  # the samples that lack some features, with NaN there
    kinds: np.ndarray  # what every sample of the window is, in the terms of tasks.screening
    window: Window
    census: Census

    def spread(self, layers: np.ndarray) -> np.ndarray:
        """Lay (layer, sample) values out on the window, with NaN elsewhere. Gappy samples may follow the valid ones."""
        valid = len(self.values)
        if valid == len(self.kinds):
            return layers.astype(np.float32, copy=False).reshape(-1, *self.window.shape)
        dense = np.full((len(layers), len(self.kinds)), np.nan, np.float32)
        dense[:, self.kinds == VALID] = layers[:, :valid]
        if layers.shape[1] > valid:
            dense[:, self.kinds == GAPPY] = layers[:, valid:]
        return dense.reshape(-1, *self.window.shape)


def as_float32(values: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # a float64 fill value becomes infinite, which is no data too
        return np.ma.filled(np.asanyarray(values).astype(np.float32, "C", copy=False), np.nan)


def load(raw: np.ndarray | Reader, window: Window, good: np.ndarray, spectra: bool) -> Block:
    grid = as_float32(raw() if callable(raw) else raw)
    values, gappy, kinds, census = screen(grid.reshape(-1, len(good)), good, spectra)
    index = window.index()
    return Block(values, index if len(values) == len(index) else index[kinds == VALID], gappy, kinds, window, census)


def cut(grid: np.ndarray | da.Array, samples: int, *, exactly: bool) -> Chunks:
    """Chunks of about `samples` samples. A large Dask array that is cut much like that already stays as it is."""
    height, width, features = grid.shape
    if isinstance(grid, da.Array) and not exactly and grid.numblocks[2] == 1:
        rows, columns = grid.chunksize[:2]
        if samples / 4 <= rows * columns <= 4 * samples:
            return grid.chunks
    across = math.ceil(width / samples)
    down = min(math.ceil(height * width / samples), height)
    return normalize_chunks((math.ceil(height / down), math.ceil(width / across), features), grid.shape)


def windows(chunks: Chunks, source: int, offset: int) -> list[Window]:
    return [Window(source, rows, columns, sum(chunks[1]), offset) for rows, columns, _ in slices_from_chunks(chunks)]


def chunk_graph(grid: da.Array) -> tuple[dict[Key, Any], list[Key]]:
    """The optimised graph of `grid`, and the key of each window."""
    (grid,) = dask.optimize(grid)
    keys: list[Key] = [(grid.name, *place) for place in product(*map(range, grid.numblocks))]
    return convert_legacy_graph(dict(grid.dask)), keys


def independent_readers(graph: Mapping[Key, Any], keys: list[Key]) -> list[Reader] | None:
    """A function for each key that computes it alone, or None if that would repeat work which the keys share."""
    readers: list[Reader] = []
    seen: set[Key] = set()
    if any(isinstance(node, TaskRef) or not node.dependencies <= graph.keys() for node in graph.values()):
        return None  # it is held on a cluster
    for key in keys:
        part = cull(graph, [key])  # type: ignore[arg-type]
        work = {name for name, node in part.items() if not _is_handle(node)}
        if work & seen:
            return None
        seen |= work
        readers.append(partial(dask.get, part, key))
    return readers


def _is_handle(node: Any) -> bool:
    """Whether the node only holds an object, such as an open store, that costs nothing to share."""
    return isinstance(node, DataNode) and not isinstance(node.value, np.ndarray)
