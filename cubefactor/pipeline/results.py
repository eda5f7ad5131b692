"""The one description of a result: its variables, their dimensions for each kind of input, and its attributes."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from cubefactor.io.description import FORMAT_VERSION
from cubefactor.io.grid import place_maps
from cubefactor.pipeline.data.matrix import Matrix
from cubefactor.pipeline.data.sources import Source
from cubefactor.pipeline.settings.base import FitSettings
from cubefactor.tasks.screening import BORDER, EMPTY, GAPPY, VALID

MASKING = ("samples_", "features_", "negative_")  # begin the attributes that run.json lists as `masked`
_DATA_UNITS = object()

# Name: (long name, units). A job describes its own further variables with `variable`.
_VARIABLES: dict[str, tuple[str, Any]] = {
    "endmembers": ("spectrum of each component", _DATA_UNITS),
    "basis": ("features of each component", _DATA_UNITS),
    "abundances": ("amount of each component in each pixel", "1"),
    "coefficients": ("amount of each component in each sample", "1"),
    "rmse": ("root mean square of data minus model", _DATA_UNITS),
    "error": ("norm of data minus model, relative to the norm of the data", "1"),
    "coefficient_step": ("step size of the coefficients", "1"),
    "basis_step": ("step size of the basis", "1"),
}


def variable(dims: Sequence[str], values: Any, long_name: str, units: str = "1") -> xr.Variable:
    return xr.Variable(dims, values, {"long_name": long_name, "units": units})


def assemble(
    matrix: Matrix,
    number: int,
    *,
    basis: np.ndarray,
    coefficients: Any,
    rmse: Any,
    history: Mapping[str, Sequence[float]],
    attrs: Mapping[str, Any],
    extra: Mapping[str, xr.Variable] | None = None,
) -> xr.Dataset:
    """The result for source `number` of `matrix`.

    `basis` is (k, good feature) in the data's units; `coefficients` and `rmse` are layers from `Matrix.maps`. Names in
    `history` are those of this module's table. `extra` variables on (y, x) are placed on the map with the others.
    """
    source = matrix.sources[number]
    whole = np.full((len(basis), len(matrix.good)), np.nan, np.float32)
    whole[:, matrix.good] = basis
    arrays = _factors(source, whole, coefficients, rmse)
    arrays |= {name: (("iteration",), np.asarray(values, np.float64)) for name, values in history.items()}
    units = str(source.labelled.attrs.get("units", "1"))
    variables = {}
    for name, (dims, values) in arrays.items():
        long_name, own = _VARIABLES[name]
        variables[name] = variable(dims, values, long_name, units if own is _DATA_UNITS else own)
    result = xr.Dataset(variables | dict(extra or {}), _coordinates(matrix, source, len(basis), len(history["error"])))
    result.attrs = {"Conventions": "CF-1.11", "cubefactor_format": FORMAT_VERSION, **attrs, **_masking(matrix, number)}
    return place_maps(result, source.labelled) if source.kind == "cube" else result


def job_attributes(job: str, settings: FitSettings, stop_reason: str) -> dict[str, Any]:
    """What made the result. Only settings that shape it are kept, so that equal fits give identical Datasets."""
    return {"job": job, "settings": json.dumps(settings.shaping()), "stop_reason": stop_reason}


def _factors(source: Source, basis: np.ndarray, coefficients: Any, rmse: Any) -> dict[str, tuple[Any, Any]]:
    if source.kind == "cube":
        return {
            "endmembers": (("component", "band"), basis),
            "abundances": (("component", "y", "x"), coefficients),
            "rmse": (("y", "x"), rmse),
        }
    samples, *features = source.labelled.dims
    return {
        "basis": (("component", *features), basis.reshape(-1, *source.labelled.shape[1:])),
        "coefficients": (("component", samples), coefficients[..., 0]),
        "rmse": ((samples,), rmse[..., 0]),
    }


def _coordinates(matrix: Matrix, source: Source, k: int, iterations: int) -> dict[Any, Any]:
    inherited = {"band"} if source.kind == "cube" else set(source.labelled.dims)
    coordinates: dict[Any, Any] = {
        name: xr.Variable(own.dims, own.values.astype(object) if own.dtype.kind in "UT" else own.values, own.attrs)
        for name, own in source.labelled.coords.items()
        if own.ndim == 1 and own.dims[0] in inherited
    }
    if source.kind == "cube":
        coordinates["good"] = xr.Variable("band", matrix.good, {"long_name": "whether the band was fitted"})
    return coordinates | {"component": np.arange(k), "iteration": np.arange(1, iterations + 1)}


def _masking(matrix: Matrix, number: int) -> dict[str, Any]:
    census, declared = matrix.censuses[number], matrix.layout.declared_good
    return {
        "samples_valid": int(census.counts[VALID]),
        "samples_nodata": int(census.counts[EMPTY]),
        "samples_border": int(census.counts[BORDER]),
        "samples_with_gaps": int(census.counts[GAPPY]),
        "features_bad": int((~declared).sum()),
        "features_empty": int((declared & ~matrix.good).sum()),
        "negative_values": int(census.negatives),
        "negative_values_were": "used as they are",
    }
