"""Streams .npy, CSV and Parquet files into a store of views."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from distmv._blocks.sources import Reader
from distmv._data.views import as_view
from distmv._importers.table_options import TableOptions, join_of
from distmv._storage.commit import fill_store
from distmv._storage.location import Location, PathLike
from distmv._storage.views import metadata_entries, view_entries
from distmv._storage.writing import append_members, write_members
from distmv._utils.arrays import Array

if TYPE_CHECKING:
    from distmv._importers.tables.study import Tables


class _NpyRows(Reader):
    chunk_rows = 1

    def __init__(self, path: Path) -> None:
        try:
            mapped = np.lib.format.open_memmap(path, "r")
        except ValueError as error:
            raise ValueError(
                f"{path} is not a whole .npy file of numbers or text: {error}"
            ) from None
        self.path, self.shape, self.dtype = path.resolve(), mapped.shape, mapped.dtype

    def read(self, rows: slice) -> Array:
        return np.array(np.lib.format.open_memmap(self.path, "r")[rows])  # unmapped at once


def import_files(
    path: PathLike,
    files: Mapping[str, PathLike],
    *,
    id_column: str | None = None,
    label_column: str | None = None,
    metadata: PathLike | None = None,
    metadata_columns: Sequence[str] = (),
    drop: Sequence[str] = (),
    transpose: bool | Sequence[str] = False,
    keep_common: bool = False,
    keep_all: bool = False,
    missing: str = "error",
    keep_na: bool = False,
    dtype: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    decimal: str = ".",
    thousands: str | None = None,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    r"""Stream local CSV, Parquet and .npy files into a store, with one view for each file.

    CSV and Parquet files need the ``tables`` extra.

    Parameters
    ----------
    path : str or path-like
        Where to write the store: a local path, or an fsspec URL.
    files : dict of str or path-like
        For each view's name, a .npy, Parquet or CSV file, a folder of Parquet files, or a glob of
        a table's parts. A CSV file may be compressed, and have tabs, semicolons, bars or spaces
        between its cells. A one-dimensional .npy file under the name "labels" gives the labels.
    id_column : str or None, default=None
        The column by which the tables' rows are paired, in the first table's order. It becomes
        the store's row IDs. None pairs the rows by position.
    label_column : str or None, default=None
        The column of class labels. It is never a feature, and tables that have it must agree.
    metadata : str, path-like or None, default=None
        A table of labels, groups and confounds, which is paired by `id_column` and may list more
        samples than the views. Its columns are stored by name for `open_metadata`, gaps included.
    metadata_columns : list of str, default=()
        Columns of the views' own tables that are to be stored as metadata, and not as features.
    drop : list of str, default=()
        Columns to leave out. In a transposed table it may name features too.
    transpose : bool or list of str, default=False
        Whether the tables, or those of the views named, have features in rows. The first column
        then names the features, and the header holds the IDs, by which the tables are paired.
    keep_common : bool, default=False
        Whether to keep only the IDs that every table has. Otherwise, tables whose IDs differ are
        refused.
    keep_all : bool, default=False
        Whether to keep every ID that any view has. A sample that a table lacks gets a row of NaN
        there, which a model with ``missing="allow"`` takes for an absent view.
    missing : {"error", "allow"}, default="error"
        "allow" stores NaN for a table's features that are empty, ``NA``, ``?`` or the like.
    keep_na : bool, default=False
        Whether an unquoted ``NA`` among labels, IDs or metadata is a name. Otherwise it is a gap.
    dtype : {"float32", "float64"} or None, default=None
        The data type of the views that come from tables. None keeps float32 columns, and makes
        others float64.
    header : bool or None, default=None
        Whether the first row of a CSV file has the columns' names. None works it out.
    skip_rows : int or None, default=None
        The number of rows above the table in a CSV file. None works it out.
    decimal : str, default="."
        The decimal mark in CSV files.
    thousands : str or None, default=None
        The mark between groups of three digits in CSV files. None refuses numbers that have one.
    overwrite : bool, default=False
        Whether to replace a store of views that distmv wrote there. Nothing else is ever deleted.
    storage_options : dict or None, default=None
        Settings for the file system of a URL, such as credentials. They go to fsspec, and are
        never stored.

    See Also
    --------
    write_views : Make a store from arrays or frames.
    open_views : Open the store.

    Examples
    --------
    The two tables list their samples in different orders, and are paired by ID.

    >>> from pathlib import Path
    >>> import distmv
    >>> _ = Path("rna.csv").write_text("id,CD4,CD8A\na,1,2\nb,3,4\n")
    >>> _ = Path("protein.csv").write_text("id,CD3\nb,20\na,10\n")
    >>> files = {"rna": "rna.csv", "protein": "protein.csv"}
    >>> distmv.import_files("study.zarr", files, id_column="id", overwrite=True)
    >>> [view.compute().tolist() for view in distmv.open_views("study.zarr")]
    [[[1.0, 2.0], [3.0, 4.0]], [[10.0], [20.0]]]
    """
    paths = {name: Path(file) for name, file in files.items()}
    array_paths = {name: file for name, file in paths.items() if file.suffix == ".npy"}
    table_paths = {name: file for name, file in paths.items() if name not in array_paths}
    transposed = list(table_paths if transpose is True else _as_list(transpose or ()))
    options = TableOptions(
        id_column=id_column,
        label_column=label_column,
        metadata_columns=_as_list(metadata_columns),
        drop=_as_list(drop),
        missing=missing,
        keep_na=keep_na,
        dtype=dtype,
        header=header,
        skip_rows=skip_rows,
        decimal=decimal,
        thousands=thousands,
    )
    join = join_of(keep_common, keep_all)
    _require_consistent(array_paths, table_paths, metadata, transpose, options)
    versions = {file: _version(file) for file in array_paths.values()}
    arrays = {name: _NpyRows(file) for name, file in array_paths.items()}
    sources = {}
    if "labels" in arrays and len(arrays["labels"].shape) == 1 and label_column is None:
        sources["labels"] = arrays.pop("labels")
    with ExitStack() as stack:
        tables = _open_tables(table_paths, metadata, transposed, options, stack)
        for parts in tables.parts if tables else ():
            versions |= {file: _version(file) for file in parts.files}
        from_tables = tables.view_names if tables else []
        views = view_entries({name: None for name in paths if name in (*arrays, *from_tables)})
        members = {entry["name"]: entry["member"] for entry in views}
        columns = metadata_entries(list(tables.metadata if tables else ()), views)
        column_members = {entry["name"]: entry["member"] for entry in columns}
        sources |= {members[n]: as_view(array, str(paths[n])).source for n, array in arrays.items()}

        def fill(folder: Location, write_id: str) -> dict[str, Any]:
            records = write_members(folder, sources, write_id)
            if tables is not None:
                n_files = len(paths) + (metadata is not None)
                streams = tables.streams(members, column_members, n_files, join)
                for stream in streams:
                    if (first := next(stream, None)) is not None:  # else it only had to agree
                        records |= append_members(folder, chain([first], stream), write_id)
                for entry in views:  # the manifest is made after this
                    if entry["name"] in from_tables:
                        entry["columns"] = tables.feature_names(entry["name"])
            for file, version in versions.items():
                if _version(file) != version:
                    raise OSError(f"{file} changed while it was being imported. Import it again.")
            lengths = {name: record["shape"][0] for name, record in records.items()}
            if len(set(lengths.values())) > 1:
                raise ValueError(f"The files have different numbers of rows: {lengths}.")
            if tables is not None:
                tables.require_agreement(with_arrays=bool(array_paths))
            for member in records.keys() & column_members.values():
                if records[member]["layout"] == "text":
                    records[member]["empty_is_gap"] = True
            return records

        content: dict[str, Any] = {"views": views, "metadata": columns}
        content |= {"id_column": id_column, "label_column": label_column}
        content["missing"] = "allow" if keep_all else missing
        names = [*members.values(), *column_members.values(), "labels", "index"]
        location = Location.of(path, storage_options)
        fill_store(location, "views", content, names, fill, overwrite=overwrite)


def _as_list(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _require_consistent(
    arrays: Mapping[str, Path],
    tables: Mapping[str, Path],
    metadata: PathLike | None,
    transpose: bool | Sequence[str],
    options: TableOptions,
) -> None:
    if not isinstance(options.label_column, str | None):
        raise TypeError(f"label_column must name one column, not {options.label_column!r}.")
    for file in arrays.values():
        if options.id_column is not None or metadata is not None:
            raise ValueError(f"{file} has no ID column to pair its rows by.")
        if transpose is True:
            raise ValueError(f"{file} cannot be transposed. Save its transpose with NumPy.")
    for name in () if isinstance(transpose, bool) else _as_list(transpose):
        if name not in tables:
            raise ValueError(f"No table is named {name!r}, to be transposed: see {list(tables)}.")
    if metadata is not None and options.id_column is None:
        raise ValueError(f"{metadata} is paired with the views by ID. Name its column with --id.")
    named = [options.label_column, *options.metadata_columns, *options.drop]
    for name in filter(None, named if not tables else ()):
        raise ValueError(f"No table has a column {name!r}: only arrays were given.")


def _version(file: Path) -> tuple[int, int]:
    """What changes if a file is written to."""
    if not file.exists():
        raise FileNotFoundError(f"There is no file {file}.")
    return (status := file.stat()).st_size, status.st_mtime_ns


def _open_tables(
    paths: dict[str, Path],
    metadata: PathLike | None,
    transposed: list[str],
    options: TableOptions,
    stack: ExitStack,
) -> "Tables | None":
    if not paths:
        return None
    from distmv._importers.tables.study import Tables  # arrays need no extra
    from distmv._importers.tables.workspace import Workspace

    workspace = stack.enter_context(Workspace())
    return Tables(paths, Path(metadata) if metadata else None, transposed, options, workspace)
