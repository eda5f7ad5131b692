"""NMF beside scikit-learn on the same threads: one PNMF iteration, a default fit, a second worker, and start-up."""

import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

import dask
import numpy as np
from dask.system import CPU_COUNT
from sklearn.decomposition import NMF, _nmf

import cubefactor
from benchmarks.mixtures import DATA
from benchmarks.timing import CUBEFACTOR, header, ratio, row, run, timed
from cubefactor.pipeline.methods.pnmf import Pnmf

SHAPES = (200, 8), (100, 3), (100, 20), (425, 3), (425, 20)
SAMSON = DATA / "unmixing/samson/samson_1.mat"
REAL = {
    "Samson": (SAMSON, 3),
    "Jasper Ridge": (DATA / "unmixing/jasper/jasperRidge2_R198.mat", 4),
    "Indian Pines": (DATA / "scenes/indian_pines/Indian_pines_corrected.npy", 16),
    "CBCL faces": (DATA / "faces/cbcl/pgm", 35),
}


def pixels(bands: int, k: int) -> np.ndarray:
    cube = cubefactor.simulate(height=1024, width=1024, bands=bands, k=k, bad_bands=False)[0].values
    return np.maximum(cube, 0, out=cube).reshape(-1, bands)


def iteration_seconds(fit: Callable[[], object], owner: object, name: str) -> float:
    """The median time between calls of `owner.name`, which `fit` makes once an iteration."""
    original, moments = getattr(owner, name), []

    def timing(*arguments, **options):
        moments.append(time.perf_counter())
        return original(*arguments, **options)

    with patch.object(owner, name, timing):
        fit()
    return float(np.median(np.diff(moments)))


def iterations(data: np.ndarray, k: int) -> np.ndarray:
    """Seconds an iteration: ours, ours on one worker, and scikit-learn's. They take turns, and the best turn counts."""
    random = np.random.default_rng(0)
    basis, coefficients = random.random((k, data.shape[1]), np.float32), random.random((len(data), k), np.float32)
    fit = partial(cubefactor.nmf, data, k, method="pnmf", init=(basis, coefficients.T.copy()), max_iter=10, tol=0)
    peer = partial(NMF(k, init="custom", solver="mu", max_iter=6, tol=0).fit_transform, data, W=coefficients, H=basis)

    def ours(workers: int) -> float:
        with dask.config.set(num_workers=workers):
            return iteration_seconds(fit, Pnmf, "advance")

    theirs = partial(iteration_seconds, peer, _nmf, "_multiplicative_update_h")
    return np.min([[ours(CPU_COUNT), ours(1), theirs()] for _ in range(3)], axis=0)


def machine_limit(data: np.ndarray, k: int) -> float:
    """The longer of reading the data once and doing the pass's arithmetic at the rate of a large SGEMM."""
    square = np.ones((3000, 3000), np.float32)
    flops = 2 * 3000**3 / timed(lambda: square @ square, 3)[0]
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        reading = timed(lambda: list(pool.map(np.max, np.array_split(data.view(np.int32), CPU_COUNT))), 5)[0]
    return max(reading, 4 * len(data) * k * (data.shape[1] + k) / flops)


def svd_bound(data: np.ndarray, k: int) -> float:
    """The least error that any rank-k model can have."""
    parts = (part.astype(np.float64) for part in np.array_split(data, 64))
    powers = np.linalg.eigvalsh(sum(part.T @ part for part in parts))
    return float(np.sqrt(powers[:-k].sum() / powers.sum()))


def default_fit(name: str, data: np.ndarray, k: int, repeats: int) -> tuple:
    ours, result = timed(partial(cubefactor.nmf, data, k), max(repeats, 3))
    theirs, peer = timed(lambda: NMF(k, random_state=0).fit(data), repeats)
    norm = np.sqrt(np.einsum("ij,ij->i", data, data).sum(dtype=np.float64))
    errors = f"{float(result.error[-1]):.5f}", f"{peer.reconstruction_err_ / norm:.5f}", f"{svd_bound(data, k):.5f}"
    return name, k, ours, theirs, ratio(theirs, ours), *errors, peer.n_iter_


def large() -> list[tuple]:
    fits = []
    header("Bands", "k", "PNMF iteration, ms", "scikit-learn `mu`, ms", "Ahead", "Share of the limit", "Second worker")
    for bands, k in SHAPES:
        data = pixels(bands, k)
        together, alone, peer = iterations(data, k)
        share = f"{machine_limit(data, k) / together:.0%}"
        row(bands, k, 1e3 * together, 1e3 * peer, ratio(peer, together), share, ratio(alone, together))
        if "--iterations" not in sys.argv:
            fits.append(default_fit(f"2^20 x {bands}", data, k, repeats=1))
    return fits


def real() -> list[tuple]:
    fits = []
    for name, (path, k) in REAL.items():
        is_faces = path.is_dir()
        values = (cubefactor.open_images if is_faces else cubefactor.open_cube)(path).values
        data = values.reshape(len(values), -1) if is_faces else values.reshape(-1, values.shape[2])
        fits.append(default_fit(name, data / data.max(), k, repeats=3))
        if data.max() > 1:
            fits.append(default_fit(f"{name}, raw counts", data, k, repeats=3))
    return fits


def start_up() -> None:
    header("Command", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        job = partial(run, *CUBEFACTOR, "nmf", SAMSON, "-k", 3, "-o", f"{folder}/out", "--overwrite")
        fresh = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cache"}
        row("`nmf` on Samson, first run ever", job(env=fresh)[0])
        row("the same, later", min(job(env=fresh)[0] for _ in range(3)))
        row("the same, with `--no-report`", min(job("--no-report", env=fresh)[0] for _ in range(3)))
    row("`--help`", min(run(*CUBEFACTOR, "--help")[0] for _ in range(5)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    fits = large()
    if "--iterations" in sys.argv:
        sys.exit()
    fits += real()
    header(
        "Default fit", "k", "Seconds", "scikit-learn, s", "Ahead", "Error", "Its error", "SVD bound", "Its iterations"
    )
    for fit in fits:
        row(*fit)
    start_up()
