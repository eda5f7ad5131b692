"""What a job would do, worked out without reading the data."""

from typing import Any

import xarray as xr

from cubefactor.pipeline.data.layout import Demand, Layout
from cubefactor.pipeline.data.memory import Budget
from cubefactor.pipeline.data.sources import Source
from cubefactor.pipeline.settings.base import FitSettings


def describe_plan(array: xr.DataArray, settings: FitSettings, demand: Demand, threads: int) -> dict[str, Any]:
    budget = Budget.of_machine(settings.memory_limit)
    layout = Layout([Source.of(array)], settings, demand, budget, threads)
    return {
        "data_bytes": 4 * array.size,
        "blocks": len(layout.windows),
        "block_samples": layout.block_samples,
        "share_kept_in_memory": round(layout.plan.kept_share, 3),
        "maps_on_disk": layout.plan.spills,
        "peak_bytes": layout.plan.peak,
        "memory_limit": int(budget.limit),
    }
