"""How a job will cut and hold its data, worked out from shapes alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cubefactor.errors import InputError
from cubefactor.pipeline.data import memory
from cubefactor.pipeline.data.blocks import Window, cut, windows
from cubefactor.pipeline.data.sources import Source
from cubefactor.pipeline.settings.base import FitSettings

_MOST_BLOCKS = 2**22


class Demand(NamedTuple):
    """What a method needs."""

    layers: int  # float32 values kept for each sample, as coefficients or as maps
    sample: int  # the size of `Matrix.sample`
    block_samples: int | None = None  # at most so many in a block, where samples are costly; never from the workers
    tolerated_gaps: float = 0.05  # a feature that a larger share of the samples lack may be left out in their place


class Layout:
    def __init__(
        self, sources: Sequence[Source], settings: FitSettings, demand: Demand, budget: memory.Budget, threads: int
    ) -> None:
        self.sources = sources
        counts = {source.grid.shape[2] for source in sources}
        if len(counts) > 1:
            raise InputError(f"scenes that are fitted together need the same bands, but these have {sorted(counts)}")
        (features,) = counts
        self.declared_good = np.all([source.good for source in sources], axis=0)
        size = memory.block_bytes(settings)
        samples = max(min(size // (4 * max(features, demand.layers)), demand.block_samples or size), 1)
        total = sum(source.samples for source in sources)
        if total / samples > _MOST_BLOCKS:
            raise InputError(f"{total:,} samples in blocks of {samples:,} exceed the limit of {_MOST_BLOCKS:,} blocks")
        # Small data is cut the same way whatever its chunks were, which costs little and makes results equal.
        small = 4 * features * total <= 4 * memory.BLOCK_BYTES
        self.chunks = [cut(source.grid, samples, exactly=small or bool(settings.block_size)) for source in sources]
        self.windows: list[Window] = []
        for number, chunks in enumerate(self.chunks):
            self.windows += windows(chunks, number, sum(source.samples for source in sources[:number]))
        self.block_samples = max(math.prod(window.shape) for window in self.windows)
        self.plan = memory.plan(
            budget,
            threads=min(threads, len(self.windows)),
            block=4 * self.block_samples * max(features, demand.layers),
            data=total * (4 * int(self.declared_good.sum()) + 9),  # with each sample's index and kind
            state=4 * total * demand.layers,
            fixed=features * (4 * 4 * min(demand.sample, total) + 8 * 16 * demand.layers),
        )
