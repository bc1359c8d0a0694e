"""Column means and variances that merge across blocks, and their removal from rows."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._linalg.centred_sums import CentredSums
from distmv._utils.arrays import Array, Rows, dense, loop_order, spans, tiles
from distmv._utils.caching import cached_property
from distmv._utils.scratch import scratch

_CACHE_BYTES = 2**18


class ColumnStats(CentredSums):
    """Each column's mean, and the sum of its squared deviations."""

    @classmethod
    def of(cls, rows: Rows) -> "ColumnStats":
        count, width = rows.shape
        if sp.issparse(rows):
            zeros = count - np.bincount(rows.indices, minlength=width)
            mean = np.bincount(rows.indices, rows.data, width) / count
            # A second step removes the rounding of the first, so that constants are exact.
            mean += (
                np.bincount(rows.indices, rows.data - mean[rows.indices], width) - zeros * mean
            ) / count
            stored = np.bincount(rows.indices, (rows.data - mean[rows.indices]) ** 2, width)
            return cls(count, mean, stored + zeros * mean**2)
        # Measuring from a row of the data loses nothing to an offset, and keeps constants exact.
        origin = rows[0].astype(np.float64)
        sums, squares = np.zeros(width), np.zeros(width)
        step = max(_CACHE_BYTES // (8 * width), 16)
        buffer = np.empty_like(rows[:step], np.float64, loop_order(rows))
        for tile in spans(count, step):
            shifted = buffer[: tile.stop - tile.start]
            shifted[:] = rows[tile]
            shifted -= origin
            sums += np.einsum("ij->j", shifted)
            squares += np.einsum("ij,ij->j", shifted, shifted)
        return cls(count, origin + sums / count, np.maximum(squares - sums**2 / count, 0))

    def product(self, deviation: Array) -> Array:
        return deviation**2

    @property
    def varies(self) -> Array:
        """Which columns differ by more than the rounding of their mean."""
        return np.sqrt(self.products / self.count) > 4 * np.finfo(float).eps * np.abs(self.mean)

    @property
    def deviation(self) -> Array:
        """Standard deviations, with 1 for a constant column."""
        return np.where(self.varies, np.sqrt(self.products / self.count), 1.0)

    @property
    def spread_ratio(self) -> float:
        """How many times the widest column's standard deviation is that of the narrowest."""
        deviations = self.deviation[self.varies]
        return float(deviations.max() / deviations.min()) if len(deviations) else 1.0

    def coarse_scaling(self) -> "Scaling":
        """Standardises to about six digits, and so is the same however the sums were rounded."""
        mantissa, exponent = np.frexp(self.deviation)
        grid = np.ldexp(1.0, exponent - 20)
        shift = np.where(self.varies, np.round(self.mean / grid) * grid, self.mean)
        return Scaling(shift, 1 / (np.round(mantissa * 2**20) * grid))


def a_few_rows(rows: Rows) -> Array:
    """Up to 32 evenly spaced rows, and fewer if they are very wide."""
    count = min(max(2**17 // rows.shape[1], 6), 32)
    return dense(rows[:: 1 + rows.shape[0] // count])


def robust_origin(rows: Rows) -> Array:
    """A point among the rows that no outlier can move, for kernels that allow any origin."""
    some = a_few_rows(rows)
    return np.asarray(np.sort(some, axis=0)[len(some) // 2], np.float64)


@dataclass(frozen=True)
class Scaling:
    """The map `(x - shift) * factor`, column by column."""

    shift: Array
    factor: Array

    @staticmethod
    @lru_cache(maxsize=8)
    def identity(width: int) -> "Scaling":
        return Scaling(np.zeros(width), np.ones(width))

    @cached_property
    def is_identity(self) -> bool:
        return not self.shift.any() and bool((self.factor == 1).all())

    def of_columns(self, columns: slice) -> "Scaling":
        return Scaling(self.shift[columns], self.factor[columns])

    def times(self, constant: float) -> "Scaling":
        return Scaling(self.shift, self.factor * constant)

    def __call__(self, rows: Rows, dtype: Any = np.float64, out: Array | None = None) -> Array:
        """Dense scaled rows. The offset goes before any rounding to `dtype`."""
        if out is None:
            out = np.empty(rows.shape, dtype)
        direct, order = out.dtype == np.float64 and out.flags.c_contiguous, loop_order(out)
        for tile in tiles(rows.shape[0], 8 * rows.shape[1], _CACHE_BYTES):
            target = out[tile]
            if not direct and order == "F":
                target = scratch("shifted rows", target.T.shape, np.float64).T
            elif not direct:
                target = scratch("shifted rows", target.shape, np.float64)
            shifted = np.subtract(dense(rows[tile]), self.shift, out=target, order=order)
            np.multiply(shifted, self.factor, out=shifted, order=order)
            if not direct:
                out[tile] = shifted
        return out

    def keeping_sparse(self, rows: Rows, shifted: Array) -> Rows:
        """Sparse scaled rows, in which only the columns marked in `shifted` lose their shift."""
        scaled, shift = sp.csr_array(rows, dtype=np.float64, copy=True), self.shift * shifted
        if shift.any():
            scaled -= sp.csr_array(np.ones((rows.shape[0], 1))) @ sp.csr_array([shift])
        scaled.data *= self.factor[scaled.indices]
        return scaled
