"""Settings of the scaling study."""

from pydantic import Field, field_validator

from cubefactor.pipeline.settings.base import Rank, Settings, Size


class ScalingSettings(Settings):
    """Repeat the PNMF paper's Figs. 4 to 10: convergence, step sizes and speedup.

    The workers are threads on this machine, as in the paper.
    """

    k: Rank = Field(4, description="Number of components.")
    max_iter: int = Field(50, ge=1, le=100_000, description="Rounds in each run.")
    max_workers: int = Field(32, ge=1, le=1024, description="Time 1, 2, 4, ... workers up to this power of two.")
    repeats: int = Field(10, ge=1, le=1000, description="Random starts to time. Their median is reported.")
    seed: int = Field(0, ge=0, description="Seed of the first start.")
    memory_limit: Size | None = Field(None, description="Memory for the whole study, such as 2GB.")

    @field_validator("max_workers")
    @classmethod
    def _power_of_two(cls, workers: int) -> int:
        if workers.bit_count() != 1:
            raise ValueError("should be a power of two")
        return workers
