"""The maps of a cube's result, from arrays that are already small enough to look at."""

import numpy as np
import xarray as xr

from cubefactor.report.charts import COLOURS, GREY, GREYS, MAGMA, VIRIDIS, Classes, Key, Picture, bright_end
from cubefactor.report.component_figures import labels


class Abundances:
    """`maps` is (component, y, x), NaN at pixels left out."""

    def __init__(self, result: xr.Dataset, maps: np.ndarray) -> None:
        self._maps, self._labels = maps, labels(result)
        totals = maps.sum(axis=0)
        self._valid = np.isfinite(totals)
        self.are_fractions = bool(((np.abs(totals - 1) < 1e-3) | (totals == 0))[self._valid].all())
        # Amounts that do not sum to one have a free scale each, so they are compared by the signal they add.
        norms = np.sqrt(np.nansum(result["endmembers"].values.astype(float) ** 2, axis=1))
        weights = np.ones(len(maps)) if self.are_fractions else norms
        self._winners, best = np.zeros(totals.shape, np.int16), np.full(totals.shape, -np.inf)
        for number, (layer, weight) in enumerate(zip(maps, weights, strict=True)):
            signal = layer * weight
            self._winners[signal > best] = number
            np.fmax(best, signal, out=best)
        pixels = max(int(self._valid.sum()), 1)
        self.means = maps.sum(axis=(1, 2), where=self._valid, dtype=float) / pixels
        self.dominance = np.bincount(self._winners[self._valid], minlength=len(maps)) / pixels

    def pictures(self) -> list[Picture]:
        return [
            Picture(label, layer, VIRIDIS, 1 if self.are_fractions else bright_end(layer, 99.9))
            for label, layer in zip(self._labels, self._maps, strict=True)
        ]

    def dominant(self) -> Classes:
        """Where there are more components than colours, the least widespread share grey."""
        k = len(self._maps)
        shown = np.arange(k) if k <= len(COLOURS) else np.argsort(-self.dominance, kind="stable")[: len(COLOURS)]
        legend = [Key(self._labels[number], colour) for number, colour in zip(shown, COLOURS, strict=False)]
        if k > len(shown):
            legend.append(Key("Others", GREY))
        classes = np.full(k, len(shown))
        classes[shown] = np.arange(len(shown))
        return Classes("Dominant material", np.where(self._valid, classes[self._winners], -1), legend)


def residual(result: xr.Dataset, rmse: np.ndarray) -> Picture:
    units = str(result["endmembers"].attrs.get("units", "1"))
    return Picture("Residual (RMSE)", rmse, MAGMA, bright_end(rmse), "" if units == "1" else units)


def brightness(values: np.ndarray) -> Picture:
    return Picture("Brightness", values, GREYS, bright_end(values))


def quicklook(bands: np.ndarray) -> np.ndarray:
    """(y, x, RGBA) bytes from (3, y, x) data, each band stretched between its 2nd and 98th percentiles."""
    valid = np.isfinite(bands).all(axis=0)
    pixels = np.zeros((*valid.shape, 4), np.uint8)
    pixels[..., 3] = 255 * valid
    for channel, band in enumerate(bands if valid.any() else ()):
        known = band[valid]
        low, high = np.sort(known)[[known.size // 50, -1 - known.size // 50]]
        if low == high:
            low, high = min(known.min(), 0), known.max()
        stretched = np.clip((known - low) / (high - low or 1), 0, 1) ** 0.8  # the gamma lifts the shadows
        pixels[..., channel][valid] = 255 * stretched
    return pixels
