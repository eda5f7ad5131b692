"""The paper's promise: however the work is shared out, the result is the same."""

import gc
import logging
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback
from distributed import Client, LocalCluster, get_task_stream

import cubefactor
from tests.references import distance, mixture

METHODS = ["hals", "pnmf", "papnmf"]
DATA = mixture(12_000, 43, 5).reshape(100, 120, 43)
DATA[40:47] = np.nan


def fit(method, data=DATA, **options):
    return cubefactor.nmf(data, 5, method=method, **{"max_iter": 6, "tol": 0, "block_size": "110kB"} | options)


@contextmanager
def each_iteration(action):
    class Listener(logging.Handler):
        def emit(self, record):
            if hasattr(record, "progress"):
                action(record.progress["iteration"])

    log, listener = logging.getLogger("cubefactor"), Listener()
    log.addHandler(listener)
    log.setLevel(logging.INFO)
    log.propagate = False  # pytest would keep every record
    try:
        yield
    finally:
        log.removeHandler(listener)
        log.setLevel(logging.NOTSET)
        log.propagate = True


def processes(workers):
    return LocalCluster(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")


@pytest.fixture(scope="module")
def alone():
    with dask.config.set(scheduler="sync"):
        return {method: fit(method) for method in METHODS}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("workers", [1, 2, 3, 8, 64])
def test_threads_give_identical_bits(alone, method, workers):
    with dask.config.set(scheduler="threads", num_workers=workers):
        xr.testing.assert_identical(fit(method), alone[method])


@pytest.mark.parametrize("workers", [1, 2, 8])
def test_processes_give_identical_bits(alone, workers):
    with processes(workers) as local, Client(local), get_task_stream() as stream:
        for method in METHODS:
            xr.testing.assert_identical(fit(method), alone[method])
    assert len({task["worker"] for task in stream.data}) >= min(workers, 2)


def test_a_wide_reduction_on_a_cluster_keeps_the_order(cluster):
    with dask.config.set(scheduler="sync"):
        expected = fit("pnmf", block_size="3kB", max_iter=2)
    with Client(cluster):
        xr.testing.assert_identical(fit("pnmf", block_size="3kB", max_iter=2), expected)


def test_data_that_is_already_on_the_cluster_is_used_there(cluster, alone):
    with Client(cluster):
        held = da.from_array(DATA, (13, 50, 20)).persist()
        xr.testing.assert_identical(fit("pnmf", held), alone["pnmf"])


def test_small_data_iterates_inside_one_task(cluster):
    with Client(cluster), get_task_stream() as stream:
        result = fit("pnmf", da.from_array(DATA, (50, -1, -1)), block_size=None, max_iter=100)
    assert len(stream.data) < 10
    xr.testing.assert_identical(result, fit("pnmf", block_size=None, max_iter=100))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("rows", [100, 25], ids=["large", "small"])
def test_block_size_changes_little(method, rows):
    first, *others = (
        fit(method, DATA[:rows], block_size=size, max_iter=60, tol=None) for size in (None, "9kB", "110kB", "700kB")
    )
    for other in others:
        assert distance(other.endmembers, first.endmembers) < 1e-4
        assert distance(other.abundances.fillna(0), first.abundances.fillna(0)) < 1e-4


def graph_sizes_and_memory():
    sizes, memory = [], {}

    def measure(iteration):
        if iteration in (50, 500):
            gc.collect()
            memory[iteration] = tracemalloc.get_traced_memory()[0]

    fit("pnmf", max_iter=1)
    tracemalloc.start()
    with Callback(start=lambda graph: sizes.append(len(graph))), each_iteration(measure):
        fit("pnmf", max_iter=500, block_size="600kB")
    return sizes, memory


def test_graph_and_memory_stay_flat_on_threads():
    with ProcessPoolExecutor(1, get_context("spawn")) as apart:  # from the other tests' scheduler, which allocates too
        sizes, memory = apart.submit(graph_sizes_and_memory).result()
    assert len(sizes) >= 500
    assert max(sizes) == sizes[10]
    assert memory[500] - memory[50] < 100_000  # one round's coefficients are 240 kB


def test_the_schedulers_graph_stays_flat(cluster):
    tasks = []
    with Client(cluster), each_iteration(lambda _: tasks.append(len(cluster.scheduler.tasks))):
        fit("pnmf", max_iter=500, block_size="1.1MB")
    assert max(tasks[400:]) <= 1.2 * max(tasks[:100])


def test_losing_and_gaining_workers_changes_nothing():
    expected = fit("pnmf", max_iter=40)
    with processes(2) as local, Client(local):

        def disturb(iteration):
            if iteration in (8, 30):
                victim = next(iter(local.workers.values()))
                victim.process.process._process.kill()  # its nanny starts another
            if iteration == 15:
                local.scale(3)

        with each_iteration(disturb):
            xr.testing.assert_identical(fit("pnmf", max_iter=40), expected)
