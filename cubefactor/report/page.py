"""report.html: one file, with no script and no link to anything outside it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from PIL import Image

from cubefactor.report import facts, fit_figures, map_figures, png, sample_figures
from cubefactor.report.charts import VIRIDIS, Chart, Picture, bright_end
from cubefactor.report.component_figures import Spectra, colours
from cubefactor.report.markup import fill

type Overview = Mapping[str, np.ndarray]

# What the components share, however many they are. With the other figures, the worst case stays under 5 MB.
_PIXELS = 1_600_000
_POINTS = 40_000
_MAP_PIXELS = 160_000
_MOST_IN_DETAIL = 24
_STRIP = 2.5  # a scene this many times as long as it is wide is laid across the page
_THUMBNAIL_SIDE = 96


class Component(NamedTuple):
    colour: str
    spectrum: Chart
    abundance: Picture
    mean: float
    dominance: float
    stability: float | None


def render(result: xr.Dataset, run: Mapping[str, Any], overview: Overview) -> str:
    """The page for `result`, which may be lazy: its maps are taken from `overview`, and never read."""
    small = result.drop_dims(result["rmse"].dims).compute()
    if "brightness" in result:
        small["brightness"] = result["brightness"].variable  # still lazy: only that of the samples shown is read
    if "endmembers" in small:
        template, nouns, figures = "cube.html", ("pixel", "band"), _cube(small, overview)
    elif small["basis"].ndim == 3:
        template, nouns, figures = "images.html", ("image", "pixel"), _images(small, overview)
    else:
        template, nouns, figures = "matrix.html", ("sample", "feature"), _matrix(small, overview)
    k = small.sizes["component"]
    return fill(
        template,
        **figures,
        run=run,
        facts=facts,
        headlines=facts.headlines(small, run, nouns[0]),
        masking=facts.masking(small, run, *nouns),
        stride=int(overview["stride"]),
        convergence=fit_figures.convergence(small),
        history=fit_figures.by_iteration(small, run["notes"]),
        attributes=small.attrs,
        evidence=fit_figures.evidence(small),
        in_detail=k <= _MOST_IN_DETAIL,
        map_pixels=_MAP_PIXELS,
        pixels_each=_PIXELS // k,
        points=_POINTS,
        points_each=_POINTS // k,
    )


def thumbnail(overview: Overview) -> bytes:
    """A small PNG: a cube's quicklook, the first of a set of images, or a matrix's first coefficients."""
    figure: Picture | np.ndarray
    if "quicklook" in overview:
        figure = map_figures.quicklook(overview["quicklook"])
    elif (originals := overview["originals"]).ndim == 3 and len(originals):
        figure = sample_figures.photograph("", originals[0])
    else:
        coefficients = overview["coefficients"][:, :_THUMBNAIL_SIDE]
        figure = Picture("", coefficients, VIRIDIS, bright_end(coefficients))
    image = png.image_of(figure, _MAP_PIXELS)
    shrink = min(_THUMBNAIL_SIDE / max(image.size), 1)
    image = image.resize((max(round(image.width * shrink), 1), max(round(image.height * shrink), 1)))
    return png.encode(image if image.mode == "P" else image.quantize(128, Image.Quantize.FASTOCTREE))


def _cube(result: xr.Dataset, overview: Overview) -> dict[str, Any]:
    rmse = overview["rmse"]
    height, width = rmse.shape
    turned = height > _STRIP * width

    def laid(values: np.ndarray) -> np.ndarray:
        return np.rot90(values, axes=(-2, -1)) if turned else values

    abundances, spectra = map_figures.Abundances(result, laid(overview["abundances"])), Spectra(result)
    k = result.sizes["component"]
    stability = result["stability"].values if "stability" in result else [None] * k
    columns = colours(k), spectra.apart(), abundances.pictures(), abundances.means, abundances.dominance, stability
    maps = [map_figures.residual(result, laid(rmse))]
    if "brightness" in overview:
        maps.append(map_figures.brightness(laid(overview["brightness"])))
    return {
        "turned": turned,
        "has_holes": bool(np.isnan(rmse).any()),
        "is_strip": turned or width > _STRIP * height,
        "quicklook": map_figures.quicklook(laid(overview["quicklook"])),
        "quicklook_bands": facts.quicklook_bands(result, overview["quicklook_bands"]),
        "dominant": abundances.dominant(),
        "maps": maps,
        "spectra": spectra.together(),
        "are_fractions": abundances.are_fractions,
        "components": [Component(*own) for own in zip(*columns, strict=True)],
    }


def _images(result: xr.Dataset, overview: Overview) -> dict[str, Any]:
    pairs = sample_figures.reconstructed_images(result, *_shown(overview))
    return {"basis": sample_figures.basis_images(result), "pairs": pairs, **_codes(result, overview)}


def _matrix(result: xr.Dataset, overview: Overview) -> dict[str, Any]:
    spectra, rows = Spectra(result), sample_figures.reconstructed_rows(result, *_shown(overview))
    return {"spectra": spectra.together(), "basis": spectra.apart(), "rows": rows[:6], **_codes(result, overview)}


def _shown(overview: Overview) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return overview["shown"], overview["originals"], overview["shown_coefficients"]


def _codes(result: xr.Dataset, overview: Overview) -> dict[str, Any]:
    coefficients = overview["coefficients"]
    charts = [*sample_figures.sparsity(coefficients), sample_figures.residuals(result, overview["rmse"])]
    return {"codes": charts, "zero_share": sample_figures.zero_share(coefficients)}
