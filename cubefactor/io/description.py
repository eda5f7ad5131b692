"""One description of an input, which every format's reader fills in."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cubefactor.io.stored import Stored

CUBE = ("y", "x", "band")
IMAGES = ("image", "y", "x")
MATRIX = ("sample", "feature")

FORMAT_VERSION = 1  # of results and ingested cubes
LARGEST_VALUE = 1e30  # anything beyond is some program's idea of a fill value

type Transform = tuple[float, ...]  # in GDAL's order: x, dx per column, dx per row, y, dy per column, dy per row


@dataclass(frozen=True)
class Grid:
    """Where the pixels lie on the ground."""

    crs: str | None = None  # WKT
    transform: Transform | None = None

    def moved(self, row: float, column: float, row_step: float = 1, column_step: float = 1) -> Grid:
        """The grid whose corner is at (row, column) of this one, and whose pixels span so many of this one's."""
        if self.transform is None:
            return self
        x, xc, xr, y, yc, yr = self.transform
        x, y = x + xc * column + xr * row, y + yc * column + yr * row
        moved = (x, xc * column_step, xr * row_step, y, yc * column_step, yr * row_step)
        return Grid(self.crs, tuple(map(float, moved)))


@dataclass(frozen=True)
class Lookup:
    """For each cell of a map grid, the row and column that fill it: counted from 1, and less than 1 for none."""

    rows: Stored
    columns: Stored
    grid: Grid
    origin: tuple[int, int] = (0, 0)  # the sensor's row and column of the cube's first pixel
    sensor_shape: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Calibration:
    """From stored numbers to physical ones: `stored * gain + offset`, with one value or one for each band."""

    gain: np.ndarray = field(default_factory=lambda: np.ones(1))
    offset: np.ndarray = field(default_factory=lambda: np.zeros(1))
    nodata: tuple[float, ...] = ()
    flat_is_fill: bool = False  # a pixel stored as one number in every band holds no data

    @property
    def scales(self) -> bool:
        return bool((self.gain != 1).any() or self.offset.any())

    @classmethod
    def of(cls, gain: ArrayLike = 1, offset: ArrayLike = 0, nodata: ArrayLike = ()) -> Calibration:
        gains, offsets = (_collapsed(np.asarray(terms, float).ravel()) for terms in (gain, offset))
        if not (np.isfinite(gains).all() and np.isfinite(offsets).all() and gains.any()):
            raise ValueError("its scale factors and offsets must be finite, and the factors not zero")
        fills = np.unique(np.asarray(nodata, float))
        # An undeclared border is known by being flat, which it no longer is once each band has its own scale.
        return cls(gains, offsets, tuple(fills[np.isfinite(fills)].tolist()), max(gains.size, offsets.size) > 2)


def _collapsed(terms: np.ndarray) -> np.ndarray:
    return terms[:1] if (terms == terms[0]).all() else terms


@dataclass(frozen=True, eq=False)
class Bands:
    """What the file says of each band. Wavelengths and widths are in nanometres."""

    wavelength: np.ndarray | None = None
    fwhm: np.ndarray | None = None
    good: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        wavelength: ArrayLike | None,
        fwhm: ArrayLike | None = None,
        good: ArrayLike | None = None,
        *,
        units: str = "",
    ) -> Bands:
        usable = None if good is None else np.asarray(good).ravel() != 0
        if wavelength is None:
            return cls(good=usable)
        centres = np.asarray(wavelength, float).ravel()
        widths = None if fwhm is None or not np.any(fwhm) else np.asarray(fwhm, float).ravel()
        return cls(*_in_nanometres(centres, widths, units.strip().lower()), usable)

    def without(self, ranges: Iterable[Sequence[float]]) -> Bands:
        """With the bands inside these ranges of wavelength marked as not good."""
        if self.wavelength is None:
            return self
        good = np.ones(len(self.wavelength), bool) if self.good is None else self.good
        for low, high in ranges:
            good = good & ~((self.wavelength >= low) & (self.wavelength <= high))
        return replace(self, good=good)


def _in_nanometres(
    centres: np.ndarray, widths: np.ndarray | None, units: str
) -> tuple[np.ndarray | None, np.ndarray | None]:
    known = centres[np.isfinite(centres) & (centres > 0)]
    counting = centres[0] in (0, 1) and centres.size > 1 and (np.diff(centres) == 1).all()
    if not known.size or units in ("index", "band number") or (counting and not re.search("micr|[uµμ]m\\b", units)):
        return None, None
    if re.search(r"wave ?number|cm\^?-1|1/cm", units):
        centres = np.where(centres > 0, centres, np.nan)
        return 1e7 / centres, None if widths is None else 1e7 * widths / centres**2
    if "angstr" in units:
        factor = 0.1
    elif units == "mm" or units.startswith("millim"):
        factor = 1e6
    elif known.max() < 1e-3:
        factor = 1e9
    else:  # no sensor sees below 100 nm or only beyond 100 µm, so the numbers say more than a label, often wrong, does
        factor = 1e3 if known.min() < 100 else 1
    if widths is not None and np.nanmedian(widths) < np.median(known):  # wider ones are in nanometres already
        widths = np.round(widths * factor, 9)
    return np.round(centres * factor, 9), widths


@dataclass(frozen=True, eq=False)
class Description:
    """A cube, an image set or a matrix in a file. `stored` has its axes in the order of `dims`."""

    format: str
    files: tuple[str, ...]
    stored: Stored
    dims: tuple[str, ...] = CUBE
    calibration: Calibration = field(default_factory=Calibration)
    bands: Bands = field(default_factory=Bands)
    grid: Grid = Grid()
    lookup: Lookup | None = None
    masks: tuple[Description, ...] = ()  # of one band each; a pixel is kept where all are neither zero nor missing
    names: tuple[str, ...] = ()  # of the images
    metadata: Mapping[str, Any] = field(default_factory=dict)  # whatever else the file says, safe for JSON


def plain(value: Any) -> Any:
    """An attribute from any format's library as text, numbers and lists, with single values unwrapped."""
    if isinstance(value, np.ndarray):
        return plain(value.ravel()[0] if value.size == 1 else list(value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, np.floating):
        return plain(float(str(value)))  # a float32 0.0001 means 0.0001
    if isinstance(value, np.generic):
        return plain(value.item())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    return value if value is None or isinstance(value, str | int | float) else str(value)
