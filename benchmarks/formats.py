"""How fast each format is read, beside the best bulk read of its own library.

Every side delivers the whole cube as float32 (y, x, band) in physical units, on one thread, from a warm page cache.
The bare side is the faster of one read and a read in blocks, and does not look for fill values. cubefactor does.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import dask
import h5py
import numpy as np
import rasterio
import scipy.io
import zarr

from benchmarks.timing import header, row, timed
from cubefactor.io.cubes import open_cube
from cubefactor.io.ingest import ingest

BANDS, WIDTH, SCALE, FILL = 200, 1280, 10000, -9999
ORDERS = {"bip": (0, 1, 2), "bil": (0, 2, 1), "bsq": (2, 0, 1)}


@dataclass(frozen=True)
class Case:
    """A file, and its library's way to read some rows of it as (y, x, band)."""

    path: Path
    rows: Callable[[slice], np.ndarray]
    step: int | None  # rows in a block, or None where the library can only read it whole
    scaled: bool = True


def scene(gigabytes: float) -> np.ndarray:
    """Noisy int16 mixtures that compress about as well as real scenes, with a border of fill."""
    rng = np.random.default_rng(0)
    spectra = np.cumsum(rng.normal(0, 60, (5, BANDS)), axis=1) + 3000
    patch = rng.dirichlet(np.ones(5), (256, WIDTH)).astype(np.float32) @ spectra.astype(np.float32)
    patch = patch.astype(np.int16) + rng.integers(-20, 20, patch.shape, np.int16)
    patch[:, :16] = FILL
    return np.tile(patch, (int(np.ceil(gigabytes * 1e9 / patch.nbytes)), 1, 1))


def raw_rows(path: Path, shape: tuple[int, ...], interleave: str, offset: int, rows: slice) -> np.ndarray:
    order = ORDERS[interleave]
    mapped = np.memmap(path, np.int16, "r", offset, tuple(shape[axis] for axis in order))
    return np.asarray(mapped).transpose(np.argsort(order))[rows]


def envi(interleave: str, cube: np.ndarray, folder: Path) -> Case:
    np.ascontiguousarray(cube.transpose(ORDERS[interleave])).tofile(path := folder / "cube.img")
    path.with_suffix(".hdr").write_text(
        f"ENVI\nsamples = {WIDTH}\nlines = {len(cube)}\nbands = {BANDS}\ndata type = 2\ninterleave = {interleave}\n"
        f"reflectance scale factor = {SCALE}\ndata ignore value = {FILL}\n"
    )
    return Case(path, partial(raw_rows, path, cube.shape, interleave, 0), 16)


def npy(cube: np.ndarray, folder: Path) -> Case:
    np.save(path := folder / "cube.npy", cube)
    return Case(path, lambda rows: np.asarray(np.load(path, mmap_mode="r"))[rows], 16, scaled=False)


def mat(cube: np.ndarray, folder: Path) -> Case:
    matrix = cube.reshape(-1, BANDS).T
    scipy.io.savemat(path := folder / "cube.mat", {"Y": matrix, "nRow": WIDTH, "nCol": len(cube)})
    return Case(path, lambda _: scipy.io.loadmat(path)["Y"].T.reshape(cube.shape), None, scaled=False)


def geotiff(cube: np.ndarray, folder: Path, **layout: Any) -> Case:
    shape = {"height": len(cube), "width": WIDTH, "count": BANDS, "dtype": "int16", "nodata": FILL}
    place = {"crs": "EPSG:32632", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 5e6)}
    with rasterio.open(path := folder / "cube.tif", "w", driver="GTiff", **shape, **place, **layout) as dataset:
        dataset.scales = [1 / SCALE] * BANDS
        for top in range(0, len(cube), 256):
            dataset.write(cube[top : top + 256].transpose(2, 0, 1), window=((top, top + 256), (0, WIDTH)))

    def rows(span: slice) -> np.ndarray:
        with rasterio.Env(GTIFF_DIRECT_IO=True), rasterio.open(path) as dataset:
            values = np.empty((span.stop - span.start, WIDTH, BANDS), np.int16).transpose(2, 0, 1)
            out = values if layout["interleave"] == "pixel" else None
            return dataset.read(out=out, window=((span.start, span.stop), (0, WIDTH))).transpose(1, 2, 0)

    return Case(path, rows, layout.get("blockysize", 16))


def hdf5(cube: np.ndarray, folder: Path, **layout: Any) -> Case:
    with h5py.File(path := folder / "cube.h5", "w") as file:
        dataset = file.create_dataset("reflectance", data=cube, **layout)
        dataset.attrs.update(scale_factor=1 / SCALE, _FillValue=FILL, interleave="bip")

    def rows(span: slice) -> np.ndarray:
        with h5py.File(path) as file:
            return file["reflectance"][span]

    return Case(path, rows, layout.get("chunks", [16])[0])


def zarr_store(cube: np.ndarray, folder: Path, *, by_band: bool) -> Case:
    order = ORDERS["bsq" if by_band else "bip"]
    array = zarr.create_array(
        path := folder / "cube.zarr",
        data=cube.transpose(order),
        chunks=(1, len(cube), WIDTH) if by_band else (64, 256, BANDS),
        dimension_names=[("y", "x", "band")[axis] for axis in order],
        attributes={"scale_factor": 1 / SCALE, "_FillValue": FILL},
    )
    return Case(path, lambda _: array[...].transpose(1, 2, 0), None) if by_band else Case(path, array.__getitem__, 64)


CASES: dict[str, Callable[[np.ndarray, Path], Case]] = {
    "ENVI BIP": partial(envi, "bip"),
    "ENVI BIL": partial(envi, "bil"),
    "ENVI BSQ": partial(envi, "bsq"),
    ".npy": npy,
    ".mat v5": mat,
    "GeoTIFF, strips by pixel": partial(geotiff, interleave="pixel"),
    "GeoTIFF, strips by band": partial(geotiff, interleave="band"),
    "GeoTIFF, Zstandard tiles": partial(
        geotiff, interleave="pixel", tiled=True, blockxsize=256, blockysize=256, compress="zstd", zstd_level=1
    ),
    "HDF5, contiguous": hdf5,
    "NetCDF-4 or HDF5, gzip": partial(hdf5, chunks=(64, 64, 50), compression="gzip", compression_opts=1, shuffle=True),
    "Zarr": partial(zarr_store, by_band=False),
    "Zarr, one band a chunk": partial(zarr_store, by_band=True),
}


def bare_read(case: Case, height: int, step: int) -> None:
    for top in range(0, height, step):
        values = case.rows(slice(top, min(top + step, height))).astype(np.float32, order="C")
        if case.scaled:
            values /= SCALE


def our_read(path: Path) -> None:
    blocks = open_cube(path).data
    blocks.map_blocks(lambda block: block[:1, :1, :1].copy(), chunks=(1, 1, 1), meta=blocks._meta).compute()


def measure(name: str, cube: np.ndarray, folder: Path) -> None:
    case = CASES[name](cube, folder)
    steps = {case.step or len(cube), len(cube)}
    bare = min(timed(partial(bare_read, case, len(cube), step), 2)[0] for step in steps)
    ours = timed(partial(our_read, case.path), 3)[0]
    row(name, bare, ours, ours / bare)
    if name.endswith("one band a chunk"):
        ours = timed(partial(ingest, open_cube(case.path), folder / "copy.zarr", overwrite=True), 2)[0]
        row("The same, rewritten by `ingest`", bare, ours, ours / bare)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=float, default=1, help="gigabytes of stored values (default: 1)")
    parser.add_argument("--only", default="", help="only the formats whose name holds this")
    options = parser.parse_args()
    cube = scene(options.size)
    print(f"{' x '.join(map(str, cube.shape))} int16, {cube.nbytes / 1e9:.2f} GB")
    header("Format", "Bare read, s", "cubefactor, s", "Times that")
    with dask.config.set(scheduler="synchronous"), zarr.config.set({"threading.max_workers": 1}):
        for name in (name for name in CASES if options.only.lower() in name.lower()):
            with tempfile.TemporaryDirectory() as folder:
                measure(name, cube, Path(folder))


if __name__ == "__main__":
    main()
