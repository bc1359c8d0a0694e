"""What `fit` and `transform` both do to a cell that is empty, or far outside its column's bulk."""

from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from distmv._linalg.blas import matmul
from distmv._projections.base import Projection
from distmv._projections.linear import LinearProjection
from distmv._utils.arrays import Array, Rows, dense, float_type, tiles

_WIDEST_REGRESSION = 300  # in a wider row, one cell hardly matters
_REGRESSION_ROUNDS, _LEAST_RIDGE, _FARTHEST_LEARNED = 3, 1e-3, 12


@dataclass(frozen=True)
class Cleaner:
    """Leaves every value within `bounds` as it is. Infinity is passed on, to be refused."""

    bounds: Array  # (2, n_columns): the lowest and the highest
    # For each bound, the unit in which values beyond it grow as their logarithm. Where it is 0,
    # they are taken for errors, and are filled like gaps.
    tail_units: Array
    medians: Array
    fills_gaps: bool
    # With these, a cell is filled by regression on the rest of its row, and not by the median.
    units: Array | None = None
    precision: Array | None = None  # of the columns, less their medians and in those units

    def __call__(self, rows: Rows) -> Rows:
        if sp.issparse(rows) and (self.precision is None or not rows.shape[0]):
            return self._sparse(rows)
        if sp.issparse(rows):
            parts = (self(dense(rows[tile])) for tile in tiles(rows.shape[0], 8 * rows.shape[1]))
            return sp.vstack(list(map(sp.csr_array, parts)), "csr", float_type(rows.dtype))
        (odd,) = np.nonzero(~((rows >= self.bounds[0]) & (rows <= self.bounds[1])).ravel())
        if not len(odd):
            return rows
        cleaned = np.array(rows, float_type(rows.dtype), order="C")
        cells, columns = cleaned.reshape(-1), odd % rows.shape[1]
        cells[odd] = self._replaced(cells[odd], columns)
        if self.precision is not None:
            self._regress(cleaned, odd[cells[odd] == self.medians[columns].astype(cells.dtype)])
        return cleaned

    def _regress(self, rows: Array, holes: Array) -> None:
        """Move these cells, which hold medians, to their means given the rest of the row."""
        assert self.precision is not None
        assert self.units is not None
        down, across = np.divmod(holes, width := rows.shape[1])
        counts = np.bincount(down)[down]
        for count in np.unique(counts):  # rows with equally many holes are solved together
            which, places = (
                down[counts == count][::count],
                across[counts == count].reshape(-1, count),
            )
            for tile in tiles(len(which), 8 * (width + count**2)):
                chosen, at = which[tile], places[tile]
                known = (rows[chosen] - self.medians) / self.units
                known[~np.isfinite(known)] = 0  # such a row is about to be refused
                pulls = np.take_along_axis(matmul(known, self.precision), at, axis=1)
                moves = np.linalg.solve(
                    self.precision[at[..., None], at[:, None]], pulls[..., None]
                )
                filled = self.medians[at] - moves[..., 0] * self.units[at]
                rows[chosen[:, None], at] = np.clip(filled, *self.bounds[:, at])

    def with_regression(self, sample: Rows, factor: Array) -> "Cleaner":
        """Learned from a sample of rows, with `factor` for standardising the columns.

        Neighbours often differ only in a contrast of similar columns, which a median would wreck.
        """
        (n_rows, width), cleaner = sample.shape, self
        if width > _WIDEST_REGRESSION:
            return self
        units, ridge = 1 / np.where(factor > 0, factor, 1), _LEAST_RIDGE + (width / n_rows) ** 2
        for _ in range(_REGRESSION_ROUNDS):
            known = (dense(cleaner(sample)) - self.medians) * factor
            np.clip(known, -_FARTHEST_LEARNED, _FARTHEST_LEARNED, out=known)
            moments = matmul(known.T, known) / n_rows + ridge * np.eye(width)
            cleaner = replace(self, units=units, precision=np.linalg.inv(moments))
        return cleaner

    def _sparse(self, rows: Rows) -> Rows:
        cleaned = sp.csr_array(rows, dtype=float_type(rows.dtype), copy=True)
        values, columns = cleaned.data, cleaned.indices
        odd = ~((values >= self.bounds[0, columns]) & (values <= self.bounds[1, columns]))
        values[odd] = self._replaced(values[odd], columns[odd])
        # Where zero is itself an outlier, the column is nearly full, and so can be made full.
        (full,) = np.nonzero((self.bounds[0] > 0) | (self.bounds[1] < 0))
        down, across = np.nonzero(rows[:, full].toarray() == 0) if len(full) else (full, full)
        if not len(down):
            return cleaned
        stored = sp.csr_array(rows != 0, dtype=cleaned.dtype)
        zeros = self._replaced(np.zeros(len(down)), full[across]).astype(cleaned.dtype)
        return cleaned * stored + sp.csr_array((zeros, (down, full[across])), rows.shape)

    def _replaced(self, values: Array, columns: Array) -> Array:
        side = (values > self.bounds[1, columns]).astype(np.intp)
        bound, unit = self.bounds[side, columns], self.tail_units[side, columns]
        with np.errstate(invalid="ignore", divide="ignore"):
            drawn_in = bound + (2 * side - 1) * unit * np.log1p(np.abs(values - bound) / unit)
        is_gap = np.isnan(values)
        replaced = np.where((unit > 0) & ~is_gap, drawn_in, self.medians[columns])
        return np.where(np.isfinite(values) | (is_gap & self.fills_gaps), replaced, values)


@dataclass
class CleanedProjection(Projection):
    """A linear map of the cleaned rows."""

    cleaner: Cleaner
    linear: LinearProjection

    def __post_init__(self) -> None:
        self.weights = self.linear.weights

    @property
    def row_work(self) -> float:
        return self.linear.row_work + 200 * len(self.weights)

    def __call__(self, rows: Rows) -> Array:
        return self.linear(self.cleaner(rows))

    def checked(self, rows: Rows, name: str, first_row: int) -> Array:
        return self.linear.checked(self.cleaner(rows), name, first_row)


def after_cleaning(cleaner: Cleaner | None, linear: LinearProjection) -> Projection:
    return linear if cleaner is None else CleanedProjection(cleaner, linear)


def no_bounds(width: int) -> Array:
    return np.repeat([[-np.inf], [np.inf]], width, axis=1)
