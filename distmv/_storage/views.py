"""Writes stores of views: several arrays whose rows are the same samples."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from distmv._blocks.runner import map_rows
from distmv._blocks.sources import Source, plain_source
from distmv._data.pairing import require_paired
from distmv._data.row_ids import id_source
from distmv._data.views import View, as_table, as_view, best_identified, is_row_count
from distmv._storage.commit import write_store
from distmv._storage.location import Location, PathLike
from distmv._utils.arrays import Array

_RESERVED = ("labels", "index", "zarr.json")


def write_views(
    path: PathLike,
    views: Sequence[Any] | Mapping[str, Any],
    *,
    labels: Any = None,
    columns: Sequence[Sequence[str] | None] | Mapping[str, Sequence[str]] | None = None,
    index: Any = None,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Write views of the same rows to one Zarr group, block by block.

    If the write fails or is killed, what was there stays whole. Sparse views stay sparse.

    Parameters
    ----------
    path : str or path-like
        A local path, or an fsspec URL such as ``"s3://bucket/study"``.
    views : list or dict of array-like of shape (n_rows, n_columns)
        NumPy, Dask, Zarr or xarray arrays, frames or sparse matrices, of any widths. A dict's
        keys are the views' names, and a list's views are named "view_0", "view_1" and so on.
        A view that is None is left out.
    labels : array-like of shape (n_rows,) or None, default=None
        A class label for each row, as numbers or text.
    columns : list or dict of list of str, or None, default=None
        The names of each view's columns, by position or by the view's name. Frames that are
        given none keep theirs.
    index : array-like of shape (n_rows,) or None, default=None
        An ID for each row, as numbers or text. None takes the IDs of the views or the labels,
        if they have any that do more than count the rows.
    overwrite : bool, default=False
        Whether to replace a store of views that distmv wrote there. Nothing else is ever deleted.
    storage_options : dict or None, default=None
        Settings for the file system of a URL, such as credentials. They go to fsspec, and are
        never stored.

    See Also
    --------
    open_views : Open the views again.
    import_files : Make a store from CSV, Parquet or .npy files.

    Examples
    --------
    >>> import numpy as np
    >>> import distmv
    >>> views = {"genes": np.ones((3, 2)), "proteins": np.ones((3, 4))}
    >>> distmv.write_views("cells.zarr", views, labels=["B", "T", "T"], overwrite=True)
    >>> distmv.describe("cells.zarr").shapes
    {'genes': (3, 2), 'proteins': (3, 4)}
    """
    named = _named_views(views, columns)
    entries = view_entries({name: view.columns for name, view in named.items()})
    members = {entry["member"]: named[entry["name"]].source for entry in entries}
    vectors = {"labels": labels, "index": index}
    tables = {name: as_table(data, name) for name, data in vectors.items() if data is not None}
    if "index" in tables:  # its values are the IDs, whatever index a series of them has
        tables["index"] = replace(tables["index"], index=None)
    require_paired(paired := [*named.values(), *tables.values()])
    members |= {name: _vector(table.source, name) for name, table in tables.items()}
    ids = best_identified(paired).index
    if index is None and ids is not None and not is_row_count(ids):
        members["index"] = _vector(plain_source(id_source(ids)), "index")
    location = Location.of(path, storage_options)
    write_store(location, "views", {"views": entries}, members, overwrite=overwrite)


def _named_views(views: Any, columns: Any) -> dict[str, View]:
    if not isinstance(views, Mapping):
        if isinstance(views, str) or not isinstance(views, Sequence):
            raise TypeError(f"views must be a list or a dict, not {type(views).__name__}.")
        views = {f"view_{position}": data for position, data in enumerate(views)}
    if columns is not None and not isinstance(columns, Mapping):
        if len(columns) != len(views):
            raise ValueError(f"columns has {len(columns)} lists for {len(views)} views.")
        columns = dict(zip(views, columns, strict=True))
    if unknown := [name for name in columns or {} if name not in views]:
        raise ValueError(f"columns names a view {unknown[0]!r}, which is not among the views.")
    named = {}
    for name, data in views.items():
        if not isinstance(name, str):
            raise TypeError(f"A view's name must be text, not {name!r}.")
        if data is None:
            continue
        view = as_view(data, f"view {name!r}")
        if (names := (columns or {}).get(name)) is not None:
            if isinstance(names, str) or len(names) != view.width:
                raise ValueError(f"{view.name} has {view.width} columns, and needs as many names.")
            view = replace(view, columns=[str(column) for column in names])
        named[name] = view
    return named


def view_entries(columns: Mapping[str, list[str] | None]) -> list[dict[str, Any]]:
    """The manifest's entry for each view, from its name and its columns' names."""
    if not columns:
        raise ValueError("No view was given.")
    entries: list[dict[str, Any]] = []
    for position, (name, names) in enumerate(columns.items()):
        member = _member_name(name, position, [*[e["member"] for e in entries], *_RESERVED])
        entries.append({"name": name, "member": member, "columns": names})
    return entries


def metadata_entries(names: Sequence[str], views: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The manifest's entry for each column of metadata, beside the entries of these views."""
    taken, entries = [*[entry["member"] for entry in views], *_RESERVED], []
    for position, name in enumerate(names, len(views)):
        taken.append(_member_name(name, position, taken))
        entries.append({"name": name, "member": taken[-1]})
    return entries


def _member_name(name: str, position: int, taken: list[str]) -> str:
    """The view's own name, where every file system takes it as one distinct folder."""
    lowered = [other.lower() for other in taken]
    member = name if re.fullmatch(r"[A-Za-z0-9]([\w. -]{0,98}\w)?", name, re.ASCII) else ""
    while not member or member.lower() in lowered:
        member = f"{member or 'view'}_{position}"
    return member


def _vector(source: Source, name: str) -> Source:
    if len(source.shape) != 1:
        raise ValueError(f"{name} must have one dimension, not shape {source.shape}.")
    if source.dtype.kind != "O":
        return source
    if name == "index":  # dates, tuples and other objects are IDs by their text
        return map_rows(_as_text, [source], None, row_shape=(), dtype=object)
    if isinstance(source, np.ndarray) and not any(isinstance(value, str) for value in source):
        numbers = np.array(source.tolist())
        if numbers.dtype.kind == "O":
            row = next(i for i, value in enumerate(source) if not isinstance(value, Real))
            raise ValueError(f"{name} has {source[row]!r} at row {row}, which is no label.")
        return numbers
    return source


def _as_text(_: None, blocks: list[Array], rows: slice) -> Array:
    return np.array([str(value) for value in blocks[0]], dtype=object)
