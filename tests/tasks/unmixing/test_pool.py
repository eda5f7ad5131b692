import numpy as np
import pytest

from cubefactor.tasks.unmixing.pool import POOL_SIZE, Lottery, find_background, screen_pool
from cubefactor.tasks.unmixing.subspace import find_subspace
from tests.tasks.unmixing.scenes import materials, mix


@pytest.mark.parametrize("count", [100, 5000])
def test_noise_and_rank_are_found_under_uneven_noise(count):
    clean, _ = mix(materials(4), count, snr=200)
    noise = np.geomspace(0.001, 0.01, 60)
    found = find_subspace(clean + np.random.default_rng(1).normal(0, noise, clean.shape))
    assert found.rank == 4
    assert np.median(np.abs(found.noise / noise - 1)) < 2 / np.sqrt(count)


def test_copied_and_interpolated_bands_add_no_axis():
    clean, _ = mix(materials(4), 5000, snr=200)
    pixels = clean + np.random.default_rng(1).normal(0, np.geomspace(0.001, 0.01, 60), clean.shape)
    pixels[:, 58] = pixels[:, 59]
    pixels[:, 48:55] = np.linspace(pixels[:, 48], pixels[:, 54], 7).T
    assert find_subspace(pixels).rank == 4


def test_the_rough_subspace_of_many_bands_has_the_same_signal():
    pixels, _ = mix(materials(5, wavelengths=np.linspace(400, 2400, 500)))
    exact, rough = find_subspace(pixels), find_subspace(pixels, rough=True)
    assert exact.rank == rough.rank == 5
    np.testing.assert_allclose(rough.powers[:5], exact.powers[:5], rtol=1e-3)
    np.testing.assert_allclose(np.abs(rough.axes[:5] @ exact.axes[:5].T), np.eye(5), atol=1e-2)


def test_only_very_noisy_bands_lose_weight():
    pixels, _ = mix(materials(3))
    pixels[:, 7] += np.random.default_rng(1).normal(0, 0.3, len(pixels))
    weights = find_subspace(pixels).band_weights(0.05)
    assert weights[7] < 0.1
    assert (np.delete(weights, 7) == 1).all()


def test_the_lottery_favours_a_rare_material_and_draws_the_size_asked_for():
    spectra, total = materials(4), 1_000_000
    sample, _ = mix(spectra[:3], 5000)
    lottery = Lottery.of(find_background(sample), sample, total)
    assert lottery.chances(mix(spectra[:3], 5000, seed=1)[0]).mean() * total == pytest.approx(POOL_SIZE, rel=0.1)
    assert lottery.chances(mix(spectra[3:], 500)[0]).sum() > 200


def test_a_handful_of_smooth_or_clipped_spectra_adds_no_axis():
    pixels, _ = mix(materials(4), 8000)
    pixels[:5] = materials(5, seed=9)
    pixels[5:10] = np.minimum(1.5 * pixels[5:10], 0.6)
    assert screen_pool(pixels, np.ones(len(pixels)), find_background(pixels)).subspace.rank == 4


def test_corrupt_pixels_are_dropped_and_a_small_material_is_kept():
    spectra, rng = materials(4), np.random.default_rng(2)
    pixels, _ = mix(spectra[:3], 5000)
    pixels[:20] = mix(spectra[3:], 20)[0]
    pixels[20:30] = rng.uniform(0, 2, (10, 60))
    pixels[30:36] = rng.uniform(0, 2, 60)  # a handful that are all alike
    pixels[36:70, 11] = 9  # a hot detector element
    pool = screen_pool(pixels, np.ones(len(pixels)), find_background(pixels))
    np.testing.assert_array_equal(pool.pixels[:20], pixels[:20])
    assert not any((pool.pixels == pixel).all(axis=1).any() for pixel in pixels[20:70])
    assert len(pool.pixels) > 4940
