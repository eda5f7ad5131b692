"""Results made up for a test, in any shape, with the run and the overview that a job would give them."""

import base64
import io
from html.parser import HTMLParser

import numpy as np
import xarray as xr
from PIL import Image

from cubefactor.pipeline.data.overview import overview


def cube_result(k=3, height=12, width=16, bands=20, *, names=None, wavelength=None, iterations=4):
    """Noise, which is the hardest thing to compress."""
    rng = np.random.default_rng(0)
    abundances = rng.random((k, height, width), np.float32)
    result = xr.Dataset(
        {
            "endmembers": (("component", "band"), rng.random((k, bands), np.float32)),
            "abundances": (("component", "y", "x"), abundances),
            "rmse": (("y", "x"), rng.random((height, width), np.float32)),
            "error": ("iteration", rng.random(iterations) + 0.1),
        },
        {"component": np.arange(k), "iteration": np.arange(1, iterations + 1)},
    )
    if wavelength is not None:
        result.coords["wavelength"] = "band", np.asarray(wavelength, float)
    if names is None:
        return result
    return result.assign_coords(name=("component", np.array(names, object))).assign(
        brightness=result.rmse + 0.1,
        stability=("component", np.ones(k)),
        match_name=(("component", "match"), np.array([[name] * 5 for name in names], object)),
        match_angle=(("component", "match"), np.full((k, 5), np.pi / 36)),
        match_spectrum=(("component", "match", "band"), rng.random((k, 5, bands), np.float32)),
    )


def samples_result(k=3, samples=30, shape=(6, 5)):
    rng = np.random.default_rng(0)
    sample, *features = ("image", "y", "x") if len(shape) == 2 else ("sample", "feature")
    return xr.Dataset(
        {
            "basis": (("component", *features), rng.random((k, *shape), np.float32)),
            "coefficients": (("component", sample), rng.integers(0, 2, (k, samples)).astype(np.float32)),
            "rmse": (sample, rng.random(samples, np.float32)),
            "error": ("iteration", [0.3, 0.2]),
        },
        {"component": np.arange(k), "iteration": [1, 2]},
    )


def overview_of(result):
    rng = np.random.default_rng(1)
    if "endmembers" in result:
        preview = {"quicklook": rng.random((3, *result.rmse.shape), np.float32), "quicklook_bands": np.zeros(3, int)}
    else:
        shown = np.arange(min(12, result.rmse.size))
        preview = {"shown": shown, "originals": rng.random((len(shown), *result.basis.shape[1:]), np.float32)}
    return {name: np.asarray(values) for name, values in overview(result, preview).items()}


def run_of(result, **changes):
    masked = (
        "samples_nodata",
        "samples_border",
        "samples_with_gaps",
        "features_bad",
        "features_empty",
        "negative_values",
    )
    return {
        "job": "unmix",
        "input": {"path": "/scenes/a.tif", "fingerprint": "0123abcd", "shape": [*result.rmse.shape, 20]},
        "settings": {"k": result.sizes["component"], "seed": 0},
        "versions": {"cubefactor": "0.1.0"},
        "timings": {"read": 0.25, "iterate": 3.0},
        "masked": dict.fromkeys(masked, 0) | {"samples_valid": result.rmse.size, "negative_values_were": "kept"},
        "stop_reason": "tol",
        "iterations": result.sizes["iteration"],
        "error": float(result.error[-1]),
        "notes": {},
        "finished": "2025-03-01T12:00:00+00:00",
    } | changes


class Page(HTMLParser):
    """What a browser would find in `html`."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def all(self, wanted):
        return [attributes for tag, attributes in self.elements if tag == wanted]

    def images(self, alt):
        """As (y, x, RGBA) arrays."""
        return [pixels(base64.b64decode(img["src"].split(",")[1])) for img in self.all("img") if img["alt"] == alt]


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGBA"))
