"""No native product is at hand, so these files follow each sensor's documented layout."""

import h5netcdf
import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from cubefactor.io.cubes import open_cube
from cubefactor.io.grid import place_maps
from cubefactor.io.ingest import ingest
from tests.io.samples import NORTH_UP, UTM, counts

WAVELENGTHS = [500.0, 1000.0, 1400.0, 2000.0]


def assert_placed(cube):
    assert (cube.rio.crs, cube.rio.transform()) == (UTM, NORTH_UP)


@pytest.fixture
def emit(tmp_path):
    rng, cube = np.random.default_rng(0), counts((6, 5, 4), "f4")
    cube[0, 0] = -9999
    rows, columns = rng.integers(1, 7, (600, 7)), rng.integers(1, 6, (600, 7))
    rows[510:], columns[510:] = 0, 0
    with h5netcdf.File(path := tmp_path / "EMIT_L2A_RFL.nc", "w") as file:
        file.dimensions = {"downtrack": 6, "crosstrack": 5, "bands": 4, "ortho_y": 600, "ortho_x": 7}
        file.attrs.update(geotransform=NORTH_UP.to_gdal(), spatial_ref=UTM.to_wkt())
        file.create_variable("reflectance", ("downtrack", "crosstrack", "bands"), data=cube, fillvalue=-9999)
        file.create_variable("sensor_band_parameters/wavelengths", ("bands",), data=WAVELENGTHS)
        file.create_variable("location/glt_y", ("ortho_y", "ortho_x"), data=rows)
        file.create_variable("location/glt_x", ("ortho_y", "ortho_x"), data=columns)
    return path, np.where(cube == -9999, np.nan, cube), rows, columns


def maps_of(cube):
    maps = xr.Dataset({"maps": (("component", "y", "x"), cube.data.transpose(2, 0, 1)), "error": ("iteration", [1.0])})
    return place_maps(maps, cube)


def test_emit_opens_in_sensor_geometry_and_its_maps_are_orthorectified(emit):
    path, values, rows, columns = emit
    cube = open_cube(path, block_bytes=200)
    assert_array_equal(cube, values)
    assert cube.rio.crs is None
    assert cube.good.values.tolist() == [True, True, False, True]
    expected = np.where(rows[..., None] > 0, values[rows - 1, columns - 1], np.nan).transpose(2, 0, 1)
    for placed in (maps_of(cube), maps_of(cube.compute()), maps_of(cube * 1)):
        assert_array_equal(placed.maps, expected)
        assert_placed(placed.maps)
        assert placed.error == 1
    assert maps_of(cube).maps.chunks


def test_a_window_of_emit_keeps_its_place_also_through_ingest(emit, tmp_path):
    path, values, rows, columns = emit
    inside = (rows > 2) & (rows <= 5) & (columns > 1) & (columns <= 4)
    expected = np.where(inside[..., None], values[rows - 1, columns - 1], np.nan).transpose(2, 0, 1)
    window = open_cube(path, window=(2, 1, 3, 3))
    ingest(window, tmp_path / "copy.zarr")
    for cube in (window, open_cube(path)[2:5, 1:4], open_cube(tmp_path / "copy.zarr")):
        placed = maps_of(cube).maps
        assert_array_equal(placed, expected[:, :510])
        assert_placed(placed)


def test_gdals_emit_sample(data):
    cube = open_cube(data / "sensors/emit_gdal_synthetic/fake_EMIT_L2A_with_good_wavelengths.nc")
    assert cube.good.values.tolist() == [True, False]
    assert_array_equal(maps_of(cube).maps[0], [[np.nan] * 3, [np.nan, 30, 40], [np.nan, 10, 20]])


def test_aviris_netcdf(tmp_path):
    cube = counts((4, 4, 4), "f4")
    with h5netcdf.File(tmp_path / "a.nc", "w") as file:
        file.dimensions = {"wavelength": 4, "northing": 4, "easting": 4}
        dims = ("wavelength", "northing", "easting")
        file.create_variable("reflectance/reflectance", dims, data=cube.transpose(2, 0, 1), fillvalue=-9999)
        file.create_variable("reflectance/wavelength", ("wavelength",), data=WAVELENGTHS)
        transform = " ".join(map(str, NORTH_UP.to_gdal()))
        file.create_variable("transverse_mercator", (), "i4").attrs.update(
            spatial_ref=UTM.to_wkt(), GeoTransform=transform
        )
    assert_array_equal(opened := open_cube(tmp_path / "a.nc"), cube)
    assert_array_equal(opened.wavelength, WAVELENGTHS)
    assert_placed(opened)


def test_prisma(tmp_path):
    cube = counts((6, 5, 5), "u2") * 500
    cube[0, 0], cube[..., 0] = 0, 0
    with h5py.File(tmp_path / "PRS_L2D.he5", "w") as file:
        fields = file.create_group("HDFEOS/SWATHS/PRS_L2D_HCO/Data Fields")
        fields["VNIR_Cube"], fields["SWIR_Cube"] = np.split(cube.transpose(0, 2, 1), [3], axis=1)
        fields["VNIR_PIXEL_L2_ERR_MATRIX"] = np.zeros((6, 3, 5), "u1")
        file.attrs.update(List_Cw_Vnir=[0, 970, 400], List_Cw_Swir=[2400, 950], List_Fwhm_Vnir=[0, 9, 9])
        file.attrs.update(List_Fwhm_Swir=[11, 11], L2ScaleVnirMin=0.1, L2ScaleVnirMax=0.9, L2ScaleSwirMin=0)
        file.attrs.update(L2ScaleSwirMax=0.5, Epsg_Code=32632)
        file.attrs.update(Product_ULcorner_easting=500015, Product_ULcorner_northing=5299985)
    opened = open_cube(tmp_path / "PRS_L2D.he5", block_bytes=200)
    expected = np.concatenate([0.1 + cube[..., :3] / 65535 * 0.8, cube[..., 3:] / 65535 * 0.5], axis=2)
    expected[0, 0] = np.nan
    assert_allclose(opened, expected, rtol=1e-6)
    assert_array_equal(opened.wavelength, [np.nan, 970, 400, 2400, 950])
    assert opened.good.values.tolist() == [False, True, True, True, True]
    assert_placed(opened)


def test_neon(tmp_path):
    cube = counts((4, 4, 4))
    cube[0, 0] = -9999
    with h5py.File(tmp_path / "NEON.h5", "w") as file:
        group = file.create_group("SJER/Reflectance")
        group.attrs["Band_Window_1_Nanometers"] = [1340, 1445]
        dataset = group.create_dataset("Reflectance_Data", data=cube, compression="gzip")
        dataset.attrs.update(Scale_Factor=[10000.0], Data_Ignore_Value=[-9999.0], Interleave=b"BSQ")
        group["Metadata/Spectral_Data/Wavelength"] = WAVELENGTHS
        group["Metadata/Coordinate_System/EPSG Code"] = b"32632"
        group["Metadata/Coordinate_System/Map_Info"] = (
            b"UTM, 1.000, 1.000, 500000.0, 5300000.0, 30, 30, 32, North, WGS-84, units=Meters, 0"
        )
    opened = open_cube(tmp_path / "NEON.h5")
    assert_allclose(opened, np.where(cube < 0, np.nan, cube / 10000), rtol=1e-6)
    assert opened.good.values.tolist() == [True, True, False, True]
    assert_placed(opened)


def test_pace_takes_the_wavelengths_that_belong_to_the_cube(tmp_path):
    cube = counts((6, 5, 4))
    with h5netcdf.File(tmp_path / "PACE.nc", "w") as file:
        file.dimensions = {"number_of_lines": 6, "pixels_per_line": 5, "wavelength_3d": 4, "number_of_bands": 6}
        dims = ("number_of_lines", "pixels_per_line", "wavelength_3d")
        file.create_variable("geophysical_data/Rrs", dims, data=cube).attrs.update(scale_factor=2e-6, add_offset=0.05)
        file.create_variable("geophysical_data/Rrs_unc", dims, data=cube)
        file.create_variable("sensor_band_parameters/wavelength", ("number_of_bands",), data=np.arange(300, 306))
        file.create_variable("sensor_band_parameters/wavelength_3d", ("wavelength_3d",), data=WAVELENGTHS)
    assert_allclose(opened := open_cube(tmp_path / "PACE.nc"), cube * 2e-6 + 0.05, rtol=1e-6)
    assert_array_equal(opened.wavelength, WAVELENGTHS)


def test_tanager(tmp_path):
    cube = counts((6, 5, 4), "f4")
    with h5py.File(tmp_path / "tanager.h5", "w") as file:
        dataset = file.create_dataset("HDFEOS/GRIDS/HYP/Data Fields/surface_reflectance", data=cube.transpose(2, 0, 1))
        dataset.attrs.update(wavelengths=WAVELENGTHS, fwhm=[5.0] * 4, good_wavelengths=[1, 1, 0, 1])
        file["HDFEOS/GRIDS/HYP"].attrs["epsg_code"] = 32632
        right, bottom = NORTH_UP @ (5, 6)
        layout = f"UpperLeftPointMtrs=(500000.0,5300000.0)\nLowerRightMtrs=({right},{bottom})"
        file["HDFEOS INFORMATION/StructMetadata.0"] = np.bytes_(layout)
    assert_array_equal(opened := open_cube(tmp_path / "tanager.h5"), cube)
    assert opened.good.values.tolist() == [True, True, False, True]
    assert_placed(opened)
