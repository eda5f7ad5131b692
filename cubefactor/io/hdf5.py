"""HDF5, which also lies under NetCDF-4, HDF-EOS5 and MATLAB 7.3."""

import itertools
import math
import posixpath
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from cubefactor.io import files
from cubefactor.io.catalog import Catalog, Variable
from cubefactor.io.description import plain
from cubefactor.io.stored import Box, Raw, Shape, Stored, extent, reversed_axes

_SMALLEST_CHUNK = 2**14  # values; for fewer, a call from Python costs more than inflating them
_BOOKKEEPING = ("DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST", "CLASS", "NAME", "_Netcdf4", "_NC", "MATLAB_")


@contextmanager
def _opened(url: str) -> Iterator[h5py.File]:
    # Each chunk is read once, so a chunk cache would only cost memory.
    with files.reading(url), files.open_binary(url) as file, h5py.File(file, "r", rdcc_nbytes=0) as root:
        yield root


@dataclass(frozen=True)
class Hdf5Array:
    url: str
    path: str
    shape: Shape
    dtype: np.dtype
    grain: Shape

    def read(self, box: Box) -> np.ndarray:
        with _opened(self.url) as root:
            return np.asarray(root[self.path][box])


@dataclass(frozen=True)
class GzipChunks(Hdf5Array):
    """h5py lets one thread in at a time, so it only fetches the chunks, and they are inflated outside it."""

    shuffled: bool

    def read(self, box: Box) -> np.ndarray:
        values = np.empty(extent(box), self.dtype)
        spans = [range(span.start // step * step, span.stop, step) for span, step in zip(box, self.grain, strict=True)]
        with _opened(self.url) as root:
            dataset = root[self.path]
            for corner in itertools.product(*spans):
                limits = zip(box, corner, self.grain, strict=True)
                part = tuple(slice(max(span.start, at), min(span.stop, at + step)) for span, at, step in limits)
                target = values[_relative(part, [span.start for span in box])]
                try:
                    skipped_filters, packed = dataset.id.read_direct_chunk(corner)
                except RuntimeError, OSError, ValueError:  # it was never written, and h5py knows what stands for it
                    skipped_filters = True
                target[...] = dataset[part] if skipped_filters else self._inflated(packed)[_relative(part, corner)]
        return values

    def _inflated(self, packed: bytes) -> np.ndarray:
        length, stream = math.prod(self.grain) * self.dtype.itemsize, zlib.decompressobj()
        octets = np.frombuffer(stream.decompress(packed, length + 1), np.uint8)
        if not stream.eof or len(octets) != length:
            raise ValueError("one of its chunks is corrupt")
        if self.shuffled:
            octets = np.stack(list(octets.reshape(self.dtype.itemsize, -1)), axis=1)
        return octets.view(self.dtype).reshape(self.grain)


def _relative(box: Box, corner: Sequence[int]) -> Box:
    return tuple(slice(span.start - at, span.stop - at) for span, at in zip(box, corner, strict=True))


def read_hdf5(url: str, *, matlab: bool = False) -> Catalog:
    variables, groups = [], {}

    def visit(path: str, item: Any) -> None:
        if path.startswith("#"):  # MATLAB's cells and objects
            return
        if isinstance(item, h5py.Group):
            groups[path] = _attributes(item)
        elif isinstance(item, h5py.Dataset) and item.shape is not None and not _is_placeholder(item):
            stored = _stored(url, item)
            variables.append(
                Variable(path, reversed_axes(stored))
                if matlab
                else Variable(path, stored, _dims(item), _attributes(item))
            )

    with _opened(url) as root:
        groups[""] = _attributes(root)
        root.visititems(visit)
        kind = "MATLAB" if matlab else "NetCDF" if "_NCProperties" in root.attrs else "HDF5"
    return Catalog.of(url, kind, variables, groups)


def _is_placeholder(dataset: h5py.Dataset) -> bool:
    attrs = dataset.attrs
    is_bare_dimension = "not a netCDF variable" in str(attrs.get("NAME", ""))
    return is_bare_dimension or "MATLAB_empty" in attrs or plain(attrs.get("MATLAB_class")) == "char"


def _stored(url: str, dataset: h5py.Dataset) -> Stored:
    raw = Raw(url, dataset.shape, dataset.dtype)
    layout = url, dataset.name, dataset.shape, dataset.dtype, dataset.chunks or raw.grain
    if (
        dataset.ndim < 2
        or dataset.dtype.kind not in "iuf"
        or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype)
    ):
        return Hdf5Array(*layout)
    if dataset.chunks:
        properties = dataset.id.get_create_plist()
        filters = [properties.get_filter(index)[0] for index in range(properties.get_nfilters())]
        is_gzip = filters in ([h5py.h5z.FILTER_DEFLATE], [h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE])
        if is_gzip and math.prod(dataset.chunks) >= _SMALLEST_CHUNK:
            return GzipChunks(*layout, shuffled=len(filters) == 2)
    elif not dataset.external and dataset.id.get_storage_size() == dataset.nbytes and dataset.id.get_offset():
        return replace(raw, offset=dataset.id.get_offset())
    return Hdf5Array(*layout)


def _dims(dataset: h5py.Dataset) -> tuple[str, ...]:
    if dataset.ndim == 1 and dataset.is_scale:
        return (posixpath.basename(dataset.name),)
    names = tuple(axis.label or (posixpath.basename(axis[0].name) if len(axis) else "") for axis in dataset.dims)
    return names if any(names) else ()


def _attributes(item: Any) -> dict[str, Any]:
    return {name: plain(item.attrs[name]) for name in item.attrs if not name.startswith(_BOOKKEEPING)}
