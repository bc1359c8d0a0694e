"""A k-d tree in float64, which gives the exact neighbours among rows of a few columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distmv._knn.heaps import Nearest, offer
from distmv._knn.points import Points
from distmv._utils.arrays import Array, HoldsArrays
from distmv._utils.jit import compiled, compiled_helper, smaller

_MOST_LEAF_ROWS = 24
_SHORT = 1 - 1e-12  # a bound is taken so much shorter, as room for rounding


@dataclass(frozen=True)
class ExactTree(HoldsArrays):
    """Node 1 is the root, and node i is halved into 2i and 2i + 1. All leaves are equally deep."""

    columns: Array  # of the rows in the leaves' order
    numbers: Array
    copies: Array
    axes: Array
    cuts: Array
    boxes: Array  # (n_nodes, 2, width)
    lowest: Array  # of the row numbers in each node

    @classmethod
    def of(cls, points: Points) -> "ExactTree":
        n_leaves = 1 << (max(len(points) - 1, 0) // _MOST_LEAF_ROWS).bit_length()
        columns = np.array(points.rows.T, np.float64, order="C")
        order, axes, cuts = _split(columns, n_leaves)
        numbers = points.first + order
        boxes = _boxes(columns, numbers, n_leaves)
        return cls(columns, numbers, points.copies[order], axes, cuts, *boxes)

    def nearest(self, queries: Points, count: int) -> Nearest:
        rows, found = (
            queries.rows.astype(np.float64, copy=False),
            Nearest.empty(len(queries), count),
        )
        homes = _homes(rows, self.axes, self.cuts)
        order = np.argsort(homes)  # near queries in a row share the cache
        tree, heaps = tuple(vars(self).values()), (found.distances, found.numbers)
        _search(tree, rows, queries.copies, homes, order, heaps)
        return found


@compiled
def _split(columns: Array, n_leaves: int) -> tuple[Array, Array, Array]:
    """Order the rows in place. Gives their first places, and each inner node's axis and cut."""
    width, size = columns.shape
    order, axes, cuts = np.arange(size), np.zeros(n_leaves, np.uint8), np.zeros(n_leaves)
    todo = [(1, 0, n_leaves)]
    while todo:
        node, first, last = todo.pop()
        if last - first == 1:
            continue
        half, widest = (first + last) // 2, -1.0
        low, middle, high = (
            first * size // n_leaves,
            half * size // n_leaves,
            last * size // n_leaves,
        )
        for k in range(width):
            some = columns[k, low : high : 1 + (high - low) // 32]
            centre, spread = some.mean(), 0.0
            for value in some:
                spread += abs(value - centre)
            if spread > widest:
                axes[node], widest = k, spread
        _select(columns, order, axes[node], low, middle, high)
        cuts[node] = columns[axes[node], middle]
        todo.append((2 * node + 1, half, last))
        todo.append((2 * node, first, half))
    return order, axes, cuts


@compiled_helper
def _select(columns: Array, order: Array, axis: int, low: int, middle: int, high: int) -> None:
    """Hoare's selection, along one axis: the lower rows go before `middle`, the higher after."""
    values, high = columns[axis], high - 1
    while low < high:
        a, b, c = values[(3 * low + high) // 4], values[middle], values[(low + 3 * high) // 4]
        pivot, i, j = max(min(a, b), min(max(a, b), c)), low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for k in range(len(columns)):
                    columns[k, i], columns[k, j] = columns[k, j], columns[k, i]
                i, j = i + 1, j - 1
        low, high = i if j < middle else low, j if middle < i else high


@compiled
def _boxes(columns: Array, numbers: Array, n_leaves: int) -> tuple[Array, Array]:
    width, size = columns.shape
    boxes, lowest = np.zeros((2 * n_leaves, 2, width)), np.zeros(2 * n_leaves, np.int64)
    for leaf in range(n_leaves):
        node, low, high = n_leaves + leaf, leaf * size // n_leaves, (leaf + 1) * size // n_leaves
        lowest[node] = numbers[low:high].min()
        for k in range(width):
            boxes[node, 0, k] = columns[k, low:high].min()
            boxes[node, 1, k] = columns[k, low:high].max()
    for node in range(n_leaves - 1, 0, -1):
        lowest[node] = min(lowest[2 * node], lowest[2 * node + 1])
        for k in range(width):
            boxes[node, 0, k] = min(boxes[2 * node, 0, k], boxes[2 * node + 1, 0, k])
            boxes[node, 1, k] = max(boxes[2 * node, 1, k], boxes[2 * node + 1, 1, k])
    return boxes, lowest


@compiled
def _homes(queries: Array, axes: Array, cuts: Array) -> Array:
    homes = np.ones(len(queries), np.int64)
    for i in range(len(queries)):
        node = 1
        while node < len(cuts):
            node = 2 * node + (queries[i, axes[node]] > cuts[node])
        homes[i] = node
    return homes


@compiled
def _search(tree: Any, queries: Array, own: Array, homes: Array, order: Array, heaps: Any) -> None:
    """From a query's own leaf up to the root, and down into each sibling that is near enough."""
    columns, numbers, copies, axes, cuts, boxes, lowest = tree
    (distances, found), (width, size), n_leaves = heaps, columns.shape, np.uint64(len(cuts))
    one, two, count = np.uint64(1), np.uint64(2), distances.shape[1]
    squares, within = np.empty(_MOST_LEAF_ROWS), np.empty(_MOST_LEAF_ROWS, np.uint64)
    query, todo = np.empty(width), np.empty(64, np.uint64)
    for i in order:
        for k in range(width):
            query[k] = queries[i, k]
        above = todo[0] = np.uint64(homes[i])
        n_todo = one
        while n_todo or above > one:
            worst = distances[i, 0]
            if not n_todo:
                todo[0], above = above ^ one, above >> one
                n_todo = np.uint64((query[axes[above]] - cuts[above]) ** 2 * _SHORT <= worst)
                continue
            n_todo -= one
            node, gap = todo[n_todo], 0.0
            for k in range(width):
                inside = smaller(query[k] - boxes[node, 0, k], boxes[node, 1, k] - query[k])
                gap += smaller(inside, 0.0) ** 2
            if gap * _SHORT > worst or (worst == 0 and lowest[node] > found[i, 0]):
                continue
            if node < n_leaves:
                nearer = two * node + np.uint64(query[axes[node]] > cuts[node])
                todo[n_todo], todo[n_todo + one], n_todo = nearer ^ one, nearer, n_todo + two
                continue
            low, n_within = (node - n_leaves) * np.uint64(size) // n_leaves, np.uint64(0)
            for j in range(low, (node + one - n_leaves) * np.uint64(size) // n_leaves):
                total = 0.0
                for k in range(width):
                    total += (query[k] - columns[k, j]) ** 2
                squares[n_within], within[n_within] = total, j
                n_within += np.uint64(total <= worst)
            for entry in range(n_within):
                if squares[entry] <= distances[i, 0] and copies[within[entry]] != own[i]:
                    offer(distances, found, i, count, squares[entry], numbers[within[entry]])
