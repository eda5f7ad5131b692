"""Simulated scenes of any size, with their truth."""

from string import ascii_uppercase
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.grid import georeference, place_maps
from cubefactor.io.stores import open_result, write_cube, write_zarr
from cubefactor.pipeline.compute.runtime import single_threaded_blas
from cubefactor.pipeline.compute.states import remove
from cubefactor.pipeline.data.blocks import cut
from cubefactor.pipeline.data.memory import BLOCK_BYTES
from cubefactor.pipeline.results import variable
from cubefactor.pipeline.settings.simulate import SimulateSettings
from cubefactor.tasks.simulation import Landscape

_CRS, _TRANSFORM = "EPSG:32611", (500_000, 30, 0, 4_200_000, 0, -30)
_SUFFIXES = (".hdr", ".img", ".dat", ".bil", ".bsq", ".bip", ".tif", ".tiff", ".zarr")


def simulate(**settings: Any) -> tuple[xr.DataArray, xr.Dataset]:
    """A lazy cube, and its true `endmembers`, `abundances` and `brightness`. The options are those of the command."""
    scene = SimulateSettings.parse(settings)
    wavelengths = np.linspace(400, 2500, scene.bands)
    size = min(scene.height, scene.width)
    land = Landscape.draw(wavelengths, scene.k, size, snr=scene.snr, bad_bands=scene.bad_bands, seed=scene.seed)
    outline = np.broadcast_to(0, (scene.height, scene.width, scene.bands))
    down, across, _ = cut(outline, BLOCK_BYTES // (4 * max(scene.bands, scene.k)), exactly=True)
    rows, columns = da.arange(scene.height, chunks=(down,)), da.arange(scene.width, chunks=(across,))

    def field(function: Any, order: str, **new_axes: int) -> da.Array:
        meta = np.empty((0, 0, 0), np.float32)
        return da.blockwise(function, order, rows, "y", columns, "x", new_axes=new_axes, meta=meta)

    bands = {
        "wavelength": ("band", wavelengths, {"units": "nm"}),
        "fwhm": ("band", np.full(scene.bands, 2100 / max(scene.bands - 1, 1)), {"units": "nm"}),
        "good": ("band", land.good),
    }
    cube = xr.DataArray(field(land.pixels, "yxb", b=scene.bands), bands, ("y", "x", "band"))
    cube, maps = georeference(cube, _CRS, _TRANSFORM), field(land.truth, "kyx", k=scene.k + 1)
    truth = {
        "endmembers": variable(("component", "band"), land.endmembers, "true spectrum of each material"),
        "abundances": variable(("component", "y", "x"), maps[:-1], "true share of each material"),
        "brightness": variable(("y", "x"), maps[-1], "true brightness"),
    }
    names = np.array([f"material {ascii_uppercase[n % 26]}{n // 26 or ''}" for n in range(scene.k)], object)
    return cube, place_maps(xr.Dataset(truth, bands | {"name": ("component", names)}, {"job": "simulate"}), cube)


def write_scene(path: str, settings: SimulateSettings, *, overwrite: bool) -> tuple[str, str]:
    """Write the cube to `path`, which is ENVI unless its suffix says otherwise, and the truth beside it."""
    url = files.locate(path)
    url = url if files.suffix_of(url) in _SUFFIXES else f"{url}.hdr"
    stem, suffix = files.stem_of(url), files.suffix_of(url)
    truth_url = files.sibling(url, f"{stem}.truth.zarr")
    pair = [] if suffix in (".tif", ".tiff", ".zarr") else [f"{stem}.img" if suffix == ".hdr" else f"{stem}.hdr"]
    filesystem, inner = files.filesystem(url)
    targets = [url, *(files.sibling(url, name) for name in pair), truth_url]
    if taken := [target for target in targets if filesystem.exists(files.filesystem(target)[1])]:
        ours = truth_url in taken and open_result(truth_url).attrs.get("scene") == files.name_of(url)
        if not (ours and overwrite):
            remedy = "pass --overwrite" if ours else "simulate did not write it under this name, so choose another"
            raise InputError(f"{files.shown(taken[0])} exists: {remedy}")
        for target in taken:
            remove(target)
    filesystem.makedirs(filesystem._parent(inner), exist_ok=True)
    cube, truth = simulate(**dict(settings))
    with single_threaded_blas:
        write_zarr(truth.assign_attrs(scene=files.name_of(url)), truth_url)
        write_cube(cube, url)
    return files.shown(url), files.shown(truth_url)
