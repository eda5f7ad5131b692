"""What users would run otherwise: a script that reads a scene, fits it with one peer, and writes a GeoTIFF.

`python -m benchmarks.peers PEER FOLDER NAME K ITERATIONS` prints the seconds of the work after imports, the seconds
that a loop timed on a part of the data would go on for, and the error. It imports only what that peer needs.
"""

import json
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import rasterio

ITERATIONS = int(sys.argv[5]) if __name__ == "__main__" else 20  # of the multiplicative peers
NEAL_ITERATIONS = 3


def read(source: rasterio.DatasetReader) -> np.ndarray:
    """Valid pixels as (pixel, band) float32, by the quickest way there is to read the benchmark's ENVI files."""
    stored = np.memmap(source.name, source.dtypes[0], "r", shape=(source.height, source.count, source.width))
    pixels = stored.transpose(0, 2, 1).astype(np.float32, "C").reshape(-1, source.count)
    pixels = pixels if pixels[:, 0].min() >= 0 else pixels[pixels[:, 0] >= 0]
    pixels *= np.float32(1e-4 if source.dtypes[0] == "int16" else 1)
    return pixels


def scikit_learn(name: str, **options):
    from sklearn import decomposition

    def fit(data, k, _):
        model = getattr(decomposition, name)(k, random_state=0, **options)
        return model.fit_transform(data), model.components_, 1

    return fit


def nmf_torch(**options):
    from nmf import run_nmf

    return lambda data, k, _: (*run_nmf(data, k, use_gpu=False, mode="batch", **options)[:2], 1)


def dask_array():
    import dask.array as da

    def fit(data, k, _):
        x = da.from_array(data, ("32MB", -1), name=False)
        basis, s = np.random.default_rng(0).random((k, x.shape[1]), np.float32), da.ones_like(x[:, :k])
        for _ in range(ITERATIONS):
            s = (s * (x @ basis.T) / (s @ (basis @ basis.T) + 1e-8)).persist()
            cross, gram = da.compute(s.T @ x, s.T @ s)
            basis = basis * cross / (gram @ basis + 1e-8)
        return s.compute(), basis, 1

    return fit


def nnls_loop():
    from scipy.optimize import nnls

    def fit(data, _, library):
        spectra, part = np.loadtxt(library, delimiter=",", skiprows=1)[:, 1:], data[:: -(-len(data) // 10_000)]
        return np.array([nnls(spectra, pixel)[0] for pixel in part]), spectra.T, -(-len(data) // 10_000)

    return fit


def neal_loop():
    import dimod
    import neal
    from scipy.optimize import nnls

    def fit(data, k, _):
        step, sampler = -(-len(data) // 400), neal.SimulatedAnnealingSampler()
        part = data[::step].astype(float)
        codes = np.random.default_rng(0).integers(2, size=(len(part), k))
        for _ in range(NEAL_ITERATIONS):
            basis = np.transpose([nnls(codes, feature)[0] for feature in part.T])
            gram = basis @ basis.T
            for code, target in zip(codes, part @ basis.T, strict=True):
                model = dimod.BQM(gram.diagonal() - 2 * target, np.triu(2 * gram, 1), "BINARY")
                best = sampler.sample(model, num_reads=10, num_sweeps=100, seed=0).first.sample
                code[:] = [best[bit] for bit in range(k)]
        return codes, basis, step

    return fit


# Each makes a function (data, k, library) -> (coefficients, basis, step), which fitted every step-th sample.
PEERS = {
    "scikit-learn NMF": partial(scikit_learn, "NMF"),
    "MiniBatchNMF": partial(scikit_learn, "MiniBatchNMF"),
    "nmf-torch": partial(nmf_torch, algo="halsvar"),
    "scikit-learn mu": partial(scikit_learn, "NMF", solver="mu", init="random", max_iter=ITERATIONS, tol=0),
    "nmf-torch mu": partial(nmf_torch, algo="mu", init="random", batch_max_iter=ITERATIONS, tol=0),
    "dask.array": dask_array,
    "nnls loop": nnls_loop,
    "neal loop": neal_loop,
}


def write_maps(path: Path, coefficients: np.ndarray, width: int) -> None:
    maps = np.resize(coefficients.T.astype(np.float32), (coefficients.shape[1], -(-len(coefficients) // width), width))
    with rasterio.open(path, "w", "GTiff", width, maps.shape[1], len(maps), dtype="float32") as target:
        target.write(maps)


def main(peer: str, folder: Path, pattern: str, k: int) -> dict[str, float]:
    fit, work, skipped, checking, errors = PEERS[peer](), 0.0, 0.0, 0.0, []
    for path in sorted(folder.glob(pattern)):
        began = time.perf_counter()
        if path.suffix == ".npy":
            data = np.load(path)
        else:
            with rasterio.open(path) as source:
                data = read(source)
        loaded = time.perf_counter()
        coefficients, basis, step = fit(data, k, path.with_suffix(".csv"))
        fitted = time.perf_counter()
        work, skipped = work + fitted - began, skipped + (step - 1) * (fitted - loaded)
        some = slice(None, None, len(coefficients) // 20_000 + 1)
        errors.append(
            np.linalg.norm(data[::step][some] - coefficients[some] @ basis) / np.linalg.norm(data[::step][some])
        )
        checking += time.perf_counter() - fitted
        write_maps(folder / "peer.tif", coefficients, 1024)
    return {"work": work + skipped, "extra": skipped - checking, "error": float(np.mean(errors))}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(main(sys.argv[1], Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]))))
