"""NMF beside scikit-learn on the same threads: one PNMF iteration, a default fit, a second worker, and start-up."""

import os
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask
import numpy as np
from dask.system import CPU_COUNT
from sklearn.decomposition import NMF

import cubefactor
from benchmarks.mixtures import DATA
from benchmarks.timing import CUBEFACTOR, header, ratio, row, run, timed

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


def iteration_seconds(fit, few: int, many: int) -> float:
    """The slope between two runs, which leaves out what each spends before and after its iterations."""
    return (timed(partial(fit, many), 2)[0] - timed(partial(fit, few), 2)[0]) / (many - few)


def iterations(data: np.ndarray, k: int):
    random = np.random.default_rng(0)
    basis, coefficients = random.random((k, data.shape[1]), np.float32), random.random((len(data), k), np.float32)
    start = basis, coefficients.T.copy()

    def ours(count: int) -> None:
        cubefactor.nmf(data, k, method="pnmf", init=start, max_iter=count, tol=0)

    def theirs(count: int) -> None:
        NMF(k, init="custom", solver="mu", max_iter=count, tol=0).fit_transform(
            data, W=coefficients.copy(), H=basis.copy()
        )

    return ours, theirs


def machine_limit(data: np.ndarray, k: int) -> float:
    """The longer of reading the data once and doing the pass's arithmetic at the rate of a large SGEMM."""
    square = np.ones((3000, 3000), np.float32)
    flops = 2 * 3000**3 / timed(lambda: square @ square, 3)[0]
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        reading = timed(lambda: list(pool.map(np.max, np.array_split(data.view(np.int32), CPU_COUNT))), 5)[0]
    return max(reading, 4 * len(data) * k * (data.shape[1] + k) / flops)


def default_fit(name: str, data: np.ndarray, k: int, repeats: int) -> tuple:
    ours, result = timed(partial(cubefactor.nmf, data, k), max(repeats, 3))
    theirs, peer = timed(lambda: NMF(k, random_state=0).fit(data), repeats)
    norm = np.sqrt(np.einsum("ij,ij->i", data, data).sum(dtype=np.float64))
    errors = f"{float(result.error[-1]):.5f}", f"{peer.reconstruction_err_ / norm:.5f}"
    return name, k, ours, theirs, ratio(theirs, ours), *errors, peer.n_iter_


def large() -> list[tuple]:
    fits = []
    header("Bands", "k", "PNMF iteration, ms", "scikit-learn `mu`, ms", "Ahead", "Share of the limit", "Second worker")
    for bands, k in SHAPES:
        data = pixels(bands, k)
        ours, theirs = iterations(data, k)
        together, peer = iteration_seconds(ours, 2, 22), iteration_seconds(theirs, 1, 6)
        with dask.config.set(num_workers=1):
            alone = iteration_seconds(ours, 2, 12)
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
    fits = large() + real()
    header("Default fit", "k", "Seconds", "scikit-learn, s", "Ahead", "Error", "Its error", "Its iterations")
    for fit in fits:
        row(*fit)
    start_up()
