"""MATLAB files of version 5 to 7. Version 7.3 is HDF5.

SciPy can only load a variable whole, and does not tell its stored type beforehand. So the tags in front of each
numeric array are read here, which lets an uncompressed one be read in blocks.
"""

import struct
import zlib
from collections.abc import Iterator

import numpy as np

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.catalog import Catalog, Variable
from cubefactor.io.stored import Deflated, Raw, reversed_axes

_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8"}
_MATRIX, _COMPRESSED = 14, 15
_NUMERIC_CLASSES = range(6, 16)
_COMPLEX = 0x800
_FIRST_VARIABLE = 128


def read_mat(url: str) -> Catalog:
    variables, size = [], files.size_of(url)
    with files.open_binary(url) as file:
        order = "<" if file.read(_FIRST_VARIABLE).endswith(b"IM") else ">"
        position = _FIRST_VARIABLE
        while position + 8 <= size:
            file.seek(position)
            start = file.read(4096)
            kind, length = struct.unpack_from(f"{order}II", start)
            if position + 8 + length > size:
                raise InputError(f"{files.shown(url)} is truncated: it ends inside a variable.")
            if kind == _COMPRESSED:
                found = _numeric_array(url, zlib.decompressobj().decompress(start[8:], 1024), order, 0)
                variables += [Variable(name, reversed_axes(Deflated(raw, position + 8))) for name, raw in found]
            elif kind == _MATRIX:
                found = _numeric_array(url, start, order, position)
                variables += [Variable(name, reversed_axes(raw.checked())) for name, raw in found]
            else:
                raise InputError(f"{files.shown(url)} is damaged: there is no variable at byte {position:,}.")
            position += 8 + length
    return Catalog.of(url, "MATLAB", variables)


def _numeric_array(url: str, start: bytes, order: str, position: int) -> Iterator[tuple[str, Raw]]:
    """The name and values of the variable that begins with `start`, unless it is text, a cell or the like."""
    elements = _elements(start, order)
    (flags,) = struct.unpack_from(f"{order}I", start, next(elements)[1].start)
    if flags & 0xFF in _NUMERIC_CLASSES and not flags & _COMPLEX:
        (_, shape), (_, name), (kind, values) = next(elements), next(elements), next(elements)
        sizes = tuple(np.frombuffer(start[shape], f"{order}i4")[::-1].tolist())
        if label := start[name].decode():
            yield label, Raw(url, sizes, np.dtype(order + _TYPES[kind]), position + values.start)


def _elements(start: bytes, order: str) -> Iterator[tuple[int, slice]]:
    position = 8
    while True:
        kind, length = struct.unpack_from(f"{order}II", start, position)
        if kind >> 16:  # up to four bytes are packed into the tag itself
            yield kind & 0xFFFF, slice(position + 4, position + 4 + (kind >> 16))
            position += 8
        else:
            yield kind, slice(position + 8, position + 8 + length)
            position += 8 + length + -length % 8
