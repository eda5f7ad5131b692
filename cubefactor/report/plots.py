"""The report's plots as Matplotlib figures. Maps are thinned as they are read, so a result may be of any size."""

import math
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from cubefactor.errors import InputError
from cubefactor.report import fit_figures, map_figures, sample_figures
from cubefactor.report.component_figures import Spectra
from cubefactor.report.drawing import draw

_MOST_SAMPLES = 500_000
_MOST_VALUES = 20_000_000
_SHOWN = 12
_WIDE, _MAP, _IMAGE = (8, 4), (3.4, 2.8), (1.4, 1.6)


def plot_endmembers(result: xr.Dataset) -> Figure:
    """A cube's endmember spectra, with gaps at the bands left out."""
    _require(result, "endmembers")
    return draw([Spectra(result).together()], size=_WIDE)


def plot_matches(result: xr.Dataset) -> Figure:
    """Each endmember by itself, under its best library matches."""
    _require(result, "endmembers")
    return draw(Spectra(result).apart())


def plot_abundances(result: xr.Dataset) -> Figure:
    """One map for each component."""
    return draw(map_figures.Abundances(result, _thinned(result, "abundances")).pictures(), size=_MAP)


def plot_dominant(result: xr.Dataset) -> Figure:
    """The component that dominates each pixel."""
    return draw([map_figures.Abundances(result, _thinned(result, "abundances")).dominant()], size=(7, 5))


def plot_residual(result: xr.Dataset) -> Figure:
    """The RMSE: a map for a cube, and otherwise a histogram."""
    rmse = _thinned(result, "rmse")
    if "endmembers" in result:
        return draw([map_figures.residual(result, rmse)], size=(6, 5))
    return draw([sample_figures.residuals(result, rmse)])


def plot_convergence(result: xr.Dataset) -> Figure:
    """The relative error by iteration."""
    return draw([fit_figures.convergence(result)])


def plot_evidence(result: xr.Dataset) -> Figure:
    """What `unmix` chose k by."""
    if not (charts := fit_figures.evidence(result)):
        raise InputError("this result holds no evidence for k: `unmix` records it when it chooses k")
    return draw(charts)


def plot_sampler(result: xr.Dataset) -> Figure:
    """The sampler's figures by iteration for `nbmf`, or the step sizes for `papnmf`."""
    if not (charts := fit_figures.by_iteration(result)):
        raise InputError("this result records only the error by iteration: see plot_convergence")
    return draw(charts)


def plot_basis(result: xr.Dataset) -> Figure:
    """The basis of an image set as images, and that of a matrix as lines."""
    if _require(result, "basis").ndim == 3:
        return draw(sample_figures.basis_images(result), size=_IMAGE)
    return draw([Spectra(result).together()], size=_WIDE)


def plot_reconstructions(result: xr.Dataset, data: Any) -> Figure:
    """Twelve samples from across `data`, the image set or matrix that was fitted, beside their models."""
    coefficients = _require(result, "coefficients")
    shape = (coefficients.shape[1], *result["basis"].shape[1:])
    if np.shape(data) != shape:
        raise InputError(f"the result is of data with the shape {shape}, not {np.shape(data)}")
    shown = np.unique(np.linspace(0, shape[0] - 1, _SHOWN).astype(int))
    samples = shown, np.asarray(data[shown]), coefficients[:, shown].values
    if len(shape) == 2:
        return draw(sample_figures.reconstructed_rows(result, *samples))
    pairs = sample_figures.reconstructed_images(result, *samples)
    return draw([picture for pair in pairs for picture in pair], size=_IMAGE, columns=8)


def plot_sparsity(result: xr.Dataset) -> Figure:
    """How many components a sample uses, and how many samples use each component."""
    return draw(sample_figures.sparsity(_thinned(result, "coefficients")))


def _require(result: xr.Dataset, name: str) -> xr.DataArray:
    if name not in result:
        raise InputError(f"this plot needs {name!r}, and the result holds {', '.join(map(str, result.data_vars))}")
    return result[name]


def _thinned(result: xr.Dataset, name: str) -> np.ndarray:
    values, samples = _require(result, name), result["rmse"]
    excess = max(samples.size / _MOST_SAMPLES, values.size / _MOST_VALUES)
    return values.isel(dict.fromkeys(samples.dims, slice(None, None, math.ceil(excess ** (1 / samples.ndim))))).values
