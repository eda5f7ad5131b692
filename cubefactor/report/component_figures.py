"""The components of a result: their names, colours and spectra."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from cubefactor.report.charts import BLUE, COLOURS, INK, Axis, Chart, Series, Style, with_units

_MATCH_LINES: tuple[tuple[str, Style], ...] = ((INK, "dashed"), ("#77828d", "dotted"))


class Match(NamedTuple):
    name: str
    angle: float  # radians
    spectrum: np.ndarray


def labels(result: xr.Dataset) -> list[str]:
    """Each component's number, as `result.sel(component=...)` takes it, with its name if it has one."""
    names = result["name"].values if "name" in result.variables else [""] * result.sizes["component"]
    pairs = zip(result["component"].values, names, strict=True)
    return [f"{number}: {name}" if name else f"Component {number}" for number, name in pairs]


def colours(k: int) -> tuple[str, ...]:
    """One for each component, or the same for all where there are too many to tell apart."""
    return COLOURS[:k] if k <= len(COLOURS) else (BLUE,) * k


def matches(result: xr.Dataset) -> list[list[Match]]:
    """The library spectra nearest to each component, the best first."""
    if "match_name" not in result.variables:
        return [[] for _ in range(result.sizes["component"])]
    angles = result["match_angle"].values
    return [
        [Match(str(name), float(angle), spectrum) for name, angle, spectrum in zip(*own, strict=True) if angle >= 0]
        for own in zip(result["match_name"].values, angles, result["match_spectrum"].values, strict=True)
    ]


class Spectra:
    """The endmembers of a cube in order of wavelength, or the basis of a matrix, with gaps where bands are left out."""

    def __init__(self, result: xr.Dataset) -> None:
        is_cube = "endmembers" in result
        factor = result["endmembers" if is_cube else "basis"]
        self._rows, self._matches = factor.values.reshape(len(factor), -1), matches(result)
        self._labels, self._colours = labels(result), colours(len(factor))
        self._title = "Endmember spectra" if is_cube else "Basis"
        self._y = Axis(with_units("Value", factor.attrs.get("units")), includes=(0,))

        positions = result["wavelength"].values if "wavelength" in result.coords else np.array([np.nan])
        if np.isfinite(positions).all() and np.ptp(positions) > 0:
            axis = Axis("Wavelength (nm)")
        else:
            axis, positions = Axis("Band" if is_cube else "Feature", "count"), np.arange(self._rows.shape[1])
        self._x = axis._replace(includes=(float(positions.min()), float(positions.max())))
        self._order, self._breaks, self._shaded = _gaps(positions.astype(float), np.isfinite(self._rows).any(axis=0))
        self._positions = self._arrange(positions)

    def together(self) -> Chart:
        few = len(self._rows) <= len(COLOURS)
        series = [
            Series(self._positions, self._arrange(row), label if few else "", colour, "line" if few else "thin")
            for row, label, colour in zip(self._rows, self._labels, self._colours, strict=True)
        ]
        return Chart(self._title, self._x, self._y, series, self._shaded)

    def apart(self) -> list[Chart]:
        """A chart for each component, with its two best library matches."""
        charts = []
        for row, label, colour, found in zip(self._rows, self._labels, self._colours, self._matches, strict=True):
            series = [Series(self._positions, self._arrange(row), colour=colour)]
            for match, (shade, style) in zip(found, _MATCH_LINES, strict=False):
                caption = f"{match.angle:.3f} rad from {match.name}"
                series.append(Series(self._positions, self._arrange(match.spectrum), caption, shade, style))
            charts.append(Chart(label, self._x, self._y, series, self._shaded))
        return charts

    def _arrange(self, values: np.ndarray) -> np.ndarray:
        return np.insert(values[self._order].astype(float), self._breaks, np.nan)


def _gaps(positions: np.ndarray, good: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[tuple[float, float]]]:
    """The good bands in order of position, the places among them where a line breaks, and the ranges that are bad."""
    order = np.flatnonzero(good)[np.argsort(positions[good], kind="stable")]
    if len(order) < 2:
        return order, np.empty(0, int), []
    kept, bad = positions[order], np.sort(positions[~good])
    steps = np.diff(kept)
    # Where two spectrometers overlap, the bad bands of one lie among the good bands of the other, and leave no hole.
    skips_bad = (np.diff(np.searchsorted(bad, kept)) > 0) & (steps > 1.5 * np.median(np.abs(np.diff(positions))))
    around = np.pad(steps, 2, mode="edge")
    cut_from_file = steps > 5 * np.maximum.reduce([around[:-4], around[1:-3], around[3:-1], around[4:]])
    holes = np.flatnonzero(skips_bad | cut_from_file)
    ranges = [(positions.min(), kept[0]), *zip(kept[holes], kept[holes + 1], strict=True), (kept[-1], positions.max())]
    return order, holes + 1, [(float(low), float(high)) for low, high in ranges if high > low]
