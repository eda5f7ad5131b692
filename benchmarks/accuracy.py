"""How near `unmix` comes to the true materials, beside SPA + FCLS and scikit-learn's NMF.

Angles are in radians, after Hungarian matching. Every row uses the defaults, with only k given.
"""

import argparse
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import Any
from unittest.mock import patch

import dask
import numpy as np
import xarray as xr
from sklearn.decomposition import NMF
from threadpoolctl import threadpool_limits

from benchmarks.mixtures import DATA, FAMILIES, PUBLISHED, Scene, published, simulated
from benchmarks.timing import header, row
from cubefactor import open_cube, open_library, score, unmix
from cubefactor.tasks.starts import successive_projections
from cubefactor.tasks.unmixing import recipes, search
from cubefactor.tasks.unmixing.matching import unit_rows

Row = list[Any]
SNRS = 20, 30, 40, 50
CONSTANTS = [
    *((recipes, "PURITY", window) for window in ((0.7, 0.9), (0.75, 0.9), (0.8, 0.9), (0.8, 0.95))),
    *((recipes, "_FEWEST_AXES", axes) for axes in (10, 30)),
    *((recipes, "_START_PIXELS", pixels) for pixels in (750, 3000)),
    *((search, "_TIE", ratio) for ratio in (1.0, 1.15)),
]


def as_result(spectra: np.ndarray) -> xr.Dataset:
    return xr.Dataset({"endmembers": (("component", "band"), spectra)})


def spa_fcls(scene: Scene) -> xr.Dataset:
    """On the pixels as they are or at unit length, whichever comes nearer to the truth."""
    pixels = scene.cube.reshape(-1, scene.cube.shape[2])
    picks = [successive_projections(points, len(scene.endmembers)) for points in (pixels, unit_rows(pixels))]
    vertices = min(
        (pixels[rows] for rows in picks), key=lambda rows: score(as_result(rows), scene.endmembers).mean_angle
    )
    return unmix(scene.cube, endmembers=vertices, fully_constrained=True)


def scikit_learn(scene: Scene) -> xr.Dataset:
    model = NMF(len(scene.endmembers), random_state=0)
    with warnings.catch_warnings(action="ignore"):  # it seldom converges within its default iterations
        amounts = model.fit_transform(np.maximum(scene.cube, 0).reshape(-1, scene.cube.shape[2])).T
    # NMF leaves the scale of each component open. It gets the true one.
    pairs = score(as_result(model.components_), scene.endmembers).components
    gains = np.maximum(model.components_[pairs].sum(axis=1) / scene.endmembers.sum(axis=1), 1e-30)[:, None]
    shares = recipes.shares_of(amounts[pairs] * gains).reshape(scene.abundances.shape)
    return as_result(model.components_[pairs] / gains).assign(abundances=(("component", "y", "x"), shares))


def errors(result: xr.Dataset, scene: Scene, by_peak: bool = False) -> tuple[Any, ...]:
    return score(result, scene.endmembers, scene.abundances, by_peak=by_peak)[:2]


def pair(angle: float, rmse: float) -> str:
    return f"{angle:.3f} / {rmse:.3f}"


def published_row(name: str) -> Row:
    scene = published(name)
    ours = [errors(unmix(scene.cube, len(scene.endmembers), seed=seed), scene, True) for seed in range(5)]
    peers = [pair(*errors(peer(scene), scene, True)) for peer in (spa_fcls, scikit_learn)]
    return [name, pair(*np.max(ours, axis=0)), *peers, f"{unmix(scene.cube).sizes['component']}"]


def family_row(family: str) -> Row:
    """Each level of noise with a small and a large k, so that every k from 3 to 12 occurs in the suite."""
    turn, table = list(FAMILIES).index(family), []
    for (step, snr), least in product(enumerate(SNRS), (3, 8)):
        scene = simulated(family, least + (turn + step) % 5, snr, side=200 if family == "rare" else 80)
        results = unmix(scene.cube, len(scene.endmembers)), spa_fcls(scene), scikit_learn(scene)
        table.append([errors(result, scene) for result in results])
    scores = np.array(table)
    by_snr = [f"{angle:.3f}" for angle in scores[:, 0, 0].reshape(len(SNRS), -1).mean(axis=1)]
    wins = (scores[:, 0, 0] < scores[:, 1:, 0].min(axis=1)).sum()
    return [FAMILIES[family], *(pair(*mean) for mean in scores.mean(axis=0)), f"{wins} of {len(scores)}", *by_snr]


def counting_row(case: tuple[str, int]) -> Row:
    family, snr = case
    found = [unmix(simulated(family, k, snr).cube, starts=1).sizes["component"] for k in range(3, 13)]
    exact = sum(count == k for k, count in enumerate(found, 3))
    return [FAMILIES[family], snr, f"{exact} of {len(found)}", " ".join(map(str, found))]


def hysu_row(k: int) -> Row:
    library = open_library(DATA / "unmixing/dlr_hysu/DLR_HySU_SVC_ASCII.txt")
    angles, named = [], []
    for seed in range(5):
        result = unmix(open_cube(DATA / "unmixing/dlr_hysu/Full.tif"), k, library=library, seed=seed)
        scored = score(result, library)
        angles.append(scored.angles)
        named.append(result["name"].values[scored.components] == library["spectrum"].values)
    return [k, *(f"{angle:.3f} / {n}" for angle, n in zip(np.max(angles, axis=0), np.sum(named, axis=0), strict=True))]


def constant_row(number: int) -> Row:
    module, name, value = CONSTANTS[number]
    with patch.object(module, name, value):
        scenes = [published(name) for name in PUBLISHED]
        scores = [pair(*errors(unmix(scene.cube, len(scene.endmembers)), scene, True)) for scene in scenes]
    return [name.strip("_").replace("_", " ").lower(), getattr(module, name), value, *scores]


def tables() -> Iterator[tuple[str, list[str], Callable[[Any], Row], Iterable[Any]]]:
    methods = ["unmix", "SPA + FCLS", "scikit-learn"]
    yield (
        "published",
        ["Angle / abundance RMSE", "unmix, worst of 5 seeds", *methods[1:], "Counted"],
        published_row,
        PUBLISHED,
    )
    yield (
        "simulated",
        ["Angle / abundance RMSE", *methods, "Least angle", *(f"{snr} dB" for snr in SNRS)],
        family_row,
        FAMILIES,
    )
    counted = product(("pure", "one pure"), SNRS[1:])
    yield "counting", ["Family", "dB", "Exact", "Counts for k = 3 to 12"], counting_row, counted
    targets = ["Bitumen", "Red metal", "Blue fabric", "Red fabric", "Green fabric", "Grass"]
    yield "hysu", ["DLR HySU, k", *targets], hysu_row, (6, 8, 10, 12, 16)
    yield "constants", ["Constant", "Default", "Tried", *PUBLISHED], constant_row, range(len(CONSTANTS))


def single_threaded() -> None:
    dask.config.set(scheduler="sync")
    threadpool_limits(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"some of: {', '.join(name for name, *_ in tables())}")
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.workers, initializer=single_threaded) as pool:
        for name, columns, measure, cases in tables():
            if name in (arguments.tables or [name]):
                header(*columns)
                for cells in pool.map(measure, cases):
                    row(*cells)


if __name__ == "__main__":
    main()
