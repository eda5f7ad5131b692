"""Pictures as PNG. A pixel with a palette takes at most a byte, so a limit on pixels is a limit on the page's size."""

import io
import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image

from cubefactor.report.charts import Classes, Picture

_LEVELS = 100
_LONGEST_SIDE = 2400


def image_of(figure: Picture | Classes | np.ndarray, pixels: int) -> Image.Image:
    """`figure` in at most `pixels` pixels. A bare array is (y, x, RGBA) bytes."""
    if isinstance(figure, np.ndarray):
        return Image.fromarray(_thinned(figure, pixels))
    values = _thinned(figure.values, pixels)
    if isinstance(figure, Classes):
        palette = _rgb([key.colour for key in figure.legend]).tobytes()
    else:
        levels = np.rint(np.clip(values / figure.top, 0, 1) * (_LEVELS - 1))
        values, palette = np.where(np.isnan(levels), -1, levels), _ramp(tuple(figure.ramp))
    image = Image.fromarray((values + 1).astype(np.uint8))
    image.putpalette(b"\xff\xff\xff" + palette)
    image.info["transparency"] = 0
    return image


def encode(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1)
    return file.getvalue()


def _thinned(values: np.ndarray, pixels: int) -> np.ndarray:
    height, width = values.shape[:2]
    shrink = min(1, math.sqrt(pixels / (height * width)), _LONGEST_SIDE / max(height, width))
    if shrink == 1:
        return values
    rows = max(1, min(int(height * shrink), pixels))
    columns = max(1, min(int(width * shrink), pixels // rows))
    return values[np.ix_(np.arange(rows) * height // rows, np.arange(columns) * width // columns)]


def _rgb(colours: Sequence[str]) -> np.ndarray:
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours], np.uint8)


@cache
def _ramp(stops: tuple[str, ...]) -> bytes:
    places = np.linspace(0, len(stops) - 1, _LEVELS)
    channels = [np.interp(places, np.arange(len(stops)), channel) for channel in _rgb(stops).T]
    return np.rint(np.column_stack(channels)).astype(np.uint8).tobytes()
