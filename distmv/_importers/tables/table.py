"""One table: which of its columns are IDs, labels, metadata and features, and its checked rows."""

import lzma
import re
import zipfile
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distmv._importers.table_options import TableOptions
from distmv._importers.tables.cells import BadCell, as_names, is_text
from distmv._importers.tables.features import Features
from distmv._importers.tables.metadata import ColumnType
from distmv._importers.tables.parts import Parts
from distmv._importers.tables.readers import CsvReader, ParquetReader, TableReader
from distmv._importers.tables.workspace import Workspace, ahead
from distmv._utils.arrays import Array

# Rows by what they hold: "values", "index", "labels", or the place of a column of metadata.
Batch = dict[str | int, Array]
TRANSPOSE_ADVICE = "If the features are in rows, pass --transpose."
ID_ADVICE = (
    "Pass --id {0!r} to pair the rows by it, or --drop {0!r}. If it is a feature, rename it."
)
_NO_REMEDY = re.compile(r"(not a number|a name|no numbers)\.$")
_NAME_OF_IDS = re.compile(
    r"(?i)(.*[\W_])?id|[efi]id|seqn|index|(sample|subj(ect)?|patient|participant)(id)?"
)
_FAULTS = (duckdb.Error, pa.ArrowException, OSError, EOFError, UnicodeError, lzma.LZMAError)


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Turns the readers' errors, which run to many lines, into one that names the file."""
    try:
        yield
    except (*_FAULTS, zipfile.BadZipFile) as error:
        cause = " ".join(str(error).partition("\n\n")[0].split())
        if isinstance(error, UnicodeError) or "invalid UTF8" in cause:
            cause = "it is not UTF-8 text. Save it again with that encoding."
        elif "straddl" in cause:
            cause = "it has a quote that is never closed, or a line far longer than its first."
        raise ValueError(f"{path} cannot be read as a table: {cause[:400]}") from error


def open_reader(
    parts: Parts, options: TableOptions, workspace: Workspace, *, transposed: bool = False
) -> TableReader:
    with errors_naming(parts.path):
        if parts.is_parquet:
            return ParquetReader(parts, options, workspace)
        return CsvReader(parts, options, workspace, transposed=transposed)


def is_summary(name: Any) -> bool:
    """Whether this is the name of a spreadsheet's last row, which would pass for an outlier."""
    return str(name).lower() in ("total", "totals", "grand total", "sum", "mean", "average")


def column_titles(reader: TableReader) -> list[str]:
    """Each column's name, or for one that has none, the name by which options can refer to it."""
    return [title or f"column{place}" for place, title in enumerate(reader.titles)]


class Table:
    """`is_metadata` makes every column metadata that is not the IDs, the labels or dropped."""

    def __init__(
        self,
        parts: Parts,
        reader: TableReader,
        options: TableOptions,
        workspace: Workspace,
        *,
        is_metadata: bool = False,
    ) -> None:
        self.path, self.disorder, self.is_metadata = parts.path, parts.disorder, is_metadata
        self.reader, self.options, self.workspace = reader, options, workspace
        self.titles = column_titles(reader)
        # For each row of separators, as spreadsheets save an empty one, the data rows before it.
        self.empty_rows: set[int] = set()
        self._first_count = 1
        self.named = self._named_places()
        self.has_ids = "index" in self.named
        drop, asked = set(options.drop), set(options.metadata_columns)
        rest = [i for i, title in enumerate(self.titles) if title not in drop]
        self.metadata = [
            i for i in rest if self.titles[i] in asked or (is_metadata and self._is_metadata(i))
        ]
        used = {*self.named.values(), *self.metadata, *reader.index_places}
        rest = [place for place in rest if place not in used]
        self._nameless = [place for place in rest if not reader.titles[place]]
        places = [place for place in rest if reader.titles[place] and not is_metadata]
        narrow = all(place in reader.float32_places for place in places)
        dtype = np.dtype(options.dtype or ("float32" if narrow else "float64"))
        self.features = Features(places, [self.titles[place] for place in places], dtype, options)
        for title, count in Counter(self.titles[place] for place in self.metadata).items():
            self._require_once(title, count)

    def _is_metadata(self, place: int) -> bool:
        title = self.reader.titles[place]
        return title not in ("", "__index__") and place != self.named.get("index")

    def _named_places(self) -> dict[str, int]:
        """Where the IDs and the labels are. Letter case counts only if it must."""
        named = {}
        for role, name in (
            ("index", self.options.id_column),
            ("labels", self.options.label_column),
        ):
            if name is None:
                continue
            places = [i for i, title in enumerate(self.titles) if title == name]
            places = places or [i for i, t in enumerate(self.titles) if t.lower() == name.lower()]
            self._require_once(name, len(places))
            if places:
                named[role] = places[0]
            elif role == "index" and self.reader.titles[0] in ("", "Unnamed: 0"):
                named[role] = 0  # row names, as pandas and R write them
            elif role == "index":
                raise ValueError(
                    f"{self.path} has no column {name!r}, and the IDs need that name in every "
                    f"table. It has {self.titles[:9]}. If rows lie above the header, pass "
                    f"--skip-rows. {TRANSPOSE_ADVICE}"
                )
        return named

    def _require_once(self, name: str, count: int) -> None:
        if count > 1:
            raise ValueError(
                f"{self.path} has {count} columns named {name!r}. Rename or remove all but one."
            )

    @property
    def feature_names(self) -> list[str]:
        """They are known once the rows have been read, since a list counts as many features."""
        return self.features.names

    def ids(self) -> Iterator[Any]:
        """The IDs as Arrow text, in a pass of their own."""
        with errors_naming(self.path):
            for batch in self.reader.batches([self.named["index"]]):
                ids = as_names(batch.column(0), from_csv=self.reader.is_csv).cast(pa.string())
                if ids.null_count and not self.empty_rows:  # this fails unless they are empty rows
                    deque(self._checked_batches({}), maxlen=0)
                yield ids.drop_null()

    def batches(self) -> Iterator[Batch]:
        with errors_naming(self.path):
            types = self._metadata_types()
            # Its threads must end before the folder and the database, however the import ends.
            yield from self.workspace.enter_context(ahead(self._checked_batches(types)))

    def _metadata_types(self) -> dict[int, ColumnType]:
        """Whether a column holds numbers is known only from all its cells, in a pass before."""
        types = {place: ColumnType(self.options, self.reader.is_csv) for place in self.metadata}
        places = sorted({*types, *self.named.values()})
        for batch in self.reader.batches(places) if types else ():
            if self.reader.is_csv and self.has_ids:  # a row of separators has no gaps to count
                batch = batch.filter(~_are_empty(batch))
            for place, kind in types.items():
                kind.observe(batch.column(places.index(place)))
        for place, kind in types.items():
            kind.warn_of_stray_text(f"Column {self.titles[place]!r} of {self.path}")
        return types

    def _checked_batches(self, types: dict[int, ColumnType]) -> Generator[Batch]:
        places: Sequence[int] = range(len(self.titles))
        if not self.reader.is_csv:
            places = sorted({*self.named.values(), *types, *self.features.places}) or [0]
        first, last = 0, Batch()
        # With gaps allowed and no ID to tell, a row of separators is a sample that lacks the view.
        keeps_empty_rows = self.options.missing == "allow" and not self.named
        with ahead(self.reader.batches(places)) as batches:
            for batch in batches:
                if self.reader.is_csv and not keeps_empty_rows:
                    batch = self._without_empty_rows(batch, first)
                if len(batch):
                    columns = dict(zip(places, batch.columns, strict=True))
                    yield (last := self._checked(columns, types, first))
                first += len(batch)
        if first == 0:
            raise ValueError(f"{self.path} has no rows of data.")
        self._n_rows = first
        if "index" in last and "values" in last and is_summary(name := last["index"][-1]):
            self._on_summary_row(name)

    def _on_summary_row(self, name: str) -> None:
        raise ValueError(f"The last row of {self.path}, {name!r}, is no sample. Remove it.")

    @property
    def inner_empty_rows(self) -> frozenset[int]:
        return frozenset(self.empty_rows - {0, self._n_rows})

    def _without_empty_rows(self, batch: Any, first: int) -> Any:
        if not (empty := _are_empty(batch)).any():
            return batch
        self.empty_rows.update((first + np.cumsum(~empty)[empty]).tolist())
        return batch.filter(~empty)

    def _checked(self, columns: dict[int, Any], types: dict[int, ColumnType], first: int) -> Batch:
        for place in self._nameless:
            self._require_empty(place, columns.get(place), first)
        batch: Batch = {place: kind.convert(columns[place]) for place, kind in types.items()}
        for role, place in self.named.items():
            batch[role] = self._names(place, columns[place], first)
        if self.features.places:
            try:
                batch["values"] = self.features.values([columns[i] for i in self.features.places])
            except BadCell as error:
                column, row = divmod(error.place, len(columns[self.features.places[0]]))
                place, row = self.features.places[column], first + row
                advice = self._advice(place, row) if _NO_REMEDY.search(str(error)) else ""
                raise ValueError(f"{self._cell(place, row)} {error}{advice}") from None
            if first == 0 and not self.has_ids:
                self._refuse_ids_among_features(batch["values"])
        return batch

    def _refuse_ids_among_features(self, values: Array) -> None:
        """Numbered samples would pass for a feature, and one that all the views share."""
        for column, name in enumerate(self.feature_names):
            if _NAME_OF_IDS.fullmatch(name) and not (values[:, column] % 1).any():
                raise ValueError(
                    f"Column {name!r} of {self.path} seems to hold IDs. {ID_ADVICE.format(name)}"
                )

    def _advice(self, place: int, row: int) -> str:
        advice = " Name the column with --id, --label, --metadata-column or --drop, or mend it."
        advice += " If rows lie above the header, pass --skip-rows." * (row == 0)
        return advice + f" {TRANSPOSE_ADVICE}" * (row == place == 0)

    def _cell(self, place: int, row: int) -> str:
        return f"Column {self.titles[place]!r:.80} of {self.path}, in data row {row + 1},"

    def _require_empty(self, place: int, cells: Any, first: int) -> None:
        """A column with no name may be one that a last separator makes, or a count of the rows."""
        if cells is not None and len(given := as_names(cells, from_csv=True).drop_null()):
            if first == 0:  # pandas counts from 0, and R from 1
                self._first_count = int(given[0].as_py() != "0")
            counts = pa.array(self._first_count + first + np.arange(len(cells))).cast(pa.string())
            if place == 0 and given.equals(counts):
                return
            title = self.titles[place]
            remedy = f"If it holds row names, pass --id {title} or " if place == 0 else "Pass "
            raise ValueError(
                f"{self.path} has a column with no name, which starts with {given[0].as_py()!r}. "
                f"{remedy}--drop {title}. If a title lies above the header, pass --skip-rows. "
                + TRANSPOSE_ADVICE
            )

    def _names(self, place: int, cells: Any, first: int) -> Array:
        names = as_names(cells, from_csv=self.reader.is_csv)
        if names.null_count and not (self.is_metadata and place != self.named["index"]):
            row = pc.index(names.is_null(), True).as_py()
            fault = "has a missing value, and every row needs one there."
            if self.reader.is_csv and not cells[row].is_valid:
                fault = "holds NA or the like, which marks a gap. If it is a name, pass --keep-na."
            raise ValueError(f"{self._cell(place, first + row)} {fault}")
        if is_text(names) and (row := pc.index(pc.match_substring(names, "\n"), True).as_py()) >= 0:
            raise ValueError(
                f"{self._cell(place, first + row)} holds a line break. Is a quote open?"
            )
        return np.asarray(names.to_numpy(zero_copy_only=False))


def _are_empty(batch: Any) -> Array:
    empty = np.ones(len(batch), bool)
    for place in range(batch.num_columns):
        is_empty = pc.equal(pc.utf8_trim_whitespace(batch.column(place)), "").fill_null(False)
        empty &= is_empty.to_numpy(zero_copy_only=False)
        if not empty.any():
            break
    return empty
