"""Compiled products and distances of sparse rows, whose results are dense."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._utils.arrays import Array
from distmv._utils.jit import compiled, compiled_helper

# The pointers, indices and values of a matrix that is compressed by rows or by columns.
Compressed = tuple[Array, Array, Array]
# Multiplying by a truth value would compile to a branch, where looking it up does not.
_ZERO_OR_ONE = np.array([0.0, 1.0])


def compressed(matrix: Any) -> Compressed:
    """The arrays of a CSR or CSC matrix. Unsigned indices spare each access a test of its sign."""
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data


def from_row(rows: Compressed, first: int) -> Compressed:
    return rows[0][first:], rows[1], rows[2]


@compiled
def sparse_products(
    rows: Compressed, by_columns: Compressed, left: Array, right: Array, out: Array
) -> None:
    """`out[i, j]` = xᵢ·yⱼ - left[i] - right[j], for rows y that are stored by columns."""
    (pointers, columns, values), (starts, members, entries) = rows, by_columns
    sums = np.empty(out.shape[1], values.dtype)
    for i in range(len(out)):
        for j in range(len(sums)):
            sums[j] = -left[i] - right[j]
        for place in range(pointers[i], pointers[i + 1]):
            column, value = columns[place], values[place]
            for other in range(starts[column], starts[column + 1]):
                sums[members[other]] += value * entries[other]
        line = out[i]
        for j in range(len(sums)):
            line[j] = sums[j]


@compiled_helper
def sparse_distance(left: Compressed, i: int, right: Compressed, j: int) -> float:
    """The squared distance between two rows with sorted indices, summed in float64."""
    a, a_stop = left[0][i], left[0][i + 1]
    b, b_stop = right[0][j], right[0][j + 1]
    total = 0.0
    while a < a_stop and b < b_stop:  # a merge with no branch to mispredict
        ours, theirs = np.uint64(left[1][a] <= right[1][b]), np.uint64(right[1][b] <= left[1][a])
        total += (left[2][a] * _ZERO_OR_ONE[ours] - right[2][b] * _ZERO_OR_ONE[theirs]) ** 2
        a, b = a + ours, b + theirs
    for place in range(a, a_stop):
        total += np.float64(left[2][place]) ** 2
    for place in range(b, b_stop):
        total += np.float64(right[2][place]) ** 2
    return total


@compiled
def sparse_local_grams(queries: Compressed, rows: Compressed, neighbors: Array) -> Array:
    """(a - q)·(b - q) for each query q and its neighbours a and b, from their three distances."""
    count = neighbors.shape[1]
    grams = np.empty((len(neighbors), count, count))
    for q in range(len(neighbors)):
        gram = grams[q]
        for a in range(count):
            gram[a, a] = sparse_distance(queries, q, rows, neighbors[q, a])
            for b in range(a):
                between = sparse_distance(rows, neighbors[q, a], rows, neighbors[q, b])
                gram[a, b] = gram[b, a] = (gram[a, a] + gram[b, b] - between) / 2
    return grams


def listed_matrix(neighbors: Array, values: Array | float, width: int | None = None) -> Any:
    """The CSR matrix whose row i has `values[i]` in the columns `neighbors[i]`."""
    height, count = neighbors.shape
    index = np.int32 if max(neighbors.size, width or 0) < 2**31 else np.int64
    parts = np.broadcast_to(values, neighbors.shape).flatten(), neighbors.astype(index).ravel()
    pointers = np.arange(height + 1, dtype=index) * index(count)
    return sp.csr_array((*parts, pointers), shape=(height, width or height))
