"""Unattended runs: a cube larger than the budget, processes against threads, many blocks, and checkpoints."""

import json
import logging
import os
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from distributed import Client, LocalCluster

import cubefactor
from benchmarks.scenes import Scene
from benchmarks.timing import CUBEFACTOR, header, ratio, row, run, timed

LIMIT = "2GB"
LARGE = Scene("large", 10_000, 2000, 200, 8, "int16")  # 8 GB
MILLION = Scene("million", 1024, 1024, 200, 8, "int16")


def bare_write(output: Path) -> float:
    """Seconds to write as many bytes as the job's outputs hold."""
    size, piece = sum(path.stat().st_size for path in output.rglob("*") if path.is_file()), os.urandom(2**23)

    def write() -> None:
        with (output / "bare").open("wb") as file:
            for _ in range(size // len(piece)):
                file.write(piece)

    return timed(write)[0]


def larger_than_memory(folder: Path) -> None:
    header("Job", "File, GB", "Limit", "Peak, GB", "Seconds", "Bare read + write, s", "Times that")
    small = LARGE._replace(name="tenth", height=LARGE.height // 10)
    for scene, job, k, limit in (
        (small, "unmix", 8, LIMIT),
        (LARGE, "unmix", 8, LIMIT),
        (LARGE, "nmf", 30, LIMIT),  # 2.4 GB of abundances
    ):
        path, output = folder / f"{scene.name}.hdr", folder / "out"
        if not path.exists():
            scene.write(folder)
            os.sync()
        seconds, peak, _ = run(*CUBEFACTOR, job, path, "-k", k, "-o", output, "--memory-limit", limit)
        bare = timed(partial(scene.read_through, folder))[0] + bare_write(output)
        size = path.with_suffix(".img").stat().st_size / 1e9
        row(f"`{job} -k {k}`", size, limit, peak / 1e9, seconds, bare, ratio(seconds, bare))
        print(json.loads((output / "run.json").read_text())["timings"], file=sys.stderr)
        shutil.rmtree(output)
    (folder / f"{LARGE.name}.img").unlink()


def two_processes(memory_limit: str = "auto") -> LocalCluster:
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=2, threads_per_worker=1, memory_limit=memory_limit, **loopback)


def processes_against_threads(folder: Path) -> None:
    cube = cubefactor.open_cube(folder / f"{MILLION.name}.hdr")
    jobs = {
        "`unmix`": partial(cubefactor.unmix, cube, 8),
        "`nmf`": partial(cubefactor.nmf, cube, 8),
        "`nmf`, 50 PNMF iterations": partial(cubefactor.nmf, cube, 8, method="pnmf", max_iter=50, tol=0),
        "`nbmf`": partial(cubefactor.nbmf, cube, 8),
    }
    command = partial(run, *CUBEFACTOR, "unmix", cube.encoding["source"], "-k", 8, "-o", folder / "cli", "--overwrite")
    threads, alone = {name: timed(job, 3)[0] for name, job in jobs.items()}, timed(command, 2)[0]
    header("A million pixels", "Two threads, s", "Two running worker processes, s", "Times that")
    with two_processes() as cluster, Client(cluster):
        for name, job in jobs.items():
            seconds = timed(job, 3)[0]
            row(name, threads[name], seconds, ratio(seconds, threads[name]))
        seconds = timed(partial(command, "--scheduler", cluster.scheduler_address), 2)[0]
        row("The `unmix` command, with `--scheduler`", alone, seconds, ratio(seconds, alone))
    seconds = command("--processes")[0]
    row("The same, starting its own with `--processes`", alone, seconds, ratio(seconds, alone))


def many_blocks(folder: Path) -> None:
    """The client and the scheduler share this process, so its CPU time is all that is not the workers'."""
    header("Blocks", "Tasks an iteration", "Scheduler and client, CPU ms an iteration", "kB moved an iteration")
    log, readings = logging.getLogger("cubefactor"), []

    def read_counters(record: logging.LogRecord) -> bool:
        if hasattr(record, "progress"):
            traffic = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
            readings.append([cluster.scheduler.n_tasks, time.process_time() * 1e3, traffic / 1e3])
        return False

    log.setLevel(logging.INFO)
    log.addFilter(read_counters)
    with two_processes() as cluster, Client(cluster):
        for blocks in 64, 256, 1024, 4096:
            size = 4 * MILLION.height * MILLION.width * MILLION.bands // blocks
            cube = cubefactor.open_cube(folder / f"{MILLION.name}.hdr", block_bytes=size)
            readings.clear()
            cubefactor.nmf(cube, 8, method="pnmf", max_iter=10, tol=0, block_size=size)
            row(blocks, *(f"{value:,.0f}" for value in np.median(np.diff(readings, axis=0), axis=0)))


def checkpoints(folder: Path) -> None:
    job = "nmf", folder / f"{MILLION.name}.hdr", "-k", 8, "--method", "pnmf", "--max-iter", 150, "--tol", 0
    run(*CUBEFACTOR, *job, "-o", folder / "out", "--checkpoint-seconds", 0)
    timings = json.loads((folder / "out/run.json").read_text())["timings"]
    print(f"\nThe most frequent checkpoints take {timings['checkpoint'] / timings['iterate']:.1%} of the time.")


if __name__ == "__main__":
    parts = larger_than_memory, processes_against_threads, many_blocks, checkpoints
    with tempfile.TemporaryDirectory() as name:
        MILLION.write(Path(name))
        for part in parts:
            if part.__name__ in sys.argv or len(sys.argv) == 1:
                part(Path(name))
