"""Stores that other programs wrote. xarray's and AnnData's are read through those libraries."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import dask.array as da
import numpy as np
import zarr

from distmv._blocks.sources import Reader, as_dask, marked
from distmv._data.zarr_rows import ZarrRows, read_written
from distmv._storage.location import DamagedStoreError, Location, natural_order
from distmv._utils.arrays import Array, Rows, plain_rows, spans, stack_rows
from distmv._utils.extras import require

_COLUMNS_PER_READ = 256


class PlainGroup:
    """Its views are its two-dimensional arrays, in the natural order of their names."""

    def __init__(self, location: Location, absent_chunks: str) -> None:
        self.location, self.absent_chunks = location, absent_chunks

    def view_names(self) -> list[str]:
        arrays = _open_group(self.location).arrays()
        return sorted((name for name, array in arrays if array.ndim == 2), key=natural_order)

    def array(self, name: str) -> da.Array | None:
        found = _open_group(self.location).get(name)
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


def open_foreign(location: Location, absent_chunks: str) -> PlainGroup:
    if location.is_local and location.url.endswith(".h5ad"):
        return _AnnData(location, absent_chunks)
    group = _open_group(location)
    if "distmv" in group.attrs:
        raise DamagedStoreError(f"{location} was written while it was being opened. Open it again.")
    if group.attrs.get("encoding-type") == "anndata":
        return _AnnData(location, absent_chunks)
    arrays = [array for _, array in group.arrays()]
    if any("distmv_write" in array.attrs for array in arrays):
        raise DamagedStoreError(f"{location} is damaged: it has lost its manifest.")
    if arrays and all(map(_has_named_dimensions, arrays)):
        return _Xarray(location, absent_chunks)
    return PlainGroup(location, absent_chunks)


def _open_group(location: Location) -> zarr.Group:
    try:
        with location.naming_faults():
            return zarr.open_group(location.store(read_only=True), mode="r")
    except (FileNotFoundError, ValueError) as error:
        raise ValueError(
            f"{location} is not a Zarr group, or is on storage that this process cannot see."
        ) from error


def _has_named_dimensions(array: zarr.Array[Any]) -> bool:
    named = getattr(array.metadata, "dimension_names", None)
    return bool(array.ndim == 0 or named or "_ARRAY_DIMENSIONS" in array.attrs)


def _open_dataset(location: Location) -> Any:
    store = _open_group(location).store
    return require("xarray", "xarray").open_zarr(
        store, chunks=None, consolidated=False, create_default_indexes=False
    )


class _XarrayRows(Reader):
    """A variable with its `scale_factor` and `_FillValue` applied."""

    def __init__(self, location: Location, variable: Any, absent_chunks: str) -> None:
        self.absent_chunks = absent_chunks
        self.location, self.name, self.shape = location, variable.name, variable.shape
        self.dtype = np.dtype(object if variable.dtype.kind == "T" else variable.dtype)
        self.is_remote = not location.is_local
        self.chunk_rows = variable.encoding["chunks"][0]

    def read(self, rows: slice) -> Array:
        variable = _open_dataset(self.location)[self.name].variable
        return read_written(
            lambda: np.asarray(variable[rows], self.dtype),
            lambda: zarr.open_array(self.location.store(read_only=True), path=self.name, mode="r"),
            rows,
            self.absent_chunks,
        )


class _Xarray(PlainGroup):
    def __init__(self, location: Location, absent_chunks: str) -> None:
        self.location, self.dataset = location, _open_dataset(location)
        self._reader = cache(lambda name: _XarrayRows(location, self.dataset[name], absent_chunks))

    def view_names(self) -> list[str]:
        names = [name for name, variable in self.dataset.data_vars.items() if variable.ndim == 2]
        return sorted(names, key=natural_order)

    def array(self, name: str) -> da.Array | None:
        if name not in self.dataset.variables:
            return None
        reader, rows = self._reader(name), self.dataset[name].dims[0]
        if len(reader.shape) == 2:
            reader.columns = self.columns(name)
        if rows in self.dataset.coords and name != rows:
            reader.index = self._reader(rows)
        return reader.to_dask()

    def columns(self, name: str) -> list[str] | None:
        across = self.dataset[name].dims[1]
        if across not in self.dataset.coords:
            return None
        return list(map(str, self.dataset[across].values))

    def index(self) -> da.Array | None:
        names = self.view_names()
        return self.array(self.dataset[names[0]].dims[0]) if names else None


@contextmanager
def _open_anndata(location: Location) -> Iterator[tuple[Any, Any]]:
    """AnnData's readers, and the root of a Zarr store or an .h5ad file."""
    readers = require("anndata.io", "anndata")
    if location.url.endswith(".h5ad"):
        try:
            file = require("h5py", "anndata").File(location.url, "r")
        except OSError as error:
            raise OSError(f"{location} cannot be read as an .h5ad file: {error}") from error
        with file as root:
            yield readers, root
    else:
        yield readers, _open_group(location)


class _AnnDataTable(Reader):
    """A frame or a column of names, which AnnData reads only whole."""

    chunk_rows = 1

    def __init__(self, location: Location, name: str) -> None:
        self.location, self.name = location, name
        self.is_remote = not location.is_local
        whole = self.read(slice(None))
        self.shape, self.dtype = whole.shape, whole.dtype

    def read(self, rows: slice) -> Array:
        with _open_anndata(self.location) as (readers, root):
            return np.asarray(readers.read_elem(root[self.name]))[rows]


class _AnnDataRows(Reader):
    def __init__(self, location: Location, name: str, element: Any, absent_chunks: str) -> None:
        self.location, self.name = location, name
        self.absent_chunks = absent_chunks if isinstance(element, zarr.Array) else "fill"
        self.is_remote = not location.is_local
        self.layout = element.attrs["encoding-type"]
        if self.layout == "array":
            self.shape, self.dtype = element.shape, element.dtype
            self.chunk_rows = (element.chunks or [1])[0]
        else:
            self.shape, self.dtype = tuple(map(int, element.attrs["shape"])), element["data"].dtype
            self.chunk_rows = 1
            self.entries_per_row = element["data"].shape[0] / max(self.shape[0], 1)

    def read(self, rows: slice) -> Rows:
        with _open_anndata(self.location) as (readers, root):
            if self.layout == "array":
                array = root[self.name]
                return read_written(
                    lambda: np.asarray(array[rows]), lambda: array, rows, self.absent_chunks
                )
            matrix = readers.sparse_dataset(root[self.name])
            if self.layout == "csr_matrix":
                return plain_rows(matrix[rows])
            # Stored by columns, it must be read whole for any rows, but not all at once.
            strips = spans(self.shape[1], _COLUMNS_PER_READ)
            return plain_rows(stack_rows([matrix[:, strip][rows].T for strip in strips]).T)


class _AnnData(PlainGroup):
    """Its views are "X", "layers/<name>" and "obsm/<name>". Its labels are columns of `obs`."""

    def __init__(self, location: Location, absent_chunks: str) -> None:
        self.location = location
        self._readers: dict[str, Reader] = {}
        with _open_anndata(location) as (_, root):
            self._ids = _AnnDataTable(location, f"obs/{root['obs'].attrs['_index']}")
            parts = [part for part in ("layers", "obsm") if part in root]
            names = ["X"] * ("X" in root) + [f"{p}/{key}" for p in parts for key in sorted(root[p])]
            for name in names:
                kind = root[name].attrs.get("encoding-type")
                if kind in ("array", "csr_matrix", "csc_matrix"):
                    self._readers[name] = _AnnDataRows(location, name, root[name], absent_chunks)
                elif kind == "dataframe":
                    self._readers[name] = _AnnDataTable(location, name)

    def view_names(self) -> list[str]:
        readers = self._readers.items()
        return [
            name
            for name, reader in readers
            if len(reader.shape) == 2 and reader.dtype.kind in "biuf"
        ]

    def array(self, name: str) -> da.Array | None:
        if name not in self._readers:
            return None
        if name not in self.view_names():
            raise ValueError(f"{name!r} in {self.location} is not a table of numbers alone.")
        reader = self._readers[name]
        reader.columns, reader.index = self.columns(name), self._ids
        return reader.to_dask()

    def _column(self, frame: str, name: str | None) -> Array | None:
        with _open_anndata(self.location) as (readers, root):
            name = name or root[frame].attrs["_index"]
            return np.asarray(readers.read_elem(root[frame][name])) if name in root[frame] else None

    def labels(self, name: str) -> da.Array | None:
        column = self._column("obs", name)
        return None if column is None else marked(as_dask(column), self._ids)

    def columns(self, name: str) -> list[str] | None:
        if not name.startswith("obsm/"):
            return list(map(str, np.asarray(self._column("var", None))))
        with _open_anndata(self.location) as (_, root):
            names = root[name].attrs.get("column-order")
            return None if names is None else list(map(str, names))

    def index(self) -> da.Array | None:
        return self._ids.to_dask()
