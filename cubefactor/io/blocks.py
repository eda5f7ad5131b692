"""Cut a source into blocks along its file's own layout, and read each as float32 in physical units."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks, slices_from_chunks
from dask.task_spec import Task

from cubefactor.io.source import CUBE, Calibration, Source
from cubefactor.io.stored import Box, Shape, Stored, extent

BLOCK_BYTES = 16 * 2**20

_LARGEST_VALUE = 1e30  # anything beyond is some program's idea of a fill value
_PIECE = 2**17  # values converted at a time, so that every step after the first works in the processor's cache
_OVERSIZE = 4  # how many times the block size a window of whole tiles may reach before it is split by band


def block_shape(stored: Stored, dims: tuple[str, ...], block_bytes: int) -> Shape:
    """Whole grains that come to about `block_bytes` as float32."""
    shape, budget = stored.shape, max(1, block_bytes // 4)
    grain = tuple(map(min, stored.grain, shape))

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
    masks: tuple["Reader", ...] = ()

    @classmethod
    def of(cls, source: Source) -> "Reader":
        return cls(source.stored, source.calibration, tuple(map(cls.of, source.masks)))

    def __call__(self, box: Box) -> np.ndarray:
        stored = self.stored.read(box)
        values = _calibrated(stored, self.calibration, box[-1])
        if self.calibration.flat_is_fill and extent(box)[-1] == self.stored.shape[-1]:
            suspects = np.nonzero(stored[..., 0] == stored[..., -1])
            spectra = stored[suspects]
            flat = (spectra == spectra[:, :1]).all(axis=1)
            values[tuple(index[flat] for index in suspects)] = np.nan
        if self.masks:
            values[~self.kept(box)] = np.nan
        return values

    def kept(self, box: Box) -> np.ndarray:
        return np.all([np.abs(mask((*box[:2], slice(0, 1)))[..., 0]) > 0 for mask in self.masks], axis=0)


def _calibrated(stored: np.ndarray, calibration: Calibration, bands: slice) -> np.ndarray:
    gain, offset = (terms[bands] if terms.size > 1 else terms for terms in (calibration.gain, calibration.offset))
    scale, factor = _scaling(gain)
    # float32 holds 16-bit integers exactly. Wider types are compared with the fill and scaled before they are rounded.
    exact = np.result_type(stored.dtype, np.float32)
    factor, offset = factor.astype(exact), offset.astype(exact)
    is_float = stored.dtype.kind == "f"
    scaled, shifted = (factor != 1).any(), offset.any()
    reusable = stored.dtype == np.float32 and stored.flags.c_contiguous and stored.flags.writeable
    values = stored if reusable and not calibration.flat_is_fill else np.empty(stored.shape, np.float32)
    with np.errstate(all="ignore"):
        fills = np.array(calibration.nodata, stored.dtype if is_float else float).astype(exact)
        for index in _pieces(stored):
            target = values[index]
            piece = target if exact == np.float32 else np.empty(target.shape, exact)
            if values is not stored:
                piece[...] = stored[index]
            if is_float and not -_LARGEST_VALUE <= piece.min() <= piece.max() <= _LARGEST_VALUE:
                np.copyto(piece, np.nan, where=np.abs(piece) > _LARGEST_VALUE)
            for fill in fills:
                if (missing := piece == fill).any():
                    np.copyto(piece, np.nan, where=missing)
            if scaled:
                scale(piece, factor, out=piece)
            if shifted:
                piece += offset
            if piece is not target:
                target[...] = piece
    return values


def _scaling(gain: np.ndarray) -> tuple[np.ufunc, np.ndarray]:
    """A gain of 0.0001 is applied as a division by 10,000, which rounds once and not twice."""
    if gain.size == 1 and 0 < gain[0] < 1 and math.isclose(divisor := round(1 / gain[0]), 1 / gain[0], rel_tol=1e-12):
        return np.divide, np.array([divisor], float)
    return np.multiply, gain


def _pieces(stored: np.ndarray) -> list[Box]:
    """Cuts across all but the last axis, each of about `_PIECE` values and as compact in `stored` as can be."""
    piece, room = list(stored.shape), _PIECE // stored.shape[-1]
    for axis in sorted(range(stored.ndim - 1), key=lambda axis: abs(stored.strides[axis])):
        piece[axis] = max(1, min(piece[axis], room))
        room //= piece[axis]
    spans = [
        [slice(at, at + step) for at in range(0, size, step)] for size, step in zip(stored.shape, piece, strict=True)
    ]
    return list(itertools.product(*spans))
