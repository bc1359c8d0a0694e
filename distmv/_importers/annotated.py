"""AnnData's and MuData's files and Zarr stores, which are read through anndata."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from distmv._blocks.runner import in_memory, map_rows
from distmv._blocks.sources import Reader, as_dask, is_sparse, marked
from distmv._data.containers.annotated import AnnDataRows, joined_ids, on_ids, open_hdf5
from distmv._importers.stores import PlainGroup, open_group
from distmv._storage.location import Location
from distmv._utils.arrays import Array, Rows, plain_rows
from distmv._utils.extras import require

_MATRICES = ("array", "csr_matrix", "csc_matrix")


def is_hdf5(location: Location) -> bool:
    return location.is_local and location.url.endswith((".h5ad", ".h5mu"))


def _open_root(location: Location) -> AbstractContextManager[Any]:
    return open_hdf5(location.url) if is_hdf5(location) else nullcontext(open_group(location))


def _read(location: Location, path: str) -> Any:
    with _open_root(location) as root:
        return require("anndata.io", "anndata").read_elem(root[path])


def _column(location: Location, frame: str, name: str | None = None) -> Array | None:
    """A column of the frame at this path, or else its index."""
    with _open_root(location) as root:
        name = name or root[frame].attrs["_index"]
        if name not in root[frame]:
            return None
    return np.asarray(_read(location, f"{frame}/{name}"))


class _WholeTable(Reader):
    """A frame or a column of names, which anndata reads only whole."""

    chunk_rows = 1

    def __init__(self, location: Location, path: str) -> None:
        self.location, self.path = location, path
        self.is_remote = not location.is_local
        whole = self.read(slice(None))
        self.shape, self.dtype = whole.shape, whole.dtype

    def read(self, rows: slice) -> Array:
        return np.asarray(_read(self.location, self.path))[rows]


class AnnDataGroup(PlainGroup):
    """Its views are "X", "layers/<name>" and "obsm/<name>". Its labels are columns of `obs`.

    "raw/X" and "obsp/<name>" are opened only by name. `prefix` is the path of a MuData's modality.
    """

    def __init__(self, location: Location, absent_chunks: str, prefix: str = "") -> None:
        super().__init__(location, absent_chunks)
        self._prefix = prefix
        with _open_root(location) as root:
            own = root[prefix.rstrip("/")] if prefix else root
            if "obs" not in own or "encoding-type" not in own.attrs:
                raise ValueError(
                    f"{location} is not in the layout of anndata 0.8 or later. If it is older, "
                    "convert it with anndata.read_h5ad(old_path).write_h5ad(new_path)."
                )
            self.ids = _WholeTable(location, f"{prefix}obs/{own['obs'].attrs['_index']}")
            parts = [part for part in ("layers", "obsm") if part in own]
            names = ["X"] * ("X" in own) + [f"{p}/{key}" for p in parts for key in sorted(own[p])]
            self._listed = {name: self._open(name) for name in names}

    def _open(self, name: str) -> Reader | None:
        location, path = self.location, self._prefix + name
        with _open_root(location) as root:
            kind = root[path].attrs.get("encoding-type") if path in root else None
        if kind not in _MATRICES:
            return _WholeTable(location, path) if kind == "dataframe" else None
        absent_chunks = "fill" if is_hdf5(location) else self.absent_chunks
        reader = AnnDataRows(partial(_open_root, location), path, absent_chunks)
        reader.is_remote = not location.is_local
        return reader

    def view_names(self) -> list[str]:
        return [name for name, reader in self._listed.items() if reader and _is_table(reader)]

    def reader(self, name: str) -> Reader | None:
        reader = self._open(name) if name == "raw/X" or is_graph(name) else self._listed.get(name)
        if reader is not None and not _is_table(reader):
            raise ValueError(f"{name!r} in {self.location} is not a table of numbers alone.")
        return reader

    def array(self, name: str) -> da.Array | None:
        if (reader := self.reader(name)) is None:
            return None
        reader.columns, reader.index = self.columns(name), self.ids
        return reader.to_dask()

    def labels(self, name: str) -> da.Array | None:
        column = _column(self.location, f"{self._prefix}obs", name)
        return None if column is None else marked(as_dask(column), self.ids)

    def columns(self, name: str) -> list[str] | None:
        if is_graph(name):
            names: Any = self.ids.read(slice(None))
        elif name.startswith("obsm/"):
            with _open_root(self.location) as root:
                names = root[self._prefix + name].attrs.get("column-order")
        else:
            names = _column(self.location, self._prefix + ("raw/var" if name == "raw/X" else "var"))
        return None if names is None else list(map(str, names))

    def index(self) -> da.Array | None:
        return self.ids.to_dask()


def is_graph(name: str) -> bool:
    """Whether a view of this name has a column for each row."""
    return name.startswith("obsp/") or name.partition("/")[2].startswith("obsp/")


def with_columns_as_rows(graph: da.Array, columns: list[str], ids: Any) -> da.Array:
    """A graph whose rows have been joined, and have these `ids`, with its columns joined alike."""
    names = list(map(str, in_memory(ids)))
    if names == columns:
        return graph
    numbers = require("pandas", "anndata").Index(columns).get_indexer(names)
    shape, sparse = (len(names),), is_sparse(graph)
    rows = map_rows(_columns, [graph], numbers, row_shape=shape, dtype=graph.dtype, sparse=sparse)
    return marked(rows, ids, columns=names)


def _columns(numbers: Array, blocks: list[Rows], rows: slice) -> Rows:
    """A column of -1 has no edges, but a row of NaN stays one."""
    return plain_rows(blocks[0][:, numbers.clip(0)] * (numbers >= 0))


def _is_table(reader: Reader) -> bool:
    return len(reader.shape) == 2 and reader.dtype.kind in "biuf"


class MuDataGroup(PlainGroup):
    """Its views are its modalities, joined by ID. "<modality>/<name>" is any view of that one."""

    def __init__(self, location: Location, absent_chunks: str, join: str) -> None:
        super().__init__(location, absent_chunks)
        with _open_root(location) as root:
            if root.attrs.get("axis") == 1:
                raise ValueError(f"{location} has axis=1: its modalities are different samples.")
            names = list(map(str, root["mod"].attrs.get("mod-order", sorted(root["mod"]))))
        self._modalities = {n: AnnDataGroup(location, absent_chunks, f"mod/{n}/") for n in names}
        index = require("pandas", "anndata").Index
        self._own_ids = {n: index(own.ids.read(slice(None))) for n, own in self._modalities.items()}
        self._order = index(_column(location, "obs"))
        self._ids = joined_ids(self._order, self._own_ids, join)

    def view_names(self) -> list[str]:
        return [name for name, own in self._modalities.items() if "X" in own.view_names()]

    def array(self, name: str) -> da.Array | None:
        modality, _, part = name.partition("/")
        if modality not in self._modalities:
            return None
        if (reader := self._modalities[modality].reader(part or "X")) is None:
            return None
        rows = as_dask(on_ids(reader, self._own_ids[modality], self._ids))
        rows = marked(rows, self._ids, columns=(columns := self.columns(name)))
        if is_graph(part) and columns is not None:
            return with_columns_as_rows(rows, columns, self._ids)
        return rows

    def labels(self, name: str) -> da.Array | None:
        """A column of the shared `obs`, or as "<modality>:<column>" of a modality's."""
        column, ids = _column(self.location, "obs", name), self._order
        modality, _, own = name.partition(":")
        if column is None and own and modality in self._modalities:
            column, ids = (
                _column(self.location, f"mod/{modality}/obs", own),
                self._own_ids[modality],
            )
        if column is None:
            return None
        if not ids.equals(self._ids):
            column = require("pandas", "anndata").Series(column, ids).reindex(self._ids).to_numpy()
        return marked(as_dask(column), self._ids)

    def columns(self, name: str) -> list[str] | None:
        modality, _, part = name.partition("/")
        return self._modalities[modality].columns(part or "X")

    def index(self) -> da.Array | None:
        return as_dask(self._ids.to_numpy())
