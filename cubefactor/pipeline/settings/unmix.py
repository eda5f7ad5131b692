"""Settings of the `unmix` job."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from cubefactor.pipeline.settings.base import PATH, FitSettings, Location

MAX_BLIND_K = 64


class UnmixSettings(FitSettings):
    k: int | None = Field(None, ge=1, le=MAX_BLIND_K, description="Number of materials. By default it is estimated.")
    endmembers: Annotated[Location | None, PATH] = Field(
        None, description="Solve for these spectra, from a library or an earlier result, and look for no others."
    )
    fully_constrained: bool = Field(False, description="Hold each pixel's brightness at 1 (FCLS).")
    library: Annotated[Location | None, PATH] = Field(None, description="Name the endmembers from this library.")
    max_angle: float = Field(
        0.1, gt=0, le=1.6, description="Leave an endmember unnamed if no spectrum is within this angle, in radians."
    )
    starts: int | None = Field(
        None, ge=1, le=200, description="Starts to choose among. By default 20, or 5 where mixing is purely linear."
    )

    @model_validator(mode="after")
    def _blind_or_known(self) -> Self:
        if self.k is not None and self.endmembers is not None:
            raise ValueError("k and endmembers exclude each other: give the number of materials or their spectra")
        return self
