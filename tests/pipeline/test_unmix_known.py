"""Known endmembers, naming and scoring."""

import numpy as np
import pytest
import xarray as xr
from scipy.optimize import nnls

from cubefactor import InputError, open_cube, open_library, score, unmix
from tests.tasks.unmixing.scenes import WAVELENGTHS, materials, mix

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SPECTRA, NAMES = materials(4), ["clay", "grass", "tar", "water"]


def cube_of(pixels):
    bands = {"wavelength": ("band", WAVELENGTHS), "fwhm": ("band", np.full(60, 5.0))}
    return xr.DataArray(pixels.reshape(20, -1, 60), bands, ("y", "x", "band"))


def library_of(wavelengths, factor=1):
    coordinates = {"spectrum": NAMES, "wavelength": ("band", wavelengths)}
    return xr.DataArray(factor * materials(4, wavelengths=wavelengths), coordinates, ("spectrum", "band"))


def reference(spectra, pixel, fully_constrained):
    """SciPy on the bands that are there, with a heavy row to hold the sum at one."""
    there, weight = np.isfinite(pixel), 1e5 * fully_constrained
    return nnls(np.vstack([spectra.T[there], np.full(len(spectra), weight)]), np.append(pixel[there], weight))[0]


@pytest.mark.parametrize("fully_constrained", [False, True])
@pytest.mark.parametrize("k", [4, 15])
def test_abundances_equal_scipy_even_in_pixels_with_gaps(k, fully_constrained):
    spectra = materials(k)
    pixels, _ = mix(spectra, 400, shade=0.3)
    pixels[np.random.default_rng(0).random(pixels.shape) < 0.01] = np.nan
    result = unmix(cube_of(pixels), endmembers=spectra, fully_constrained=fully_constrained)
    amounts = (result.abundances * result.brightness).values.reshape(k, -1).T
    np.testing.assert_allclose(amounts, [reference(spectra, pixel, fully_constrained) for pixel in pixels], atol=1e-4)


def test_pixels_with_too_few_bands_or_no_light():
    pixels, _ = mix(SPECTRA, 400)
    pixels[0, 3:] = np.nan
    pixels[1] *= -0.01
    result = unmix(cube_of(pixels), endmembers=SPECTRA)
    assert np.isnan(result.abundances[:, 0, 0]).all()
    assert (result.brightness[0, 1], result.abundances[:, 0, 1].sum()) == (0, 1)


@pytest.mark.parametrize(("cube_unit", "library_unit"), [(1, 1), (1, 100), (1, 10_000), (10_000, 1)])
def test_a_library_on_other_bands_and_in_other_units(cube_unit, library_unit):
    pixels, shares = mix(SPECTRA, 400, snr=60)
    library = library_of(np.arange(350.0, 2000), library_unit)
    result = unmix(cube_of(pixels * cube_unit), endmembers=library, fully_constrained=True)
    np.testing.assert_allclose(result.abundances.values.reshape(4, -1).T, shares, atol=0.01)
    assert result["name"].values.tolist() == NAMES
    assert result.good.values.tolist() == (WAVELENGTHS < 2000).tolist()
    assert result.attrs["endmembers_scaled_by"] == pytest.approx(cube_unit / library_unit)


def test_an_earlier_result_gives_the_same_maps():
    cube = cube_of(mix(SPECTRA, 400, shade=0.2)[0])
    cube[..., 5] = np.nan
    first = unmix(cube, 4, library=library_of(WAVELENGTHS))
    again = unmix(cube, endmembers=first)
    xr.testing.assert_allclose(again.abundances, first.abundances, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"library": library_of(np.arange(3000.0, 5000))}, "span 3000 to 4999 nm and the data 400 to 2400 nm"),
        ({"endmembers": library_of(WAVELENGTHS / 1000)}, "Check the units"),
        ({"endmembers": SPECTRA[:, :50]}, "50 bands and the data has 60"),
        ({"endmembers": SPECTRA / 7, "fully_constrained": True}, "other units"),
        ({"endmembers": 0 * SPECTRA}, "not all be zero"),
        ({"endmembers": np.ones((2000, 60))}, "limit of 1,024"),
        ({"endmembers": [["a"]]}, "array of numbers"),
        ({"endmembers": xr.Dataset()}, "not a result"),
    ],
)
def test_unusable_spectra_are_refused_with_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        unmix(cube_of(mix(SPECTRA, 40)[0]), **options)


def test_only_close_matches_give_a_name():
    library = library_of(np.arange(350.0, 2500), 10_000)[:3]
    result = unmix(cube_of(mix(SPECTRA, 1600)[0]), 4, library=library)
    named = result.isel(component=score(result, SPECTRA).components)
    assert named["name"].values.tolist() == [*NAMES[:3], ""]
    assert named.match_angle[:3, 0].max() < 0.02 < 0.1 < named.match_angle[3, 0]
    assert (named.match_angle.diff("match") > 0).all()
    np.testing.assert_allclose(named.match_spectrum[:3, 0], named.endmembers[:3], atol=0.02)


def test_field_spectra_name_the_hysu_targets(data):
    folder = data / "unmixing/dlr_hysu"
    result = unmix(open_cube(folder / "Full.tif"), 12, library=folder / "DLR_HySU_SVC_ASCII.txt", starts=8)
    names = " ".join(result["name"].values)
    assert all(target in names for target in ("Red Fabric", "Blue Fabric", "Green Fabric", "Grass"))


@pytest.mark.parametrize(
    "path", ["usgs_envi/s07_AV95_envi.sli", "berlin/library_berlin.sli", "emit_csv/basic_endmember_library.csv"]
)
def test_real_libraries_name_their_own_spectra_on_other_bands(data, path):
    library = open_library(data / "libraries" / path)
    own = library[library.notnull().all("band").values][-1].sortby("wavelength")
    wavelengths = np.linspace(500, 1300, 60)
    pixels = np.interp(wavelengths, own.wavelength, own) * np.linspace(0.5, 1, 20)[:, None]
    result = unmix(cube_of(pixels).assign_coords(wavelength=("band", wavelengths)), 1, library=library, starts=1)
    assert result["name"].item() == own["spectrum"].item()


def test_score_pairs_components_before_comparing():
    result = xr.Dataset(
        {
            "endmembers": (("component", "band"), [[0, 4, np.nan], [2, 2, np.nan]]),
            "abundances": (("component", "y", "x"), [[[0.5, np.nan]], [[0.5, np.nan]]]),
        }
    )
    truth, maps = np.array([[1, 0, 9], [0, 1, 9]]), np.array([[[0.25, 1]], [[0.75, 0]]])
    scored = score(result, truth, maps)
    assert scored.components.tolist() == [1, 0]
    assert (scored.mean_angle, scored.abundance_rmse) == pytest.approx((np.pi / 8, 0.25))
    assert score(result, truth, maps, by_peak=True).abundance_rmse == pytest.approx(1 / 12)
    assert score(result, np.vstack([truth, [1, 1, 0]])).components.tolist() == [-1, 0, 1]
    with pytest.raises(InputError, match="need the shape"):
        score(result, truth, maps[:, 0])
