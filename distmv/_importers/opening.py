"""Opens the views and labels of a store, whoever wrote it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da

from distmv._blocks.sources import marked
from distmv._importers.stores import PlainGroup, open_foreign
from distmv._storage.location import Location, Manifest, PathLike
from distmv._storage.reading import StoredRows


@dataclass(frozen=True)
class Description:
    """What a store holds, as `distmv.describe` reports it.

    Parameters
    ----------
    names : list of str
        The names of the views, in the order in which `distmv.open_views` returns them.
    shapes : dict of tuple of int
        The number of rows and columns of each view, by its name.
    dtypes : dict of str
        The data type of each view, by its name.
    columns : dict of list of str or None
        The names of each view's columns, or None for a view that has none.
    index : dask.array.Array of shape (n_rows,) or None
        The IDs of the rows, if the store has any.
    labels : dask.array.Array of shape (n_rows,) or None
        The array named "labels", if the store has one.

    See Also
    --------
    distmv.describe : Describe a store.

    Examples
    --------
    >>> import numpy as np
    >>> import distmv
    >>> distmv.write_views("ids.zarr", [np.ones((2, 3))], index=["a", "b"], overwrite=True)
    >>> description = distmv.describe("ids.zarr")
    >>> description.dtypes
    {'view_0': 'float64'}
    >>> description.index.compute().tolist()
    ['a', 'b']
    """

    names: list[str]
    shapes: dict[str, tuple[int, ...]]
    dtypes: dict[str, str]
    columns: dict[str, list[str] | None]
    index: da.Array | None
    labels: da.Array | None


class _DistmvGroup(PlainGroup):
    def __init__(self, location: Location, manifest: Manifest, absent_chunks: str) -> None:
        super().__init__(location, absent_chunks)
        self.manifest = manifest
        self.entries = {entry["name"]: entry for entry in manifest["content"]["views"]}
        has_ids = "index" in manifest["members"]
        self._ids = StoredRows(location, manifest, "index") if has_ids else None
        if self._ids is not None:
            self._ids.identity = self._ids.record["write"]

    def view_names(self) -> list[str]:
        return list(self.entries)

    def array(self, name: str) -> da.Array | None:
        if name not in self.entries:
            return self.labels(name)
        reader = StoredRows(self.location, self.manifest, self.entries[name]["member"])
        reader.columns, reader.index = self.columns(name), self._ids
        return reader.to_dask()

    def labels(self, name: str) -> da.Array | None:
        if name in self.manifest["members"]:
            labels: da.Array | None = StoredRows(self.location, self.manifest, name).to_dask()
        else:  # the user may have added it
            labels = super().array(name) if name in self.location.children() else None
        if labels is None or self._ids is None or labels.shape[:1] != self._ids.shape:
            return labels
        return marked(labels, self._ids)

    def columns(self, name: str) -> list[str] | None:
        names: list[str] | None = self.entries[name]["columns"]
        return names

    def index(self) -> da.Array | None:
        return self.labels("index") if self._ids is None else self._ids.to_dask()


def _open(
    path: PathLike, storage_options: dict[str, Any] | None, absent_chunks: str = "error"
) -> tuple[PlainGroup, Location]:
    if absent_chunks not in ("error", "fill"):
        raise ValueError(f'absent_chunks must be "error" or "fill", not {absent_chunks!r}.')
    location = Location.of(path, storage_options)
    if (manifest := location.whole_manifest("views")) is None:
        return open_foreign(location, absent_chunks), location
    return _DistmvGroup(location, manifest, absent_chunks), location


def _view(group: PlainGroup, location: Location, name: str) -> da.Array:
    if (array := group.array(name)) is None:
        raise ValueError(f"{location} has no view {name!r}. It has {group.view_names()}.")
    return array


def open_views(
    path: PathLike,
    names: str | Sequence[str] | None = None,
    *,
    absent_chunks: str = "error",
    storage_options: dict[str, Any] | None = None,
) -> list[da.Array]:
    """Open the views of a store as lazy arrays.

    Parameters
    ----------
    path : str or path-like
        A local path or an fsspec URL. It may be a store that distmv wrote, a plain Zarr group, an
        xarray or AnnData store, or an .h5ad file.
    names : str, list of str or None, default=None
        The views to open, in the order wanted. None opens all of them, in their stored order.
        AnnData's are named "X", "layers/<name>" and "obsm/<name>".
    absent_chunks : {"error", "fill"}, default="error"
        What to do where another program's Zarr store has no chunks for whole rows of a dense
        floating-point view. "error" raises when those rows are read, since the store may be half
        written. "fill" reads them as the fill value, as labels, integers and sparse views always
        are. In a store that distmv wrote, an absent chunk is always an error.
    storage_options : dict or None, default=None
        Settings for the file system of a URL, such as credentials. They go to fsspec, and are
        never stored.

    Returns
    -------
    list of dask.array.Array of shape (n_rows, n_columns)
        One array for each view, in a list even if there is only one. A sparse view has sparse
        blocks.

    See Also
    --------
    describe : List the views of a store.
    open_labels : Open its labels.
    write_views : Write a store.

    Examples
    --------
    >>> import numpy as np
    >>> import distmv
    >>> views = {"genes": np.ones((3, 2)), "proteins": np.ones((3, 4))}
    >>> distmv.write_views("cells.zarr", views, overwrite=True)
    >>> [view.shape for view in distmv.open_views("cells.zarr")]
    [(3, 2), (3, 4)]
    >>> (proteins,) = distmv.open_views("cells.zarr", "proteins")
    >>> float(proteins.sum().compute())
    12.0
    """
    group, location = _open(path, storage_options, absent_chunks)
    if names is None and not (names := group.view_names()):
        raise ValueError(f"{location} holds no two-dimensional array.")
    return [_view(group, location, name) for name in ([names] if isinstance(names, str) else names)]


def open_labels(
    path: PathLike, name: str = "labels", *, storage_options: dict[str, Any] | None = None
) -> da.Array:
    """Open the labels of a store as a lazy array.

    Parameters
    ----------
    path : str or path-like
        A local path or an fsspec URL. It may be a store that distmv wrote, a plain Zarr group, an
        xarray or AnnData store, or an .h5ad file.
    name : str, default="labels"
        The array to open. In an xarray store it is a variable, and in AnnData a column of ``obs``.
    storage_options : dict or None, default=None
        Settings for the file system of a URL, such as credentials. They go to fsspec, and are
        never stored.

    Returns
    -------
    dask.array.Array of shape (n_rows,)
        The label of each row.

    See Also
    --------
    open_views : Open the views of the same store.

    Examples
    --------
    >>> import numpy as np
    >>> import distmv
    >>> distmv.write_views("cells.zarr", [np.ones((3, 2))], labels=["B", "T", "T"], overwrite=True)
    >>> distmv.open_labels("cells.zarr").compute().tolist()
    ['B', 'T', 'T']
    """
    group, location = _open(path, storage_options)
    if (labels := group.labels(name)) is None:
        raise ValueError(f"{location} has no labels named {name!r}.")
    return labels


def describe(path: PathLike, *, storage_options: dict[str, Any] | None = None) -> Description:
    """Report the views, column names and row IDs of a store, without reading its rows.

    Parameters
    ----------
    path : str or path-like
        A local path or an fsspec URL. It may be a store that distmv wrote, a plain Zarr group, an
        xarray or AnnData store, or an .h5ad file.
    storage_options : dict or None, default=None
        Settings for the file system of a URL, such as credentials. They go to fsspec, and are
        never stored.

    Returns
    -------
    Description
        The views' ``names``, their ``shapes``, ``dtypes`` and ``columns`` by name, and the lazy
        ``index`` and ``labels``, which are None where the store has none.

    See Also
    --------
    open_views : Open the views.

    Examples
    --------
    >>> import numpy as np
    >>> import distmv
    >>> views, columns = {"genes": np.ones((3, 2))}, {"genes": ["CD4", "CD8A"]}
    >>> distmv.write_views("cells.zarr", views, columns=columns, overwrite=True)
    >>> description = distmv.describe("cells.zarr")
    >>> description.shapes, description.columns
    ({'genes': (3, 2)}, {'genes': ['CD4', 'CD8A']})
    """
    group, location = _open(path, storage_options)
    views = {name: _view(group, location, name) for name in group.view_names()}
    return Description(
        names=list(views),
        shapes={name: view.shape for name, view in views.items()},
        dtypes={name: str(view.dtype) for name, view in views.items()},
        columns={name: group.columns(name) for name in views},
        index=group.index(),
        labels=group.labels("labels"),
    )
