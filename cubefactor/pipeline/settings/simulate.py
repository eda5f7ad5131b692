"""Settings of a simulated scene."""

from pydantic import Field

from cubefactor.pipeline.settings.base import Settings


class SimulateSettings(Settings):
    height: int = Field(200, ge=1, le=10_000_000, description="Rows.")
    width: int = Field(200, ge=1, le=1_000_000, description="Columns.")
    bands: int = Field(200, ge=1, le=10_000, description="Bands, from 400 to 2500 nm.")
    k: int = Field(5, ge=1, le=256, description="Number of materials.")
    snr: float = Field(35, ge=-20, le=200, description="Ratio of signal to noise, in dB.")
    bad_bands: bool = Field(True, description="Fill the water vapour bands with noise, and mark them bad.")
    seed: int = Field(0, ge=0, description="Seed of every random choice.")
