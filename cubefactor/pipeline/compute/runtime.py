"""Where a fit runs: its scheduler, memory, scratch space and checkpoints. None of these changes its result."""

import atexit
import logging
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from threading import Lock
from typing import Any
from uuid import uuid4

import dask
from threadpoolctl import ThreadpoolController

from cubefactor.pipeline.compute.engine import Engine
from cubefactor.pipeline.compute.states import remove
from cubefactor.pipeline.data.memory import Budget

log = logging.getLogger("cubefactor")


@dataclass
class Runtime:
    engine: Engine
    budget: Budget
    workspace: str | None = None  # a job's own folder, which all workers see and which outlives a crash
    identity: str = ""  # of the job's input and settings; a checkpoint is resumed only under the same one
    overwrite: bool = False  # whether a checkpoint under another identity is discarded, rather than refused
    checkpoint_seconds: float = 30.0
    quiet: bool = False  # whether iterations go unlogged
    timings: dict[str, float] = field(default_factory=dict)  # seconds in each stage, for run.json
    notes: dict[str, Any] = field(default_factory=dict)  # more for run.json: whatever may differ between equal runs
    previews: list[Any] = field(default_factory=list)  # a glimpse of each source's data, for the report

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.timings[name] = self.timings.get(name, 0.0) + time.perf_counter() - began

    @property
    def can_spill(self) -> bool:
        """Outside a job, a cluster may share no folder. Its workers then spill by themselves."""
        return bool(self.workspace) or not self.engine.client

    def scratch(self) -> str:
        """The name of a new folder, which is removed with the job's workspace or when Python exits."""
        if self.workspace:
            return f"{self.workspace}/scratch/{uuid4().hex}"
        folder = tempfile.mkdtemp(prefix="cubefactor-", dir=dask.config.get("temporary_directory", None))
        atexit.register(remove, folder)
        return folder


@lru_cache(maxsize=1)
def _thread_pools(modules: int) -> ThreadpoolController:
    """The search for loaded libraries takes milliseconds, and finds nothing new until more `modules` are imported."""
    return ThreadpoolController()


class _SingleThreadedBlas(AbstractContextManager[None]):
    """Tasks are the parallelism, and BLAS's own would change bits. The last of overlapping fits lifts the limit."""

    def __init__(self) -> None:
        self._lock, self._users = Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limits = _thread_pools(len(sys.modules)).limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limits.restore_original_limits()


single_threaded_blas = _SingleThreadedBlas()


def current_runtime(memory_limit: int | None) -> Runtime:
    engine = Engine()
    budget = Budget.of_cluster(engine.client, memory_limit) if engine.client else Budget.of_machine(memory_limit)
    return Runtime(engine, budget)


@contextmanager
def library_runtime(memory_limit: int | None) -> Iterator[Runtime]:
    """The runtime of a call from Python: the current Dask scheduler, and no files unless memory runs short."""
    with single_threaded_blas:
        yield current_runtime(memory_limit)
