"""What report.html costs: the time added to a command, the time for each further scene, and its size.

The peer is Matplotlib, drawing the same result with the notebook functions. It leaves out the quicklook and the tables.
"""

import io
import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

from benchmarks.mixtures import DATA
from benchmarks.timing import CUBEFACTOR, header, ratio, row, run, timed
from cubefactor import open_result, report
from cubefactor.report.page import render

SAMSON = DATA / "unmixing" / "samson" / "samson_1.mat"
command = partial(run, *CUBEFACTOR)


def added_to_samson(folder: Path) -> tuple[float, float]:
    """The whole command's time without a report and with one. They take turns, and the best of three counts."""
    job = partial(command, "unmix", SAMSON, "-k", 3, "-o", folder / "samson", "--overwrite")
    without, with_report = np.min([[job("--no-report")[0], job()[0]] for _ in range(3)], axis=0)
    return without, with_report


def with_matplotlib(result: xr.Dataset) -> None:
    own = ("endmembers", "matches", "abundances", "dominant") if "endmembers" in result else ("basis", "sparsity")
    for name in (*own, "residual", "convergence"):
        getattr(report, f"plot_{name}")(result).savefig(io.BytesIO(), format="png")


def compare(name: str, output: Path) -> None:
    result, record = open_result(output).load(), json.loads((output / "run.json").read_text())
    page = partial(render, result, record, dict(np.load(output / "overview.npz")))
    ours, peer = timed(page, 5)[0], timed(partial(with_matplotlib, result))[0]
    row(name, len(page().encode()) / 1e6, round(1000 * ours), round(1000 * peer), ratio(peer, ours))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        without, with_report = added_to_samson(folder)
        header("`unmix` on Samson", "Seconds")
        row("without a report", without)
        row("added by the report", with_report - without)

        np.save(folder / "noise.npy", np.random.default_rng(0).random((400, 400, 64), np.float32))
        command("nmf", folder / "noise.npy", "-k", 13, "--max-iter", 3, "-o", folder / "noise")
        command("nmf", DATA / "faces" / "cbcl" / "cbcl_faces.zip", "-k", 35, "--max-iter", 20, "-o", folder / "faces")
        with_matplotlib(open_result(folder / "samson"))  # loads it and its fonts
        header("Report, once warm", "MB", "ms", "Matplotlib, ms", "Ahead")
        compare("Samson, k = 3", folder / "samson")
        compare("400 x 400 pixels of noise, k = 13", folder / "noise")
        compare("CBCL faces, k = 35", folder / "faces")


if __name__ == "__main__":
    main()
