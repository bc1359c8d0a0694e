"""Tells gross outliers, such as a code of -9999, from the bulk of a view's rows."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from distmv._data.summary import ViewSummary
from distmv._utils.arrays import Array, Rows, dense

# A gross outlier is this many times as far from the middle as all but 2% of the rows.
_GROSS = 10
_BULK_ROWS = 250
# So many rows that are far in every view are a cluster, which the views may share.
LEAST_CLUSTER = 3


@dataclass(frozen=True)
class Bulk:
    """Where nearly all of a view's rows lie."""

    origin: Array  # is subtracted before any product, unless it is 0
    suspects: Array  # columns whose variance is far more than their bulk's
    middle: Array
    widths: Array
    limit: float

    @classmethod
    def of(cls, summary: ViewSummary) -> "Bulk":
        stats, rows = summary.stats, summary.sample
        columns = np.arange(rows.shape[1])
        if sp.issparse(rows):  # the bulk of any other column is 0
            columns = np.flatnonzero(np.bincount(rows.indices, minlength=1) > rows.shape[0] / 2)
            rows = rows[:, columns]
        some = dense(rows[:: 1 + rows.shape[0] // _BULK_ROWS])
        trimmed = min(len(some) // 50 + 1, (len(some) - 1) // 2)
        low, middle, high = np.sort(some.T, axis=1).T[[trimmed, len(some) // 2, -1 - trimmed]]
        widths, origin = high.astype(np.float64) - low, np.zeros(len(stats.mean))
        if not sp.issparse(rows) and (np.abs(middle) > 1e3 * np.maximum(widths, 1e-300)).any():
            origin[:] = middle
        is_suspect = (stats.deviation[columns] > widths / 2) & (widths > 0)
        limit = np.inf
        if is_suspect.any():
            squares = np.square(
                (some - middle.astype(float)) / np.where(widths > 0, widths, np.inf)
            )
            limit = _GROSS**2 * np.sort(squares.sum(axis=1))[-1 - trimmed]
        parts = columns[is_suspect], middle[is_suspect].astype(np.float64), widths[is_suspect]
        return cls(origin, *parts, limit)

    def holds(self, rows: Rows) -> Array:
        if not len(self.suspects):
            return np.ones(rows.shape[0], bool)
        distances = np.square((dense(rows[:, self.suspects]) - self.middle) / self.widths)
        return np.asarray(np.nansum(distances, axis=1) <= self.limit)
