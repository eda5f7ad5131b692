"""How fast `unmix` is, beside scikit-learn's default NMF and a loop of `scipy.optimize.nnls`.

Both sides may use every core. The SciPy loop is timed on some of the pixels, and scaled up.
"""

import argparse
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.optimize import nnls
from sklearn.decomposition import NMF

from benchmarks.mixtures import PUBLISHED, published, simulated
from benchmarks.timing import header, ratio, row, timed
from cubefactor import unmix

BANDS, LOOPED = 200, 10_000
Row = tuple[str, float, str, float, str]


def large_scene(side: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Mixtures of USGS spectra at about 35 dB."""
    spectra, rng = simulated("pure", k, 35, side=10).endmembers[:, :BANDS], np.random.default_rng(0)
    cube = rng.dirichlet(np.full(k, 0.3), (side, side)).astype(np.float32) @ spectra.astype(np.float32)
    for line in cube:
        line += 0.01 * rng.standard_normal(line.shape, np.float32)
    return np.maximum(cube, 0, out=cube), spectra


def beside_nmf(label: str, cube: np.ndarray, k: int) -> Iterator[Row]:
    with warnings.catch_warnings(action="ignore"):  # it seldom converges within its default iterations
        peer = timed(partial(NMF(k).fit_transform, cube.reshape(-1, cube.shape[2])), 3 if cube.size < 1e7 else 1)[0]
    for given, words in (k, f"k = {k}"), (None, "counting k"):
        yield f"{label}, {words}", timed(partial(unmix, cube, given), 3)[0], "scikit-learn NMF", peer, ""


def beside_nnls(cube: np.ndarray, spectra: np.ndarray, fully_constrained: bool) -> Row:
    seconds, result = timed(partial(unmix, cube, endmembers=spectra, fully_constrained=fully_constrained), 3)
    pixels, columns = cube.reshape(-1, BANDS)[:LOOPED].astype(float), np.ascontiguousarray(spectra.T)
    if fully_constrained:  # a heavy row holds the sum at one
        pixels = np.pad(pixels, ((0, 0), (0, 1)), constant_values=1e5)
        columns = np.pad(columns, ((0, 1), (0, 0)), constant_values=1e5)
    looped, expected = timed(lambda: [nnls(columns, pixel)[0] for pixel in pixels], 2)
    amounts = (result["abundances"] * result["brightness"]).values.reshape(len(spectra), -1)[:, :LOOPED]
    count = cube.size // BANDS
    label = f"{count:,} pixels, {len(spectra)} known endmembers{', FCLS' * fully_constrained}"
    return label, seconds, "nnls loop", looped * count / len(pixels), f"{np.abs(amounts.T - expected).max():.0e}"


def rows(side: int) -> Iterator[Row]:
    for name in PUBLISHED:
        scene = published(name)
        yield from beside_nmf(name, scene.cube, len(scene.endmembers))
    cube, spectra = large_scene(side, 8)
    yield from beside_nmf(f"{side**2:,} pixels", cube, 8)
    yield from (beside_nnls(cube, spectra, fully_constrained) for fully_constrained in (False, True))
    yield from (beside_nnls(*large_scene(side // 2, k), False) for k in (4, 12, 16))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1024, help="the height and width of the large scene")
    side = parser.parse_args().side
    header("Job", "unmix, s", "Peer", "Peer, s", "Faster by", "Largest difference")
    for label, seconds, peer, peer_seconds, difference in rows(side):
        row(label, seconds, peer, peer_seconds, ratio(peer_seconds, seconds), difference)


if __name__ == "__main__":
    main()
