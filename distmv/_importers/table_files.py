"""Opens a CSV or Parquet file in DuckDB, which parses it and works out its dialect."""

import glob
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from distmv._storage.location import natural_order
from distmv._utils.extras import require

MOST_COLUMNS = 100_000
_SEPARATORS = re.compile(r"[,;\t|]")


@dataclass(frozen=True)
class TableOptions:
    id_column: str | None
    label_column: str | None
    drop: list[str]
    dtype: str | None
    header: bool | None
    skip_rows: int | None
    decimal: str

    @property
    def not_features(self) -> set[str | None]:
        return {self.id_column, self.label_column, *self.drop}


@dataclass(frozen=True)
class TableFile:
    relation: Any
    # The columns' names as the file has them. DuckDB renames those that differ only in case.
    titles: list[str]
    is_csv: bool
    nameless: set[str] = field(default_factory=set)
    not_features: set[str] = field(default_factory=set)
    keeps_order: bool = True


def open_table(database: Any, path: Path, options: TableOptions) -> TableFile:
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if path.suffix in (".h5ad", ".zarr"):
        raise ValueError(f"{path} needs no import: give it wherever a store is asked for.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a spreadsheet. Save its table as CSV first.")
    if path.is_dir() or (suffixes & {".parquet", ".pq"} and not suffixes & {".csv", ".tsv"}):
        return _open_parquet(database, path, options)
    return _CsvOpener(database, path, options).open()


def _require_width(path: Path, width: int) -> None:
    if width > MOST_COLUMNS:
        raise ValueError(
            f"{path} has {width:,} columns, and a table may have {MOST_COLUMNS:,}. If its rows are "
            "the features, transpose it. Else save it as .npy, AnnData or Zarr."
        )


def _open_parquet(database: Any, path: Path, options: TableOptions) -> TableFile:
    files = sorted(
        map(str, path.rglob("*.parquet") if path.is_dir() else [path]), key=natural_order
    )
    if not files:
        raise ValueError(f"The folder {path} holds no .parquet file.")
    schema = require("pyarrow.parquet", "tables").read_schema(files[0])
    _require_width(path, len(schema))
    partitioned = "=" in str(Path(files[0]).relative_to(path).parent)
    keys = {part.partition("=")[0] for part in Path(files[0]).parent.parts if "=" in part}
    indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    counter = next(
        (index for index in indexes if isinstance(index, dict) and len(files) == 1), None
    )
    relation = database.read_parquet(
        list(map(glob.escape, files)),
        hive_partitioning=partitioned,
        union_by_name=True,
        file_row_number=counter is not None,
    )
    index = {name for name in indexes if isinstance(name, str)}
    unused = set(index)
    if counter is not None:  # pandas stores a range of IDs by its start and step
        name = counter["name"] if counter["name"] not in (None, *schema.names) else "__index__"
        ids = f"{int(counter['start'])} + {int(counter['step'])} * file_row_number"
        relation = relation.project(f"* EXCLUDE (file_row_number), {ids} AS {quoted(str(name))}")
        index.add(str(name))
        unused |= index if counter["step"] != 1 else set()
    if options.id_column is None and (unused := unused - options.not_features):
        raise ValueError(
            f"{path} has a pandas index. Pass --id {min(unused)} to pair rows by it, or "
            f"--drop {min(unused)} to pair them by position."
        )
    titles = [*schema.names, *relation.columns[len(schema) :]]
    extras = index | (keys - set(schema.names) if partitioned else set())
    return TableFile(relation, titles, False, not_features=extras, keeps_order=not partitioned)


class _CsvOpener:
    """The dialect is worked out once, since that takes seconds for a wide table."""

    def __init__(self, database: Any, path: Path, options: TableOptions) -> None:
        self.database, self.path, self.options = database, path, options
        self.file = glob.escape(str(path))
        _require_width(path, max(map(len, self._first_lines(20)), default=0))
        skip = options.skip_rows
        # Guessing integers from the first rows would round the later ones.
        sniff = "SELECT Delimiter, Escape, SkipRows, Columns FROM sniff_csv(?, header = ?, "
        sniff += "decimal_separator = ?, auto_type_candidates = ['DOUBLE', 'VARCHAR'], "
        sniff += "comment = '', quote = '\"'" + (")" if skip is None else f", skip = {int(skip)})")
        found = database.execute(sniff, [self.file, options.header is not False, options.decimal])
        ((self.delimiter, self.escape, self.skipped, columns),) = found.fetchall()
        self.names, self.types = ([column[key] for column in columns] for key in ("name", "type"))

    def open(self) -> TableFile:
        options, names, header = self.options, self.names, self.options.header is not False
        if len(names) == 1 and _SEPARATORS.search(names[0]):
            raise ValueError(
                f"The lines of {self.path} have unequal numbers of cells. Look for a line that is "
                "cut short or holds only spaces."
            )
        above = [] if options.skip_rows is not None else self._first_lines(self.skipped)
        numbers = [_is_number(name) for name in names]
        if header and above and len(above[-1]) == sum(numbers[1:]) == len(names) - 1 > 1:
            # R's write.table gives the row names no cell in the header.
            cells, header = [None, *self._cells(self.skipped - 1, len(names) - 1)], False
            above.pop()
        elif header:
            cells = self._cells(self.skipped, len(names)) if _may_be_renamed(names) else names
        else:
            cells = names
        self._require_only_titles(above)
        # Above two columns, a title looks like R's header for one.
        doubtful = 2 * sum(numbers) > len(names) or (above and numbers == [False, True])
        if header and options.header is None and doubtful:
            raise ValueError(
                f"The first row of {self.path} holds numbers, which could be names or data. Say "
                "which, with --header or --no-header."
            )
        titles = [(cell or "").strip() or f"column{place}" for place, cell in enumerate(cells)]
        nameless = {t for t, cell in zip(titles, cells, strict=True) if not (cell or "").strip()}
        text = options.not_features
        types = [
            "VARCHAR" if t in text else kind for t, kind in zip(titles, self.types, strict=True)
        ]
        return TableFile(self._read(types, self.skipped, header), titles, True, nameless)

    def _read(self, types: list[str], skipped: int, header: bool, **settings: Any) -> Any:
        return self.database.read_csv(
            self.file,
            auto_detect=False,
            columns={f"c{place}": kind for place, kind in enumerate(types)},
            header=header,
            skiprows=skipped,
            delimiter=self.delimiter,
            quotechar='"',
            escapechar=self.escape if len(self.escape) == 1 else '"',
            decimal=self.options.decimal,
            hive_partitioning=False,
            **settings,
        )

    def _cells(self, skipped: int, count: int) -> list[Any]:
        """The text in the line after so many."""
        rows = self._read(["VARCHAR"] * count, skipped, False, ignore_errors=True)
        return list(rows.limit(1).fetchall()[0])

    def _first_lines(self, count: int) -> list[list[str]]:
        """Lines as they are, cut at every usual separator."""
        query = "FROM read_csv(?, auto_detect = false, columns = {'line': 'VARCHAR'}, delim = ?, "
        query += "quote = '', header = false) LIMIT ?"
        lines = self.database.execute(query, [self.file, "\x1f", count]).fetchall()
        return [_SEPARATORS.split(line or "") for (line,) in lines]

    def _require_only_titles(self, lines: list[list[str]]) -> None:
        """The reader skips all that lies above the last change in the number of cells."""
        if any(2 * sum(_is_number(cell.strip()) for cell in line) >= len(line) for line in lines):
            raise ValueError(
                f"The number of cells in {self.path} changes after line {self.skipped}, and the "
                "lines above hold data. Remove the second table or the footer, or pass --skip-rows."
            )


def _may_be_renamed(names: list[str]) -> bool:
    return any(re.fullmatch(r"column\d+|.*_\d+", name, re.DOTALL) for name in names)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?(_\d+)?", text) is not None
