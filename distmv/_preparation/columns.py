"""The fitted step from a view's rows, as they come, to complete rows without their confounds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distmv._preparation.factors import fill_residuals, precision_parts
from distmv._preparation.gaps import Gaps
from distmv._utils.arrays import Array, Rows, dense, tiles
from distmv._utils.jit import compiled
from distmv._utils.scratch import scratch

_TILE_BYTES = 2**19


@dataclass(frozen=True)
class Treatment:
    """What a model needs done to one view."""

    is_linear: bool = False
    keeps_values: bool = False  # its kernel has no meaning for residuals
    is_gram: bool = False


@dataclass(frozen=True)
class ColumnPreparation:
    mean: Array  # where the confounds are at their average
    effects: Array  # of each regressor on each column
    subtracts: bool  # or else the confounds are removed from the features alone
    explained: Array  # columns of which the confounds leave only rounding
    mix: Array  # U and Ψ of the factor model
    unique: Array
    lowest: Array  # that a fill may be

    def keeps_sparse(self, is_sparse: bool) -> bool:
        return is_sparse and not self.subtracts

    def __call__(self, gaps: Gaps, expanded: Rows, basis: Array) -> Rows:
        """The prepared rows. One that lacks the view is finite, and means nothing.

        No row's rounding depends on the others, so it is the same in every pass and sample.
        """
        if not self.subtracts and not len(gaps.columns):
            return gaps.with_cells(np.empty(0))
        effects = basis @ np.vstack([self.mean, self.effects])
        if not self.subtracts:
            return gaps.with_cells(self._fills(gaps, expanded, effects))
        out, mean = np.empty(gaps.values.shape, gaps.values.dtype), np.array(self.mean)
        for tile, residuals in self._residuals(gaps, expanded, effects):
            _add_to_rows(residuals, mean, out[tile])
        out[:, self.explained] = mean[self.explained]
        return out

    def _residuals(
        self, gaps: Gaps, expanded: Rows, effects: Array
    ) -> Iterator[tuple[slice, Array]]:
        """What the mean and the confounds leave of each tile of rows, with its gaps filled."""
        terms, precision = (expanded.indices, expanded.data), precision_parts(self.mix, self.unique)
        for tile in tiles(len(gaps.shares), 8 * len(self.mean), _TILE_BYTES):
            starts = gaps.starts[tile.start : tile.stop + 1]
            if starts[0] == starts[-1] and not self.subtracts:
                continue
            residuals = scratch("residuals", (len(starts) - 1, len(self.mean)), np.float64)
            rows = dense(gaps.values[tile])
            _subtract_effects(rows, expanded.indptr[tile.start :], *terms, effects, residuals)
            if self.mix.size and starts[0] < starts[-1]:
                fill_residuals(residuals, starts, gaps.columns, precision)
            yield tile, residuals

    def _fills(self, gaps: Gaps, expanded: Rows, effects: Array) -> Array:
        """The value of each missing cell."""
        values, terms = np.zeros(len(gaps.rows)), (expanded.indices, expanded.data)
        _add_effects(gaps.rows, gaps.columns, expanded.indptr, *terms, effects, values)
        for tile, residuals in self._residuals(gaps, expanded, effects) if self.mix.size else ():
            cells = slice(gaps.starts[tile.start], gaps.starts[tile.stop])
            values[cells] += residuals[gaps.rows[cells] - tile.start, gaps.columns[cells]]
        return np.asarray(np.maximum(values, self.lowest[gaps.columns]))


@compiled
def _subtract_effects(
    rows: Array, starts: Array, places: Array, terms: Array, effects: Array, out: Array
) -> None:
    """`rows - terms @ effects` for sparse rows of terms, and 0 where that is NaN."""
    width = rows.shape[1]
    for row in range(len(rows)):
        out[row] = 0
        entry, stop = starts[row], starts[row + 1]
        while entry < stop:  # four at a time, which spares most loads and stores
            b, c, d = min(entry + 1, stop - 1), min(entry + 2, stop - 1), min(entry + 3, stop - 1)
            ta, tb = terms[entry], terms[b] * (entry + 1 < stop)
            tc, td = terms[c] * (entry + 2 < stop), terms[d] * (entry + 3 < stop)
            pa, pb = np.uint64(places[entry]), np.uint64(places[b])
            pc, pd = np.uint64(places[c]), np.uint64(places[d])
            for j in range(width):
                first = ta * effects[pa, j] + tb * effects[pb, j]
                out[row, j] += first + tc * effects[pc, j] + td * effects[pd, j]
            entry += 4
        for j in range(width):
            value = rows[row, j] - out[row, j]
            out[row, j] = value if value == value else 0.0


@compiled
def _add_effects(
    rows: Array,
    columns: Array,
    starts: Array,
    places: Array,
    terms: Array,
    effects: Array,
    out: Array,
) -> None:
    """`terms @ effects`, at these cells only."""
    for cell in range(len(rows)):
        for entry in range(starts[rows[cell]], starts[rows[cell] + 1]):
            out[cell] += terms[entry] * effects[places[entry], columns[cell]]


@compiled
def _add_to_rows(rows: Array, mean: Array, out: Array) -> None:
    for row in range(len(rows)):
        for column in range(len(mean)):
            out[row, column] = rows[row, column] + mean[column]
