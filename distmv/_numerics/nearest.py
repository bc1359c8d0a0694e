"""The exact nearest rows between two blocks.

A float32 product, or a tree, only proposes candidates. Each is measured again in float64 from the
original values, and ties go to the lower row number.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from distmv._numerics.arrays import Array, Rows, dense, spans, tiles
from distmv._numerics.blas import matmul
from distmv._numerics.columns import Scaling, robust_origin
from distmv._numerics.jit import compiled

_NOBODY = np.iinfo(np.int64).max
_TREE_WIDENINGS = 3


@dataclass(frozen=True)
class Points:
    """A block of rows that starts at global row `first`.

    Rows with the same number in `copies` are never each other's neighbours.
    """

    rows: Array
    first: int
    copies: Array

    @classmethod
    def of(cls, rows: Rows, first: int, copies: Array) -> "Points":
        values = dense(rows)
        values = np.require(values, np.result_type(values.dtype, np.float32), ["C", "W"])
        return cls(values, first, copies.astype(np.int64))

    def take(self, positions: Any) -> "Points":
        return Points(self.rows[positions], self.first, self.copies[positions])


@dataclass(frozen=True)
class Nearest:
    """For each row, a heap of squared distances and row numbers, with the worst on top."""

    distances: Array
    numbers: Array

    @classmethod
    def empty(cls, n_rows: int, count: int) -> "Nearest":
        return cls(np.full((n_rows, count), np.inf), np.full((n_rows, count), _NOBODY))

    def copy(self) -> "Nearest":
        return Nearest(self.distances.copy(), self.numbers.copy())

    def __add__(self, other: "Nearest") -> "Nearest":
        merged = self.copy()
        _offer_all(merged.distances, merged.numbers, other.distances, other.numbers)
        return merged

    def listed(self) -> Array:
        """The row numbers in no order, with -1 where there are too few."""
        return np.where(self.numbers == _NOBODY, -1, self.numbers)

    def in_order(self) -> tuple[Array, Array]:
        """Squared distances and row numbers, nearest first, with -1 where there are too few."""
        ordered = self.copy()
        _sort_heaps(ordered.distances, ordered.numbers)
        return ordered.distances, ordered.listed()


@compiled
def _offer(distances: Array, numbers: Array, row: int, size: int, new: float, number: int) -> None:
    """Replace the top of a heap of `size` entries, if the new entry beats it."""
    if new > distances[row, 0] or (new == distances[row, 0] and number >= numbers[row, 0]):
        return
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            a, b = distances[row, child], distances[row, child + 1]
            child += (b > a) | ((b == a) & (numbers[row, child + 1] > numbers[row, child]))
        worse = distances[row, child]
        if worse < new or (worse == new and numbers[row, child] <= number):
            break
        distances[row, place], numbers[row, place] = worse, numbers[row, child]
        place = child
    distances[row, place], numbers[row, place] = new, number


@compiled
def _offer_all(distances: Array, numbers: Array, new: Array, new_numbers: Array) -> None:
    for row in range(len(new)):
        for place in range(new.shape[1]):
            number = new_numbers[row, place]
            if number != _NOBODY:
                _offer(distances, numbers, row, distances.shape[1], new[row, place], number)


@compiled
def _sort_heaps(distances: Array, numbers: Array) -> None:
    for row in range(len(distances)):
        for last in range(distances.shape[1] - 1, 0, -1):
            worst, number = distances[row, 0], numbers[row, 0]
            _offer(distances, numbers, row, last, distances[row, last], numbers[row, last])
            distances[row, last], numbers[row, last] = worst, number


@compiled
def _distance(left: Array, i: int, right: Array, j: int) -> float:
    total = 0.0
    for k in range(left.shape[1]):
        total += (np.float64(left[i, k]) - np.float64(right[j, k])) ** 2
    return total


# rows, copies, the first row's number, half of each squared norm, and the two arrays of the heaps
_Side = tuple[Array, Array, int, Array, Array, Array]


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
                _offer(distances, numbers, i, count, distance, their_first + j)
                reach = np.float32(distances[i, 0] * unit)
                if both:
                    _offer(their_distances, their_numbers, j, count, distance, first + i)
                    their_reach[j] = their_distances[j, 0] * unit


@dataclass(frozen=True)
class _Scaled:
    """Points in float32, near the origin and of about unit size."""

    points: Points
    scaling: Scaling
    rows: Array
    halves: Array  # of the squared norms, less the worst rounding of a product

    @classmethod
    def of(cls, points: Points, scaling: Scaling | None = None) -> "_Scaled":
        if scaling is None:
            origin = robust_origin(points.rows)
            extent = float(np.abs(points.rows[:: 1 + len(points.rows) // 64] - origin).max())
            scaling = Scaling(origin, np.full(len(origin), 1 / max(extent or 1, 1e-150)))
        with np.errstate(over="ignore"):
            rows = scaling(points.rows, np.float32)
            halves = np.einsum("ij,ij->i", rows, rows) * ((1 - _slack(rows)) / 2) - 1e-36
        beyond = halves > 1e30  # too far for float32, so it is measured against everything
        rows[beyond], halves[beyond] = 0, -np.inf
        return cls(points, scaling, rows, halves)

    def side(self, span: slice, heaps: Nearest) -> _Side:
        points = self.points
        own = points.rows[span], points.copies[span], points.first + span.start, self.halves[span]
        return (*own, heaps.distances[span], heaps.numbers[span])


def _slack(rows: Array) -> float:
    return float((rows.shape[1] + 16) * np.finfo(np.float32).eps)


def search_pairs(left: Points, right: Points, found: Nearest, theirs: Nearest) -> None:
    """Add the rows of each block to the other's heaps. The blocks may be the same."""
    others = _Scaled.of(right)
    _search(others if left is right else _Scaled.of(left, others.scaling), others, found, theirs)


def _search(ours: _Scaled, others: _Scaled, found: Nearest, theirs: Nearest | None) -> None:
    # The tile stays in cache, unless the products dominate.
    height = min(512 if ours.rows.shape[1] < 128 else 1024, len(ours.rows))
    width = height if ours is others else max(height, 2**18 // height)
    buffer = np.empty(height * width, np.float32)
    unit = float(others.scaling.factor[0]) ** 2 * (1 + _slack(ours.rows)) / 2
    for down in spans(len(ours.rows), height):
        for across in spans(len(others.rows), width):
            if ours is others and across.start < down.start:
                continue
            shape = (down.stop - down.start, across.stop - across.start)
            products = buffer[: shape[0] * shape[1]].reshape(shape)
            matmul(ours.rows[down], others.rows[across].T, products)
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
                _offer(distances, numbers, i, distances.shape[1], distance, first + j)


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
        found = Nearest.empty(len(queries.rows), count)
        unsure, listed = np.arange(len(queries.rows)), count + 2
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
        listed = min(listed, len(points.rows))
        reach, positions = (
            a.reshape(len(part), listed) for a in self.tree.query(asked.rows, listed)
        )
        positions[points.copies[positions] == asked.copies[:, None]] = -1
        own = Nearest.empty(len(part), found.distances.shape[1])
        rows = asked.rows.astype(np.float64)
        _offer_listed(rows, self.tree.data, points.first, positions, (own.distances, own.numbers))
        found.distances[part], found.numbers[part] = own.distances, own.numbers
        clear = own.distances[:, 0] < reach[:, -1] ** 2 * (1 - 1e-12)
        return np.asarray(clear | (listed == len(points.rows)))
