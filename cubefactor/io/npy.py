"""NumPy's .npy, read as the raw file that it is, and .npz. Nothing is unpickled."""

import zipfile
from dataclasses import dataclass
from typing import IO

import numpy as np

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.catalog import Catalog, Variable
from cubefactor.io.stored import Box, Raw, Shape, reversed_axes


def _header(file: IO[bytes]) -> tuple[Shape, bool, np.dtype]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0)(file)


def read_npy(url: str) -> Catalog:
    with files.open_binary(url) as file:
        shape, column_major, dtype = _header(file)
        offset = file.tell()
    if dtype.hasobject:
        raise InputError(f"{files.shown(url)} holds pickled Python objects, which are never loaded.")
    raw = Raw(url, shape[::-1] if column_major else shape, dtype, offset).checked()
    return Catalog.of(url, "NumPy", [Variable("", reversed_axes(raw) if column_major else raw)])


@dataclass(frozen=True)
class NpzMember:
    url: str
    name: str
    shape: Shape
    dtype: np.dtype

    @property
    def grain(self) -> Shape:
        return self.shape

    def read(self, box: Box) -> np.ndarray:
        with files.reading(self.url), files.open_binary(self.url) as file, np.load(file, allow_pickle=False) as arrays:
            return np.asarray(arrays[self.name][box])


def read_npz(url: str) -> Catalog:
    variables = []
    with files.open_binary(url) as file, zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                shape, _, dtype = _header(member)
            variables.append(Variable(name.removesuffix(".npy"), NpzMember(url, name, shape, dtype)))
    return Catalog.of(url, "NumPy", variables)
