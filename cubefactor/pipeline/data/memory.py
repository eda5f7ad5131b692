"""Plans a job's memory before it starts: the size of a block, and how much stays loaded between passes."""

from functools import cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from dask.utils import format_bytes

from cubefactor.errors import InputError
from cubefactor.io.blocks import BLOCK_BYTES
from cubefactor.pipeline.settings.base import FitSettings

PROCESS_BYTES = 450 * 2**20  # the interpreter, the libraries, the compiler and the report
_SMALLEST_BLOCK = 2**20
_BLOCKS_IN_A_TASK = 5  # a block as stored, converted and screened, and what is computed from it
_USABLE = 0.75  # of what is left; the allocator does not hand everything back at once
_WORKER_SHARE = 0.6  # a `distributed` worker starts to spill at this share of its limit


class Budget(NamedTuple):
    """`limit` bytes for all the processes of the job, of which `free` are not taken by the processes themselves."""

    limit: int
    free: int

    @classmethod
    def of_machine(cls, limit: int | None, processes: int = 1) -> Budget:
        if limit:
            return cls(limit, limit - processes * PROCESS_BYTES)
        unused = min(_machine_bytes() - psutil.Process().memory_info().rss, psutil.virtual_memory().available)
        return cls(_machine_bytes(), int(_USABLE * unused) - (processes - 1) * PROCESS_BYTES)

    @classmethod
    def of_cluster(cls, client: Any, limit: int | None) -> Budget:
        """The workers' own limits. `limit`, which is for this machine, serves only if they have none."""
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        if not workers or not all(worker["memory_limit"] for worker in workers):
            return cls.of_machine(limit)
        total = sum(worker["memory_limit"] for worker in workers)
        return cls(total, int(_WORKER_SHARE * max(total - len(workers) * PROCESS_BYTES, total / 4)))

    def share(self, parts: int) -> Budget:
        return self._replace(free=self.free // parts)

    def affordable_threads(self, block_bytes: int) -> int:
        return self.free // (_BLOCKS_IN_A_TASK * block_bytes)


@cache
def _machine_bytes() -> int:
    """`distributed.system` knows of containers and Slurm allocations. It is run alone, as its package loads slowly."""
    package: Any = find_spec("distributed")
    spec: Any = spec_from_file_location("system", Path(package.origin).with_name("system.py"))
    spec.loader.exec_module(system := module_from_spec(spec))
    return system.MEMORY_LIMIT


class Plan(NamedTuple):
    kept_share: float  # of the blocks; the others are read again in every pass
    spills: bool  # whether coefficients and maps wait on disk between passes
    peak: int  # bytes, projected


def block_bytes(settings: FitSettings) -> int:
    """The size of a block. Neither the machine nor the number of workers has a say, so neither changes a result."""
    if settings.block_size or not settings.memory_limit:
        return settings.block_size or BLOCK_BYTES
    return min(max((settings.memory_limit - PROCESS_BYTES) // 32, _SMALLEST_BLOCK), BLOCK_BYTES)


def plan(budget: Budget, *, threads: int, block: int, data: int, state: int, fixed: int) -> Plan:
    """Share out the budget. `state` is all coefficients or maps, and `fixed` is the sample and the basis, in bytes."""
    working = threads * _BLOCKS_IN_A_TASK * block + fixed
    overhead = budget.limit - budget.free
    if working > budget.free:
        raise InputError(
            f"a memory limit of {format_bytes(budget.limit)} cannot work: this job needs at least "
            f"{format_bytes(overhead + working)}, which is {format_bytes(overhead)} for its processes and "
            f"{format_bytes(working)} to work on {threads} block(s) of {format_bytes(block)} at once. "
            "Raise --memory-limit or lower --workers"
        )
    room = _USABLE * (budget.free - working)
    states = 3 * state  # the last round's, this round's, and a trial that was turned down
    spills = states > room
    kept = min(data, room - (0 if spills else states))
    return Plan(kept / data, spills, int(PROCESS_BYTES + working + kept + (0 if spills else states)))
