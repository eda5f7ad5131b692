import os
import shutil
import subprocess
from pathlib import Path

import pytest
import xarray as xr

from cubefactor import open_result
from tests.integration.conftest import cubefactor, free_ports, program, wait_until

pytestmark = pytest.mark.integration

SLURM_CONF = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={home}/munge.socket
SlurmUser=root
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=all Nodes=localhost Default=YES State=UP
"""


@pytest.fixture
def slurm(start, tmp_path, monkeypatch):
    """A one-node Slurm. Its daemons take the host name localhost, so that they listen there alone."""
    if os.geteuid():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Slurm's daemons need root")
    home = tmp_path / "slurm"
    (home / "state").mkdir(parents=True)
    (home / "munge.key").write_bytes(os.urandom(128))
    (home / "slurm.conf").write_text(SLURM_CONF.format(home=home, ports=free_ports(2)))
    monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))
    files = [f"--{name}={home}/munge.{name.split('-')[0]}" for name in ("socket", "key-file", "pid-file", "seed-file")]
    start(program("munged"), "--foreground", "--force", *files)
    wait_until((home / "munge.socket").exists)
    for daemon in "slurmctld", "slurmd":
        start(program("unshare"), "--uts", "sh", "-c", f"hostname localhost && exec {program(daemon)} -D")
    wait_until(lambda: subprocess.run(["sinfo", "-ho", "%t"], capture_output=True).stdout.strip() == b"idle")
    yield
    subprocess.run(["scancel", "--partition=all"], check=True)
    wait_until(lambda: not subprocess.check_output(["squeue", "--noheader"]))


def test_the_slurm_example_runs_on_a_queued_worker(slurm, scene, tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[2] / "configs", tmp_path / "configs")
    shutil.copytree(scene.parent, tmp_path / "demo")
    monkeypatch.chdir(tmp_path)
    cubefactor("run", "configs/slurm.yaml", "--set", "worker_timeout=120")
    assert "Registered to" in next(tmp_path.glob("slurm-*.out")).read_text()
    cubefactor("unmix", scene, "-k", 5, "-o", "threads")
    xr.testing.assert_equal(open_result("demo/slurm"), open_result("threads"))
