"""Opens the views and labels of a store, whoever wrote it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da

from distmv._importers.stores import PlainGroup, open_foreign
from distmv._storage.location import Location, Manifest, PathLike
from distmv._storage.reading import StoredRows


@dataclass(frozen=True)
class Description:
    """What a store holds. `index` and `labels` are lazy, or None where there are none."""

    names: list[str]
    shapes: dict[str, tuple[int, ...]]
    dtypes: dict[str, str]
    columns: dict[str, list[str] | None]
    index: da.Array | None
    labels: da.Array | None


class _OurGroup(PlainGroup):
    def __init__(self, location: Location, manifest: Manifest) -> None:
        self.location, self.manifest = location, manifest
        self.entries = {entry["name"]: entry for entry in manifest["content"]["views"]}
        has_ids = "index" in manifest["members"]
        self._ids = StoredRows(location, manifest, "index") if has_ids else None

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
            return StoredRows(self.location, self.manifest, name).to_dask()
        added_by_user = name in self.location.children()
        return super().array(name) if added_by_user else None

    def columns(self, name: str) -> list[str] | None:
        names: list[str] | None = self.entries[name]["columns"]
        return names

    def index(self) -> da.Array | None:
        return self.labels("index")


def _open(path: PathLike, storage_options: dict[str, Any] | None) -> tuple[PlainGroup, Location]:
    location = Location.of(path, storage_options)
    manifest = location.whole_manifest("views")
    return open_foreign(location) if manifest is None else _OurGroup(location, manifest), location


def _view(group: PlainGroup, location: Location, name: str) -> da.Array:
    if (array := group.array(name)) is None:
        raise ValueError(f"{location} has no view {name!r}. It has {group.view_names()}.")
    return array


def open_views(
    path: PathLike,
    names: str | Sequence[str] | None = None,
    *,
    storage_options: dict[str, Any] | None = None,
) -> list[da.Array]:
    """Open the views of a Zarr group, whoever wrote it, or of an .h5ad file.

    Parameters
    ----------
    path : a local path or an fsspec URL
    names : str, list of str, or None for all the views in their stored order
    storage_options : dict
        Passed to fsspec.

    Returns
    -------
    list of Dask arrays of shape (n_rows, n_columns)
    """
    group, location = _open(path, storage_options)
    if names is None and not (names := group.view_names()):
        raise ValueError(f"{location} holds no two-dimensional array.")
    return [_view(group, location, name) for name in ([names] if isinstance(names, str) else names)]


def open_labels(
    path: PathLike, name: str = "labels", *, storage_options: dict[str, Any] | None = None
) -> da.Array:
    """The labels of a Zarr group, as a lazy array of shape (n_rows,)."""
    group, location = _open(path, storage_options)
    if (labels := group.labels(name)) is None:
        raise ValueError(f"{location} has no labels named {name!r}.")
    return labels


def describe(path: PathLike, *, storage_options: dict[str, Any] | None = None) -> Description:
    """The names, shapes, column names and row IDs of a store, without reading its rows."""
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
