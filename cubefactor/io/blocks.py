"""Cut a source into blocks along its file's own layout, and read each as float32 in physical units."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks, slices_from_chunks
from dask.task_spec import Task

from cubefactor.io.description import CUBE, LARGEST_VALUE, Calibration, Description
from cubefactor.io.stored import Box, Shape, Stored, extent

type Scheduler = Callable[..., Any]  # such as dask.get; given by name, Dask would load `distributed` to look it up

BLOCK_BYTES = 16 * 2**20

_OVERSIZE = 4  # how many times the block size a window of whole tiles may reach before it is split by band


def block_shape(stored: Stored, dims: tuple[str, ...], block_bytes: int) -> Shape:
    """Whole grains that come to about `block_bytes` as float32."""
    shape, budget = stored.shape, max(1, block_bytes // 4)
    grain = tuple(map(min, stored.grain, shape, strict=True))

    def grown(axis: int, others: int) -> int:
        most = max(1, budget // (others * grain[axis])) * grain[axis]
        count = math.ceil(shape[axis] / most)  # then spread evenly, so that the last block is not a sliver
        return min(shape[axis], math.ceil(shape[axis] / count / grain[axis]) * grain[axis])

    if dims != CUBE:
        return grown(0, math.prod(shape[1:])), *shape[1:]
    rows, columns, _ = grain
    if rows > 1 and columns > 1 and rows * columns * shape[2] > _OVERSIZE * budget:
        return rows, columns, grown(2, rows * columns)
    columns = grown(1, rows * shape[2])
    return grown(0, columns * shape[2]), columns, shape[2]


def lazy(read: Callable[[Box], np.ndarray], shape: Shape, block: Shape, dtype: np.dtype, name: str) -> da.Array:
    """A Dask array with one task for each block, and nothing shared between them."""
    chunks = normalize_chunks(block, shape)
    keys = itertools.product([name], *(range(len(sizes)) for sizes in chunks))
    graph = {key: Task(key, read, box) for key, box in zip(keys, slices_from_chunks(chunks), strict=True)}
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(shape), dtype))


@dataclass(frozen=True, eq=False)
class Reader:
    """What a block's task needs of its source."""

    stored: Stored
    calibration: Calibration
    masks: tuple[Reader, ...] = ()

    @classmethod
    def of(cls, source: Description) -> Reader:
        return cls(source.stored, source.calibration, tuple(map(cls.of, source.masks)))

    def __call__(self, box: Box) -> np.ndarray:
        axis = int(len(box) == 3 and self.stored.grain[0] >= extent(box)[0])
        grain, span = self.stored.grain[axis], box[axis]
        middle = span.start + (span.stop - span.start + grain) // (2 * grain) * grain
        if self.stored.dtype.itemsize > 4 and span.start < middle < span.stop:  # in halves, to bound the memory
            values = np.empty(extent(box), np.float32)
            halves = slice(span.start, middle), slice(middle, span.stop)
            for half, target in zip(halves, np.split(values, [middle - span.start], axis), strict=True):
                self._read((*box[:axis], half, *box[axis + 1 :]), target)
        else:
            values = self._read(box, None)
        if self.masks:
            values[~self.kept(box)] = np.nan
        return values

    def kept(self, box: Box) -> np.ndarray:
        return np.all([np.abs(mask((*box[:2], slice(0, 1)))[..., 0]) > 0 for mask in self.masks], axis=0)

    def _read(self, box: Box, target: np.ndarray | None) -> np.ndarray:
        stored, calibration = self.stored.read(box), self.calibration
        if target is None and _is_ready(stored, calibration):
            return stored
        from cubefactor.io.convert import convert

        target = np.empty(stored.shape, np.float32) if target is None else target
        lift = (None,) * (3 - stored.ndim)
        convert(stored[lift], target[lift], calibration, box[-1])
        if calibration.flat_is_fill and stored.shape[-1] == self.stored.shape[-1]:
            suspects = np.nonzero(stored[..., 0] == stored[..., -1])
            spectra = stored[suspects]
            flat = (spectra == spectra[:, :1]).all(axis=1)
            target[tuple(index[flat] for index in suspects)] = np.nan
        return target


def _is_ready(stored: np.ndarray, calibration: Calibration) -> bool:
    if stored.dtype != np.float32 or not stored.flags.carray or calibration.scales or calibration.nodata:
        return False
    return bool(-LARGEST_VALUE <= stored.min() <= stored.max() <= LARGEST_VALUE)
