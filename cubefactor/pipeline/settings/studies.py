"""Settings of the studies that repeat the NBMF paper's experiments."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from cubefactor.pipeline.settings.base import Rank, Size
from cubefactor.pipeline.settings.nbmf import Reads, ReversalDistance, ReversalTime, SamplerName, SamplerSettings

_COMMAS = BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value)


class _SamplerStudy(SamplerSettings):
    k: Rank = Field(35, description="Number of components.")
    sampler: SamplerName = Field(
        "anneal", description="anneal, neal, path-integral, tabu, dwave, or a dimod sampler as package.module:Class."
    )
    qubos: int = Field(100, ge=1, le=4096, description="QUBOs to take from a real run.")
    seed: int = Field(0, ge=0, description="Seed of every random choice.")
    memory_limit: Size | None = Field(None, description="Memory for the whole study, such as 2GB.")
    nodes: None = None

    @model_validator(mode="after")
    def _anneals(self) -> Self:
        if self.sampler in ("exact", "auto"):
            raise ValueError(f"{self.sampler} searches by branch and bound, which has no schedule: study anneal")
        return self


class CalibrateSettings(_SamplerStudy):
    """Repeat the NBMF paper's Fig. 2, and recommend a reverse schedule for a sampler."""

    reads: Reads = Field(20, description="Reverse anneals of each QUBO, at each point of the grid.")
    distances: Annotated[tuple[ReversalDistance, ...], _COMMAS] = Field(
        "0.1,0.2,0.3,0.4,0.5,0.6,0.7,0.8,0.9,1", validate_default=True, min_length=1, description="Values of r."
    )
    times: Annotated[tuple[ReversalTime, ...], _COMMAS] = Field(
        "10,100", validate_default=True, min_length=1, description="Values of t_r in microseconds."
    )
    reversal_distance: None = None  # the grid takes their place
    reversal_time: float = 0.0


class AnnealingSettings(_SamplerStudy):
    """Repeat the NBMF paper's Figs. 3 to 6: forward against reverse annealing at equal cost, and time to target."""

    reads: Reads = Field(16, description="Reverse anneals of each sample at the largest budget. The others halve it.")
    max_iter: int = Field(15, ge=2, le=10_000, description="Iterations at the largest budget; at the others, up to 7.")
    repeats: int = Field(5, ge=1, le=1000, description="Random starts to average over.")
    samples: int = Field(4096, ge=1, description="Use at most this many samples, drawn at random.")
    qubos: int = Field(20, ge=1, le=4096, description="QUBOs on which to time the exact solvers.")
    time_limit: float = Field(5.0, gt=0, description="Seconds that each exact solver may spend on one QUBO.")
