"""The few, small arrays that a report is drawn from. They are gathered in passing, so a report reads no large file."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from cubefactor.pipeline.data.blocks import Block, Window
from cubefactor.pipeline.data.sources import Source
from cubefactor.tasks.screening import VALID

type Overview = dict[str, Any]
_PIXELS = 400**2
_SAMPLES = 20_000
_ORIGINALS = 12
_RED_GREEN_BLUE = np.array([640, 550, 460])  # nm


def _stride(height: int, width: int) -> int:
    return max(math.ceil(math.sqrt(height * width / _PIXELS)), math.ceil(max(height, width) / _PIXELS))


class Quicklook(NamedTuple):
    features: np.ndarray  # the three to show, counted among the good ones
    stride: int

    @classmethod
    def of(cls, source: Source, good: np.ndarray) -> Quicklook:
        """True colour where the bands cover it, and otherwise three bands from across the spectrum."""
        features = (np.array([0.75, 0.45, 0.15]) * good.sum()).astype(int)
        if "wavelength" in source.labelled.coords:
            distances = np.nan_to_num(
                np.abs(source.labelled["wavelength"].values[good, None] - _RED_GREEN_BLUE), nan=np.inf
            )
            features = distances.argmin(axis=0) if distances.min(axis=0).max() < 60 else features
        return cls(features, _stride(*source.grid.shape[:2]))

    def glimpse(self, block: Block) -> np.ndarray:
        """The block's part of the picture, as (3, row, column)."""
        window, valid = block.window, block.kinds == VALID
        picked = np.s_[
            -window.rows.start % self.stride :: self.stride, -window.columns.start % self.stride :: self.stride
        ]
        shown = valid.reshape(window.shape)[picked]
        rows = (np.cumsum(valid) - 1).reshape(window.shape)[picked][shown]
        part = np.full((3, *shown.shape), np.nan, np.float32)
        part[:, shown] = block.values[rows, self.features[:, None]]
        return part

    def picture(self, source: Source, glimpses: Sequence[tuple[Window, np.ndarray]]) -> np.ndarray:
        picture = np.empty((3, *(-(-size // self.stride) for size in source.grid.shape[:2])), np.float32)
        for window, part in glimpses:
            top, left = -(-window.rows.start // self.stride), -(-window.columns.start // self.stride)
            picture[:, top : top + part.shape[1], left : left + part.shape[2]] = part
        return picture


def previews(
    sources: Sequence[Source],
    quicklooks: Sequence[Quicklook],
    glimpses: Sequence[tuple[Window, np.ndarray]],
    good: np.ndarray,
    sample: np.ndarray,
    index: np.ndarray,
) -> list[Overview]:
    """For each source, its quicklook if it is a cube, and otherwise a few of its samples."""
    found, offset = [], 0
    for number, source in enumerate(sources):
        if quicklooks:
            picture = quicklooks[number].picture(source, [pair for pair in glimpses if pair[0].source == number])
            found.append({"quicklook": picture, "quicklook_bands": np.flatnonzero(good)[quicklooks[number].features]})
        else:
            own = np.flatnonzero((offset <= index) & (index < offset + source.samples))[:_ORIGINALS]
            originals = np.full((len(own), len(good)), np.nan, np.float32)
            originals[:, good] = sample[own]
            found.append({"shown": index[own] - offset, "originals": originals.reshape(-1, *source.labelled.shape[1:])})
        offset += source.samples
    return found


def overview(result: xr.Dataset, preview: Overview) -> Overview:
    """`preview` and the result's maps or coefficients, thinned out. Those of a lazy result are still lazy."""
    if "abundances" in result:
        stride = _stride(result.sizes["y"], result.sizes["x"])
        maps = {str(name): own.data for name, own in result.data_vars.items() if own.dims[-2:] == ("y", "x")}
        return preview | {"stride": stride} | {name: _thin(own[..., ::stride, ::stride]) for name, own in maps.items()}
    coefficients, stride = result["coefficients"].data, math.ceil(result["rmse"].size / _SAMPLES)
    thinned = {"coefficients": _thin(coefficients[:, ::stride]), "rmse": _thin(result["rmse"].data[::stride])}
    return preview | thinned | {"stride": stride, "shown_coefficients": coefficients[:, preview["shown"]]}


def _thin(view: Any) -> Any:
    """A strided view would keep its whole block in memory."""
    return view if isinstance(view, np.ndarray) else view.map_blocks(np.copy)
