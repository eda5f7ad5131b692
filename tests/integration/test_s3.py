import os
import signal
import socket
import sys

import fsspec
import pytest
import rasterio
import xarray as xr

from cubefactor import open_result
from tests.integration.conftest import cubefactor, free_ports, program, wait_until

pytestmark = pytest.mark.integration


@pytest.fixture
def s3(start, tmp_path, monkeypatch):
    """SeaweedFS with an empty bucket, s3://scenes."""
    names = [f"-{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['-s3.port']}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "volumes").mkdir()
    local = "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"
    sizes = "-master.volumeSizeLimitMB=64", "-volume.max=40"
    flags = [f"{name}={port}" for name, port in ports.items()]
    start(program("weed"), "server", "-s3", f"-dir={tmp_path}/volumes", *local, *sizes, *flags, cwd=tmp_path)
    wait_until(lambda: socket.create_connection(("127.0.0.1", ports["-s3.port"])).close() is None)
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    filesystem = fsspec.filesystem("s3", use_listings_cache=False)
    filesystem.mkdir("scenes")
    wait_until(lambda: filesystem.pipe_file("scenes/ready", b"yes"))
    return filesystem


def test_workers_read_from_and_write_to_an_object_store(s3, dask_cluster, scene, tmp_path):
    for suffix in ".hdr", ".img":
        s3.put_file(scene.with_suffix(suffix), f"scenes/in/scene{suffix}")
    file, add_worker = dask_cluster()
    add_worker(), add_worker()
    job, remote = ("unmix", "-k", 4, "--block-size", "200kB"), ("s3://scenes/in/scene.hdr", "-o", "s3://scenes/out")
    cubefactor(*job, scene, "-o", tmp_path / "local")
    cubefactor("nmf", "-k", 2, *remote, "--envi")
    cubefactor(*job, *remote, status=2)
    cubefactor(*job, *remote, "--overwrite", "--scheduler-file", file)

    xr.testing.assert_identical(open_result("s3://scenes/out"), open_result(tmp_path / "local"))
    assert {path.split("/")[2] for path in s3.find("scenes/out")} == set(os.listdir(tmp_path / "local"))  # noqa: PTH208
    with rasterio.MemoryFile(s3.cat_file("scenes/out/abundances.tif")) as held, held.open() as maps:
        assert (maps.count, maps.crs.to_epsg()) == (4, 32611)

    batch = "nmf", "-k", 2, "s3://scenes/in/*.hdr", "-o", "s3://scenes/batch"
    assert "done" in cubefactor(*batch).stdout
    assert "skipped" in cubefactor(*batch).stdout


def test_a_killed_job_holds_the_output_only_while_it_lives_and_resumes(s3, start, scene, tmp_path):
    job = "nmf", scene, "-k", 4, "--method", "pnmf", "--max-iter", 5000, "--tol", 0, "--no-report", "-o"
    running = start(sys.executable, "-m", "cubefactor", *job, "s3://scenes/out", "--checkpoint-seconds", 0)
    wait_until(lambda: s3.glob("scenes/out/.cubefactor/checkpoint/*/model.npz"))
    running.send_signal(signal.SIGSTOP)
    cubefactor(*job, "s3://scenes/out", status=4)
    running.kill(), running.wait()
    assert "Resuming" in cubefactor(*job, "s3://scenes/out").stderr
    cubefactor(*job, tmp_path / "local")
    xr.testing.assert_identical(open_result("s3://scenes/out"), open_result(tmp_path / "local"))
