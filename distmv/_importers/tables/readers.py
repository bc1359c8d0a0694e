"""Reads the cells of CSV and Parquet files, as Arrow batches."""

import glob
import io
import lzma
import shutil
import tempfile
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from distmv._importers.table_options import TableOptions
from distmv._importers.tables.cells import GAPS, as_names
from distmv._importers.tables.layout import COMMENTS, find_dialect, find_layout, with_tabs
from distmv._importers.tables.parts import Parts
from distmv._importers.tables.workspace import Workspace

MOST_COLUMNS = 100_000
_LONGEST_LINE = 8 * 2**20
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 500, 2**19
# Arrow reads 32 blocks ahead, and spends microseconds on each column of each.
_LEAST_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN = 2 * 2**20, 2**10
_PARQUET_BATCH_BYTES = 16 * 2**20
_CODECS = {".gz": "gzip", ".gzip": "gzip", ".bgz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


class TableReader(ABC):
    titles: list[str]  # the columns' names as the file has them, or empty text
    is_csv: bool
    index_places: frozenset[int] = frozenset()  # columns that the format adds to the user's
    float32_places: frozenset[int] = frozenset()

    @abstractmethod
    def batches(self, places: Sequence[int]) -> Generator[Any]:
        """Record batches of these columns. Those of a CSV file are text."""


def _require_width(path: Path, width: int) -> None:
    if width > MOST_COLUMNS:
        raise ValueError(
            f"{path} has {width:,} columns, and a table may have {MOST_COLUMNS:,}. Save it with "
            "its features in rows and pass --transpose, or save it as .npy, AnnData or Zarr."
        )


class CsvReader(TableReader):
    is_csv = True

    def __init__(
        self, parts: Parts, options: TableOptions, workspace: Workspace, *, transposed: bool
    ) -> None:
        self._files = [_CsvFile(file, options, workspace, transposed) for file in parts.files]
        self.titles = self._files[0].titles
        for file in self._files:
            if file.titles != self.titles:
                raise ValueError(
                    f"{file.path} and {parts.files[0]} do not have the same columns in the same "
                    "order, so they cannot be parts of one table."
                )

    def batches(self, places: Sequence[int]) -> Generator[Any]:
        for file in self._files:
            yield from file.batches(places)


class _CsvFile:
    def __init__(
        self, path: Path, options: TableOptions, workspace: Workspace, transposed: bool
    ) -> None:
        self.path, self._options, self._readable = path, options, _unpacked(path, workspace)
        lines = self._first_lines()
        self._dialect = find_dialect(lines, options)
        layout = find_layout(path, lines, self._dialect, options, transposed=transposed)
        _require_width(path, len(layout.titles))
        self.titles = as_names(pa.array(layout.titles), from_csv=True).fill_null("").to_pylist()
        self._skipped = layout.skipped
        wanted = min(_BLOCK_BYTES_PER_COLUMN * len(self.titles), _LONGEST_LINE)
        self._block_bytes = max(_LEAST_BLOCK_BYTES, wanted, 2 * max(map(len, lines)))
        if self._dialect.separator == " ":
            spaced = _scratch_file(workspace)
            with self._text() as text, spaced.open("w", encoding="utf-8") as out:
                out.writelines(map(with_tabs, text))
            self._readable = spaced

    def _bytes(self) -> Any:
        return pa.input_stream(self._readable, _CODECS.get(self._readable.suffix.lower()))

    def _text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._bytes(), "utf-8-sig")

    def _first_lines(self) -> list[str]:
        lines, size, skipped = list[str](), 0, self._options.skip_rows or 0
        with self._text() as text:
            while line := text.readline(_LONGEST_LINE):
                if len(line) == _LONGEST_LINE:
                    raise ValueError(f"{self.path} has a line that is longer than 8 MB.")
                lines.append(line)
                size, count = size + len(line), len(lines) - skipped
                if count >= _SAMPLE_LINES or (count >= 10 and size > _SAMPLE_CHARACTERS):
                    break
        return lines

    def batches(self, places: Sequence[int]) -> Generator[Any]:
        names, uneven = [str(place) for place in range(len(self.titles))], []

        def on_uneven(row: Any) -> str:
            is_comment = row.actual_columns == 1 and row.text.startswith(COMMENTS)
            if row.text.strip(" \t,;|\x1a") and not is_comment:
                uneven.append(row)
            return "error" if uneven else "skip"

        reading = pyarrow.csv.ReadOptions(
            column_names=names,
            skip_rows=self._skipped,
            block_size=self._block_bytes,
            use_threads=False,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self._dialect.separator.replace(" ", "\t"),
            escape_char=self._dialect.escape or False,
            newlines_in_values=True,
            ignore_empty_lines=len(names) > 1,  # in a single column, they may be gaps
            invalid_row_handler=on_uneven,
        )
        # Every cell is read as text, so that no type is guessed from the first rows.
        converting = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            include_columns=[names[place] for place in places],
            null_values=[] if self._options.keep_na else [*GAPS, *[f" {gap}" for gap in GAPS]],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        try:
            with self._bytes() as file:
                for batch in filter(len, pyarrow.csv.open_csv(file, reading, parsing, converting)):
                    last = batch.column(len(places) - 1)[-1].as_py()
                    if last and last.endswith("\n"):  # the cell ran on to the end of the file
                        raise ValueError(f"{self.path} has a quote that is never closed.")
                    yield batch
        except pa.ArrowInvalid as error:
            if uneven:
                raise ValueError(
                    f"{self.path} has a row of {uneven[0].actual_columns} cells where its header "
                    f"has {len(names)}: {uneven[0].text[:80]!r}. Remove a footer or a second "
                    "table, and put quotes around a cell that holds the separator, such as 1,065."
                ) from None
            if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
                raise


def _scratch_file(workspace: Workspace) -> Path:
    return Path(tempfile.mkdtemp(dir=workspace.folder), "table")


def _unpacked(path: Path, workspace: Workspace) -> Path:
    """The file, or a plain copy of it if Arrow lacks its kind of compression."""
    if path.suffix.lower() not in (".xz", ".zip"):
        return path
    opened: Any
    if path.suffix.lower() == ".xz":
        opened = lzma.open(path)  # noqa: SIM115
    else:
        found = [n for n in zipfile.ZipFile(path).namelist() if not n.endswith("/")]
        if len(names := [name for name in found if not name.startswith("__MACOSX")]) != 1:
            raise ValueError(f"{path} holds {len(names)} files. Unpack it, and name the table.")
        opened = zipfile.ZipFile(path).open(names[0])  # noqa: SIM115
    with opened, (copy := _scratch_file(workspace)).open("wb") as out:
        shutil.copyfileobj(opened, out)
    return copy


class ParquetReader(TableReader):
    """DuckDB, unlike Arrow, holds less than a row group, and finds one type for all the parts."""

    is_csv = False

    def __init__(self, parts: Parts, options: TableOptions, workspace: Workspace) -> None:
        schema, keys = pyarrow.parquet.read_schema(parts.files[0]), parts.partition_keys
        _require_width(parts.path, len(schema))
        workspace.make_room(len(schema))
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        counter = next((i for i in indexes if isinstance(i, dict) and len(parts.files) == 1), None)
        relation = workspace.connect().read_parquet(
            [glob.escape(str(file)) for file in parts.files],
            hive_partitioning=bool(keys),
            union_by_name=True,
            file_row_number=counter is not None,
        )
        index = {name for name in indexes if isinstance(name, str)}
        unused = set(index)
        if counter is not None:  # pandas stores a range of IDs by its start and step
            name = counter["name"] if counter["name"] not in (None, *schema.names) else "__index__"
            ids = f"{int(counter['start'])} + {int(counter['step'])} * file_row_number"
            relation = relation.project(f"* EXCLUDE (file_row_number), {ids} AS {_quoted(name)}")
            index.add(str(name))
            unused |= index if counter["step"] != 1 else set()
        unused = {name for name in unused if not options.names_a_column([name])}
        if options.id_column is None and unused:
            raise ValueError(
                f"{parts.path} has a pandas index. Pass --id {min(unused)} to pair rows by it, or "
                f"--drop {min(unused)} to pair them by position."
            )
        # DuckDB renames columns whose names differ only in case.
        self.titles = [*schema.names, *relation.columns[len(schema) :]]
        self._relation, self._types = relation, list(map(str, relation.types))
        added = index | (keys - set(schema.names))
        self.index_places = frozenset(i for i, title in enumerate(self.titles) if title in added)
        self.float32_places = frozenset(
            place for place, kind in enumerate(self._types) if kind.partition("[")[0] == "FLOAT"
        )

    def batches(self, places: Sequence[int]) -> Generator[Any]:
        names, kinds = self._relation.columns, [self._types[place] for place in places]
        cells = [
            _quoted(names[place]) + "::VARCHAR" * kind.startswith(("DECIMAL", "BLOB", "UUID"))
            for place, kind in zip(places, kinds, strict=True)
        ]
        # A list is taken to be a long embedding, since its length is not known yet.
        row_bytes = 8 * sum(2048 if kind.endswith("]") else 1 for kind in kinds)
        rows = max(_PARQUET_BATCH_BYTES // row_bytes, 1)
        yield from self._relation.project(", ".join(cells)).to_arrow_reader(rows)


def _quoted(name: Any) -> str:
    return '"' + str(name).replace('"', '""') + '"'
