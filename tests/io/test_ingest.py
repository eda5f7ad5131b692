import warnings

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from cubefactor.errors import InputError
from cubefactor.io import zarr_arrays
from cubefactor.io.ingest import ingest
from cubefactor.io.inputs import open_input
from tests.io.samples import counts, listed, truncate, write_envi

HEADER = (
    f"wavelength = {listed(range(400, 409))}\nfwhm = {listed([5] * 9)}\nbbl = {listed([0] + [1] * 8)}\n"
    "description = {a field}\nsensor type = ours\ndata ignore value = 5\n"
    "map info = {UTM, 1, 1, 5e5, 53e5, 30, 30, 32, North, WGS-84, rotation=20}\n"
)


@pytest.fixture
def scene(tmp_path):
    return write_envi(tmp_path / "a.img", counts(), extra=HEADER + "reflectance scale factor = 100")


def assert_copied(array, url):
    ingest(array, url)
    copy = open_input(url)
    xr.testing.assert_identical(copy.assign_attrs(format=array.attrs["format"]), array)


def test_a_cube_keeps_its_values_and_metadata(scene, tmp_path, bucket):
    np.save(tmp_path / "mask.npy", counts()[..., 0] > 30)
    assert_copied(open_input(scene, block_bytes=900), tmp_path / "whole.zarr")
    assert_copied(open_input(scene, window=(1, 2, 8, 7), mask=tmp_path / "mask.npy", nodata=6), f"{bucket}/part.zarr")
    plain = xr.open_zarr(tmp_path / "whole.zarr")
    assert plain.attrs["cubefactor_format"] == 1
    assert_allclose(plain.cube, open_input(scene), rtol=1e-6)


def test_a_cube_may_be_cut_differently_from_its_mask(tmp_path):
    values = counts().transpose(2, 0, 1)
    zarr.create_array(
        tmp_path / "a.zarr", data=values, chunks=(1, *values.shape[1:]), dimension_names=["band", "y", "x"]
    )
    np.save(tmp_path / "mask.npy", values[0] > 30)
    assert_copied(open_input(tmp_path / "a.zarr", mask=tmp_path / "mask.npy", block_bytes=200), tmp_path / "b.zarr")


@pytest.mark.parametrize("values", [counts(dtype=">i4") + 2**30, counts() / 7, counts(dtype="u8") + 2**63])
def test_wide_types_lose_no_bit(tmp_path, values):
    path = write_envi(tmp_path / "a.img", values, extra=f"data gain values = {listed(range(1, 10))}")
    assert_copied(open_input(path), tmp_path / "a.zarr")
    assert_array_equal(zarr.open_array(tmp_path / "a.zarr/cube")[...], values)


@pytest.mark.parametrize(("dtype", "fill"), [("f4", 5), ("u2", -9999), ("f8", -1.23e34)])
def test_xarray_opens_the_copy_without_a_warning(tmp_path, dtype, fill):
    cube = open_input(write_envi(tmp_path / "a.img", counts(dtype=dtype), extra=f"data ignore value = {fill}"))
    with warnings.catch_warnings(action="error"):
        assert_copied(cube, tmp_path / "a.zarr")
        assert_array_equal(xr.open_zarr(tmp_path / "a.zarr").cube, cube)


def test_a_changed_array_is_written_as_it_now_is(scene, tmp_path):
    ingest(part := open_input(scene)[2:, :, 1:], tmp_path / "a.zarr")
    assert_array_equal(open_input(tmp_path / "a.zarr"), part)
    assert_array_equal(open_input(tmp_path / "a.zarr").wavelength, part.wavelength)


def test_image_sets_and_matrices(tmp_path):
    (tmp_path / "set").mkdir()
    for name, image in zip("aé", counts((2, 5, 4), "u1"), strict=True):
        Image.fromarray(image).save(tmp_path / "set" / f"{name}.png")
    np.save(tmp_path / "a.npy", counts((6, 12), "u1"))
    assert_copied(open_input(tmp_path / "set"), tmp_path / "1.zarr")
    assert_copied(open_input(tmp_path / "a.npy", image_shape=(3, 4)), tmp_path / "2.zarr")
    assert_copied(open_input(tmp_path / "a.npy"), tmp_path / "3.zarr")


def test_one_band_a_chunk_is_read_once_and_rewritten_as_spectra(tmp_path, monkeypatch):
    zarr.create_array(tmp_path / "a.zarr", data=counts(), chunks=(13, 11, 1))
    cube, read, boxes = open_input(tmp_path / "a.zarr", block_bytes=600), zarr_arrays.ZarrArray.read, []
    monkeypatch.setattr(zarr_arrays.ZarrArray, "read", lambda array, box: boxes.append(box) or read(array, box))
    ingest(cube, tmp_path / "b.zarr")
    assert len(boxes) == 9
    assert zarr.open_array(tmp_path / "b.zarr/cube").chunks[2] == 9
    assert_array_equal(open_input(tmp_path / "b.zarr"), counts())


def test_only_its_own_store_is_replaced(scene, tmp_path, bucket):
    cube = open_input(scene, block_bytes=900)
    for url in (tmp_path / "a.zarr", f"{bucket}/a.zarr"):
        ingest(cube, url)
        with pytest.raises(InputError, match="--overwrite"):
            ingest(cube, url)
        with pytest.raises(InputError, match="is the input"):
            ingest(open_input(url), url, overwrite=True)
        ingest(cube[:2], url, overwrite=True)
        assert_array_equal(open_input(url), cube[:2])
    (tmp_path / "a.zarr/notes.txt").write_text("mine")
    zarr.create_array(tmp_path / "theirs.zarr", data=counts(), zarr_format=2)
    for name in ("a.zarr", "theirs.zarr", "", "a.hdr"):
        with pytest.raises(InputError, match=r"did not write|is the input"):
            ingest(cube, tmp_path / name, overwrite=True)


def test_a_failure_leaves_the_old_store_and_nothing_else(scene, tmp_path):
    ingest(cube := open_input(scene, block_bytes=900), tmp_path / "out/a.zarr")
    values = cube.values
    truncate(scene)
    for name in ("a.zarr", "b.zarr"):
        with pytest.raises(InputError, match="truncated"):
            ingest(cube, tmp_path / "out" / name, overwrite=True)
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["a.zarr"]
    assert_array_equal(open_input(tmp_path / "out/a.zarr"), values)


def test_a_lost_chunk_is_not_read_as_zeros(scene, tmp_path):
    ingest(open_input(scene, block_bytes=900), tmp_path / "a.zarr")
    (tmp_path / "a.zarr/cube/1.0.0").unlink()
    with pytest.raises(InputError, match=r"a\.zarr is incomplete"):
        open_input(tmp_path / "a.zarr")
