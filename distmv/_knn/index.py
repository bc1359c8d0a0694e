"""The exact nearest rows between two blocks.

A float32 product only proposes candidates. Each is measured again in float64 from the original
values, and ties go to the lower row number.
"""

import sys
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import scipy.sparse as sp

from distmv._knn.heaps import Nearest, offer
from distmv._knn.points import Points, Rounded
from distmv._knn.tree import ExactTree
from distmv._linalg.sparse import sparse_distance
from distmv._utils.arrays import Array, dense, spans
from distmv._utils.caching import cached_property
from distmv._utils.jit import compiled, compiled_by_type

# So few queries are measured against every row sooner than the rows are rounded or indexed.
_FEW_QUERIES = 4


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


# rows, copies, the first row's number, half of each squared norm, a cap on each radius, the heaps
_Side = tuple[Any, Array, int, Array, Array, Array, Array]


@compiled
def _scan(products: Array, left: _Side, right: _Side, unit: float, both: bool, upper: bool) -> None:
    """Offer each pair whose product says that it may beat a heap's worst entry."""
    rows, copies, first, halves, caps, distances, numbers = left
    their_rows, their_copies, their_first, their_halves, their_caps = right[:5]
    their_distances, their_numbers = right[5:]
    width, count = products.shape[1], distances.shape[1]
    # ‖x - y‖² ≤ worst  ⇔  x·y ≥ ‖x‖²/2 + ‖y‖²/2 - worst/2
    their_radii = np.zeros(width, np.float32)
    if both:
        for j in range(width):
            their_radii[j] = min(their_distances[j, 0] * unit, their_caps[j])
    flags = np.zeros(width + 8 - width % 8, np.uint8)
    words = flags.view(np.uint64)
    for i in range(len(products)):
        line, half, radius = (
            products[i],
            halves[i],
            np.float32(min(distances[i, 0] * unit, caps[i])),
        )
        for j in range(width):
            flags[j] = half + their_halves[j] - line[j] <= max(radius, their_radii[j])
        for word in range(i // 8 if upper else 0, len(words)):
            if words[word] == 0:
                continue
            for j in range(8 * word, 8 * word + 8):
                if flags[j] == 0 or (upper and j <= i) or copies[i] == their_copies[j]:
                    continue
                if half + their_halves[j] - line[j] > max(radius, their_radii[j]):
                    continue
                distance = _distance(rows, i, their_rows, j)
                offer(distances, numbers, i, count, distance, their_first + j)
                radius = np.float32(min(distances[i, 0] * unit, caps[i]))
                if both:
                    offer(their_distances, their_numbers, j, count, distance, first + i)
                    their_radii[j] = min(their_distances[j, 0] * unit, their_caps[j])


def search_pairs(left: Points, right: Points, found: Nearest, theirs: Nearest) -> None:
    """Add the rows of each block to the other's heaps. The blocks may be the same."""
    others = Rounded.of(right)
    _search(others if left is right else Rounded.of(left, others.scaling), others, found, theirs)


def _search(ours: Rounded, others: Rounded, found: Nearest, theirs: Nearest | None) -> None:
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
            left = _side(ours, down, found, _caps(products, ours, down, others, across, found))
            right, diagonal = left, ours is others and across == down
            if not diagonal:
                no_caps = np.full(shape[1], np.inf, np.float32)
                right = _side(others, across, theirs or found, no_caps)
            _scan(products, left, right, unit, theirs is not None, diagonal)


def _side(rounded: Rounded, span: slice, heaps: Nearest, caps: Array) -> _Side:
    points = rounded.points
    identity = points.operand(span), points.copies[span], points.first + span.start
    return (*identity, rounded.halves[span], caps, heaps.distances[span], heaps.numbers[span])


def _caps(
    products: Array, ours: Rounded, down: slice, others: Rounded, across: slice, found: Nearest
) -> Array:
    """Bounds on each row's last neighbour, so that empty heaps do not take in all that comes."""
    count, width = found.distances.shape[1], products.shape[1]
    saved = count * (160 + ours.rows.shape[1])  # work on rows that would enter only to leave
    if count >= width or saved < 4 * width or found.distances[down.start, 0] < np.inf:
        return np.full(len(products), np.inf, np.float32)
    bounds = ours.ceilings(down)[:, None] + others.ceilings(across) - products
    bounds[ours.points.copies[down, None] == others.points.copies[across]] = np.inf
    bounds.partition(count - 1, axis=1)
    return np.array(bounds[:, count - 1], np.float32)


def _search_directly(queries: Points, points: Points, found: Nearest) -> None:
    floors = np.zeros((len(points), len(queries)))
    if sp.issparse(points.rows):  # a product is far cheaper than a distance, and rules most out
        theirs, ours = (block.rows.power(2).sum(axis=1) for block in (points, queries))
        floors += (theirs[:, None] + ours) * (1 - 1e-9) - 2 * (points.rows @ dense(queries.rows).T)
    floors[points.copies[:, None] == queries.copies] = np.nan
    left, right = (block.operand(slice(0, None)) for block in (queries, points))
    _offer_unless_beyond(left, right, points.first, floors, (found.distances, found.numbers))


@compiled
def _offer_unless_beyond(left: Any, right: Any, first: int, floors: Array, heaps: Any) -> None:
    distances, numbers = heaps
    for j in range(len(floors)):
        for i in range(len(distances)):
            if floors[j, i] <= distances[i, 0]:
                distance = _distance(left, i, right, j)
                if distance <= distances[i, 0]:
                    offer(distances, numbers, i, distances.shape[1], distance, first + j)


@dataclass(frozen=True)
class SearchIndex:
    """A block of rows to search, by a tree or by products."""

    points: Points
    tree: ExactTree | None

    @classmethod
    def of(cls, points: Points, use_tree: bool) -> "SearchIndex":
        return cls(points, ExactTree.of(points) if use_tree and len(points) else None)

    def __sizeof__(self) -> int:
        return 2 * sys.getsizeof(self.points)  # with the tree, or the rounded copy that is to come

    def __getstate__(self) -> dict[str, Any]:
        return {"points": self.points, "tree": self.tree}

    @cached_property
    def _rounded(self) -> Rounded:
        return Rounded.of(self.points)

    def nearest(self, queries: Points, count: int) -> Nearest:
        if self.tree is not None:
            return self.tree.nearest(queries, count)
        found = Nearest.empty(len(queries), count)
        if len(queries) <= _FEW_QUERIES:
            _search_directly(queries, self.points, found)
        else:
            _search(Rounded.of(queries, self._rounded.scaling), self._rounded, found, None)
        return found
