"""Opens what a store knows of its rows besides the views: labels, groups and confounds."""

from collections.abc import Sequence
from typing import Any

import dask.array as da

from distmv._blocks.runner import in_memory
from distmv._data.row_ids import id_source
from distmv._data.views import as_table
from distmv._importers.opening import open_labels
from distmv._storage.location import Location, PathLike
from distmv._utils.extras import require


def import_record(path: PathLike, storage_options: dict[str, Any] | None) -> dict[str, Any]:
    """What `import_files` noted in a store: `metadata`, `id_column`, `label_column`, `missing`."""
    manifest = Location.of(path, storage_options).whole_manifest("views")
    return {"metadata": [], **(manifest["content"] if manifest else {})}


def metadata_members(
    paths: Sequence[PathLike], storage_options: dict[str, Any] | None
) -> dict[str, str]:
    """The array that holds each named column of these stores."""
    members: dict[str, str] = {}
    for record in [import_record(path, storage_options) for path in paths]:
        for entry in record["metadata"]:
            members.setdefault(entry["name"], entry["member"])
        if record.get("label_column") is not None:
            members.setdefault(record["label_column"], "labels")
        if record.get("id_column") is not None:
            members.setdefault(record["id_column"], "index")
    return members


def open_column(
    paths: Sequence[PathLike], name: str, join: str, storage_options: dict[str, Any] | None
) -> da.Array:
    members = metadata_members(paths, storage_options)
    try:
        member = members.get(name, name)
        column = open_labels(paths, member, join=join, storage_options=storage_options)
    except ValueError as error:
        if "has no labels named" not in str(error):
            raise
    else:
        if column.ndim == 1:
            return column
    raise ValueError(
        f"The data has no column of labels or metadata named {name!r}. "
        + (f"It has {list(members)[:20]}." if members else "Import it with --label or --metadata.")
    )


def open_metadata(
    path: PathLike | Sequence[PathLike],
    columns: str | Sequence[str] | None = None,
    *,
    join: str = "exact",
    storage_options: dict[str, Any] | None = None,
) -> Any:
    r"""Read columns of a store's metadata into a frame, to pass as confounds or groups.

    Parameters
    ----------
    path : str, path-like or list of those
        A store, or several, which are joined as by `open_views`.
    columns : str, list of str or None, default=None
        The columns to read. In AnnData they are those of ``obs``. None reads all that
        `import_files` stored as metadata.
    join : {"exact", "inner", "outer"}, default="exact"
        As for `open_views`.
    storage_options : dict or None, default=None
        Settings for the file system of a URL, such as credentials. They go to fsspec, and are
        never stored.

    Returns
    -------
    pandas.DataFrame of shape (n_rows, n_columns)
        Its index is the store's row IDs. A gap is NaN, NaT or None, by the column's type.

    See Also
    --------
    import_files : Store a table of metadata beside the views.
    open_labels : Open one array lazily.

    Examples
    --------
    >>> from pathlib import Path
    >>> import distmv
    >>> _ = Path("rna.csv").write_text("id,CD4\na,1\nb,3\n")
    >>> _ = Path("clinic.csv").write_text("id,age,site\nb,61,Oslo\na,47,Lund\n")
    >>> distmv.import_files("s.zarr", {"rna": "rna.csv"}, id_column="id", metadata="clinic.csv")
    >>> distmv.open_metadata("s.zarr")
       age  site
    a   47  Lund
    b   61  Oslo
    """
    paths = list(path) if isinstance(path, Sequence) and not isinstance(path, str) else [path]
    if columns is None:
        records = [import_record(each, storage_options) for each in paths]
        columns = [entry["name"] for record in records for entry in record["metadata"]]
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names:
        raise ValueError("There is no metadata to read. Name its columns, or import some.")
    tables = {n: as_table(open_column(paths, n, join, storage_options), n) for n in names}
    ids = tables[names[0]].index
    return require("pandas", "tables").DataFrame(
        {name: in_memory(table.source) for name, table in tables.items()},
        index=None if ids is None else in_memory(id_source(ids)),
    )
