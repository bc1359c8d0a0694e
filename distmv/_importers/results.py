"""Writes results as a table that other programs read."""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import dask.array as da
import numpy as np

from distmv._data.pairing import require_paired
from distmv._data.row_ids import id_source
from distmv._data.views import View, as_table, best_identified, is_row_count
from distmv._storage.location import Location, PathLike

TABLE_SUFFIXES = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".parquet")


def table_suffix(path: PathLike) -> str | None:
    return next((end for end in TABLE_SUFFIXES if str(path).lower().endswith(end)), None)


def require_free(location: Location, *, overwrite: bool) -> None:
    """Raise now what writing a table there would raise later."""
    with location.opened() as (files, path):
        if location.is_local and not files.isdir(path.rpartition("/")[0] or "/"):
            raise FileNotFoundError(f"There is no folder for {location}.")
        if location.exists() and files.isdir(path):
            raise FileExistsError(f"{location} is a folder, which a table never replaces.")
    if location.exists() and not overwrite:
        raise FileExistsError(f"{location} exists. Pass overwrite=True to replace it.")


def write_table(
    path: PathLike,
    arrays: Mapping[str, Any],
    *,
    columns: Mapping[str, Sequence[str]] | None = None,
    index: Any = None,
    id_column: str | None = None,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Write arrays of the same rows side by side in a CSV or Parquet file, block by block.

    The file appears only once it is whole. In a CSV file, text that a spreadsheet would take for a
    formula gets a leading apostrophe, which `import_files` removes. It needs the ``tables`` extra.

    Parameters
    ----------
    path : str or path-like
        A local path or an fsspec URL, which ends in .csv, .tsv, .csv.gz, .tsv.gz or .parquet.
    arrays : dict of array-like of shape (n_rows,) or (n_rows, n_columns)
        Numbers or text, in memory or lazy. A vector is one column with its key as the name. The
        columns of a matrix are numbered, as in "rna_0". An array that is None is left out.
    columns : dict of list of str or None, default=None
        Other names for the columns of a matrix, by its key.
    index : array-like of shape (n_rows,) or None, default=None
        The row IDs, which come first. None takes the arrays' own, or else counts the rows from 1.
    id_column : str or None, default=None
        The name of that first column. None makes it "id", or "row" if it only counts.
    overwrite : bool, default=False
        Whether to replace a file that is there.
    storage_options : dict or None, default=None
        Settings for the file system of a URL, such as credentials. They go to fsspec, and are
        never stored.

    See Also
    --------
    write_views : Write a store, which is faster to write and to read.

    Examples
    --------
    >>> from pathlib import Path
    >>> import distmv
    >>> arrays = {"score": [[0.5, -1.0], [2.0, 3.0]], "kind": ["CD4+", "-"]}
    >>> distmv.write_table("scores.csv", arrays, index=["a", "b"])
    >>> print(Path("scores.csv").read_text())
    "id","score_0","score_1","kind"
    "a",0.5,-1,"CD4+"
    "b",2,3,"'-"
    <BLANKLINE>
    """
    from distmv._importers.tables.writers import write_rows  # only tables need the extra

    if (suffix := table_suffix(path)) is None:
        raise ValueError(f"A table's path must end in one of {', '.join(TABLE_SUFFIXES)}.")
    tables = {name: as_table(data, name) for name, data in arrays.items() if data is not None}
    if not tables:
        raise ValueError("No array was given.")
    titles = [title for table in tables.values() for title in _titles(table, columns or {})]
    ids = best_identified(list(tables.values())).index if index is None else None
    if index is not None:
        ids = as_table(index, "index").source
    elif ids is None or is_row_count(ids):
        n_rows = next(iter(tables.values())).n_rows
        ids, id_column = da.arange(1, n_rows + 1, dtype=np.int64), id_column or "row"
    else:
        ids = id_source(ids)
    require_paired(paired := [View("index", ids), *tables.values()])
    if len(set(titles := [id_column or "id", *titles])) < len(titles):
        twice = next(title for title in titles if titles.count(title) > 1)
        raise ValueError(f"Two columns of the table would be named {twice!r}.")
    require_free(location := Location.of(path, storage_options), overwrite=overwrite)
    with location.opened() as (files, target):
        draft = f"{target}.{uuid.uuid4().hex}.partial"
        try:
            with files.open(draft, "wb") as file:
                write_rows(file, suffix, titles, [table.source for table in paired])
            require_free(location, overwrite=overwrite)
            files.mv(draft, target)
        except BaseException:
            with suppress(OSError):
                files.rm_file(draft)
            raise


def _titles(table: View, columns: Mapping[str, Sequence[str]]) -> list[str]:
    if (n_dimensions := len(table.source.shape)) not in (1, 2):
        raise ValueError(f"{table.name} must have one or two dimensions, not {n_dimensions}.")
    if n_dimensions == 1:
        return [table.name]
    names = columns.get(table.name, [f"{table.name}_{k}" for k in range(table.width)])
    if len(names) != table.width:
        raise ValueError(f"{table.name} has {table.width} columns, and needs as many names.")
    return list(map(str, names))
