"""Turn stored numbers into float32 spectra: transpose, find the fill values and scale, all in one pass.

NumPy needs a pass for each step, and transposes one value at a time, which takes several times as long as the read.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic
from numpy.lib.stride_tricks import as_strided

from cubefactor.compiled import kernel
from cubefactor.io.description import LARGEST_VALUE, Calibration

_SIDE = 8  # of the squares that are transposed in registers
_TILE = 512  # pixels at a time: long enough runs for the prefetcher, and their spectra still fit in the cache


def convert(stored: np.ndarray, target: np.ndarray, calibration: Calibration, bands: slice) -> None:
    """Fill `target` from `stored`, which has the same three axes in any memory order and holds these `bands`."""
    if stored.dtype.kind == "b" or stored.dtype.char == "e":
        stored = stored.astype(np.float32)
    elif stored.dtype.itemsize > 8:
        stored = stored.astype(np.float64)
    elif not stored.dtype.isnative:
        stored = stored.astype(stored.dtype.newbyteorder("="))
    if stored.shape[0] > 1 and (stored.strides[0] < stored.strides[1] or stored.shape[1] == 1):
        stored, target = stored.swapaxes(0, 1), target.swapaxes(0, 1)
    # float32 holds 16-bit integers exactly. Wider types are compared with the fill and scaled before they are rounded.
    exact = np.result_type(stored.dtype, np.float32)
    with np.errstate(over="ignore"):
        fills = np.array([*calibration.nodata, np.nan, np.nan], exact)
    gain, offset = (terms[bands] if terms.size > 1 else terms for terms in (calibration.gain, calibration.offset))
    divisor = _divisor(gain)
    terms = np.empty((2, stored.shape[2]), exact)
    terms[0], terms[1] = gain if divisor == 1 else 1, offset
    constants = tuple(np.array([divisor, fills[0], fills[1], LARGEST_VALUE], exact))
    _convert(*_flat(stored, writeable=False), *_flat(target, writeable=True), stored.shape, terms, constants)
    for fill in fills[2:-2]:
        target[stored == fill] = np.nan


def _divisor(gain: np.ndarray) -> int:
    """A gain of 0.0001 is applied as a division by 10,000, which rounds once and not twice."""
    is_fraction = gain.size == 1 and 1e-7 < gain[0] < 1
    return round(1 / gain[0]) if is_fraction and math.isclose(round(1 / gain[0]), 1 / gain[0], rel_tol=1e-12) else 1


def _flat(array: np.ndarray, *, writeable: bool) -> tuple[np.ndarray, tuple[int, ...]]:
    """The memory that `array` spans and its steps through it, so that one compiled kernel serves every layout."""
    steps = tuple(stride // array.itemsize for stride in array.strides)
    span = 1 + sum((size - 1) * step for size, step in zip(array.shape, steps, strict=True))
    return as_strided(array, (span,), (array.itemsize,), writeable=writeable), steps


_intrinsic: Callable[..., Any] = intrinsic  # whose first argument is numba's, and not the caller's


@_intrinsic
def _transpose_square(_: Any, source: Any, start: Any, step: Any, target: Any, corner: Any, pitch: Any) -> Any:
    """Rows of a square at `start`, `step` apart, become the columns of one at `corner`, `pitch` apart."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(context.get_data_type(source.dtype), _SIDE)

        def rows(first: int) -> list[Any]:
            array, origin, stride = arguments[first : first + 3]
            data = context.make_array(signature.args[first])(context, builder, array).data
            offsets = (builder.add(origin, builder.mul(stride, stride.type(row))) for row in range(_SIDE))
            return [builder.bitcast(builder.gep(data, [offset]), vector.as_pointer()) for offset in offsets]

        half = _SIDE // 2
        lanes = ir.VectorType(ir.IntType(32), _SIDE)
        zips = [lanes([base + lane // 2 + _SIDE * (lane % 2) for lane in range(_SIDE)]) for base in (0, half)]
        square = [builder.load(pointer, align=1) for pointer in rows(0)]
        for _ in range(half.bit_length()):  # zipping the two halves together log2(side) times transposes
            square = [
                builder.shuffle_vector(square[row], square[row + half], mask) for row in range(half) for mask in zips
            ]
        for row, pointer in zip(square, rows(3), strict=True):
            builder.store(row, pointer, align=1)

    return numba.void(source, numba.intp, numba.intp, target, numba.intp, numba.intp), generate


@numba.njit(inline="always")
def _calibrate(source: Any, start: int, target: Any, at: int, terms: Any, constants: Any) -> None:
    divisor, fill, other_fill, largest = constants
    for band in range(np.uintp(terms.shape[1])):  # unsigned, or the check for negative indices stops the vectorizer
        value = terms.dtype.type(source[np.uintp(start) + band])
        physical = np.float32((value if divisor == 1 else value / divisor) * terms[0, band] + terms[1, band])
        is_missing = (value == fill) | (value == other_fill) | (abs(value) > largest)
        target[np.uintp(at) + band] = np.float32(np.nan) if is_missing else physical


@partial(kernel, fast_math=False)  # so that a value is the same on every processor
def _convert(source: Any, steps: Any, target: Any, pitches: Any, shape: Any, terms: Any, constants: Any) -> None:
    lines, pixels, bands = shape
    tile = np.empty(min(_TILE, pixels) * bands, source.dtype)
    for line in range(lines):
        for first in range(0, pixels, _TILE):
            count = min(_TILE, pixels - first)
            start, at = line * steps[0] + first * steps[1], line * pitches[0] + first * pitches[1]
            if steps[2] == 1:
                for pixel in range(count):
                    _calibrate(source, start + pixel * steps[1], target, at + pixel * pitches[1], terms, constants)
                continue
            if steps[1] == 1 and min(count, bands) >= _SIDE:
                for band in range(0, bands, _SIDE):
                    for pixel in range(0, count, _SIDE):
                        row, column = min(band, bands - _SIDE), min(pixel, count - _SIDE)  # the last ones overlap
                        _transpose_square(
                            source, start + row * steps[2] + column, steps[2], tile, column * bands + row, bands
                        )
            else:
                for band in range(bands):
                    for pixel in range(count):
                        tile[pixel * bands + band] = source[start + pixel * steps[1] + band * steps[2]]
            for pixel in range(count):
                _calibrate(tile, pixel * bands, target, at + pixel * pitches[1], terms, constants)
