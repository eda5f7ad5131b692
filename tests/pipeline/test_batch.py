import csv
import json
import threading
from contextlib import ExitStack

import numpy as np
import pytest
from distributed import Client
from PIL import Image

from cubefactor import open_result
from cubefactor.pipeline.jobs.publishing import Output
from tests.references import mixture


def save(path, seed):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, mixture(120, 20, 3, seed=seed).reshape(10, 12, 20))


@pytest.fixture
def batch(command, tmp_path):
    def run(*flags, status=0, inputs=("in/**/*.npy",)):
        paths = [tmp_path / path for path in inputs]
        command("nmf", *paths, "-k", 3, "-o", tmp_path / "out", "--no-report", *flags, status=status)
        rows = csv.DictReader((tmp_path / "out/summary.csv").read_text("utf-8-sig").splitlines())
        return {row["input"].removeprefix(f"{tmp_path}/in/"): row for row in rows}

    return run


def statuses(rows):
    return {name: row["status"] for name, row in rows.items()}


def test_a_bad_scene_fails_alone_and_a_second_run_redoes_only_what_changed(batch, tmp_path):
    for seed, name in enumerate("abc"):
        save(tmp_path / f"in/{name}.npy", seed)
    (tmp_path / "in/b.npy").write_bytes(b"damaged")
    first = batch(status=3)
    assert statuses(first) == {"a.npy": "done", "b.npy": "failed", "c.npy": "done"}
    assert "b.npy" in first["b.npy"]["message"]

    save(tmp_path / "in/b.npy", 1)
    save(tmp_path / "in/c.npy", 9)
    assert statuses(batch("--workers", 1)) == {"a.npy": "skipped", "b.npy": "done", "c.npy": "done"}
    (tmp_path / "out/a/abundances.tif").unlink()
    assert statuses(batch()) == {"a.npy": "done", "b.npy": "skipped", "c.npy": "skipped"}
    assert set(statuses(batch("--seed", 1)).values()) == {"done"}


def test_scenes_of_one_name_never_share_a_folder(batch, tmp_path):
    save(tmp_path / "in/may/scene.npy", 0)
    assert batch()["may/scene.npy"]["scene"] == "scene"
    save(tmp_path / "in/april/scene.npy", 1)
    save(tmp_path / "in/june/Scene.npy", 2)
    alone = batch("--batch", inputs=["in/april/scene.npy"])
    rows = batch()
    assert statuses(rows) == {"april/scene.npy": "skipped", "june/Scene.npy": "done", "may/scene.npy": "skipped"}
    assert rows["april/scene.npy"]["scene"] == alone["april/scene.npy"]["scene"] != "scene"
    for name, row in rows.items():
        assert json.loads((tmp_path / "out" / row["scene"] / "run.json").read_text())["input"]["path"].endswith(name)


def test_a_header_and_its_data_are_one_scene_and_the_index_links_to_it(command, scene, tmp_path):
    command("nmf", scene.parent / "scene.[hi]*", "-k", 3, "-o", tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["index.html", "scene", "summary.csv"]
    assert "scene/report.html" in (tmp_path / "index.html").read_text()


def test_a_batch_runs_on_a_cluster(batch, tmp_path, cluster):
    for seed in range(4):
        save(tmp_path / f"in/{seed}.npy", seed)
    here = batch()
    with Client(cluster):
        there = batch("--overwrite")
    assert [(row["status"], row["error"]) for row in there.values()] == [
        ("done", row["error"]) for row in here.values()
    ]


def test_scenes_fitted_together_share_their_endmembers(batch, tmp_path):
    save(tmp_path / "in/a.npy", 0)
    np.save(tmp_path / "in/b.npy", np.load(tmp_path / "in/a.npy")[:4])
    batch("--together")
    a, b = (open_result(tmp_path / "out" / name) for name in "ab")
    np.testing.assert_array_equal(a.endmembers, b.endmembers)
    np.testing.assert_allclose(a.abundances[:, :4], b.abundances, atol=1e-5)
    assert set(statuses(batch("--together")).values()) == {"skipped"}


def test_an_empty_glob_or_a_foreign_index_is_refused(command, tmp_path):
    assert "0 scenes" in command("nmf", tmp_path / "*.npy", "-k", 2, "-o", tmp_path / "out", status=2).stderr
    save(tmp_path / "a.npy", 0)
    (tmp_path / "index.html").write_text("mine")
    command("nmf", tmp_path / "*.npy", "-k", 2, "-o", tmp_path, "--overwrite", status=2)
    assert (tmp_path / "index.html").read_text() == "mine"


def test_relative_paths_mean_the_same_to_workers_in_other_folders(command, tmp_path, monkeypatch, cluster):
    for seed in range(2):
        save(tmp_path / f"{seed}.npy", seed)
    monkeypatch.chdir(tmp_path)
    with Client(cluster):
        command("nmf", "*.npy", "-k", 2, "-o", "out", "--no-report")
    assert len(list(tmp_path.glob("out/*/run.json"))) == 2


def test_a_header_is_a_scene_of_its_own_beside_an_unrelated_file(command, tmp_path):
    for name in "scene.hdr", "other/scene.tif":
        command("simulate", tmp_path / name, "--height", 8, "--width", 8)
    (tmp_path / "other/scene.tif").rename(tmp_path / "scene.tif")
    command("nmf", tmp_path / "scene.[ht]?[rf]", "-k", 2, "-o", tmp_path / "out", "--no-report")
    assert len(list(tmp_path.glob("out/*/run.json"))) == 2


def test_scenes_in_different_units_are_not_fitted_together(command, tmp_path):
    save(tmp_path / "fraction.npy", 0)
    np.save(tmp_path / "counts.npy", 10_000 * np.load(tmp_path / "fraction.npy"))
    refusal = command("unmix", tmp_path / "*.npy", "-k", 3, "--together", "-o", tmp_path / "out", status=2).stderr
    assert "counts.npy is 10,000 times as bright as" in refusal


def test_a_glob_of_pictures_is_not_taken_for_a_batch(command, tmp_path):
    for shade in 50, 60:
        Image.new("L", (8, 8), shade).save(tmp_path / f"{shade}.pgm")
    assert "Name their folder" in command("nmf", tmp_path / "*.pgm", "-k", 2, "-o", tmp_path / "out", status=2).stderr


def test_a_folder_holds_a_batch_or_a_single_result(command, tmp_path):
    save(tmp_path / "a.npy", 0)
    job = "nmf", tmp_path / "a.npy", "-k", 2, "--no-report", "--overwrite", "-o"
    command(*job, tmp_path / "one")
    command(*job, tmp_path / "many", "--batch")
    assert "a single scene" in command(*job, tmp_path / "one", "--batch", status=2).stderr
    assert "holds a batch" in command(*job, tmp_path / "many", status=2).stderr
    assert "the result of a job" in command("info", tmp_path / "one", status=2).stderr


def test_a_batch_waits_for_a_scene_that_another_run_is_finishing(batch, tmp_path):
    save(tmp_path / "in/a.npy", 0)
    with ExitStack() as other_run:
        other_run.enter_context(Output(str(tmp_path / "out/a")).claimed())
        threading.Timer(1, other_run.close).start()
        assert statuses(batch()) == {"a.npy": "done"}
