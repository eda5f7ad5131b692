"""The `nmf` job: data ≈ coefficientsᵀ · basis, with both nonnegative."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import dask
import numpy as np
import xarray as xr

from cubefactor.errors import InputError
from cubefactor.pipeline.compute.engine import Engine
from cubefactor.pipeline.compute.runtime import Runtime, library_runtime, single_threaded_blas
from cubefactor.pipeline.data import memory
from cubefactor.pipeline.data.blocks import Block
from cubefactor.pipeline.data.layout import Demand
from cubefactor.pipeline.data.matrix import Matrix
from cubefactor.pipeline.data.sources import Data, Source
from cubefactor.pipeline.loop import iterate
from cubefactor.pipeline.methods.base import DEFAULT_MAX_ITER, Factors, NmfMethod
from cubefactor.pipeline.methods.hals import Hals
from cubefactor.pipeline.methods.papnmf import Papnmf
from cubefactor.pipeline.methods.pnmf import Pnmf
from cubefactor.pipeline.results import assemble, job_attributes
from cubefactor.pipeline.settings.nmf import NmfSettings
from cubefactor.tasks.products import squared_residuals

METHODS: dict[str, type[NmfMethod]] = {"hals": Hals, "pnmf": Pnmf, "papnmf": Papnmf}
_MOST_ROUNDS_IN_A_TASK = 2000  # such a task takes seconds, since it can be neither stopped nor resumed


def nmf(
    data: Data,
    k: int,
    *,
    method: Literal["hals", "pnmf", "papnmf"] = "hals",
    init: tuple[Any, Any] | Literal["auto", "random"] | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    seed: int = 0,
    sum_to_one: bool = False,
    step_size: float | None = None,
    memory_limit: int | str | None = None,
    block_size: int | str | None = None,
) -> xr.Dataset:
    """Minimise ‖data − coefficientsᵀ · basis‖ over nonnegative factors of rank `k`, on the current Dask scheduler.

    `data` is a cube (y, x, band), an image set from `open_images`, or a matrix (sample, feature). `init` may be a pair
    of arrays, the basis (k, feature) and the coefficients (k, sample). `tol=0` runs exactly `max_iter` iterations.
    """
    named = init is None or isinstance(init, str)
    settings = NmfSettings.pick(locals() | {"init": init if named else None})
    with library_runtime(settings.memory_limit) as runtime:
        return fit([data], settings, runtime, None if named else init)[0]


def demand(settings: NmfSettings) -> Demand:
    return Demand(layers=settings.k + 1, sample=max(2048, 128 * settings.k))


def fit(scenes: Sequence[Data], settings: NmfSettings, runtime: Runtime, init: Any = None) -> list[xr.Dataset]:
    """One result for each of `scenes`, which share a basis."""
    sources = [Source.of(scene) for scene in scenes]
    require_rank(settings.k, sum(source.samples for source in sources), int(sources[0].good.sum()))
    max_iter = settings.max_iter or DEFAULT_MAX_ITER
    if not settings.block_size and _fits_in_one_block(sources):
        if not runtime.engine.client:
            runtime = replace(runtime, engine=Engine.in_this_thread())
        elif max_iter <= _MOST_ROUNDS_IN_A_TASK:  # a trip through the scheduler takes longer than a round
            alone = replace(runtime, engine=Engine.in_this_thread(), checkpoint_seconds=math.inf)
            task = dask.delayed(_fit_here)(scenes, settings, alone, init)
            results, timings, previews = runtime.engine.compute(task)[0]
            runtime.timings |= timings
            runtime.previews[:] = previews
            return results

    matrix = Matrix(sources, settings, demand(settings), runtime)
    require_rank(settings.k, matrix.samples, matrix.features)
    method = METHODS[settings.method](matrix, settings, None if init is None else _given(init, matrix, settings.k))
    tol = method.default_tol if settings.tol is None else settings.tol
    done = iterate(method, matrix, max_iter=max_iter, tol=tol)

    with runtime.stage("maps"):
        basis = done.model.basis * method.unit
        layers, totals = matrix.maps(_finish_block, done.states, basis, combine=_Totals.merge)
    done.history["error"][-1] = float(np.sqrt(totals.squared_error / matrix.energy))
    # The factors can trade scale freely. Peaks of one make a basis row as bright as that component ever is.
    scales = np.where(totals.peaks > 0, totals.peaks, 1) if init is None and not settings.sum_to_one else np.ones(1)
    scales = scales.astype(np.float32)[:, None]
    attrs = job_attributes("nmf", settings, done.stop_reason)
    results = []
    for number, maps in enumerate(layers):
        coefficients = maps[:-1]
        coefficients /= scales[..., None]
        factors = {"basis": basis * scales, "coefficients": coefficients, "rmse": maps[-1]}
        results.append(assemble(matrix, number, **factors, history=done.history, attrs=attrs))
    return results


def require_rank(k: int, samples: int, features: int) -> None:
    if not samples:
        raise InputError("there is no valid pixel: each one lacks some of the bands")
    if k > min(samples, features):
        raise InputError(
            f"k = {k} is out of range: with {samples:,} valid sample(s) and {features:,} usable band(s) or feature(s), "
            f"it can be at most {min(samples, features)}"
        )


def _fits_in_one_block(sources: list[Source]) -> bool:
    return 4 * sum(source.grid.size for source in sources) <= memory.BLOCK_BYTES


def _fit_here(scenes: Sequence[Data], settings: NmfSettings, runtime: Runtime, init: Any) -> tuple[Any, ...]:
    with single_threaded_blas:
        return fit(scenes, settings, runtime, init), runtime.timings, runtime.previews


def _given(init: Any, matrix: Matrix, k: int) -> Factors:
    """The user's start, on the good features. It may hold anything where the data is left out."""
    samples, features = sum(source.samples for source in matrix.sources), len(matrix.good)
    try:
        basis, coefficients = (np.asarray(part, np.float32) for part in init)
    except TypeError, ValueError:
        raise InputError("init must be a pair of arrays: the basis and the coefficients") from None
    if any(part.shape[:1] != (k,) or part.size != k * n for part, n in ((basis, features), (coefficients, samples))):
        raise InputError(
            f"init needs the shapes {k, features} and {k, samples}, not {basis.shape} and {coefficients.shape}"
        )
    basis, coefficients = basis.reshape(k, -1)[:, matrix.good], coefficients.reshape(k, -1)
    if not np.isfinite(coefficients).all():
        coefficients = np.where(np.isnan(coefficients), np.float32(1 / k), coefficients)
    if not all(part.min() >= 0 and part.max() < np.inf for part in (basis, coefficients)):
        raise InputError("init must be finite and nonnegative")
    return Factors(basis, coefficients)


class _Totals(NamedTuple):
    squared_error: float
    peaks: np.ndarray  # each component's largest coefficient

    def merge(self, other: _Totals) -> _Totals:
        return _Totals(self.squared_error + other.squared_error, np.maximum(self.peaks, other.peaks))


def _finish_block(block: Block, coefficients: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, _Totals]:
    squares = squared_residuals(block.values, basis, coefficients)
    layers = np.vstack([coefficients, np.sqrt(squares / basis.shape[1])], dtype=np.float32)
    return layers, _Totals(float(squares.sum()), coefficients.max(axis=1, initial=0))
