"""Copy any input to chunked Zarr, with its values as they were stored and all that is known of them."""

import json
import math
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.blocks import BLOCK_BYTES, Reader, block_shape, lazy
from cubefactor.io.catalog import Catalog
from cubefactor.io.description import CUBE, IMAGES, MATRIX, Calibration, Description, Grid, Lookup
from cubefactor.io.grid import grid_of, lookup_of, placed_dataset, source_pixels
from cubefactor.io.stored import Arranged, Box, Raw, Stored
from cubefactor.io.stores import write_raw, write_zarr

_NAMES: dict[Any, str] = {CUBE: "cube", IMAGES: "images", MATRIX: "matrix"}
_MARK = "cubefactor_ingest"
_ROOT = (".zmetadata", ".zgroup")  # a store is not a store without these


def ingest(array: xr.DataArray, url: files.PathLike, *, overwrite: bool = False) -> None:
    """Write an opened input to a Zarr store, which appears whole or not at all.

    An array as its opener gave it is written in the file's own type, with the scale and fill values beside it.
    """
    location = files.locate(url)
    _check_target(location, array, overwrite=overwrite)
    dataset = _as_dataset(array)
    variable = dataset.variables[_NAMES[array.dims]]
    with files.writing_errors(location), _draft_of(location) as draft, ExitStack() as stack:
        if array.dims == CUBE and variable.data.numblocks[2] > 1:
            # Blocks of whole spectra would each need the entire file, so it is unpacked once to a local raw file.
            beside = None if files.is_remote(draft) else Path(draft).parent
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=beside)), "bands.bsq")
            stack.enter_context(dask.config.set(scheduler=dask.threaded.get))
            variable.data = _through_raw_file(variable.data, scratch)
        elif math.prod(block := variable.data.chunksize) > BLOCK_BYTES:  # four times the usual, as float32
            variable.data = variable.data.rechunk({0: max(1, BLOCK_BYTES // (4 * math.prod(block[1:])))})
        write_zarr(dataset, draft)


def _as_dataset(array: xr.DataArray) -> xr.Dataset:
    name, origin = _NAMES[array.dims], array.encoding.get("origin")
    source = origin.source if origin and getattr(array.data, "name", None) == origin.name else None
    calibration = source.calibration if source else Calibration()
    values: Any = _stored_values(source.stored, array.data.chunksize) if source else da.asarray(array.data)
    attrs = {key: array.attrs[key] for key in ("units", "description") if key in array.attrs}
    with np.errstate(all="ignore"):
        fills = np.array(calibration.nodata).astype(values.dtype)
    if fills.size and np.isclose(fills[0], calibration.nodata[0]):  # for other programs, which know of only one
        attrs["_FillValue"] = fills[0]
    if calibration.gain.size == calibration.offset.size == 1 and calibration.scales:
        attrs |= {"scale_factor": calibration.gain.item(), "add_offset": calibration.offset.item()}
    dataset = placed_dataset(xr.DataArray(values, array.coords, array.dims, attrs=attrs), name, grid_of(array))
    record = {
        "source": files.shown(array.encoding.get("source", "")),
        "format": array.attrs.get("format"),
        "metadata": json.loads(array.attrs.get("metadata", "{}")),
        "gain": calibration.gain.tolist(),
        "offset": calibration.offset.tolist(),
        "nodata": list(calibration.nodata),
        "flat_is_fill": calibration.flat_is_fill,
    }
    if source and source.masks:
        kept = Reader.of(source).kept
        dataset["mask"] = ("y", "x"), lazy(kept, array.shape[:2], values.chunksize[:2], np.dtype(bool), _key())
    if lookup := lookup_of(array):
        rows, columns, grid = source_pixels(array, lookup)
        dataset["lookup_rows"], dataset["lookup_columns"] = ((("map_y", "map_x"), at + 1) for at in (rows, columns))
        record["lookup"] = {"crs": grid.crs, "transform": grid.transform}
    return dataset.assign_attrs({_MARK: record})


def restored(source: Description, catalog: Catalog) -> Description:
    """`source` with what `ingest` recorded beyond the CF conventions, if `catalog` is a store that it wrote."""
    if (record := catalog.attrs.get(_MARK)) is None:
        return source
    from cubefactor.io.zarr_arrays import check_complete

    variables = catalog.variables
    check_complete(catalog.url, variables[_NAMES[source.dims]])
    calibration = Calibration.of(record["gain"], record["offset"], record["nodata"])
    calibration = replace(calibration, flat_is_fill=record["flat_is_fill"])
    source = replace(source, calibration=calibration, metadata=record["metadata"])
    if "mask" in variables:
        source = replace(source, masks=(Description("mask", (), Arranged(variables["mask"].stored, (0, 1, None))),))
    if "lookup" in record:
        grid = Grid(record["lookup"]["crs"], tuple(record["lookup"]["transform"]))
        tables = variables["lookup_rows"].stored, variables["lookup_columns"].stored
        source = replace(source, lookup=Lookup(*tables, grid, sensor_shape=source.stored.shape[:2]))
    return source


def _key() -> str:
    return f"ingest-{uuid.uuid4().hex}"


def _native(stored: Stored, box: Box) -> np.ndarray:
    return np.require(stored.read(box), stored.dtype.newbyteorder("="), ["C", "W"])


def _stored_values(stored: Stored, block: tuple[int, ...]) -> da.Array:
    return lazy(partial(_native, stored), stored.shape, block, stored.dtype.newbyteorder("="), _key())


def _through_raw_file(cube: da.Array, path: Path) -> da.Array:
    write_raw(cube, path, "bsq", scheduler=dask.threaded.get)
    height, width, bands = cube.shape
    stored = Arranged(Raw(str(path), (bands, height, width), cube.dtype.newbyteorder("<")), (1, 2, 0))
    return _stored_values(stored, block_shape(stored, CUBE, BLOCK_BYTES))


def _check_target(url: str, array: xr.DataArray, *, overwrite: bool) -> None:
    name = files.shown(url)
    if any(url == used or url.startswith(f"{used}/") for used in array.encoding.get("files", ())):
        raise InputError(f"{name} is the input, or inside it. Write the copy somewhere else.")
    if files.is_file(url):
        raise InputError(f"{name} is a file that cubefactor did not write. Choose another name.")
    present = files.contents(url) if files.is_folder(url) else []
    if not present:
        return
    with files.reading(url):
        is_ours = ".zattrs" in present and _MARK in json.loads(files.read_text(files.child(url, ".zattrs")))
    members = {*_NAMES.values(), *_ROOT, ".zattrs", "mask", "lookup_rows", "lookup_columns", "image", "y", "x"}
    members |= {"spatial_ref", "good", "wavelength", "fwhm", ".DS_Store", *map(str, array.coords)}
    strays = [path for path in present if not is_ours or path.split("/")[0] not in members or not _is_part(path)]
    if strays:
        raise InputError(f"{name} holds {strays[0]}, which ingest did not write. Choose another name.")
    if not overwrite and ".zgroup" in present:  # without it, this is what an interrupted copy left
        raise InputError(f"{name} exists already. Give --overwrite to replace it.")


def _is_part(path: str) -> bool:
    name = path.rpartition("/")[2]
    return name.startswith((".z", ".DS_Store")) or name.replace(".", "").isdigit()


@contextmanager
def _draft_of(url: str) -> Iterator[str]:
    """Somewhere to write a store that then takes the place of `url`."""
    if not files.is_remote(url):
        target = Path(url).resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".cubefactor-", dir=target.parent) as folder:
            yield str(Path(folder, "new"))
            if target.exists():
                target.rename(Path(folder, "old"))
            Path(folder, "new").rename(target)
        return
    # An object store cannot rename. The mark of ownership goes in first, and what makes it a store goes in last.
    draft = files.sibling(url, f".cubefactor-{uuid.uuid4().hex}")
    (store, source), (_, path) = files.filesystem(draft), files.filesystem(url)
    try:
        yield draft
        old, new = set(files.contents(url)), set(files.contents(draft))
        for names in (old & {*_ROOT}, old - {*_ROOT, ".zattrs"}):
            if names:
                store.rm([f"{path}/{name}" for name in names])
        for batch in ([".zattrs"], sorted(new - {*_ROOT, ".zattrs"}), _ROOT[:1], _ROOT[1:]):
            store.copy([f"{source}/{name}" for name in batch], [f"{path}/{name}" for name in batch])
    finally:
        with suppress(FileNotFoundError):
            store.rm(source, recursive=True)
