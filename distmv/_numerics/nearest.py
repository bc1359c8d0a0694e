"""The exact nearest rows between two blocks.

A float32 product, or a tree, only proposes candidates. Each is measured again in float64 from the
original values, and ties go to the lower row number.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numba
import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree

from distmv._numerics.arrays import Array, Rows, spans, tiles
from distmv._numerics.blas import matmul
from distmv._numerics.columns import Scaling, robust_origin
from distmv._numerics.heaps import Nearest, offer
from distmv._numerics.jit import compiled, compiled_by_type
from distmv._numerics.sparse_loops import (
    Compressed,
    compressed,
    from_row,
    sparse_distance,
    sparse_products,
)

_TREE_WIDENINGS = 3


@dataclass(frozen=True)
class Points:
    """A block of dense or sparse rows that starts at global row `first`.

    Rows with the same number in `copies` are never each other's neighbours.
    """

    rows: Rows
    first: int
    copies: Array

    @classmethod
    def of(cls, rows: Rows, first: int, copies: Array) -> "Points":
        """Sparse rows must be float64, with sorted indices."""
        if not sp.issparse(rows):
            rows = np.require(rows, np.result_type(rows.dtype, np.float32), ["C", "W"])
        return cls(rows, first, copies.astype(np.int64))

    def __len__(self) -> int:
        return len(self.copies)

    def take(self, positions: Any) -> "Points":
        return Points(self.rows[positions], self.first, self.copies[positions])


def _dense_distance(left: Array, i: int, right: Array, j: int) -> float:
    total = 0.0
    for k in range(left.shape[1]):
        total += (np.float64(left[i, k]) - np.float64(right[j, k])) ** 2
    return total


def _sparse_distance(left: Any, i: int, right: Any, j: int) -> float:
    return sparse_distance(left, i, right, j)


@compiled_by_type
def _distance(left: Any, i: int, right: Any, j: int) -> Any:
    return _dense_distance if isinstance(left, numba.types.Array) else _sparse_distance


# rows, copies, the first row's number, half of each squared norm, and the two arrays of the heaps
_Side = tuple[Any, Array, int, Array, Array, Array]


@compiled
def _scan(products: Array, left: _Side, right: _Side, unit: float, both: bool, upper: bool) -> None:
    """Offer each pair whose product says that it may beat a heap's worst entry."""
    rows, copies, first, halves, distances, numbers = left
    their_rows, their_copies, their_first, their_halves, their_distances, their_numbers = right
    width, count = products.shape[1], distances.shape[1]
    # ‖x - y‖² ≤ worst  ⇔  x·y ≥ ‖x‖²/2 + ‖y‖²/2 - worst/2
    their_reach = np.zeros(width, np.float32)
    if both:
        for j in range(width):
            their_reach[j] = their_distances[j, 0] * unit
    flags = np.zeros(width + 8 - width % 8, np.uint8)
    words = flags.view(np.uint64)
    for i in range(len(products)):
        line, half, reach = products[i], halves[i], np.float32(distances[i, 0] * unit)
        for j in range(width):
            flags[j] = half + their_halves[j] - line[j] <= max(reach, their_reach[j])
        for word in range(i // 8 if upper else 0, len(words)):
            if words[word] == 0:
                continue
            for j in range(8 * word, 8 * word + 8):
                if flags[j] == 0 or (upper and j <= i) or copies[i] == their_copies[j]:
                    continue
                if half + their_halves[j] - line[j] > max(reach, their_reach[j]):
                    continue
                distance = _distance(rows, i, their_rows, j)
                offer(distances, numbers, i, count, distance, their_first + j)
                reach = np.float32(distances[i, 0] * unit)
                if both:
                    offer(their_distances, their_numbers, j, count, distance, first + i)
                    their_reach[j] = their_distances[j, 0] * unit


class _Scaled:
    """Points in float32, near the origin and of about unit size, ready for their products."""

    def __init__(self, points: Points, scaling: Scaling | None = None) -> None:
        self.points, self.scaling = points, scaling or self._own_scaling(points.rows)
        with np.errstate(over="ignore"):
            self.rows, norms, terms = self._rounded(points.rows)
            self.slack = float((terms + 16) * np.finfo(np.float32).eps)
            # Half of each squared norm, less the worst rounding of a product.
            self.halves = norms * ((1 - self.slack) / 2) - 1e-36
        beyond = self.halves > 1e30  # too far for float32, so it is measured against everything
        self.halves[beyond] = -np.inf
        self._clear(beyond)

    @staticmethod
    def of(points: Points, scaling: Scaling | None = None) -> "_Scaled":
        return (_SparseScaled if sp.issparse(points.rows) else _Scaled)(points, scaling)

    def _own_scaling(self, rows: Rows) -> Scaling:
        origin = robust_origin(rows)
        return _to_unit_size(origin, rows[:: 1 + len(rows) // 64] - origin)

    def _rounded(self, rows: Rows) -> tuple[Rows, Array, int]:
        """The scaled rows, their squared norms, and the most terms in a product."""
        scaled = self.scaling(rows, np.float32)
        return scaled, np.einsum("ij,ij->i", scaled, scaled), rows.shape[1]

    def _clear(self, marked: Array) -> None:
        self.rows[marked] = 0

    def tile_width(self, height: int) -> int:
        return max(height, 2**18 // height)

    def originals(self, span: slice) -> Any:
        return self.points.rows[span]

    def multiply(self, down: slice, others: Any, across: slice, out: Array) -> None:
        matmul(self.rows[down], others.rows[across].T, out)

    def side(self, span: slice, heaps: Nearest) -> _Side:
        own = self.points.copies[span], self.points.first + span.start, self.halves[span]
        return (self.originals(span), *own, heaps.distances[span], heaps.numbers[span])


class _SparseScaled(_Scaled):
    """Its origin stays at zero. An offset then costs time, but no accuracy."""

    def _own_scaling(self, rows: Rows) -> Scaling:
        return _to_unit_size(np.zeros(1), rows.data[:: 1 + rows.nnz // 64])

    def _rounded(self, rows: Rows) -> tuple[Rows, Array, int]:
        scaled = (rows * self.scaling.factor[0]).astype(np.float32)
        return scaled, scaled.power(2).sum(axis=1), np.diff(rows.indptr).max(initial=0)

    def _clear(self, marked: Array) -> None:
        self.rows.data[np.repeat(marked, np.diff(self.rows.indptr))] = 0

    @cached_property
    def _compressed(self) -> tuple[Compressed, Compressed]:
        return compressed(self.points.rows), compressed(self.rows)

    @cached_property
    def _by_columns(self) -> dict[tuple[int, int], Compressed]:
        return {}

    def tile_width(self, height: int) -> int:
        return 2048  # the same for any queries, so that `_by_columns` serves them all

    def originals(self, span: slice) -> Any:
        return from_row(self._compressed[0], span.start)

    def multiply(self, down: slice, others: Any, across: slice, out: Array) -> None:
        if (key := (across.start, across.stop)) not in others._by_columns:
            others._by_columns[key] = compressed(others.rows[across].tocsc())
        sparse_products(from_row(self._compressed[1], down.start), others._by_columns[key], out)


def _to_unit_size(origin: Array, offsets: Array) -> Scaling:
    extent = float(np.abs(offsets).max(initial=0))
    return Scaling(origin, np.full(len(origin), 1 / max(extent or 1, 1e-150)))


def search_pairs(left: Points, right: Points, found: Nearest, theirs: Nearest) -> None:
    """Add the rows of each block to the other's heaps. The blocks may be the same."""
    others = _Scaled.of(right)
    _search(others if left is right else _Scaled.of(left, others.scaling), others, found, theirs)


def _search(ours: _Scaled, others: _Scaled, found: Nearest, theirs: Nearest | None) -> None:
    # The tile stays in cache, unless the products dominate.
    height = min(512 if ours.rows.shape[1] < 128 else 1024, len(ours.points))
    width = height if ours is others else others.tile_width(height)
    buffer = np.empty(height * min(width, len(others.points)), np.float32)
    unit = float(others.scaling.factor[0]) ** 2 * (1 + ours.slack) / 2
    for down in spans(len(ours.points), height):
        for across in spans(len(others.points), width):
            if ours is others and across.start < down.start:
                continue
            shape = (down.stop - down.start, across.stop - across.start)
            products = buffer[: shape[0] * shape[1]].reshape(shape)
            ours.multiply(down, others, across, products)
            sides = ours.side(down, found), others.side(across, theirs or found)
            _scan(products, *sides, unit, theirs is not None, ours is others and across == down)


@compiled
def _offer_listed(left: Array, right: Array, first: int, listed: Array, heaps: Any) -> None:
    distances, numbers = heaps
    for i in range(len(listed)):
        for place in range(listed.shape[1] - 1, -1, -1):
            j = listed[i, place]
            if j >= 0:
                distance = _distance(left, i, right, j)
                offer(distances, numbers, i, distances.shape[1], distance, first + j)


@dataclass(frozen=True)
class SearchIndex:
    """A block of rows to search, by a tree or by products."""

    points: Points
    tree: Any

    @classmethod
    def of(cls, points: Points, use_tree: bool) -> "SearchIndex":
        return cls(points, KDTree(points.rows, balanced_tree=False) if use_tree else None)

    @cached_property
    def _scaled(self) -> _Scaled:
        return _Scaled.of(self.points)

    def nearest(self, queries: Points, count: int) -> Nearest:
        found = Nearest.empty(len(queries), count)
        unsure, listed = np.arange(len(queries)), count + 2
        if self.tree is not None and len(unsure) > 1000:  # near queries in a row share the cache
            unsure = KDTree(queries.rows, 64, compact_nodes=False, balanced_tree=False).indices
        # Ties at the edge of a tree's list may hide a lower row number, so the list is widened.
        for _ in range(0 if self.tree is None else _TREE_WIDENINGS):
            parts = [unsure[tile] for tile in tiles(len(unsure), 16 * listed)]
            settled = [self._from_tree(queries, part, listed, found) for part in parts]
            unsure, listed = unsure[~np.concatenate([np.empty(0, bool), *settled])], 4 * listed
        if len(unsure):
            rest = Nearest.empty(len(unsure), count)
            _search(
                _Scaled.of(queries.take(unsure), self._scaled.scaling), self._scaled, rest, None
            )
            found.distances[unsure], found.numbers[unsure] = rest.distances, rest.numbers
        return found

    def _from_tree(self, queries: Points, part: Array, listed: int, found: Nearest) -> Array:
        points, asked = self.points, queries.take(part)
        listed = min(listed, len(points))
        reach, positions = (
            a.reshape(len(part), listed) for a in self.tree.query(asked.rows, listed)
        )
        positions[points.copies[positions] == asked.copies[:, None]] = -1
        own = Nearest.empty(len(part), found.distances.shape[1])
        rows = asked.rows.astype(np.float64)
        _offer_listed(rows, self.tree.data, points.first, positions, (own.distances, own.numbers))
        found.distances[part], found.numbers[part] = own.distances, own.numbers
        clear = own.distances[:, 0] < reach[:, -1] ** 2 * (1 - 1e-12)
        return np.asarray(clear | (listed == len(points)))
