"""The data as methods see it: valid samples on good features, in blocks that stay where they were loaded."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from cubefactor.pipeline.compute.engine import Engine, task_name
from cubefactor.pipeline.compute.runtime import Runtime
from cubefactor.pipeline.compute.states import ArrayFile, Outcome, States, resolve
from cubefactor.pipeline.compute.sweeps import Combine, Groups, Pass, add
from cubefactor.pipeline.data.blocks import Block
from cubefactor.pipeline.data.layout import Demand, Layout
from cubefactor.pipeline.data.sources import Source
from cubefactor.pipeline.data.survey import survey
from cubefactor.pipeline.settings.base import FitSettings
from cubefactor.tasks.screening import VALID

type Step = Callable[..., tuple[Any, Any]]


class Maps(NamedTuple):
    arrays: list[np.ndarray | da.Array]  # (layer, row, column) for each source, NaN at samples left out
    sums: Any


class Matrix:
    """Making one reads the data once. Several sources are fitted as one, on the features that are good in all."""

    def __init__(self, sources: Sequence[Source], settings: FitSettings, demand: Demand, runtime: Runtime) -> None:
        self.sources, self.runtime = list(sources), runtime
        self.layout = Layout(self.sources, settings, demand, runtime.budget, runtime.engine.threads)
        self._groups = Groups(runtime.engine, len(self.layout.windows))
        self._spills = self.layout.plan.spills and runtime.can_spill
        with runtime.stage("read"):
            found = survey(self.layout, self._groups, runtime, demand, settings.seed)
        self._blocks = found.blocks
        self.good = found.good  # which of the sources' features are fitted
        self.features = int(found.good.sum())
        self.censuses = found.censuses  # one for each source
        self.samples = sum(int(census.counts[VALID]) for census in self.censuses)
        self.energy = sum(census.energy for census in self.censuses)  # ‖X‖²
        self.rms = float(np.float32(math.sqrt(self.energy / max(self.samples * self.features, 1))))
        self.sample = found.sample  # valid samples, drawn uniformly and in random order; all of them if they are few
        self.sample_index = found.sample_index

    def sweep(self, step: Step, states: States | None, *arguments: Any, combine: Combine = add) -> tuple[States, Any]:
        """Run `step(block, state, *arguments) -> (state, sums)` on every block; return the states and combined sums.

        A state is one array. With no `states`, each step gets None. `states` is left as it is, and can be used again.
        """
        folder = self.runtime.scratch() if self._spills else None
        new, sums = self._groups.run(Pass(step, arguments, combine, folder), self._blocks, states)
        return States(new.groups, folder), sums

    def reduce(self, summarize: Callable[..., Any], *arguments: Any, combine: Combine = add) -> Any:
        """Combine `summarize(block, *arguments)` over all blocks."""
        return self._groups.run(Pass(partial(_stateless, summarize), arguments, combine), self._blocks, None)[1]

    def maps(self, step: Step, states: States | None, *arguments: Any, combine: Combine = add) -> Maps:
        """The last pass: `step` returns (layers, sums), and `Block.spread` lays the layers out on the sources' grids.

        The arrays are lazy where they do not fit in memory, and where a job's workers will write them.
        """
        folder = self.runtime.scratch() if self._spills else None
        work = Pass(partial(_spread, step), arguments, partial(_combine_maps, combine), folder)
        pieces, (depth, sums) = self._groups.run(work, self._blocks, states)
        if folder or (self.runtime.workspace and self.runtime.engine.client):
            return Maps([self._lazy_map(pieces, number, depth) for number in range(len(self.sources))], sums)
        arrays: list[Any] = [np.empty((depth, *source.grid.shape[:2]), np.float32) for source in self.sources]
        for window, piece in zip(self.layout.windows, self._groups.collect(pieces), strict=True):
            arrays[window.source][:, window.rows, window.columns] = piece
        return Maps(arrays, sums)

    def distribute(self, coefficients: np.ndarray) -> States:
        """States from (k, sample) `coefficients`, which cover all samples, valid or not."""
        pieces = [np.take(coefficients, window.index(), axis=1) for window in self.layout.windows]
        return self.sweep(_keep_valid, self._groups.deal(pieces))[0]

    def save(self, states: States, folder: str, engine: Engine | None = None) -> States:
        """Have the workers write `states`. The returned ones are read from the files, and owe nothing to past tasks."""
        nothing = self._groups.deal([None] * len(self.layout.windows))
        groups = copy(self._groups)
        groups.engine = engine or groups.engine
        return groups.run(Pass(_keep, (), folder=folder), nothing, states)[0]

    def saved(self, folder: str) -> States:
        return self._groups.deal([ArrayFile.at(folder, i) for i in range(len(self.layout.windows))])

    def fetch(self, states: States) -> States:
        """`states` as values in this process, which owe nothing to past tasks."""
        return self._groups.deal(self._groups.collect(states))

    def _lazy_map(self, pieces: States, source: int, depth: int) -> da.Array:
        name, count = task_name(_pick), self._groups.count
        rows, columns, _ = self.layout.chunks[source]
        numbers = [i for i, window in enumerate(self.layout.windows) if window.source == source]
        graph: dict[Any, Any] = {}
        for place, i in zip(np.ndindex(1, len(rows), len(columns)), numbers, strict=True):
            group: Any = pieces.groups[i % count]
            if isinstance(group, DataNode):
                graph[name, *place] = Task((name, *place), resolve, group.value.items[i // count])
            else:
                graph[group.key] = group
                graph[name, *place] = Task((name, *place), _pick, TaskRef(group.key), i // count)
        maps = da.Array(graph, name, ((depth,), rows, columns), meta=np.empty((0, 0, 0), np.float32))
        # Writers pay by the chunk, so thin maps are joined until they are half as large as a block of data.
        return maps.rechunk({1: min(rows[0] * max(len(self.good) // (2 * depth), 1), sum(rows))})


def _stateless(summarize: Callable[..., Any], block: Block, _: None, *arguments: Any) -> tuple[None, Any]:
    return None, summarize(block, *arguments)


def _spread(step: Step, block: Block, state: Any, *arguments: Any) -> tuple[np.ndarray, tuple[int, Any]]:
    layers, sums = step(block, state, *arguments)
    return block.spread(layers), (len(layers), sums)


def _combine_maps(combine: Combine, first: tuple[int, Any], second: tuple[int, Any]) -> tuple[int, Any]:
    return first[0], combine(first[1], second[1])


def _keep(_: None, state: np.ndarray) -> tuple[np.ndarray, None]:
    return state, None


def _keep_valid(block: Block, coefficients: np.ndarray) -> tuple[np.ndarray, None]:
    everything = len(block.values) == len(block.kinds)
    return coefficients if everything else np.compress(block.kinds == VALID, coefficients, axis=1), None


def _pick(outcome: Outcome, place: int) -> np.ndarray:
    return outcome.items[place]
