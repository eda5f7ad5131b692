"""What a figure shows, apart from how it is drawn.

The page draws these descriptions as SVG and PNG, and notebooks draw them with Matplotlib. A page drawn by Matplotlib
would take longer than the fit of a small scene, on one thread at a time, and could not show names in every script.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

# Okabe and Ito's colours, with two of Paul Tol's. Both sets were made for colour-blind readers.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#332288", "#d55e00", "#e0d030", "#882255", "#44403c")
BLUE, ORANGE = COLOURS[:2]
INK, GREY = "#1f2933", "#aab2bb"

# Evenly spaced stops of Matplotlib's viridis and magma, whose lightness rises steadily.
VIRIDIS = ("#440154", "#472d7b", "#3b528b", "#2c728e", "#21918c", "#28ae80", "#5ec962", "#addc30", "#fde725")
MAGMA = ("#000004", "#1d1147", "#51127c", "#832681", "#b73779", "#e75263", "#fc8961", "#fec488", "#fcfdbf")
GREYS = ("#000000", "#ffffff")

type Style = Literal["line", "thin", "dashed", "dotted", "points", "bars"]


class Axis(NamedTuple):
    label: str
    scale: Literal["linear", "count", "log"] = "linear"  # a count has ticks at whole numbers only
    includes: tuple[float, ...] = ()  # values to keep in view, such as zero


class Series(NamedTuple):
    x: np.ndarray
    y: np.ndarray  # NaN leaves a gap
    label: str = ""  # no label, no entry in the legend
    colour: str = BLUE
    style: Style = "line"

    @property
    def pitch(self) -> float:
        """The distance between bars."""
        return float(self.x[1] - self.x[0]) if len(self.x) > 1 else 1.0


class Key(NamedTuple):
    """An entry of a legend."""

    label: str
    colour: str
    style: Style = "bars"


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    shaded: Sequence[tuple[float, float]] = ()  # ranges of x

    @property
    def legend(self) -> list[Key]:
        return [Key(series.label, series.colour, series.style) for series in self.series if series.label]


@dataclass(frozen=True)
class Picture:
    """Values (row, column) on a ramp of colours from zero to `top`. NaN is transparent."""

    title: str
    values: np.ndarray
    ramp: Sequence[str]
    top: float
    units: str = ""
    shows_scale: bool = True

    @property
    def is_clipped(self) -> bool:
        return bool((self.values > 1.001 * self.top).any())


@dataclass(frozen=True)
class Classes:
    """Values (row, column) that are positions in `legend`. −1 is transparent."""

    title: str
    values: np.ndarray
    legend: Sequence[Key]


def bright_end(values: np.ndarray, percentile: float = 99.5) -> float:
    """A top for a ramp that a few outliers do not set."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        return 1.0
    place = round((finite.size - 1) * percentile / 100)
    candidates = float(np.partition(finite, place)[place]), float(finite.max()), 1.0
    return next(top for top in candidates if top > 0)


def with_units(label: str, units: object) -> str:
    return label if units in (None, "", "1") else f"{label} ({units})"
