"""A cube or a matrix out of a container, by the CF conventions and the habits of the field."""

import math
import posixpath
from typing import Any

import numpy as np

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.arrays import check_bands, check_shape
from cubefactor.io.axes import cube_axes, parse_axes
from cubefactor.io.catalog import Catalog, Variable
from cubefactor.io.grid import as_wkt, grid_from_centres, parse_transform
from cubefactor.io.source import MATRIX, Bands, Calibration, Grid, Source
from cubefactor.io.stored import Arranged, folded

_WAVELENGTH = ("wavelength", "wavelengths", "wavelength_3d", "wl", "wvl", "wav", "waves", "lambda", "band_centers")
_FWHM = ("fwhm", "fwhms", "bandwidth")
_GOOD = ("good", "good_wavelengths", "good_bands", "bbl")
_NODATA = ("_fillvalue", "missing_value", "data_ignore_value", "nodata", "nodatavals")
_SIDES = (("nrow", "ncol"), ("nrows", "ncols"), ("rows", "cols"), ("lines", "samples"), ("height", "width"), ("h", "w"))


def image_shape_beside(catalog: Catalog, variable: Variable) -> tuple[int, int] | None:
    """The rows and columns that a benchmark file gives beside its matrix of bands and pixels."""
    if len(variable.shape) != 2:
        return None
    for names in _SIDES:
        found = [catalog.named([name], near=variable) for name in names]
        if all(sides and sides[0].is_numeric and not sides[0].long_axes for sides in found):
            height, width = (int(sides[0].values().item()) for sides in found)
            if height > 0 and height * width in variable.shape:
                return height, width
    return None


def cubes_in(catalog: Catalog) -> list[Variable]:
    folds = [variable for variable in catalog.with_axes(2) if image_shape_beside(catalog, variable)]
    thin = [variable for variable in catalog.variables.values() if variable.is_numeric and len(variable.shape) == 3]
    return catalog.with_axes(3) + folds or thin


def read_cube(catalog: Catalog, variable: Variable, axes: str | None) -> Source:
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
        lists = [math.prod(one.shape) for one in catalog.named(_WAVELENGTH, near=variable) if len(one.long_axes) == 1]
        order = cube_axes(catalog, variable, axes, {*lists, np.size(variable.attribute(*_WAVELENGTH, default=()))})
        stored = Arranged(variable.stored, order)
        y_dim, x_dim, band_dim = (variable.dims[axis] if variable.dims else "" for axis in order)
        grid = declared_grid(catalog, variable, (y_dim, x_dim), stored.shape[:2])
    else:
        raise InputError(
            f"{variable.path or 'The array'} in {files.shown(catalog.url)} has the shape {variable.shape}. A cube has "
            "three axes, or is a matrix with nRow and nCol beside it."
        )
    check_bands(stored.shape[2], catalog.url)
    return Source(
        catalog.format,
        (catalog.url,),
        stored,
        calibration=declared_calibration(variable),
        bands=declared_bands(catalog, variable, stored.shape[2], band_dim),
        grid=grid,
        metadata=declared_metadata(catalog, variable),
    )


def read_matrix(catalog: Catalog, variable: Variable, axes: str | None) -> Source:
    axes = axes or (",".join(variable.dims) if set(variable.dims) == set(MATRIX) else ",".join(MATRIX))
    own = variable.long_axes if len(variable.shape) > 2 else (0, 1)
    return Source(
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
    divisor = variable.attrs.get("Scale_Factor") or variable.attribute("reflectance_scale_factor")
    if divisor and (gain == 1).all():
        gain = np.asarray(1 / float(divisor) if float(divisor) > 1 else divisor, float)
    nodata = [np.asarray(variable.attribute(name, default=()), float).ravel() for name in _NODATA]
    return Calibration.of(gain, variable.attrs.get("add_offset", 0), np.concatenate(nodata))


def declared_bands(catalog: Catalog, variable: Variable, count: int, band_dim: str = "") -> Bands:
    def listed(names: tuple[str, ...]) -> tuple[Any, str]:
        for other in catalog.named(names, near=variable):
            if other.is_numeric and math.prod(other.shape) == count and len(other.long_axes) <= 1:
                return other.values(), str(other.attribute("units", "unit", default=""))
        for values in (variable.attribute(*names), *map(catalog.attrs.get, names)):
            if isinstance(values, list) and len(values) == count:
                return values, str(variable.attribute("wavelength_units", "wavelengths_units", default=""))
        return None, ""

    wavelength, units = listed(_WAVELENGTH)
    if wavelength is None and band_dim:  # a coordinate that is not simply the bands' numbers
        values, units = listed((band_dim,))
        wavelength = (
            values if values is not None and (units or values.dtype.kind == "f" or values.min() > 300) else None
        )
    return Bands.of(wavelength, listed(_FWHM)[0], listed(_GOOD)[0], units=units)


def declared_grid(catalog: Catalog, variable: Variable, dims: tuple[str, str], shape: tuple[int, ...]) -> Grid:
    mapping = posixpath.basename(str(variable.attrs.get("grid_mapping", "spatial_ref")))
    holders = catalog.named([mapping, "spatial_ref", "crs", "transverse_mercator"], near=variable)
    attrs = {**variable.attrs, **(holders[0].attrs if holders else {})}
    crs = attrs.get("crs_wkt") or attrs.get("spatial_ref") or attrs.get("_CRS", {}).get("wkt")
    crs = crs or attrs.get("crs") or catalog.attrs.get("crs")
    if not crs and "grid_mapping_name" in attrs:
        import pyproj

        crs = pyproj.CRS.from_cf(attrs).to_wkt()
    if not crs and dims[0].lower() in ("lat", "latitude"):
        crs = "EPSG:4326"
    transform = parse_transform(attrs["GeoTransform"]) if "GeoTransform" in attrs else None
    grid = Grid(as_wkt(crs) if crs else None, transform)
    if transform and (transform[2] or transform[4]):
        return grid
    centres = [
        [one.values() for one in catalog.named([dim], near=variable) if one.shape == (size,) and one.is_numeric]
        for dim, size in zip(dims, shape, strict=True)
    ]
    if not all(centres) or (grid == Grid() and not centres[0][0][0] and not centres[1][0][0]):  # mere pixel numbers
        return grid
    return grid_from_centres(grid, centres[0][0], centres[1][0])
