"""A field on a grid is a table with one column for each point that has data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np

from distmv._blocks.execution import computed
from distmv._blocks.runner import map_rows, reduce_rows
from distmv._blocks.sources import Source
from distmv._utils.arrays import Array, float_type
from distmv._utils.extras import require

COMPONENT = "component"


@dataclass(frozen=True)
class Grid:
    """Where a field's columns lie. It holds plain values, so that a model file can keep it."""

    dimensions: list[str]
    shape: list[int]
    # By name, each as xarray takes it: its dimensions, its values, and attributes such as units.
    coordinates: dict[str, tuple[list[str], Array, dict[str, str]]]
    points: Array | None  # the flat numbers of those that are columns, or None for all
    row_dimension: str
    row_axis: int

    @classmethod
    def of(cls, field: Any, row_dimension: str, name: str) -> "Grid":
        """Without the points that are NaN in every row, such as land in a field of the sea."""
        dimensions = [own for own in field.dims if own != row_dimension]
        coordinates = {
            key: (list(own.dims), np.array(own), _texts(own.attrs))
            for key, own in field.coords.items()
            if own.dims and row_dimension not in own.dims and not _is_stacked(field, key)
        }
        shape, axis = [field.sizes[own] for own in dimensions], field.dims.index(row_dimension)
        whole = cls(dimensions, shape, coordinates, None, row_dimension, axis)
        return replace(whole, points=_observed_points(whole.table(field), name))

    def matched(self, field: Any, name: str) -> "Grid":
        """This grid, with the row dimension of a new field, which must lie on it."""
        others = [own for own in field.dims if own not in self.dimensions]
        sizes = dict(zip(self.dimensions, self.shape, strict=True))
        if len(others) != 1 or any(field.sizes.get(own) != size for own, size in sizes.items()):
            raise ValueError(
                f"{name} has the dimensions {dict(field.sizes)}, but the fit has the grid {sizes} "
                f"and a dimension of rows, {self.row_dimension!r}."
            )
        for key, (dimensions, values, _) in self.coordinates.items():
            if key in field.coords and not _same_places(field[key], dimensions, values):
                raise ValueError(
                    f"The coordinate {key!r} of {name} differs from that of the fit. Put the "
                    "field on the same grid, in the same order."
                )
        return replace(self, row_dimension=others[0])

    def table(self, field: Any) -> Source:
        """Of shape (n_rows, n_columns), and lazy if the field is."""
        values = field.transpose(self.row_dimension, *self.dimensions).data
        if isinstance(values, da.Array) and math.prod(values.numblocks[1:]) > 1:
            values = values.rechunk(("auto", *[-1] * len(self.shape)))
        flat = values.reshape(values.shape[0], math.prod(self.shape))
        if self.points is None:
            return flat
        return map_rows(_taken, [flat], self.points, row_shape=self.points.shape, dtype=flat.dtype)

    def field(self, table: Source, ids: Any) -> Any:
        """The inverse of `table`, with NaN at the points that were left out."""
        field = self._spread(table, self.row_dimension, row_coordinates(self.row_dimension, ids))
        dimensions, axis = self.dimensions, self.row_axis
        return field.transpose(*dimensions[:axis], self.row_dimension, *dimensions[axis:])

    def maps(self, values: Array) -> Any:
        """From (n_columns, n_components), one map for each component, with the components last."""
        numbers = {COMPONENT: np.arange(values.shape[1])}
        return self._spread(values.T, COMPONENT, numbers).transpose(..., COMPONENT)

    def _spread(self, table: Source, first: str, coordinates: Any) -> Any:
        dtype, size = float_type(table.dtype), math.prod(self.shape)
        flat = map_rows(_spread_block, [table], (size, self.points), row_shape=(size,), dtype=dtype)
        values = flat.reshape(len(flat), *self.shape)
        return labelled_array(values, [first, *self.dimensions], coordinates, self.coordinates)


def labelled_array(values: Any, dimensions: list[str], of_rows: Any, others: Any) -> Any:
    array = require("xarray", "xarray").DataArray(values, dims=dimensions)
    # xarray would take the random name of a Dask array.
    return array.assign_coords(of_rows).assign_coords(others).rename(None)


def row_coordinates(dimension: str, ids: Any) -> Any:
    if getattr(ids, "nlevels", 1) > 1:
        return require("xarray", "xarray").Coordinates.from_pandas_multiindex(ids, dimension)
    return {} if ids is None else {dimension: (dimension, ids)}


def shared_dimension(fields: Sequence[Any], names: Sequence[str]) -> str | None:
    """The dimension of the rows. None for plain tables, which have them first."""
    shared = [own for own in fields[0].dims if all(own in field.dims for field in fields)]
    if all(field.ndim == 2 for field in fields):
        rows_are_first = not shared or all(field.dims[0] == shared[0] for field in fields)
        if rows_are_first or _pair_only_as_they_are(fields, shared[0]):
            return None
    if not shared:
        found = ", ".join(f"{name} has {own.dims}" for name, own in zip(names, fields, strict=True))
        raise ValueError(f"The views share no dimension that could be their rows: {found}.")
    return str(shared[0])


def _pair_only_as_they_are(tables: Sequence[Any], shared: str) -> bool:
    """As with ("sample", "feature") beside ("cell", "feature"), of different widths."""
    return len({len(own) for own in tables}) == 1 < len({own.sizes[shared] for own in tables})


def _texts(attributes: dict[Any, Any]) -> dict[str, str]:
    return {str(key): value for key, value in attributes.items() if isinstance(value, str)}


def _is_stacked(field: Any, key: str) -> bool:
    """Such a coordinate only repeats its levels, which are coordinates too."""
    return key in field.dims and getattr(field.indexes.get(key), "nlevels", 1) > 1


def _same_places(coordinate: Any, dimensions: list[str], fitted: Array) -> bool:
    if set(coordinate.dims) != set(dimensions):
        return False
    given = np.asarray(coordinate.transpose(*dimensions))
    if given.dtype.kind == fitted.dtype.kind == "f":  # files often hold them in float32
        return bool(np.allclose(given, fitted, rtol=2e-7, atol=0, equal_nan=True))
    return bool(np.array_equal(given, fitted))


def _observed_points(flat: Source, name: str) -> Array | None:
    if flat.dtype.kind != "f" or not math.prod(flat.shape):
        return None
    first = computed(flat[0])[0] if isinstance(flat, da.Array) else flat[0]
    if not len(doubtful := np.flatnonzero(np.isnan(first))):
        return None
    empty = doubtful[reduce_rows(_all_missing, np.logical_and, [flat], doubtful)]
    if len(empty) == flat.shape[1]:
        raise ValueError(f"{name} has no observed value: it is NaN everywhere.")
    return np.delete(np.arange(flat.shape[1]), empty) if len(empty) else None


def _all_missing(points: Array, blocks: list[Array], rows: slice) -> Array:
    return np.asarray(np.isnan(blocks[0]).all(axis=0))[points]


def _taken(points: Array, blocks: list[Array], rows: slice) -> Array:
    return blocks[0].take(points, axis=1)


def _spread_block(state: tuple[int, Array | None], blocks: list[Array], rows: slice) -> Array:
    (size, points), (block,) = state, blocks
    flat = np.full((len(block), size), np.nan, float_type(block.dtype))
    flat[:, slice(None) if points is None else points] = block
    return flat
