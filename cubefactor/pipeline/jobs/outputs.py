"""Writes a result's files into a draft, and describes the run."""

import io
import platform
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

import fsspec
import numpy as np
import xarray as xr

import cubefactor
from cubefactor.errors import InputError
from cubefactor.io import stores
from cubefactor.io.files import shown
from cubefactor.io.spectra import component_labels
from cubefactor.pipeline.compute.runtime import Runtime
from cubefactor.pipeline.data.overview import Overview, overview
from cubefactor.pipeline.jobs import publishing
from cubefactor.pipeline.jobs.publishing import Output
from cubefactor.pipeline.results import MASKING
from cubefactor.pipeline.settings.jobs import Job

type Renderer = Callable[[xr.Dataset, Mapping[str, Any], Mapping[str, np.ndarray]], str]


def file_names(job: Job, scene: xr.DataArray) -> list[str]:
    names = [publishing.STORE, publishing.RUN, publishing.OVERVIEW, *[publishing.REPORT] * job.report]
    if "band" in scene.dims:
        names += [publishing.GEOTIFF, publishing.SPECTRA, *(publishing.ENVI_MAPS + publishing.ENVI_LIBRARY) * job.envi]
    return names


def write_result(result: xr.Dataset, preview: Overview, draft: str, job: Job, runtime: Runtime) -> Overview:
    """Write all but the report and run.json. Large maps go from the workers to the files, not through this process."""
    stores.write_zarr(result, f"{draft}/{publishing.STORE}")
    (small,) = runtime.engine.compute(overview(result, preview)) if result.chunks else (overview(result, preview),)
    with fsspec.open(f"{draft}/{publishing.OVERVIEW}", "wb", expand=False) as file:
        np.savez(file, **small)
    if "abundances" in result:
        given = result["name"].values.tolist() if "name" in result.coords else [""] * result.sizes["component"]
        names = component_labels(given)
        stores.write_spectra_csv(result["endmembers"], f"{draft}/{publishing.SPECTRA}", names)
        if job.envi:
            stores.write_envi_library(result["endmembers"], f"{draft}/{publishing.ENVI_LIBRARY[0]}", names)
        if runtime.engine.client and result.chunks:  # a GeoTIFF has one writer, so one worker copies the store to it
            runtime.engine.map(_write_maps, [None], draft, names, job.envi)
        else:
            _write_maps(result, draft, names, job.envi)
    return {name: np.asarray(values) for name, values in small.items()}


def read_overview(output: Output) -> Overview:
    try:
        content = output.filesystem.cat_file(f"{output.path}/{publishing.OVERVIEW}")
        return dict(np.load(io.BytesIO(content), allow_pickle=False))
    except Exception as error:  # whatever is wrong with it, the remedy is the same
        raise InputError(
            f"cannot read {shown(output.url)}/{publishing.OVERVIEW} ({error}): run the job again"
        ) from None


def _write_maps(result: xr.Dataset | None, draft: str, names: list[str], envi: bool) -> None:
    maps = (stores.open_result(draft) if result is None else result)["abundances"]
    stores.write_geotiff(maps, f"{draft}/{publishing.GEOTIFF}", names)
    if envi:
        stores.write_envi_maps(maps, f"{draft}/{publishing.ENVI_MAPS[0]}", names)


def describe_run(result: xr.Dataset, scene: xr.DataArray, job: Job, runtime: Runtime) -> dict[str, Any]:
    """The contents of run.json, but for what identifies the input."""
    return {
        "cubefactor_format": result.attrs["cubefactor_format"],
        "job": job.name,
        "settings": job.recorded(),
        "versions": _versions(),
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "stop_reason": result.attrs["stop_reason"],
        "iterations": result.sizes["iteration"],
        "components": result.sizes["component"],
        "error": float(result["error"][-1]),
        "masked": {key: value for key, value in result.attrs.items() if key.startswith(MASKING)},
        "timings": runtime.timings,
        "notes": runtime.notes,
        "outputs": file_names(job, scene),
    }


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("dask", "numba", "numpy", "rasterio", "xarray", "zarr")}
    return {"cubefactor": cubefactor.__version__, "python": platform.python_version(), **libraries}
