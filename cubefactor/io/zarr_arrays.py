"""Zarr stores of version 2 and 3, from any writer."""

import base64
import math
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.catalog import Catalog, Variable
from cubefactor.io.description import FORMAT_VERSION, plain
from cubefactor.io.stored import Box, Shape


def check_version(attrs: Any, url: str) -> None:
    version = attrs.get("cubefactor_format", FORMAT_VERSION)
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise InputError(
            f"{files.shown(url)} has format version {version}, and this cubefactor reads up to {FORMAT_VERSION}. "
            "Upgrade cubefactor."
        )


def check_complete(url: str, variable: Variable) -> None:
    """For a store that was written with every chunk. Zarr reads a missing one as zeros."""
    if not url.startswith("http"):
        needed = math.prod(
            math.ceil(size / step) for size, step in zip(variable.shape, variable.stored.grain, strict=True)
        )
        present = sum(name.replace(".", "").isdigit() for name in files.contents(files.child(url, variable.path)))
        if present < needed:
            raise InputError(f"{files.shown(url)} is incomplete: {variable.path} has {present} of its {needed} chunks.")


@dataclass(frozen=True)
class ZarrArray:
    url: str
    path: str
    metadata: dict[str, Any]  # as it was checked on opening, and so that a block costs no request for it
    shape: Shape
    dtype: np.dtype
    grain: Shape

    def read(self, box: Box) -> np.ndarray:
        with files.reading(self.url):
            return np.asarray(zarr.Array.from_dict(_store(self.url) / self.path, dict(self.metadata))[box])


def _store(url: str) -> Any:
    if files.is_remote(url):
        return zarr.storage.StorePath(zarr.storage.FsspecStore.from_url(url, read_only=True))
    return zarr.storage.StorePath(zarr.storage.LocalStore(url, read_only=True))


def read_zarr(url: str) -> Catalog:
    # A web server cannot list a store, so only there is the summary of its members trusted over the members.
    root = zarr.open(_store(url), mode="r")
    if isinstance(root, zarr.Group) and not url.startswith("http"):
        root = zarr.open_group(_store(url), mode="r", use_consolidated=False, zarr_format=root.metadata.zarr_format)
    members = {"": root} | (dict(root.members(max_depth=None)) if isinstance(root, zarr.Group) else {})
    groups = {path: plain(item.attrs.asdict()) for path, item in members.items() if isinstance(item, zarr.Group)}
    check_version(groups.get("", {}), url)
    arrays = [_variable(url, path, item) for path, item in sorted(members.items()) if isinstance(item, zarr.Array)]
    return Catalog.of(url, "Zarr", arrays, groups)


def _variable(url: str, path: str, array: Any) -> Variable:
    metadata = array.metadata.to_dict()
    if "pickle" in str([metadata.get(key) for key in ("filters", "compressor", "codecs")]).lower():
        raise InputError(f"{files.shown(url)} holds pickled data in {path or 'its array'}, which is never loaded.")
    attrs = plain(array.attrs.asdict())
    is_xarrays = "_ARRAY_DIMENSIONS" in attrs  # whose fill value marks no data; for others, zero is only the default
    dims = attrs.pop("_ARRAY_DIMENSIONS", None) or metadata.get("dimension_names") or ()
    dtype = np.dtype(array.dtype)
    if dtype.kind == "f" and isinstance(fill := attrs.get("_FillValue"), str) and fill.endswith("="):
        attrs["_FillValue"] = plain(struct.unpack("<d", base64.b64decode(fill))[0])  # xarray's spelling in version 3
    elif dtype.kind in "iuf" and (array.fill_value or (is_xarrays and array.fill_value is not None)):
        attrs.setdefault("_FillValue", plain(array.fill_value))
    stored = ZarrArray(url, path, metadata, array.shape, dtype, array.chunks)
    return Variable(path, stored, tuple(name or "" for name in dims), attrs)
