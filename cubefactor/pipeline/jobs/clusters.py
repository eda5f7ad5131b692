"""Starts or joins the place where a job runs. Whatever starts here listens on loopback unless told otherwise."""

import logging
import math
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Event, Thread
from typing import Any

import dask
import fsspec
from dask.system import CPU_COUNT

import cubefactor
from cubefactor.errors import CubefactorError, InputError
from cubefactor.io.files import shown
from cubefactor.pipeline.compute.engine import Engine
from cubefactor.pipeline.compute.runtime import Runtime, current_runtime, log, single_threaded_blas
from cubefactor.pipeline.data.memory import Budget, block_bytes
from cubefactor.pipeline.settings.base import FitSettings
from cubefactor.pipeline.settings.jobs import Running

LOOPBACK = "127.0.0.1"
_GRACE_SECONDS = 120  # for the other queued workers, once the first has come
_IGNORE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"  # so that they can save a checkpoint
_QUEUES = {"htcondor": "HTCondorCluster", "moab": "MoabCluster"}


@contextmanager
def cluster_runtime(running: Running, settings: FitSettings) -> Iterator[Runtime]:
    """With no place named, the current Dask scheduler: threads, unless the calling program has a client."""
    memory_limit = settings.memory_limit
    with ExitStack() as stack:
        stack.enter_context(single_threaded_blas)
        if running.scheduler or running.scheduler_file or running.jobqueue:
            client = stack.enter_context(_queue(running, stack) if running.jobqueue else _join(running))
            _await_workers(client, running)
            runtime = current_runtime(memory_limit)
        elif running.processes:
            workers = running.workers or CPU_COUNT
            budget = Budget.of_machine(memory_limit, processes=workers + 1)
            stack.enter_context(_start_processes(running, workers))
            runtime = Runtime(Engine(), budget)
        else:
            affordable = Budget.of_machine(memory_limit).affordable_threads(block_bytes(settings))
            stack.enter_context(dask.config.set(num_workers=running.workers or max(min(CPU_COUNT, affordable // 2), 1)))
            runtime = current_runtime(memory_limit)
        if runtime.engine.client:
            stack.enter_context(_watching(runtime.engine.client, running.worker_timeout))
            _require_same_version(runtime.engine.client)
        yield runtime


@contextmanager
def _watching(client: Any, timeout: float) -> Iterator[None]:
    """Dask waits for ever for workers that are gone. Close the client instead, and put its errors into words."""
    from distributed import CancelledError, KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError

    def watch() -> None:
        seen = time.monotonic()
        with suppress(Exception):  # the scheduler is gone, which the job will find by itself
            while not finished.wait(min(timeout, 5)):
                seen = time.monotonic() if client.nthreads() else seen
                if time.monotonic() - seen > timeout:
                    client.close()

    finished = Event()
    Thread(target=watch, daemon=True).start()
    try:
        yield
    except KilledWorker as error:
        raise CubefactorError(
            f"workers keep dying on {error.task}, perhaps for lack of memory: see their logs"
        ) from None
    except CancelledError, ClosedClientError, CommClosedError:
        raise CubefactorError(
            "the cluster's scheduler, or all its workers, were lost. Repeat the command to resume"
        ) from None
    finally:
        finished.set()


def require_visible(runtime: Runtime, urls: list[str]) -> None:
    """Workers read and write their own blocks, so each must find the input and the output under the same names."""
    if runtime.engine.client:
        for worker, unseen in runtime.engine.client.run(_unseen, urls).items():
            if unseen:
                raise InputError(
                    f"the worker {worker} cannot see {shown(unseen[0])}: use a shared filesystem or an object store"
                )


def _unseen(urls: list[str]) -> list[str]:
    def exists(url: str) -> bool:
        filesystem, path = fsspec.url_to_fs(url)
        filesystem.invalidate_cache()
        return filesystem.exists(path)

    return [url for url in urls if not exists(url)]


def _require_same_version(client: Any) -> None:
    def version() -> str:  # nested, so that it travels by value to workers that lack the package
        try:
            import cubefactor
        except ImportError:
            return "no cubefactor"
        return f"cubefactor {cubefactor.__version__}"

    for worker, theirs in client.run(version).items():
        if theirs != f"cubefactor {cubefactor.__version__}":
            raise InputError(f"the worker {worker} has {theirs}, but this is cubefactor {cubefactor.__version__}")


def _dashboard_address(running: Running) -> str:
    host, _, port = (running.dashboard or "0").rpartition(":")
    return f"{host or LOOPBACK}:{port}"


@contextmanager
def _start_processes(running: Running, workers: int) -> Iterator[Any]:
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host=LOOPBACK,
            dashboard_address=_dashboard_address(running),
            scheduler_kwargs={"dashboard": bool(running.dashboard)},
            memory_limit=0,  # the job's own plan keeps to the budget
            preload=[_IGNORE_CTRL_C],
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        if running.dashboard:
            log.info("Dashboard at %s", client.dashboard_link)
        yield client


def _join(running: Running) -> Any:
    from distributed import Client, Security

    place = running.scheduler or running.scheduler_file
    if running.scheduler_file and _unseen([running.scheduler_file]):  # the client would wait for it for ever
        raise InputError(f"there is no scheduler file {place}")
    try:
        security = running.tls_ca and Security(
            tls_ca_file=running.tls_ca,
            tls_client_cert=running.tls_cert,
            tls_client_key=running.tls_key,
            require_encryption=True,
        )
        return Client(running.scheduler, scheduler_file=running.scheduler_file, security=security)
    except (ValueError, TypeError, RuntimeError, FileNotFoundError) as error:
        raise InputError(f"cannot use the scheduler {place}: {error}") from None
    except OSError as error:
        raise CubefactorError(f"cannot reach the scheduler {place}: {error}") from None


def queue_cluster(running: Running) -> Any:
    """The dask-jobqueue cluster, before any job is submitted. `interface` opens its scheduler to other nodes."""
    import dask_jobqueue

    name = str(running.jobqueue)
    options = dict(running.jobqueue_options)
    scheduler = {"dashboard_address": _dashboard_address(running), **options.pop("scheduler_options", {})}
    configured = dask.config.get(f"jobqueue.{name}", {})
    reachable = {"interface", "host"} & {*scheduler, *configured.get("scheduler-options", {}), *options}
    if not reachable and not configured.get("interface"):
        scheduler["host"] = LOOPBACK
    own = options.get("worker_extra_args") or configured.get("worker-extra-args") or []
    options["worker_extra_args"] = ["--dashboard-address", f"{LOOPBACK}:0", *own]
    try:
        return getattr(dask_jobqueue, _QUEUES.get(name, f"{name.upper()}Cluster"))(
            scheduler_options=scheduler, **options
        )
    except (ValueError, TypeError) as error:
        raise InputError(f"jobqueue_options: {error}") from None


def _queue(running: Running, stack: ExitStack) -> Any:
    from distributed import Client

    cluster = stack.enter_context(queue_cluster(running))
    submit = cluster.job_cls.submit_command.split()[0]
    if not shutil.which(submit):
        raise InputError(f"jobqueue = {running.jobqueue!r}, but this machine has no {submit} command")
    jobs = math.ceil((running.workers or 1) / cluster._dummy_job.worker_processes)
    cluster.adapt(minimum_jobs=jobs, maximum_jobs=jobs)  # which also replaces workers that reach their time limit
    return Client(cluster)


def _await_workers(client: Any, running: Running) -> None:
    if client.nthreads():
        return
    log.info("Waiting for a worker to reach %s", client.scheduler.address)
    try:
        client.wait_for_workers(1, timeout=math.ceil(running.worker_timeout))
    except TimeoutError:
        hint = " Workers on other nodes need jobqueue_options.interface, such as ib0." if running.jobqueue else ""
        raise CubefactorError(f"no worker came within {running.worker_timeout:g} s.{hint}") from None
    if running.jobqueue and running.workers:  # memory and tasks are planned once, for the workers that are there
        with suppress(TimeoutError):
            client.wait_for_workers(running.workers, timeout=_GRACE_SECONDS)
