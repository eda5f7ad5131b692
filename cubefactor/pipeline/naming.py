"""Brings spectra from a library onto a cube's bands, and names endmembers after them."""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from cubefactor.errors import InputError
from cubefactor.pipeline.data.sources import Source
from cubefactor.pipeline.results import variable
from cubefactor.tasks.unmixing.matching import best_matches
from cubefactor.tasks.unmixing.resampling import Sensor, resample

type SpectraLike = str | os.PathLike[str] | xr.DataArray | xr.Dataset | np.ndarray
_MATCHES = 5
_LEAST_OVERLAP = 0.1  # of the cube's good bands


class Spectra(NamedTuple):
    values: np.ndarray  # (spectrum, band), float64, NaN where unknown
    names: np.ndarray  # objects; "" where there is none
    sensor: Sensor | None

    @classmethod
    def of(cls, given: Any, role: str) -> Spectra:
        """From a file, a library, a result or a (spectrum, band) array. `role` is what messages call it."""
        if isinstance(given, str | os.PathLike):
            from cubefactor.io.libraries import open_library

            given = open_library(given)
        if isinstance(given, xr.Dataset):
            if not (held := [name for name in ("endmembers", "basis") if name in given]):
                raise InputError(f"the Dataset given as {role} is not a result: it holds no endmembers")
            given = given[held[0]]
        if not isinstance(given, xr.DataArray):
            return cls._of_array(given, role)
        spectral = [name for name in given.dims if name in ("band", "wavelength", "feature")]
        given = given.transpose(..., *spectral)
        plain = cls._of_array(given.values.reshape(len(given), -1) if given.ndim > 2 else given.values, role)
        labels = [given.coords[key] for key in ("name", given.dims[0]) if key in given.coords]
        worded = [label.values for label in labels if label.dtype.kind in "OUT" and label.size == len(plain.names)]
        names = np.array([str(name) for name in worded[0].flat], object) if worded else plain.names
        return cls(plain.values, names, sensor_of(given))

    @classmethod
    def _of_array(cls, given: Any, role: str) -> Spectra:
        try:
            values = np.atleast_2d(np.ma.filled(np.ma.asarray(given, np.float64), np.nan))
        except TypeError, ValueError:
            raise InputError(f"the {role} must be a path, a result or an array of numbers") from None
        if values.ndim != 2 or not values.size:
            raise InputError(f"the {role} must be (spectrum, band), but the shape is {values.shape}")
        return cls(np.where(np.isfinite(values), values, np.nan), np.full(len(values), "", object), None)

    def on_bands(self, sensor: Sensor | None, good: np.ndarray, role: str) -> Spectra:
        """Resampled by wavelength if both sides have wavelengths, and otherwise taken band for band."""
        count, bands = self.values.shape
        if sensor and self.sensor:
            values = resample(self.values, self.sensor, sensor)
        elif bands == len(good):
            values = self.values
        elif bands == good.sum():
            values = np.full((count, len(good)), np.nan)
            values[:, good] = self.values
        else:
            raise InputError(
                f"the spectra of the {role} have {bands} bands and the data has {len(good)}, and they cannot be "
                f"resampled without wavelengths, which the {role if sensor else 'data'} should give"
            )
        shared = int(np.isfinite(values[:, good]).sum(axis=1).max())
        if shared < max(_LEAST_OVERLAP * good.sum(), min(3, good.sum())):
            spans = ""
            if sensor and self.sensor:
                spans = f": the spectra span {_span(self.sensor)} and the data {_span(sensor)}. Check the units of both"
            raise InputError(f"the {role} and the data overlap in only {shared} of {good.sum()} usable bands{spans}")
        return Spectra(values, self.names, sensor)


def sensor_of(array: xr.DataArray) -> Sensor | None:
    if "wavelength" not in array.coords:
        return None
    wavelength = array.coords["wavelength"].values.astype(float)
    return Sensor(wavelength, array.coords["fwhm"].values.astype(float) if "fwhm" in array.coords else None)


def _span(sensor: Sensor) -> str:
    return f"{np.nanmin(sensor.wavelength):g} to {np.nanmax(sensor.wavelength):g} nm"


class Matches(NamedTuple):
    names: np.ndarray  # (component, match)
    angles: np.ndarray
    spectra: np.ndarray  # (component, match, band), at the endmember's brightness

    @classmethod
    def of(cls, endmembers: np.ndarray, good: np.ndarray, library: Spectra) -> Matches:
        """`endmembers` are (k, good band), and `library` is on all of the cube's bands."""
        # On few bands anything is close to anything, so a spectrum must cover half of what the fullest one does.
        cover = np.isfinite(library.values[:, good]).sum(axis=1)
        usable = np.flatnonzero(2 * cover >= cover.max())
        nearest, angles = best_matches(endmembers, library.values[usable][:, good], _MATCHES)
        spectra = library.values[usable[nearest]]
        shared = np.nan_to_num(spectra[..., good])
        gains = (shared * endmembers[:, None]).sum(axis=2) / np.maximum((shared**2).sum(axis=2), np.finfo(float).tiny)
        names = np.array([name or f"spectrum {row}" for row, name in enumerate(library.names)], object)
        return cls(names[usable[nearest]], angles, spectra * gains[..., None])

    def names_within(self, max_angle: float) -> np.ndarray:
        return np.where(self.angles[:, 0] <= max_angle, self.names[:, 0], "")

    def describe(self, max_angle: float) -> Iterator[str]:
        for number, (name, angle) in enumerate(zip(self.names[:, 0], self.angles[:, 0], strict=True)):
            verdict = "matches" if angle <= max_angle else "matches nothing; the nearest is"
            yield f"Component {number} {verdict} {name!r}, at {angle:.3f} rad"

    def variables(self, source: Source) -> dict[str, xr.Variable]:
        dims, units = ["component", "match"], str(source.labelled.attrs.get("units", "1"))
        spectra = self.spectra.astype(np.float32)
        return {
            "match_name": xr.Variable(dims, self.names, {"long_name": "nearest spectra of the library"}),
            "match_angle": variable(dims, self.angles, "spectral angle to each match", "rad"),
            "match_spectrum": over_features(source, dims, spectra, "each match, scaled to the endmember", units),
        }


def over_features(source: Source, dims: list[str], values: np.ndarray, long_name: str, units: str = "1") -> xr.Variable:
    """A variable on `dims` and then the bands or features of `source`, which are the last axis of `values`."""
    first = 2 if source.kind == "cube" else 1
    shaped = values.reshape(*values.shape[:-1], *source.labelled.shape[first:])
    return variable([*dims, *map(str, source.labelled.dims[first:])], shaped, long_name, units)
