"""EnMAP and DESIS products: a raster named SPECTRAL_IMAGE, and an XML file that describes its bands."""

import re
from collections.abc import Iterable
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.description import Bands, Calibration, Description

_IMAGE = re.compile(r"(.*)-SPECTRAL_IMAGE(_COG)?\.(tiff?|geotiff|bsq|bil|bip|jp2)", re.IGNORECASE)
_METADATA = re.compile(r"(.*)-METADATA\.xml", re.IGNORECASE)
_EMPTY_BAND_MEAN = -1_000_000


def images_among(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if _IMAGE.fullmatch(name) and not files.is_hidden(name))


def image_beside(url: str) -> str | None:
    """The raster that belongs to `url`, if that is a product's METADATA.XML."""
    if not (match := _METADATA.fullmatch(files.name_of(url))):
        return None
    endings = (".TIF", ".tiff", ".GEOTIFF", ".BSQ", ".BIL", ".BIP", ".JP2", "_COG.TIF", "_COG.tiff")
    if found := files.existing(url, [f"{match[1]}-SPECTRAL_IMAGE{ending}" for ending in endings]):
        return found[0]
    raise InputError(f"{files.shown(url)} has no {match[1]}-SPECTRAL_IMAGE raster beside it.")


def with_metadata(source: Description, url: str) -> Description:
    """`source` with the bands and scale in its product's XML, if it has one."""
    match = _IMAGE.fullmatch(files.name_of(url))
    found = files.existing(url, [f"{match[1]}-METADATA.xml"]) if match else []
    if not found:
        return source
    with files.reading(found[0]):
        root = ElementTree.fromstring(files.read_text(found[0]))
        bands = root.findall("{*}specific/{*}bandCharacterisation/{*}bandID")
        if not bands:  # DESIS, whose ENVI header has said it all
            return source
        count = source.stored.shape[2]
        if len(bands) != count:
            raise ValueError(f"it describes {len(bands)} bands, and {files.name_of(url)} has {count}")
        wavelength, fwhm, gain, offset = (
            [float(band.findtext(f"{{*}}{name}OfBand", "missing")) for band in bands]
            for name in ("wavelengthCenter", "FWHM", "Gain", "Offset")
        )
        good = np.ones(count, bool) if source.bands.good is None else source.bands.good.copy()
        for index, band in enumerate(root.findall("{*}product/{*}bandStatistics/{*}bandID")):
            good[int(band.get("number", index + 1)) - 1] &= float(band.findtext("{*}mean", "0")) != _EMPTY_BAND_MEAN
        background = [float(item.text or "nan") for item in root.findall("{*}specific/{*}backgroundValue")]
        return replace(
            source,
            format=f"EnMAP {source.format}",
            files=(*source.files, found[0]),
            calibration=Calibration.of(gain, offset, [*source.calibration.nodata, *background]),
            bands=Bands.of(wavelength, fwhm, good),
        )
