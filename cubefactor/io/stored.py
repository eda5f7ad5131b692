"""Arrays as they lie in files. Each is a small picklable value that opens its file for one read and closes it."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cubefactor.errors import InputError
from cubefactor.io import files

type Box = tuple[slice, ...]
type Shape = tuple[int, ...]

_WORTH_MAPPING = 2**18  # values
_LONGEST_LINE = 2**14  # values; a longer one is read in parts


class Stored(Protocol):
    @property
    def shape(self) -> Shape: ...

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def grain(self) -> Shape:
        """The shape of the smallest piece that can be read without waste: a line, a tile or a chunk."""

    def read(self, box: Box) -> np.ndarray:
        """The values in `box`, in any memory order. They may be a read-only map of the file, so do not keep them."""


def whole(shape: Shape) -> Box:
    return tuple(slice(0, size) for size in shape)


def extent(box: Box) -> Shape:
    return tuple(span.stop - span.start for span in box)


@dataclass(frozen=True)
class Raw:
    """Plain values in C order, from `offset` bytes into a file."""

    url: str
    shape: Shape
    dtype: np.dtype
    offset: int = 0

    @property
    def grain(self) -> Shape:
        return (1,) * (len(self.shape) - 1) + tuple(min(size, _LONGEST_LINE) for size in self.shape[-1:])

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def checked(self) -> Raw:
        if (size := files.size_of(self.url)) < self.end:
            raise InputError(
                f"{files.shown(self.url)} is truncated: it has {size:,} bytes, and its header describes {self.end:,}."
            )
        return self

    def read(self, box: Box) -> np.ndarray:
        shape = extent(box)
        is_one_run = shape[1:] == self.shape[1:] and not self.offset % self.dtype.itemsize
        with files.reading(self.url):
            if is_one_run and math.prod(shape) >= _WORTH_MAPPING and not files.is_remote(self.url):
                self.checked()
                start = self.offset + box[0].start * math.prod(shape[1:]) * self.dtype.itemsize
                return np.asarray(np.memmap(self.url, self.dtype, "r", start, shape))
            values = np.empty(shape, self.dtype)
            if values.size:
                self._fill(values, box)
            return values

    def _fill(self, values: np.ndarray, box: Box) -> None:
        cuts = [axis for axis, size in enumerate(self.shape) if values.shape[axis] < size]
        # Each run of bytes spans the last axis that is cut. Parts of lines would be too many and too short, so there
        # whole lines are read, a few at a time, and trimmed.
        trimmed = len(box) > 1 and len(box) - 1 in cuts and self.shape[-1] <= _LONGEST_LINE
        axis = len(box) - 2 if trimmed else max(cuts, default=0)
        strides = [math.prod(self.shape[after + 1 :]) * self.dtype.itemsize for after in range(len(box))]
        starts = np.array([self.offset + box[axis].start * strides[axis]])
        for span, stride in zip(box[:axis], strides, strict=False):
            starts = np.add.outer(starts, np.arange(span.start, span.stop) * stride).ravel()
        if not trimmed:
            self._read_runs(starts.tolist(), values.reshape(len(starts), -1))
            return
        runs = values.reshape(len(starts), *values.shape[-2:])
        step = max(1, values.nbytes // (runs.shape[1] * strides[axis]))
        for first in range(0, len(starts), step):
            batch = starts[first : first + step].tolist()
            lines = np.empty((len(batch), runs.shape[1], self.shape[-1]), self.dtype)
            self._read_runs(batch, lines.reshape(len(batch), -1))
            runs[first : first + step] = lines[..., box[-1]]

    def _read_runs(self, starts: list[int], runs: np.ndarray) -> None:
        targets = runs.view(np.uint8)
        length = targets.shape[1]
        if files.is_remote(self.url):
            for target, part in zip(targets, files.remote_ranges(self.url, starts, length), strict=True):
                target[:] = np.frombuffer(part, np.uint8)
            return
        with files.open_binary(self.url) as file:
            for start, target in zip(starts, targets, strict=True):
                file.seek(start)
                if file.readinto(target) != length:  # type: ignore[attr-defined]
                    raise EOFError("it is truncated")


@dataclass(frozen=True)
class Deflated:
    """Plain values inside one gzip or zlib stream that begins at byte `start`. A stream can only be read whole."""

    inner: Raw
    start: int = 0

    @property
    def shape(self) -> Shape:
        return self.inner.shape

    @property
    def dtype(self) -> np.dtype:
        return self.inner.dtype

    grain = shape

    def read(self, box: Box) -> np.ndarray:
        inflated = np.empty(self.inner.end, np.uint8)
        stream, filled = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32), 0
        with files.reading(self.inner.url), files.open_binary(self.inner.url) as file:
            file.seek(self.start)
            while not stream.eof:  # to the very end, where the checksum is
                packed = stream.unconsumed_tail or file.read(2**18)
                piece = np.frombuffer(stream.decompress(packed, 2**20), np.uint8)
                if not (packed or piece.size) or filled > len(inflated) + 2**24:
                    break
                inflated[filled : filled + len(piece)] = piece[: max(0, len(inflated) - filled)]
                filled += len(piece)
            if filled < len(inflated) or not stream.eof:
                raise EOFError("it is truncated, or not of the size that its header describes")
        return inflated[self.inner.offset :].view(self.dtype).reshape(self.shape)[box]


@dataclass(frozen=True)
class _View:
    inner: Stored

    @property
    def dtype(self) -> np.dtype:
        return self.inner.dtype


@dataclass(frozen=True)
class Arranged(_View):
    """The axes of `inner` in another order. None adds an axis of length one, and axes left out must have length one."""

    axes: tuple[int | None, ...]

    def _arrange(self, sizes: Shape) -> Shape:
        return tuple(1 if axis is None else sizes[axis] for axis in self.axes)

    @property
    def shape(self) -> Shape:
        return self._arrange(self.inner.shape)

    @property
    def grain(self) -> Shape:
        return self._arrange(self.inner.grain)

    def read(self, box: Box) -> np.ndarray:
        spans = dict(zip(self.axes, box, strict=True))
        every = range(len(self.inner.shape))
        values = self.inner.read(tuple(spans.get(axis, slice(0, 1)) for axis in every))
        order = [axis for axis in self.axes if axis is not None] + [axis for axis in every if axis not in spans]
        return values.transpose(order).reshape(extent(box))


def reversed_axes(stored: Stored) -> Arranged:
    """A column-major array, seen with the shape that its author gave it."""
    return Arranged(stored, tuple(reversed(range(len(stored.shape)))))


@dataclass(frozen=True)
class Folded(_View):
    """A matrix whose rows are pixels, as (line, pixel in the line, column)."""

    line: int

    @property
    def shape(self) -> Shape:
        return self.inner.shape[0] // self.line, self.line, self.inner.shape[1]

    @property
    def grain(self) -> Shape:
        pixels, columns = self.inner.grain
        return math.ceil(pixels / self.line), self.line, columns

    def read(self, box: Box) -> np.ndarray:
        lines, pixels, columns = box
        values = self.inner.read((slice(lines.start * self.line, lines.stop * self.line), columns))
        return values.reshape(-1, self.line, values.shape[1])[:, pixels]


def folded(matrix: Stored, axis: int, shape: Sequence[int], *, column_major: bool) -> Arranged:
    """`matrix`, whose `axis` runs over the pixels of an image of `shape`, as (y, x, its other axis)."""
    pixels_first = Arranged(matrix, (axis, 1 - axis))
    if column_major:
        return Arranged(Folded(pixels_first, shape[0]), (1, 0, 2))
    return Arranged(Folded(pixels_first, shape[1]), (0, 1, 2))


@dataclass(frozen=True)
class Cropped(_View):
    box: Box

    @property
    def shape(self) -> Shape:
        return extent(self.box)

    @property
    def grain(self) -> Shape:
        return tuple(map(min, self.inner.grain, self.shape, strict=True))

    def read(self, box: Box) -> np.ndarray:
        pairs = zip(self.box, box, strict=True)
        return self.inner.read(tuple(slice(crop.start + span.start, crop.start + span.stop) for crop, span in pairs))


@dataclass(frozen=True)
class Joined:
    """The bands of several cubes, one after another."""

    parts: tuple[Stored, ...]

    @property
    def shape(self) -> Shape:
        return *self.parts[0].shape[:2], sum(part.shape[2] for part in self.parts)

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*{part.dtype for part in self.parts})

    @property
    def grain(self) -> Shape:
        return *self.parts[0].grain[:2], self.shape[2]

    def read(self, box: Box) -> np.ndarray:
        return np.concatenate([part.read((*box[:2], slice(0, part.shape[2]))) for part in self.parts], 2)[..., box[2]]
