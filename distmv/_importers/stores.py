"""Plain Zarr groups that other programs wrote, and xarray's, which are read through xarray."""

from collections.abc import AsyncIterator
from functools import cache
from typing import Any

import dask.array as da
import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.storage import WrapperStore

from distmv._blocks.sources import Reader
from distmv._data.zarr_rows import ZarrRows, read_written
from distmv._storage.location import Location, natural_order
from distmv._utils.arrays import Array
from distmv._utils.extras import require


class PlainGroup:
    """Its views are its two-dimensional arrays, in the natural order of their names."""

    def __init__(self, location: Location, absent_chunks: str) -> None:
        self.location, self.absent_chunks = location, absent_chunks

    def view_names(self) -> list[str]:
        arrays = open_group(self.location).arrays()
        return sorted((name for name, array in arrays if array.ndim == 2), key=natural_order)

    def array(self, name: str) -> da.Array | None:
        found = open_group(self.location).get(name)
        # One of our own arrays that no manifest lists is left over from another version.
        if not isinstance(found, zarr.Array) or "distmv_write" in found.attrs:
            return None
        return ZarrRows(found, self.absent_chunks).to_dask()

    def labels(self, name: str) -> da.Array | None:
        return self.array(name)

    def columns(self, name: str) -> list[str] | None:
        return None

    def index(self) -> da.Array | None:
        return None


def open_group(location: Location) -> zarr.Group:
    """Consolidated metadata is passed over, since a writer may have left it out of date."""
    try:
        with location.naming_faults():
            store = location.store(read_only=True)
            return zarr.open_group(store, mode="r", use_consolidated=False)
    except (FileNotFoundError, ValueError) as error:
        raise ValueError(
            f"{location} is not a Zarr group, or is on storage that this process cannot see."
        ) from error


def has_named_dimensions(array: zarr.Array[Any]) -> bool:
    named = getattr(array.metadata, "dimension_names", None)
    return bool(named or "_ARRAY_DIMENSIONS" in array.attrs)


class _Unlisting(WrapperStore[Store]):
    """Hides the arrays with no dimension names, for one of which xarray refuses a whole store."""

    hidden: frozenset[str] = frozenset()

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        async for name in self._store.list_dir(prefix):
            if prefix or name not in self.hidden:
                yield name


class _XarrayRows(Reader):
    """A variable with its `scale_factor` and `_FillValue` applied."""

    def __init__(self, variable: Any, stored: ZarrRows) -> None:
        self.variable, self.stored, self.shape = variable, stored, variable.shape
        self.dtype = np.dtype(object if variable.dtype.kind == "T" else variable.dtype)
        self.is_remote, self.chunk_rows = stored.is_remote, stored.chunk_rows

    def read(self, rows: slice) -> Array:
        if not rows.start:  # once in a pass, as each look is a request
            self.stored.require_unchanged()
        return read_written(
            lambda: np.asarray(self.variable[rows], self.dtype),
            lambda: self.stored.array,
            rows,
            self.stored.absent_chunks,
        )


class XarrayGroup(PlainGroup):
    """An array that was added without dimension names is read as in a plain group."""

    def __init__(
        self, location: Location, absent_chunks: str, arrays: dict[str, zarr.Array[Any]]
    ) -> None:
        super().__init__(location, absent_chunks)
        self._arrays, store = arrays, _Unlisting(location.store(read_only=True))
        store.hidden = frozenset(n for n, own in arrays.items() if not has_named_dimensions(own))
        self.dataset = require("xarray", "xarray").open_zarr(
            store, chunks=None, consolidated=False, create_default_indexes=False
        )
        self._reader = cache(
            lambda name: _XarrayRows(
                self.dataset.variables[name], ZarrRows(arrays[name], absent_chunks)
            )
        )

    def view_names(self) -> list[str]:
        # The edges of a coordinate's cells have two dimensions too.
        others = {*self.dataset.coords, *[f"{own}_bnds" for own in self.dataset.dims]}
        for array in self._arrays.values():
            others |= {str(array.attrs.get(key)) for key in ("bounds", "climatology")}
        tables = {name for name, array in self._arrays.items() if array.ndim == 2}
        return sorted(tables - others, key=natural_order)

    def array(self, name: str) -> da.Array | None:
        if name not in self.dataset.variables:
            return super().array(name)
        reader, rows = self._reader(name), self.dataset[name].dims[0]
        if len(reader.shape) == 2:
            reader.columns = self.columns(name)
        if rows in self.dataset.coords and name != rows:
            reader.index = self._reader(rows)
        return reader.to_dask()

    def columns(self, name: str) -> list[str] | None:
        if name not in self.dataset or self.dataset[name].dims[1] not in self.dataset.coords:
            return None
        return list(map(str, self.dataset[self.dataset[name].dims[1]].values))

    def index(self) -> da.Array | None:
        rows = [self.dataset[name].dims[0] for name in self.view_names() if name in self.dataset]
        return self.array(rows[0]) if rows else None
