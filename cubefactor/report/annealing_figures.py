"""The NBMF paper's Figs. 2 to 6, from the tables of the `calibrate` and `annealing` studies."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cubefactor.report.charts import BLUE, COLOURS, ORANGE, Axis, Chart, Series, Style
from cubefactor.report.drawing import draw

_DISTANCE = Axis("Reversal distance r", includes=(0, 1))
_OUTCOMES = {"better": COLOURS[2], "same": BLUE, "worse": ORANGE}
_MODES = {"forward": ORANGE, "reverse": BLUE}
_STYLES: dict[str, Style] = {"forward": "line", "reverse": "dashed"}  # so that neither hides the other
_SOLVERS = {
    "sampler": ("Reverse annealing", BLUE),
    "exact": ("Branch and bound", COLOURS[2]),
    "highs": ("HiGHS", ORANGE),
}


def calibration_figures(tables: Any) -> dict[str, Figure]:
    charts = [
        Chart(
            f"{rows.sampler.iloc[0]}, reversal time {time:g} µs",
            _DISTANCE,
            Axis("Share of the reads", includes=(0, 1)),
            [
                series
                for outcome, colour in _OUTCOMES.items()
                for series in _marked(rows.reversal_distance, rows[f"share_{outcome}"], outcome.title(), colour)
            ],
        )
        for time, rows in tables.shares.groupby("reversal_time")
    ]
    gains = [
        series
        for (time, rows), colour in zip(tables.shares.groupby("reversal_time"), cycle(COLOURS))
        for series in _marked(rows.reversal_distance, 100 * rows.gain, f"{time:g} µs", colour)
    ]
    gain = Chart("Gain from the best read", _DISTANCE, Axis("Per cent of the squared error", includes=(0,)), gains)
    return {"shares": draw([*charts, gain])}


def annealing_figures(tables: Any) -> dict[str, Figure]:
    largest = tables.iterations[tables.iterations.reverse_reads == tables.iterations.reverse_reads.max()]
    means = largest.groupby(["mode", "iteration"]).mean()
    cost = "QPU access time (s)" if "qpu_time" in largest else "CPU time in the sampler (s)"

    def by_iteration(title: str, figure: str, y: Axis) -> Chart:
        lines = [
            _series(means.loc[mode].index, means.loc[mode][figure], mode.title(), own, _STYLES[mode])
            for mode, own in _MODES.items()
        ]
        return Chart(title, Axis("Iteration", "count"), y, lines)

    changes = [
        by_iteration("Change in the basis", "basis_change", Axis("Relative norm (Eq. 11)", includes=(0,))),
        by_iteration("Change in the codes", "code_change", Axis("Share of the bits", includes=(0,))),
    ]
    return {
        "errors": draw([by_iteration("Error at equal cost", "error", Axis("Relative error"))]),
        "changes": draw(changes),
        "budgets": draw(_budgets(tables.budgets, Axis(cost, "log"))),
        "targets": draw([_targets(tables.targets)]),
    }


def _budgets(table: pd.DataFrame, cost: Axis) -> list[Chart]:
    errors = [
        series
        for mode, colour in _MODES.items()
        for series in _marked(table[f"{mode}_seconds"], table[f"{mode}_error"], mode.title(), colour)
    ]
    gain = _marked(table.reverse_seconds, 100 * table.gain, "", BLUE)
    return [
        Chart(f"Error after {table.iteration.iloc[0]} iterations", cost, Axis("Relative error"), errors),
        Chart("Gain of reverse over forward", cost, Axis("Per cent of the error", includes=(0,)), gain),
    ]


def _targets(table: pd.DataFrame) -> Chart:
    points = []
    for solver, (name, colour) in _SOLVERS.items():
        seconds = np.sort(table[f"{solver}_seconds"].dropna())
        label = f"{name}: {len(seconds)} of {len(table)}"
        points.append(_series(np.arange(1, len(seconds) + 1), seconds, label, colour, "points"))
    return Chart("Time to target", Axis("QUBOs, quickest first", "count"), Axis("Seconds", "log", (1e-3,)), points)


def _marked(x: Any, y: Any, label: str, colour: str) -> list[Series]:
    return [_series(x, y, label, colour), _series(x, y, "", colour, "points")]


def _series(x: Any, y: Any, label: str, colour: str, style: Style = "line") -> Series:
    return Series(np.asarray(x, float), np.asarray(y, float), label, colour, style)
