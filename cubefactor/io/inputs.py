"""What every command calls: open any input as a cube, an image set or a matrix, and say what it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.arrays import as_array
from cubefactor.io.blocks import BLOCK_BYTES
from cubefactor.io.catalog import Catalog
from cubefactor.io.containers import cubes_in, image_shape_beside, read_matrix, sides_beside
from cubefactor.io.cubes import CubeOptions, with_nodata
from cubefactor.io.description import CUBE, IMAGES, MATRIX, Description
from cubefactor.io.formats import inspect
from cubefactor.io.grid import grid_of, lookup_of
from cubefactor.io.images import ImageOptions, is_image_set
from cubefactor.io.ingest import restored
from cubefactor.io.pictures import Collection

_KINDS: dict[Any, str] = {CUBE: "cube", IMAGES: "image set", MATRIX: "matrix"}


def open_input(
    path: files.PathLike,
    *,
    variable: str | None = None,
    axes: str | None = None,
    window: Sequence[int] | None = None,
    mask: files.PathLike | None = None,
    drop: Sequence[Sequence[float]] | None = None,
    nodata: float | None = None,
    image_shape: Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    block_bytes: int = BLOCK_BYTES,
) -> xr.DataArray:
    """Open a cube (y, x, band), an image set (image, y, x) or a matrix (sample, feature), whichever `path` holds.

    The options are those of `open_cube` and `open_images`. One that does not apply to the input is refused.
    """
    url = files.locate(path)
    found = inspect(url)
    cube, images = CubeOptions(variable, axes, window, mask, drop, nodata), ImageOptions(variable, image_shape, size)
    with files.reading(url):
        dims = _dims_of(found, variable, wants_images=image_shape is not None or size is not None)
    spatial = {"--window": window, "--mask": mask, "--drop": drop if drop is not None and len(drop) else None}
    foreign: dict[Any, dict[str, Any]] = {
        CUBE: {"--image-shape": image_shape, "--size": size},
        IMAGES: spatial | {"--axes": axes, "--nodata": nodata},
        MATRIX: spatial,
    }
    for option, value in foreign[dims].items():
        if value is not None:
            raise InputError(f"{option} does not apply to the {_KINDS[dims]} in {files.shown(url)}.")
    if isinstance(found, Catalog) and dims == MATRIX:
        with files.reading(url):
            matrix = read_matrix(found, found.choose(variable, found.with_axes(2), "matrix"), axes)
            source = with_nodata(restored(matrix, found), nodata)
    else:
        source = (cube if dims == CUBE else images).apply(found, url)
    return as_array(source, url, options=images if dims == IMAGES else cube, block_bytes=block_bytes)


def _dims_of(found: Description | Catalog | Collection, name: str | None, *, wants_images: bool) -> tuple[str, ...]:
    if not isinstance(found, Catalog):
        return CUBE if isinstance(found, Description) else IMAGES
    candidates = cubes_in(found) if name is None else [found.choose(name, [], "array")]
    if wants_images or any(map(is_image_set, candidates)):
        return IMAGES
    if name is None:
        if candidates or not (matrices := found.with_axes(2)):
            return CUBE
        if sides := next(sides_beside(found, matrices[0]), None):
            raise InputError(
                f"{files.shown(found.url)} describes an image of {sides[0]} x {sides[1]} pixels, which none of its "
                "matrices fits. Correct that, or name one with --variable to read it as a plain matrix."
            )
        return MATRIX
    return MATRIX if len(candidates[0].shape) == 2 and not image_shape_beside(found, candidates[0]) else CUBE


def fingerprint(array: xr.DataArray) -> str:
    """A digest that changes when any file behind an opened array does. No data is read."""
    return files.stamp(array.encoding["files"])


def describe(array: xr.DataArray) -> dict[str, Any]:
    """The facts about an opened array, safe for JSON."""
    facts = {
        "source": files.shown(array.encoding.get("source", "")),
        "kind": _KINDS[array.dims],
        "format": array.attrs.get("format"),
        "dims": list(array.dims),
        "shape": list(array.shape),
        "dtype": array.attrs.get("stored_dtype", array.dtype.name),
        "nodata": array.attrs.get("stored_nodata", []),
        "gain": array.attrs.get("stored_gain", 1),
        "offset": array.attrs.get("stored_offset", 0),
        "units": array.attrs.get("units"),
        "description": array.attrs.get("description"),
    }
    if array.dims != CUBE:
        return facts
    for name, key in (("wavelength", "wavelengths"), ("fwhm", "fwhm")):
        values = array[name].values.tolist() if name in array.coords else None
        facts[key] = values and [value if np.isfinite(value) else None for value in values]
    lookup = lookup_of(array)
    grid = lookup.grid if lookup else grid_of(array)
    return facts | {
        "bad_bands": np.flatnonzero(~array["good"].values).tolist() if "good" in array.coords else [],
        "crs": grid.crs and _short_name(grid.crs),
        "transform": grid.transform and list(grid.transform),
        "lookup_table": lookup and list(lookup.rows.shape),
    }


def _short_name(wkt: str) -> str:
    from rasterio.crs import CRS

    return str(CRS.from_wkt(wkt).to_string())
