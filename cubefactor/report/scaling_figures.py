"""The scaling study's figures, after Robila and Maciak's Figs. 4 to 10."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cubefactor.report.charts import COLOURS, GREY, Axis, Chart, Series
from cubefactor.report.drawing import draw

_ROUND = Axis("Round", "count")
_FIRST_ROUNDS = 10  # of step sizes, as in Fig. 7


def figures(tables: Any) -> dict[str, Figure]:
    return {"errors": _errors(tables.errors), "steps": _steps(tables.steps), "timings": _timings(tables.timings)}


def _errors(table: pd.DataFrame) -> Figure:
    medians = table.groupby(["method", "round"], sort=False, as_index=False)["rmse"].median()
    starts = [
        line._replace(label="", style="thin")
        for _, rows in table.groupby("seed")
        for line in _lines(rows, "method", "round", "rmse")
    ]
    lines = [*starts, *_lines(medians, "method", "round", "rmse")]
    title = f"Error by round: {table['seed'].nunique()} random start(s) and their median"
    return draw([Chart(title, _ROUND, Axis("RMSE", includes=(0,)), lines)], size=(6, 4))


def _steps(table: pd.DataFrame) -> Figure:
    early = table[table["round"] <= _FIRST_ROUNDS]
    early = early.assign(start=[f"from {size:g}" for size in early["first_step"]])
    titles = {"coefficient_step": "Step size of the coefficients", "basis_step": "Step size of the basis"}
    y = Axis("Step size", "log", tuple(table["first_step"].unique()))
    figure = draw([Chart(title, _ROUND, y, _lines(early, "start", "round", name)) for name, title in titles.items()])
    for axes in figure.axes:  # lines that coincide stay visible, each inside the last
        for width, line in enumerate(reversed(axes.lines)):
            line.set_linewidth(1 + 2 * width)
    return figure


def _timings(table: pd.DataFrame) -> Figure:
    cores, workers = int(table["cores"].iloc[0]), table["workers"].unique()
    table = table.assign(overhead=100 * table["overhead"])
    limit = Series(workers, np.minimum(workers, cores), "limit of the cores", GREY, "dashed")
    claim = Series(workers, np.full(len(workers), 10), "the paper's 10%", GREY, "dashed")
    panels: tuple[tuple[str, Axis, str, list[Series]], ...] = (
        ("Speedup (Eq. 14)", Axis("Sequential time / parallel time", includes=(0,)), "speedup", [limit]),
        ("Synchronisation overhead (Eq. 15)", Axis("Overhead (%)", includes=(0, 100)), "overhead", [claim]),
        ("Load ratio", Axis("Longest / shortest worker time", includes=(1,)), "load_ratio", []),
    )
    x, charts = Axis(f"Workers, on {cores} core(s)", "log"), []
    for title, y, name, guides in panels:
        lines = _lines(table, "method", "workers", name)
        charts.append(Chart(title, x, y, [*guides, *lines, *(own._replace(label="", style="points") for own in lines)]))
    figure = draw(charts)
    for axes in figure.axes:
        axes.set_xticks(workers, map(str, workers))
        axes.set_xticks([], minor=True)
    return figure


def _lines(table: pd.DataFrame, by: str, x: str, y: str) -> list[Series]:
    groups = zip(table.groupby(by, sort=False), COLOURS, strict=False)
    return [Series(rows[x].to_numpy(), rows[y].to_numpy(), str(label), colour) for (label, rows), colour in groups]
