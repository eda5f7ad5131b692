"""HDF5, which also lies under NetCDF-4, HDF-EOS5 and MATLAB 7.3."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from cubefactor.io import files
from cubefactor.io.catalog import Catalog, Variable
from cubefactor.io.source import plain
from cubefactor.io.stored import Box, Raw, Shape, Stored, reversed_axes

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
    if dataset.ndim > 1 and dataset.dtype.kind in "iuf" and not dataset.chunks and not dataset.external:
        is_plain = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
        if is_plain and dataset.id.get_storage_size() == dataset.nbytes and (offset := dataset.id.get_offset()):
            return Raw(url, dataset.shape, dataset.dtype, offset)  # h5py would let only one thread read at a time
    grain = dataset.chunks or Raw(url, dataset.shape, dataset.dtype).grain
    return Hdf5Array(url, dataset.name, dataset.shape, dataset.dtype, grain)


def _dims(dataset: h5py.Dataset) -> tuple[str, ...]:
    if dataset.ndim == 1 and dataset.is_scale:
        return (posixpath.basename(dataset.name),)
    names = tuple(axis.label or (posixpath.basename(axis[0].name) if len(axis) else "") for axis in dataset.dims)
    return names if any(names) else ()


def _attributes(item: Any) -> dict[str, Any]:
    return {name: plain(item.attrs[name]) for name in item.attrs if not name.startswith(_BOOKKEEPING)}
