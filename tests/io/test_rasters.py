import zipfile

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_allclose, assert_array_equal

from cubefactor.errors import InputError
from cubefactor.io.cubes import open_cube
from tests.io.samples import NORTH_UP, UTM, corrupt, counts, truncate, write_envi, write_raster

TILES = {"tiled": True, "blockxsize": 16, "blockysize": 16}


@pytest.mark.parametrize("interleave", ["pixel", "band"])
@pytest.mark.parametrize("layout", [{}, TILES, TILES | {"compress": "deflate"}, {"endianness": "big"}])
def test_geotiff_layouts(tmp_path, interleave, layout):
    cube = counts((40, 50, 9))
    path = write_raster(tmp_path / "a.tif", cube, interleave=interleave, nodata=7, **layout)
    expected = np.where(cube == 7, np.nan, cube)
    opened = open_cube(path, block_bytes=20000)
    assert_array_equal(opened, expected)
    assert (opened.rio.crs, opened.rio.transform()) == (UTM, NORTH_UP)
    assert_array_equal(open_cube(path, window=(3, 17, 30, 20), block_bytes=100), expected[3:33, 17:37])
    if "tiled" in layout:
        assert opened.data.chunksize == (16, 32, 9)


@pytest.mark.parametrize(
    ("name", "driver"), [("a.tif", "COG"), ("a.img", "HFA"), ("a.bil", "EHdr"), ("a.pix", "PCIDSK")]
)
def test_other_gdal_formats(tmp_path, name, driver):
    assert_array_equal(open_cube(write_raster(tmp_path / name, counts(), driver=driver)), counts())


def test_a_mask_inside_a_geotiff_is_applied(tmp_path):
    with rasterio.open(write_raster(tmp_path / "a.tif", counts()), "r+") as dataset:
        dataset.write_mask(kept := counts()[..., 0] > 50)
    assert_array_equal(open_cube(tmp_path / "a.tif"), np.where(kept[..., None], counts(), np.nan))


@pytest.mark.parametrize("name", ["Full.tif", "Full.hdr"])
def test_hysu_takes_its_scale_and_bands_from_the_sidecar(data, name):
    cube = open_cube(data / "unmixing/dlr_hysu" / name)
    with rasterio.open(data / "unmixing/dlr_hysu/Full.tif") as dataset:
        assert_array_equal(cube, dataset.read().transpose(1, 2, 0).astype("f4") / 10000)
    assert cube.wavelength.values[[0, -1]] == pytest.approx([417.4, 902.79])
    assert cube.rio.crs == UTM
    assert len(cube.encoding["files"]) == 2


def test_the_header_of_another_file_is_no_sidecar(tmp_path):
    write_envi(tmp_path / "a.img", counts((2, 2, 2)), extra="reflectance scale factor = 100")
    assert_array_equal(open_cube(write_raster(tmp_path / "a.tif", counts())), counts())


def test_enmap_tile_with_band_tags(data):
    cube = open_cube(path := data / "sensors/enmap/enmap_potsdam_tile_128_96.tif")
    with rasterio.open(path) as dataset:
        assert_allclose(cube, dataset.read(masked=True).filled(np.nan).transpose(1, 2, 0) * 1e-4, rtol=1e-6)
    table = np.loadtxt(data / "sensors/enmap/enmap_potsdam_srf.csv", delimiter=",", skiprows=1)
    assert_allclose(sorted(zip(cube.wavelength.values, cube.fwhm.values, strict=True)), table, atol=0.01)
    assert cube.wavelength[91] < cube.wavelength[90]
    assert_array_equal(~cube.good, np.isnan(cube).all(["y", "x"]))


def test_an_enmap_product_by_any_of_its_names(tmp_path):
    (folder := tmp_path / "product").mkdir()
    cube = counts((5, 6, 3))
    cube[0, 0] = -32768
    image = write_raster(folder / "ENMAP01-SPECTRAL_IMAGE.TIF", cube)
    bands = "".join(
        f"<bandID number='{band}'><wavelengthCenterOfBand>{400 + band}</wavelengthCenterOfBand><FWHMOfBand>6"
        "</FWHMOfBand><GainOfBand>0.0001</GainOfBand><OffsetOfBand>0</OffsetOfBand></bandID>"
        for band in (1, 2, 3)
    )
    (metadata := folder / "ENMAP01-METADATA.XML").write_text(
        f"<level_X><specific><backgroundValue>-32768</backgroundValue><bandCharacterisation>{bands}"
        "</bandCharacterisation></specific><product><bandStatistics><bandID number='2'><mean>-1000000</mean>"
        "</bandID></bandStatistics></product></level_X>"
    )
    with zipfile.ZipFile(tmp_path / "product.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for path in (image, metadata):
            archive.write(path, f"product/{path.name}")
    for path in (image, metadata, folder, tmp_path / "product.zip"):
        opened = open_cube(path)
        assert_allclose(opened, np.where(cube < 0, np.nan, cube * 1e-4), rtol=1e-6)
        assert opened.wavelength.values.tolist() == [401, 402, 403]
        assert opened.good.values.tolist() == [True, False, True]


def test_desis_takes_its_gains_from_the_sidecar(tmp_path):
    cube, stem = counts((5, 6, 2)), "DESIS-HSI-L2A-1"
    extra = "data gain values = {0.0001, 0.0001}\nwavelength = {402, 405}"
    write_envi(tmp_path / f"{stem}-SPECTRAL_IMAGE.img", cube, extra=extra).unlink()
    (tmp_path / f"{stem}-METADATA.xml").write_text("<hsi_doc/>")
    opened = open_cube(write_raster(tmp_path / f"{stem}-SPECTRAL_IMAGE.TIF", cube))
    assert_allclose(opened, cube * 1e-4, rtol=1e-6)
    assert opened.wavelength.values.tolist() == [402, 405]


@pytest.mark.parametrize(
    ("name", "damage", "options"),
    [
        ("scene.tif", truncate, {}),
        ("scene.tif", truncate, TILES | {"interleave": "band"}),
        ("scene.tif", corrupt, {"compress": "deflate"}),
        ("scene.bil", truncate, {"driver": "EHdr"}),
    ],
)
def test_damaged_rasters_are_named(tmp_path, name, damage, options):
    damage(path := write_raster(tmp_path / name, counts((40, 50, 9)), **options))
    with pytest.raises(InputError, match=name):
        open_cube(path).load()
