"""A table's columns, checked and streamed in batches."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from distmv._importers.table_files import TableOptions, open_table, quoted
from distmv._utils.arrays import Array
from distmv._utils.extras import require

_BATCH_BYTES = 16 * 2**20
_NUMBER_TYPES = re.compile(r"U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|DECIMAL.*|BOOLEAN")


def first_value(database: Any, query: str) -> Any:
    """The first cell of a query's result, or None if it has no rows."""
    rows = database.sql(query).limit(1).fetchall()
    return rows[0][0] if rows else None


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Turns the reader's errors, which run to many lines, into one that names the file."""
    errors = require("duckdb", "tables").Error, require("pyarrow", "tables").ArrowException
    try:
        yield
    except (*errors, OSError) as error:
        cause = " ".join(re.split(r"\n\s*(?:\n|Possible|The search space)", str(error))[0].split())
        if "Maximum line size" in str(error):
            cause = "one of its lines is longer than 2 MB."
        elif re.search("sniff|state machine", cause.lower()):
            cause = "it is empty, mixes kinds of line end, or has an unclosed quote or uneven rows."
        raise ValueError(f"{path} cannot be read as a table: {cause[:400]}") from error


class Table:
    """One file, as the view `self.name` of a DuckDB connection."""

    def __init__(self, database: Any, path: Path, options: TableOptions, name: str) -> None:
        self.database, self.path, self.options, self.name = database, path, options, name
        # For each row of separators, as spreadsheets save an empty one, the data rows before it.
        self.empty_rows: set[int] = set()
        with errors_naming(path):
            self.file = file = open_table(database, path, options)
            # A column goes by its title, unless an earlier one has that too.
            self.titles: dict[str, str] = {}
            for place, title in enumerate(file.titles):
                self.titles[f"{title} (column {place})" if title in self.titles else title] = title
            relation = file.relation
            self.types = dict(zip(self.titles, map(str, relation.types), strict=True))
            self._sql = dict(zip(self.titles, map(quoted, relation.columns), strict=True))
            if file.is_csv and options.id_column is not None:
                relation = relation.filter(
                    " OR ".join(f"{c} IS NOT NULL" for c in self._sql.values())
                )
            relation.create_view(name)
            left_out = options.not_features | file.not_features
            self.features = [
                column
                for column, title in self.titles.items()
                if title not in left_out and not self._is_blank(column)
            ]
        narrow = all(self.types[column] == "FLOAT" for column in self.features)
        self.dtype = np.dtype(options.dtype or ("float32" if narrow else "float64"))

    @property
    def feature_titles(self) -> list[str]:
        return [self.titles[column] for column in self.features]

    def _first(self, column: str, condition: str) -> Any:
        """The first value of a column that meets a condition on `cell`."""
        cells = f"SELECT {self._sql[column]} AS cell FROM {self.name}"
        return first_value(self.database, f"FROM ({cells}) WHERE {condition}")

    def _is_blank(self, column: str) -> bool:
        """Whether this is the nameless, empty column that a separator at each line's end makes."""
        if column not in self.file.nameless:
            return False
        if (value := self._first(column, "cell IS NOT NULL")) is None:
            return True
        raise ValueError(
            f"{self.path} has a column with no name, which starts with {value!r}. If a title lies "
            f"above the header, pass --skip-rows. If it holds row names, pass --id {column} or "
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
            elif len(self.types) == 1 and len(str(value).split()) > 1:
                remedy = "If spaces separate the cells, save it with commas or tabs instead."
            elif all(kind == "VARCHAR" for kind in self.types.values()):
                remedy = "If rows lie above the header, pass --skip-rows. Else: " + remedy
            raise ValueError(
                f"Column {column!r:.80} of {self.path} holds {value!r:.80}, which is not a "
                f"number. {remedy}"
            )

    def cell(self, column: str) -> str:
        """An ID or a label of the rows `t`. Spaces around text are no part of it."""
        plain, kind = f"t.{self._sql[column]}", self.types[column]
        as_text = kind.startswith(("VARCHAR", "DECIMAL", "BLOB", "UUID"))
        return f"trim({plain}::VARCHAR)" if as_text else plain

    def batches(self, vectors: list[str], rows_from: str) -> Iterator[tuple[Array, list[Array]]]:
        """The features and the columns `vectors`, from an SQL clause that gives the rows as `t`."""
        kind = "FLOAT" if self.dtype == np.float32 else "DOUBLE"
        cells = [f"t.{self._sql[column]}::{kind}" for column in self.features]
        cells += [self.cell(column) for column in vectors]
        width, first = len(self.features), 0
        with errors_naming(self.path):
            query = self.database.sql(f"SELECT {', '.join(cells)} FROM {rows_from}")
            for batch in query.to_arrow_reader(max(_BATCH_BYTES // (8 * len(cells)), 1)):
                values = np.empty((len(batch), 0), self.dtype)
                if width:
                    values = batch.select(range(width)).to_tensor(null_to_nan=True).to_numpy()
                others = batch.columns[width:]
                if self.file.is_csv and batch.column(0).null_count:
                    blank = np.logical_and.reduce([column.is_null() for column in batch.columns])
                    self.empty_rows.update((first + np.cumsum(~blank)[blank]).tolist())
                    values, others = values[~blank], [column.filter(~blank) for column in others]
                if not np.isfinite(values).all() or any(column.null_count for column in others):
                    missing = np.column_stack(
                        [~np.isfinite(values), *[o.is_null() for o in others]]
                    )
                    row, column = np.argwhere(missing)[0]
                    raise ValueError(
                        f"{self.path} has a missing or infinite value in column "
                        f"{[*self.features, *vectors][column]!r}, in data row {first + row + 1}."
                    )
                yield values, [column.to_numpy(zero_copy_only=False) for column in others]
                first += len(values)
        self.empty_rows -= {0, first}
        if first == 0:
            raise ValueError(f"{self.path} has no rows of data.")
