"""A cube or a matrix out of a container, by the CF conventions and the habits of the field."""

import math
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import xarray as xr

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.arrays import MAX_BANDS, check_bands, check_shape
from cubefactor.io.axes import cube_axes, parse_axes
from cubefactor.io.catalog import Catalog, Variable
from cubefactor.io.description import MATRIX, Bands, Calibration, Description, Grid
from cubefactor.io.grid import after_slicing, as_wkt, parse_transform
from cubefactor.io.stored import Arranged, folded

_UNIT = r"([_ ]?\(?(nm|[uµμ]m)\)?)?"
_WAVELENGTH = rf"(((band|cent(er|re|ral))_)?wavelengths?(_3d)?|wls?|wvls?|wav|waves|lambda|band_cent(er|re)s){_UNIT}"
_FWHM = rf"(fwhms?|bandwidths?){_UNIT}"
_GOOD = "good(_wavelengths|_bands)?|bbl"
_NODATA = ("_fillvalue", "missing_value", "data_ignore_value", "nodata", "nodatavals")
_SIDES = (("nrow", "ncol"), ("nrows", "ncols"), ("rows", "cols"), ("lines", "samples"), ("height", "width"), ("h", "w"))


def sides_beside(catalog: Catalog, variable: Variable) -> Iterator[tuple[int, ...]]:
    """The rows and columns that a benchmark file gives beside its matrix of bands and pixels."""
    for names in _SIDES:
        found = [catalog.named(name, near=variable) for name in names]
        if all(sides and sides[0].is_numeric and not sides[0].long_axes for sides in found):
            yield tuple(int(sides[0].values().item()) for sides in found)


def image_shape_beside(catalog: Catalog, variable: Variable) -> tuple[int, ...] | None:
    given = sides_beside(catalog, variable) if len(variable.shape) == 2 else ()
    return next((sides for sides in given if sides[0] > 0 and math.prod(sides) in variable.shape), None)


def cubes_in(catalog: Catalog) -> list[Variable]:
    folds = [variable for variable in catalog.with_axes(2) if image_shape_beside(catalog, variable)]
    thin = [variable for variable in catalog.variables.values() if variable.is_numeric and len(variable.shape) == 3]
    return catalog.with_axes(3) + folds or thin


def read_cube(catalog: Catalog, variable: Variable, axes: str | None) -> Description:
    check_shape(variable.shape, catalog.url)
    grid, band_dim = Grid(), ""
    if sides := image_shape_beside(catalog, variable):
        if axes is not None:
            raise InputError(f"--axes does not apply: {files.shown(catalog.url)} gives the shape of its matrix.")
        pixel_axis = 1 if variable.shape[1] == math.prod(sides) else 0
        # HySUPP's benchmark files, known by these names, were flattened by NumPy.
        column_major = catalog.column_major and not {"H", "W", "L", "p"} <= set(catalog.variables)
        stored = folded(variable.stored, pixel_axis, sides, column_major=column_major)
    elif 3 in (len(variable.shape), len(variable.long_axes)):
        counts = {values.size for values, _ in _lists(catalog, variable, _WAVELENGTH)}
        order = cube_axes(catalog, variable, axes, counts)
        stored = Arranged(variable.stored, order)
        band_dim = variable.dims[order[2]] if variable.dims else ""
        grid = declared_grid(catalog, variable, order[:2])
    else:
        raise InputError(
            f"{variable.path or 'The array'} in {files.shown(catalog.url)} has the shape {variable.shape}. A cube has "
            "three axes, or is a matrix with nRow and nCol beside it."
        )
    check_bands(stored.shape[2], catalog.url)
    return Description(
        catalog.format,
        (catalog.url,),
        stored,
        calibration=declared_calibration(variable),
        bands=declared_bands(catalog, variable, stored.shape[2], band_dim),
        grid=grid,
        metadata=declared_metadata(catalog, variable),
    )


def read_matrix(catalog: Catalog, variable: Variable, axes: str | None) -> Description:
    axes = axes or (",".join(variable.dims) if set(variable.dims) == set(MATRIX) else ",".join(MATRIX))
    own = variable.long_axes if len(variable.shape) > 2 else (0, 1)
    return Description(
        catalog.format,
        (catalog.url,),
        Arranged(variable.stored, tuple(own[position] for position in parse_axes(axes, MATRIX))),
        MATRIX,
        calibration=declared_calibration(variable),
        metadata=declared_metadata(catalog, variable),
    )


def declared_metadata(catalog: Catalog, variable: Variable) -> dict[str, Any]:
    return {**catalog.attrs, **variable.attrs}


def declared_calibration(variable: Variable) -> Calibration:
    gain = np.asarray(variable.attrs.get("scale_factor", 1), float)
    # CF's scale_factor multiplies. NEON's Scale_Factor and ENVI's reflectance scale factor divide.
    divisor = variable.attrs.get("Scale_Factor")
    if not divisor and variable.stored.dtype.kind in "iu":  # xarray keeps the attribute when the values are divided
        divisor = variable.attribute("reflectance_scale_factor")
    if divisor and (gain == 1).all():
        gain = np.asarray(1 / float(divisor) if float(divisor) > 1 else divisor, float)
    nodata = [np.asarray(variable.attribute(name, default=()), float).ravel() for name in _NODATA]
    return Calibration.of(gain, variable.attrs.get("add_offset", 0), np.concatenate(nodata))


def _lists(catalog: Catalog, variable: Variable, pattern: str) -> Iterator[tuple[np.ndarray, str]]:
    """The lists of numbers with such a name, as variables or as attributes, and their units."""
    for other in catalog.named(pattern, near=variable):
        if other.is_numeric and len(other.long_axes) <= 1 and math.prod(other.shape) <= MAX_BANDS:
            yield other.values().ravel(), str(other.attribute("units", "unit", default=""))
    units = str(variable.attribute("wavelength_units", "wavelengths_units", default=""))
    for name, value in (*variable.attrs.items(), *catalog.attrs.items()):
        if re.fullmatch(pattern, name, re.IGNORECASE):
            with suppress(TypeError, ValueError):  # a remark, and no list
                items = value.strip("{[()]} ").replace(",", " ").split() if isinstance(value, str) else value
                yield np.asarray(items, float).ravel(), units


def declared_bands(catalog: Catalog, variable: Variable, count: int, band_dim: str = "") -> Bands:
    def listed(pattern: str) -> tuple[Any, str]:
        return next((found for found in _lists(catalog, variable, pattern) if found[0].size == count), (None, ""))

    wavelength, units = listed(_WAVELENGTH)
    if wavelength is None and band_dim:  # a coordinate that is not simply the bands' numbers
        values, units = listed(re.escape(band_dim))
        if values is not None and (units or (values % 1).any() or values.min() > 300):
            wavelength = values
    return Bands.of(wavelength, listed(_FWHM)[0], listed(_GOOD)[0], units=units)


def declared_grid(catalog: Catalog, variable: Variable, axes: tuple[int, ...]) -> Grid:
    """`axes` are the positions of y and x in `variable`."""
    dims = {variable.dims[axis]: role for axis, role in zip(axes, "yx", strict=True)} if variable.dims else {}
    mapping = re.escape(posixpath.basename(str(variable.attrs.get("grid_mapping", "spatial_ref"))))
    holders = [
        one for names in (mapping, "spatial_ref|crs|transverse_mercator") for one in catalog.named(names, near=variable)
    ]
    attrs = {**variable.attrs, **(holders[0].attrs if holders else {})}
    crs = attrs.get("crs_wkt") or attrs.get("spatial_ref") or attrs.get("_CRS", {}).get("wkt")
    crs = crs or attrs.get("crs") or catalog.attrs.get("crs")
    if not crs and "grid_mapping_name" in attrs:
        import pyproj

        crs = pyproj.CRS.from_cf(attrs).to_wkt()
    if not crs and {"lat", "latitude"} & set(map(str.lower, dims)):
        crs = "EPSG:4326"
    grid = Grid(
        as_wkt(crs) if crs else None, parse_transform(attrs["GeoTransform"]) if "GeoTransform" in attrs else None
    )
    coordinates: dict[str, xr.Variable] = {}
    sizes = {dim: variable.shape[variable.dims.index(dim)] for dim in dims}
    for name, role in ({name: name for name in ("row", "column", "xc", "yc")} | dims).items():
        for one in catalog.named(re.escape(name), near=variable):
            own = one.dims or (name,)
            if one.is_numeric and one.shape == tuple(map(sizes.get, own)):
                values = (
                    one.values()
                    if len(own) == 1
                    else one.stored.read(tuple(slice(0, min(size, 2)) for size in one.shape))
                )
                coordinates.setdefault(role, xr.Variable([dims[dim] for dim in own], values, one.attrs))
    if grid == Grid() and not any(coordinates[role][0] for role in "yx" if role in coordinates):  # mere pixel numbers
        return grid
    return after_slicing(grid, coordinates)
