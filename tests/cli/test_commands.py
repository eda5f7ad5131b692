import csv
import json
import os
import pty
import subprocess
import sys
import warnings

import numpy as np
import pytest
import rasterio
import xarray as xr

import cubefactor
from tests.references import mixture


def stored(folder):
    with warnings.catch_warnings(action="error"):
        return xr.open_zarr(folder / "result.zarr").load()


def record(folder):
    return json.loads((folder / "run.json").read_text())


def test_a_real_geotiff_gives_every_file_in_the_right_place(command, data, tmp_path):
    path = data / "unmixing/dlr_hysu/Full.tif"
    command("nmf", path, "-k", 6, "-o", tmp_path, "--envi")
    result, cube = stored(tmp_path), cubefactor.open_cube(path)
    assert sorted(os.listdir(tmp_path)) == sorted(record(tmp_path)["outputs"])  # noqa: PTH208
    xr.testing.assert_equal(result, cubefactor.nmf(cube, 6))
    model = np.einsum("kyx,kb->yxb", result.abundances, result.endmembers)
    assert float(result.error[-1]) == pytest.approx(np.linalg.norm(cube - model) / np.linalg.norm(cube), rel=1e-3)
    for name in "abundances.tif", "abundances.img":
        with rasterio.open(path) as source, rasterio.open(tmp_path / name) as maps:
            assert maps.crs == source.crs == result.rio.crs
            assert maps.transform.almost_equals(source.transform)
            np.testing.assert_array_equal(maps.read(), result.abundances)
    table = np.array(list(csv.reader((tmp_path / "endmembers.csv").read_text("utf-8-sig").splitlines()))[1:], float)
    np.testing.assert_allclose(table, np.c_[cube.wavelength, result.endmembers.T], rtol=1e-6)


@pytest.mark.parametrize(
    ("job", "path", "sizes"),
    [
        ("nmf", "unmixing/samson/samson_1.mat", {"y": 95, "x": 95, "band": 156}),
        ("unmix", "unmixing/jasper/jasperRidge2_R198.mat", {"y": 100, "x": 100, "band": 198}),
        ("nmf", "faces/cbcl/pgm", {"image": 2429, "y": 19, "x": 19}),
        ("nbmf", "faces/cbcl/cbcl_faces.zip", {"image": 2429, "y": 19, "x": 19}),
        ("unmix", "sensors/enmap/enmap_potsdam_tile_128_96.tif", {"y": 32, "x": 32, "band": 224}),
    ],
)
def test_jobs_run_on_real_files(command, data, tmp_path, job, path, sizes):
    command(job, data / path, "-k", 4, "-o", tmp_path)
    result = stored(tmp_path)
    assert {name: result.sizes[name] for name in sizes} == sizes
    assert 0 < record(tmp_path)["error"] == result.error[-1] < 0.3
    assert (tmp_path / "report.html").stat().st_size > 10_000


def test_an_undeclared_border_is_counted_and_a_rotated_grid_kept(command, data, tmp_path):
    path = data / "envi/aviris_ng/ang20150422t163638_corr_v1e_img_4000-4010_550-560.img"
    command("nmf", path, "-k", 2, "-o", tmp_path, "--window", "1,0,9,10", "--drop", "2400-2600", "--no-report")
    with rasterio.open(path) as source, rasterio.open(tmp_path / "abundances.tif") as maps:
        border = (source.read(50)[1:] == np.float32(-0.005)).sum()
        assert maps.transform.almost_equals(source.window_transform(rasterio.windows.Window(0, 1, 10, 9)))
        assert np.isnan(maps.read(1)).sum() == border == record(tmp_path)["masked"]["samples_border"] > 0
    assert stored(tmp_path).endmembers.where(lambda e: e.wavelength > 2400).isnull().all()


def test_the_simulated_truth_is_what_unmix_finds_and_names(command, scene, tmp_path):
    truth = scene.with_suffix(".truth.zarr")
    command("unmix", scene, "-o", tmp_path, "--library", truth)
    result, true = stored(tmp_path), cubefactor.open_result(truth)
    order = [list(result.name.values).index(name) for name in true.name.values]
    assert result.sizes["component"] == 4
    assert float(np.abs(result.abundances.values[order] - true.abundances.values).mean()) < 0.05


def test_a_simulated_scene_is_its_truth_plus_noise():
    cube, truth = cubefactor.simulate(height=120, width=90, bands=80, k=6, snr=30)
    clean = (truth.brightness * truth.abundances.dot(truth.endmembers)).transpose(*cube.dims).values
    good, maps = cube.good.values, truth.abundances.values
    assert 20 * np.log10(np.linalg.norm(clean[..., good]) / np.linalg.norm((cube.values - clean)[..., good])) == (
        pytest.approx(30, abs=2)
    )
    assert 0 < (~good).sum() < 20
    np.testing.assert_allclose(maps.sum(axis=0), 1, atol=1e-5)
    assert np.corrcoef(maps[:, 1:].ravel(), maps[:, :-1].ravel())[0, 1] > 0.9
    assert truth.brightness.std() > 0.05
    assert cube.rio.crs.to_epsg() == 32611


@pytest.mark.parametrize("name", ["scene.tif", "scene.zarr", "scene.bil", "scene"])
def test_simulate_writes_each_format_and_replaces_only_its_own(command, tmp_path, name):
    arguments = "simulate", tmp_path / "new" / name, "--height", 9, "--width", 7, "--bands", 30
    written = command(*arguments).stdout.split()[0]
    np.testing.assert_array_equal(cubefactor.open_cube(written), cubefactor.simulate(height=9, width=7, bands=30)[0])
    assert "--overwrite" in command(*arguments, status=2).stderr
    command(*arguments, "--overwrite")
    (tmp_path / "real.hdr").write_text("a user's header")
    command("simulate", tmp_path / "real.hdr", "--overwrite", status=2)
    assert (tmp_path / "real.hdr").read_text() == "a user's header"


def test_info_and_ingest(command, scene, tmp_path):
    command("ingest", scene, tmp_path / "copy.zarr")
    original, copy = (json.loads(command("info", path, "--json").stdout) for path in (scene, tmp_path / "copy.zarr"))
    assert (original["shape"], original["crs"], original["blocks"]) == ([90, 70, 60], "EPSG:32611", 1)
    for key in "shape", "wavelengths", "bad_bands", "crs", "transform":
        assert copy[key] == original[key]
    assert "400 to 2500 nm" in command("info", scene).stdout


def test_a_report_can_be_written_later_and_is_then_ours(command, scene, tmp_path):
    command("nmf", scene, "-k", 3, "-o", tmp_path, "--no-report")
    assert not (tmp_path / "report.html").exists()
    command("report", tmp_path)
    assert "<html" in (tmp_path / "report.html").read_text()
    command("nmf", scene, "-k", 2, "-o", tmp_path, "--no-report", "--overwrite")
    assert not (tmp_path / "report.html").exists()
    assert "run.json" in command("report", tmp_path / "nothing", status=2).stderr


@pytest.mark.parametrize(
    ("values", "flags", "cause"),
    [
        (None, [], "does not exist"),
        (np.zeros((4, 5, 6)), [], "all zero"),
        (np.full((4, 5, 6), np.inf), [], "no valid pixel"),
        (mixture(20, 6, 2), ["-k", 7], "at most 6"),
        (mixture(20, 6, 2), ["-k", 0], "k = '0'"),
        (mixture(20, 6, 2), ["--window", "1,2"], "window"),
        (mixture(20, 6, 2), ["--memory-limit", "100MB"], "needs at least"),
        (mixture(20, 6, 2), ["--memory-limit", "lots"], "memory_limit"),
        (mixture(20, 6, 2), ["--processes", "--scheduler", "127.0.0.1:1"], "exclude each other"),
        (mixture(20, 6, 2), ["--scheduler-file", "nowhere.json"], "no scheduler file"),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_leaves_nothing(command, tmp_path, values, flags, cause):
    if values is not None:
        np.save(tmp_path / "input.npy", values)
    assert cause in command("nmf", tmp_path / "input.npy", "-k", 2, "-o", tmp_path / "out", *flags, status=2).stderr
    assert not (tmp_path / "out").exists()


def test_log_lines_can_be_json(command, scene, tmp_path):
    arguments = "nmf", scene, "-k", 3, "-o", tmp_path, "--log", "json", "--no-report"
    lines = [json.loads(line) for line in command(*arguments).stderr.splitlines()]
    assert 0 < lines[0]["error"] < 1
    assert "Stopped after" in lines[-2]["message"]
    assert json.loads(command(*arguments, status=2).stderr)["level"] == "error"


def test_a_terminal_gets_a_progress_bar(scene, tmp_path):
    reader, terminal = pty.openpty()
    arguments = ["nmf", scene, "-k", "3", "-o", tmp_path, "--max-iter", "400", "--tol", "0", "--no-report"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    process = subprocess.Popen([sys.executable, "-m", "cubefactor", *arguments], stderr=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with os.fdopen(reader, "rb", buffering=0) as screen, pytest.raises(OSError, match="Input/output"):  # noqa: PT012
        while True:
            shown += screen.read(4096)
    assert process.wait() == 0
    assert all(part.encode() in shown for part in ("━", "error 0.0", "s left"))


def test_help_loads_no_heavy_library():
    script = "import sys, cubefactor.cli.main; print({'numpy', 'dask', 'rich', 'yaml'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_job_on_threads_loads_no_cluster_code_and_leaves_scipy_whole(scene, tmp_path):
    script = (
        "import sys; from cubefactor.cli.main import cli; cli(standalone_mode=False);"
        "import scipy.sparse; print('distributed' in sys.modules, scipy.sparse.eye(3).nnz)"
    )
    arguments = "nmf", scene, "-k", "3", "-o", tmp_path
    assert subprocess.check_output([sys.executable, "-c", script, *arguments], text=True) == "False 3\n"


def test_a_second_library_is_not_dropped_in_silence(command, scene, tmp_path):
    libraries = "--library", "rocks.sli", "--library", "plants.sli"
    assert "given 2 times" in command("unmix", scene, *libraries, "-o", tmp_path, status=2).stderr
