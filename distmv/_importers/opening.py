"""Opens the views and labels of a store, whoever wrote it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da

from distmv._blocks.sources import marked, plain_source
from distmv._data.views import as_table
from distmv._importers.annotated import is_graph, with_columns_as_rows
from distmv._importers.foreign import open_foreign
from distmv._importers.joining import JOINS, join_tables
from distmv._importers.stored_ids import StoredIDs
from distmv._importers.stores import PlainGroup
from distmv._storage.location import Location, Manifest, PathLike
from distmv._storage.reading import StoredRows
from distmv._utils.parameters import choice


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
        self._ids = StoredIDs(location, manifest) if has_ids else None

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
    path: PathLike,
    storage_options: dict[str, Any] | None,
    absent_chunks: str = "error",
    join: str = "outer",
) -> tuple[PlainGroup, Location]:
    if absent_chunks not in ("error", "fill"):
        raise ValueError(f'absent_chunks must be "error" or "fill", not {absent_chunks!r}.')
    location = Location.of(path, storage_options)
    if (manifest := location.whole_manifest("views")) is None:
        return open_foreign(location, absent_chunks, join), location
    return _DistmvGroup(location, manifest, absent_chunks), location


def _view(group: PlainGroup, location: Location, name: str) -> da.Array:
    if (array := group.array(name)) is None:
        raise ValueError(f"{location} has no view {name!r}. It has {group.view_names()}.")
    return array


def _paths(path: PathLike | Sequence[PathLike], join: str) -> list[PathLike]:
    choice("join", join, JOINS)
    paths = list(path) if isinstance(path, Sequence) and not isinstance(path, str) else [path]
    if not paths:
        raise ValueError("No store was given.")
    return paths


def _joined(
    stores: list[tuple[PlainGroup, Location]], arrays: list[tuple[int, da.Array]], how: str
) -> list[da.Array]:
    """Arrays, each with the number of its store, on the rows that the stores' IDs give."""
    if len(stores) == 1:
        return [array for _, array in arrays]
    ids = []
    for group, location in stores:
        if (index := group.index()) is None:
            raise ValueError(f"{location} has no row IDs to join by. Write it with index=.")
        ids.append(plain_source(index))
    return join_tables(ids, [str(location) for _, location in stores], arrays, how)


def open_views(
    path: PathLike | Sequence[PathLike],
    names: str | Sequence[str] | None = None,
    *,
    join: str = "exact",
    absent_chunks: str = "error",
    storage_options: dict[str, Any] | None = None,
) -> list[da.Array]:
    """Open the views of a store as lazy arrays, or those of several stores, joined by row ID.

    Parameters
    ----------
    path : str, path-like or list of those
        A local path or an fsspec URL. It may be a store that distmv wrote, a plain Zarr group, an
        xarray, AnnData or MuData store, or an .h5ad or .h5mu file. Several stores are joined at
        once, out of core, and their rows come in the order of the first.
    names : str, list of str or None, default=None
        The views to open, in the order wanted. None opens all of them, in their stored order.
        AnnData's are named "X", "layers/<name>" and "obsm/<name>". "raw/X" can be asked for, as
        can a graph, "obsp/<name>", whose columns are joined as its rows are.
        MuData's are its modalities, such as "rna", and "rna/layers/<name>" and the like can be
        asked for. A name that several stores have gives a view from each.
    join : {"exact", "inner", "outer"}, default="exact"
        What to do if the sets of IDs differ between stores, or between a MuData's modalities.
        "exact" refuses them, and "inner" keeps the IDs that all have. "outer" keeps every ID, and a
        view has a row of NaN where it is absent.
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

    Two stores have the same cells in different orders.

    >>> distmv.write_views("rna.zarr", [[[1], [2]]], index=["a", "b"], overwrite=True)
    >>> distmv.write_views("protein.zarr", [[[20], [10]]], index=["b", "a"], overwrite=True)
    >>> [view.compute().tolist() for view in distmv.open_views(["rna.zarr", "protein.zarr"])]
    [[[1], [2]], [[10], [20]]]
    """
    stores = [_open(each, storage_options, absent_chunks, join) for each in _paths(path, join)]
    held = [group.view_names() for group, _ in stores]
    wanted: list[tuple[int, str]] = []
    if names is None:
        for number, (_, location) in enumerate(stores):
            if not held[number]:
                raise ValueError(
                    f"{location} holds no two-dimensional array. If it has fields on a grid, open "
                    "it with xarray, and pass those to the model."
                )
            wanted += [(number, name) for name in held[number]]
    for name in [] if names is None else [names] if isinstance(names, str) else names:
        holders = [number for number, own in enumerate(held) if name in own or len(stores) == 1]
        # Some views are given only to those who ask for them.
        holders = holders or [n for n, (own, _) in enumerate(stores) if own.array(name) is not None]
        if not holders:
            raise ValueError(f"No store has a view {name!r}. They have {held}.")
        wanted += [(number, name) for number in holders]
    views = _joined(stores, [(n, _view(*stores[n], name)) for n, name in wanted], join)
    for position, (_, name) in enumerate(wanted):
        if len(stores) > 1 and is_graph(name) and (own := as_table(views[position], name)).columns:
            views[position] = with_columns_as_rows(views[position], own.columns, own.index)
    return views


def open_labels(
    path: PathLike | Sequence[PathLike],
    name: str = "labels",
    *,
    join: str = "exact",
    storage_options: dict[str, Any] | None = None,
) -> da.Array:
    """Open the labels of a store as a lazy array.

    Parameters
    ----------
    path : str, path-like or list of those
        A local path or an fsspec URL. It may be a store that distmv wrote, a plain Zarr group, an
        xarray, AnnData or MuData store, or an .h5ad or .h5mu file. Several stores are joined as by
        `open_views`, and the labels are those of the first that has them.
    name : str, default="labels"
        The array to open. In an xarray store it is a variable, and in AnnData a column of ``obs``.
    join : {"exact", "inner", "outer"}, default="exact"
        As for `open_views`. An absent label is NaN among numbers, and None among text.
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
    stores = [_open(each, storage_options, join=join) for each in _paths(path, join)]
    for number, (group, _) in enumerate(stores):
        if (labels := group.labels(name)) is not None:
            return _joined(stores, [(number, labels)], join)[0]
    places = " or ".join(str(location) for _, location in stores)
    raise ValueError(f"{places} has no labels named {name!r}.")


def describe(path: PathLike, *, storage_options: dict[str, Any] | None = None) -> Description:
    """Report the views, column names and row IDs of a store, without reading its rows.

    Parameters
    ----------
    path : str or path-like
        A local path or an fsspec URL. It may be a store that distmv wrote, a plain Zarr group, an
        xarray, AnnData or MuData store, or an .h5ad or .h5mu file.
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
