"""A table with its features in rows, turned on disk so that memory holds only a block of it."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distmv._importers.table_options import TableOptions
from distmv._importers.tables.cells import GAPS, as_names, count_numbers, is_text
from distmv._importers.tables.metadata import ColumnType
from distmv._importers.tables.parts import Parts
from distmv._importers.tables.table import Batch, Table, column_titles, is_summary, open_reader
from distmv._importers.tables.workspace import Workspace
from distmv._utils.arrays import spans
from distmv._utils.notices import warn

_BLOCK_BYTES = 32 * 2**20
# Programs that count reads put these beside the samples. They are numbers, and would pass for one.
_ABOUT_FEATURES = ("start", "end", "length", "effective_length", "entrez_gene_id")


class TransposedTable(Table):
    """As it lies in the file, the table's "IDs" name the features, and its "features" the rows."""

    def __init__(self, parts: Parts, options: TableOptions, workspace: Workspace) -> None:
        # A gene may be called NA. Among numbers, that is a gap in any case.
        turned = replace(options, label_column=None, metadata_columns=(), keep_na=True)
        turned = replace(turned, id_column=options.id_column or "")
        reader = open_reader(parts, turned, workspace, transposed=True)
        titles = column_titles(reader)
        kept = [place for place, title in enumerate(titles) if title not in options.drop]
        if len(kept) < 2:
            raise ValueError(f"{parts.path} needs a column of names, and one for each sample.")
        names = min((i for i in reader.index_places if titles[i] != "__index__"), default=kept[0])
        super().__init__(parts, reader, replace(turned, id_column=titles[names]), workspace)
        self.disorder, self._feature_names = None, list[str]()
        self._not_features = {*options.drop, options.label_column, *options.metadata_columns}
        self.has_ids = options.header is not False
        self._ids = [titles[place] for place in self.features.places]
        if not options.keep_na and (gap := next((i for i in self._ids if i in GAPS), None)):
            raise ValueError(f"{self.path} has the ID {gap}. If it is a name, pass --keep-na.")
        others = [name for name in self._ids if name.lower() in _ABOUT_FEATURES]
        for name in (*others, *filter(is_summary, self._ids[-1:])):
            raise ValueError(f"A column of {self.path} is no sample. Pass --drop {name!r}.")

    def _on_summary_row(self, name: str) -> None:
        if name not in self._not_features:
            warn(f"The last feature of {self.path} is {name!r}. If it is none, pass --drop.")

    @property
    def feature_names(self) -> list[str]:
        return self._feature_names

    def ids(self) -> Iterator[Any]:
        yield pa.array(self._ids)

    def _checked(self, columns: dict[int, Any], types: dict[int, ColumnType], first: int) -> Batch:
        """A row that will be dropped may hold text, such as the samples' classes."""
        names = as_names(columns[self.named["index"]], from_csv=self.reader.is_csv)
        dropped = pa.array(self.options.drop, pa.string())
        if pc.any(is_dropped := pc.is_in(names.cast(pa.string()), dropped)).as_py():
            for place in self.features.places:
                if is_text(columns[place]):
                    columns[place] = pc.if_else(is_dropped, "0", columns[place])
        return super()._checked(columns, types, first)

    def _advice(self, place: int, row: int) -> str:
        return " Name its row or its column with --drop, or mend it. Labels go in --metadata."

    def _names(self, place: int, cells: Any, first: int) -> Any:
        """If the first column were a sample, it would be lost without a word."""
        names = super()._names(place, cells, first)
        if first == 0 and self.reader.titles[place]:
            text = cells if is_text(cells) else cells.cast(pa.string())
            _, numbers, whole = count_numbers(text, self.options)
            if numbers == len(names) and (whole < numbers or len(set(names)) < numbers):
                raise ValueError(
                    f"The first column of {self.path} must name the features, but it holds values "
                    f"such as {names[0]}. Add a column of names."
                )
        return names

    def batches(self) -> Iterator[Batch]:
        dtype, n_rows, widths = self.features.dtype, len(self._ids), []
        drop = self._not_features
        with tempfile.TemporaryFile(dir=self.workspace.folder) as file:
            for batch in super().batches():
                names = list(map(str, batch["index"]))
                self.titles += [name for name in names if name in drop]  # they are known names now
                kept = [name not in drop for name in names]
                self._feature_names += [name for name in names if name not in drop]
                strip = batch["values"] if all(kept) else batch["values"][kept]
                if strip.shape[1] != n_rows:
                    raise ValueError(f"{self.path} holds lists, so it cannot be transposed.")
                file.write(np.ascontiguousarray(strip.T).data)
                widths.append(len(strip))
            if not (n_features := sum(widths)):
                raise ValueError(f"Every row of {self.path} is dropped.")
            for rows in spans(n_rows, max(_BLOCK_BYTES // (n_features * dtype.itemsize), 1)):
                values, start = np.empty((rows.stop - rows.start, n_features), dtype), 0
                for width in filter(None, widths):
                    file.seek((start * n_rows + rows.start * width) * dtype.itemsize)
                    read = np.frombuffer(file.read(len(values) * width * dtype.itemsize), dtype)
                    values[:, start : start + width] = read.reshape(-1, width)
                    start += width
                ids: Batch = {"index": np.array(self._ids[rows], object)} if self.has_ids else {}
                yield ids | {"values": values}
        self.empty_rows.clear()  # they lay between features
