"""ENVI headers, in all the dialects that programs write.

GDAL and Spectral Python each misread some real headers without a word (very long lines, comments, stray braces), so
the text is parsed here. GDAL still turns the projection into a CRS and back.
"""

import math
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.description import Bands, Calibration, Grid

MAX_HEADER_BYTES = 16 * 2**20

DATA_TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}

_PROJECTION = ("map info", "projection info", "coordinate system string")
_INTERPRETED = {
    *("samples", "lines", "bands", "header offset", "data type", "byte order", "wavelength", "wavelength units"),
    *("fwhm", "bbl", "data ignore value", "data gain values", "data offset values", *_PROJECTION),
}
_NAMED_WAVELENGTH = re.compile(
    r"(?<![\d.])(\d+(?:\.\d*)?(?:e[-+]?\d+)?) *(?:nm|nanomet|[uµμ]m|micro)|(?:^|\()(\d+\.\d+)\)?$", re.IGNORECASE
)


def is_header(start: bytes) -> bool:
    return start.removeprefix(b"\xef\xbb\xbf").lstrip()[:4].upper() == b"ENVI"


def wavelengths_in(names: Sequence[str | None]) -> list[float] | None:
    """From band names such as "band 1 (418.24 Nanometers)", if every name has one."""
    found = [_NAMED_WAVELENGTH.findall((name or "").strip()[-200:]) for name in names]
    return [float("".join(matches[-1])) for matches in found] if found and all(found) else None


@dataclass(frozen=True)
class Header:
    url: str
    fields: Mapping[str, str]

    @classmethod
    def read(cls, url: str) -> Header:
        if not is_header(files.head(url, 256)):
            raise InputError(f"{files.shown(url)} is not an ENVI header: it must be UTF-8 text that begins with ENVI.")
        text = files.read_text(url, limit=MAX_HEADER_BYTES)
        lines = (line.strip() for line in text.split("\n") if not line.lstrip().startswith(";"))
        fields: dict[str, str] = {}
        for line in lines:
            key, equals, value = line.partition("=")
            if not equals or key.startswith("{"):
                continue
            key, parts = " ".join(key.lower().split()), [value.strip()]
            if parts[0].startswith("{"):
                depth = line.count("{") - line.count("}")
                while depth > 0:
                    if (part := next(lines, None)) is None:
                        raise InputError(f"{files.shown(url)} is truncated or damaged: the {{ of '{key}' never closes.")
                    parts.append(part)
                    depth += part.count("{") - part.count("}")
                fields[key] = "\n".join(parts)[1:].rpartition("}")[0].strip()
            else:
                fields[key] = parts[0]
        return cls(url, {key: value for key, value in fields.items() if value})

    def refuse(self, problem: str) -> InputError:
        return InputError(f"The ENVI header {files.shown(self.url)} {problem}.")

    def text(self, key: str) -> str:
        return self.fields.get(key, "").lower()

    def items(self, key: str) -> list[str]:
        return [item.strip() for item in self.fields[key].rstrip(", \n").split(",")] if key in self.fields else []

    def numbers(self, key: str, count: int) -> np.ndarray | None:
        if key not in self.fields:
            return None
        try:
            numbers = np.array(self.fields[key].partition(";")[0].replace(",", " ").split(), float)
        except ValueError as error:
            raise self.refuse(f"has something other than a number in '{key}': {error}") from error
        if numbers.size != count:
            raise self.refuse(f"has {numbers.size} values in '{key}', where {count} are needed")
        return numbers

    def integer(self, key: str, default: int | None = None) -> int:
        numbers = self.numbers(key, 1)
        if numbers is None:
            if default is None:
                raise self.refuse(f"has no '{key}'")
            return default
        if not (numbers[0].is_integer() and numbers[0] >= 0):
            raise self.refuse(f"has '{key} = {self.fields[key]}', where a whole number of 0 or more is needed")
        return int(numbers[0])

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.integer("lines"), self.integer("samples"), self.integer("bands")

    @property
    def dtype(self) -> np.dtype:
        code, order = self.integer("data type"), self.integer("byte order", 0)
        if code not in DATA_TYPES:
            raise self.refuse(f"has data type {code}, which is {'complex' if code in (6, 9) else 'unknown'}")
        if order > 1:
            raise self.refuse(f"has byte order {order}, where 0 or 1 is needed")
        return np.dtype("<>"[order] + DATA_TYPES[code])

    @property
    def metadata(self) -> dict[str, str]:
        return {key: value for key, value in self.fields.items() if key not in _INTERPRETED}

    def bands(self, count: int) -> Bands:
        listed, names = self.numbers("wavelength", count), self.items("band names")
        wavelength = wavelengths_in(names) if listed is None and len(names) == count else listed
        fwhm, good = self.numbers("fwhm", count), self.numbers("bbl", count)
        return Bands.of(wavelength, fwhm, good, units=self.text("wavelength units"))

    def calibration(self, count: int) -> Calibration:
        prefix = "data reflectance" if "data reflectance gain values" in self.fields else "data"
        gains, offsets = self.numbers(f"{prefix} gain values", count), self.numbers(f"{prefix} offset values", count)
        gain = np.ones(1) if gains is None else gains
        offset = np.zeros(1) if offsets is None else offsets
        divisor = self.numbers("reflectance scale factor", 1)
        # A gain of 0.0001 beside a scale factor of 10,000 says the same thing twice.
        if divisor is not None and divisor[0] and not np.allclose(gain * divisor, 1):
            gain, offset = gain / divisor, offset / divisor
        declares_fill = self.text("data ignore value") not in ("", "none")
        nodata = self.numbers("data ignore value", 1) if declares_fill else None
        return Calibration.of(gain, offset, () if nodata is None else nodata)

    def grid(self) -> Grid:
        items = self.items("map info")
        if not items:
            return Grid()
        try:
            column, row, x, y, width, height = map(float, items[1:7])
            turn = re.search(r"rotation[\s=]+([^\s,]+)", self.text("map info"))
            degrees = float(turn[1]) if turn else 0.0
            if not np.isfinite([column, row, x, y, width, height, degrees]).all():
                raise ValueError("a number is not finite")
        except ValueError as error:
            raise self.refuse(f"has a 'map info' that cannot be read: {error}") from error
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        transform = (x, cos * width, sin * height, y, sin * width, -cos * height)
        if abs(degrees) == 180:  # how GDAL marks a grid whose rows run north
            transform = (x, width, 0, y, 0, height)
        return Grid(self._crs(items), transform).moved(1 - row, 1 - column)

    def _crs(self, items: list[str]) -> str | None:
        import rasterio

        if items[0].lower() == "utm" and len(items) > 8:
            # Some write a latitude band for the hemisphere. A lone S could be either, and is taken as South.
            side = items[8].upper()
            items = [*items[:8], "South" if side in ("S", "SOUTH", *"CDEFGHJKLM") else "North", *items[9:]]
        fields = {key: self.fields[key].replace("\n", "") for key in _PROJECTION if key in self.fields}
        fields["map info"] = ", ".join([items[0], "1, 1, 0, 0, 2, 2", *items[7:]])
        text = "ENVI\nsamples = 2\nlines = 1\nbands = 1\ndata type = 1\n"
        text += "".join(f"{key} = {{{value}}}\n" for key, value in fields.items())
        with (
            rasterio.MemoryFile(b"00", filename="pixel.img") as pixel,
            rasterio.MemoryFile(text.encode(), dirname=Path(pixel.name).parent.name, filename="pixel.hdr"),
            rasterio.open(pixel.name, driver="ENVI") as dataset,
        ):
            crs = dataset.crs
            return crs.to_wkt() if crs and (crs.is_projected or crs.is_geographic) else None


def header_text(fields: Mapping[str, object]) -> str:
    """Lists go one item to a line, since GDAL drops a very long line and all that follows it."""

    def spelled(value: object) -> str:
        if not isinstance(value, list):
            return str(value)
        return (
            "{\n "
            + ",\n ".join(str(item).translate(str.maketrans(",{}\n\r", ";()  ")).lstrip("; ") for item in value)
            + "}"
        )

    return "ENVI\n" + "".join(f"{key} = {spelled(value)}\n" for key, value in fields.items())


def grid_fields(grid: Grid) -> dict[str, str]:
    if grid.transform is None:
        return {}
    x, x_per_column, x_per_row, y, y_per_column, y_per_row = grid.transform
    width, height = math.hypot(x_per_column, y_per_column), math.hypot(x_per_row, y_per_row)
    degrees = math.degrees(math.atan2(y_per_column, x_per_column))
    if not (x_per_row or y_per_column) and x_per_column > 0 and y_per_row > 0:
        degrees = 180
    elif abs(degrees) == 180 or not np.allclose(
        (x_per_row / height, y_per_row / height), (y_per_column / width, -x_per_column / width), rtol=0, atol=1e-7
    ):
        raise InputError("An ENVI header cannot describe this sheared or mirrored grid. GeoTIFF and Zarr can.")
    fields = _projection_fields(grid.crs) if grid.crs else {}
    name, *rest = fields.get("map info", "Arbitrary").split(",")
    items = [name, 1, 1, x, y, width, height, *map(str.strip, rest[6:])] + [f"rotation={degrees}"] * bool(degrees)
    return {key: f"{{{value}}}" for key, value in (fields | {"map info": ", ".join(map(str, items))}).items()}


def _projection_fields(crs: str) -> dict[str, str]:
    import rasterio

    with tempfile.TemporaryDirectory() as folder:
        pixel = {"width": 1, "height": 1, "count": 1, "dtype": "uint8", "transform": rasterio.Affine.scale(2, -2)}
        rasterio.open(Path(folder, "pixel.img"), "w", driver="ENVI", crs=crs, **pixel).close()
        written = Header.read(str(Path(folder, "pixel.hdr"))).fields
    return {key: written[key] for key in _PROJECTION if key in written}
