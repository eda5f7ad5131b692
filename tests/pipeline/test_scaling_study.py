from copy import deepcopy

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from dask.system import CPU_COUNT
from PIL import Image

import cubefactor
from cubefactor.cli.study import study as command
from cubefactor.errors import InputError
from cubefactor.pipeline.settings.scaling import ScalingSettings
from cubefactor.pipeline.studies.scaling import Run, study

SMALL = {"k": 3, "max_iter": 6, "max_workers": 4, "repeats": 2}


@pytest.fixture(scope="module")
def cube():
    rng = np.random.default_rng(0)
    return (rng.random((30, 21, 3)) @ rng.random((3, 24)) + 0.01 * rng.random((30, 21, 24))).astype(np.float32)


@pytest.fixture(scope="module")
def tables(cube):
    return study(cube, ScalingSettings.parse(SMALL))


@pytest.mark.parametrize("method", ["pnmf", "papnmf"])
def test_errors_are_those_of_the_job(cube, tables, method):
    result = cubefactor.nmf(cube, 3, method=method, init="random", max_iter=6, tol=0, seed=1)
    rows = tables.errors.query("method == @method and seed == 1")
    np.testing.assert_allclose(rows["error"], result.error, rtol=1e-3)
    model = np.einsum("kyx,kb->yxb", result.abundances, result.endmembers)
    assert rows["rmse"].iloc[-1] == pytest.approx(np.sqrt(np.mean((cube - model) ** 2)), rel=1e-3)


def test_steps_are_those_of_the_job(cube, tables):
    assert list(tables.steps["first_step"].unique()) == [0.0001, 0.001, 0.01, 0.1, 1]
    result = cubefactor.nmf(cube, 3, method="papnmf", init="random", max_iter=6, tol=0, step_size=0.1)
    rows = tables.steps.query("first_step == 0.1")
    np.testing.assert_allclose(rows[["coefficient_step", "basis_step"]].T, [result.coefficient_step, result.basis_step])


def test_each_worker_has_a_block_and_the_result_is_the_same(tables):
    timings = tables.timings
    assert list(timings["workers"]) == list(timings["blocks"]) == [1, 2, 4] * 2
    assert timings["identical"].all()
    assert timings["error_drift"].max() < 1e-4
    assert (timings["cores"] == CPU_COUNT).all()


def test_tasks_take_some_of_the_time_and_never_more_than_all(tables):
    assert tables.timings["overhead"].between(0, 1, inclusive="neither").all()
    assert (tables.timings["load_ratio"] >= 1).all()


def test_overhead_and_load_ratio_follow_the_paper():
    run = Run(10.0, np.array([9.0, 6.0]), [], np.empty(0))
    assert (run.overhead, run.load_ratio) == (0.25, 1.5)
    assert np.isnan(run._replace(busy=np.array([9.0, 0.0])).load_ratio)


def test_a_lazy_cube_with_holes_leaves_dask_as_it_was(cube):
    holed = cube.copy()
    holed[:16], holed[..., 5] = np.nan, np.nan
    before = deepcopy(dask.config.config)
    timings = study(da.from_array(holed, chunks=(7, 9, 10)), ScalingSettings.parse(SMALL)).timings
    assert timings["identical"].all()
    assert dask.config.config == before


def test_more_workers_than_samples(cube):
    timings = study(cube[0, :5], ScalingSettings.parse(SMALL | {"max_workers": 8, "repeats": 1})).timings
    assert timings["identical"].all()
    assert timings.query("workers == 8")["load_ratio"].isna().all()


@pytest.mark.parametrize(("change", "message"), [({"k": 25}, "at most 24"), ({"max_workers": 6}, "power of two")])
def test_bad_settings_are_named(cube, change, message):
    with pytest.raises(InputError, match=message):
        study(cube, ScalingSettings.parse(SMALL | change))


@pytest.mark.filterwarnings("error")
def test_the_command_writes_tables_and_figures_and_keeps_them(cube, tmp_path):
    np.save(tmp_path / "cube.npy", cube)
    out = tmp_path / "out"
    arguments = [
        "scaling",
        str(tmp_path / "cube.npy"),
        "-o",
        str(out),
        "--max-iter=3",
        "--max-workers=2",
        "--repeats=1",
    ]
    done = CliRunner().invoke(command, arguments, catch_exceptions=False)
    assert "load_ratio" in done.stdout
    for name, rows in ("timings", 4), ("errors", 6), ("steps", 15):
        assert len(pd.read_csv(out / f"scaling_{name}.csv")) == rows
        with Image.open(out / f"scaling_{name}.png") as figure:
            assert np.asarray(figure).std() > 0
    with pytest.raises(InputError, match="--overwrite"):
        CliRunner().invoke(command, arguments, catch_exceptions=False)
