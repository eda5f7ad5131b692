"""Scores a result against a reference."""

from typing import Any, NamedTuple

import dask
import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from cubefactor.errors import InputError
from cubefactor.pipeline.naming import Spectra, SpectraLike
from cubefactor.tasks.unmixing.matching import spectral_angles


class Score(NamedTuple):
    mean_angle: float  # radians, over the reference's endmembers that have a partner
    abundance_rmse: float | None  # over those endmembers and all pixels that both sides have
    angles: np.ndarray  # for each reference endmember; NaN if the result has too few components to give it one
    components: np.ndarray  # the component paired with each reference endmember, or -1


def score(result: xr.Dataset, endmembers: SpectraLike, abundances: Any = None, *, by_peak: bool = False) -> Score:
    """Pair the components of `result` with the reference `endmembers` for the least total angle, and compare them.

    `abundances` are the reference's (k, y, x) maps. With `by_peak` they are taken to refer to endmembers with a peak of
    1, as those published for Samson and Jasper Ridge do, and the result's are converted to match.
    """
    found = Spectra.of(result, "result")
    good = np.isfinite(found.values).all(axis=0)
    reference = Spectra.of(endmembers, "reference").on_bands(found.sensor, good, "reference")
    table = spectral_angles(reference.values, found.values)
    rows, columns = linear_sum_assignment(np.nan_to_num(table, nan=np.pi))
    angles, components = np.full(len(table), np.nan), np.full(len(table), -1)
    angles[rows], components[rows] = table[rows, columns], columns
    mean_angle = float(angles[rows].mean())
    if abundances is None:
        return Score(mean_angle, None, angles, components)

    maps = result["abundances" if "abundances" in result else "coefficients"].data
    truth = abundances.data if isinstance(abundances, xr.DataArray) else abundances
    truth = truth if dask.is_dask_collection(truth) else np.asarray(truth)
    if truth.shape != (len(table), *maps.shape[1:]):
        raise InputError(f"the reference abundances need the shape {len(table), *maps.shape[1:]}, not {truth.shape}")
    if by_peak:
        maps = maps * found.values[:, good].max(axis=1).reshape(-1, *[1] * (maps.ndim - 1))
        maps = maps / np.maximum(maps.sum(axis=0), np.finfo(float).tiny)
    return Score(mean_angle, float(np.sqrt(np.nanmean((maps[columns] - truth[rows]) ** 2))), angles, components)
