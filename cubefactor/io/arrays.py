"""From the description of a source to the lazy DataArray that users and jobs get."""

import json
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from dask.tokenize import tokenize

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.blocks import Reader, block_shape, lazy
from cubefactor.io.description import CUBE, Description
from cubefactor.io.grid import cube_coordinates

MAX_SIDE = 2**31 - 1
MAX_BANDS = 2**16
MAX_VALUES = 2**42  # 16 TiB as float32
MAX_GRAIN = 2**31  # values that a file makes us decode in one piece
MAX_BLOCKS = 2**20


@dataclass(frozen=True)
class Origin:
    """The source behind an opened array. It holds only while the array's data still has this Dask name."""

    source: Description
    name: str


def whole_numbers(values: Sequence[int], option: str, names: Sequence[str]) -> tuple[int, ...]:
    try:
        return tuple(operator.index(value) for value, _ in zip(values, names, strict=True))
    except TypeError, ValueError:
        raise InputError(f"{option} takes whole numbers for {', '.join(names)}, not {values!r}.") from None


def check_shape(shape: tuple[int, ...], url: str) -> None:
    sizes = " x ".join(map(str, shape))
    if min(shape) < 1:
        raise InputError(f"{files.shown(url)} is empty: its shape is {sizes}.")
    if max(shape) > MAX_SIDE or math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"{files.shown(url)} claims a shape of {sizes}. The limits are {MAX_SIDE:,} along an axis and "
            f"{MAX_VALUES:,} values."
        )


def check_bands(count: int, url: str) -> None:
    if count > MAX_BANDS:
        raise InputError(f"{files.shown(url)} claims {count:,} bands. The limit is {MAX_BANDS:,}.")


def as_array(source: Description, url: str, *, options: object, block_bytes: int) -> xr.DataArray:
    """`options` is whatever, beside the files, decided what `source` is."""
    stored, name = source.stored, files.shown(url)
    check_shape(stored.shape, url)
    if stored.dtype.kind not in "biuf":
        raise InputError(f"{name} holds values of type {stored.dtype}, and real numbers are needed.")
    block = block_shape(stored, source.dims, block_bytes)
    if math.prod(block) > max(MAX_GRAIN, block_bytes):
        raise InputError(
            f"{name} can only be decoded in pieces of {math.prod(block):,} values. The limit is {MAX_GRAIN:,}: "
            "save it uncompressed, or in smaller chunks."
        )
    if math.prod(math.ceil(size / step) for size, step in zip(stored.shape, block, strict=True)) > MAX_BLOCKS:
        raise InputError(f"{name} would be read in more than {MAX_BLOCKS:,} blocks, which is the limit.")
    key = f"read-{tokenize(files.stamp(source.files), repr(options), source.dims, stored.shape, block)}"
    data = lazy(Reader.of(source), stored.shape, block, np.dtype(np.float32), key)
    array = xr.DataArray(data, dims=source.dims, coords=_coordinates(source, url), attrs=_facts(source))
    array.name = None  # xarray would name it after the Dask key
    array.encoding = {"source": url, "files": list(dict.fromkeys(source.files)), "origin": Origin(source, key)}
    return array


def _coordinates(source: Description, url: str) -> dict[str, Any]:
    if source.dims != CUBE:
        return {"image": np.array(source.names, object)} if source.names else {}
    height, width, count = source.stored.shape
    check_bands(count, url)
    bands = source.bands
    coordinates = cube_coordinates(source.grid, source.lookup, height, width)
    good = np.ones(count, bool) if bands.good is None else bands.good
    for name, values in (("good", good), ("wavelength", bands.wavelength), ("fwhm", bands.fwhm)):
        if values is not None:
            if len(values) != count:
                raise InputError(f"{files.shown(url)} has {count} bands, but {len(values)} values of {name}.")
            coordinates[name] = xr.Variable("band", values, {} if name == "good" else {"units": "nm"})
    return coordinates


def _facts(source: Description) -> dict[str, Any]:
    """Under names that no library takes as a request to scale or mask the values once more."""
    calibration = source.calibration
    facts: dict[str, Any] = {"format": source.format, "stored_dtype": source.stored.dtype.name}
    if calibration.nodata:
        facts["stored_nodata"] = list(calibration.nodata)
    for name, terms, neutral in (("stored_gain", calibration.gain, 1), ("stored_offset", calibration.offset, 0)):
        if (terms != neutral).any():
            facts[name] = terms.item() if terms.size == 1 else terms.tolist()
    facts |= {name: str(source.metadata[name]) for name in ("units", "description") if source.metadata.get(name)}
    if source.metadata:
        facts["metadata"] = json.dumps(source.metadata, sort_keys=True)
    return facts
