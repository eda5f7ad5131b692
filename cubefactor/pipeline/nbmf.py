"""The `nbmf` job: data ≈ coefficientsᵀ · basis, with a nonnegative basis and coefficients of 0 or 1."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import dask
import dask.array as da
import numpy as np
import xarray as xr

from cubefactor.errors import InputError
from cubefactor.pipeline.compute.runtime import Runtime, library_runtime
from cubefactor.pipeline.data import memory
from cubefactor.pipeline.data.blocks import Block
from cubefactor.pipeline.data.layout import Demand
from cubefactor.pipeline.data.matrix import Matrix
from cubefactor.pipeline.data.sources import Data, Source
from cubefactor.pipeline.loop import Fit, iterate
from cubefactor.pipeline.methods.binary import FIGURES, Nbmf
from cubefactor.pipeline.results import assemble, job_attributes, variable
from cubefactor.pipeline.sampling.samplers import Work, approve, open_sampler, tuned
from cubefactor.pipeline.settings.nbmf import NbmfSettings
from cubefactor.tasks.binary_start import sample_size
from cubefactor.tasks.products import squared_residuals
from cubefactor.tasks.samplers.base import Sampler
from cubefactor.tasks.samplers.qubos import Qubos

DEFAULT_MAX_ITER = 50
PAPER_ITERATIONS = 15  # the default where iterations are paid for, or never settle


def nbmf(
    data: Data,
    k: int,
    *,
    sampler: str = "auto",
    mode: Literal["reverse", "forward"] = "reverse",
    reads: int | None = None,
    init: Literal["auto", "random"] = "auto",
    max_iter: int | None = None,
    tol: float | None = None,
    seed: int = 0,
    **options: Any,
) -> xr.Dataset:
    """Minimise ‖data − coefficientsᵀ · basis‖ over a nonnegative basis and `k` bits for each sample.

    `data` is a cube (y, x, band), an image set from `open_images`, or a matrix (sample, feature). `tol=0` runs exactly
    `max_iter` iterations. `options` are the other fields of `NbmfSettings`, such as `reversal_distance`.
    """
    named = {"sampler": sampler, "mode": mode, "reads": reads, "init": init, "max_iter": max_iter, "tol": tol}
    settings = NbmfSettings.parse({"k": k, "seed": seed, **named, **options})
    with library_runtime(settings.memory_limit) as runtime:
        return fit([data], settings, runtime)[0]


def demand(settings: NbmfSettings, features: int = 1, sampler: Sampler | None = None) -> Demand:
    return Demand(settings.k + 1, sample_size(settings.k, features), _block_samples(settings, sampler))


def _block_samples(settings: NbmfSettings, sampler: Sampler | None) -> int:
    widest = memory.block_bytes(settings) // (16 * settings.k)  # QUBOs are float64, and get copied
    return min((sampler and sampler.batch(settings.k)) or widest, widest)


def fit(scenes: Sequence[Data], settings: NbmfSettings, runtime: Runtime) -> list[xr.Dataset]:
    """One result for each of `scenes`, which share a basis."""
    sources = [Source.of(scene) for scene in scenes]
    samples = sum(source.samples for source in sources)
    require_rank(settings.k, samples)
    settles = settings.mode == "reverse" and settings.sampler != "dwave"
    max_iter = settings.max_iter or (DEFAULT_MAX_ITER if settles else PAPER_ITERATIONS)
    with open_sampler(settings, settings.k, samples, runtime) as reverse:
        forward = tuned(reverse, reads=settings.forward_reads)
        approve(settings, plan(forward, reverse, settings.mode, samples, max_iter))
        matrix = load(sources, settings, reverse, runtime)
        method = Nbmf(matrix, settings, forward, reverse)
        tol = method.default_tol if settings.tol is None else settings.tol
        done = iterate(method, matrix, max_iter=max_iter, tol=tol)
    return _results(matrix, settings, done)


def plan(forward: Sampler, reverse: Sampler, mode: str, columns: int, iterations: int) -> list[Work]:
    rounds = iterations if mode == "forward" else 1
    return [Work(forward, columns, False, rounds), Work(reverse, columns, True, iterations - rounds)]


def load(sources: Sequence[Source], settings: NbmfSettings, sampler: Sampler, runtime: Runtime) -> Matrix:
    matrix = Matrix(sources, settings, demand(settings, sources[0].grid.shape[2], sampler), runtime)
    require_rank(settings.k, matrix.samples)
    return matrix


def require_rank(k: int, samples: int, _features: int = 0) -> None:
    """Bits may outnumber the features, since it takes several to tell one amount."""
    if k > samples:
        raise InputError(f"k = {k} is out of range: with {samples:,} valid sample(s), it can be at most {samples}")


def _results(matrix: Matrix, settings: NbmfSettings, done: Fit) -> list[xr.Dataset]:
    with matrix.runtime.stage("maps"):
        layers = matrix.maps(_finish_block, done.states, done.model.basis).arrays
    figures = dict(done.history)
    history = {"error": figures.pop("error")}
    matrix.runtime.notes["sampler_time"] = figures["sampler_time"] if settings.timed else figures.pop("sampler_time")
    extra = {name: variable(["iteration"], values, *FIGURES[name]) for name, values in figures.items()}
    attrs = job_attributes("nbmf", settings, done.stop_reason)
    common: dict[str, Any] = {"basis": done.model.basis, "history": history, "attrs": attrs, "extra": extra}
    return [assemble(matrix, n, coefficients=maps[:-1], rmse=maps[-1], **common) for n, maps in enumerate(layers)]


def _finish_block(block: Block, codes: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, None]:
    squares = squared_residuals(block.values, basis, codes)
    return np.vstack([codes, np.sqrt(squares / basis.shape[1])], dtype=np.float32), None


def solve_binary(
    basis: Any, data: Data, *, sampler: str = "auto", reads: int | None = None, seed: int = 0, **options: Any
) -> np.ndarray:
    """For each sample a of `data`, the bits q that minimise ‖a − qᵀ · basis‖, as a (k, sample) array of int8.

    `basis` is (k, feature) and `data` is (sample, feature); cubes and image sets are taken in row order. Features in
    which the whole basis is NaN, as a result's are in bad bands, are left out. `options` are as for `nbmf`.
    """
    source = Source.of(data)
    basis, good = _usable_basis(basis, source.grid.shape[2])
    settings = NbmfSettings.parse({"k": len(basis), "sampler": sampler, "reads": reads, "seed": seed, **options})
    with (
        library_runtime(settings.memory_limit) as runtime,
        open_sampler(settings, settings.k, source.samples, runtime) as solver,
    ):
        approve(settings, [Work(solver, source.samples, reverse=False)])
        rows = min(_block_samples(settings, solver), memory.BLOCK_BYTES // (8 * len(good)) + 1)
        matrix = source.grid.reshape(-1, len(good))
        if isinstance(matrix, da.Array):
            blocks = matrix.rechunk((rows, -1)).to_delayed().ravel()
        else:
            blocks = [matrix[first : first + rows] for first in range(0, len(matrix), rows)]
        solve = dask.delayed(partial(_solve_block, basis, good, solver, settings.seed))
        return np.hstack(runtime.engine.compute(*(solve(block, n * rows) for n, block in enumerate(blocks))))


def _usable_basis(basis: Any, features: int) -> tuple[np.ndarray, np.ndarray]:
    array = np.asarray(basis)
    if array.dtype.kind not in "buif" or array.ndim < 2 or array.size != len(array) * features or not array.size:
        raise InputError(f"the basis must hold numbers of shape (k, {features}), not {array.dtype} of {array.shape}")
    array = array.reshape(-1, features).astype(np.float64)
    good = ~np.isnan(array).all(axis=0)
    if not (good.any() and np.isfinite(array[:, good]).all()):
        raise InputError("the basis must be finite")
    return array[:, good], good


def _solve_block(
    basis: np.ndarray, good: np.ndarray, sampler: Sampler, seed: int, values: np.ndarray, first: int
) -> np.ndarray:
    values = np.ma.filled((values if good.all() else values[:, good]).astype(np.float64, copy=False), np.nan)
    with np.errstate(invalid="ignore", over="ignore"):
        qubos = Qubos(basis @ basis.T, basis @ values.T, first + np.arange(len(values)))
    if not (finite := np.isfinite(qubos.targets).all(axis=0)).all():
        raise InputError(f"sample {first + finite.argmin()} is NaN or infinite, so it has no code")
    return sampler.sample(qubos, None, (seed,)).codes.view(np.int8)
