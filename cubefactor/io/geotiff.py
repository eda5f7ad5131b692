"""GeoTIFF, and whatever else GDAL opens."""

import io
import math
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import rasterio
from rasterio.enums import ColorInterp, Interleaving, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.windows import Window

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.arrays import check_bands, check_shape
from cubefactor.io.blocks import Scheduler
from cubefactor.io.catalog import Catalog, Variable
from cubefactor.io.containers import declared_bands, declared_calibration
from cubefactor.io.description import Bands, Calibration, Description, Grid
from cubefactor.io.envi import header_beside
from cubefactor.io.envi_header import Header, wavelengths_in
from cubefactor.io.stored import Box, Shape, extent

_TILE = 256
_TILE_ROW_BYTES = 32 * 2**20
_WARNING_FILTERS = threading.Lock()  # they are global, and two threads that change them can leave them changed


def _open_quietly(*args: Any, **options: Any) -> Any:
    with _WARNING_FILTERS, warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        return rasterio.open(*args, **options)


class _RemoteFile(io.RawIOBase):
    """A file beside `url`, for GDAL. rasterio confuses two open fsspec files that compare equal, and crashes."""

    def __init__(self, name: str, mode: str = "rb", *, url: str) -> None:
        self._resources = ExitStack()
        self._file = self._resources.enter_context(files.open_binary(files.sibling(url, name)))

    def read(self, size: int = -1) -> bytes:
        try:
            return self._file.read(size)
        except Exception:  # it cannot pass through GDAL, which reports the short read
            return b""

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def close(self) -> None:
        self._resources.close()


@contextmanager
def _opened(url: str, *, georeferenced: bool = False, **settings: Any) -> Iterator[Any]:
    """Closing the dataset also empties GDAL's block cache of it."""
    path, opener = (files.name_of(url), partial(_RemoteFile, url=url)) if files.is_remote(url) else (url, None)
    open_raster = rasterio.open if georeferenced else _open_quietly
    with files.reading(url), rasterio.Env(**settings), open_raster(path, opener=opener) as dataset:
        yield dataset


@dataclass(frozen=True)
class GdalArray:
    url: str
    shape: Shape
    dtype: np.dtype
    grain: Shape
    georeferenced: bool

    def read(self, box: Box) -> np.ndarray:
        bands = list(range(box[2].start + 1, box[2].stop + 1))
        rows, columns, count = extent(box)
        if self.grain[2] > 1:
            values = np.empty((rows, columns, count), self.dtype).transpose(2, 0, 1)
        else:
            values = np.empty((count, rows, columns), self.dtype)
        # Direct reading takes an uncompressed file past the block cache, which would split it into bands and back.
        settings = {"GDAL_DISABLE_READDIR_ON_OPEN": True, "GTIFF_DIRECT_IO": not files.is_remote(self.url)}
        # In one big read, GDAL would take what is missing of a raw file for zeros.
        with _opened(self.url, georeferenced=self.georeferenced, GDAL_ONE_BIG_READ=False, **settings) as dataset:
            dataset.read(bands, out=values, window=Window.from_slices(*box[:2]))
        return values.transpose(1, 2, 0)


class GdalMask(GdalArray):
    def read(self, box: Box) -> np.ndarray:
        with _opened(self.url, georeferenced=self.georeferenced) as dataset:
            return dataset.read_masks(1, window=Window.from_slices(*box[:2]))[..., None]


def read_raster(url: str) -> Description:
    with _opened(url) as dataset:
        shape = dataset.height, dataset.width, dataset.count
        if not dataset.count:
            parts = ", ".join(dataset.subdatasets) or "nothing"
            raise InputError(f"{files.shown(url)} has no bands of its own. GDAL finds in it: {parts}.")
        if dataset.driver == "GTiff" and dataset.count == 1 and len(pages := dataset.subdatasets) > 1:
            raise InputError(
                f"{files.shown(url)} is a stack of {len(pages)} pages, which could be bands or rows. Save it as one "
                "raster with several bands, or as .npy."
            )
        check_shape(shape, url)
        check_bands(dataset.count, url)
        _check_complete(dataset, url)
        transform = None if dataset.transform.is_identity else dataset.transform.to_gdal()
        grain = *dataset.block_shapes[0], dataset.count if dataset.interleaving == Interleaving.pixel else 1
        stored = GdalArray(url, shape, np.result_type(*set(dataset.dtypes)), grain, bool(transform))
        used = (url,) if files.is_remote(url) else tuple(name for name in dataset.files if Path(name).exists())
        masks = []
        if MaskFlags.per_dataset in dataset.mask_flag_enums[0]:
            mask = GdalMask(url, (*shape[:2], 1), np.dtype(np.uint8), (*grain[:2], 1), bool(transform))
            masks.append(Description("mask", (), mask))
        metadata = dataset.tags()
        if any(dataset.descriptions):
            metadata["band names"] = ", ".join(name or "" for name in dataset.descriptions)
        if dataset.units[0]:
            metadata["units"] = dataset.units[0]
        nodata = [value for value in dataset.nodatavals if value is not None]
        source = Description(
            "GeoTIFF" if dataset.driver == "GTiff" else dataset.driver,
            used or (url,),
            stored,
            calibration=Calibration.of(dataset.scales, dataset.offsets, nodata),
            bands=_tagged_bands(dataset),
            grid=Grid(dataset.crs.to_wkt() if dataset.crs else None, transform),
            masks=tuple(masks),
            metadata=metadata,
        )
    # rioxarray turns the fields of an ENVI header into tags of the whole raster.
    known = ("wavelength", "wavelengths", "wavelength_units", "fwhm", "bbl", "reflectance_scale_factor")
    tags = {key: metadata[key] for key in known if key in metadata}
    with files.reading(url):
        tagged = Variable("", stored, attrs=tags)
        source = _completed(
            source, declared_bands(Catalog(url, "", {}), tagged, shape[2]), declared_calibration(tagged)
        )
    header = header_beside(url)
    is_sidecar = header and header.shape == shape and header.dtype.name == stored.dtype.name
    return _with_sidecar(source, header) if header and is_sidecar else source


def _check_complete(dataset: Any, url: str) -> None:
    """GDAL reads zeros past the end of some files, and finds a TIFF's end missing only when it gets there."""
    needed = 0
    if dataset.driver == "GTiff":
        rows, columns = dataset.block_shapes[0]
        last = f"{(dataset.width - 1) // columns}_{(dataset.height - 1) // rows}"
        items = (dataset.get_tag_item(f"BLOCK_{item}_{last}", "TIFF", dataset.count) for item in ("OFFSET", "SIZE"))
        needed = sum(int(item or 0) for item in items)
    elif dataset.driver in ("EHdr", "ENVI", "GenBin", "PAux", "ISCE", "ROI_PAC"):
        needed = dataset.height * dataset.width * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
    elif dataset.driver == "VRT" and not files.is_remote(url):
        for name in dataset.files[1:]:
            with suppress(RasterioIOError), _open_quietly(name) as part:  # it may be raw bytes that the VRT describes
                if part.driver == "ENVI":
                    _check_complete(part, name)
    if (size := files.size_of(url)) < needed:
        raise InputError(f"{files.shown(url)} is truncated: it has {size:,} bytes, and needs {needed:,}.")


def _tagged_bands(dataset: Any) -> Bands:
    tags = [{key.lower(): value for key, value in dataset.tags(band).items()} for band in dataset.indexes]
    imagery = [dataset.tags(band, ns="IMAGERY") for band in dataset.indexes]

    def column(rows: Sequence[Mapping[str, str]], key: str) -> list[float] | None:
        return [float(row[key].split()[0]) for row in rows] if all(row.get(key) for row in rows) else None

    alpha = np.array([kind == ColorInterp.alpha for kind in dataset.colorinterp])
    good = np.array([float(row.get("bbl", 1)) != 0 for row in tags])
    if MaskFlags.alpha in dataset.mask_flag_enums[0]:
        good &= ~alpha
    if wavelength := column(tags, "wavelength") or wavelengths_in(dataset.descriptions):
        units = tags[0].get("wavelength_units", dataset.tags().get("wavelength_units", ""))
        return Bands.of(wavelength, column(tags, "fwhm"), good, units=units)
    return Bands.of(column(imagery, "CENTRAL_WAVELENGTH_UM"), column(imagery, "FWHM_UM"), good, units="um")


def _completed(source: Description, listed: Bands, declared: Calibration) -> Description:
    """The raster's own scale comes first."""
    own, bands = source.calibration, source.bands if listed.wavelength is None else listed
    good = np.all([flags for flags in (source.bands.good, listed.good) if flags is not None], axis=0)
    calibration = replace(own if own.scales else declared, nodata=tuple(sorted({*own.nodata, *declared.nodata})))
    return replace(source, calibration=calibration, bands=replace(bands, good=good))


def _with_sidecar(source: Description, header: Header) -> Description:
    count = source.stored.shape[2]
    return replace(
        _completed(source, header.bands(count), header.calibration(count)),
        files=(*source.files, header.url),
        grid=source.grid if source.grid.transform else header.grid(),
        metadata={**source.metadata, **header.metadata},
    )


def write_tiles(
    planes: da.Array,
    url: str,
    *,
    grid: Grid,
    names: Sequence[str],
    tags: Sequence[Mapping[str, Any]],
    scheduler: Scheduler,
) -> None:
    """Write (band, y, x) as float32, one row of tiles at a time. `tags` is empty or has an entry for each band."""
    count, height, width = planes.shape
    # Lower tiles keep a row of them small when the raster is wide or deep. TIFF asks for multiples of 16.
    tile_width = min(_TILE, 16 * math.ceil(width / 16))
    tile_height = 16 * max(1, min(_TILE // 16, math.ceil(height / 16), _TILE_ROW_BYTES // (64 * count * width)))
    layout = {"tiled": True, "blockxsize": tile_width, "blockysize": tile_height, "interleave": "band"}
    shape = {"count": count, "height": height, "width": width, "dtype": "float32", "nodata": np.nan}
    place = {"crs": grid.crs, "transform": grid.transform and rasterio.Affine.from_gdal(*grid.transform)}
    failures: list[OSError] = []
    options = {"driver": "GTiff", "photometric": "minisblack", "opener": partial(_WatchedFile, failures=failures)}
    with files.writing(url) as draft:
        with _open_quietly(str(draft), "w", **options, **layout, **shape, **place) as dataset:
            dataset.descriptions = tuple(names)
            for band, items in enumerate(tags, 1):
                dataset.update_tags(band, **items)
            for top, rows in _tile_rows(planes, tile_height, scheduler):
                if failures:
                    break
                dataset.write(rows, window=Window(0, top, width, rows.shape[1]))
        if failures:
            raise failures[0]


class _WatchedFile(io.FileIO):
    """Notes the writes that fail. rasterio lets a failure pass when it comes as the file is closed."""

    def __init__(self, path: str, mode: str = "rb", *, failures: list[OSError]) -> None:
        super().__init__(path, mode)
        self.failures = failures

    def write(self, content: Any) -> int:
        rest = memoryview(content)
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failures.append(error)
        return len(content)


def _tile_rows(planes: da.Array, tile_height: int, scheduler: Scheduler) -> Iterator[tuple[int, np.ndarray]]:
    """Whole rows of tiles with the row that each starts at, computing every block of `planes` once."""
    count, height, width = planes.shape
    top, pending = 0, np.empty((count, 0, width), np.float32)
    for end in np.cumsum(planes.chunks[1]).tolist():
        if end - top >= tile_height or end == height:
            fresh = planes[:, top + pending.shape[1] : end].compute(scheduler=scheduler)
            rows = np.concatenate([pending, fresh], axis=1, dtype=np.float32)
            del fresh
            ready = end - top if end == height else (end - top) // tile_height * tile_height
            yield top, rows[:, :ready]
            top, pending = top + ready, rows[:, ready:].copy()


def decode(content: bytes) -> np.ndarray:
    """A small raster in memory, as (y, x, band)."""
    with rasterio.MemoryFile(content) as memory, _open_quietly(memory.name) as dataset:
        return dataset.read().transpose(1, 2, 0)
