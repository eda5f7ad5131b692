import csv
import resource
import warnings

import dask.array as da
import numpy as np
import pytest
import rasterio
import xarray as xr
import zarr
from distributed import Client
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine

from cubefactor.errors import CubefactorError, InputError
from cubefactor.io import geotiff, stores
from cubefactor.io.cubes import open_cube
from cubefactor.io.grid import georeference, place_maps
from tests.io.samples import NORTH_UP, ROTATED, UTM, counts, write_raster

SOUTH_UP = Affine(30, 0, 500000, 0, 30, 5300000)


def maps_of(cube):
    return place_maps(xr.Dataset({"maps": (("component", "y", "x"), cube.data[..., :2].transpose(2, 0, 1))}), cube)


@pytest.mark.filterwarnings("ignore:Transform that is non-rectilinear")
@pytest.mark.parametrize("transform", [NORTH_UP, ROTATED, SOUTH_UP])
@pytest.mark.parametrize(
    ("cut", "shift"),
    [
        (lambda path: open_cube(path), Affine.identity()),
        (lambda path: open_cube(path, window=(2, 3, 1, 5)), Affine.translation(3, 2)),
        (lambda path: open_cube(path, window=(1, 1, 9, 9))[1:, 2:], Affine.translation(3, 2)),
        (lambda path: open_cube(path).rio.isel_window(rasterio.windows.Window(3, 2, 4, 4)), Affine.translation(3, 2)),
        (lambda path: open_cube(path)[::2, ::2], Affine.translation(-0.5, -0.5) @ Affine.scale(2)),
    ],
)
def test_maps_land_where_the_cube_lay(tmp_path, transform, cut, shift):
    cube = cut(write_raster(tmp_path / "cube.tif", counts(), transform))
    stores.write_zarr(maps_of(cube), tmp_path / "result.zarr")
    with warnings.catch_warnings(action="error"):
        plain = xr.open_zarr(tmp_path / "result.zarr").maps
    assert plain.rio.crs == UTM
    assert_allclose(plain.rio.transform(), transform @ shift, rtol=1e-12)
    maps = stores.open_result(tmp_path).maps
    for write, name in ((stores.write_geotiff, "maps.tif"), (stores.write_envi_maps, "other.img")):
        write(maps, tmp_path / name, ["soil", "leaf"])
        with rasterio.open(tmp_path / name) as dataset:
            assert (dataset.crs, dataset.descriptions) == (UTM, ("soil", "leaf"))
            assert_allclose(dataset.transform, transform @ shift, rtol=1e-12, atol=1e-9)
            assert_array_equal(dataset.read(), cube[..., :2].values.transpose(2, 0, 1))
            assert np.isnan(dataset.nodata)


def test_maps_with_no_place_are_written_quietly(tmp_path):
    maps = maps_of(xr.DataArray(counts(dtype="f4"), dims=("y", "x", "band"))).maps
    with warnings.catch_warnings(action="error"):
        stores.write_geotiff(maps, tmp_path / "a.tif", ["a", "b"])
        assert open_cube(tmp_path / "a.tif").load().rio.crs is None


@pytest.mark.parametrize("rows", [7, 300])
def test_a_geotiff_is_tiled_and_computes_each_block_once(tmp_path, rows):
    values, computed = counts((2, 700, 300), "f4"), []
    blocks = da.from_array(values, (2, rows, 200)).map_blocks(lambda block: computed.append(1) or block, meta=values)
    maps = georeference(xr.DataArray(blocks, dims=("component", "y", "x")), UTM, NORTH_UP)
    stores.write_geotiff(maps, tmp_path / "a.tif", ["a", "b"])
    assert len(computed) == blocks.npartitions
    with rasterio.open(tmp_path / "a.tif") as dataset:
        assert dataset.block_shapes[0] == (256, 256)
        assert_array_equal(dataset.read(), values)


def test_maps_past_4_gib_become_a_bigtiff(tmp_path, monkeypatch):
    class Sparse(geotiff._WatchedFile):
        """Leaves holes for the tiles between the first and the last, which spares the disk."""

        def write(self, content):
            if not 2**21 < self.tell() < 2**32:
                return super().write(content)
            self.seek(len(content), 1)
            return len(content)

    last = counts((1, 256, 32768), "f4")
    monkeypatch.setattr(geotiff, "_WatchedFile", Sparse)
    monkeypatch.setattr(geotiff, "_tile_rows", lambda *_: ((top, last) for top in range(0, 33280, 256)))
    maps = xr.DataArray(da.empty((1, 33280, 32768), dtype="f4"), dims=("component", "y", "x"))
    stores.write_geotiff(georeference(maps, UTM, NORTH_UP), tmp_path / "a.tif", ["a"])
    with (tmp_path / "a.tif").open("rb") as file, rasterio.open(tmp_path / "a.tif") as dataset:
        assert file.read(4) == b"II+\0"
        assert_array_equal(dataset.read(window=((33024, 33280), (0, 32768))), last)


@pytest.mark.parametrize("write", [stores.write_geotiff, stores.write_envi_maps])
@pytest.mark.parametrize("missing", [1, 300, 5000, 500000])
def test_a_full_disk_raises_and_leaves_nothing(tmp_path, write, missing):
    maps = xr.DataArray(counts((2, 300, 300), "f4"), dims=("component", "y", "x"))
    write(maps, tmp_path / "whole" / "a.out", ["a", "b"])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / "whole" / "a.out").stat().st_size - missing, limits[1]))
    try:
        with pytest.raises(CubefactorError, match=r"Cannot write .*a\.out"):
            write(maps, tmp_path / "cut" / "a.out", ["a", "b"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list((tmp_path / "cut").iterdir())


def test_workers_read_and_write_uneven_chunks(tmp_path, cluster):
    cube = open_cube(write_raster(tmp_path / "a.tif", counts()))
    with Client(cluster):
        stores.write_zarr(maps_of(cube.chunk(y=(1, 5, 2, 5))), tmp_path / "result.zarr")
    assert_array_equal(stores.open_result(tmp_path).maps, counts()[..., :2].transpose(2, 0, 1))


@pytest.mark.parametrize("name", ["a.hdr", "a.img", "a.bil", "a.bsq", "a.bip", "a.tif", "a.zarr"])
def test_a_written_cube_opens_equal(tmp_path, bucket, name):
    bands = {"wavelength": np.linspace(400.123, 2400, 9), "fwhm": np.full(9, 7.5), "good": np.arange(9) != 4}
    values = counts(dtype="f4")
    values[0, 0] = np.nan
    coordinates = {key: ("band", listed) for key, listed in bands.items()}
    cube = georeference(xr.DataArray(da.from_array(values, (5, 6, 9)), coordinates, ("y", "x", "band")), 32632, ROTATED)
    for url in (tmp_path / name, f"{bucket}/{name}"):
        stores.write_cube(cube, url)
        opened = open_cube(url).compute(scheduler="synchronous")
        xr.testing.assert_allclose(opened, cube, rtol=1e-12)
        assert opened.rio.crs == UTM
        assert_allclose(opened.rio.transform(), ROTATED)


def test_only_a_result_of_a_known_version_opens(tmp_path):
    with pytest.raises(InputError, match="not a result"):
        stores.open_result(tmp_path)
    stores.write_zarr(xr.Dataset({"error": ("iteration", [0.5])}), tmp_path / "result.zarr")
    zarr.open_group(tmp_path / "result.zarr").attrs["cubefactor_format"] = 2
    with pytest.raises(InputError, match="version 2"):
        stores.open_result(tmp_path)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", "@cmd", "-x", "+x", "\t=1", "007", "1-2", "TRUE", "Sept2"]
    stores.write_table([[*texts, "soil, dry", -1.5, np.nan, None]], tmp_path / "a.csv")
    (row,) = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert row == [*(f"'{text}" for text in texts), "soil, dry", "-1.5", "", ""]
