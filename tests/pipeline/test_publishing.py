"""A result appears whole or not at all, whatever goes wrong and whenever."""

import errno
import itertools
import json
import os
import shutil
import socket
import time
from pathlib import Path

import fsspec
import pytest
import xarray as xr
from fsspec.implementations.local import LocalFileSystem

from cubefactor import OutputBusyError, open_result
from cubefactor.io import stores
from cubefactor.pipeline.jobs import locks
from cubefactor.pipeline.jobs.publishing import Output


class Crash(BaseException):
    pass


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def run(command, scene, tmp_path):
    def run(k, *flags, status=0, output=tmp_path / "out"):
        return command("nmf", scene, "-k", k, "-o", output, "--no-report", *flags, status=status)

    return run


def test_an_existing_result_is_refused_and_untouched(run, tmp_path):
    run(2)
    before = contents(tmp_path)
    assert "--overwrite" in run(2, status=2).stderr
    assert contents(tmp_path) == before


def test_overwrite_removes_only_what_cubefactor_wrote(run, tmp_path):
    run(2, "--envi")
    (tmp_path / "out/notes.txt").write_text("mine")
    (tmp_path / "out/report.html").write_text("mine too")
    run(3, "--overwrite")
    assert open_result(tmp_path / "out").sizes["component"] == 3
    assert not (tmp_path / "out/abundances.img").exists()
    assert (tmp_path / "out/notes.txt").read_text() + (tmp_path / "out/report.html").read_text() == "minemine too"
    assert "report.html exists" in run(3, "--overwrite", "--report", status=2).stderr


def test_a_file_in_place_of_the_folder_is_refused(run, tmp_path):
    (tmp_path / "out").write_text("mine")
    assert "must be a folder" in run(2, "--overwrite", status=2).stderr


@pytest.mark.parametrize("writer", ["write_zarr", "write_geotiff", "write_spectra_csv"])
def test_a_full_disk_leaves_the_earlier_result(run, tmp_path, monkeypatch, writer):
    def write_and_fail(*arguments, write=getattr(stores, writer)):  # noqa: B008
        write(*arguments)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    run(2)
    before = contents(tmp_path)
    monkeypatch.setattr(stores, writer, write_and_fail)
    assert "No space left" in run(3, "--overwrite", status=1).stderr
    assert contents(tmp_path) == before


def test_a_crash_at_any_step_of_the_exchange_is_made_good_by_the_same_command(run, tmp_path, monkeypatch):
    run(2, output=tmp_path / "old")
    run(3, output=tmp_path / "new")
    move, out = LocalFileSystem.mv, tmp_path / "out"
    for last in itertools.count():
        shutil.copytree(tmp_path / "old", out)
        moves = itertools.count()

        def failing_move(*arguments, moves=moves, last=last):
            if next(moves) == last:
                raise Crash
            move(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(LocalFileSystem, "mv", failing_move)
            try:
                run(3, "--overwrite")
                break
            except Crash:
                pass
        if (out / "run.json").exists():
            record = json.loads((out / "run.json").read_text())
            assert all((out / name).exists() for name in record["outputs"])
            assert open_result(out).sizes["component"] == record["components"]
        run(3, "--overwrite")
        xr.testing.assert_identical(open_result(out), open_result(tmp_path / "new"))
        assert contents(out).keys() == contents(tmp_path / "new").keys()
        shutil.rmtree(out)
    assert last > 10


def test_a_second_run_is_told_that_the_output_is_busy(run, tmp_path):
    with Output(str(tmp_path / "out")).claimed():
        assert "another run" in run(2, status=4).stderr
    run(2)


def test_a_filesystem_without_locks_gets_a_lease(run, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr("fcntl.flock", flock)
    with Output(str(tmp_path / "out")).claimed():
        run(2, status=4)
    run(2)
    assert not list(tmp_path.glob("out/.cubefactor*"))


def test_a_run_whose_lease_has_passed_to_another_publishes_nothing():
    output = Output("memory://results/overtaken")
    with output.claimed():
        draft = output.new_draft()
        output.filesystem.pipe_file(f"{output.path}/{locks.LEASE_NAME}", b'{"token": "theirs"}')
        with pytest.raises(OutputBusyError):
            output.publish(draft, {})
    assert output.holds([locks.LEASE_NAME])


@pytest.mark.parametrize("output", ["", "a::b", "s3://me:secret@bucket/out"])
def test_an_output_that_would_land_elsewhere_is_refused(run, output):
    assert "secret" not in run(2, output=output, status=2).stderr


def test_a_job_can_write_to_an_object_store(run):
    run(2, output="memory://results/a")
    run(2, output="memory://results/a", status=2)
    run(3, "--overwrite", output="memory://results/a")
    assert open_result("memory://results/a").abundances.load().shape == (3, 90, 70)
    assert not fsspec.filesystem("memory").exists("/results/a/.cubefactor")


@pytest.mark.parametrize(
    ("host", "pid", "age", "void"),
    [
        ("elsewhere", 1, 0, False),
        ("elsewhere", 1, locks.LEASE_SECONDS + 1, True),
        (socket.gethostname(), os.getppid(), 0, False),
        (socket.gethostname(), 2**31 - 1, 0, True),
    ],
    ids=["live", "expired", "live here", "dead here"],
)
def test_a_lease_blocks_only_while_its_holder_lives(tmp_path, host, pid, age, void):
    filesystem, lease = fsspec.filesystem("memory"), Path(tmp_path, locks.LEASE_NAME).as_posix()
    filesystem.pipe_file(lease, json.dumps({"host": host, "pid": pid, "renewed": time.time() - age}).encode())
    if void:
        with locks.locked(filesystem, tmp_path.as_posix()):
            assert json.loads(filesystem.cat_file(lease))["pid"] == os.getpid()
    else:
        with pytest.raises(OutputBusyError), locks.locked(filesystem, tmp_path.as_posix()):
            pass
