"""Spectra as text: ENVI's ASCII plot files, and the files of the ECOSTRESS library."""

import re
from collections.abc import Sequence

import numpy as np
import xarray as xr

from cubefactor.io.description import Bands
from cubefactor.io.spectra import as_library

MAX_COMMON_BANDS = 8192


def is_envi_ascii(text: str) -> bool:
    return bool(re.search(r"^\s*(ENVI ASCII Plot File|Column 1:)", text[:4096], re.IGNORECASE | re.MULTILINE))


def is_ecostress(text: str) -> bool:
    return bool(re.search(r"^\s*[XY] Units\s*:", text[:65536], re.IGNORECASE | re.MULTILINE))


def _header_and_table(text: str) -> tuple[dict[str, str], np.ndarray]:
    """The `key: value` lines at the top, and the rows of numbers below them."""
    fields: dict[str, str] = {}
    rows: list[list[float]] = []
    for number, line in enumerate(text.split("\n"), 1):
        if not (cells := line.replace(",", ".").split()):
            continue
        try:
            row = [float(cell) for cell in cells]
        except ValueError:
            if rows:
                raise ValueError(f"line {number} is not a row of numbers: {line[:60]!r}") from None
            key, _, value = line.partition(":")
            fields[" ".join(key.lower().split())] = value.strip()
            continue
        if rows and len(row) != len(rows[0]):
            raise ValueError(f"line {number} has {len(row)} numbers, and the lines before it have {len(rows[0])}")
        if len(row) > 1:
            rows.append(row)
    if not rows:
        raise ValueError("it holds no spectra")
    return fields, np.array(rows)


def read_envi_ascii(text: str) -> xr.DataArray:
    fields, table = _header_and_table(text)
    titles = [value for key, value in fields.items() if re.fullmatch(r"column \d+", key)]
    if len(titles) != table.shape[1]:
        raise ValueError(f"it names {len(titles)} columns and has {table.shape[1]}")
    names = [re.sub(r"~~[\d,]*$", "", title) for title in titles[1:]]  # the colour of the plotted line
    return as_library(table[:, 1:].T, names, Bands.of(table[:, 0], units=titles[0]))


def read_ecostress(text: str) -> xr.DataArray:
    fields, table = _header_and_table(text)
    declared = fields.get("number of x values", "")
    if declared.isdigit() and len(table) < int(declared):
        raise ValueError(f"it is truncated: it has {len(table)} of its {declared} values")
    divisor = 100 if re.search("percent|%", fields.get("y units", ""), re.IGNORECASE) else 1
    bands = Bands.of(table[:, 0], units=fields.get("x units", ""))
    return as_library(table[:, 1:2].T / divisor, [" ".join(fields.get("name", "").split())], bands)


def on_common_bands(libraries: Sequence[xr.DataArray]) -> xr.DataArray:
    """One library of spectra that were each measured at their own wavelengths. Each is NaN outside its own range."""
    wavelength = np.unique(np.concatenate([library["wavelength"].values for library in libraries]))
    wavelength = wavelength[wavelength > 0]
    if len(wavelength) > MAX_COMMON_BANDS:
        wavelength = np.geomspace(wavelength[0], wavelength[-1], MAX_COMMON_BANDS)
    rows, names = [], []
    for library in libraries:
        order = np.argsort(own := library["wavelength"].values)
        rows += [np.interp(wavelength, own[order], row[order], left=np.nan, right=np.nan) for row in library.values]
        names += library["spectrum"].values.tolist()
    return as_library(rows, names, Bands(wavelength))
