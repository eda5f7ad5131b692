"""One description of a spectral library, which each of its formats fills in."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from cubefactor.io.description import LARGEST_VALUE, Bands

# The USGS libraries keep these among their spectra, and so do tables that people make.
_NOT_A_SPECTRUM = re.compile(
    r"(wavelengths?|wavenumbers?|resolution|bandpass|fwhm|bbl|error ?bars?|data value = channel|total$)(\b|_)",
    re.IGNORECASE,
)


def component_labels(names: Sequence[str]) -> list[str]:
    """What files call a result's components: never empty, and never the same twice."""
    uses = Counter(names)
    return [
        f"component {number}" if not name else name if uses[name] == 1 else f"{name} (component {number})"
        for number, name in enumerate(map(str, names))
    ]


def as_library(values: ArrayLike, names: Sequence[str] | None, bands: Bands) -> xr.DataArray:
    """`values` is (spectrum, band). Fill values and bad bands become NaN, and rows that are no spectra are left out."""
    spectra = np.array(values, float)
    count, length = spectra.shape
    names = [""] * count if names is None else names
    if len(names) != count:
        raise ValueError(f"it has {count} spectra and {len(names)} names")
    labels = np.array(
        [name.replace("\xa0", " ").strip() or f"spectrum {at}" for at, name in enumerate(names, 1)], object
    )
    spectra[~(np.abs(spectra) < LARGEST_VALUE) | (spectra == -9999)] = np.nan
    if bands.good is not None:
        spectra[:, ~bands.good] = np.nan
    kept = np.array([not _NOT_A_SPECTRUM.match(label) for label in labels], bool)
    if not length or np.isnan(spectra[kept]).all():
        raise ValueError("it holds no spectra")
    listed = {"wavelength": bands.wavelength, "fwhm": bands.fwhm}
    coordinates = {name: ("band", values, {"units": "nm"}) for name, values in listed.items() if values is not None}
    return xr.DataArray(spectra[kept], dims=("spectrum", "band"), coords={"spectrum": labels[kept], **coordinates})
