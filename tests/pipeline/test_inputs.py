"""What counts as data, in whatever form the array comes."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import cubefactor
from cubefactor import InputError
from tests.references import mixture, random_start


@pytest.fixture
def cube():
    return mixture(30 * 40, 24, 3).reshape(30, 40, 24)


@pytest.mark.parametrize("fill", [np.nan, np.inf, -np.inf, 0, -9999, -0.005, 65535, -3.4e38])
def test_a_border_of_no_data_changes_nothing(cube, fill):
    framed = np.pad(cube, ((3, 2), (0, 7), (0, 0)), constant_values=fill)
    result, plain = (cubefactor.nmf(x, 3, method="pnmf", max_iter=20) for x in (framed, cube))
    np.testing.assert_allclose(result.endmembers, plain.endmembers, rtol=1e-4)
    np.testing.assert_allclose(result.abundances[:, 3:-2, :-7], plain.abundances, atol=1e-4)
    assert result.rmse.isnull().sum() == result.samples_nodata + result.samples_border == 35 * 47 - 1200


@pytest.mark.parametrize("fill", [np.nan, 0, -0.01, -9999])
def test_bands_that_are_empty_everywhere_are_left_out(cube, fill):
    cube[..., [0, 9, 10]] = fill
    result = cubefactor.nmf(cube, 3, block_size="20kB")
    assert np.flatnonzero(result.endmembers.isnull().any("component")).tolist() == [0, 9, 10]
    assert np.flatnonzero(~result.good).tolist() == [0, 9, 10]
    assert (result.features_empty, result.samples_valid) == (3, 1200)


@pytest.mark.parametrize("fill", [np.nan, np.inf, -9999])
def test_one_stray_value_costs_a_pixel_and_no_band(cube, fill):
    cube[4, 5, 6] = fill
    result = cubefactor.nmf(cube, 3)
    assert result.endmembers.notnull().all()
    assert np.argwhere(result.rmse.isnull().values).tolist() == [[4, 5]]
    assert result.error[-1] < 0.03


@pytest.mark.parametrize(("rows", "bands", "left_out"), [(15, 2, (0, 2)), (3, 12, (120, 0))])
def test_patchy_bands_or_their_pixels_are_left_out_whichever_loses_less(cube, rows, bands, left_out):
    cube[:rows, :, :bands] = np.nan
    result = cubefactor.nmf(cube, 3)
    assert (result.samples_with_gaps, result.features_empty) == left_out


def test_known_endmembers_give_up_no_band_for_pixels_that_lack_it(cube):
    spectra, whole = cube[0, :3].copy(), cube.copy()
    cube[:20, :, 5] = np.nan
    patchy, expected = (cubefactor.unmix(x, endmembers=spectra).abundances for x in (cube, whole))
    np.testing.assert_allclose(patchy[:, 20:], expected[:, 20:], atol=1e-6)
    assert patchy.notnull().all()


def test_declared_bad_bands_are_left_out_whatever_they_hold(cube):
    good = np.arange(24) % 5 > 0
    spoiled = xr.DataArray(np.where(good, cube, 1e6), {"good": ("band", good)}, ("y", "x", "band"))
    result, plain = cubefactor.nmf(spoiled, 3), cubefactor.nmf(cube[..., good], 3)
    np.testing.assert_array_equal(result.endmembers[:, good], plain.endmembers)
    assert result.endmembers[:, ~good].isnull().all()


def test_a_scene_that_is_nearly_all_no_data_is_still_sampled_well():
    cube = np.full((400, 500, 20), np.nan, np.float32)
    cube[:3, :400] = mixture(1200, 20, 4).reshape(3, 400, 20)
    assert float(cubefactor.nmf(cube, 4).error[-1]) == pytest.approx(
        float(cubefactor.nmf(cube[:3, :400], 4).error[-1]), rel=1e-3
    )


def test_zero_rows_and_columns_of_a_matrix_are_data():
    data = mixture(50, 20, 3)
    data[4], data[:, 7] = 0, 0
    result = cubefactor.nmf(data, 3)
    np.testing.assert_array_equal(result.coefficients[:, 4], 0)
    np.testing.assert_array_equal(result.basis[:, 7], 0)


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x.astype(np.float64),
        lambda x: x.astype(">f4"),
        np.asfortranarray,
        np.ma.masked_invalid,
        lambda x: da.from_array(x, (7, 9, 5)),
        lambda x: xr.DataArray(x, dims=("y", "x", "band")).transpose("band", "x", "y"),
        lambda x: xr.DataArray(x, {"wavelength": np.arange(24.0)}, ("lat", "lon", "wavelength")).T.transpose(
            ..., "lat", "lon"
        ),
    ],
)
def test_every_form_of_an_array_gives_the_same_factors(cube, form):
    np.testing.assert_array_equal(cubefactor.nmf(form(cube), 3).abundances, cubefactor.nmf(cube, 3).abundances)


def test_masked_values_are_no_data(cube):
    masked = np.ma.array((cube * 1000).astype(np.int16))
    masked[2, 3] = np.ma.masked
    assert cubefactor.nmf(masked, 3).rmse[2, 3].isnull()


def test_an_earlier_result_serves_as_a_start(cube):
    cube[0], cube[..., 3] = np.nan, np.nan
    first = cubefactor.nmf(cube, 3)
    again = cubefactor.nmf(cube, 3, method="pnmf", init=(first.endmembers, first.abundances), max_iter=1)
    assert float(again.error[-1]) == pytest.approx(float(first.error[-1]), rel=1e-3)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (np.ones((5, 4)), {"k": 0}, "k = 0"),
        (np.ones((5, 4)), {"k": 5}, "at most 4"),
        (np.ones((5, 4)), {"k": 2.5}, "integer"),
        (np.ones((5, 4)), {"method": "mu"}, "hals"),
        (np.ones((5, 4)), {"tol": np.nan}, "tol"),
        (np.ones((5, 4)), {"init": random_start(np.ones((5, 3)), 2)}, "shapes"),
        (np.ones((5, 4)), {"init": (-np.ones((2, 4)), np.ones((2, 5)))}, "nonnegative"),
        (np.ones((5, 4)), {"memory_limit": "10MB"}, "needs at least"),
        (np.zeros((5, 4)), {}, "all zero"),
        (np.zeros((5, 4, 3)), {}, "all zero"),
        (np.full((5, 4, 3), np.nan), {}, "no valid pixel"),
        (np.where(np.eye(30), np.nan, 1 + np.arange(30)), {}, "lack"),
        (-np.arange(1.0, 21).reshape(5, 4), {}, "negative"),
        (np.ones((0, 4)), {}, "empty"),
        (np.ones(4), {}, "shape"),
        (np.ones((5, 4), complex), {}, "real numbers"),
        ("scene.tif", {}, "open_cube"),
    ],
)
def test_bad_input_names_its_cause(data, options, cause):
    with pytest.raises(InputError, match=cause):
        cubefactor.nmf(data, **{"k": 2} | options)
