"""Streams .npy, CSV and Parquet files into a store of views."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from dask.system import CPU_COUNT

from distmv._blocks.sources import Reader
from distmv._data.views import as_view
from distmv._importers.table_files import TableOptions
from distmv._importers.tables import Table, errors_naming, first_value
from distmv._storage.commit import fill_store
from distmv._storage.location import Location, PathLike
from distmv._storage.views import view_entries
from distmv._storage.writing import append_members, write_members
from distmv._utils.arrays import Array
from distmv._utils.extras import require

_DATABASE_SETTINGS = {"autoinstall_known_extensions": False, "threads": 1}
# Beyond this, DuckDB spills the pairing of rows to disk. Each thread and column has its buffers.
_DATABASE_BYTES, _THREAD_BYTES, _COLUMN_BYTES = 256 * 2**20, 128 * 2**20, 128 * 2**10
_MOST_THREADS, _WIDEST_ON_THREADS = 4, 1000

_Stream = Iterator[dict[str, Array]]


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
    drop: Sequence[str] = (),
    keep_common: bool = False,
    dtype: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    decimal: str = ".",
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
        For each view's name, a .npy, Parquet or CSV file, or a folder of Parquet files. A
        one-dimensional .npy file under the name "labels" gives the labels.
    id_column : str or None, default=None
        The column by which the tables' rows are paired, in the first table's order. It becomes
        the store's row IDs. None pairs the rows by position.
    label_column : str or None, default=None
        The column of class labels. It is never a feature, and tables that have it must agree.
    drop : list of str, default=()
        Columns to leave out.
    keep_common : bool, default=False
        Whether to keep only the IDs that every table has. Otherwise, tables whose IDs differ are
        refused.
    dtype : {"float32", "float64"} or None, default=None
        The data type of the views that come from tables. None keeps float32 columns, and makes
        others float64.
    header : bool or None, default=None
        Whether the first row of a CSV file has the columns' names. None works it out.
    skip_rows : int or None, default=None
        The number of rows above the table in a CSV file. None works it out.
    decimal : str, default="."
        The decimal mark in CSV files.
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
    for file in paths.values():
        if not file.exists():
            raise FileNotFoundError(f"There is no file {file}.")
    versions = {name: _version(file) for name, file in paths.items()}
    arrays = {name: _NpyRows(file) for name, file in paths.items() if file.suffix == ".npy"}
    if arrays and id_column is not None:
        raise ValueError(f"{paths[next(iter(arrays))]} has no ID column to pair its rows by.")
    drop = [drop] if isinstance(drop, str) else list(drop)
    options = TableOptions(id_column, label_column, drop, dtype, header, skip_rows, decimal)
    with ExitStack() as stack:
        tables = _open_tables({n: f for n, f in paths.items() if n not in arrays}, options, stack)
        sources = {}
        if "labels" in arrays and len(arrays["labels"].shape) == 1 and label_column is None:
            sources["labels"] = arrays.pop("labels")
        for table in tables.values():
            if not table.file.keeps_order and id_column is None and len(paths) > 1:
                raise ValueError(
                    f"{table.path} is partitioned by a column, so its rows have lost their order. "
                    "Pass --id to pair them with the other files' rows."
                )
        columns = {name: tables[name].feature_titles if name in tables else None for name in paths}
        entries = view_entries({n: c for n, c in columns.items() if c or n in arrays})
        members = {entry["name"]: entry["member"] for entry in entries}
        sources |= {members[n]: as_view(array, str(paths[n])).source for n, array in arrays.items()}
        label_digests: list[str] = []
        streams = _streams(tables, members, options, keep_common, label_digests)

        def fill(folder: Location, write_id: str) -> dict[str, Any]:
            records = write_members(folder, sources, write_id)
            for stream in streams:
                records |= append_members(folder, stream, write_id)
            for name, file in paths.items():
                if _version(file) != versions[name]:
                    raise OSError(f"{file} changed while it was being imported. Import it again.")
            lengths = {name: record["shape"][0] for name, record in records.items()}
            if len(set(lengths.values())) > 1:
                raise ValueError(f"The files have different numbers of rows: {lengths}.")
            if len({frozenset(tables[n].empty_rows if n in tables else ()) for n in paths}) > 1:
                raise ValueError(
                    "The files have empty rows in different places, so their rows do not pair by "
                    "position. Pass --id, or remove those samples from every file."
                )
            if len(set(label_digests)) > 1:
                raise ValueError(
                    f"The tables disagree in {label_column!r}, so their rows do not pair."
                )
            return records

        names = [*members.values(), "labels", "index"]
        location = Location.of(path, storage_options)
        fill_store(location, "views", {"views": entries}, names, fill, overwrite=overwrite)


def _version(path: Path) -> list[tuple[int, int]]:
    """What changes if a file, or any file in a folder, is written to."""
    found = [file.stat() for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    return [(status.st_size, status.st_mtime_ns) for status in found]


def _open_tables(
    paths: dict[str, Path], options: TableOptions, stack: ExitStack
) -> dict[str, Table]:
    tables = {}
    if paths:
        spill = {"temp_directory": stack.enter_context(tempfile.TemporaryDirectory())}
        database = require("duckdb", "tables").connect(config=_DATABASE_SETTINGS | spill)
        stack.enter_context(database).execute("SET enable_progress_bar = false")
        database.execute("SET disable_parquet_prefetching = true")  # it holds whole row groups
        for number, (name, path) in enumerate(paths.items()):
            tables[name] = table = Table(database, path, options, f"table_{number}")
            if options.id_column not in (None, *table.types):
                raise ValueError(
                    f"{path} has no column {options.id_column!r}. It has {list(table.types)[:9]}. "
                    "If rows lie above the header, pass --skip-rows."
                )
        _set_resources(database, max(len(table.types) for table in tables.values()))
    known = [column for table in tables.values() for column in table.types]
    for column in (options.label_column, *options.drop):
        if column not in (None, *known):
            raise ValueError(f"No table has a column {column!r}. They have {known[:9]}.")
    for table in tables.values():
        with errors_naming(table.path):
            table.require_numbers()
    return tables


def _set_resources(database: Any, width: int) -> None:
    threads = min(CPU_COUNT, _MOST_THREADS) if width <= _WIDEST_ON_THREADS else 1
    limit = _DATABASE_BYTES + threads * (_THREAD_BYTES + width * _COLUMN_BYTES)
    database.execute(f"SET threads = {threads}; SET memory_limit = '{limit}B'")


def _streams(
    tables: dict[str, Table],
    members: dict[str, str],
    options: TableOptions,
    keep_common: bool,
    label_digests: list[str],
) -> list[_Stream]:
    wanted = {"index": options.id_column, "labels": options.label_column}
    clauses = [f"{table.name} t" for table in tables.values()]
    if options.id_column is not None and len(tables) > 1:
        clauses = _pairing_clauses(list(tables.values()), options.id_column, keep_common)

    def stream(table: Table, member: str | None, kept: list[str], clause: str) -> _Stream:
        """Every table's labels are read, to be compared, but only the first one's are written."""
        vectors = {name: column for name, column in wanted.items() if column in table.types}
        digest = hashlib.sha256()
        for values, others in table.batches(list(map(str, vectors.values())), clause):
            batch = dict(zip(vectors, others, strict=True))
            if "labels" in batch and len(tables) > 1:
                digest.update("".join(f"{label}\n" for label in batch["labels"].tolist()).encode())
            yield {name: batch[name] for name in kept} | ({member: values} if member else {})
        label_digests.extend([digest.hexdigest()] * ("labels" in vectors))

    streams, written = [], set()
    for (name, table), clause in zip(tables.items(), clauses, strict=True):
        kept = [m for m, column in wanted.items() if column in table.types and m not in written]
        written.update(kept)
        if kept or table.features:
            streams.append(stream(table, members.get(name), kept, clause))
    return streams


def _pairing_clauses(tables: list[Table], id_column: str, keep_common: bool) -> list[str]:
    """For each table, an SQL clause that gives its rows in the order of the first one's IDs."""
    database, keys = tables[0].database, {t: f"{t.cell(id_column)}::VARCHAR" for t in tables}

    def first(query: str) -> Any:
        return first_value(database, query)

    for table in tables:
        with errors_naming(table.path):
            database.execute(
                f"CREATE TABLE {table.name}_ids AS SELECT {keys[table]} id FROM {table.name} t"
            )
        if first(f"SELECT 1 FROM {table.name}_ids WHERE id IS NULL"):
            raise ValueError(f"{table.path} has a row with no value in column {id_column!r}.")
        twice = first(f"SELECT id FROM {table.name}_ids GROUP BY id HAVING count(*) > 1")
        if twice is not None:
            raise ValueError(f"{table.path} has the ID {twice!r} more than once.")
    database.execute(f"CREATE TABLE paired AS SELECT id, rowid place FROM {tables[0].name}_ids")
    for table in tables[1:]:
        for has, lacks in ((tables[0], table), (table, tables[0])):
            odd = first(f"FROM {has.name}_ids ANTI JOIN {lacks.name}_ids USING (id)")
            if odd is not None and not keep_common:
                example = first(f"FROM {lacks.name}_ids")
                raise ValueError(
                    f"{has.path} has the ID {odd!r}, which {lacks.path} lacks: its IDs are such "
                    f"as {example!r}. Pass --keep-common to keep only the IDs that all have."
                )
        database.execute(f"DELETE FROM paired WHERE id NOT IN (FROM {table.name}_ids)")
    if not first("SELECT 1 FROM paired"):
        raise ValueError(f"The tables have no value of {id_column!r} in common.")
    moved = (
        "SELECT 1 FROM {}_ids t LEFT JOIN paired USING (id) WHERE coalesce(place, -1) <> t.rowid"
    )
    return [
        f"{table.name} t JOIN paired ON {keys[table]} = paired.id ORDER BY paired.place"
        if first(moved.format(table.name))
        else f"{table.name} t"
        for table in tables
    ]
