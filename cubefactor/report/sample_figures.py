"""Figures for an image set or a matrix."""

from dataclasses import replace

import numpy as np
import xarray as xr

from cubefactor.report.charts import GREYS, INK, ORANGE, Axis, Chart, Picture, Series, bright_end, with_units
from cubefactor.report.component_figures import labels


def photograph(title: str, image: np.ndarray) -> Picture:
    return Picture(title, image, GREYS, bright_end(image, 100), shows_scale=False)


def basis_images(result: xr.Dataset) -> list[Picture]:
    pairs = zip(labels(result), result["basis"].values, strict=True)
    return [photograph(label, image) for label, image in pairs]


def reconstructed_images(
    result: xr.Dataset, shown: np.ndarray, originals: np.ndarray, coefficients: np.ndarray
) -> list[tuple[Picture, Picture]]:
    """Each image beside its model, on one scale. `coefficients` is (component, shown)."""
    pairs = []
    for index, original, model in zip(shown, originals, _models(result, shown, coefficients), strict=True):
        picture = photograph(f"Image {index}", original)
        pairs.append((picture, replace(picture, title="Model", values=model)))
    return pairs


def reconstructed_rows(
    result: xr.Dataset, shown: np.ndarray, originals: np.ndarray, coefficients: np.ndarray
) -> list[Chart]:
    x, axes = np.arange(originals.shape[1]), (Axis("Feature", "count"), Axis("Value"))
    return [
        Chart(f"Sample {index}", *axes, [Series(x, row, "Data", INK), Series(x, model, "Model", ORANGE)])
        for index, row, model in zip(shown, originals, _models(result, shown, coefficients), strict=True)
    ]


def sparsity(coefficients: np.ndarray) -> list[Chart]:
    used = _in_use(coefficients)
    samples, per_sample = max(used.shape[1], 1), np.bincount(used.sum(axis=0), minlength=len(used) + 1)
    share = Axis("Samples (%)", includes=(0,))
    return [
        Chart(title, Axis(label, "count"), share, [Series(np.arange(len(n)), 100 * n / samples, style="bars")])
        for title, label, n in (
            ("Components in a sample", "Nonzero coefficients", per_sample),
            ("Use of each component", "Component", used.sum(axis=1)),
        )
    ]


def zero_share(coefficients: np.ndarray) -> float:
    used = _in_use(coefficients)
    return 1 - int(used.sum()) / max(used.size, 1)


def residuals(result: xr.Dataset, rmse: np.ndarray) -> Chart:
    finite = rmse[np.isfinite(rmse)].astype(float)
    counts, edges = np.histogram(finite, 40, (0, bright_end(finite, 100)))
    bars = Series((edges[1:] + edges[:-1]) / 2, 100 * counts / max(finite.size, 1), style="bars")
    x = Axis(with_units("RMSE", result["basis"].attrs.get("units")))
    return Chart("Residual of each sample", x, Axis("Samples (%)", includes=(0,)), [bars])


def _models(result: xr.Dataset, shown: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
    brightness = result["brightness"][shown].values if "brightness" in result else 1
    return np.einsum("ks,k...->s...", brightness * coefficients, result["basis"].values)


def _in_use(coefficients: np.ndarray) -> np.ndarray:
    return coefficients[:, np.isfinite(coefficients).all(axis=0)] > 0
