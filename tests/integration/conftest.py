"""Real servers, each on loopback and ended with its test."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

DASK = Path(sys.executable).with_name("dask")


def free_ports(count):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if outcome := condition():
                return outcome
        time.sleep(0.1)
    raise TimeoutError(f"{condition} did not hold within {seconds} s")


def program(name):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return found


def cubefactor(*arguments, status=0):
    line = [sys.executable, "-m", "cubefactor", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture
def start(tmp_path):
    """Starts a program in a process group of its own, with its output in a log file."""
    started = []

    def start(*line, **options):
        with (tmp_path / f"{len(started)}-{Path(line[0]).name}.log").open("w") as log:
            process = subprocess.Popen([*map(str, line)], stdout=log, stderr=log, start_new_session=True, **options)
        started.append(process)
        return process

    yield start
    for process in reversed(started):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def dask_cluster(start, tmp_path):
    """Starts `dask scheduler`, and returns its scheduler file and a function that adds a `dask worker`."""

    def launch(*security):
        file = tmp_path / "scheduler.json"
        common = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file
        start(DASK, "scheduler", "--port", 0, *common, *security)
        wait_until(lambda: file.read_text().endswith("}"))
        worker = DASK, "worker", "--nthreads", 1, "--no-nanny", "--memory-limit", "4GB", *common, *security
        return file, lambda *before, **options: start(*before, *worker, **options)

    return launch
