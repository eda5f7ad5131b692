"""The named arrays inside a container (HDF5, NetCDF, Zarr, MATLAB or NumPy), and how one of them is chosen."""

import itertools
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.grid import parse_transform
from cubefactor.io.stored import Arranged, Joined, Shape, Stored, whole

# What products and benchmarks call the measurement, as against its uncertainty, flags or ground truth.
_MEASUREMENTS = {"reflectance", "reflectance_data", "surface_reflectance", "radiance", "toa_radiance", "rrs", "rhos"}
_BENCHMARK_NAMES = {"Y", "V", "fea"}


@dataclass(frozen=True)
class Variable:
    path: str
    stored: Stored
    dims: tuple[str, ...] = ()  # empty where the file does not name them
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def shape(self) -> Shape:
        return self.stored.shape

    @property
    def is_numeric(self) -> bool:
        return self.stored.dtype.kind in "biuf"

    @property
    def long_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, size in enumerate(self.shape) if size != 1)

    def values(self) -> np.ndarray:
        return self.stored.read(whole(self.shape))

    def attribute(self, *names: str, default: Any = None) -> Any:
        """The first of the attributes `names` that it has, in any letter case."""
        attrs = {key.lower(): value for key, value in self.attrs.items()}
        return next((attrs[name] for name in names if name in attrs), default)


@dataclass(frozen=True)
class Catalog:
    url: str
    format: str
    variables: Mapping[str, Variable]
    groups: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # the attributes of each; the root is ""

    @classmethod
    def of(
        cls, url: str, format: str, variables: Iterable[Variable], groups: Mapping[str, Any] | None = None
    ) -> Catalog:
        found = {variable.path: variable for variable in variables}
        return cls(url, format, _with_bands_joined(found), groups or {})

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.groups.get("", {})

    @property
    def column_major(self) -> bool:
        return self.format == "MATLAB"

    def named(self, pattern: str, *, near: Variable) -> list[Variable]:
        """The variables whose names match in any letter case, those closest to `near` first."""
        found = [one for one in self.variables.values() if re.fullmatch(pattern, one.name, re.IGNORECASE)]
        return sorted(found, key=lambda one: -len(posixpath.commonpath([f"/{one.path}", f"/{near.path}"])))

    def choose(self, name: str | None, candidates: Sequence[Variable], wanted: str) -> Variable:
        """The variable called `name` or, without a name, the one clear choice among `candidates`."""
        everything = [variable for variable in self.variables.values() if variable.is_numeric and variable.long_axes]
        if name is not None:
            found = [variable for variable in everything if variable.path == name.strip("/")]
            found = found or [variable for variable in everything if variable.name == name]
            problem = f"has no array of numbers called {name!r}"
        else:
            likely = [one for one in candidates if one.name.lower() in _MEASUREMENTS or one.name in _BENCHMARK_NAMES]
            found = likely if len(likely) == 1 else list(candidates)
            problem = f"holds no {wanted}"
        if len(found) == 1:
            return found[0]
        listed = sorted(found or everything, key=lambda variable: -len(variable.long_axes))[:40]
        choices = ", ".join(f"{one.path or 'an array'} ({' x '.join(map(str, one.shape))})" for one in listed)
        if found:
            raise InputError(
                f"{files.shown(self.url)} holds more than one {wanted}. Pick one with --variable: {choices}."
            )
        advice = " (--variable picks one)" if len(listed) > 1 else ""
        raise InputError(f"{files.shown(self.url)} {problem}. It holds{advice}: {choices or 'no numbers'}.")

    def with_axes(self, count: int) -> list[Variable]:
        """The numeric variables with `count` axes longer than one."""
        return [one for one in self.variables.values() if one.is_numeric and len(one.long_axes) == count]


def _with_bands_joined(variables: dict[str, Variable]) -> dict[str, Variable]:
    """GDAL writes a raster to NetCDF as Band1, Band2 and so on, which are one cube."""
    names = list(itertools.takewhile(variables.__contains__, map("Band{}".format, itertools.count(1))))
    planes = [variables[name] for name in names]
    if len(planes) < 2 or len({plane.dims for plane in planes}) > 1 or len(planes[0].dims) != 2:
        return variables
    # GDAL stores the rows bottom up. Only their coordinate says so, and that of a rotated grid means nothing.
    transforms = [
        parse_transform(one.attrs["GeoTransform"]) for one in variables.values() if "GeoTransform" in one.attrs
    ]
    if planes[0].dims[0] not in variables or any(transform[2] or transform[4] for transform in transforms):
        return variables
    columns = {key: [plane.attrs.get(key) for plane in planes] for key in planes[0].attrs}
    attrs = {key: row[0] if row.count(row[0]) == len(row) else row for key, row in columns.items() if None not in row}
    stored = Joined(tuple(Arranged(plane.stored, (0, 1, None)) for plane in planes))
    return variables | {"Bands": Variable("Bands", stored, (*planes[0].dims, "band"), attrs)}
