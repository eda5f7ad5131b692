"""The experiments of Robila and Maciak's Section IV, on the product's own loop."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import dask.threaded
import numpy as np
import pandas as pd
from dask.system import CPU_COUNT
from dask.task_spec import Task
from dask.typing import Key

from cubefactor.pipeline import nmf
from cubefactor.pipeline.compute.engine import Engine, Held
from cubefactor.pipeline.compute.runtime import Runtime, log, single_threaded_blas
from cubefactor.pipeline.data import memory
from cubefactor.pipeline.data.matrix import Matrix
from cubefactor.pipeline.data.sources import Data, Source
from cubefactor.pipeline.loop import Fit, iterate
from cubefactor.pipeline.settings.nmf import NmfSettings
from cubefactor.pipeline.settings.scaling import ScalingSettings

METHODS = ("pnmf", "papnmf")
FIRST_STEPS = (0.0001, 0.001, 0.01, 0.1, 1.0)


class Tables(NamedTuple):
    timings: pd.DataFrame  # by method and workers
    errors: pd.DataFrame  # by method, seed and round
    steps: pd.DataFrame  # of papnmf, by first step and round


class Timing(NamedTuple):
    """A row of `Tables.timings`. Times and their ratios are medians over the starts."""

    method: str
    workers: int
    cores: int
    blocks: int
    seconds: float
    sequential_seconds: float
    speedup: float
    overhead: float
    load_ratio: float
    identical: bool  # in every round's error and in the basis, to one thread on the same blocks
    error_drift: float  # the largest difference from the sequential run's error: other blocks round differently


class Run(NamedTuple):
    seconds: float  # that the rounds took
    busy: np.ndarray  # the CPU seconds of each worker's tasks
    errors: list[float]
    basis: np.ndarray

    @property
    def overhead(self) -> float:
        """Eq. 15."""
        return 1 - float(self.busy.mean()) / self.seconds

    @property
    def load_ratio(self) -> float:
        """Undefined if a worker had nothing to do."""
        return float(self.busy.max() / self.busy.min()) if self.busy.all() else math.nan

    def agrees_with(self, other: Run) -> bool:
        return self.errors == other.errors and np.array_equal(self.basis, other.basis)


def study(data: Data, settings: ScalingSettings) -> Tables:
    """Speedup is against the sequential run: one thread, no scheduler, and blocks as large as the `nmf` job's."""
    source = Source.of(data)
    nmf.require_rank(settings.k, source.samples, int(source.good.sum()))
    source = replace(source, grid=source.grid.reshape(-1, 1, source.grid.shape[2]))  # so that blocks can be equal
    fit = NmfSettings.pick({**dict(settings), "init": "random"})
    with single_threaded_blas:
        bench = _Bench(source, fit, settings)
        steps = bench.steps()
        bench.run("pnmf")  # now every kernel is loaded, and timing can begin
        sequential = {method: bench.time(method) for method in METHODS}
        errors = _errors(sequential, settings.seed, bench.matrix.rms)
        del bench  # one copy of the data at a time
        counts = [2**power for power in range(settings.max_workers.bit_length())]
        rows = [row for workers in counts for row in _parallel(source, fit, settings, workers, sequential)]
    return Tables(pd.DataFrame(sorted(rows, key=lambda row: METHODS.index(row.method))), errors, steps)


def _errors(runs: Mapping[str, list[Run]], first_seed: int, rms: float) -> pd.DataFrame:
    rows = [
        (method, seed, number, error, error * rms)
        for method in METHODS
        for seed, run in enumerate(runs[method], first_seed)
        for number, error in enumerate(run.errors, 1)
    ]
    return pd.DataFrame(rows, columns=["method", "seed", "round", "error", "rmse"])


def _parallel(
    source: Source, fit: NmfSettings, settings: ScalingSettings, workers: int, sequential: Mapping[str, list[Run]]
) -> Iterator[Timing]:
    """Each worker has one equal block (Eq. 13), or several where that would be larger than the job's."""
    share = 4 * max(source.grid.shape[2], nmf.demand(fit).layers) * math.ceil(source.samples / workers)
    fit = fit.model_copy(update={"block_size": min(share, memory.block_bytes(fit))})
    bench = _Bench(source, fit, settings.model_copy(update={"repeats": 1}))
    alone = {method: bench.time(method)[0] for method in METHODS}
    del bench
    with ThreadPoolExecutor(workers) as pool:
        bench = _Bench(source, fit, settings, _TimedThreads(pool, workers))
        for method in METHODS:
            runs = bench.time(method)
            seconds, baseline = (median(run.seconds for run in own) for own in (runs, sequential[method]))
            yield Timing(
                method,
                workers,
                cores=CPU_COUNT,
                blocks=len(bench.matrix.layout.windows),
                seconds=seconds,
                sequential_seconds=baseline,
                speedup=baseline / seconds,
                overhead=median(run.overhead for run in runs),
                load_ratio=median(run.load_ratio for run in runs),
                identical=runs[0].agrees_with(alone[method]),
                error_drift=float(np.abs(np.subtract(runs[0].errors, sequential[method][0].errors)).max()),
            )
    log.info("Timed %d worker(s) on %d core(s)", workers, CPU_COUNT)


class _TimedThreads(Engine):
    """Dask's threaded scheduler. A pass deals its tasks to the workers in turn, and each adds its CPU time to theirs.

    CPU time leaves out all waiting, as the paper's thread time does: for other tasks, for a core and for the GIL.
    """

    def __init__(self, pool: ThreadPoolExecutor, workers: int) -> None:
        super().__init__(partial(dask.threaded.get, pool=pool))
        self._workers = workers
        self.spent: list[tuple[int, float]] = []

    @property
    def threads(self) -> int:
        return self._workers

    def hold(self, graph: Mapping[Key, Any], keys: Sequence[Key]) -> list[Held]:
        timed = {
            key: Task(key, partial(self._timed, place % self._workers, graph[key].func), *graph[key].args)
            for place, key in enumerate(keys)
        }
        return super().hold({**graph, **timed}, keys)

    def _timed(self, worker: int, function: Any, *arguments: Any) -> Any:
        began = time.thread_time()
        value = function(*arguments)
        self.spent.append((worker, time.thread_time() - began))
        return value


class _Started(NamedTuple):
    """A method whose start is already made, so that the loop runs nothing but rounds."""

    model_type: type
    advance: Any
    first: Any

    def start(self) -> Any:
        return self.first


class _Bench:
    """The data, loaded for some `threads`, or for a run in the calling thread."""

    def __init__(
        self, source: Source, fit: NmfSettings, settings: ScalingSettings, threads: _TimedThreads | None = None
    ) -> None:
        runtime = Runtime(threads or Engine.in_this_thread(), memory.Budget.of_machine(fit.memory_limit), quiet=True)
        self.matrix = Matrix([source], fit, nmf.demand(fit), runtime)
        nmf.require_rank(fit.k, self.matrix.samples, self.matrix.features)
        self.fit, self.settings, self.spent = fit, settings, threads.spent if threads else []

    def steps(self) -> pd.DataFrame:
        rounds = range(1, self.settings.max_iter + 1)
        runs = [
            pd.DataFrame({"first_step": size, "round": rounds, **self.run("papnmf", step_size=size).history})
            for size in FIRST_STEPS
        ]
        return pd.concat(runs, ignore_index=True)

    def time(self, method: str) -> list[Run]:
        runs, runtime = [], self.matrix.runtime
        for repeat in range(self.settings.repeats):
            done = self.run(method, seed=self.settings.seed + repeat)
            workers, seconds = np.reshape(self.spent, (-1, 2)).T
            busy = np.bincount(workers.astype(int), seconds, runtime.engine.threads)
            runs.append(Run(runtime.timings["iterate"], busy, done.history["error"], done.model.basis))
        return runs

    def run(self, name: str, **changes: Any) -> Fit:
        method = nmf.METHODS[name](self.matrix, self.fit.model_copy(update=changes))
        started = _Started(method.model_type, method.advance, method.start())
        self.spent.clear()
        self.matrix.runtime.timings.clear()
        return iterate(started, self.matrix, max_iter=self.settings.max_iter, tol=0)
