"""Files as they are once another tool has opened, cut and saved them again."""

import h5py
import numpy as np
import pytest
import rasterio.shutil
import rioxarray
import scipy.io
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from rasterio import Affine

from cubefactor.errors import InputError
from cubefactor.io.cubes import open_cube
from cubefactor.io.grid import grid_of
from cubefactor.io.images import open_images
from cubefactor.io.inputs import open_input
from cubefactor.io.libraries import open_library
from tests.io.samples import NORTH_UP, ROTATED, UTM, counts, listed, truncate, write_envi, write_raster

WAVELENGTHS = np.arange(400, 1300, 100)


@pytest.mark.parametrize("transform", [NORTH_UP, ROTATED])
@pytest.mark.parametrize("opener", [open_cube, rioxarray.open_rasterio])
def test_a_slice_keeps_its_place_despite_a_stale_transform(tmp_path, transform, opener):
    part = opener(write_raster(tmp_path / "a.tif", counts(), transform)).isel(y=slice(2, 9), x=slice(3, None, 2))
    part.to_netcdf(tmp_path / "part.nc", engine="h5netcdf")
    expected = transform @ Affine.translation(2.5, 2) @ Affine.scale(2, 1)
    for array in (part, open_cube(tmp_path / "part.nc")):
        assert_allclose(grid_of(array).transform, expected.to_gdal(), rtol=1e-12)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_envi_fields_survive_rioxarray(tmp_path):
    extra = f"wavelength = {listed(WAVELENGTHS)}\nbbl = {listed([0] + [1] * 8)}\nreflectance scale factor = 100"
    array = rioxarray.open_rasterio(write_envi(tmp_path / "a.img", counts(), "bip", f"{extra}\nwavelength units = nm"))
    array.rio.to_raster(tmp_path / "b.tif")
    array.to_netcdf(tmp_path / "c.nc", engine="h5netcdf")
    (array / 100).assign_attrs(array.attrs).to_netcdf(tmp_path / "divided.nc", engine="h5netcdf")
    for name in ("b.tif", "c.nc", "divided.nc"):
        cube = open_cube(tmp_path / name)
        assert_allclose(cube, counts() / 100, rtol=1e-6)
        assert_allclose(cube.wavelength, WAVELENGTHS)
        assert cube.good.values.tolist() == [False] + [True] * 8


def test_gdals_netcdf_of_one_variable_a_band(tmp_path):
    with rasterio.open(write_raster(tmp_path / "a.tif", counts(), nodata=5), "r+") as dataset:
        for band, wavelength in enumerate(WAVELENGTHS, 1):
            dataset.update_tags(band, wavelength=wavelength)
    rasterio.shutil.copy(tmp_path / "a.tif", tmp_path / "a.nc", driver="netCDF")
    cube = open_input(tmp_path / "a.nc", block_bytes=2000)
    assert_array_equal(cube[::-1], np.where(counts() == 5, np.nan, counts()))
    assert_allclose(cube.wavelength, WAVELENGTHS)
    assert (cube.rio.crs, cube[::-1].rio.transform(recalc=True)) == (UTM, NORTH_UP)
    rasterio.shutil.copy(write_raster(tmp_path / "b.tif", counts(), ROTATED), tmp_path / "b.nc", driver="netCDF")
    with pytest.raises(InputError, match="Band1"):  # nothing in it says that its rows are upside down
        open_cube(tmp_path / "b.nc")


@pytest.mark.parametrize("name", ["wavelengths", "Wavelength_nm", "wl (nm)"])
@pytest.mark.parametrize("as_attribute", [False, True])
def test_wavelengths_anywhere_in_the_file_tell_the_band_axis(tmp_path, name, as_attribute):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["data"] = counts().transpose(2, 0, 1)
        (file.attrs if as_attribute else file)[name] = WAVELENGTHS
    assert_array_equal(cube := open_cube(tmp_path / "a.h5"), counts())
    assert_allclose(cube.wavelength, WAVELENGTHS)


@pytest.mark.parametrize("shape", [(40, 30, 50), (20, 30, 10), (100, 100, 100), (224, 50, 60), (30, 200, 61)])
def test_a_plain_array_has_its_bands_last(tmp_path, shape):
    np.save(tmp_path / "a.npy", counts(shape))
    assert_array_equal(open_input(tmp_path / "a.npy"), counts(shape))


def test_a_netcdf_mask_is_laid_on_the_cube_by_its_coordinates(tmp_path):
    scene, kept = write_raster(tmp_path / "a.tif", counts()), counts()[..., :1] > 40
    mask = rioxarray.open_rasterio(write_raster(tmp_path / "mask.tif", kept.astype("u1")))[0]
    mask.T.to_netcdf(tmp_path / "turned.nc", engine="h5netcdf")
    assert_array_equal(open_cube(scene, mask=tmp_path / "turned.nc"), np.where(kept, counts(), np.nan))
    mask.sortby("y").to_netcdf(tmp_path / "flipped.nc", engine="h5netcdf")
    with pytest.raises(InputError, match="another grid"):
        open_cube(scene, mask=tmp_path / "flipped.nc")


def test_a_truncated_file_behind_another_is_not_read_as_zeros(tmp_path):
    rasterio.shutil.copy(write_raster(tmp_path / "a.img", counts(), driver="ENVI"), tmp_path / "b.vrt", driver="VRT")
    write_raster(tmp_path / "c.ers", counts(), driver="ERS")
    for opened, cut in (("b.vrt", "a.img"), ("c.ers", "c")):
        assert_array_equal(open_cube(tmp_path / opened), counts())
        truncate(tmp_path / cut)
        with pytest.raises(InputError, match=f"{cut} is truncated|{opened}"):
            open_cube(tmp_path / opened).load()


def test_what_is_no_cube_does_not_pass_for_one_or_for_a_matrix(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"Y": counts((9, 30)), "nRow": 5, "nCol": 5})
    with pytest.raises(InputError, match="5 x 5 pixels"):
        open_input(tmp_path / "a.mat")
    assert open_input(tmp_path / "a.mat", variable="Y").shape == (9, 30)
    np.savetxt(tmp_path / "a.csv", counts((9, 3)), delimiter=",")
    with pytest.raises(InputError, match="is a table"):
        open_input(tmp_path / "a.csv")


def test_images_in_numpys_default_integers_do_not_vanish(tmp_path):
    np.save(tmp_path / "a.npy", images := counts((7, 3, 4), "i8"))
    assert_array_equal(open_images(tmp_path / "a.npy"), images)


@pytest.mark.parametrize("corner", ["", "Unnamed: 0", "index", "No"])
def test_row_numbers_in_front_of_the_names_do_not_turn_a_library(tmp_path, corner):
    (tmp_path / "a.csv").write_text(f"{corner},Name,0.45,0.55,0.65\n0,soil,0.1,0.3,0.2\n1,leaf,0.6,0.4,0.5\n")
    coordinates = {"spectrum": ["soil", "leaf"], "wavelength": ("band", [450, 550, 650])}
    expected = xr.DataArray([[0.1, 0.3, 0.2], [0.6, 0.4, 0.5]], coordinates, ("spectrum", "band"))
    xr.testing.assert_equal(open_library(tmp_path / "a.csv"), expected)
