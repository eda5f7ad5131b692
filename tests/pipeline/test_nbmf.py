import json
import logging

import dask
import dask.array as da
import dimod
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from distributed import Client
from scipy.io import loadmat
from scipy.optimize import nnls

import cubefactor
from cubefactor import InputError
from cubefactor.cli.main import cli
from cubefactor.tasks.binary_start import random_codes
from tests.tasks.samplers.problems import least_misfits, misfits, mixtures

CLASSICAL = ["auto", "anneal", "exact", "neal", "path-integral", "tabu"]


@pytest.fixture
def matrix():
    return np.float32(mixtures(12, samples=70, features=25)[1])


def true_error(result, matrix):
    matrix = matrix.astype(float)
    return np.linalg.norm(matrix - result.coefficients.values.T @ result.basis.values.astype(float)) / np.linalg.norm(
        matrix
    )


@pytest.mark.parametrize("sampler", [*CLASSICAL, "dwave.samplers:SteepestDescentSolver"])
def test_in_reverse_mode_the_error_never_rises(matrix, sampler):
    result = cubefactor.nbmf(matrix, 14, sampler=sampler, reads=1, sweeps=10, init="random", max_iter=6, tol=0)
    assert result.sizes["iteration"] == 6
    assert (np.diff(result.error) <= 0).all()
    assert result.error[-1] < result.error[1] < result.error[0]
    assert result.error[-1] == pytest.approx(true_error(result, matrix), rel=1e-5)
    assert set(np.unique(result.coefficients)) == {0, 1}
    assert result.basis.min() >= 0
    np.testing.assert_allclose(result.share_better + result.share_same + result.share_worse, 1)


def test_iterations_follow_the_papers_equations(matrix):
    def basis_for(codes):
        return np.transpose([nnls(codes.T, feature)[0] for feature in matrix.T])

    every = (np.arange(32)[:, None] >> np.arange(5)) & 1
    result = cubefactor.nbmf(matrix, 5, sampler="exact", mode="forward", init="random", max_iter=3, tol=0)
    codes = random_codes(np.arange(70), 5, 0)
    for figures in (result.sel(iteration=iteration) for iteration in (1, 2, 3)):
        basis = basis_for(codes)
        new = every[((matrix[:, None] - every @ basis) ** 2).sum(axis=2).argmin(axis=1)].T
        assert figures.code_change == pytest.approx((new != codes).mean())
        assert figures.share_better == pytest.approx((new != codes).any(axis=0).mean())
        assert figures.basis_change == pytest.approx(
            np.linalg.norm(basis_for(new) - basis) / np.linalg.norm(basis), rel=1e-3
        )
        assert figures.error == pytest.approx(
            np.sqrt(misfits(basis_for(new), matrix, new).sum() / (matrix**2).sum()), rel=1e-5
        )
        assert figures.share_proved == 1
        codes = new
    np.testing.assert_array_equal(result.coefficients, codes)


def test_forward_mode_takes_worse_codes_and_keeps_moving(matrix):
    options = {"sampler": "anneal", "reads": 1, "sweeps": 1, "init": "random", "max_iter": 20, "tol": 0}
    forward, reverse = (cubefactor.nbmf(matrix, 14, mode=mode, **options) for mode in ("forward", "reverse"))
    assert (np.diff(forward.error) > 0).any()
    assert forward.error[-1] == pytest.approx(true_error(forward, matrix), rel=1e-5)
    assert forward.code_change[10:].mean() > 3 * reverse.code_change[10:].mean()


@pytest.mark.parametrize("sampler", CLASSICAL)
def test_any_workers_give_identical_bits(matrix, sampler, cluster):
    matrix = matrix[:35]

    def run():
        options = {"sampler": sampler, "reads": 2, "sweeps": 5, "seed": 3, "block_size": 1000}
        fitted = cubefactor.nbmf(matrix, 18, init="random", max_iter=2, **options)
        return fitted.assign(
            solved=(fitted.coefficients.dims, cubefactor.solve_binary(fitted.basis, matrix, **options))
        )

    with dask.config.set(scheduler="sync"):
        expected = run()
    with dask.config.set(scheduler="threads", num_workers=3):
        xr.testing.assert_identical(run(), expected)
    with Client(cluster):
        xr.testing.assert_identical(run(), expected)


@pytest.mark.parametrize("unit", [1e-20, 1, 1e15])
def test_the_default_start_recovers_planted_factors_in_any_units(unit):
    rng = np.random.default_rng(0)
    codes = rng.random((10, 400)) < 0.4
    result = cubefactor.nbmf(unit * codes.T @ rng.random((10, 50)) ** 3, 10)
    assert sorted(map(tuple, result.coefficients.values)) == sorted(map(tuple, codes))
    assert result.error[-1] < 1e-5


def test_the_faces_are_fitted_better_than_by_the_papers_method(data):
    faces = loadmat(data / "faces/cbcl/CBCL_Face_new.mat")["X"].T / 255
    assert true_error(cubefactor.nbmf(faces, 35), faces) <= 0.136


def test_a_cube_larger_than_the_starts_sample_gets_presence_maps():
    rng = np.random.default_rng(0)
    present = rng.random((110, 100, 4)) < 0.5
    present[..., 0] |= ~present.any(axis=2)
    cube = present @ rng.random((4, 12)) ** 2
    cube[:30], cube[..., 5] = np.nan, np.nan
    result = cubefactor.nbmf(da.from_array(cube, chunks=(10, -1, -1)), 4, block_size=48_000)
    assert np.isnan(result.abundances[:, :30]).all()
    assert np.isnan(result.endmembers[:, 5]).all()
    np.testing.assert_allclose(xr.dot(result.abundances, result.endmembers, dim="component")[30:], cube[30:], atol=1e-5)
    solved = cubefactor.solve_binary(result.endmembers, cube[30:])
    np.testing.assert_array_equal(solved.reshape(4, 80, 100), result.abundances[:, 30:])


def test_components_that_the_random_start_loses_are_revived():
    groups = np.repeat(np.diag([50.0, 40, 3, 2, 1, 1]), [30, 30, 2, 2, 1, 1], axis=0)
    result = cubefactor.nbmf(groups, 6, init="random", tol=0, max_iter=12)
    assert result.coefficients.any("sample").all()
    assert len(np.unique(result.coefficients, axis=0)) == 6
    assert (np.diff(result.error) <= 1e-9).all()


@pytest.mark.parametrize("sampler", ["auto", "anneal", "neal"])
@pytest.mark.parametrize(
    ("values", "k", "error"),
    [
        (np.ones((40, 3)), 20, 0),
        (np.ones((1, 1)), 1, 0),
        (np.tile([-1, -1, 1e-3], (20, 1)), 14, 1),
        (np.arange(16.0)[:, None], 16, 0),
    ],
)
def test_degenerate_data_is_fitted(values, k, error, sampler):
    assert cubefactor.nbmf(values, k, sampler=sampler).error[-1] == pytest.approx(error, abs=0.01)


def test_solve_binary_equals_brute_force_for_numpy_and_dask_arrays():
    basis, samples = mixtures(14, samples=12)
    samples[3] = 0
    for given in samples, da.from_array(samples, chunks=(5, 7)):
        codes = cubefactor.solve_binary(basis, given, block_size=1000)
        np.testing.assert_allclose(misfits(basis, samples, codes), least_misfits(basis, samples))


@pytest.mark.parametrize(
    ("basis", "samples", "cause"),
    [
        (np.ones((3, 4)), np.ones((2, 5)), r"shape \(k, 5\)"),
        (np.ones(5), np.ones((2, 5)), r"shape \(k, 5\)"),
        ([[1, np.inf]], np.ones((2, 2)), "finite"),
        (np.ones((3, 2)), [[1, 2], [1, np.nan]], "sample 1 is NaN"),
    ],
)
def test_solve_binary_refuses_bad_input(basis, samples, cause):
    with pytest.raises(InputError, match=cause):
        cubefactor.solve_binary(basis, samples)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sampler": "kneel"}, "unknown sampler: choose auto"),
        ({"sampler": "no.such:Sampler"}, "cannot load"),
        ({"sampler": "collections:OrderedDict"}, "not a dimod sampler"),
        ({"sampler": "dimod:ExactSolver"}, "cannot start from a state"),
        ({"sampler": "dimod:TrackingComposite"}, "needs no arguments"),
        ({"reversal_distance": 1.5}, "reversal_distance"),
        ({"reversal_distance": 0}, "reversal_distance"),
        ({"reversal_time": -1}, "reversal_time"),
        ({"reads": 0}, "reads"),
        ({"mode": "sideways"}, "mode"),
        ({"sweps": 3}, "nearest is 'sweeps'"),
        ({"k": 41}, "at most 40"),
    ],
)
def test_bad_settings_are_refused_before_the_data_is_read(options, cause):
    unreadable = da.from_delayed(dask.delayed(pytest.fail)("the data was read"), (40, 5), float)
    with pytest.raises(InputError, match=cause):
        cubefactor.nbmf(unreadable, **{"k": 3} | options)


class Echo(dimod.Sampler):
    """Takes a QPU's keywords, and answers with its start."""

    parameters = {"anneal_schedule": [], "initial_state": []}  # noqa: RUF012
    properties = {}  # noqa: RUF012

    def sample(self, bqm, anneal_schedule, initial_state=None):
        assert anneal_schedule == ([(0, 1), (10, 0.75), (15, 0.75), (25, 1)] if initial_state else [(0, 0), (20, 1)])
        state = initial_state or dimod.ExactSolver().sample(bqm).first.sample
        return dimod.SampleSet.from_samples_bqm(dict(reversed(state.items())), bqm, sort_labels=False)


def test_a_dimod_sampler_gets_the_schedule_and_the_last_codes(matrix):
    options = {"sampler": f"{__name__}:Echo", "reversal_distance": 0.25, "reversal_time": 5}
    result = cubefactor.nbmf(matrix, 5, init="random", max_iter=2, **options)
    assert result.share_better[0] > 0.8
    assert result.share_same[1] == 1


def test_the_samplers_time_is_in_the_result_only_on_request(matrix, caplog, capsys):
    assert "sampler_time" not in cubefactor.nbmf(matrix, 3)
    assert (cubefactor.nbmf(matrix, 3, timed=True).sampler_time > 0).all()
    assert capsys.readouterr() == ("", "")
    assert all(record.levelno < logging.WARNING for record in caplog.records)


def test_the_command_records_the_samplers_time(matrix, tmp_path):
    np.save(tmp_path / "matrix.npy", matrix)
    command = ["nbmf", f"{tmp_path}/matrix.npy", "-k", "4", "-o", f"{tmp_path}/out", "--no-report"]
    assert CliRunner().invoke(cli, [*command, "--sampler", "kneel"]).exit_code == 2
    assert CliRunner().invoke(cli, command).exit_code == 0
    result = xr.open_zarr(tmp_path / "out/result.zarr")
    xr.testing.assert_equal(result.coefficients, cubefactor.nbmf(matrix, 4).coefficients)
    assert (
        len(json.loads((tmp_path / "out/run.json").read_text())["notes"]["sampler_time"]) == result.sizes["iteration"]
    )


@pytest.mark.parametrize("offset", [290, 1e4])
def test_the_error_never_rises_on_data_that_is_mostly_a_constant(offset):
    data = (offset + np.random.default_rng(0).random((600, 40))).astype(np.float32)
    result = cubefactor.nbmf(data, 12, init="random", tol=0, max_iter=25)
    residual = data - result.coefficients.values.T.astype(float) @ result.basis.values
    assert (np.diff(result.error) <= 0).all()
    assert float(result.error[-1]) == pytest.approx(np.linalg.norm(residual) / np.linalg.norm(data), rel=1e-2)


@pytest.mark.parametrize(("init", "tol"), [("auto", 5e-3), ("random", 1e-3)])
def test_full_passes_after_a_converged_sample_stop_sooner(init, tol):
    errors = cubefactor.nbmf(mixtures(8, samples=9000, features=12)[1], 8, init=init).error.values
    gains = -np.diff(errors) / errors[:-1]
    assert gains[-1] <= tol
    assert (gains[:-1] > tol).all()
