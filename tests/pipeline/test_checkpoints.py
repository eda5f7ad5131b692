"""Repeating an interrupted command resumes it, and gives the bits of an unbroken run."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import xarray as xr
from distributed import Client

from cubefactor import StoppedError, open_result
from cubefactor.pipeline import loop

FLAGS = ["-k", "4", "--tol", "0", "--block-size", "300kB", "--no-report"]


@pytest.fixture
def stop_at(monkeypatch):
    def arm(iteration):
        def announce(progress, *_):
            if progress.iteration == iteration:
                monkeypatch.undo()
                raise StoppedError("stopped by the test")

        monkeypatch.setattr(loop, "_announce", announce)

    return arm


def resumed_from(folder):
    return json.loads((folder / "run.json").read_text())["notes"].get("resumed_from")


@pytest.mark.parametrize(
    "job",
    ["nmf", "nmf --method pnmf", "nmf --method papnmf", "unmix", "nbmf --init random --sampler anneal"],
)
def test_a_resumed_job_gives_identical_bits(command, scene, tmp_path, stop_at, job):
    arguments = *job.split(), scene, *FLAGS, "--max-iter", 6, "-o"
    command(*arguments, tmp_path / "unbroken")
    stop_at(3)
    command(*arguments, tmp_path / "broken", status=5)
    assert not (tmp_path / "broken/result.zarr").exists()
    command(*arguments, tmp_path / "broken", "--workers", 3)
    assert resumed_from(tmp_path / "broken") == 3
    assert not (tmp_path / "broken/.cubefactor").exists()
    xr.testing.assert_identical(open_result(tmp_path / "broken"), open_result(tmp_path / "unbroken"))


def test_a_cluster_resumes_what_threads_began(command, scene, tmp_path, stop_at, cluster):
    arguments = "nmf", scene, *FLAGS, "--max-iter", 32, "-o"
    command(*arguments, tmp_path / "unbroken")
    stop_at(3)
    command(*arguments, tmp_path / "broken", status=5)
    with Client(cluster):
        stop_at(30)
        command(*arguments, tmp_path / "broken", status=5)
        command(*arguments, tmp_path / "broken")
    assert resumed_from(tmp_path / "broken") == 30
    xr.testing.assert_identical(open_result(tmp_path / "broken"), open_result(tmp_path / "unbroken"))


def test_a_cluster_forgets_the_rounds_before_a_checkpoint(command, scene, tmp_path, cluster, monkeypatch):
    known = {}

    def announce(progress, *_):
        if progress.iteration in (25, 26):  # the checkpoint comes between them
            time.sleep(0.3)
            known[progress.iteration] = len(cluster.scheduler.tasks)

    monkeypatch.setattr(loop, "_announce", announce)
    with Client(cluster):
        command("nmf", scene, *FLAGS, "--method", "pnmf", "--max-iter", 26, "-o", tmp_path)
    assert known[26] < known[25] / 2


@pytest.mark.parametrize("change", ["seed", "blocks", "input", "damage"])
def test_a_foreign_checkpoint_is_never_used_silently(command, scene, tmp_path, stop_at, change):
    shutil.copytree(scene.parent, tmp_path / "in")
    arguments = "nmf", tmp_path / "in/scene.hdr", *FLAGS, "--max-iter", 6, "-o", tmp_path / "out"
    stop_at(3)
    command(*arguments, status=5)
    if change == "input":
        os.utime(tmp_path / "in/scene.img", (1, 1))
    if change == "damage":
        (tmp_path / "out/.cubefactor/checkpoint/3/1.npy").write_bytes(b"")
    arguments += {"seed": ("--seed", 1), "blocks": ("--block-size", "200kB")}.get(change, ())
    assert "--overwrite" in command(*arguments, status=2).stderr
    command(*arguments, "--overwrite")
    assert resumed_from(tmp_path / "out") is None


def test_real_signals(command, scene, tmp_path):
    arguments = ["nmf", str(scene), *FLAGS, "--method", "pnmf", "--max-iter", "1500", "-o"]
    command(*arguments, tmp_path / "unbroken")
    checkpoints, reached = tmp_path / "broken/.cubefactor/checkpoint", 0

    def latest():
        return max((int(path.parent.name) for path in checkpoints.glob("*/model.npz")), default=0)

    for number, seconds in (signal.SIGTERM, "1000"), (signal.SIGKILL, "0"), (signal.SIGINT, "1000"):
        line = [sys.executable, "-m", "cubefactor", *arguments, tmp_path / "broken", "--checkpoint-seconds", seconds]
        with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
            next(line for line in process.stderr if "Iteration" in line)
            while number == signal.SIGKILL and latest() <= reached:
                time.sleep(0.01)
            process.send_signal(number)
            assert process.wait(30) == (-number if number == signal.SIGKILL else 128 + number)
            assert "Traceback" not in process.stderr.read()
        assert latest() > reached
        reached = latest()
    command(*arguments, tmp_path / "broken")
    assert resumed_from(tmp_path / "broken") == reached
    xr.testing.assert_identical(open_result(tmp_path / "broken"), open_result(tmp_path / "unbroken"))
