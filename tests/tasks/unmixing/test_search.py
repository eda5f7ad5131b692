import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from cubefactor.tasks.unmixing.archetypes import find_archetypes
from cubefactor.tasks.unmixing.counting import count_materials
from tests.tasks.unmixing.scenes import angles, materials, mix, search


def varied(spectra, shares, rng):
    """Every material differs a little from pixel to pixel, in many smooth ways."""
    wobble = gaussian_filter1d(rng.normal(size=(*shares.shape, spectra.shape[1])), 6, axis=2)
    return np.einsum("nk,nkb->nb", shares, spectra * (1 + 0.15 * wobble)) + rng.normal(0, 5e-4, wobble[:, 0].shape)


def test_archetypes_go_from_inside_a_triangle_to_its_corners():
    corners = np.array([[1.0, 0, 0], [1, 1, 0], [1, 0, 1]])
    points = np.vstack([np.random.default_rng(0).dirichlet(np.ones(3), 200) @ corners, corners])
    found = find_archetypes(points, np.ones(len(points)), np.arange(3))
    assert angles(found, corners).max() < angles(points[:3], corners).max() / 10
    assert found.min() > -1e-12  # still inside


@pytest.mark.parametrize(("k", "snr", "limit"), [(3, 200, 1e-3), (5, 35, 0.01), (8, 25, 0.04)])
def test_pure_pixels_under_shade(k, snr, limit):
    spectra = materials(k)
    found = search(mix(spectra, snr=snr, shade=0.3)[0]).find(k)
    assert found.is_simplex
    assert angles(found.spectra, spectra).max() < limit
    np.testing.assert_allclose(np.sort(found.spectra.sum(axis=1)), np.sort(spectra.sum(axis=1)), rtol=0.06)
    assert found.stability.min() == 1


@pytest.mark.parametrize("snr", [30, 50])
def test_materials_that_no_pixel_shows_pure(snr):
    spectra = materials(4)
    pixels, _ = mix(spectra, snr=snr, purest=0.75)
    nearest_pixels = angles(pixels, spectra)
    assert angles(search(pixels).find(4).spectra, spectra).mean() < nearest_pixels.mean() / 3


def test_a_dark_material_among_pixels_of_bare_noise():
    spectra = materials(4) * [[1], [1], [1], [0.1]]
    pixels, _ = mix(spectra, snr=40)
    pixels[::4] = np.random.default_rng(1).normal(0, 0.002, pixels[::4].shape)
    assert angles(search(pixels).find(4).spectra, spectra).max() < 0.03


@pytest.mark.parametrize(("k", "purest"), [(1, 1), (2, 1), (6, 1), (10, 1), (4, 0.75)])
def test_counts_a_simplex(k, purest):
    count = count_materials(search(mix(materials(k), purest=purest, shade=0.2)[0]))
    assert count.k == k
    assert [candidate.power > 1 for candidate in count.candidates] == [one.k <= k for one in count.candidates]
    assert k + 1 in count.runners_up


def test_counts_and_finds_under_noise_that_is_correlated_between_bands():
    spectra = materials(4, wavelengths=np.linspace(400, 2400, 200))
    pixels, _ = mix(spectra, snr=70)
    scene = search(pixels + 0.02 * gaussian_filter1d(np.random.default_rng(1).normal(size=pixels.shape), 1.5, axis=1))
    assert count_materials(scene).k == 4
    assert angles(scene.find(4).spectra, spectra).max() < 0.02


def test_a_rare_material_is_counted_and_found_where_materials_vary():
    spectra, rng = materials(4), np.random.default_rng(3)
    shares = np.hstack([rng.dirichlet(np.full(3, 0.15), 6000), np.zeros((6000, 1))])
    shares[:20] = [0, 0, 0, 1]
    scene = search(varied(spectra, shares, rng))
    assert count_materials(scene).k == 4
    found = scene.find(4)
    assert not found.is_simplex
    assert angles(found.spectra, spectra).mean() < 0.025
    assert angles(found.spectra, spectra)[3] < 0.01


def test_surplus_endmembers_are_the_unstable_ones():
    spectra, rng = materials(3), np.random.default_rng(4)
    scene = search(varied(spectra, rng.dirichlet(np.full(3, 0.15), 3000), rng))
    assert scene.find(3).stability.min() > 0.9
    assert scene.find(7).stability.min() < 0.7
