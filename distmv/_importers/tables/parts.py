"""Finds the files of one table, which may be a folder or a glob of parts."""

import glob
import re
from dataclasses import dataclass
from itertools import pairwise, takewhile
from pathlib import Path

from distmv._storage.location import natural_order

# Such a table keeps the files of its earlier versions, and only its log says which rows are live.
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_PARQUET_SUFFIXES = {".parquet", ".pq", ".parq"}
_OTHER_FORMATS = {
    (".h5ad", ".h5mu", ".zarr"): "needs no import: give it wherever a store is asked for.",
    (".xlsx", ".xls", ".ods"): "is a spreadsheet. Save its table as CSV first.",
    (".mtx", ".mtx.gz"): "lists a sparse matrix's entries. Save it with anndata, as .h5ad.",
    (".npz", ".mat", ".rds", ".rdata", ".h5", ".feather", ".json", ".arff"): (
        "is in a format that cannot be imported. Save each table as CSV, Parquet or .npy."
    ),
}


@dataclass(frozen=True)
class Parts:
    path: Path  # as the user gave it
    folder: Path  # the deepest that holds all the files
    files: list[Path]

    @property
    def is_parquet(self) -> bool:
        return _is_parquet(self.files[0])

    @property
    def partition_keys(self) -> set[str]:
        """The columns whose values are in the names of folders, as in site=a."""
        folders = self.files[0].relative_to(self.folder).parent.parts
        return {name.partition("=")[0] for name in folders if "=" in name}

    @property
    def disorder(self) -> str | None:
        """Why the rows may not be in the order in which they were written."""
        if self.partition_keys:
            return "is partitioned by a column, so its rows have lost their order"
        names = [str(file.relative_to(self.folder)) for file in self.files]
        for first, second in pairwise(names):
            if not _are_numbered(first, second):
                return f"has parts whose names give no order, such as {first} and {second}"
        return None


def find_parts(path: Path) -> Parts:
    for suffixes, reason in _OTHER_FORMATS.items():
        if path.name.lower().endswith(suffixes):
            raise ValueError(f"{path} {reason}")
    if path.is_file():
        return Parts(path, path.parent, [path])
    if path.is_dir():
        folder, found = path, list(path.rglob("*"))
    else:
        folder = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
        found = list(folder.glob(str(path.relative_to(folder)))) if folder != path else []
        if not found:
            raise FileNotFoundError(f"There is no file {path}.")
    files = [file for file in found if file.is_file() and not _is_hidden(file.relative_to(folder))]
    _refuse_logged_table(path, files)
    if path.is_dir():
        files = list(filter(_is_parquet, files))
    if not files:
        raise ValueError(f"{path} holds no Parquet file. Give CSV parts as a glob: 'parts/*.csv'.")
    if len(set(map(_is_parquet, files))) > 1:
        raise ValueError(f"{path} matches both Parquet files and others. Narrow it.")
    return Parts(path, folder, sorted(files, key=lambda file: natural_order(str(file))))


def _is_parquet(file: Path) -> bool:
    """Hive gives its parts no suffix, and a part that is cut short must not be passed over."""
    suffixes = {suffix.lower() for suffix in file.suffixes}
    if suffixes & _PARQUET_SUFFIXES and not suffixes & {".csv", ".tsv", ".crc"}:
        return True
    with file.open("rb") as opened:
        return opened.read(5) == b"PAR1\x15"


def _is_hidden(relative: Path) -> bool:
    """By the convention of Hadoop and Spark, whose unfinished work lies in `_temporary`."""
    return any(part[0] == "." or (part[0] == "_" and "=" not in part) for part in relative.parts)


def _refuse_logged_table(path: Path, files: list[Path]) -> None:
    for folder in {parent for file in files for parent in file.absolute().parents}:
        for pattern, kind in _LOGS.items():
            if any(folder.glob(pattern)):
                raise ValueError(
                    f"{path} belongs to a table in the {kind} format, whose files may hold rows "
                    "that were deleted. Export its current version as plain Parquet first."
                )


def _are_numbered(first: str, second: str) -> bool:
    """Whether the first words in which two names differ do so only by a number at their end."""
    words = zip(*(re.split(r"[\W_]+", name) for name in (first, second)), strict=False)
    differing = next((pair for pair in words if pair[0] != pair[1]), ("", ""))
    found = [re.fullmatch(r"(\D*)\d+", word) for word in differing]
    return all(found) and len({match[1] for match in found if match}) == 1
