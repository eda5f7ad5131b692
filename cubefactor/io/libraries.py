"""Open a spectral library, or the endmembers of an earlier result."""

from typing import Any

import numpy as np
import xarray as xr

from cubefactor.errors import InputError
from cubefactor.io import envi, files
from cubefactor.io.catalog import Catalog
from cubefactor.io.containers import declared_bands
from cubefactor.io.description import LARGEST_VALUE, Bands
from cubefactor.io.envi_header import Header
from cubefactor.io.formats import container, is_zarr
from cubefactor.io.spectra import as_library
from cubefactor.io.spectra_csv import read_csv
from cubefactor.io.spectra_text import is_ecostress, is_envi_ascii, on_common_bands, read_ecostress, read_envi_ascii
from cubefactor.io.stored import Shape, whole
from cubefactor.io.stores import open_result

MAX_LIBRARY_VALUES = 2**28


def open_library(path: files.PathLike) -> xr.DataArray:
    """Read spectra as float64 (spectrum, band), with NaN where a value is missing and declared scales applied.

    The names are the `spectrum` coordinate. `wavelength` and `fwhm`, in nm, are there if the file gives them.
    """
    url = files.locate(path)
    with files.reading(url):
        library, used = _from_folder(url) if files.is_folder(url) else _from_file(url)
    library.encoding = {"source": url, "files": used}
    return library


def _from_folder(url: str) -> tuple[xr.DataArray, list[str]]:
    if is_zarr(url) or is_zarr(files.child(url, "result.zarr")):
        result = open_result(url)
        if "endmembers" not in result:
            raise InputError(f"{files.shown(url)} holds no endmembers: it is not the result of a job on a cube.")
        endmembers = result["endmembers"].transpose("component", "band")
        wavelength, fwhm, names = (
            result[key].values if key in result else None for key in ("wavelength", "fwhm", "name")
        )
        labels = [
            str(name) or f"component {n}" for n, name in enumerate([""] * len(endmembers) if names is None else names)
        ]
        return as_library(endmembers.values, labels, Bands(wavelength, fwhm)), [result.encoding["source"]]
    libraries, used = [], []
    for name in sorted(files.contents(url), key=files.natural_order):
        if name.lower().endswith(".txt") and "ancillary" not in name.lower() and not files.is_hidden(name):
            with files.reading(member := files.child(url, name)):
                if is_ecostress(text := files.read_text(member)):
                    libraries.append(read_ecostress(text))
                    used.append(member)
    if not libraries:
        raise InputError(
            f"{files.shown(url)} holds neither a result nor ECOSTRESS text files. Name the library's file."
        )
    return on_common_bands(libraries), used


def _from_file(url: str) -> tuple[xr.DataArray, list[str]]:
    if catalog := container(url):
        return _from_container(catalog), [url]
    suffix = files.suffix_of(url)
    if suffix == ".hdr":
        header = Header.read(url)
        return _from_envi(header, envi.data_beside(header))
    if suffix not in (".csv", ".tsv", ".txt") and (beside := envi.header_beside(url)):
        return _from_envi(beside, url)
    if suffix == ".sli":
        raise InputError(f"{files.shown(url)} has no ENVI header beside it, such as {files.stem_of(url)}.hdr.")
    if b"\0" in files.head(url, 4096):
        raise InputError(f"{files.shown(url)} is not a library in a known format. Save a table as CSV in UTF-8.")
    text = files.read_text(url)
    read = read_envi_ascii if is_envi_ascii(text) else read_ecostress if is_ecostress(text) else read_csv
    return read(text), [url]


def _check_size(shape: Shape) -> None:
    if np.prod(shape, dtype=float) > MAX_LIBRARY_VALUES:
        raise ValueError(f"a library may have {MAX_LIBRARY_VALUES:,} values, and it has {' x '.join(map(str, shape))}")


def _from_envi(header: Header, url: str) -> tuple[xr.DataArray, list[str]]:
    if header.shape[2] != 1:
        raise InputError(f"{files.shown(url)} is a cube, not a spectral library.")
    _check_size(header.shape)
    stored = envi.stored_values(header, url)
    values, count = stored.read(whole(stored.shape))[..., 0], stored.shape[1]
    calibration = header.calibration(count)
    missing = np.isin(values, np.array(calibration.nodata, values.dtype if values.dtype.kind == "f" else float))
    spectra = np.where(
        missing | ~(np.abs(values) < LARGEST_VALUE), np.nan, values * calibration.gain + calibration.offset
    )
    return as_library(spectra, header.items("spectra names") or None, header.bands(count)), [header.url, url]


def _from_container(catalog: Catalog) -> xr.DataArray:
    """The USGS library as SUnSAL distributes it, a benchmark's reference, or a plain matrix."""
    known = [catalog.variables[name] for name in ("datalib", "M", "E", "endmembers") if name in catalog.variables]
    matrices = known[:1] or catalog.with_axes(2)
    if len(matrices) != 1 or len(matrices[0].shape) != 2:
        found = ", ".join(catalog.variables) or "an array of another shape"
        raise ValueError(f"a library needs one matrix, or one called M, E or datalib, and it holds {found}")
    matrix = matrices[0]
    _check_size(matrix.shape)
    values = matrix.values()
    if matrix.name == "datalib":
        names = _matlab_names(catalog, values.shape[1])
        return as_library(values.T[3:], names and names[3:], Bands.of(values[:, 0], values[:, 1]))
    readings = [values.T, values] if catalog.column_major else [values, values.T]
    listed = [
        spectra for spectra in readings if declared_bands(catalog, matrix, spectra.shape[1]).wavelength is not None
    ]
    # With no wavelengths to tell by, there are more bands than spectra, except under the benchmarks' fixed names.
    spectra = listed[0] if listed else readings[0] if known else min(readings, key=len)
    return as_library(spectra, _matlab_names(catalog, len(spectra)), declared_bands(catalog, matrix, spectra.shape[1]))


def _matlab_names(catalog: Catalog, count: int) -> list[str] | None:
    if not files.head(catalog.url, 8).startswith(b"MATLAB 5"):
        return None
    from scipy.io import loadmat

    def text(entry: Any) -> str:
        entry = np.asarray(entry)
        return entry.astype(np.uint8).tobytes().decode("latin-1") if entry.dtype.kind in "iuf" else "".join(entry.flat)

    keys = ("cood", "names", "labels")
    with files.open_binary(catalog.url) as file:
        loaded = loadmat(file, variable_names=keys)
    lists = [loaded[key].ravel() if loaded[key].dtype == object else loaded[key] for key in keys if key in loaded]
    return next(([text(entry) for entry in names] for names in lists if len(names) == count), None)
