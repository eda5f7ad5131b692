"""Which axis of a stored array is which."""

import math
import re
from collections.abc import Sequence

from cubefactor.errors import InputError
from cubefactor.io import files
from cubefactor.io.catalog import Catalog, Variable
from cubefactor.io.description import CUBE

_SPELLINGS = {
    "y": r"y|rows?|lines?|lat|latitude|northing|downtrack|along_?track|height|number_of_(lines|scans)|scans?|ydim",
    "x": r"x|col(umn)?s?|samples?|lon|longitude|easting|cross_?track|across_?track|width|pixels?(_per_line)?|xdim",
    "band": r".*(band|wavelength|channel|spectral).*|wl|wvl|lambda",
}
_INTERLEAVES = ("bsq", "bil", "bip")
_PLAUSIBLE_BANDS = 300


def role_of(name: str) -> str | None:
    return next((role for role, pattern in _SPELLINGS.items() if re.fullmatch(pattern, name.strip().lower())), None)


def parse_axes(axes: str | Sequence[str], dims: Sequence[str]) -> tuple[int, ...]:
    """The position of each of `dims` in the user's list."""
    given = [name.strip().lower() for name in (axes.split(",") if isinstance(axes, str) else axes)]
    given = [name if name in dims else role_of(name) or name for name in given]
    if sorted(given) != sorted(dims):
        raise InputError(f"--axes must list {', '.join(dims)} in the order that the file has them, not {axes!r}.")
    return tuple(given.index(name) for name in dims)


def cube_axes(catalog: Catalog, variable: Variable, axes: str | None, band_counts: set[int]) -> tuple[int, ...]:
    """The positions of y, x and band. `band_counts` holds the lengths of the file's lists of wavelengths."""
    own = variable.long_axes if len(variable.shape) > 3 else (0, 1, 2)
    shape = [variable.shape[axis] for axis in own]
    if axes is not None:
        return tuple(own[position] for position in parse_axes(axes, CUBE))
    roles = [role_of(variable.dims[axis]) if variable.dims else None for axis in own]
    interleave = str(variable.attribute("interleave")).lower()
    if not any(roles) and interleave in _INTERLEAVES:
        roles[_INTERLEAVES.index(interleave)] = "band"
    free = [axis for axis in range(3) if roles[axis] not in ("y", "x")]
    named = [axis for axis in free if roles[axis] == "band"]
    counted = [axis for axis in free if shape[axis] in band_counts]
    # NumPy and MATLAB users put the bands last. HDF5 and its like have no such habit.
    by_habit = catalog.format in ("NumPy", "MATLAB") or not variable.path
    if len(free) == 1 or len(named) == 1 or len(counted) == 1:
        band = next(found[0] for found in (free, named, counted) if len(found) == 1)
    elif 2 in (counted or free) and (shape[0] == shape[1] != shape[2] or (by_habit and not _looks_band_first(shape))):
        band = 2
    else:
        orders = ("band,y,x", "y,band,x", "y,x,band")
        choices = ", ".join(f"--axes {order} for {size} bands" for order, size in zip(orders, shape, strict=True))
        raise InputError(
            f"{files.shown(catalog.url)} does not say which axis of {variable.path or 'its array'} "
            f"({' x '.join(map(str, shape))}) holds the bands. Give {choices}."
        )
    y, x = (axis for axis in range(3) if axis != band)
    if roles[y] == "x" or roles[x] == "y":
        y, x = x, y
    return own[y], own[x], own[band]


def _looks_band_first(shape: Sequence[int]) -> bool:
    """Whether the last two axes look more like the sides of an image than the first two do."""
    first, middle, last = (max(size, 1) for size in shape)
    more_alike = abs(math.log(middle / last)) < abs(math.log(first / middle))
    return more_alike and (middle == last or (first < min(middle, last) and last > _PLAUSIBLE_BANDS))
