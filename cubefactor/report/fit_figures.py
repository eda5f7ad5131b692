"""How the fit went: its error and other figures by iteration, and the evidence for k."""

import numpy as np
import xarray as xr

from cubefactor.report.charts import ORANGE, Axis, Chart, Series, with_units

_MOST_POINTS = 30  # beyond these, a line is clearer without them


def convergence(result: xr.Dataset) -> Chart:
    return _over("Convergence", result["error"], Axis("Iteration", "count"), "Relative error")


def by_iteration(result: xr.Dataset) -> list[Chart]:
    """All that the job recorded besides the error: a sampler's figures, or step sizes."""
    return [_titled(own, Axis("Iteration", "count")) for own in _along(result, "iteration") if own.name != "error"]


def evidence(result: xr.Dataset) -> list[Chart]:
    """Each measure that k was chosen by, with the choice marked."""
    charts = []
    for own in _along(result, "candidate_k"):
        chart = _titled(own, Axis("k", "count"))
        line = chart.series[0]
        chosen = line.x == result.sizes["component"]
        mark = Series(line.x[chosen], line.y[chosen], "Chosen", ORANGE, "points")
        charts.append(Chart(chart.title, chart.x, chart.y, [*chart.series, mark] if chosen.any() else chart.series))
    return charts


def _along(result: xr.Dataset, dimension: str) -> list[xr.DataArray]:
    names = [name for name in result.data_vars if result.variables[name].dims == (dimension,)]
    return [result[name] for name in names if result[name].dtype.kind in "iuf" and np.isfinite(result[name].data).any()]


def _titled(values: xr.DataArray, x: Axis) -> Chart:
    name = str(values.name).replace("_", " ")
    title = str(values.attrs.get("long_name", name))
    label = with_units(name.capitalize(), values.attrs.get("units"))
    return _over(title[:1].upper() + title[1:], values, x, label)


def _over(title: str, values: xr.DataArray, x: Axis, label: str) -> Chart:
    line = Series(values[values.dims[0]].values, values.values.astype(float))
    finite = line.y[np.isfinite(line.y)]
    spans_decades = finite.size and 0 < 30 * finite.min() < finite.max()
    series = [line, line._replace(style="points")] if len(line.x) <= _MOST_POINTS else [line]
    return Chart(title, x, Axis(label, "log" if spans_decades else "linear"), series)
