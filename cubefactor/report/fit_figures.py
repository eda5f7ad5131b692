"""How the fit went: its error and other figures by iteration, and the evidence for k."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from cubefactor.report.charts import COLOURS, ORANGE, Axis, Chart, Series, with_units

_MOST_POINTS = 30  # beyond these, a line is clearer without them
_ITERATION = Axis("Iteration", "count")


class _Group(NamedTuple):
    """Variables that share a chart."""

    title: str
    axis: Axis
    labels: Mapping[str, str]  # by variable
    factor: float = 1


_BY_ITERATION = (
    _Group(
        "The sampler's best code against the last",
        Axis("Samples (%)", includes=(0, 100)),
        {"share_better": "Better", "share_same": "Same", "share_worse": "Worse", "share_proved": "Proved optimal"},
        100,
    ),
    _Group(
        "Change in the factors",
        Axis("Change (%)", includes=(0,)),
        {"basis_change": "Norm of the basis", "code_change": "Bits"},
        100,
    ),
    _Group("Time in the sampler", Axis("Seconds", includes=(0,)), {"sampler_time": "All tasks", "qpu_time": "QPU"}),
    _Group("Broken chains", Axis("Chains (%)", includes=(0,)), {"chain_breaks": ""}, 100),
    _Group("Step sizes", Axis("Step size", "log"), {"basis_step": "Basis", "coefficient_step": "Coefficients"}),
)


def convergence(result: xr.Dataset) -> Chart:
    return _line_chart("Convergence", _ITERATION, "Relative error", result["error"])


def by_iteration(result: xr.Dataset, notes: Mapping[str, Any] | None = None) -> list[Chart]:
    """A sampler's figures, or step sizes. Times differ from run to run, so they are in the run's `notes`."""
    recorded: Mapping[Any, Any] = {**(notes or {}), **result.variables}
    charts = []
    for group in _BY_ITERATION:
        series: list[Series] = []
        for (name, label), colour in zip(group.labels.items(), COLOURS, strict=False):
            values = group.factor * np.asarray(recorded.get(name, []), float)
            if np.isfinite(values).any():
                series += _marked(Series(np.arange(1, len(values) + 1), values, label, colour))
        if series:
            charts.append(Chart(group.title, _ITERATION, group.axis, series))
    return charts


def evidence(result: xr.Dataset) -> list[Chart]:
    """Each measure that k was chosen by, with the choice marked."""
    charts = []
    for name in (str(name) for name in result.data_vars if result.variables[name].dims == ("candidate_k",)):
        own, label = result[name], name.removeprefix("candidate_").replace("_", " ").capitalize()
        title = str(own.attrs.get("long_name", label))
        chart = _line_chart(
            title[0].upper() + title[1:], Axis("k", "count"), with_units(label, own.attrs.get("units")), own
        )
        line = chart.series[0]
        chosen = line.x == result.sizes["component"]
        mark = Series(line.x[chosen], line.y[chosen], "Chosen", ORANGE, "points")
        charts.append(replace(chart, series=[*chart.series, mark]) if chosen.any() else chart)
    return charts


def _line_chart(title: str, x: Axis, label: str, values: xr.DataArray) -> Chart:
    line = Series(values[values.dims[0]].values, values.values.astype(float))
    finite = line.y[np.isfinite(line.y)]
    spans_decades = finite.size and 0 < 100 * finite.min() < finite.max()
    return Chart(title, x, Axis(label, "log" if spans_decades else "linear"), _marked(line))


def _marked(line: Series) -> list[Series]:
    return [line, line._replace(label="", style="points")] if len(line.x) <= _MOST_POINTS else [line]
