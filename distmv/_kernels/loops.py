"""Compiled loops for the parts of a kernel that are not a matrix product."""

import numpy as np

from distmv._utils.arrays import Array, tiles
from distmv._utils.jit import compiled, exp2

# For fewer entries than this, loading compiled code costs more than it saves.
_WORTH_COMPILING = 2**16
_CACHE_BYTES = 2**17


def gaussian_from_products(products: Array, left: Array, right: Array) -> None:
    """Turn products x·y into `2 ** (x·y - left - right)`, in place, capped at 1."""
    if products.size >= _WORTH_COMPILING:
        _gaussian_from_products(products, left, right)
        return
    products -= left[:, None]
    products -= right
    np.exp2(np.minimum(products, 0, out=products), out=products)


@compiled
def _gaussian_from_products(products: Array, left: Array, right: Array) -> None:
    zero = products.dtype.type(0)
    for i in range(products.shape[0]):
        row, row_term = products[i], left[i]
        for j in range(row.shape[0]):
            power = row[j] - row_term - right[j]
            row[j] = exp2(power if power < zero else zero)


def scale_both_ways(products: Array, left: Array, right: Array) -> None:
    """Multiply entry (i, j) by `left[i] * right[j]`, in place."""
    if products.size >= _WORTH_COMPILING:
        _scale_both_ways(products, left, right)
    else:
        products *= left[:, None] * right


@compiled
def _scale_both_ways(products: Array, left: Array, right: Array) -> None:
    for i in range(products.shape[0]):
        row, row_term = products[i], left[i]
        for j in range(row.shape[0]):
            row[j] *= row_term * right[j]


@compiled
def additive_distances(left: Array, right_columns: Array, chi_squared: bool, out: Array) -> None:
    """Σ |x - y|, or Σ (x - y)² / (x + y), between rows of `left` and columns of the other."""
    zero = out.dtype.type(0)
    for start in range(0, out.shape[1], 256):  # a panel of columns stays in cache for all rows
        stop = min(start + 256, out.shape[1])
        for i in range(left.shape[0]):
            sums = out[i, start:stop]
            sums[:] = zero
            for column in range(left.shape[1]):
                x, others = left[i, column], right_columns[column, start:stop]
                if chi_squared:
                    for j in range(sums.shape[0]):
                        total = x + others[j]
                        sums[j] += (x - others[j]) ** 2 / total if total > zero else zero
                else:
                    for j in range(sums.shape[0]):
                        sums[j] += abs(x - others[j])


def raise_to(values: Array, degree: float) -> None:
    """`values ** degree`, in place."""
    if degree not in range(1, 9):
        np.power(values, degree, out=values)
        return
    for tile in tiles(len(values), values[0].nbytes, _CACHE_BYTES):  # 20 times faster than pow
        base = values[tile].copy()
        for _ in range(int(degree) - 1):
            values[tile] *= base
