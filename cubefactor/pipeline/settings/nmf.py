"""Settings of the `nmf` job."""

from typing import Literal

from pydantic import Field

from cubefactor.pipeline.settings.base import FitSettings, Rank


class NmfSettings(FitSettings):
    k: Rank = Field(description="Number of components.")
    method: Literal["hals", "pnmf", "papnmf"] = Field(
        "hals", description="hals is the fastest; pnmf and papnmf are the paper's multiplicative and gradient updates."
    )
    sum_to_one: bool = Field(False, description="Make each sample's coefficients sum to one.")
    init: Literal["auto", "random"] = Field("auto", description="Start from extreme samples, or at random.")
    step_size: float = Field(0.001, ge=1e-12, le=1e6, description="The step size that papnmf tries first.")
