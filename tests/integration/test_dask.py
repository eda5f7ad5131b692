import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
import xarray as xr
from distributed import Client

from cubefactor import open_result
from tests.integration.conftest import cubefactor, program, wait_until

pytestmark = pytest.mark.integration
BLOCKS = "-k", 4, "--block-size", "200kB"


def assert_same(first, second):
    xr.testing.assert_identical(open_result(first), open_result(second))
    assert (first / "abundances.tif").read_bytes() == (second / "abundances.tif").read_bytes()


def await_workers(file, count):
    with Client(scheduler_file=file) as client:
        client.wait_for_workers(count, timeout=120)


def test_every_job_gives_the_same_bits_on_a_scheduler(dask_cluster, scene, tmp_path):
    file, add_worker = dask_cluster()
    add_worker(), add_worker()
    await_workers(file, 2)
    places = ("--scheduler-file", file), *[("--scheduler", json.loads(file.read_text())["address"])] * 2
    for job, place in zip(("nmf", "unmix", "nbmf"), places, strict=True):
        cubefactor(job, scene, *BLOCKS, "-o", tmp_path / job / "cluster", *place)
        cubefactor(job, scene, *BLOCKS, "-o", tmp_path / job / "threads")
        assert_same(tmp_path / job / "cluster", tmp_path / job / "threads")


def test_tls(dask_cluster, scene, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"
    subprocess.run([program("openssl"), *request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    own = "--tls-cert", certificate, "--tls-key", key
    file, add_worker = dask_cluster("--protocol", "tls", "--tls-ca-file", certificate, *own)
    add_worker()
    job = "nmf", scene, *BLOCKS, "-o", tmp_path / "out", "--scheduler", json.loads(file.read_text())["address"]
    assert "cannot use the scheduler tls://" in cubefactor(*job, status=2).stderr
    cubefactor(*job, "--tls-ca", certificate, *own)
    assert open_result(tmp_path / "out").error[-1] < 0.05


def test_a_worker_killed_and_one_added_change_nothing(dask_cluster, start, scene, tmp_path):
    file, add_worker = dask_cluster()
    victim, _ = add_worker(), add_worker()
    await_workers(file, 2)
    job = "nmf", scene, *BLOCKS, "--method", "pnmf", "--max-iter", 300, "--tol", 0, "-o"
    running = start(sys.executable, "-m", "cubefactor", *job, tmp_path / "cluster", "--scheduler-file", file)
    wait_until(lambda: any(tmp_path.glob("cluster/.cubefactor/checkpoint/*/model.npz")))
    victim.kill()
    add_worker()
    assert running.wait(300) == 0
    cubefactor(*job, tmp_path / "threads")
    assert_same(tmp_path / "cluster", tmp_path / "threads")


def test_another_version_on_a_worker_is_reported_at_the_start(dask_cluster, scene, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/cubefactor.py").write_text("__version__ = '0.0.1'")
    file, add_worker = dask_cluster()
    add_worker(env=os.environ | {"PYTHONPATH": str(tmp_path / "old")}, cwd=tmp_path)
    done = cubefactor("nmf", scene, *BLOCKS, "-o", tmp_path / "out", "--scheduler-file", file, status=2)
    assert "has cubefactor 0.0.1" in done.stderr


def test_a_path_that_a_worker_cannot_see_is_reported_at_the_start(dask_cluster, scene, tmp_path):
    file, add_worker = dask_cluster()
    hide = f'mount -t tmpfs empty {scene.parent} && exec "$@"'  # in the worker's own view of the filesystem only
    add_worker(program("unshare"), "--map-root-user", "--mount", "sh", "-c", hide, "sh")
    done = cubefactor("nmf", scene, *BLOCKS, "-o", tmp_path / "out", "--scheduler-file", file, status=2)
    assert f"cannot see {scene.parent}" in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_local_cluster_listens_only_on_loopback_and_dies_with_the_job(start, scene, tmp_path):
    job = "nmf", scene, *BLOCKS, "--max-iter", 100_000, "--tol", 0, "-o", tmp_path / "out"
    running = psutil.Process(start(sys.executable, "-m", "cubefactor", *job, "--processes", "--dashboard", 0).pid)
    wait_until(lambda: any(tmp_path.glob("out/.cubefactor/checkpoint/*/model.npz")))
    family = [running, *running.children(recursive=True)]
    hosts = [link.laddr.ip for member in family for link in member.net_connections() if link.status == "LISTEN"]
    assert len(hosts) >= 5
    assert set(hosts) == {"127.0.0.1"}
    running.kill()

    def is_alive(member):
        with suppress(psutil.NoSuchProcess):
            return member.status() != psutil.STATUS_ZOMBIE

    wait_until(lambda: not any(map(is_alive, family)), 30)


def test_ctrl_c_reaches_a_whole_local_cluster_and_still_leaves_a_checkpoint(start, scene, tmp_path):
    job = "nmf", scene, *BLOCKS, "--max-iter", 100_000, "--tol", 0, "-o", tmp_path / "out", "--processes"
    running = start(sys.executable, "-m", "cubefactor", *job)
    wait_until(lambda: any(tmp_path.glob("out/.cubefactor/checkpoint/*/model.npz")))
    os.killpg(running.pid, signal.SIGINT)
    assert running.wait(20) == 130
    log = next(tmp_path.glob("*.log")).read_text()
    assert "Traceback" not in log
    assert "No last checkpoint" not in log


def test_a_job_that_loses_every_worker_ends(dask_cluster, start, scene, tmp_path):
    file, add_worker = dask_cluster()
    worker = add_worker()
    await_workers(file, 1)
    job = "nmf", scene, *BLOCKS, "--max-iter", 100_000, "--tol", 0, "-o", tmp_path / "out", "--scheduler-file", file
    running = start(sys.executable, "-m", "cubefactor", *job, "--worker-timeout", 2)
    wait_until(lambda: any(tmp_path.glob("out/.cubefactor/checkpoint/*/model.npz")))
    worker.kill()
    assert running.wait(60) == 1
    assert "Repeat the command" in next(tmp_path.glob("2-*.log")).read_text().splitlines()[-1]
