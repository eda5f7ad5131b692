import json
import os
import subprocess
import sys

import fsspec
import h5py
import numpy as np
import pytest
import scipy.io
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from rasterio import Affine

import cubefactor
from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.cubes import open_cube
from cubefactor.io.inputs import describe, fingerprint, open_input
from tests.io.samples import NORTH_UP, ROTATED, counts, listed, write_envi, write_raster


@pytest.fixture
def scene(tmp_path):
    extra = f"wavelength = {listed(range(400, 1300, 100))}\ndata ignore value = 5\n"
    return write_envi(tmp_path / "a.img", counts(), extra=extra + "map info = {UTM,1,1,5e5,53e5,30,30,32,North,WGS-84}")


def test_window_mask_drop_and_nodata_together(scene, tmp_path):
    cube, kept = counts(), counts()[..., :1] > 40
    np.save(tmp_path / "mask.npy", kept[..., 0])
    Image.fromarray(kept[..., 0]).save(tmp_path / "mask.png")
    write_raster(tmp_path / "mask.tif", np.where(kept, 3, 255).astype("u1"), nodata=255)
    expected = np.where(kept & ~np.isin(cube, [5, 6]), cube, np.nan)[2:9, 3:8]
    for name in ("mask.npy", "mask.png", "mask.tif"):
        opened = open_input(
            scene, window=(2, 3, 7, 5), mask=tmp_path / name, drop=[(450, 600)], nodata=6, block_bytes=400
        )
        assert_array_equal(opened, expected)
        assert str(tmp_path / name) in opened.encoding["files"]
    assert np.flatnonzero(~opened.good.values).tolist() == [1, 2]
    assert_allclose(describe(opened)["transform"], (NORTH_UP @ Affine.translation(3, 2)).to_gdal())


@pytest.mark.parametrize(
    "options",
    [
        {"window": (0, 0, 14, 1)},
        {"window": (-1, 0, 2, 2)},
        {"window": (0, 0, 2)},
        {"drop": [(600, 500)]},
        {"drop": [(1.3, 1.4)]},
        {"nodata": 0.5},
        {"variable": "x"},
        {"axes": "band,y,x"},
        {"size": (2, 2)},
        {"image_shape": (2, 2)},
    ],
)
def test_a_bad_option_is_named(scene, options):
    with pytest.raises(InputError, match=f"--{next(iter(options)).replace('_', '-')}"):
        open_input(scene, **options)


def test_a_mask_must_lie_on_the_cube(scene, tmp_path):
    for mask, transform in ((counts((4, 4, 1)), NORTH_UP), (counts()[..., :1], ROTATED)):
        with pytest.raises(InputError, match="--mask"):
            open_cube(scene, mask=write_raster(tmp_path / "mask.tif", mask, transform))


def test_a_matrix_stays_a_matrix_until_it_is_given_a_shape(tmp_path):
    np.save(path := tmp_path / "a.npy", matrix := counts((30, 12), "f8"))
    opened = open_input(path, block_bytes=500)
    assert opened.dims == ("sample", "feature")
    assert_array_equal(opened, matrix)
    assert_array_equal(open_input(path, axes="feature,sample"), matrix.T)
    assert open_input(path, image_shape=(3, 4)).dims == ("image", "y", "x")
    with pytest.raises(InputError, match="--window does not apply to the matrix"):
        open_input(path, window=(0, 0, 1, 1))


@pytest.mark.parametrize("content", [None, b"", b"not a raster"])
@pytest.mark.parametrize("name", ["a.tif", "a.hdr", "a.mat", "a.npy", "a.h5", "a.zarr", "a.zip", "a.tar", "a"])
def test_missing_empty_and_foreign_files_are_named(tmp_path, name, content):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=str(tmp_path / name)):
        open_input(tmp_path / name)


def test_every_format_through_a_url(tmp_path, bucket):
    cube = counts((12, 12, 9))
    write_envi(tmp_path / "a.img", cube, "bsq")
    write_raster(tmp_path / "b.tif", cube)
    np.save(tmp_path / "c.npy", cube)
    scipy.io.savemat(tmp_path / "d.mat", {"cube": cube}, do_compression=True)
    zarr.create_array(tmp_path / "e.zarr", data=cube)
    with h5py.File(tmp_path / "f.h5", "w") as file:
        file.create_dataset("cube", data=cube, compression="gzip")
    fsspec.filesystem("memory").put(f"{tmp_path}/", bucket, recursive=True)
    for name in ("a.hdr", "a.img", "b.tif", "c.npy", "d.mat", "e.zarr", "f.h5"):
        opened = open_input(f"{bucket}/{name}", block_bytes=2000).compute(scheduler="synchronous")
        assert_array_equal(opened, cube, name)


def test_quick_looks_and_stacks_of_pages_do_not_pass_for_data(scene, tmp_path):
    page = Image.new("L", (4, 4))
    page.save(tmp_path / "stack.tif", save_all=True, append_images=[page, page])
    with pytest.raises(InputError, match=r"Name one of them: a\.hdr"):
        open_input(tmp_path)
    with pytest.raises(InputError, match="3 pages"):
        open_input(tmp_path / "stack.tif")


def test_a_long_column_major_matrix_is_read_in_blocks(tmp_path):
    np.save(tmp_path / "a.npy", matrix := np.asfortranarray(counts((40000, 9))))
    opened = open_input(tmp_path / "a.npy", block_bytes=10**5)
    assert opened.data.numblocks == (3, 1)
    assert_array_equal(opened, matrix)


def test_xarray_and_rioxarray_can_save_an_opened_cube(scene, tmp_path):
    cube = open_cube(scene)
    cube.to_dataset(name="cube").to_netcdf(tmp_path / "b.nc", engine="h5netcdf")
    cube.to_dataset(name="cube").to_zarr(tmp_path / "b.zarr", zarr_format=2)
    cube.transpose("band", ...).rio.to_raster(tmp_path / "b.tif")
    for name in ("b.nc", "b.zarr", "b.tif"):
        assert_array_equal(saved := open_cube(tmp_path / name), cube)
        assert saved.rio.transform() == NORTH_UP


def test_messages_keep_no_secret_of_a_url():
    assert files.shown("https://me:word@host/a.tif?signature=abc") == "https://host/a.tif"


def test_the_fingerprint_and_the_dask_name_follow_the_files(tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=counts(), chunks=(8, 11, 9))
    (tmp_path / "set").mkdir()
    for name in "ab":
        Image.new("L", (4, 4)).save(tmp_path / "set" / f"{name}.png")
    for name, part in (("a.zarr", "c/1/0/0"), ("set", "b.png")):
        first = open_input(tmp_path / name)
        before = fingerprint(first)
        assert (fingerprint(again := open_input(tmp_path / name)), again.data.name) == (before, first.data.name)
        os.utime(tmp_path / name / part, (1, 1))
        assert fingerprint(first) != before
        assert open_input(tmp_path / name).data.name != first.data.name
    assert open_input(tmp_path / "a.zarr", nodata=3).data.name != open_input(tmp_path / "a.zarr").data.name


def test_describe_is_json(scene):
    opened = open_input(scene, drop=[(400, 400)])
    facts, _ = json.loads(json.dumps([describe(opened), opened.attrs], allow_nan=False))
    assert facts.items() >= {"kind": "cube", "shape": [13, 11, 9], "dtype": "int16", "crs": "EPSG:32632"}.items()
    assert (facts["nodata"], facts["bad_bands"], facts["wavelengths"][1]) == ([5], [0], 500)


def test_a_format_imports_only_its_own_library(tmp_path):
    np.save(tmp_path / "a.npy", counts())
    script = (
        f"import sys; from cubefactor.io.inputs import open_input; open_input({str(tmp_path / 'a.npy')!r});"
        "print(*{'h5py', 'rasterio', 'rioxarray', 'zarr', 'PIL', 'numba'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_one_scene_in_every_form_gives_the_same_endmembers(tmp_path):
    rng = np.random.default_rng(0)
    cube = (rng.dirichlet([0.3] * 3, (16, 16)) @ rng.uniform(200, 5000, (3, 10))).astype("i2")
    paths = [write_envi(tmp_path / f"{order}.img", cube, order) for order in ("bip", "bil", "bsq")]
    paths += [write_raster(tmp_path / "a.tif", cube), tmp_path / "a.npy", tmp_path / "a.mat", tmp_path / "a.zarr"]
    np.save(tmp_path / "a.npy", np.asfortranarray(cube))
    scipy.io.savemat(tmp_path / "a.mat", {"Y": cube.reshape(-1, 10, order="F").T, "nRow": 16, "nCol": 16})
    zarr.create_array(tmp_path / "a.zarr", data=cube.transpose(2, 0, 1), dimension_names=["band", "y", "x"])
    first, *others = (cubefactor.nmf(open_cube(path), 3, max_iter=5).endmembers for path in paths)
    for endmembers in others:
        assert_array_equal(endmembers, first)
