"""The sums from which each column is regressed on some terms, over the cells that it has."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import add

import numpy as np
import scipy.sparse as sp

from distmv._linalg.blas import matmul
from distmv._preparation.gaps import Gaps
from distmv._utils.arrays import Array, Rows, spans, tiles
from distmv._utils.jit import compiled
from distmv._utils.scratch import scratch

_TILE_BYTES, _LOST_BYTES = 2**19, 64 * 2**20


@dataclass(frozen=True)
class ObservedSums:
    """Weighted sums, with d = (1, terms) and x measured from its origin.

    The terms are dense, but d = e @ basis for sparse rows e, in which a gap is cheap to sum.
    """

    gram: Array  # Σ d dᵀ over the rows that have the view
    # For each column, the lower triangle of Σ e eᵀ over its gaps. With no gaps, one serves all.
    lost: Array
    crossed: Array  # Σ d xᵀ
    squares: Array
    n_gaps: int

    def __add__(self, other: "ObservedSums") -> "ObservedSums":
        return ObservedSums(*map(add, vars(self).values(), vars(other).values()))

    def grams(self, basis: Array, places: Array | slice = slice(None)) -> Array:
        """Σ d dᵀ over the observed cells, for the columns at these places in `lost`."""
        lost = self.lost[places]
        return np.asarray(self.gram - basis.T @ (lost + np.tril(lost, -1).mT) @ basis)


def column_batches(width: int, n_terms: int, n_views: int = 1) -> Iterator[slice]:
    """The columns whose gaps one pass can account for. Many terms and columns take several."""
    return spans(width, max(_LOST_BYTES // (8 * n_views * n_terms**2), 1))


def observed_sums(
    gaps: Gaps, origin: Array, weights: Array, terms: Array, expanded: Rows, columns: slice
) -> ObservedSums:
    rows, size = gaps.values, 1 + terms.shape[1]
    first, last, _ = columns.indices(width := rows.shape[1])
    lost = np.zeros((max(last - first, 0) if len(gaps.columns) else 1, *[expanded.shape[1]] * 2))
    if len(gaps.columns):
        parts = expanded.indptr, expanded.indices, expanded.data
        _add_outer_products(lost, gaps.starts, gaps.columns, first, weights, *parts)
    gram, crossed, squares = np.zeros((size, size)), np.zeros((size, width)), np.zeros(width)
    if is_sparse := sp.issparse(rows):
        rows = gaps.zeroed.astype(np.float64, copy=False)
        crossed[:] = (rows.T @ (weights[:, None] * np.c_[np.ones(len(terms)), terms])).T
        squares[:] = rows.power(2).T @ weights
    row_size = 8 * (size if is_sparse else size + width)
    for tile in tiles(len(terms), row_size, max(_TILE_BYTES, max(2 * size, 16) * row_size)):
        design = scratch("design", (2, size, tile.stop - tile.start), np.float64)
        design[0, 0], design[0, 1:] = 1, terms[tile].T
        weighted = np.multiply(design[0], weights[tile], out=design[1])
        matmul(weighted, design[0].T, gram, add=True)
        if not is_sparse:
            shifted = scratch("shifted rows", rows[tile].shape, np.float64)
            _shift(rows[tile], origin, weights[tile], shifted, squares)
            matmul(weighted, shifted, crossed, add=True)
    return ObservedSums(gram, lost, crossed, squares, len(gaps.columns))


def gram_of_sparse_rows(expanded: Rows, weights: Array) -> Array:
    """Σ w e eᵀ, which is what a column loses if every row lacks it."""
    lower, n_rows = np.zeros((1, *[expanded.shape[1]] * 2)), len(weights)
    gaps = np.arange(n_rows + 1), np.zeros(n_rows, np.int32)
    _add_outer_products(lower, *gaps, 0, weights, expanded.indptr, expanded.indices, expanded.data)
    return np.asarray(lower[0] + np.tril(lower[0], -1).T)


@compiled
def _shift(rows: Array, origin: Array, weights: Array, out: Array, squares: Array) -> None:
    for row in range(len(rows)):
        weight = weights[row]
        for column in range(len(origin)):
            value = rows[row, column] - origin[column]
            out[row, column] = value = value if value == value else 0.0
            squares[column] += weight * value * value


@compiled
def _add_outer_products(
    out: Array,
    gap_starts: Array,
    columns: Array,
    first: int,
    weights: Array,
    starts: Array,
    places: Array,
    values: Array,
) -> None:
    """`places` rise along each row."""
    size, flat = out.shape[1], out.reshape(-1)
    products, offsets = np.empty(size * size), np.empty(size * size, np.uint64)
    for row in range(len(weights)):
        if gap_starts[row] == gap_starts[row + 1]:
            continue
        count, begin = np.uint64(0), np.uint64(starts[row])
        for a in range(begin, np.uint64(starts[row + 1])):
            weighted, offset = weights[row] * values[a], places[a] * size
            for b in range(begin, a + np.uint64(1)):
                products[count], offsets[count] = weighted * values[b], offset + places[b]
                count += np.uint64(1)
        for cell in range(gap_starts[row], gap_starts[row + 1]):
            if 0 <= columns[cell] - first < len(out):
                base = np.uint64((columns[cell] - first) * size * size)
                for place in range(count):
                    flat[base + offsets[place]] += products[place]
