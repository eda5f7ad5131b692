"""The three kinds of input, seen alike: a grid of samples with features along the last axis."""

import os
from dataclasses import dataclass
from typing import Any, Literal

import dask.array as da
import numpy as np
import xarray as xr

from cubefactor.errors import InputError

type Kind = Literal["cube", "images", "matrix"]
type Data = xr.DataArray | np.ndarray | da.Array


@dataclass(frozen=True)
class Source:
    kind: Kind
    labelled: xr.DataArray  # (y, x, band), (image, y, x) or (sample, feature)
    grid: np.ndarray | da.Array  # (row, column, feature); image sets and matrices have one column

    @classmethod
    def of(cls, data: Any) -> Source:
        array = _label(data)
        if array.dtype.kind not in "buif":
            raise InputError(f"the data must hold real numbers, not {array.dtype}")
        if array.size == 0:
            raise InputError(f"the data is empty: its shape is {array.shape}")
        values = array.data
        if "band" in array.dims:
            return cls("cube", array, values)
        if isinstance(values, da.Array) and array.ndim == 3:
            values = values.rechunk({1: -1, 2: -1})
        return cls("images" if array.ndim == 3 else "matrix", array, values.reshape(len(values), -1)[:, None])

    @property
    def samples(self) -> int:
        return self.grid.shape[0] * self.grid.shape[1]

    @property
    def good(self) -> np.ndarray:
        """The features that the input itself declares usable."""
        declared = self.labelled.coords.get("good") if self.kind == "cube" else None
        return np.ones(self.grid.shape[2], bool) if declared is None else declared.values.astype(bool)


def _label(data: Any) -> xr.DataArray:
    if isinstance(data, xr.DataArray):
        array = data
    elif isinstance(data, da.Array):
        array = xr.DataArray(data.compute_chunk_sizes() if np.isnan(data.size) else data)
    elif isinstance(data, str | os.PathLike):
        raise InputError("the data must be an array, not a path: open_cube and open_images read files")
    else:
        try:
            array = xr.DataArray(data if np.ma.isMaskedArray(data) else np.asarray(data))
        except TypeError, ValueError:
            raise InputError(
                f"the data must be one rectangular array, which this {type(data).__name__} is not"
            ) from None
    if array.ndim not in (2, 3):
        raise InputError(f"the data must be (y, x, band) or (sample, feature), but its shape is {array.shape}")
    for names in ("y", "x", "band"), ("image", "y", "x"), ("sample", "feature"):
        if set(names) == set(array.dims):
            return array.transpose(*names)
    spectral = [name for name in array.dims if str(name).lower().rstrip("s") in ("band", "wavelength")]
    array = array.transpose(..., *spectral[:1])
    positional = ("y", "x", "band") if array.ndim == 3 else ("sample", "feature")
    return array.drop_vars(positional, errors="ignore").swap_dims(dict(zip(array.dims, positional, strict=True)))
