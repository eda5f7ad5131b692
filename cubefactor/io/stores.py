"""Write results and cubes, block by block, to local paths or fsspec URLs, and open a result again."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.blocks import BLOCK_BYTES, Scheduler
from cubefactor.io.description import CUBE, FORMAT_VERSION
from cubefactor.io.envi import INTERLEAVES, RawTarget
from cubefactor.io.envi_header import grid_fields, header_text
from cubefactor.io.formats import is_zarr
from cubefactor.io.grid import grid_of, placed_dataset
from cubefactor.io.tables import write_table

__all__ = [
    "open_result",
    "write_cube",
    "write_envi_library",
    "write_envi_maps",
    "write_geotiff",
    "write_spectra_csv",
    "write_table",
    "write_zarr",
]


def write_zarr(dataset: xr.Dataset, url: files.PathLike) -> None:
    """Write a new store in consolidated Zarr 2, which every reader opens. Dask's workers write their own chunks."""
    from numcodecs import Blosc
    from zarr.storage import MemoryStore

    location = files.locate(url)
    dataset = dataset.drop_encoding().assign_attrs(cubefactor_format=FORMAT_VERSION)
    encoding: dict[Any, Any] = {}
    for name, variable in dataset.variables.items():
        encoding[name] = {"compressors": [Blosc("lz4", 1, Blosc.SHUFFLE)]}
        if variable.chunks and variable.size:
            variable.data = _regular(variable.data)
            encoding[name]["chunks"] = variable.data.chunksize
    if files.contents(location):
        raise InputError(f"{files.shown(location)} exists already.")
    write = partial(dataset.to_zarr, mode="w-", zarr_format=2, consolidated=True, write_empty_chunks=True)
    with files.writing_errors(location):
        if any(variable.chunks for variable in dataset.variables.values()) or dataset.nbytes > BLOCK_BYTES:
            write(location, encoding=encoding)
        else:  # Zarr makes hundreds of small requests, which take longer than the fit of a small scene
            parts: dict[str, Any] = {}
            write(MemoryStore(parts), encoding=encoding)
            files.write_all(location, {name: part.to_bytes() for name, part in parts.items()})


def _regular(array: da.Array) -> da.Array:
    """With one size of chunk along each axis, so that no two tasks write to the same chunk of the store."""
    is_regular = (len(set(sizes[:-1])) <= 1 and 0 < sizes[-1] <= sizes[0] for sizes in array.chunks)
    return array if all(is_regular) else array.rechunk(array.chunksize)


def open_result(url: files.PathLike) -> xr.Dataset:
    """Open a job's output folder, or the result.zarr in it, lazily."""
    from cubefactor.io.zarr_arrays import read_zarr

    location = files.locate(url)
    store = location if is_zarr(location) else files.child(location, "result.zarr")
    if not is_zarr(store):
        raise InputError(f"{files.shown(location)} is not a result: it holds no result.zarr.")
    with files.reading(store):
        if "cubefactor_format" not in read_zarr(store).attrs:  # which also refuses newer versions and pickles
            raise InputError(f"{files.shown(store)} was not written by cubefactor.")
        result = xr.open_zarr(store, consolidated=False if not store.startswith("http") else None)
    result.encoding["source"] = store
    return result


def _planes(maps: xr.DataArray) -> da.Array:
    """As Dask's (band, y, x), in blocks of rows if it was in memory."""
    planes = maps.transpose(..., "y", "x").data
    planes = planes[None] if planes.ndim == 2 else planes
    if isinstance(planes, da.Array):
        return planes
    return da.from_array(planes, (-1, max(1, BLOCK_BYTES // planes[:, 0].nbytes), -1), name=False)


def write_geotiff(maps: xr.DataArray, url: files.PathLike, names: Sequence[str]) -> None:
    """Write (component, y, x) as a tiled GeoTIFF. The blocks are computed in the calling thread."""
    from cubefactor.io.geotiff import write_tiles

    write_tiles(_planes(maps), files.locate(url), grid=grid_of(maps), names=names, tags=(), scheduler=dask.get)


def write_envi_maps(maps: xr.DataArray, url: files.PathLike, names: Sequence[str]) -> None:
    """Write (component, y, x) as an ENVI file and its header. The blocks are computed in the calling thread."""
    fields = {"file type": "ENVI Standard", "band names": list(names), **grid_fields(grid_of(maps))}
    _write_envi(_planes(maps).transpose(1, 2, 0), files.locate(url), fields, default=".img", scheduler=dask.get)


def write_envi_library(spectra: xr.DataArray, url: files.PathLike, names: Sequence[str]) -> None:
    """Write (component, band) as an ENVI spectral library and its header."""
    fields = {"file type": "ENVI Spectral Library", "spectra names": list(names), **_band_fields(spectra)}
    values = da.from_array(spectra.transpose(..., "band").values[..., None], name=False)
    _write_envi(values, files.locate(url), fields, default=".sli", scheduler=dask.get)


def write_spectra_csv(spectra: xr.DataArray, url: files.PathLike, names: Sequence[str]) -> None:
    """Write (component, band) with a row for each band: its wavelength or else its number, then the spectra."""
    spectra = spectra.transpose(..., "band")
    axis = {"wavelength_nm": spectra["wavelength"].values} if "wavelength" in spectra.coords else {}
    if not axis or np.isnan(axis["wavelength_nm"]).any():  # or a band with no wavelength would be an empty row
        axis = {"band": np.arange(1, spectra.sizes["band"] + 1), **axis}
    write_table([[*axis, *map(str, names)], *zip(*axis.values(), *spectra.values, strict=True)], url)


def write_cube(cube: xr.DataArray, url: files.PathLike) -> None:
    """Write (y, x, band) as ENVI, GeoTIFF or Zarr, by the suffix of `url`, with its bands and its place."""
    location, cube = files.locate(url), cube.transpose(*CUBE)
    suffix, grid = files.suffix_of(location), grid_of(cube)
    if suffix == ".zarr":
        write_zarr(placed_dataset(cube, "cube", grid), location)
    elif suffix in (".tif", ".tiff"):
        from cubefactor.io.geotiff import write_tiles

        fields, bands = _band_fields(cube), range(cube.sizes["band"])
        units = {"wavelength_units": fields.pop("wavelength units")} if "wavelength" in fields else {}
        tags = [{key: values[band] for key, values in fields.items()} | units for band in bands]
        names = [f"band {band + 1}" for band in bands]
        write_tiles(_planes(cube), location, grid=grid, names=names, tags=tags, scheduler=dask.threaded.get)
    elif suffix in (".hdr", ".img", ".dat", ".bil", ".bsq", ".bip"):
        fields = {"file type": "ENVI Standard", **grid_fields(grid), **_band_fields(cube)}
        _write_envi(_planes(cube).transpose(1, 2, 0), location, fields, default=".img", scheduler=dask.threaded.get)
    else:
        raise InputError(f"The name {files.name_of(location)} must end in .hdr, .img, .bil, .bip, .bsq, .tif or .zarr.")


def _band_fields(array: xr.DataArray) -> dict[str, Any]:
    fields: dict[str, Any] = {
        name: array[name].values.tolist() for name in ("wavelength", "fwhm") if name in array.coords
    }
    if "wavelength" in fields:
        fields["wavelength units"] = "Nanometers"
    if "good" in array.coords:
        fields["bbl"] = array["good"].values.astype(int).tolist()
    return fields


def _write_envi(cube: da.Array, url: str, fields: dict[str, Any], *, default: str, scheduler: Scheduler) -> None:
    """`url` names the header or the data file. The header comes last, so that the pair never looks whole too soon."""
    stem, suffix = files.stem_of(url), files.suffix_of(url)
    interleave = suffix[1:] if suffix[1:] in INTERLEAVES else "bip" if "bbl" in fields and cube.shape[2] > 1 else "bsq"
    lines, samples, bands = cube.shape
    layout = {"samples": samples, "lines": lines, "bands": bands, "header offset": 0, "data type": 4, "byte order": 0}
    text = header_text(layout | {"interleave": interleave, "data ignore value": "nan"} | fields)
    with files.writing(files.sibling(url, stem + default) if suffix == ".hdr" else url) as draft:
        write_raw(cube.astype(np.float32), draft, interleave, scheduler=scheduler)
    with files.writing(files.sibling(url, f"{stem}.hdr")) as draft:
        draft.write_text(text, encoding="utf-8")


def write_raw(cube: da.Array, path: Path, interleave: str, *, scheduler: Scheduler) -> None:
    path.touch()
    target: Any = RawTarget(path, cube.shape, interleave)
    da.store(cube, target, lock=False, scheduler=scheduler)
