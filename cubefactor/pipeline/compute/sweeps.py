"""One pass over all blocks: map, then reduce in a fixed order.

Sums are added along a tree that splits the blocks into even and odd, again and again. A task takes one subtree, every
G-th block for a power of two G, so G can suit the workers without changing a bit of the result. Interleaving also
shares out stretches of no data evenly.
"""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from cubefactor.pipeline.compute.allocator import reuse_freed_memory
from cubefactor.pipeline.compute.engine import Engine, task_name
from cubefactor.pipeline.compute.states import ArrayFile, Outcome, States, resolve

type Combine = Callable[[Any, Any], Any]
_MOST_BLOCKS_IN_A_TASK = 32
_FAN_IN = 16


def add(first: Any, second: Any) -> Any:
    """Add sums: tuples field by field, and anything else with +, which joins lists."""
    if not isinstance(first, tuple):
        return None if first is None else first + second
    return getattr(type(first), "_make", tuple)(add(*pair) for pair in zip(first, second, strict=True))


class Pass(NamedTuple):
    """`step(block, state, *arguments)` gives (state, sums). New states go to files in `folder`, if there is one."""

    step: Callable[..., tuple[Any, Any]]
    arguments: tuple[Any, ...]
    combine: Combine = add
    folder: str | None = None


class Groups:
    """The blocks, numbered 0 to `blocks` − 1, dealt out to tasks."""

    def __init__(self, engine: Engine, blocks: int) -> None:
        threads = engine.threads
        even = threads & (threads - 1) == 0
        wanted = max(threads if even else 4 * threads, -(-blocks // _MOST_BLOCKS_IN_A_TASK))
        self.count = 1 << (wanted - 1).bit_length()
        self.engine, self.numbers = engine, [range(g, blocks, self.count) for g in range(min(self.count, blocks))]

    def deal(self, items: Sequence[Any]) -> States:
        return States([DataNode(None, Outcome([items[i] for i in numbers])) for numbers in self.numbers])

    def collect(self, states: States) -> list[Any]:
        outcomes = self.engine.gather(states.groups)
        self.engine.forget_recent()
        return [outcomes[i % self.count].items[i // self.count] for i in range(sum(map(len, self.numbers)))]

    def run(
        self, work: Pass, blocks: States, states: States | None, upstream: Mapping[Key, Any] | None = None
    ) -> tuple[States, Any]:
        name = task_name(work.step)
        olds: Sequence[Any] = states.groups if states else [None] * len(self.numbers)
        shared = DataNode(f"shared-{name}", work)
        # One copy of the arguments for each of a few tasks is quicker than a trip through the scheduler.
        argument = work if len(self.numbers) <= _FAN_IN else TaskRef(shared.key)
        tasks = [
            Task((name, g), _run_group, argument, numbers, held, old)
            for g, (numbers, held, old) in enumerate(zip(self.numbers, blocks.groups, olds, strict=True))
        ]
        graph = {**(upstream or {}), **{node.key: node for node in tasks}}
        if argument is not work:
            graph[shared.key] = shared
        keys = [task.key for task in tasks]
        if self.engine.client:
            held = self.engine.hold(graph, keys + _add_reduction(graph, keys, work.combine))
            outcomes, sums = held[: len(keys)], self.engine.gather(held[len(keys) :])
        else:
            outcomes = self.engine.hold(graph, keys)
            sums = [outcome.sums for outcome in self.engine.gather(outcomes)]
        if work.folder:  # the names of files need no worker to hold them, and no lineage
            self.engine.forget_recent()
            outcomes = [
                DataNode(None, Outcome([ArrayFile.at(work.folder, i) for i in group])) for group in self.numbers
            ]
        return States(outcomes), _fold(work.combine, *sums)


def _add_reduction(graph: dict[Key, Any], keys: list[Key], combine: Combine) -> list[Key]:
    """Add the tasks that fold the sums of `keys` on the cluster until few are left, and return the keys of those."""
    name = task_name(combine)
    level = [Task((name, 0, i), attrgetter("sums"), TaskRef(key)) for i, key in enumerate(keys)]
    while True:
        graph.update({task.key: task for task in level})
        if len(level) <= _FAN_IN:
            return [task.key for task in level]
        width = (1 << (len(level) - 1).bit_length()) // _FAN_IN
        level = [
            Task((name, len(level), i), _fold, combine, *(task.ref() for task in level[i::width])) for i in range(width)
        ]


def _fold(combine: Combine, *sums: Any) -> Any:
    return _tree(combine, sums.__getitem__, range(len(sums)))


def _tree(combine: Combine, leaf: Callable[[int], Any], places: range) -> Any:
    """Depth first, so that few sums are alive at once."""
    if len(places) == 1:
        return leaf(places[0])
    return combine(_tree(combine, leaf, places[::2]), _tree(combine, leaf, places[1::2]))


def _run_group(work: Pass, numbers: range, blocks: Outcome, states: Outcome | None) -> Outcome:
    reuse_freed_memory()
    items: list[Any] = [None] * len(numbers)

    def run_block(i: int) -> Any:
        state, sums = work.step(resolve(blocks.items[i]), states and resolve(states.items[i]), *work.arguments)
        items[i] = ArrayFile.at(work.folder, numbers[i]).write(state) if work.folder and state is not None else state
        return sums

    return Outcome(items, _tree(work.combine, run_block, range(len(numbers))))
