"""Turns the columns of features in a batch into one matrix."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distmv._importers.table_options import TableOptions
from distmv._importers.tables.cells import BadCell, as_numbers, flattened, is_text
from distmv._utils.arrays import Array


class Features:
    """A `BadCell` from here counts the cells down each column in turn."""

    def __init__(
        self, places: list[int], titles: list[str], dtype: np.dtype[Any], options: TableOptions
    ) -> None:
        self.places, self.dtype, self._titles, self._options = places, dtype, titles, options
        self._lengths: dict[int, int] | None = None  # of the columns that hold lists

    @property
    def names(self) -> list[str]:
        lengths, names = self._lengths or {}, []
        for column, title in enumerate(self._titles):
            in_list = column in lengths
            names += [f"{title}_{i}" for i in range(lengths[column])] if in_list else [title]
        return names

    def values(self, columns: list[Any]) -> Array:
        n_rows = len(columns[0])
        if self._lengths is None:
            self._lengths = {i: 0 for i, cells in enumerate(columns) if _holds_lists(cells)}
        with np.errstate(over="ignore"):  # what overflows is refused as infinite
            if all(map(is_text, columns)) and not self._lengths:  # one call, however many columns
                numbers = as_numbers(pa.concat_arrays(columns), self._options)
                values = np.ascontiguousarray(numbers.reshape(-1, n_rows).T, self.dtype)
            else:
                parts = [self._column(column, cells) for column, cells in enumerate(columns)]
                values = np.concatenate(parts).T.astype(self.dtype, "C")
        allow = self._options.missing == "allow"
        if (bad := np.isinf(values) if allow else ~np.isfinite(values)).any():
            row, feature = np.argwhere(bad)[0]
            ends = np.cumsum([self._lengths.get(column, 1) for column in range(len(columns))])
            fault = "has a missing value. Pass --missing allow to keep such gaps."
            fault = fault if np.isnan(values[row, feature]) else "has an infinite value."
            raise BadCell(int(np.searchsorted(ends, feature, "right") * n_rows + row), fault)
        return values

    def _column(self, column: int, cells: Any) -> Array:
        """One column's features × rows."""
        try:
            if self._lengths and column in self._lengths:
                return self._lists(column, cells, self._lengths).T
            if pa.types.is_dictionary(cells.type):
                cells = cells.cast(cells.type.value_type)
            if is_text(cells):
                return as_numbers(cells, self._options)[None]
            if not pa.types.is_floating(cells.type):
                cells = cells.cast(pa.float64(), safe=False)
            return np.asarray(cells.to_numpy(zero_copy_only=False))[None]
        except BadCell as error:
            raise BadCell(column * len(cells) + error.place, str(error)) from None
        except pa.ArrowNotImplementedError:
            fault = f"has the type {cells.type}, which holds no numbers."
            raise BadCell(column * len(cells), fault) from None

    def _lists(self, column: int, cells: Any, known: dict[int, int]) -> Array:
        numbers, lengths = flattened(cells)
        present = lengths > 0
        length = known[column] = known[column] or int(lengths[present.argmax()])
        if length <= 0:
            raise BadCell(0, "has no list, and nor have the rows that follow it.")
        if (odd := np.flatnonzero(present & (lengths != length))).size:
            fault = f"has a list of {lengths[odd[0]]} numbers, but the first has {length}."
            raise BadCell(int(odd[0]), fault)
        values = np.full((len(cells), length), np.nan)
        values[present] = numbers.reshape(-1, length)
        return values


def _holds_lists(cells: Any) -> bool:
    if not is_text(cells):
        return isinstance(cells.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    first = cells[0].as_py()
    if first:  # a call for each of many columns would cost more than reading them
        return bool(first.lstrip().startswith("["))
    return bool(pc.any(pc.starts_with(cells, "[")).as_py())
