"""Kills jobs with SIGKILL at random moments, and checks what each kill leaves and what the repeated command gives."""

import json
import random
import shutil
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import xarray as xr

from benchmarks.scenes import Scene
from benchmarks.timing import CUBEFACTOR, header, row, run
from cubefactor import open_result

KILLS = {
    "nmf --method papnmf --max-iter 150 --tol 0": 17,
    "unmix --max-iter 12 --tol 0": 17,
    "nbmf --init random --max-iter 20 --tol 0": 16,
}


def trial(folder: Path, job: str, kills: int, moments: random.Random) -> Counter:
    """Each run replaces an earlier result, which must stay whole until the new one is."""
    output, whole, earlier = (folder / name for name in ("out", "whole", "earlier"))
    line = [*CUBEFACTOR, *job.split(), folder / "scene.hdr", "--checkpoint-seconds", "0", "--overwrite", "-k"]
    run(*line, 3, "-o", earlier)
    seconds = run(*line, 6, "-o", whole)[0]
    seen: Counter = Counter()
    while seen["kills"] < kills:
        shutil.rmtree(output, ignore_errors=True)
        shutil.copytree(earlier, output)
        while True:
            process = subprocess.Popen([*line, "6", "-o", output], stderr=subprocess.DEVNULL)
            try:
                assert process.wait(moments.uniform(0.3, 1) * seconds if seen["kills"] < kills else None) == 0
                break
            except subprocess.TimeoutExpired:
                process.kill(), process.wait()
            seen["kills"] += 1
            seen["with a checkpoint"] += any(output.glob(".cubefactor/checkpoint/*/model.npz"))
            if (output / "result.zarr").exists():
                found = open_result(output)
                xr.testing.assert_identical(found, open_result(whole if found.sizes["component"] == 6 else earlier))
        xr.testing.assert_identical(open_result(output), open_result(whole))
        assert (output / "abundances.tif").read_bytes() == (whole / "abundances.tif").read_bytes()
        seen["finished"] += 1
        seen["resumed"] += "resumed_from" in json.loads((output / "run.json").read_text())["notes"]
    return seen


if __name__ == "__main__":
    header("Job", "Kills", "Left a checkpoint", "Jobs finished, all with identical bits", "Of those, resumed")
    with tempfile.TemporaryDirectory() as name:
        Scene("scene", 400, 400, 120, 6, "int16").write(Path(name))
        for job, kills in KILLS.items():
            seen = trial(Path(name), job, kills, random.Random(0))
            row(f"`{job}`", *(seen[key] for key in ("kills", "with a checkpoint", "finished", "resumed")))
