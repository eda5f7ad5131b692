import numpy as np

from cubefactor.tasks.unmixing.matching import best_matches, spectral_angles
from cubefactor.tasks.unmixing.resampling import Sensor, resample


def absorption(wavelengths, fwhm=0.0):
    """A Gaussian line 20 nm wide, in closed form as bands of `fwhm` see it."""
    width = np.hypot(20, fwhm)
    return 1 - 0.5 * 20 / width * np.exp(-4 * np.log(2) * ((wavelengths - 700) / width) ** 2)


def test_equals_the_convolution_in_closed_form():
    fine, coarse = np.arange(400.0, 1000), np.arange(450.0, 950, 13)
    found = resample(absorption(fine)[None], Sensor(fine), Sensor(coarse, np.full(len(coarse), 30.0)))
    np.testing.assert_allclose(found[0], absorption(coarse, 30), atol=1e-3)


def test_does_not_blur_again_what_the_source_has_blurred():
    source, target = np.arange(400.0, 1000, 2), np.arange(451.0, 950, 10)
    sensors = Sensor(source, np.full(len(source), 25.0)), Sensor(target, np.full(len(target), 30.0))
    np.testing.assert_allclose(resample(absorption(source, 25)[None], *sensors)[0], absorption(target, 30), atol=2e-3)


def test_wavelengths_may_come_in_any_order():
    source, target = np.r_[400:700:5.0, 652:1000:5.0], Sensor(np.array([900.0, 660, 500]), np.full(3, 10.0))
    np.testing.assert_allclose(resample(source[None], Sensor(source), target)[0], target.wavelength, atol=0.01)


def test_gaps_holes_and_ends_are_not_invented():
    source = np.r_[400:601:10.0, 800:1001:10.0]
    spectrum = np.where((source > 870) & (source < 930), np.nan, 2.0)
    target = Sensor(np.array([380.0, 400, 600, 700, 850, 900, 1000, 1020]), np.full(8, 12.0))
    np.testing.assert_allclose(
        resample(spectrum[None], Sensor(source), target)[0], [np.nan, 2, 2, np.nan] + [2, np.nan] * 2
    )


def test_angles_use_the_bands_that_both_spectra_have():
    library = np.array([[0, 1, np.nan], [0, 0, 0], [7, 7, np.nan], [3, 0, 0]])
    spectrum = np.array([[1.0, 1, 5]])
    np.testing.assert_allclose(
        spectral_angles(spectrum, library)[0], [np.pi / 4, np.nan, 0, np.arccos(27**-0.5)], atol=1e-7
    )
    assert best_matches(spectrum, library, 3)[0].tolist() == [[2, 0, 3]]
