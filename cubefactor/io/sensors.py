"""What the HDF5 and NetCDF products of particular sensors say in their own way."""

import posixpath
import re
from dataclasses import replace

import numpy as np

from cubefactor.io.catalog import Catalog, Variable
from cubefactor.io.containers import cubes_in, read_cube
from cubefactor.io.description import Bands, Calibration, Description, Grid, Lookup, plain
from cubefactor.io.envi_header import Header
from cubefactor.io.grid import as_wkt, parse_transform
from cubefactor.io.stored import Arranged, Joined

_PRISMA_CUBE = re.compile(r"HDFEOS/SWATHS/PRS_(L\w+)_HCO/Data Fields/(VNIR|SWIR)_Cube")
_PRISMA_PIXEL = 30.0


def read_product(catalog: Catalog, name: str | None, axes: str | None) -> Description:
    """The cube in `catalog`, with all that its sensor's layout adds to the common conventions."""
    detectors = [variable for variable in catalog.variables.values() if _PRISMA_CUBE.fullmatch(variable.path)]
    if len(detectors) == 2 and name is None:
        return _prisma(catalog, sorted(detectors, key=lambda variable: variable.name, reverse=True))
    variable = catalog.choose(name, cubes_in(catalog), "cube")
    if variable in detectors:
        return _prisma(catalog, [variable])
    if variable.path.endswith("Reflectance/Reflectance_Data"):
        return _neon(catalog, variable, read_cube(catalog, variable, axes or "y,x,band"))
    if re.match(r"HDFEOS/(GRIDS|SWATHS)/HYP/", variable.path):
        return _tanager(catalog, read_cube(catalog, variable, axes or "band,y,x"))
    is_aviris = variable.path in ("reflectance/reflectance", "radiance/radiance") and not variable.dims
    source = read_cube(catalog, variable, axes or ("band,y,x" if is_aviris else None))
    return _emit(catalog, source) if "location/glt_x" in catalog.variables else source


def _emit(catalog: Catalog, source: Description) -> Description:
    """The cube is in sensor geometry. The file's CRS and transform are those of its lookup table."""
    grid = Grid(as_wkt(catalog.attrs["spatial_ref"]), parse_transform(catalog.attrs["geotransform"]))
    rows, columns = (catalog.variables[f"location/glt_{axis}"].stored for axis in "yx")
    bands = source.bands
    if bands.good is None and "reflectance" in catalog.variables:  # early products hold -0.01 there, unflagged
        bands = bands.without([(1325, 1435), (1770, 1962)])
    lookup = Lookup(rows, columns, grid, sensor_shape=source.stored.shape[:2])
    return replace(source, format="EMIT NetCDF", bands=bands, grid=Grid(), lookup=lookup)


def _neon(catalog: Catalog, variable: Variable, source: Description) -> Description:
    group = posixpath.dirname(variable.path)

    def text(name: str) -> str:
        found = catalog.variables.get(f"{group}/Metadata/Coordinate_System/{name}")
        return str(plain(found.values())).strip("{} ") if found else ""

    grid = Header(catalog.url, {"map info": text("Map_Info")}).grid() if text("Map_Info") else Grid()
    if code := text("EPSG Code"):
        grid = replace(grid, crs=as_wkt(int(float(code))))
    water = [span for name, span in catalog.groups[group].items() if re.fullmatch(r"Band_Window_\d_Nanometers", name)]
    return replace(source, format="NEON HDF5", bands=source.bands.without(water), grid=grid)


def _tanager(catalog: Catalog, source: Description) -> Description:
    code = catalog.groups.get("HDFEOS/GRIDS/HYP", {}).get("epsg_code")
    layout = catalog.variables.get("HDFEOS INFORMATION/StructMetadata.0")
    if code and layout:
        text = plain(layout.values())
        (left, top), (right, bottom) = (
            map(float, re.findall(rf"{corner}=\(([^,]+),([^)]+)\)", text)[0])
            for corner in ("UpperLeftPointMtrs", "LowerRightMtrs")
        )
        height, width, _ = source.stored.shape
        transform = (left, (right - left) / width, 0.0, top, 0.0, (bottom - top) / height)
        source = replace(source, grid=Grid(as_wkt(int(code)), transform))
    return replace(source, format="Tanager HDF5")


def _prisma(catalog: Catalog, detectors: list[Variable]) -> Description:
    """The bands stay in the file's order: each detector's from long to short, with unused slots marked bad."""
    attrs, tables = catalog.attrs, []
    for variable in detectors:
        name = variable.name[:4].title()
        if "PRS_L1_" in variable.path:
            gain, offset = 1 / attrs[f"ScaleFactor_{name}"], -attrs[f"Offset_{name}"]
        else:
            offset = attrs[f"L2Scale{name}Min"]
            gain = (attrs[f"L2Scale{name}Max"] - offset) / 65535
        flags = attrs.get(f"List_Cw_{name}_Flags", 1)
        tables.append(np.broadcast_arrays(attrs[f"List_Cw_{name}"], attrs[f"List_Fwhm_{name}"], flags, gain, offset))
    wavelength, fwhm, flags, gain, offset = np.concatenate(tables, axis=1)
    grid = Grid()
    if "PRS_L2D_" in detectors[0].path:  # its corners are the centres of pixels
        x, y = attrs["Product_ULcorner_easting"], attrs["Product_ULcorner_northing"]
        grid = Grid(as_wkt(int(attrs["Epsg_Code"])), (x, _PRISMA_PIXEL, 0, y, 0, -_PRISMA_PIXEL)).moved(-0.5, -0.5)
    used = wavelength > 0
    return Description(
        "PRISMA HE5",
        (catalog.url,),
        Joined(tuple(Arranged(variable.stored, (0, 2, 1)) for variable in detectors)),
        calibration=replace(Calibration.of(gain, offset), flat_is_fill=True),
        bands=Bands.of(np.where(used, wavelength, np.nan), np.where(used, fwhm, np.nan), used & (flags != 0)),
        grid=grid,
        metadata=attrs,
    )
