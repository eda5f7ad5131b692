"""The first pass: load the blocks, find which samples and features hold data, and draw a sample."""

from functools import partial, reduce
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef

from cubefactor.errors import InputError
from cubefactor.io.files import shown
from cubefactor.pipeline.compute.runtime import Runtime, log
from cubefactor.pipeline.compute.states import Outcome, States
from cubefactor.pipeline.compute.sweeps import Groups, Pass
from cubefactor.pipeline.data.blocks import Block, Window, chunk_graph, independent_readers, load
from cubefactor.pipeline.data.layout import Demand, Layout
from cubefactor.pipeline.data.overview import Quicklook, previews
from cubefactor.pipeline.data.staging import Staged
from cubefactor.tasks.draws import uniform
from cubefactor.tasks.screening import BORDER, EMPTY, GAPPY, VALID, Census

_MOST_CONTRAST = 40  # between scenes; more than snow has with water, and less than percent with fractions


class Survey(NamedTuple):
    blocks: States
    good: np.ndarray
    censuses: list[Census]
    sample: np.ndarray
    sample_index: np.ndarray


class _Site(NamedTuple):
    raw: Any  # the window's values, or a function that reads them
    window: Window
    keep: bool  # whether the block stays in memory


class _Findings(NamedTuple):
    censuses: dict[int, Census]  # by source
    drawn: list[tuple[np.ndarray, np.ndarray, np.ndarray]]  # lots, indices and values
    glimpses: list[tuple[Window, np.ndarray]]

    def merge(self, other: _Findings) -> _Findings:
        shared = {n: census.merge(other.censuses[n]) for n, census in self.censuses.items() if n in other.censuses}
        return _Findings(
            self.censuses | other.censuses | shared, self.drawn + other.drawn, self.glimpses + other.glimpses
        )


def survey(layout: Layout, groups: Groups, runtime: Runtime, demand: Demand, seed: int) -> Survey:
    """One pass, and another only if bands turn out to be empty or valid samples too rare for the first draw."""
    sites, upstream = _sites(layout, groups, runtime)
    good, spectra = layout.declared_good, layout.sources[0].kind == "cube"
    rate = 1.5 * demand.sample / sum(source.samples for source in layout.sources)
    while good.any():
        quicklooks = [Quicklook.of(source, good) for source in layout.sources] if spectra and runtime.workspace else []
        work = Pass(_inspect, (good, spectra, rate, seed, quicklooks), _Findings.merge)
        blocks, findings = groups.run(work, sites, None, upstream)
        censuses = [findings.censuses[number] for number in range(len(layout.sources))]
        total = reduce(Census.merge, censuses)
        empty = np.any([_empty_features(census, spectra, demand.tolerated_gaps) for census in censuses], axis=0)
        lots, index, values = (np.concatenate(parts) for parts in zip(*findings.drawn, strict=True))
        if empty.any() and not empty.all():
            log.info("Leaving out %d band(s) that hold no data", empty.sum())
            good = good.copy()
            good[good] = ~empty
        elif len(lots) < min(demand.sample / 3, total.counts[VALID]):
            rate = 2 * demand.sample / total.counts[VALID]
        else:
            _require_data(total)
            _require_like_units(censuses, layout)
            chosen = np.argsort(lots)[: demand.sample]
            sample, index = values[chosen], index[chosen]
            if runtime.workspace:
                runtime.previews[:] = previews(layout.sources, quicklooks, findings.glimpses, good, sample, index)
            return Survey(blocks, good, censuses, sample, index)
        del blocks  # before the next pass loads them again
    raise InputError("every band is marked bad or dropped")


def _empty_features(census: Census, spectra: bool, tolerated_gaps: float) -> np.ndarray:
    """Those with no data at all; failing that, those that many samples lack, if that loses less than the samples do."""
    gappy, present = census.counts[GAPPY], census.counts[VALID] + census.counts[GAPPY]
    filled = (census.lowest == census.highest) & (census.highest <= 0) & (present > 1) & spectra
    if (empty := filled | (census.missing >= max(present, 1))).any():
        return empty
    patchy = census.missing > max(tolerated_gaps * present, 2)
    return patchy & (patchy.mean() * present < gappy)


def _require_data(census: Census) -> None:
    counts = census.counts
    if not counts[VALID] + counts[GAPPY]:
        raise InputError(
            f"there is no valid pixel: {counts[EMPTY]:,} are nodata or masked, "
            f"and {counts[BORDER]:,} are all zero or constant across bands"
        )
    if counts[VALID] and not census.energy:
        raise InputError("the data is all zero, or beyond ±1e18, which counts as no data")
    if counts[VALID] and census.negatives == counts[VALID] * len(census.missing):
        raise InputError("every value is negative, which nonnegative factors cannot describe")


def _require_like_units(censuses: list[Census], layout: Layout) -> None:
    levels = {n: np.sqrt(census.energy / census.counts[VALID]) for n, census in enumerate(censuses) if census.energy}
    order = sorted(levels, key=levels.__getitem__)
    if order and (ratio := levels[order[-1]] / levels[order[0]]) > _MOST_CONTRAST:
        dark, bright = (
            shown(layout.sources[n].labelled.encoding.get("source", f"scene {n}")) for n in (order[0], order[-1])
        )
        raise InputError(
            f"{bright} is {ratio:,.0f} times as bright as {dark}, so they are in different units and cannot be fitted "
            "together. One may lack its scale factor, or the header that holds it"
        )


def _inspect(
    site: _Site, _: None, good: np.ndarray, spectra: bool, rate: float, seed: int, quicklooks: list[Quicklook]
) -> tuple[Block | partial[Block], _Findings]:
    read = partial(load, site.raw, site.window, good, spectra)
    block = read()
    lots = uniform(block.index, seed)
    chosen = np.flatnonzero(lots < rate)
    drawn = lots[chosen], block.index[chosen], block.values[chosen]
    glimpses = [(site.window, quicklooks[site.window.source].glimpse(block))] if quicklooks else []
    return block if site.keep else read, _Findings({site.window.source: block.census}, [drawn], glimpses)


def _sites(layout: Layout, groups: Groups, runtime: Runtime) -> tuple[States, dict[Any, Any]]:
    """Each task's sites, and the graph of the chunks that they cannot read by themselves."""
    share = layout.plan.kept_share
    may_stage = runtime.can_spill and (share < 1 or 3 * layout.plan.peak > runtime.budget.limit)
    raws: list[Any] = []
    upstream: dict[Any, Any] = {}
    for number, (source, chunks) in enumerate(zip(layout.sources, layout.chunks, strict=True)):
        own = [window for window in layout.windows if window.source == number]
        if not isinstance(source.grid, da.Array):
            raws += [source.grid[window.rows, window.columns] for window in own]
            continue
        # Rechunking all to all takes a task for every pair of chunks, and the whole array twice over in memory.
        tangled = source.grid.numblocks[2] > 1 and source.grid.chunksize[0] > 2 * chunks[0][0]
        graph, keys = ({}, []) if tangled and may_stage else chunk_graph(source.grid.rechunk(chunks))
        readers = independent_readers(graph, keys) if keys else None
        if readers is None and may_stage:
            log.info("Copying the input to scratch space, since its chunks cannot be read one block at a time")
            staged = Staged.copy_of(source.grid, runtime.scratch(), runtime.engine.compute)
            readers = [partial(staged.read, window) for window in own]
        if readers is None:
            upstream |= graph
        raws += readers or [TaskRef(key) for key in keys]

    def sites(numbers: range) -> Any:
        places = [(layout.windows[i], i + 1 <= share * len(raws)) for i in numbers]
        if not upstream:
            return DataNode(None, _pair([raws[i] for i in numbers], places))
        parts = (raws[i] if isinstance(raws[i], TaskRef) else DataNode(None, raws[i]) for i in numbers)
        return Task(None, _pair, List(*parts), places)

    return States([sites(numbers) for numbers in groups.numbers]), upstream


def _pair(raws: list[Any], places: list[tuple[Window, bool]]) -> Outcome:
    return Outcome([_Site(raw, *place) for raw, place in zip(raws, places, strict=True)])
