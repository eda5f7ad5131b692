"""Open a hyperspectral cube in any format as one lazy array."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.arrays import as_array, whole_numbers
from cubefactor.io.axes import role_of
from cubefactor.io.blocks import BLOCK_BYTES
from cubefactor.io.catalog import Catalog
from cubefactor.io.containers import declared_calibration, declared_grid
from cubefactor.io.description import Description
from cubefactor.io.formats import inspect
from cubefactor.io.ingest import restored
from cubefactor.io.pictures import Collection
from cubefactor.io.sensors import read_product
from cubefactor.io.stored import Arranged, Cropped


def open_cube(
    path: files.PathLike,
    *,
    variable: str | None = None,
    axes: str | None = None,
    window: Sequence[int] | None = None,
    mask: files.PathLike | None = None,
    drop: Sequence[Sequence[float]] | None = None,
    nodata: float | None = None,
    block_bytes: int = BLOCK_BYTES,
) -> xr.DataArray:
    """Open a cube as float32 (y, x, band) in physical units, with NaN where there is no data. Only metadata is read.

    `variable` and `axes` (such as "band,y,x") pick an array in a container and say how it lies. `window` is (row,
    column, height, width). `mask` is a raster that is not zero at the pixels to keep. `drop` holds (low, high) ranges
    in nm of bands to mark as not good. `nodata` is one more fill value, as it is stored in the file.
    """
    import rioxarray  # noqa: F401 (gives every DataArray its .rio; commands do without, and start sooner)

    url = files.locate(path)
    options = CubeOptions(variable, axes, window, mask, drop, nodata)
    return as_array(options.apply(inspect(url), url), url, options=options, block_bytes=block_bytes)


@dataclass(frozen=True)
class CubeOptions:
    variable: str | None = None
    axes: str | None = None
    window: Sequence[int] | None = None
    mask: files.PathLike | None = None
    drop: Sequence[Sequence[float]] | None = None
    nodata: float | None = None

    def apply(self, found: Description | Catalog | Collection, url: str) -> Description:
        if isinstance(found, Collection):
            raise InputError(f"{files.shown(url)} is a {found.kind} with no cube that is known in it. Name the file.")
        if isinstance(found, Catalog):
            with files.reading(url):
                source = restored(read_product(found, self.variable, self.axes), found)
        elif self.variable is not None or self.axes is not None:
            option = "--axes" if self.variable is None else "--variable"
            raise InputError(
                f"{option} does not apply to {files.shown(url)}: {found.format} has one cube, of known axes."
            )
        else:
            source = found
        if self.mask is not None:
            source = _masked(source, files.locate(self.mask))
        if self.window is not None:
            source = _windowed(source, whole_numbers(self.window, "--window", ("row", "column", "height", "width")))
        if self.drop is not None and len(self.drop):
            source = _dropped(source, self.drop, url)
        return with_nodata(source, self.nodata)


def with_nodata(source: Description, nodata: float | None) -> Description:
    if nodata is None or not np.isfinite(nodata):
        return source
    dtype = source.stored.dtype
    if dtype.kind in "iu" and not (nodata == int(nodata) and np.iinfo(dtype).min <= nodata <= np.iinfo(dtype).max):
        raise InputError(
            f"--nodata is the value as stored, before any scaling, and {dtype.name} cannot hold {nodata:g}."
        )
    fills = tuple(sorted({*source.calibration.nodata, float(nodata)}))
    return replace(source, calibration=replace(source.calibration, nodata=fills))


def _masked(source: Description, url: str) -> Description:
    mask, (height, width, _) = inspect(url), source.stored.shape
    if isinstance(mask, Catalog):
        planes = mask.with_axes(2)
        if len(planes) != 1:
            raise InputError(f"--mask needs a file with one 2-D array, and {files.shown(url)} has {len(planes)}.")
        plane, axes = planes[0], planes[0].long_axes
        axes = axes[::-1] if plane.dims and role_of(plane.dims[axes[0]]) == "x" else axes
        with files.reading(url):
            calibration, grid = declared_calibration(plane), declared_grid(mask, plane, axes)
        mask = Description(
            mask.format, (url,), Arranged(plane.stored, (*axes, None)), calibration=calibration, grid=grid
        )
    if isinstance(mask, Collection):
        raise InputError(f"--mask needs one raster, and {files.shown(url)} is a {mask.kind}.")
    if mask.stored.shape != (height, width, 1):
        raise InputError(
            f"--mask needs one band of {height} x {width} pixels, like the whole cube, and {files.shown(url)} is "
            f"{' x '.join(map(str, mask.stored.shape))}."
        )
    if source.grid.transform and mask.grid.transform:
        drift = np.subtract(source.grid.transform, mask.grid.transform) * (1, width, height, 1, width, height)
        if np.abs(drift).max() > 0.5 * np.hypot(source.grid.transform[1], source.grid.transform[4]):
            raise InputError(f"--mask {files.shown(url)} lies on another grid than the cube. Warp it to the cube's.")
    return replace(source, files=source.files + mask.files, masks=(*source.masks, mask))


def _windowed(source: Description, window: tuple[int, ...]) -> Description:
    row, column, height, width = window
    rows, columns, count = source.stored.shape
    if min(row, column) < 0 or min(height, width) < 1 or row + height > rows or column + width > columns:
        raise InputError(
            f"--window of {height} x {width} pixels at row {row}, column {column} does not lie inside the cube, which "
            f"has {rows} rows and {columns} columns."
        )
    lookup = source.lookup
    return replace(
        source,
        stored=Cropped(source.stored, (slice(row, row + height), slice(column, column + width), slice(0, count))),
        grid=source.grid.moved(row, column),
        lookup=lookup and replace(lookup, origin=(lookup.origin[0] + row, lookup.origin[1] + column)),
        masks=tuple(_windowed(mask, window) for mask in source.masks),
    )


def _dropped(source: Description, ranges: Sequence[Sequence[float]], url: str) -> Description:
    if source.bands.wavelength is None:
        raise InputError(f"--drop takes wavelengths, and {files.shown(url)} has none.")
    try:
        spans = [(float(low), float(high)) for low, high in ranges]
    except TypeError, ValueError:
        raise InputError(f"--drop takes pairs of wavelengths in nm, not {ranges!r}.") from None
    for low, high in spans:
        if not low <= high or high < 100:
            raise InputError(f"--drop takes ranges from low to high in nm, such as 1340-1445, not {low:g}-{high:g}.")
    return replace(source, bands=source.bands.without(spans))
