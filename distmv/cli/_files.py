"""Turns the command line's files, and its options for tables, into a call of `import_files`."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from distmv._importers.table_options import TableOptions

_PACKED = (".gz", ".gzip", ".bgz", ".bz2", ".xz", ".zst", ".zip")
_STORE_SUFFIXES = (".zarr", ".h5ad", ".h5mu")
_STORE_MARKS = ("zarr.json", ".zgroup", ".zarray")
# These mean nothing for a store, which has been read from its tables already.
ONLY_FOR_FILES = (
    *("metadata", "metadata_columns", "drop", "transpose", "keep_na"),
    *("dtype", "header", "skip_rows", "decimal", "thousands"),
)


def is_store(given: str) -> bool:
    path = Path(given)
    if "://" in given or path.suffix in _STORE_SUFFIXES:
        return True
    if path.exists():
        return any((path / mark).exists() for mark in _STORE_MARKS)
    return not path.suffix and not set(given) & set("=*?[")  # then the error says "no store"


def named_files(words: Sequence[str]) -> dict[str, str]:
    """From NAME=FILE, or else by the file's own name, or by the folder's for a glob."""
    files: dict[str, str] = {}
    for given in words:
        name, _, file = given.partition("=")
        if Path(given).exists() or not file or "/" in name:
            path, file = Path(given), given
            while not path.exists() and set(path.name) & set("*?[") and path.parent.name:
                path = path.parent
            name = (path.with_suffix("") if path.suffix.lower() in _PACKED else path).stem
            name = name if path.exists() else name.rstrip("*?_-") or "table"
        if name in files:
            raise ValueError(f"Two files would be named {name!r}. Give them as NAME=FILE.")
        files[name] = file
    return files


def import_settings(arguments: Namespace) -> dict[str, Any]:
    names = (*ONLY_FOR_FILES, "id_column", "label_column", "keep_common", "keep_all")
    return {name: getattr(arguments, name) for name in names} | {
        "missing": arguments.missing or "error",
        "transpose": arguments.transpose or arguments.transpose_view or False,
    }


def for_model(files: dict[str, str], settings: dict[str, Any], model: Any, wanted: set[str]) -> Any:
    """The settings under which only the columns `wanted` are features, with the IDs of the fit."""
    headers, known = _headers(files, settings), getattr(model, "id_column_", None)
    # Failing that, row names, or the column that `write_table` gives the IDs.
    guesses = [name for name in ("column0", "id") if wanted and headers and name not in wanted]
    for name in filter(None, [known, *guesses]):
        has_ids = all(name.lower() in map(str.lower, titles) for titles in headers)
        if settings["id_column"] is None and has_ids and not _has_arrays(files):
            settings = settings | {"id_column": name}
    if not wanted or not headers:
        return settings
    named = {str(settings[key]).lower() for key in ("id_column", "label_column")}
    used = wanted | {*settings["metadata_columns"], *settings["drop"]}
    unused = [
        {t for t in titles if t not in used and f"{t}_0" not in used and t.lower() not in named}
        for titles in headers
    ]
    found = {name for titles in headers for title in titles for name in (title, f"{title}_0")}
    if len(headers) == len(files) and not wanted & found:
        raise ValueError(
            f"The files have none of the model's columns, such as {min(wanted)!r}. If the "
            "features are in rows, pass --transpose."
        )
    shared = set.intersection(*unused) if len(unused) > 1 else set()
    if shared and settings["id_column"] is None:  # it may hold IDs, in different orders
        raise ValueError(
            f"Every file has a column {min(shared)!r}. Pass --id to pair the rows by such a "
            "column, or --drop to pair them by position."
        )
    return settings | {"drop": [*settings["drop"], *sorted(set().union(*unused))]}


def _has_arrays(files: dict[str, str]) -> bool:
    return any(file.endswith(".npy") for file in files.values())


def _headers(files: dict[str, str], settings: dict[str, Any]) -> list[list[str]]:
    """The columns' names in each table that has its features in columns."""
    turned = settings["transpose"]
    paths = [
        Path(file)
        for name, file in files.items()
        if not file.endswith(".npy") and turned is not True and name not in (turned or ())
    ]
    if not paths:
        return []
    from distmv._importers.tables.parts import find_parts  # arrays need no extra
    from distmv._importers.tables.table import column_titles, open_reader
    from distmv._importers.tables.workspace import Workspace

    options = {name: settings[name] for name in TableOptions.__dataclass_fields__}
    options["id_column"] = options["id_column"] or ""  # whether one is needed is not known yet
    with Workspace() as workspace:
        readers = [open_reader(find_parts(p), TableOptions(**options), workspace) for p in paths]
        return list(map(column_titles, readers))
