"""The samplers and the NBMF job beside dwave-neal, on the CBCL faces, the ORL faces and a million-pixel cube.

Everything runs on one thread unless a row says otherwise. neal is timed on some of the columns, and scaled up.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import dask
import dimod
import neal
import numpy as np
from scipy.optimize import nnls
from threadpoolctl import threadpool_limits

import cubefactor
from benchmarks.mixtures import DATA
from benchmarks.timing import header, ratio, row, timed
from cubefactor.tasks.samplers.anneal import Anneal
from cubefactor.tasks.samplers.exact import Exact
from cubefactor.tasks.samplers.ocean import flip_cost, inverse_temperatures
from cubefactor.tasks.samplers.qubos import Qubos
from cubefactor.tasks.samplers.schedule import Schedule

K = 35
SHARES = 0.90, 0.98
NEAL_COLUMNS = 120


def neal_reads(qubos: Qubos, **options: Any) -> np.ndarray:
    """A plain loop of neal calls. Returns (read, k, column)."""
    sampler, couplings, reads = neal.SimulatedAnnealingSampler(), np.triu(2 * qubos.gram, 1), []
    for column, target in enumerate(qubos.targets.T):
        model = dimod.BQM(qubos.gram.diagonal() - 2 * target, couplings, "BINARY")
        answer = sampler.sample(model, seed=column, **options)
        reads.append(answer.record.sample[:, np.argsort(answer.variables)])
    return np.stack(reads, axis=2)


def our_temperatures(qubos: Qubos) -> dict[str, Any]:
    betas = inverse_temperatures(qubos, Schedule.forward().fractions(100)) / flip_cost(qubos)
    return {"beta_schedule_type": "custom", "beta_schedule": betas}


def neal_loop(faces: np.ndarray, iterations: int) -> float:
    """The paper's algorithm as one would first write it. Returns its relative error."""
    codes = np.random.default_rng(0).integers(2, size=(K, len(faces)))
    for _ in range(iterations):
        basis = np.transpose([nnls(codes.T, pixel)[0] for pixel in faces.T])
        qubos = Qubos(basis @ basis.T, basis @ faces.T, np.arange(len(faces)))
        reads = neal_reads(qubos, num_reads=10, num_sweeps=100)
        best = np.argmin([qubos.energies(read) for read in reads], axis=0)
        codes = reads[best, :, np.arange(len(faces))].T
    return float(np.linalg.norm(faces - codes.T @ basis) / np.linalg.norm(faces))


def neal_pace(qubos: Qubos, lowest: np.ndarray, reads: int, **options: Any) -> tuple[float, np.ndarray]:
    """Seconds for one read of all columns, and the share of optimal columns after each read."""
    some = slice(None, None, len(qubos) // NEAL_COLUMNS)
    seconds, found = timed(partial(neal_reads, qubos[some], num_reads=reads, **options))
    energies = np.minimum.accumulate([qubos[some].energies(read) for read in found])
    return seconds / reads * len(qubos) / len(qubos[some]), (energies <= lowest[some] + 1e-9).mean(axis=1)


def samplers(faces: np.ndarray, basis: np.ndarray) -> None:
    header("All 2,429 QUBOs at k = 35", "Optimal", "Seconds", "Ours is faster by")
    qubos = Qubos.of(basis, faces)
    exact_seconds, (codes, proved) = timed(partial(Exact().search, qubos, None), 3)
    lowest = qubos.energies(codes)
    paces = {
        "neal at its defaults, 1,000 sweeps": neal_pace(qubos, lowest, 100),
        "neal on its own temperatures, 100 sweeps": neal_pace(qubos, lowest, 500, num_sweeps=100),
        "neal on our temperatures, 100 sweeps": neal_pace(qubos, lowest, 300, **our_temperatures(qubos)),
    }
    for share in SHARES:
        for reads in np.unique(np.geomspace(1, 1000, 50).astype(int)).tolist():
            anneal = partial(Anneal(reads=reads).sample, qubos, None, (0,))
            if (reached := np.mean(qubos.energies(anneal().codes) <= lowest + 1e-9)) >= share:
                break
        seconds = timed(anneal, 3)[0]
        row(f"`anneal`, {reads} reads", f"{reached:.1%}", seconds, "")
        for name, (pace, shares) in paces.items():
            reads = int(np.argmax(shares >= min(share, shares[-1]))) + 1  # where it falls short, its best
            row(f"{name}, {reads} reads", f"{shares[reads - 1]:.1%}", pace * reads, ratio(pace * reads, seconds))
    row("`exact`", f"{proved.mean():.1%}, proved", exact_seconds, "")
    pace, shares = next(iter(paces.values()))
    row("neal, 100 reads of 1,000 sweeps", f"{shares[-1]:.1%}", 100 * pace, ratio(100 * pace, exact_seconds))


def neal_path(faces: np.ndarray, basis: np.ndarray) -> None:
    header("1,024 QUBOs, 10 reads of 100 sweeps", "Seconds", "Ratio")
    qubos = Qubos.of(basis, faces[:1024])
    bare = timed(partial(neal_reads, qubos, num_reads=10, **our_temperatures(qubos)), 2)[0]
    ours = partial(cubefactor.solve_binary, basis, faces[:1024], sampler="neal")
    one = timed(ours, 2)[0]
    with dask.config.set(num_workers=2):
        two = timed(ours, 2)[0]
    row("Bare neal calls", bare, "")
    row("`--sampler neal`, one worker", one, f"{one / bare:.2f} of bare")
    row("`--sampler neal`, two workers", two, f"{ratio(one, two)} one worker")


def fits(faces: np.ndarray, folder: Path, iterations: int) -> None:
    def fit(name: str, data: Any, k: int, repeats: int = 1) -> float:
        seconds, result = timed(partial(cubefactor.nbmf, data, k), repeats)
        row(f"{name}, k = {k}", f"{result.error.values[-1]:.4f}", seconds, "")
        return seconds

    header("A whole fit", "Relative error", "Seconds", "Ours is faster by")
    ours = fit("CBCL faces", faces, K, repeats=2)
    seconds, error = timed(partial(neal_loop, faces, iterations))
    seconds *= 10 / iterations
    name = "Ten iterations of a plain neal loop" + f", scaled from {iterations}" * (iterations != 10)
    row(name, f"{error:.4f}" * (iterations == 10), seconds, ratio(seconds, ours))
    with dask.config.set(num_workers=2):
        for k in 10, 64, 128:
            fit("Two workers: CBCL faces", faces, k)
        fit("Two workers: ORL faces, 400 x 10,304", cubefactor.open_images(folder / "faces/orl").load(), K)
        fit("Two workers: a cube of 1024 x 1024 x 200", mixed_cube(), 8)


def mixed_cube() -> np.ndarray:
    rng = np.random.default_rng(0)
    spectra = np.abs(np.cumsum(rng.normal(0, 0.02, (8, 200)), axis=1) + 0.3).astype(np.float32)
    cube = rng.dirichlet(np.full(8, 0.3), (1024, 1024)).astype(np.float32) @ spectra
    cube += 0.005 * rng.standard_normal((1024, 200), np.float32)
    return cube


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA)
    parser.add_argument("--neal-iterations", type=int, default=2, help="run so many of the plain loop's ten")
    arguments = parser.parse_args()
    faces = cubefactor.open_images(arguments.data / "faces/cbcl/pgm").values.reshape(2429, -1)
    with threadpool_limits(1), dask.config.set(num_workers=1):
        # The QUBOs of the sixth iteration from the paper's start.
        basis = cubefactor.nbmf(faces, K, sampler="exact", init="random", max_iter=5, tol=0).basis.values
        samplers(faces, basis)
        neal_path(faces, basis)
        fits(faces, arguments.data, arguments.neal_iterations)


if __name__ == "__main__":
    main()
