"""Small files for the tests, written without the code under test."""

import numpy as np
import rasterio

ORDERS = {"bip": (0, 1, 2), "bil": (0, 2, 1), "bsq": (2, 0, 1)}
CODES = {"u1": 1, "i2": 2, "i4": 3, "f4": 4, "f8": 5, "u2": 12, "u4": 13, "i8": 14, "u8": 15}
UTM = rasterio.CRS.from_epsg(32632)
NORTH_UP = rasterio.Affine(30, 0, 500000, 0, -30, 5300000)
ROTATED = NORTH_UP @ rasterio.Affine.rotation(25)


def counts(shape=(13, 11, 9), dtype="i2"):
    return np.random.default_rng(0).integers(1, 120, shape).astype(dtype)


def listed(values):
    return "{" + ", ".join(map(str, values)) + "}"


def write_envi(path, cube, interleave="bil", extra="", offset=0):
    path.write_bytes(b"\x07" * offset + cube.transpose(ORDERS[interleave]).tobytes())
    lines, samples, bands = cube.shape
    path.with_suffix(".hdr").write_text(
        f"ENVI\nsamples = {samples}\nlines = {lines}\nbands = {bands}\ndata type = {CODES[cube.dtype.str[1:]]}\n"
        f"interleave = {interleave}\nbyte order = {int(cube.dtype.str[0] == '>')}\nheader offset = {offset}\n{extra}\n"
    )
    return path


def write_raster(path, cube, transform=NORTH_UP, driver="GTiff", **options):
    height, width, count = cube.shape
    shape = {"height": height, "width": width, "count": count, "dtype": cube.dtype}
    with rasterio.open(path, "w", driver=driver, crs=UTM, transform=transform, **shape, **options) as dataset:
        dataset.write(cube.transpose(2, 0, 1))
    return path


def corrupt(path, at=0.5):
    content = bytearray(path.read_bytes())
    start = int(len(content) * at)
    content[start : start + 24] = b"\xa5" * 24
    path.write_bytes(content)


def truncate(path, keep=0.7):
    content = path.read_bytes()
    path.write_bytes(content[: int(len(content) * keep)])
