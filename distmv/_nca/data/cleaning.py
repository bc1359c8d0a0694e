"""What `fit` and `transform` both do to a cell that is empty, or far outside its column's bulk."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from distmv._projections.base import Projection
from distmv._projections.linear import LinearProjection
from distmv._utils.arrays import Array, Rows, float_type


@dataclass(frozen=True)
class Cleaner:
    """Leaves every value within `bounds` as it is. Infinity is passed on, to be refused."""

    bounds: Array  # (2, n_columns): the lowest and the highest
    # For each bound, the unit in which values beyond it grow as their logarithm. Where it is 0,
    # they are taken for errors, and become the median.
    tail_units: Array
    medians: Array
    fills_gaps: bool

    def __call__(self, rows: Rows) -> Rows:
        if sp.issparse(rows):
            return self._sparse(rows)
        (odd,) = np.nonzero(~((rows >= self.bounds[0]) & (rows <= self.bounds[1])).ravel())
        if not len(odd):
            return rows
        cleaned = np.array(rows, float_type(rows.dtype), order="C")
        cells = cleaned.reshape(-1)
        cells[odd] = self._replaced(cells[odd], odd % rows.shape[1])
        return cleaned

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
