"""Draw charts and pictures with Matplotlib. Neither pyplot nor rcParams is touched, and no text is read as mathtext."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from cubefactor.report.charts import Chart, Classes, Picture, Style

type Panel = Chart | Picture | Classes

_LINES: dict[Style, dict[str, Any]] = {
    "line": {"linewidth": 1.5},
    "thin": {"linewidth": 0.6, "alpha": 0.4},
    "dashed": {"linewidth": 1, "linestyle": "--"},
    "dotted": {"linewidth": 1.2, "linestyle": ":"},
    "points": {"linestyle": "", "marker": "o", "markersize": 4},
}


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook shows a plain Figure only once pyplot has set its backend up."""
        file = io.BytesIO()
        self.savefig(file, format="png")
        return file.getvalue()


def draw(panels: Sequence[Panel], *, size: tuple[float, float] = (4.4, 3.2), columns: int | None = None) -> Figure:
    """A grid of `panels`, each `size` inches wide and high."""
    columns = min(len(panels), columns or max(math.ceil(math.sqrt(len(panels))), int(14 / size[0])))
    rows = math.ceil(len(panels) / columns)
    figure = _Figure((size[0] * columns, size[1] * rows), layout="constrained")
    for place, panel in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.set_title(_shortened(panel.title, int(12 * size[0])), loc="left", fontsize="medium", parse_math=False)
        if isinstance(panel, Chart):
            _chart(axes, panel)
        elif isinstance(panel, Picture):
            _picture(axes, panel)
        else:
            _classes(axes, panel)
    return figure


def _chart(axes: Axes, chart: Chart) -> None:
    labelled = []
    for series in chart.series:
        artist: Any
        if series.style == "bars":
            artist = axes.bar(series.x, series.y, 0.8 * series.pitch, color=series.colour)
        else:
            (artist,) = axes.plot(series.x, series.y, color=series.colour, **_LINES[series.style])
        if series.label:
            labelled.append(artist)
    for low, high in chart.shaded:
        axes.axvspan(low, high, color="0.92", linewidth=0, zorder=0)
    axes.update_datalim([(x, 1) for x in chart.x.includes], updatey=False)
    axes.update_datalim([(1, y) for y in chart.y.includes], updatex=False)
    for name, drawn, axis in ("x", axes.xaxis, chart.x), ("y", axes.yaxis, chart.y):
        drawn.set_label_text(axis.label, parse_math=False)
        if axis.scale == "count":
            drawn.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
        elif axis.scale == "log":  # with limits of our own, since Matplotlib warns of a flat line on this scale
            values = np.concatenate([axis.includes, *(getattr(series, name) for series in chart.series)])
            values = values[values > 0] if (values > 0).any() else np.ones(1)
            axes.set(**{f"{name}lim": (values.min() / 1.2, values.max() * 1.2)})
            axes.set(**{f"{name}scale": "log"})
    axes.autoscale_view()
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="0.92")
    axes.set_axisbelow(True)
    _legend(axes, labelled, [key.label for key in chart.legend], loc="best")


def _picture(axes: Axes, picture: Picture) -> None:
    ramp = LinearSegmentedColormap.from_list("ramp", list(picture.ramp))
    image = axes.imshow(picture.values, ramp, vmin=0, vmax=picture.top)
    axes.set_axis_off()
    if picture.shows_scale:
        bar = axes.figure.colorbar(
            image, cax=axes.inset_axes((1.03, 0, 0.04, 1)), extend="max" if picture.is_clipped else "neither"
        )
        bar.set_label(picture.units, parse_math=False)


def _classes(axes: Axes, classes: Classes) -> None:
    labels, colours, _ = zip(*classes.legend, strict=True)
    values = np.ma.masked_less(classes.values, 0)
    axes.imshow(values, ListedColormap(colours), vmin=-0.5, vmax=len(colours) - 0.5, interpolation="nearest")
    axes.set_axis_off()
    _legend(axes, [Patch(color=colour) for colour in colours], labels, loc="upper left", bbox_to_anchor=(1, 1))


def _shortened(text: str, most: int) -> str:
    """A library's names can be whole sentences, which would leave no room for the plot."""
    return text if len(text) <= most else text[: most - 1] + "…"


def _legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str], **place: Any) -> None:
    if handles:
        legend = axes.legend(handles, ["-"] * len(handles), frameon=False, fontsize="small", **place)
        for text, label in zip(legend.get_texts(), labels, strict=True):  # some releases drop labels such as "_a"
            text.set(text=_shortened(label, 45), parse_math=False)
