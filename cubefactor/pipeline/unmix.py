"""The `unmix` job: pixel ≈ brightness × Σ abundance × endmember, for endmembers that are found or given."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from cubefactor.errors import InputError
from cubefactor.io.spectra import component_labels
from cubefactor.pipeline.compute.runtime import Runtime, library_runtime, log
from cubefactor.pipeline.data.blocks import Block
from cubefactor.pipeline.data.layout import Demand
from cubefactor.pipeline.data.matrix import Matrix
from cubefactor.pipeline.data.sources import Data, Source
from cubefactor.pipeline.loop import iterate
from cubefactor.pipeline.methods.blind import BlindUnmixing
from cubefactor.pipeline.naming import Matches, Spectra, SpectraLike, over_features, sensor_of
from cubefactor.pipeline.nmf import require_rank
from cubefactor.pipeline.results import assemble, job_attributes, variable
from cubefactor.pipeline.settings.base import MAX_RANK
from cubefactor.pipeline.settings.unmix import UnmixSettings
from cubefactor.tasks.unmixing.abundances import Unmixer, unit_factor
from cubefactor.tasks.unmixing.pool import POOL_SIZE
from cubefactor.tasks.unmixing.resampling import Sensor

_USUAL_MOST_K = 12  # memory is planned for so many materials until they are counted
_MAX_ITER_WITH_TOL = 20
_SAMPLE_FOR_UNITS = 512
_SURELY_STUCK = 100  # pixels; fewer may share a value by chance


class _Solution(NamedTuple):
    """The endmembers that the maps are solved for, and what the result says of them."""

    matrix: Matrix
    unmixer: Unmixer
    names: np.ndarray
    errors: list[float]
    variables: dict[str, xr.Variable]
    attrs: dict[str, Any]


def unmix(
    data: Data | Sequence[Data],
    k: int | None = None,
    *,
    endmembers: SpectraLike | None = None,
    library: SpectraLike | None = None,
    seed: int = 0,
    fully_constrained: bool = False,
    max_angle: float | None = None,
    starts: int | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    memory_limit: int | str | None = None,
    block_size: int | str | None = None,
) -> Any:
    """Find `k` materials in a cube (y, x, band) and map their abundances, on the current Dask scheduler.

    Without `k` the materials are counted. With `endmembers` only the maps are solved. `endmembers` and `library` are
    each a path, a library from `open_library`, an earlier result or a (spectrum, band) array. The result is a Dataset,
    or for a list of scenes a list of Datasets that share their endmembers.
    """
    if k is not None and endmembers is not None:
        raise InputError("k and endmembers exclude each other: give the number of materials or their spectra")
    paths = {"endmembers": _path(endmembers), "library": _path(library)}
    settings = UnmixSettings.pick(locals() | paths)
    scenes: Any = data
    several = isinstance(data, list | tuple) and all(getattr(scene, "ndim", 0) > 1 for scene in data)
    with library_runtime(settings.memory_limit) as runtime:
        results = fit(scenes if several else [scenes], settings, runtime, endmembers, library)
    return results if several else results[0]


def demand(settings: UnmixSettings, known: Spectra | None = None) -> Demand:
    """Pixels with gaps get maps too, so bands are given up for them only where the search would see too few."""
    if known is None and settings.endmembers:
        known = Spectra.of(settings.endmembers, "endmembers")
    if known is not None:
        return Demand(layers=len(known.values) + 2, sample=_SAMPLE_FOR_UNITS, tolerated_gaps=1)
    return Demand(layers=(settings.k or _USUAL_MOST_K) + 2, sample=POOL_SIZE, tolerated_gaps=0.5)


def fit(
    scenes: Sequence[Data],
    settings: UnmixSettings,
    runtime: Runtime,
    endmembers: SpectraLike | None = None,
    library: SpectraLike | None = None,
) -> list[xr.Dataset]:
    """One result for each of `scenes`, which share their endmembers. Spectra in memory replace the settings' paths."""
    sources = [Source.of(scene) for scene in scenes]
    sensor, good = _common_bands(sources)
    known = _open(settings.endmembers if endmembers is None else endmembers, "endmembers", sensor, good)
    named = _open(settings.library if library is None else library, "library", sensor, good)
    solution = _take(known, sources, settings, runtime) if known else _find(sources, settings, runtime)

    matrix, unmixer, names = solution[:3]
    with runtime.stage("maps"):
        layers, (squares, gappy_energy) = matrix.maps(_solve_block, None, unmixer)
    if not matrix.energy + gappy_energy:
        raise InputError(f"no pixel has enough bands with data to solve for {len(names)} endmembers")
    history = {"error": [*solution.errors[:-1], float(np.sqrt(squares / (matrix.energy + gappy_energy)))]}
    matches = named and Matches.of(unmixer.endmembers, matrix.good, named)
    if matches:
        names = np.where(names == "", matches.names_within(settings.max_angle), names)
        for line in () if runtime.quiet else matches.describe(settings.max_angle):
            log.info("%s", line)

    results = []
    for number, (source, maps) in enumerate(zip(sources, layers, strict=True)):
        extra = solution.variables | (matches.variables(source) if matches else {})
        extra["brightness"] = _brightness(source, maps[-2])
        factors = {"basis": unmixer.endmembers, "coefficients": maps[:-2], "rmse": maps[-1]}
        result = assemble(matrix, number, **factors, history=history, attrs=solution.attrs, extra=extra)
        results.append(result.assign_coords(name=("component", names, {"long_name": "material, where it is known"})))
    return results


def _find(sources: list[Source], settings: UnmixSettings, runtime: Runtime) -> _Solution:
    require_rank(settings.k or 1, sum(source.samples for source in sources), int(sources[0].good.sum()))
    matrix = _read(sources, settings, demand(settings), runtime)
    require_rank(settings.k or 1, matrix.samples, matrix.features)
    max_iter = settings.max_iter or (_MAX_ITER_WITH_TOL if settings.tol else 1)
    done = iterate(BlindUnmixing(matrix, settings), matrix, max_iter=max_iter, tol=settings.tol or 0)
    model = done.model
    variables = {
        "stability": variable(["component"], model.stability, "share of the starts that found each endmember"),
        "band_weight": _band_weight(matrix, model.band_weights),
        **model.evidence(),
    }
    unmixer = Unmixer.of(model.endmembers, model.band_weights, sum_to_one=settings.fully_constrained)
    attrs = job_attributes("unmix", settings, done.stop_reason if max_iter > 1 else "complete") | model.attributes()
    return _Solution(
        matrix, unmixer, np.full(len(model.endmembers), "", object), done.history["error"], variables, attrs
    )


def _take(known: Spectra, sources: list[Source], settings: UnmixSettings, runtime: Runtime) -> _Solution:
    if len(known.values) > MAX_RANK:
        raise InputError(
            f"{len(known.values):,} endmembers exceed the limit of {MAX_RANK:,}. "
            "To name the materials of a scene from a large library, give it as the library"
        )
    covered, good = np.isfinite(known.values).all(axis=0), sources[0].good
    if (covered & good).sum() < min(len(known.values), good.sum() / 2):
        raise InputError(
            f"only {(covered & good).sum()} usable band(s) have a value in all of the {len(known.values)} endmembers"
        )
    if lacking := (good & ~covered).sum():
        log.info("Leaving out %d band(s) that the endmembers do not cover", lacking)
    matrix = _read(_on_bands(sources, good & covered), settings, demand(settings, known), runtime)
    endmembers = known.values[:, matrix.good]
    if not (np.isfinite(endmembers).all() and endmembers.any()):
        raise InputError("the endmembers must have a value for every feature of the data, and not all be zero")
    factor = unit_factor(endmembers, matrix.sample, sum_to_one=settings.fully_constrained)
    if factor != 1:
        log.info("Multiplying the endmembers by %g, to bring them to the units of the data", factor)
    unmixer = Unmixer.of(endmembers * factor, sum_to_one=settings.fully_constrained)
    attrs = job_attributes("unmix", settings, "complete") | {"endmembers_scaled_by": factor}
    unnamed = known.names == component_labels([""] * len(known.names))
    return _Solution(matrix, unmixer, np.where(unnamed, "", known.names), [], {}, attrs)


def _read(sources: list[Source], settings: UnmixSettings, needs: Demand, runtime: Runtime) -> Matrix:
    """Without bands that are stuck at one value, as a saturated detector's are: they take no part in mixing."""
    matrix = Matrix(sources, settings, needs, runtime)
    stuck = (matrix.sample == matrix.sample[:1]).all(axis=0)
    if sources[0].kind != "cube" or len(matrix.sample) < _SURELY_STUCK or not 0 < 4 * stuck.sum() <= matrix.features:
        return matrix
    log.info("Leaving out %d band(s) that are stuck at one value", stuck.sum())
    good = matrix.good.copy()
    good[matrix.good] = ~stuck
    del matrix  # before the blocks are loaded again
    return Matrix(_on_bands(sources, good), settings, needs, runtime)


def _on_bands(sources: list[Source], good: np.ndarray) -> list[Source]:
    first, *others = sources
    if first.kind != "cube":
        return sources
    return [replace(first, labelled=first.labelled.assign_coords(good=("band", good))), *others]


def _path(given: Any) -> Any:
    return given if isinstance(given, str | os.PathLike) else None


def _open(given: Any, role: str, sensor: Sensor | None, good: np.ndarray) -> Spectra | None:
    return None if given is None else Spectra.of(given, role).on_bands(sensor, good, role)


def _common_bands(sources: list[Source]) -> tuple[Sensor | None, np.ndarray]:
    """The first scene's bands, which the others must share."""
    if not sources:
        raise InputError("there is no scene to unmix")
    sensors = [sensor for source in sources if (sensor := sensor_of(source.labelled))]
    for other in sensors[1:]:
        first = sensors[0]
        if len(other.wavelength) == len(first.wavelength):
            shift = np.abs(other.wavelength - first.wavelength)
            if (shift > first.widths() / 2).any():
                raise InputError(
                    f"scenes that are fitted together need the same bands, but these are up to {shift.max():.3g} nm "
                    "apart. Unmix one, and give its result as the endmembers of the others"
                )
    return sensor_of(sources[0].labelled), sources[0].good


def _solve_block(block: Block, _: None, unmixer: Unmixer) -> tuple[np.ndarray, tuple[float, float]]:
    """The block's layers, its squared error, and the energy of its pixels with gaps."""
    layers, squares = unmixer.layers(block.values)
    if not len(block.gappy):
        return layers, (squares, 0.0)
    gappy_layers, gappy_squares, gappy_energy = unmixer.gappy_layers(block.gappy)
    return np.hstack([layers, gappy_layers]), (squares + gappy_squares, gappy_energy)


def _brightness(source: Source, layer: Any) -> xr.Variable:
    dims, values = (["y", "x"], layer) if source.kind == "cube" else ([str(source.labelled.dims[0])], layer[..., 0])
    return variable(dims, values, "factor on the mixture of endmembers")


def _band_weight(matrix: Matrix, weights: np.ndarray) -> xr.Variable:
    whole, like = np.zeros(len(matrix.good), np.float32), matrix.sources[0]
    whole[matrix.good] = weights
    return over_features(like, [], whole, "factor on each band's residual, below 1 if it is very noisy")
