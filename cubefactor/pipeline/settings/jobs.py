"""What a job adds to the settings of its fit: how to read the input, where to run, and what to write."""

import re
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, model_validator

from cubefactor.pipeline.settings.base import FitSettings, Location, Plain, Settings
from cubefactor.pipeline.settings.nbmf import NbmfSettings
from cubefactor.pipeline.settings.nmf import NmfSettings
from cubefactor.pipeline.settings.unmix import UnmixSettings


def _split(separators: str) -> BeforeValidator:
    """Accept a sequence as one string too, which is how a flag gives it."""
    return BeforeValidator(lambda value: re.split(separators, value.strip()) if isinstance(value, str) else value)


def _free_form(value: Any) -> Any:
    """Options for another library have no schema here, so YAML says which of them are numbers."""
    import yaml

    if isinstance(value, dict):
        return {key: _free_form(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_free_form(item) for item in value]
    if isinstance(value, tuple):  # repeated KEY=VALUE flags
        return {key: _free_form(Plain(text)) for key, _, text in (str(pair).partition("=") for pair in value)}
    if isinstance(value, Plain) and re.fullmatch(
        r"[\w.+-]+|\[.*\]|\{.*\}", value
    ):  # but not 1:00:00, which YAML reads as 3600
        with suppress(yaml.YAMLError):
            return yaml.safe_load(value)
    return str(value) if isinstance(value, Plain) else value


_Listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
Shape = Annotated[tuple[PositiveInt, PositiveInt], _split(r"\s*[x,]\s*")]
Window = Annotated[tuple[NonNegativeInt, NonNegativeInt, PositiveInt, PositiveInt], _split(r"[,\s]+")]
Range = Annotated[tuple[float, float], _split(r"\s*[-:,]\s*")]


class Reading(Settings):
    variable: str | None = Field(None, description="The variable to read, where a file has several.")
    axes: str | None = Field(None, description="The order of the file's axes, such as band,y,x.")
    window: Window | None = Field(None, description="Read only ROW,COLUMN,HEIGHT,WIDTH, counted from 0.")
    mask: Location | None = Field(None, description="A raster that is nonzero at the pixels to use.")
    drop: Annotated[list[Range] | None, _Listed] = Field(None, description="Leave out LOW-HIGH, in nm. Repeatable.")
    nodata: float | None = Field(None, allow_inf_nan=True, description="A stored value that marks no data.")
    image_shape: Shape | None = Field(None, description="HEIGHTxWIDTH of the images in a matrix.")
    size: Shape | None = Field(None, description="Resize images to HEIGHTxWIDTH.")


class Running(Settings):
    workers: int | None = Field(
        None, ge=1, le=100_000, description="Threads, processes or queued workers. By default, one for each core."
    )
    processes: bool = Field(False, description="Run on a local cluster of processes, not on threads.")
    scheduler: str | None = Field(None, description="The address of a running Dask scheduler.")
    scheduler_file: Location | None = Field(None, description="The file that a scheduler wrote.")
    tls_ca: Location | None = Field(None, description="The certificate authority of the scheduler.")
    tls_cert: Location | None = Field(None, description="This client's TLS certificate.")
    tls_key: Location | None = Field(None, description="Its private key.")
    jobqueue: Literal["slurm", "pbs", "sge", "lsf", "htcondor", "moab", "oar"] | None = Field(
        None, description="Start workers through this batch system."
    )
    jobqueue_options: Annotated[dict[str, Any], BeforeValidator(_free_form)] = Field(
        {}, description="KEY=VALUE for dask-jobqueue, such as cores=8. Repeatable."
    )
    worker_timeout: float = Field(3600, gt=0, description="Seconds to wait while a cluster has no worker.")
    dashboard: str | None = Field(
        None, pattern=r"^(.*:)?\d{1,5}$", description="Serve Dask's dashboard at PORT, on loopback, or at HOST:PORT."
    )

    @property
    def places(self) -> list[str]:
        """The settings that name somewhere to run other than threads."""
        return [key for key in ("processes", "scheduler", "scheduler_file", "jobqueue") if getattr(self, key)]

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if len(self.places) > 1:
            raise ValueError(f"{' and '.join(self.places)} exclude each other: name one place to run")
        if self.jobqueue_options and not self.jobqueue:
            raise ValueError("jobqueue_options need a jobqueue, such as slurm")
        if not isinstance(self.jobqueue_options.get("scheduler_options", {}), dict):
            raise ValueError("jobqueue_options.scheduler_options must be a mapping")
        if bool(self.tls_ca) != bool(self.tls_cert):
            raise ValueError("TLS needs both tls_ca and tls_cert")
        return self


class Job(Running, Reading):
    name: ClassVar[str]
    fit_type: ClassVar[type[FitSettings]]

    input: Annotated[list[Location], _Listed] = Field(min_length=1)
    output: Location = Field(description="The folder, or URL, for the result.")
    overwrite: bool = Field(False, description="Replace an earlier result, once the new one is whole.")
    batch: bool = Field(False, description="Treat even a single input as a batch.")
    together: bool = Field(False, description="Fit all inputs with one shared basis, and not one by one.")
    report: bool = Field(True, description="Write report.html.")
    envi: bool = Field(False, description="Also write ENVI maps and an ENVI spectral library.")
    checkpoint_seconds: float = Field(30, ge=0, description="The least time between checkpoints.")

    def part(self, kind: type[Settings]) -> dict[str, Any]:
        """The values of the settings that `kind` defines, where they are given."""
        return {key: getattr(self, key) for key in kind.model_fields if getattr(self, key) is not None}

    def recorded(self) -> dict[str, Any]:
        """The settings that run.json keeps. A queue's options can export secrets."""
        return self.public(exclude={"input", "jobqueue_options"})

    def located(self) -> Self:
        """With paths that mean the same to a worker in any folder. Inputs are located as they are listed."""
        from cubefactor.io.files import locate

        paths = {key: path for key in self.path_keys() if isinstance(path := getattr(self, key), str)}
        return self.model_copy(update={key: locate(path) for key, path in paths.items()})

    def shared_by_scenes(self) -> Self:
        """The job as each scene of a batch runs it."""
        return self

    @property
    def is_paid(self) -> bool:
        return False

    @property
    def fit(self) -> Any:
        return self.fit_type.pick({key: getattr(self, key) for key in self.model_fields_set})


class NmfJob(Job, NmfSettings):
    """Factorize a cube, an image set or a matrix into nonnegative parts."""

    name, fit_type = "nmf", NmfSettings


class UnmixJob(Job, UnmixSettings):
    """Find, count, map and name the materials of a scene."""

    name, fit_type = "unmix", UnmixSettings


class NbmfJob(Job, NbmfSettings):
    """Factorize into a nonnegative basis and a binary code, by annealing."""

    name, fit_type = "nbmf", NbmfSettings

    def shared_by_scenes(self) -> Self:
        """With one ledger, and so one QPU budget, for all of them."""
        ledger = self.qpu_ledger or f"{self.output}/qpu.sqlite"
        return self.model_copy(update={"qpu_ledger": ledger}) if self.is_paid else self

    @property
    def is_paid(self) -> bool:
        return self.sampler == "dwave"


JOBS: dict[str, type[Job]] = {job.name: job for job in (UnmixJob, NmfJob, NbmfJob)}
