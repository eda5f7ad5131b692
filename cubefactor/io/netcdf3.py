"""Classic NetCDF, from before it was built on HDF5."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.io import netcdf_file

from cubefactor.io import files
from cubefactor.io.catalog import Catalog, Variable
from cubefactor.io.description import plain
from cubefactor.io.stored import Box, Raw, Shape


@contextmanager
def _opened(url: str) -> Iterator[Any]:
    """SciPy maps a local file, and has to load a remote one whole."""
    with files.reading(url), files.open_binary(url) as file, netcdf_file(file, mmap=not files.is_remote(url)) as root:
        yield root


@dataclass(frozen=True)
class ClassicArray:
    url: str
    name: str
    shape: Shape
    dtype: np.dtype

    @property
    def grain(self) -> Shape:
        return self.shape if files.is_remote(self.url) else Raw(self.url, self.shape, self.dtype).grain

    def read(self, box: Box) -> np.ndarray:
        with _opened(self.url) as root:
            return np.array(root.variables[self.name].data[box], self.dtype)


def read_netcdf3(url: str) -> Catalog:
    def described(name: str, variable: Any) -> Variable:
        attrs, dtype = plain(variable._attributes), variable.data.dtype.newbyteorder("=")
        if attrs.get("_Unsigned") == "true":  # the format has no unsigned types of its own
            dtype = np.dtype(f"u{dtype.itemsize}")
            attrs |= {key: attrs[key] % 256**dtype.itemsize for key in ("_FillValue",) if key in attrs}
        return Variable(name, ClassicArray(url, name, variable.shape, dtype), variable.dimensions, attrs)

    with _opened(url) as root:
        variables = [described(name, root.variables[name]) for name in root.variables]
        return Catalog.of(url, "NetCDF", variables, {"": plain(root._attributes)})
