"""ENVI: raw values in one file and a text header in another."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.arrays import check_shape
from cubefactor.io.description import Description
from cubefactor.io.envi_header import Header, is_header
from cubefactor.io.stored import Arranged, Box, Deflated, Raw, Shape, Stored

INTERLEAVES = {"bip": (0, 1, 2), "bil": (0, 2, 1), "bsq": (2, 0, 1)}  # the file's axes, as positions in (y, x, band)

_RAW_SUFFIXES = (".img", ".dat", ".raw", ".bin", ".sli", ".hyspex", ".envi", ".cube", ".bsq", ".bil", ".bip", ".gz")
_TIFF_SUFFIXES = (".tif", ".tiff", ".geotiff")


def header_beside(url: str) -> Header | None:
    found = files.existing(url, [f"{files.name_of(url)}.hdr", f"{files.stem_of(url)}.hdr"])
    return Header.read(found[0]) if found and is_header(files.head(found[0], 256)) else None


def data_beside(header: Header) -> str:
    stem = files.stem_of(header.url)
    is_tiff = "tif" in header.text("file type") + header.text("interleave")
    own = _TIFF_SUFFIXES if is_tiff else (f".{header.text('interleave')}",)
    for suffixes in (("",), own, _RAW_SUFFIXES, _TIFF_SUFFIXES):
        found = files.existing(header.url, [stem + suffix for suffix in suffixes])
        if len(found) > 1:
            raise header.refuse(f"could belong to {' or '.join(map(files.name_of, found))}: name the data file instead")
        if found:
            return found[0]
    raise header.refuse(
        f"has no data file beside it, such as {stem} or {stem}.img. If it has another ending, give its name"
    )


def stored_values(header: Header, url: str) -> Stored:
    """The data file as (line, sample, band)."""
    shape, interleave = header.shape, header.text("interleave")
    check_shape(shape, header.url)
    if interleave not in INTERLEAVES and (interleave or shape[2] > 1):
        raise header.refuse(f"needs an interleave of bsq, bil or bip, and has {interleave or 'none'}")
    order = INTERLEAVES[interleave or "bsq"]
    if any(set(header.items(f"{kind} frame offsets")) - {"0"} for kind in ("major", "minor")):
        raise header.refuse("has frame offsets, which are not supported")
    raw = Raw(url, tuple(shape[axis] for axis in order), header.dtype, header.integer("header offset", 0))
    axes = tuple(order.index(axis) for axis in range(3))
    if header.integer("file compression", 0):
        return Arranged(Deflated(raw), axes)
    described, present = raw.end - raw.offset, files.size_of(url) - raw.offset
    if present > described + 16 and present % described == 0:  # padding is common, but never an exact multiple
        raise InputError(
            f"{files.shown(url)} has {present // described} times the bytes that {files.name_of(header.url)} "
            "describes. Its data type or one of its sizes is wrong."
        )
    return Arranged(raw.checked(), axes)


def read_envi(header: Header, url: str) -> Description:
    if "spectral library" in header.text("file type"):
        raise InputError(f"{files.shown(url)} is a spectral library, not a cube.")
    stored = stored_values(header, url)
    count = stored.shape[2]
    return Description(
        "ENVI",
        (header.url, url),
        stored,
        calibration=header.calibration(count),
        bands=header.bands(count),
        grid=header.grid(),
        metadata=header.metadata,
    )


@dataclass(frozen=True)
class RawTarget:
    """A local raw file that takes (y, x, band) blocks in any order, from any number of threads."""

    path: Path
    shape: Shape
    interleave: str

    def __setitem__(self, box: Box, block: np.ndarray) -> None:
        order = INTERLEAVES[self.interleave]
        shape, corner = ([sizes[axis] for axis in order] for sizes in (self.shape, [span.start for span in box]))
        values = np.ascontiguousarray(block.transpose(order), block.dtype.newbyteorder("<"))
        last_cut = max((axis for axis in range(3) if values.shape[axis] < shape[axis]), default=0)
        with self.path.open("r+b") as file:
            for index in np.ndindex(values.shape[:last_cut]):
                plane, line, column = np.add(corner, (*index, 0, 0, 0)[:3]).tolist()
                file.seek(((plane * shape[1] + line) * shape[2] + column) * values.itemsize)
                file.write(values[index].data)
