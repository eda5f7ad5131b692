"""Settings of the samplers and of the `nbmf` job."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from cubefactor.pipeline.settings.base import FitSettings, Location, Rank, Settings

OCEAN_SAMPLERS = {
    "path-integral": "dwave.samplers:PathIntegralAnnealingSampler",
    "tabu": "dwave.samplers:TabuSampler",
}
_CHOICES = ", ".join(("auto", "anneal", "exact", "neal", *OCEAN_SAMPLERS, "dwave"))


def _known(name: str) -> str:
    if name not in _CHOICES.split(", ") and not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
        raise ValueError(f"unknown sampler: choose {_CHOICES}, or a dimod sampler as package.module:Class")
    return name


SamplerName = Annotated[str, AfterValidator(_known)]
Reads = Annotated[int, Field(ge=1, le=100_000)]
ReversalDistance = Annotated[float, Field(gt=0, le=1)]
ReversalTime = Annotated[float, Field(ge=0, le=2000)]


class SamplerSettings(Settings):
    sampler: SamplerName = Field(
        "auto", description=f"What solves each sample's binary problem: {_CHOICES}, or package.module:Class."
    )
    reads: Reads | None = Field(None, description="Anneals for each sample. By default, what suits the sampler.")
    sweeps: int | None = Field(None, ge=1, le=100_000, description="Sweeps in a classical sampler's forward anneal.")
    reversal_distance: ReversalDistance | None = Field(
        None, description="How far a reverse anneal strays: r, up to 1. By default, calibrated for the sampler."
    )
    reversal_time: ReversalTime = Field(
        10.0, description="How long a reverse anneal stays there: t_r, in microseconds."
    )
    nodes: int | None = Field(None, ge=1, le=2**62, description="Nodes that exact and auto may search for each sample.")
    qpu_solver: str | None = Field(None, description="Name of the QPU. By default, the one that Ocean is set up for.")
    chain_strength: float = Field(
        1.0, gt=0, description="Strength of a QPU's chains, as a multiple of Ocean's default."
    )
    qpu_budget: float | None = Field(
        None, gt=0, description="Seconds of QPU access that the job may spend in all. dwave requires it."
    )
    qpu_timeout: float = Field(600.0, gt=0, description="Seconds to wait for one answer from a QPU.")
    qpu_ledger: Location | None = Field(
        None, description="File that records paid calls, seen by all workers. A job's is in its output."
    )


class NbmfSettings(SamplerSettings, FitSettings):
    incidental = FitSettings.incidental | {"qpu_budget", "qpu_timeout", "qpu_ledger"}

    k: Rank = Field(description="Number of components, which is the number of bits for each sample.")
    mode: Literal["reverse", "forward"] = Field(
        "reverse", description="reverse refines each code after one forward round; forward anneals afresh every time."
    )
    init: Literal["auto", "random"] = Field(
        "auto", description="Start by annealing basis and codes together, or from random codes as the paper does."
    )
    forward_reads: Reads | None = Field(None, description="Reads in forward rounds, if they differ from --reads.")
    timed: bool = Field(False, description="Keep the sampler's time in the result too, so that no two are identical.")
