"""Runs small task graphs on the current Dask scheduler, and leaves the results where they were computed."""

import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any
from uuid import uuid4

import dask
import dask.threaded
from dask.system import CPU_COUNT
from dask.task_spec import DataNode, Task, TaskRef
from dask.tokenize import normalize_token
from dask.typing import Key

type Held = DataNode | TaskRef  # a value here or a future on a cluster; as a task's argument, it stands for the value


class _Graph(dict[Key, Any]):
    """Its keys are new, so a client need not pickle and hash every task to tell it from other graphs."""


normalize_token.register(_Graph, lambda _: uuid4().hex)


class Engine:
    def __init__(self, get: Callable[..., Any] | None = None) -> None:
        self._get = get or dask.base.get_scheduler() or dask.threaded.get
        self.client: Any = getattr(self._get, "__self__", None)  # the `distributed` client, if that is the scheduler
        # A client sends at most every 10 ms, so futures released just before a pass would hold that pass up.
        self._recent: deque[list[Held]] = deque(maxlen=2)

    @classmethod
    def in_this_thread(cls) -> Engine:
        return cls(dask.get)

    @property
    def threads(self) -> int:
        """How many tasks run at once."""
        if self.client:
            return max(sum(self.client.nthreads().values()), 1)
        return 1 if self._get is dask.get else dask.config.get("num_workers", None) or CPU_COUNT

    def hold(self, graph: Mapping[Key, Any], keys: Sequence[Key]) -> list[Held]:
        if self._get is dask.get and len(graph) == 1:  # a round on a small sample takes less time than scheduling it
            return [DataNode(None, graph[key]()) for key in keys]
        if not self.client:
            return [DataNode(None, value) for value in self._get(graph, list(keys))]
        with warnings.catch_warnings():
            # An array in memory travels in the graph, since scattered data would be lost with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            held = self.client.get(_Graph(graph), list(keys), sync=False)
        self._recent.append(held)
        return held

    def forget_recent(self) -> None:
        """Or the loss of a worker would replay the tasks behind them, which a checkpoint is meant to end."""
        self._recent.clear()

    def gather(self, held: Sequence[Any]) -> list[Any]:
        futures = [item for item in held if not isinstance(item, DataNode)]
        fetched = iter(self.client.gather(futures) if futures else ())
        return [item.value if isinstance(item, DataNode) else next(fetched) for item in held]

    def map(self, function: Callable[..., Any], items: Iterable[Any], *shared: Any) -> list[Any]:
        """[function(item, *shared) for item in items], as parallel tasks. `shared` travels once."""
        return self.gather(self._submit(function, items, shared))

    def as_completed(self, function: Callable[..., Any], items: Iterable[Any], *shared: Any) -> Iterator[Any]:
        """The results of `map` in any order, without those of tasks on which workers keep dying."""
        held = self._submit(function, items, shared)
        if not self.client:
            yield from self.gather(held)
            return
        from distributed import KilledWorker, as_completed

        yield from (
            future.result() for future in as_completed(held) if not isinstance(future.exception(), KilledWorker)
        )

    def _submit(self, function: Callable[..., Any], items: Iterable[Any], shared: tuple[Any, ...]) -> list[Held]:
        name = task_name(function)
        common = DataNode(f"shared-{name}", shared)
        tasks = [Task((name, i), _call, function, item, TaskRef(common.key)) for i, item in enumerate(items)]
        graph = {node.key: node for node in (common, *tasks)}
        return self.hold(graph, [task.key for task in tasks])

    def compute(self, *collections: Any) -> tuple[Any, ...]:
        return dask.compute(*collections, scheduler=self._get)


def task_name(function: Callable[..., Any]) -> str:
    """A fresh key prefix, under which the dashboard groups the tasks of `function`."""
    return f"{getattr(function, '__name__', 'task').strip('_')}-{uuid4().hex}"


def _call(function: Callable[..., Any], item: Any, shared: tuple[Any, ...]) -> Any:
    return function(item, *shared)
