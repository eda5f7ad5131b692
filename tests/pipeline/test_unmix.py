"""Blind unmixing through the whole pipeline."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client

from benchmarks.mixtures import published
from cubefactor import InputError, open_cube, score, unmix
from cubefactor.pipeline.compute.runtime import library_runtime
from cubefactor.pipeline.settings.unmix import UnmixSettings
from cubefactor.pipeline.unmix import fit
from tests.tasks.unmixing.scenes import WAVELENGTHS, angles, materials, mix

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SPECTRA = materials(4)


def scene(side=40, spectra=SPECTRA, **options):
    pixels, shares = mix(spectra, side**2, **options)
    return pixels.reshape(side, side, -1), shares.T.reshape(-1, side, side)


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize(("name", "angle", "rmse"), [("Samson", 0.025, 0.027), ("Jasper Ridge", 0.040, 0.060)])
def test_published_scenes_are_counted_and_unmixed(name, angle, rmse):
    cube, endmembers, abundances = published(name)
    result = unmix(cube, seed=3)
    assert result.attrs["k_estimated"] == len(endmembers)
    assert len(endmembers) + 1 in result["candidate_k"]
    scored = score(result, endmembers, abundances, by_peak=True)
    assert scored.mean_angle < angle
    assert scored.abundance_rmse < rmse


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize("seed", [2, 4])
def test_a_poor_start_does_not_raise_the_count(seed):
    assert unmix(published("Jasper Ridge").cube, seed=seed).attrs["k_estimated"] == 4


def test_the_result_describes_the_cube():
    cube, shares = scene(shade=0.3)
    cube[0, :3] = np.nan
    cube[..., 9] = np.nan
    cube[5, 5, 20:30] = np.nan
    result = unmix(cube, 4)
    residual = cube - (result.brightness * xr.dot(result.abundances, result.endmembers, dim="component")).values
    assert np.isnan(result.endmembers).any("component").values.tolist() == [band == 9 for band in range(60)]
    assert np.isnan(result.abundances).all("component").sum() == np.isnan(result.brightness[0, :3]).sum() == 3
    np.testing.assert_allclose(result.abundances[:, 1:].sum("component"), 1, atol=1e-6)
    np.testing.assert_allclose(result.rmse[1:], np.sqrt(np.nanmean(residual[1:] ** 2, axis=2)), rtol=1e-3)
    assert result.error[-1] == pytest.approx(np.sqrt(np.nansum(residual**2) / np.nansum(cube**2)), rel=1e-4)
    assert score(result, SPECTRA, shares).abundance_rmse < 0.02
    assert result["name"].values.tolist() == [""] * 4


def test_components_keep_their_order_across_seeds_and_units():
    cube, _ = scene()
    first = unmix(cube, 4)
    for seed, unit in (1, 1e-9), (2, 1e9):
        np.testing.assert_allclose(unmix(cube * unit, 4, seed=seed).endmembers / unit, first.endmembers, atol=0.005)


def test_a_large_scene_keeps_its_rare_material_and_not_its_corrupt_pixels():
    (cube, _), rng = scene(400, SPECTRA[:3]), np.random.default_rng(1)
    cube[100:108, 50:60] = mix(SPECTRA[3:], 80)[0].reshape(8, 10, -1)  # 0.05%
    cube[7, :5] = rng.uniform(0, 3, (5, 60))
    cube[9, :5] = rng.uniform(0, 3, 60)
    cube[11, :5, 30] = 1e6
    cube[13, :5] *= 100
    for options in {}, {"k": 4, "max_iter": 3}:
        result = unmix(cube, **options)
        assert result.sizes["component"] == 4
        assert angles(result.endmembers, SPECTRA).max() < 0.01


def test_noisy_bands_spoil_neither_endmembers_nor_maps():
    cube, shares = scene()
    cube[..., ::10] += np.random.default_rng(1).normal(0, 0.2, cube[..., ::10].shape)
    result = unmix(cube)
    assert (result.band_weight < 0.2).values.tolist() == [band % 10 == 0 for band in range(60)]
    scored = score(result, SPECTRA, shares)
    assert scored.mean_angle < 0.02
    assert scored.abundance_rmse < 0.02


@pytest.mark.parametrize("options", [{}, {"endmembers": SPECTRA}], ids=["blind", "known"])
def test_a_saturated_band_is_left_out(options):
    cube, shares = scene(shade=0.3)
    cube[..., 17] = 6.5535
    result = unmix(cube, **options)
    assert result.good.values.tolist() == [band != 17 for band in range(60)]
    scored = score(result, SPECTRA, shares)
    assert result.sizes["component"] == 4
    assert scored.mean_angle < 0.02
    assert scored.abundance_rmse < 0.02


def test_full_passes_bring_a_noisy_simplex_closer():
    cube, _ = scene(300, snr=20)
    once, refined = unmix(cube, 4), unmix(cube, 4, max_iter=3, tol=0)
    assert (once.sizes["iteration"], refined.sizes["iteration"]) == (1, 3)
    assert refined.error[-1] < once.error[-1]
    assert angles(refined.endmembers, SPECTRA).mean() < angles(once.endmembers, SPECTRA).mean()


def test_reads_a_cube_that_does_not_stay_in_memory_three_times():
    cube, _ = scene(200)
    reads = []
    lazy = da.from_array(cube, chunks=(50, -1, -1)).map_blocks(lambda part: reads.append(1) or part, meta=cube[:0])
    settings = UnmixSettings.parse({"k": 4, "block_size": cube.nbytes // 4})
    with dask.config.set(scheduler="sync"), library_runtime(None) as runtime:
        runtime.budget = runtime.budget._replace(free=25_000_000)
        (result,) = fit([lazy], settings, runtime)
    assert len(reads) == 3 * 4
    xr.testing.assert_allclose(result.compute(), unmix(cube, 4, block_size="1MB"), atol=1e-5)


def test_any_workers_give_the_same_bits(cluster):
    cube, _ = scene(130, purest=0.8)
    options = {"block_size": "1MB", "max_iter": 2, "starts": 2}
    with dask.config.set(scheduler="sync"):
        expected = unmix(cube, 4, **options)
    xr.testing.assert_identical(unmix(cube, 4, **options), expected)
    with Client(cluster):
        xr.testing.assert_identical(unmix(cube, 4, **options).compute(), expected)


def test_a_checkpoint_keeps_the_search_and_its_evidence(tmp_path):
    def run(max_iter, workspace):
        with library_runtime(None) as runtime:
            runtime.workspace, runtime.checkpoint_seconds = workspace, 0
            return fit([scene(20)[0]], UnmixSettings.parse({"max_iter": max_iter}), runtime)[0], runtime.notes

    run(1, str(tmp_path))
    resumed, notes = run(3, str(tmp_path))
    assert notes["resumed_from"] == 1
    xr.testing.assert_identical(resumed, run(3, None)[0])


def test_scenes_fitted_together_share_materials_that_each_alone_lacks():
    results = unmix([scene(30, SPECTRA[:3])[0], scene(20, SPECTRA[1:])[0]])
    assert [result.sizes["y"] for result in results] == [30, 20]
    xr.testing.assert_identical(results[0].endmembers, results[1].endmembers)
    paired = score(results[0], SPECTRA)
    assert paired.angles.max() < 0.01
    assert results[0].abundances[paired.components[3]].mean() < 0.01


def test_scenes_on_other_wavelengths_are_not_fitted_together():
    cube = xr.DataArray(scene(10)[0], {"wavelength": ("band", WAVELENGTHS)}, ("y", "x", "band"))
    with pytest.raises(InputError, match="100 nm apart"):
        unmix([cube, cube.assign_coords(wavelength=cube.wavelength + 100)], 3)


@pytest.mark.parametrize(
    ("cube", "k"),
    [
        (scene(2)[0], 4),
        (scene(2)[0][:1, :1], None),
        (scene(10)[0][..., :1], None),
        (scene(10)[0][..., ::20], 3),
        (scene(10)[0], 30),
        (np.tile(SPECTRA[0], (9, 9, 1)), 3),
        (np.random.default_rng(0).random((20, 20, 30)), None),
        (scene(20)[0].reshape(400, 60), 4),
    ],
)
def test_degenerate_scenes_give_a_usable_result(cube, k):
    result = unmix(cube, k, starts=2)
    spectra, shares = (result[name] for name in list(result.data_vars)[:2])
    assert spectra.min(skipna=False) >= 0
    np.testing.assert_allclose(shares.sum("component", skipna=False), 1, atol=1e-5)
    assert result.error[-1] < (0.6 if cube.shape[-1] == 30 else 0.05)


@pytest.mark.parametrize(
    "path",
    [
        "envi/emit/emit20250324t221005_jpl_unmix_ex",
        "envi/aviris_ng/ang20170323t202244_rdn_7000-7010",
        "scenes/salinas_a/SalinasA_corrected.mat",
    ],
)
def test_real_scenes_have_a_handful_of_materials(data, path):
    result = unmix(open_cube(data / path), starts=4)
    assert 2 <= result.sizes["component"] <= 8
    assert result.attrs["k_runners_up"]
    assert result.error[-1] < 0.06


@pytest.mark.parametrize(
    ("options", "message"),
    [({"k": 0}, "k = 0"), ({"k": 61}, "at most 60"), ({"k": 3, "endmembers": SPECTRA}, "exclude each other")],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        unmix(scene(10)[0], **options)
