"""Products of a block of data with a thin factor. Data is (sample, feature), float32 and C-ordered."""

import numpy as np

from cubefactor.compiled import kernel
from cubefactor.tasks.simd import COLUMNS, LANES, ROWS, inner_tile, prefetch, product_tile

TILE = 64  # samples handled together: with a few hundred bands they stay in the second-level cache
TILES_IN_FLOAT32 = 16  # sums over more tiles than this are carried in float64
_CACHED_BYTES = 1 << 18
_LINE = 64  # bytes


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only, C-ordered float32 view or copy: the one array type that kernels are compiled for."""
    view = np.ascontiguousarray(array, np.float32).view()
    view.flags.writeable = False
    return view


@kernel
def scratch(rows: int, columns: int) -> np.ndarray:
    """Zeros in rows of whole vectors, as the `out` of a product needs. No vector straddles two cache lines."""
    width = -(-columns // LANES) * LANES
    room = np.zeros(rows * width + _LINE // 4, np.float32)
    first = -np.intp(room.ctypes.data) % _LINE // 4
    return room[first : first + rows * width].reshape(rows, width)


@kernel
def aligned(factor: np.ndarray) -> np.ndarray:
    """A copy in `scratch`, for a factor that every tile reads."""
    copy = scratch(*factor.shape)
    for j in range(factor.shape[0]):
        for i in range(factor.shape[1]):
            copy[j, i] = factor[j, i]
    return copy


@kernel
def add_inner(out: np.ndarray, left: np.ndarray, right: np.ndarray, ahead: int, length: int) -> None:
    """out += left[:, :depth] @ right.T, while `length` bytes from the address `ahead` are fetched into the cache."""
    rows, depth = len(left), right.shape[1]
    steps = -(-rows // ROWS) * -(-len(right) // COLUMNS) * -(-depth // LANES)
    pace = -(-length // steps)
    band = max(_CACHED_BYTES // (4 * depth * ROWS), 1) * ROWS  # rows of `left` that stay cached while `right` goes by
    for top in range(0, rows, band):
        for column in range(0, len(right), COLUMNS):
            for row in range(top, min(top + band, rows), ROWS):
                ahead = inner_tile(out, left, right, row, column, ahead, pace)


@kernel
def add_product(out: np.ndarray, left: np.ndarray, right: np.ndarray, ahead: int, length: int) -> None:
    """out += left[:, :len(right)] @ right, with the same prefetch as `add_inner`."""
    depth, columns = right.shape
    steps = -(-len(left) // ROWS) * -(-columns // (COLUMNS * LANES)) * depth
    pace = -(-length // steps)
    for column in range(0, columns, COLUMNS * LANES):
        for row in range(0, len(left), ROWS):
            ahead = product_tile(out, left, right, row, column, ahead, pace)


@kernel
def address(array: np.ndarray) -> int:
    return np.intp(array.ctypes.data)  # type: ignore[return-value]


@kernel
def _fetch_next_tile(row: np.ndarray) -> None:
    """The k rows of the coefficients are more streams than a processor follows by itself."""
    for line in range(4 * TILE, 8 * TILE, 64):
        prefetch(np.intp(row.ctypes.data) + line)


@kernel
def read_tile(tile: np.ndarray, coefficients: np.ndarray, start: int, count: int) -> None:
    """Copy `count` columns into the (k, TILE) buffer, and zero the rest of it."""
    for j in range(len(tile)):
        source, target = coefficients[j, start:], tile[j]
        _fetch_next_tile(source)
        for i in range(count):
            target[i] = source[i]
        for i in range(count, TILE):
            target[i] = 0


@kernel
def write_tile(coefficients: np.ndarray, tile: np.ndarray, start: int, count: int) -> None:
    for j in range(len(tile)):
        source, target = tile[j], coefficients[j, start:]
        _fetch_next_tile(target)
        for i in range(count):
            target[i] = source[i]


@kernel
def carry(total: np.ndarray, partial: np.ndarray) -> None:
    """Move float32 partial sums into their float64 total."""
    for j in range(total.shape[0]):
        for i in range(total.shape[1]):
            total[j, i] += partial[j, i]
            partial[j, i] = 0


@kernel
def _project(data: np.ndarray, basis: np.ndarray, out: np.ndarray) -> None:
    tile, rows = scratch(len(basis), TILE), aligned(basis)
    for start in range(0, len(data), TILE):
        samples = data[start : start + TILE]
        tile[:] = 0
        add_inner(tile, rows, samples, address(samples) + samples.nbytes, samples.nbytes)
        write_tile(out, tile, start, len(samples))


@kernel
def _weigh(data: np.ndarray, coefficients: np.ndarray, out: np.ndarray) -> None:
    tile, partial = scratch(len(out), TILE), scratch(*out.shape)
    for start in range(0, len(data), TILE):
        samples = data[start : start + TILE]
        read_tile(tile, coefficients, start, len(samples))
        add_product(partial, tile, samples, address(samples) + samples.nbytes, samples.nbytes)
        if (start // TILE + 1) % TILES_IN_FLOAT32 == 0:
            carry(out, partial)
    carry(out, partial)


@kernel
def _misfit(data: np.ndarray, basis: np.ndarray, coefficients: np.ndarray, scale: np.float32, out: np.ndarray) -> None:
    k, features = basis.shape
    height = 4 * ROWS  # few enough that the model stays in the first-level cache
    weights, model = np.zeros((height, k), np.float32), scratch(height, features)
    for start in range(0, len(data), height):
        samples = data[start : start + height]
        for j in range(k):
            for i in range(len(samples)):
                weights[i, j] = coefficients[j, start + i]
        add_product(model, weights, basis, address(samples) + 4 * samples.nbytes, samples.nbytes)
        for i in range(len(samples)):
            total = np.float32(0)
            for f in range(features):
                total += (scale * (samples[i, f] - model[i, f])) ** 2
                model[i, f] = 0
            out[start + i] = total


def project(data: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """basis @ data.T, as (k, sample) float32."""
    out = np.empty((len(basis), len(data)), np.float32)
    _project(frozen(data), frozen(basis), out)
    return out


def weigh(data: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """coefficients @ data, as (k, feature) float64."""
    out = np.zeros((len(coefficients), data.shape[1]))
    _weigh(frozen(data), frozen(coefficients), out)
    return out


def squared_residuals(data: np.ndarray, basis: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    """‖sample − model‖² for each sample, in float64."""
    unit = float(np.abs(basis).max()) or 1.0  # keeps float32 squares in range, whatever the data's units
    out = np.empty(len(data))
    _misfit(frozen(data), frozen(basis), frozen(coefficients), np.float32(1 / unit), out)
    return out * unit**2
