import pickle
import re

import numpy as np
import psutil
import pytest
import rasterio
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from cubefactor.errors import InputError
from cubefactor.io.cubes import open_cube
from cubefactor.io.envi_header import Header
from tests.io.samples import CODES, ORDERS, counts, listed, truncate, write_envi


@pytest.mark.parametrize("interleave", ORDERS)
@pytest.mark.parametrize("dtype", [*CODES, ">i2", ">f4", ">f8"])
def test_every_layout_and_type(tmp_path, interleave, dtype):
    cube = counts(dtype=dtype)
    path = write_envi(tmp_path / "a.img", cube, interleave, offset=3)
    for name in (path, path.with_suffix(".hdr")):
        opened = open_cube(name, block_bytes=2000)
        assert (opened.dims, opened.dtype) == (("y", "x", "band"), np.float32)
        assert opened.data.numblocks[0] > 1
        assert_array_equal(opened, cube)


@given(st.data())
def test_any_window_of_any_shape(tmp_path_factory, data):
    shape = data.draw(st.tuples(st.integers(1, 20), st.sampled_from([1, 7, 8, 19, 515, 530]), st.integers(1, 20)))
    row, column = (data.draw(st.integers(0, size - 1)) for size in shape[:2])
    height, width = data.draw(st.integers(1, shape[0] - row)), data.draw(st.integers(1, shape[1] - column))
    cube = counts(shape, data.draw(st.sampled_from(["i2", "f4", "f8"])))
    block_bytes = data.draw(st.sampled_from([500, 10**4, 10**6]))
    for interleave in ORDERS:
        path = write_envi(tmp_path_factory.mktemp("envi") / "a.img", cube, interleave)
        assert_array_equal(open_cube(path), cube)
        opened = open_cube(path, window=(row, column, height, width), block_bytes=block_bytes)
        assert_array_equal(opened, cube[row : row + height, column : column + width])


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_real_cubes_agree_with_gdal(data):
    paths = [path for path in data.glob("envi/*/*") if path.suffix != ".hdr"]
    assert len(paths) == 15
    for path in paths:
        cube = open_cube(path)
        with rasterio.open(path) as dataset:
            assert_array_equal(cube, dataset.read().transpose(1, 2, 0), path.name)
            assert cube.rio.crs == dataset.crs, path.name
            assert_allclose(cube.rio.transform(), dataset.transform, rtol=1e-12, atol=1e-12)
            tags = dataset.tags(ns="ENVI")
        if "bbl" in tags:
            assert_array_equal(cube.good, np.array(tags["bbl"].strip("{}").split(","), float) > 0)
        if "wavelength" in tags:
            assert_allclose(cube.wavelength, np.array(tags["wavelength"].strip("{}").split(","), float))


@pytest.mark.parametrize(
    ("name", "shape", "first", "gain", "epsg"),
    [
        ("ang20160910t185702_2rdn_img", (25, 30, 425), 376.44, 1, 32611),
        ("enmap_berlin", (400, 220, 177), 460, 1e-4, 32633),
        ("jasperRidge2_F224", (100, 100, 224), 369.85, 1e-4, None),
        ("resonon_pika_georectified.bip", (617, 1827, 240), 394.6, 1, 32615),
    ],
)
def test_real_header_dialects(data, name, shape, first, gain, epsg):
    path = data / "envi" / "headers_only" / f"{name}.hdr"
    header = Header.read(str(path))
    assert header.shape == shape
    assert header.bands(shape[2]).wavelength[0] == pytest.approx(first, abs=0.1)
    assert header.calibration(shape[2]).gain == gain
    assert (header.grid().crs and rasterio.CRS.from_wkt(header.grid().crs).to_epsg()) == epsg
    with pytest.raises(InputError, match=f"{re.escape(path.name)} has no data file"):
        open_cube(path)


@pytest.mark.parametrize("offset", [0, 3, 4100])
def test_large_blocks_leave_nothing_mapped(tmp_path, offset):
    cube = counts((40, 200, 100), "f4")
    blocks = open_cube(write_envi(tmp_path / "a.img", cube, "bip", offset=offset), block_bytes=2**21).persist()
    assert str(tmp_path / "a.img") not in [mapping.path for mapping in psutil.Process().memory_maps()]
    assert_array_equal(blocks, cube)


def test_a_header_as_people_type_it(tmp_path):
    cube, wavelengths = counts((2, 3, 2000)), np.linspace(0.4, 2.5, 2000)
    (tmp_path / "a.IMG").write_bytes(cube.tobytes())
    text = (
        "\ufeffENVI\n; lines = 7\nDescription = {a = b\n bands = 5}\nSAMPLES=3\n Lines  = 2\nbands = 2000\n\n"
        f"Data  Type = 2\nInterleave = BIP\nwavelength = {listed(wavelengths)}\ndata ignore value = {cube[0, 0, 0]}"
    )
    (tmp_path / "a.HDR").write_bytes(text.replace("\n", "\r\n").encode())
    for name in ("a.IMG", "a.HDR"):
        opened = open_cube(tmp_path / name)
        assert_array_equal(opened, np.where(cube == cube[0, 0, 0], np.nan, cube))
        assert_allclose(opened.wavelength, wavelengths * 1000)


def test_scale_fill_and_bands(tmp_path):
    cube = counts((4, 5, 3))
    cube[0, 0], cube[1, 1, 1] = -9999, -9999
    extra = "reflectance scale factor = 10000\ndata ignore value = -9999\nbbl = {1, 0, 1}\n"
    extra += "wavelength = {0.9, 0.5, 0.7}\nfwhm = {0.01, 0.01, 0.02}\nwavelength units = Unknown"
    opened = open_cube(write_envi(tmp_path / "a.img", cube, extra=extra))
    assert_array_equal(opened, np.where(cube == -9999, np.nan, cube.astype("f4") / 10000))
    assert opened.good.values.tolist() == [True, False, True]
    assert opened.wavelength.values.tolist() == [900, 500, 700]
    assert opened.fwhm.values.tolist() == [10, 10, 20]


def test_gains_for_each_band_do_not_disguise_a_flat_border(tmp_path):
    cube = counts((4, 5, 3))
    cube[0] = 0
    extra = "data gain values = {1, 2, 0.5}\ndata offset values = {5, 0, -1}"
    opened = open_cube(write_envi(tmp_path / "a.img", cube, extra=extra)).values
    assert np.isnan(opened[0]).all()
    assert_array_equal(opened[1:], cube[1:] * [1, 2, 0.5] + [5, 0, -1])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_infinite_and_huge_values_are_missing(tmp_path, dtype):
    cube = counts(dtype=dtype)
    cube[0, 0, :4] = np.inf, -np.inf, -1.23e34, np.nan
    opened = open_cube(write_envi(tmp_path / "a.img", cube, "bip")).values
    assert np.isnan(opened).sum() == np.isnan(opened[0, 0, :4]).sum() == 4


def test_wide_integers_are_compared_with_the_fill_before_rounding(tmp_path):
    cube = np.full((1, 1, 2), 2**31 - 1, "i4")
    cube[0, 0, 1] -= 1
    opened = open_cube(write_envi(tmp_path / "a.img", cube, extra=f"data ignore value = {2**31 - 1}"))
    assert np.isnan(opened.values[0, 0]).tolist() == [True, False]


def test_rotation_turns_oblong_pixels_about_the_reference_pixel(tmp_path):
    extra = "map info = {UTM, 3, 2, 1000, 2000, 10, 20, 32, North, WGS-84, rotation=30}"
    transform = open_cube(write_envi(tmp_path / "a.img", counts(), extra=extra)).rio.transform()
    turned = rasterio.Affine.rotation(30) @ rasterio.Affine.scale(10, -20) @ rasterio.Affine.translation(-2, -1)
    assert_allclose(transform, rasterio.Affine.translation(1000, 2000) @ turned)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data type = 6", "complex"),
        ("data type = 1", "2 times the bytes"),
        ("interleave = zigzag", "interleave"),
        ("lines = -4", "lines"),
        ("lines = 0", "empty"),
        ("lines = many", "lines"),
        ("lines = 999999999999", "limits"),
        ("wavelength = {1, 2}", "2 values in 'wavelength'"),
        ("wavelength = {1, 2", "never closes"),
        ("map info = {UTM, 1}", "map info"),
        ("reflectance scale factor = nan", "finite"),
    ],
)
def test_bad_headers_are_refused(tmp_path, line, message):
    with pytest.raises(InputError, match=message) as refusal:
        open_cube(write_envi(tmp_path / "scene.img", counts(), extra=line))
    assert "scene." in str(refusal.value)


def test_truncation_is_found_on_opening_and_on_reading(tmp_path):
    opened = open_cube(path := write_envi(tmp_path / "a.img", counts()))
    truncate(path)
    with pytest.raises(InputError, match=r"a\.img is truncated"):
        open_cube(path)
    with pytest.raises(InputError, match=r"a\.img.*truncated"):
        opened.load()


def test_each_block_is_one_small_task_that_travels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_envi(tmp_path / "a.img", cube := counts(), "bsq")
    blocks = open_cube("a.hdr", block_bytes=2000).data
    graph = pickle.loads(pickle.dumps(dict(blocks.dask)))
    monkeypatch.chdir("/")
    assert len(graph) == blocks.npartitions
    first = graph[blocks.name, 0, 0, 0]()
    assert first.flags.c_contiguous
    assert_array_equal(first, cube[: len(first)])
