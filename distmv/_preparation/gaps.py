"""Finds the missing cells of a block."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from distmv._data.views import require_finite
from distmv._utils.arrays import Array, Rows, float_type
from distmv._utils.caching import cached_property
from distmv._utils.jit import compiled


@dataclass(frozen=True)
class Gaps:
    """The missing cells of the rows that have the view, in row order."""

    values: Rows  # the block as floats, which may be the block itself
    starts: Array  # of each row's cells among `columns`, and then their number
    columns: Array
    shares: Array  # of each row's cells. It is 1 if the row lacks the view.

    @classmethod
    def of(cls, block: Rows, name: str, first_row: int, *, allowed: bool) -> "Gaps":
        dtype, (n_rows, width) = float_type(block.dtype), block.shape
        if sp.issparse(block):
            values = block.astype(dtype, copy=False)
        else:
            values = np.ascontiguousarray(block, dtype)
        counts, is_finite = np.zeros(n_rows, np.int64), False
        if allowed and sp.issparse(block):
            is_gap = np.isnan(values.data)
            counts = np.diff(np.searchsorted(np.flatnonzero(is_gap), values.indptr))
        elif allowed:
            is_finite = _count_gaps(values, counts)
        listed = np.where(counts < width, counts, 0)
        starts = np.r_[0, np.cumsum(listed)]
        columns = np.empty(starts[-1], np.int32)
        if len(columns) and sp.issparse(block):
            columns[:] = values.indices[is_gap][np.repeat(listed > 0, counts)]
        elif len(columns):
            _list_gaps(values, starts, columns)
        gaps = cls(values, starts, columns, counts / width)
        if not is_finite:
            require_finite(gaps.zeroed if counts.any() else values, name, first_row)
        return gaps

    @cached_property
    def rows(self) -> Array:
        return np.repeat(np.arange(len(self.shares)), np.diff(self.starts))

    @cached_property
    def zeroed(self) -> Rows:
        """The values, with 0 for every NaN."""
        if not self.shares.any():
            return self.values
        zeroed = self.values.copy()
        stored = zeroed.data if sp.issparse(zeroed) else zeroed
        stored[np.isnan(stored)] = 0
        return zeroed

    def with_cells(self, cells: Array) -> Rows:
        """A copy of the values, with these in the gaps and 0 in the rows that lack the view."""
        if not sp.issparse(filled := self.zeroed.copy()):
            filled[self.rows, self.columns] = cells
            return filled
        has_view = np.repeat(self.shares < 1, np.diff(filled.indptr))
        filled.data[np.isnan(self.values.data) & has_view] = cells
        return filled


@compiled
def _count_gaps(values: Array, counts: Array) -> bool:
    """Also says whether all the other cells are finite."""
    n_infinite = 0
    for row in range(len(values)):
        cells, count = values[row], 0
        for column in range(len(cells)):
            count += cells[column] != cells[column]
            n_infinite += abs(cells[column]) == np.inf
        counts[row] = count
    return n_infinite == 0


@compiled
def _list_gaps(values: Array, starts: Array, columns: Array) -> None:
    for row in range(len(values)):
        cells, place, column, stop = values[row], np.uint64(starts[row]), 0, starts[row + 1]
        while place < np.uint64(stop):  # a test of the cell would be mispredicted at each gap
            columns[place] = column
            place += np.uint64(cells[np.uint64(column)] != cells[np.uint64(column)])
            column += 1
