"""Gives each column of metadata one type, which holds its values and its gaps."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distmv._importers.table_options import TableOptions
from distmv._importers.tables.cells import as_names, as_numbers, count_numbers
from distmv._utils.arrays import Array
from distmv._utils.notices import warn

_EXACT_IN_FLOATS = 2**53
_ISO_DATE = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?$"


class ColumnType:
    """A gap is NaN among numbers, NaT among dates, and empty among text."""

    def __init__(self, options: TableOptions, from_csv: bool) -> None:
        self._options, self._from_csv = options, from_csv
        self._n_cells = self._n_present = self._n_numbers = self._n_whole = self._n_names = 0
        self._n_dates = self._n_other_marks = 0

    def observe(self, cells: Any) -> None:
        names = as_names(cells, from_csv=self._from_csv)
        self._n_cells += len(cells)
        self._n_names += len(names) - names.null_count
        if self._from_csv:
            present, numbers, whole = count_numbers(cells, self._options)
            other_mark = "," if self._options.decimal == "." else "."
            self._n_other_marks += _count_matches(names, rf"^[-+]?\d+[{other_mark}]\d+$")
            if n_dates := _count_matches(names, _ISO_DATE):
                with suppress(pa.ArrowInvalid):  # such as a thirteenth month
                    names.cast(pa.timestamp("s"))
                    self._n_dates += n_dates
        else:
            present, whole = len(cells) - cells.null_count, 0
            is_exact = pa.types.is_integer(cells.type) and present
            is_exact = is_exact and pc.max(pc.abs(cells)).as_py() < _EXACT_IN_FLOATS
            numbers = present if is_exact else 0
        self._n_present += present
        self._n_numbers += numbers
        self._n_whole += whole

    def warn_of_stray_text(self, name: str) -> None:
        n_others, n_like = self._n_present - self._n_numbers, self._n_numbers + self._n_other_marks
        if self._from_csv and n_others and n_like > 0.8 * self._n_present:
            warn(
                f"{name} holds numbers, except in {n_others} of its cells. It is kept as text, so "
                "each of its values counts as a category."
                + " Does it need --decimal or --thousands?"
                * bool(self._n_other_marks)
            )

    def convert(self, cells: Any) -> Array:
        all_numbers = 0 < self._n_numbers == self._n_present
        if self._from_csv and all_numbers:
            numbers = as_numbers(cells, self._options)
            return numbers.astype(np.int64) if self._n_whole == self._n_cells else numbers
        cells = as_names(cells, from_csv=self._from_csv)
        if 0 < self._n_dates == self._n_names:
            cells = cells.cast(pa.timestamp("s"))
        kind, is_full = cells.type, self._n_names == self._n_cells
        if pa.types.is_nested(kind):
            cells = pa.array([str(cell or "") for cell in cells.to_pylist()], pa.string())
        is_date = pa.types.is_date(kind) or pa.types.is_timestamp(kind)
        is_plain = is_full and (pa.types.is_integer(kind) or pa.types.is_boolean(kind))
        if pa.types.is_floating(kind) or (all_numbers and not is_full):
            cells = cells.cast(pa.float64())
        elif not (is_date or is_plain):
            cells = cells.cast(pa.string()).fill_null("")
        return np.asarray(cells.to_numpy(zero_copy_only=False))


def _count_matches(cells: Any, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(cells, pattern), min_count=0).as_py())
