"""Lay a chart out for templates/figures.html.

Ticks are placed in per cent and lines in a square that the browser stretches, so text keeps its size at any width.
"""

import math
from typing import NamedTuple

import numpy as np

from cubefactor.report.charts import Axis, Chart, Series

SIDE = 2000  # of the square that paths are drawn in
_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


class Tick(NamedTuple):
    percent: float
    text: str


class Layout(NamedTuple):
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    paths: list[tuple[Series, str]]
    shaded: str


class _Scale:
    """Maps values to 0..1."""

    def __init__(self, axis: Axis, values: list[np.ndarray], margin: float) -> None:
        self._axis = axis
        known = self._warp(np.concatenate([axis.includes, *values]))
        known = known[np.isfinite(known)]
        low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 1.0)
        pad = (high - low) * margin
        if high - low <= 1e-9 * abs(high):
            pad = 1 if axis.scale != "linear" or not high else abs(high) / 10
        stands_on_zero = low == 0 and 0 in axis.includes
        self._low, self._high = low if stands_on_zero else low - pad, high + pad

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return (self._warp(values) - self._low) / (self._high - self._low)

    def ticks(self) -> list[Tick]:
        if self._axis.scale == "log":
            first, last = math.ceil(self._low), math.floor(self._high)
            powers = np.arange(first, last + 1, (last - first) // 6 + 1)
            values, texts = 10.0**powers, [f"10{str(own).translate(_RAISED)}" for own in powers]
        else:
            rough = max((self._high - self._low) / 6, 1 if self._axis.scale == "count" else 0)
            power = math.floor(math.log10(rough))
            step = next(size * 10.0**power for size in (1, 2, 5, 10) if size * 10.0**power >= rough)
            values = step * np.arange(math.ceil(self._low / step), math.floor(self._high / step) + 1)
            decimals = max(0, -math.floor(math.log10(step) + 1e-9))
            texts = [f"{value:.{decimals}f}" if 1e-6 < step < 1e6 else f"{value:.6g}" for value in values]
        return [Tick(round(100 * place, 2), text) for place, text in zip(self(values).tolist(), texts, strict=True)]

    def _warp(self, values: np.ndarray) -> np.ndarray:
        return np.log10(np.where(values > 0, values, np.nan)) if self._axis.scale == "log" else values.astype(float)


def lay_out(chart: Chart, points: int) -> Layout:
    """The chart's lines are thinned to about `points` in all."""
    has_points = any(series.style == "points" for series in chart.series)
    x = _Scale(chart.x, [_reach(series) for series in chart.series], 0.03 if has_points else 0)
    y = _Scale(chart.y, [series.y for series in chart.series], 0.05)
    paths = []
    for series in chart.series:
        if series.style == "bars":
            half = 0.4 * series.pitch
            path = _columns(x(series.x - half), x(series.x + half), y(series.y))
        else:
            kept = _extremes(series.y, min(SIDE, points // len(chart.series)))
            path = _line(x(series.x[kept]), y(series.y[kept]), joined=series.style != "points")
        paths.append((series, path))
    left, right = np.reshape(chart.shaded[: points // 8], (-1, 2)).T
    return Layout(x.ticks(), y.ticks(), paths, _columns(x(left), x(right), np.ones(len(left))))


def _reach(series: Series) -> np.ndarray:
    return series.x[[0, -1]] + np.array([-0.6, 0.6]) * series.pitch if series.style == "bars" else series.x


def _extremes(y: np.ndarray, most: int) -> np.ndarray | slice:
    """Which points to draw: the lowest, the highest and a gap of each stretch, so that narrow features survive."""
    if len(y) <= most:
        return slice(None)
    width = -(-len(y) // max(most // 2, 1))
    stretches = np.pad(y, (0, -len(y) % width), mode="edge").reshape(-1, width)
    gaps, starts = np.isnan(stretches), np.arange(0, len(y), width)
    lows, highs = np.where(gaps, np.inf, stretches).argmin(axis=1), np.where(gaps, -np.inf, stretches).argmax(axis=1)
    holes = (starts + gaps.argmax(axis=1))[gaps.any(axis=1)]
    return np.unique(np.concatenate([starts + lows, starts + highs, holes, [0, len(y) - 1]]))


def _line(x: np.ndarray, y: np.ndarray, *, joined: bool) -> str:
    drawn = np.flatnonzero(np.isfinite(x + y))
    corners = np.rint(SIDE * np.column_stack([x[drawn], 1 - y[drawn]])).astype(int)
    starts = np.diff(drawn, prepend=-2) > (1 if joined else 0)
    moves = np.where(starts[:, None], corners, np.diff(corners, axis=0, prepend=0))
    # A stroke of no length is drawn as a dot, which also shows a lone point between two gaps.
    pattern = "".join(np.where(starts, "M%d %dl0 0", " %d %d").tolist())
    return pattern % tuple(moves.ravel().tolist())


def _columns(left: np.ndarray, right: np.ndarray, height: np.ndarray) -> str:
    corners = SIDE * np.column_stack([left, 1 - height, right])
    return "".join(f"M{x:.1f} {SIDE}V{top:.0f}H{end:.1f}V{SIDE}z" for x, top, end in corners.tolist())
