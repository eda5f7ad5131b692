"""Every job and method, by each interface, on each scheduler, at each size, beside its best peer or a physical limit.

A command or a configuration is timed as a whole process, and so is its peer's script. A Python call is timed from
opening the file to the result in memory, after imports, and so is its peer. A ratio is a lower bound, marked ≥, if the
peer was stopped or ended with a higher error. Arguments pick sections: chip, million, larger, odd, batch, tools.
"""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from functools import cache, partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from distributed import Client

import cubefactor
from benchmarks.mixtures import DATA
from benchmarks.operations import bare_write, two_processes
from benchmarks.peers import ITERATIONS
from benchmarks.scenes import Scene
from benchmarks.timing import CUBEFACTOR, header, peak_memory, ratio, row, run, timed

CHIP = Scene("chip", 100, 100, 978, 13, "float64")
MILLION = Scene("million", 1024, 1024, 61, 13, "int16")
LARGER = Scene("larger", 3072, 1024, 61, 3, "float64")  # 1.5 GB on disk
NARROW_CHIP = Scene("narrow", 100, 100, 61, 3, "int16")
FLIGHT_LINE = Scene("line", 6000, 64, 224, 30, "int16", half_empty=True)
LIMIT = "800MB"  # for the job on threads, and for each worker process
PEER_SECONDS, BATCH_SECONDS = 20, 80  # a peer that takes longer is stopped, and counted as if it had finished then
EQUAL_ERROR = 1.1  # times ours: a peer within this counts as equally good
INTERFACES, SCHEDULERS = ("command", "config", "Python"), ("threads", "distributed")


class Task(NamedTuple):
    label: str
    job: str
    settings: dict[str, Any]
    peers: tuple[str, ...]


_FITTERS = "scikit-learn NMF", "MiniBatchNMF", "nmf-torch"
_UPDATERS, _ROUNDS = ("scikit-learn mu", "nmf-torch mu", "dask.array"), {"max_iter": ITERATIONS, "tol": 0}
HALS, PNMF, PAPNMF, BLIND, KNOWN, NBMF = TASKS = (
    Task("nmf, hals", "nmf", {}, _FITTERS),
    Task("nmf, pnmf", "nmf", {"method": "pnmf", **_ROUNDS}, _UPDATERS),
    Task("nmf, papnmf", "nmf", {"method": "papnmf", **_ROUNDS}, _UPDATERS),
    Task("unmix", "unmix", {}, _FITTERS),
    Task("unmix, known", "unmix", {"endmembers": True}, ("nnls loop",)),
    Task("nbmf", "nbmf", {}, ("neal loop",)),
)


class Peer(NamedTuple):
    name: str
    script: float  # seconds
    work: float
    error: float  # NaN if it was stopped

    def seconds(self, interface: str) -> float:
        return self.work if interface == "Python" else self.script

    def falls_short_of(self, error: float) -> bool:
        return bool(self.error > EQUAL_ERROR * error)


@cache
def run_peer(name: str, path: Path, k: int, iterations: int = ITERATIONS) -> Peer:
    line = sys.executable, "-m", "benchmarks.peers", name, path.parent, path.name.replace(".hdr", ".img"), k, iterations
    name += f", {iterations} iterations" * (name in _UPDATERS)
    patience = BATCH_SECONDS if "*" in path.name else PEER_SECONDS
    try:
        seconds, output = timed(partial(subprocess.check_output, [*map(str, line)], timeout=patience))
    except subprocess.TimeoutExpired:
        return Peer(f"{name}, stopped", patience, patience, math.nan)
    figures = json.loads(output.splitlines()[-1])
    return Peer(name, seconds + figures["extra"], figures["work"], figures["error"])


def best_peer(task: Task, path: Path, k: int, interface: str, error: float) -> Peer:
    """The fastest that matches `error` or was stopped; failing that, the one that comes closest."""
    peers = {name: run_peer(name, path, k) for name in task.peers if "torch" not in name or find_spec("nmf")}
    if task.peers == _UPDATERS:  # one algorithm, so the fastest of them is given more iterations until it matches
        name = min(peers, key=lambda name: peers[name].seconds(interface))
        for peer in (run_peer(name, path, k, times * ITERATIONS) for times in (1, 2, 4)):
            if not peer.falls_short_of(error):
                break
        return peer
    equals = [peer for peer in peers.values() if not peer.falls_short_of(error)]
    if not equals:
        return min(peers.values(), key=lambda peer: peer.error)
    return min(equals, key=lambda peer: peer.seconds(interface))


def measure(task: Task, path: Path, settings: dict, interface: str, cluster: Any) -> tuple[float, int, float]:
    """Seconds, peak bytes and error."""
    folder, settings = path.parent, settings | task.settings
    if settings.pop("endmembers", None):
        settings = settings | {"k": None, "endmembers": str(path.with_suffix(".csv"))}
    if interface == "Python":
        opener = np.load if path.suffix == ".npy" else cubefactor.open_cube
        with Client(cluster) if cluster else nullcontext(), peak_memory([os.getpid()]) as peak:
            seconds, result = timed(
                lambda: getattr(cubefactor, task.job)(opener(path), **settings), 1 + (path.stem != "larger")
            )
        return seconds, peak[0], float(result.error[-1])
    settings = {key: value for key, value in settings.items() if value is not None} | {"output": str(folder / "out")}
    settings |= {"scheduler": cluster.scheduler_address} if cluster else {}
    shutil.rmtree(folder / "out", ignore_errors=True)
    if interface == "config":
        (folder / "job.yaml").write_text(yaml.safe_dump({"job": task.job, "input": str(path), **settings}))
        line = ["run", folder / "job.yaml"]
    else:
        flags = ((f"--{key.replace('_', '-')}" if key != "k" else "-k", value) for key, value in settings.items())
        line = [task.job, path, *(part for flag in flags for part in flag)]
    seconds, peak, _ = run(
        *CUBEFACTOR, *line, others=[worker.pid for worker in cluster.workers.values()] if cluster else []
    )
    return seconds, peak, np.mean([json.loads(file.read_text())["error"] for file in folder.glob("out/**/run.json")])


def compare(
    title: Any, path: Path, k: int, tasks=TASKS, interfaces=INTERFACES, schedulers=SCHEDULERS, limit=None
) -> None:
    """With `limit`, the seconds of a bare read, there is no peer: none of them runs in that memory."""
    print(f"\n{title}")
    header(
        "Job", "Interface", "Scheduler", "Seconds", "Peak, GB", "Error", "Against", "Its seconds", "Its error", "Ahead"
    )
    settings = {"k": k, "memory_limit": limit and LIMIT}
    for scheduler in schedulers:
        with two_processes(LIMIT if limit else "auto") if scheduler == "distributed" else nullcontext() as cluster:
            for task, interface in product(tasks, interfaces):
                if cluster and interface == interfaces[0]:  # workers that are already running have loaded their kernels
                    measure(task, path.with_name("narrow.hdr"), {"k": 3, "block_size": "1MB"}, "Python", cluster)
                seconds, peak, error = measure(task, path, settings, interface, cluster)
                read = limit and Peer("a bare read", limit, limit, error)
                peer = read or best_peer(task, path, k, interface, error)
                theirs, at_least = (
                    peer.seconds(interface),
                    "≥ " * (math.isnan(peer.error) or peer.falls_short_of(error)),
                )
                its_error = "" if read or math.isnan(peer.error) else f"{peer.error:.4f}"
                figures = seconds, peak / 1e9, f"{error:.4f}", peer.name, theirs, its_error
                row(task.label, interface, scheduler, *figures, at_least + ratio(theirs, seconds))


def chip(folder: Path) -> None:
    compare(CHIP, CHIP.write(folder), CHIP.k)


def million(folder: Path) -> None:
    compare(MILLION, MILLION.write(folder), MILLION.k)


def larger(folder: Path) -> None:
    path = LARGER.write(folder)
    compare(f"{LARGER}, in {LIMIT}", path, LARGER.k, limit=timed(partial(LARGER.read_through, folder), 2)[0])
    path.with_suffix(".img").unlink()


def odd(folder: Path) -> None:
    some = {"interfaces": ("command", "Python"), "schedulers": ("threads",)}
    compare(NARROW_CHIP, folder / "narrow.hdr", NARROW_CHIP.k, **some)
    compare(FLIGHT_LINE, FLIGHT_LINE.write(folder), FLIGHT_LINE.k, **some)
    np.save(folder / "faces.npy", cubefactor.open_images(DATA / "faces/orl").values.reshape(400, -1))
    compare("ORL faces: 400 x 10,304, k = 30", folder / "faces.npy", 30, (HALS, PNMF, NBMF), **some)


def batch(folder: Path) -> None:
    for seed in range(200):
        NARROW_CHIP._replace(name=f"batch{seed}", seed=seed).write(folder)
    compare("A batch of 200 narrow chips", folder / "batch*.hdr", NARROW_CHIP.k, (HALS, BLIND), ("config",))


def tools(folder: Path) -> None:
    path, started = MILLION.write(folder), run(sys.executable, "-c", "import rasterio, xarray")[0]
    read = timed(partial(MILLION.read_through, folder))[0]
    run(*CUBEFACTOR, "unmix", path, "-k", MILLION.k, "-o", folder / "result")
    size = "--height", MILLION.height, "--width", MILLION.width, "--bands", MILLION.bands
    print(f"\nTools, on {MILLION}")
    header(
        "Command", "Seconds", "Peak, GB", "Importing rasterio and xarray, and a bare read and write, s", "Times that"
    )
    for name, arguments, reading in (
        ("info", [path], 0),
        ("ingest", [path, folder / "written/copy.zarr"], read),
        ("simulate", [folder / "written/scene.hdr", *size], 0),
        ("report", [folder / "result"], 0),
    ):
        (folder / "written").mkdir()
        seconds, peak, _ = run(*CUBEFACTOR, name, *arguments)
        limit = started + reading + bare_write(folder / "written")
        row(name, seconds, peak / 1e9, limit, ratio(seconds, limit))
        shutil.rmtree(folder / "written")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        NARROW_CHIP.write(Path(name))
        for section in chip, million, larger, odd, batch, tools:
            if section.__name__ in sys.argv or len(sys.argv) == 1:
                section(Path(name))
