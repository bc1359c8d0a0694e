"""CSV and Parquet files as streams of batches. DuckDB parses them, and works out their dialect."""

import glob
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from distmv._extras import require
from distmv._numerics.arrays import Array
from distmv._storage.location import natural_order

MOST_COLUMNS = 100_000
_BATCH_BYTES = 16 * 2**20
_NUMBER_TYPES = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|DECIMAL.*|BOOLEAN")


@dataclass(frozen=True)
class TableOptions:
    id_column: str | None
    label_column: str | None
    drop: Sequence[str]
    dtype: str | None
    header: bool | None
    skip_rows: int | None
    decimal: str


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def first_value(database: Any, query: str) -> Any:
    """The first cell of a query's result, or None if it has no rows."""
    rows = database.sql(query).limit(1).fetchall()
    return rows[0][0] if rows else None


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turns the reader's errors, which run to many lines, into one that names the file."""
    errors = require("duckdb", "tables").Error, require("pyarrow", "tables").ArrowException
    try:
        yield
    except (*errors, OSError) as error:
        cause = " ".join(re.split(r"\n\s*(?:\n|Possible|The search space)", str(error))[0].split())
        if "sniff" in cause.lower():
            cause = "it is empty, mixes kinds of line end, or has an unclosed quote or uneven rows."
        raise ValueError(f"{path} cannot be read as a table: {cause[:400]}") from error


class Table:
    """One file, as the view `self.name` of a DuckDB connection."""

    def __init__(self, database: Any, path: Path, options: TableOptions, name: str) -> None:
        self.database, self.path, self.options, self.name = database, path, options, name
        # For each row of separators, as spreadsheets save an empty one, the data rows before it.
        self.gaps: set[int] = set()
        self._is_csv = not path.is_dir() and path.suffix.lower() not in (".parquet", ".pq")
        self._left_out = {options.id_column, options.label_column, *options.drop}
        with naming(path):
            relation = self._csv() if self._is_csv else self._parquet()
            self.types = dict(zip(relation.columns, map(str, relation.types), strict=True))
            if self._is_csv and options.id_column is not None:
                cells = (f"{quoted(column)} IS NOT NULL" for column in self.types)
                relation = relation.filter(" OR ".join(cells))
            relation.create_view(name)
            self.features = [
                column
                for place, column in enumerate(self.types)
                if column not in self._left_out and not self._is_blank(column, place)
            ]
        narrow = all(self.types[column] == "FLOAT" for column in self.features)
        self.dtype = np.dtype(options.dtype or ("float32" if narrow else "float64"))

    def _parquet(self) -> Any:
        files = self.path.rglob("*.parquet") if self.path.is_dir() else [self.path]
        if not (ordered := sorted(map(str, files), key=natural_order)):
            raise ValueError(f"The folder {self.path} holds no .parquet file.")
        schema = require("pyarrow.parquet", "tables").read_schema(ordered[0])
        self._require_width(len(schema))
        relation = self.database.read_parquet(
            list(map(glob.escape, ordered)), hive_partitioning=False, union_by_name=True
        )
        pandas = schema.pandas_metadata or {}
        index = {name for name in pandas.get("index_columns", []) if isinstance(name, str)}
        if self.options.id_column is None and (unused := sorted(index - self._left_out)):
            raise ValueError(
                f"{self.path} has a pandas index. Pass --id {unused[0]} to pair rows by it, or "
                f"--drop {unused[0]} to pair them by position."
            )
        self._left_out |= index
        return relation

    def _first_lines(self, count: int) -> list[list[str]]:
        """Lines as they are, cut at every usual separator."""
        query = "FROM read_csv(?, auto_detect = false, columns = {'line': 'VARCHAR'}, delim = ?, "
        query += "quote = '', header = false) LIMIT ?"
        lines = self.database.execute(query, [glob.escape(str(self.path)), "\x1f", count])
        return [re.split(r"[,;\t|]", line or "") for (line,) in lines.fetchall()]

    def _require_only_titles_skipped(self, skipped: int) -> None:
        """The reader skips all that lies above the last change in the number of cells."""
        for cells in self._first_lines(skipped):
            if 2 * sum(_is_number(cell.strip()) for cell in cells) >= len(cells):
                raise ValueError(
                    f"The number of cells in {self.path} changes after line {skipped}, and the "
                    "lines above hold data. Remove the second table or the footer, or pass "
                    "--skip-rows."
                )

    def _require_width(self, width: int) -> None:
        if width > MOST_COLUMNS:
            raise ValueError(
                f"{self.path} has {width:,} columns, and a table may have {MOST_COLUMNS:,}. If "
                "its rows are the features, transpose it. Else save it as .npy, AnnData or Zarr."
            )

    def _csv(self) -> Any:
        """The dialect is worked out once, since that takes seconds for a wide table."""
        options, file = self.options, glob.escape(str(self.path))
        self._require_width(max(map(len, self._first_lines(20)), default=0))
        header, skip = options.header is not False, options.skip_rows
        # Guessing integers from the first rows would round the later ones.
        sniff = "SELECT Delimiter, Escape, SkipRows, Columns FROM sniff_csv(?, header = ?, "
        sniff += "decimal_separator = ?, auto_type_candidates = ['DOUBLE', 'VARCHAR'], "
        sniff += "comment = '', quote = '\"'" + (")" if skip is None else f", skip = {int(skip)})")
        found = self.database.execute(sniff, [file, header, options.decimal]).fetchall()
        ((delimiter, escape, skipped, columns),) = found
        types = {column["name"]: column["type"] for column in columns}
        if len(types) == 1 and re.search(r"[,;\t|]", columns[0]["name"]):
            raise ValueError(
                f"The lines of {self.path} have unequal numbers of cells. Look for a line that is "
                "cut short or holds only spaces."
            )
        if skip is None:
            self._require_only_titles_skipped(skipped)
        if options.header is None and 2 * sum(map(_is_number, types)) > len(types):
            raise ValueError(
                f"The first row of {self.path} holds numbers, which could be names or data. Say "
                "which, with --header or --no-header."
            )
        text = {c: "VARCHAR" for c in (options.id_column, options.label_column) if c in types}
        return self.database.read_csv(
            file,
            auto_detect=False,
            columns=types | text,
            header=header,
            skiprows=skipped,
            delimiter=delimiter,
            quotechar='"',
            escapechar=escape if len(escape) == 1 else '"',
            decimal=options.decimal,
            hive_partitioning=False,
        )

    def _first(self, column: str, condition: str) -> Any:
        """The first value of a column that meets a condition on `cell`."""
        cells = f"SELECT {quoted(column)} AS cell FROM {self.name}"
        return first_value(self.database, f"FROM ({cells}) WHERE {condition}")

    def _is_blank(self, column: str, place: int) -> bool:
        """Whether this is the nameless, empty column that a separator at each line's end makes."""
        if (
            not self._is_csv
            or self.options.header is False
            or not re.fullmatch(f"column0*{place}", column)
        ):
            return False
        if (value := self._first(column, "cell IS NOT NULL")) is None:
            return True
        raise ValueError(
            f"{self.path} has a column with no name, which starts with {value!r}. If a title lies "
            f"above the header, pass --skip-rows. If it holds row numbers, pass --id {column} or "
            f"--drop {column}."
        )

    def require_numbers(self) -> None:
        for column in self.features:
            if _NUMBER_TYPES.fullmatch(self.types[column]):
                continue
            value = self._first(column, "cell IS NOT NULL AND TRY_CAST(cell AS DOUBLE) IS NULL")
            if value is None and self.options.decimal == ".":
                continue
            value = value or self._first(column, "contains(cell, '.')")
            remedy = "Name it with --id, --label or --drop, or mend the value."
            if re.fullmatch(r"[-+]?[\d.]*,\d+([eE].*)?", str(value)):
                remedy = "If the comma is a decimal mark, pass --decimal ','."
            elif all(kind == "VARCHAR" for kind in self.types.values()):
                remedy = "If rows lie above the header, pass --skip-rows. Else: " + remedy
            raise ValueError(
                f"Column {column!r} of {self.path} holds {value!r}, which is not a number. {remedy}"
            )

    def cell(self, column: str) -> str:
        """An ID or a label of the rows `t`. Spaces around text are no part of it."""
        plain = f"t.{quoted(column)}"
        return f"trim({plain})" if self.types[column] == "VARCHAR" else plain

    def batches(self, vectors: list[str], rows_from: str) -> Iterator[tuple[Array, list[Array]]]:
        """The features and the columns `vectors`, from an SQL clause that gives the rows as `t`."""
        kind = "FLOAT" if self.dtype == np.float32 else "DOUBLE"
        cells = [f"t.{quoted(column)}::{kind}" for column in self.features]
        cells += [self.cell(column) for column in vectors]
        width, first = len(self.features), 0
        with naming(self.path):
            query = self.database.sql(f"SELECT {', '.join(cells)} FROM {rows_from}")
            for batch in query.to_arrow_reader(max(_BATCH_BYTES // (8 * len(cells)), 1)):
                values = np.empty((len(batch), 0), self.dtype)
                if width:
                    values = batch.select(range(width)).to_tensor(null_to_nan=True).to_numpy()
                others = batch.columns[width:]
                if self._is_csv and batch.column(0).null_count:
                    blank = np.logical_and.reduce([own.is_null() for own in batch.columns])
                    self.gaps.update((first + np.cumsum(~blank)[blank]).tolist())
                    values, others = values[~blank], [own.filter(~blank) for own in others]
                if not np.isfinite(values).all() or any(own.null_count for own in others):
                    missing = np.column_stack(
                        [~np.isfinite(values), *[o.is_null() for o in others]]
                    )
                    row, column = np.argwhere(missing)[0]
                    raise ValueError(
                        f"{self.path} has a missing or infinite value in column "
                        f"{[*self.features, *vectors][column]!r}, in data row {first + row + 1}."
                    )
                yield values, [own.to_numpy(zero_copy_only=False) for own in others]
                first += len(values)
        self.gaps -= {0, first}
        if first == 0:
            raise ValueError(f"{self.path} has no rows of data.")


def _is_number(text: str) -> bool:
    return re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?(_\d+)?", text) is not None
