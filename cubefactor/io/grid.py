"""Carry a cube's place on the ground through xarray, and give it to the maps made from the cube.

The CRS and transform sit on the scalar coordinate `spatial_ref`, where rioxarray and GDAL look for them. Slicing
leaves that coordinate as it was, so a cube also numbers its pixels in `row` and `column`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from cubefactor.errors import InputError
from cubefactor.io.description import Grid, Lookup, Transform
from cubefactor.io.stored import whole

_PLACEMENT = ("spatial_ref", "lookup_table", "row", "column", "y", "x")
_TILE = 512


def parse_transform(value: str | Sequence[float]) -> Transform:
    numbers = tuple(map(float, value.replace(",", " ").split() if isinstance(value, str) else value))
    if len(numbers) != 6 or not np.isfinite(numbers).all():
        raise ValueError(f"{value!r} is not a geotransform")
    return numbers


def as_wkt(crs: Any) -> str:
    if isinstance(crs, str) and crs.endswith("]"):
        return crs
    from rasterio.crs import CRS

    return str(CRS.from_user_input(crs).to_wkt())


def grid_coordinates(grid: Grid, height: int, width: int) -> dict[str, xr.Variable]:
    coordinates: dict[str, xr.Variable] = {}
    attrs = {"crs_wkt": grid.crs, "spatial_ref": grid.crs} if grid.crs else {}
    if grid.transform:
        attrs["GeoTransform"] = " ".join(map(repr, grid.transform))
        x, per_column, x_per_row, y, y_per_column, per_row = grid.transform
        if not (x_per_row or y_per_column):
            coordinates["y"] = xr.Variable("y", y + per_row * (np.arange(height) + 0.5), {"axis": "Y"})
            coordinates["x"] = xr.Variable("x", x + per_column * (np.arange(width) + 0.5), {"axis": "X"})
    if attrs:
        coordinates["spatial_ref"] = xr.Variable((), 0, attrs)
    return coordinates


def cube_coordinates(grid: Grid, lookup: Lookup | None, height: int, width: int) -> dict[str, xr.Variable]:
    coordinates = grid_coordinates(grid, height, width)
    if lookup:
        coordinates["lookup_table"] = xr.Variable((), 0, encoding={"table": lookup})
    if lookup or (grid.transform and "x" not in coordinates):
        # rioxarray moves GeoTransform with a window and `isel` does not. This copy always belongs to row 0, column 0.
        attrs = {"transform": list(grid.transform)} if grid.transform else {}
        coordinates["row"] = xr.Variable("y", np.arange(height), attrs)
        coordinates["column"] = xr.Variable("x", np.arange(width))
    return coordinates


def _spacing(positions: np.ndarray, single: float) -> float | None:
    """The step of evenly spaced positions, or None for others."""
    if positions.size < 2:
        return single
    step = (float(positions[-1]) - float(positions[0])) / (positions.size - 1)
    slack = 0.01 * abs(step) + 2 * float(np.spacing(np.abs(positions).max()))
    return step if step and np.abs(np.diff(positions.astype(float)) - step).max() <= slack else None


def _from_centres(declared: Grid, y: np.ndarray, x: np.ndarray) -> Grid:
    """The grid that has these pixel centres. The declared transform is kept to the last bit where it agrees."""
    known = declared.transform or (0, 1, 0, 0, 0, -1)
    height, width = _spacing(y, known[5]), _spacing(x, known[1])
    if height is None or width is None:
        return Grid()
    found = (float(x[0]) - width / 2, width, 0.0, float(y[0]) - height / 2, 0.0, height)
    if declared.transform and known[1] and known[5]:
        cut = declared.moved(round((found[3] - known[3]) / known[5]), round((found[0] - known[0]) / known[1]))
        drift = np.subtract(cut.transform or (), found) * (1, x.size, 0, 1, 0, y.size)
        if np.abs(drift).max() < 1e-3 * min(abs(width), abs(height)):
            return cut
    return Grid(declared.crs, found)


def grid_of(array: xr.DataArray | xr.Dataset) -> Grid:
    """Where `array` lies now, after whatever slicing it has had."""
    mapping = array.encoding.get("grid_mapping") or array.attrs.get("grid_mapping")
    holder = array.coords.get(mapping, array.coords.get("spatial_ref"))
    if holder is None:
        return Grid()
    crs, text = holder.attrs.get("crs_wkt") or holder.attrs.get("spatial_ref"), holder.attrs.get("GeoTransform")
    return after_slicing(Grid(crs, parse_transform(text) if text else None), array.coords)


def after_slicing(grid: Grid, coordinates: Mapping[Any, Any]) -> Grid:
    """A declared transform may date from before an array was sliced, so its coordinates have the last word."""
    if "column" in coordinates and "row" in coordinates and "transform" in coordinates["row"].attrs:
        grid = Grid(grid.crs, parse_transform(coordinates["row"].attrs["transform"]))
        rows, columns = np.atleast_1d(coordinates["row"]), np.atleast_1d(coordinates["column"])
    elif grid.transform and (grid.transform[2] or grid.transform[4]):
        if "xc" not in coordinates or "yc" not in coordinates:  # rioxarray's centres of the pixels of a rotated grid
            return grid
        terms = np.reshape(grid.transform, (2, 3))
        corner = np.stack([coordinates[name].transpose("y", "x")[:2, :2] for name in ("xc", "yc")], axis=-1)
        pixels = np.round((corner - terms[:, 0]) @ np.linalg.inv(terms[:, 1:]).T - 0.5, 3)
        rows, columns = pixels[:, 0, 1], pixels[0, :, 0]
    elif "x" in coordinates and "y" in coordinates:
        return _from_centres(grid, np.atleast_1d(coordinates["y"]), np.atleast_1d(coordinates["x"]))
    else:
        return grid
    down, across = _spacing(rows, 1), _spacing(columns, 1)
    if down is None or across is None:
        return Grid()
    return grid.moved(rows[0] + (1 - down) / 2, columns[0] + (1 - across) / 2, down, across)


def lookup_of(array: xr.DataArray) -> Lookup | None:
    return array.coords["lookup_table"].encoding.get("table") if "lookup_table" in array.coords else None


def georeference[Maps: (xr.DataArray, xr.Dataset)](array: Maps, crs: Any, transform: Any) -> Maps:
    """`array` in `crs` (whatever rasterio takes) under `transform` (an Affine, or six numbers in GDAL's order)."""
    numbers = transform.to_gdal() if hasattr(transform, "to_gdal") else transform
    try:
        grid = Grid(None if crs is None else as_wkt(crs), None if numbers is None else parse_transform(numbers))
    except ValueError as error:
        raise InputError(f"Cannot georeference the array: {error}") from error
    bare = array.drop_vars(_PLACEMENT, errors="ignore")
    return bare.assign_coords(cube_coordinates(grid, None, array.sizes["y"], array.sizes["x"]))


def place_maps(maps: xr.Dataset, cube: xr.DataArray) -> xr.Dataset:
    """Give the (..., y, x) variables of `maps` the place of `cube`, through its lookup table if it has one."""
    maps, grid = maps.drop_vars(_PLACEMENT, errors="ignore"), grid_of(cube)
    if lookup := lookup_of(cube):
        maps, grid = _orthorectified(maps, cube, lookup)
    elif not grid.transform:
        maps = maps.assign_coords({name: cube[name].variable for name in ("y", "x") if name in cube.coords})
    return _mapped(maps, grid)


def placed_dataset(array: xr.DataArray, name: str, grid: Grid) -> xr.Dataset:
    """`array` on `grid`, as it is written to a store."""
    return _mapped(array.drop_vars(_PLACEMENT, errors="ignore").to_dataset(name=name), grid)


def _mapped(dataset: xr.Dataset, grid: Grid) -> xr.Dataset:
    if grid == Grid():
        return dataset
    placed = dataset.assign_coords(grid_coordinates(grid, dataset.sizes["y"], dataset.sizes["x"]))
    # In attrs, since with grid_mapping in the encoding xarray stores spatial_ref as a variable that no map refers to.
    names = [name for name, variable in placed.data_vars.items() if {"y", "x"} <= set(variable.dims)]
    return placed.assign({name: placed[name].assign_attrs(grid_mapping="spatial_ref") for name in names})


def source_pixels(cube: xr.DataArray, lookup: Lookup) -> tuple[np.ndarray, np.ndarray, Grid]:
    """The row and column of `cube` behind each cell of the map grid, with a row of -1 for none, and that grid."""
    indices = []
    for table, name, origin, size in zip(
        (lookup.rows, lookup.columns), ("row", "column"), lookup.origin, lookup.sensor_shape, strict=True
    ):
        position = np.full(size + 2, -1, np.int32)  # of each sensor line in the cube; both ends stand for none
        position[cube[name].values + origin + 1] = np.arange(cube[name].size)
        indices.append(position.take(np.nan_to_num(table.read(whole(table.shape))).astype(np.int32), mode="clip"))
    rows, columns = indices
    rows[columns < 0] = -1
    grid = lookup.grid
    if (cube.sizes["y"], cube.sizes["x"]) != lookup.sensor_shape and rows.max() >= 0:  # a window: only its footprint
        down, across = (np.flatnonzero((rows >= 0).any(axis=axis)) for axis in (1, 0))
        footprint = slice(down[0], down[-1] + 1), slice(across[0], across[-1] + 1)
        rows, columns, grid = rows[footprint], columns[footprint], grid.moved(down[0], across[0])
    return rows, columns, grid


def _orthorectified(maps: xr.Dataset, cube: xr.DataArray, lookup: Lookup) -> tuple[xr.Dataset, Grid]:
    rows, columns, grid = source_pixels(cube, lookup)

    def resampled(variable: xr.Variable) -> xr.Variable:
        variable = variable.transpose(..., "y", "x")
        fill = np.nan if variable.dtype.kind == "f" else variable.attrs.get("_FillValue", 0)
        gather = _gather_lazily if isinstance(variable.data, da.Array) else _gather
        return xr.Variable(variable.dims, gather(variable.data, rows, columns, fill), variable.attrs)

    moved = {name: resampled(array.variable) for name, array in maps.items() if {"y", "x"} <= set(array.dims)}
    return maps.drop_dims(["y", "x"]).assign(moved), grid


def _gather(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, fill: float) -> np.ndarray:
    gathered, found = np.full(values.shape[:-2] + rows.shape, fill, values.dtype), rows >= 0
    gathered[..., found] = values[..., rows[found], columns[found]]
    return gathered


def _gather_lazily(values: da.Array, rows: np.ndarray, columns: np.ndarray, fill: float) -> da.Array:
    def tile(top: int, left: int) -> da.Array:
        down, across = (index[top : top + _TILE, left : left + _TILE] for index in (rows, columns))
        shape, found = values.shape[:-2] + down.shape, down >= 0
        if not found.any():
            return da.full(shape, fill, dtype=values.dtype, chunks=-1)
        row, column = down[found].min(), across[found].min()
        needed = values[..., row : down.max() + 1, column : across[found].max() + 1].rechunk(-1)
        part = needed.to_delayed(optimize_graph=False).item()
        task = dask.delayed(_gather, pure=True)(part, down - row, across - column, fill)
        return da.from_delayed(task, shape, values.dtype)

    height, width = rows.shape
    return da.block([[tile(top, left) for left in range(0, width, _TILE)] for top in range(0, height, _TILE)])
