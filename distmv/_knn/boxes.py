"""A k-d tree in float32, for points that many searches share and that lie near the origin.

Distances are rounded as float32, and are not measured again. Near queries descend together, so a
leaf is read once for all of them, and where the boxes rule nothing out this is still a fast scan.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distmv._knn.heaps import Nearest, offer
from distmv._knn.points import Points
from distmv._utils.arrays import Array, HoldsArrays
from distmv._utils.jit import compiled, compiled_helper, smaller

_FARTHEST = 1e15  # whose square still fits in float32
_EMPTY_PLACE = 1e19
_BATCH, _MOST_LEVELS = 64, 64


def padded_width(width: int) -> int:
    """2 + 4k coordinates, the steps in which distances are summed."""
    return width + (2 - width) % 4


def _padded(rows: Array) -> Array:
    padded = np.zeros((len(rows), padded_width(rows.shape[1])), np.float32)
    np.clip(rows, -_FARTHEST, _FARTHEST, out=padded[:, : rows.shape[1]], casting="unsafe")
    return padded


@dataclass(frozen=True)
class BoxTree(HoldsArrays):
    """A node over some leaves is followed by its first half's nodes, and then by its second's."""

    leaves: Array  # (n_leaves, width, leaf size)
    numbers: Array  # what a search reports for each place; ties go to the lower one
    copies: Array  # a query never finds the points that share this with it
    boxes: Array  # (n_nodes, 2, width)
    axes: Array
    cuts: Array

    @classmethod
    def of(cls, points: Points, numbers: Array | None = None) -> "BoxTree":
        rows = _padded(points.rows)
        n_rows, width = rows.shape
        size = 32 if width <= 2 else 64 if width <= 6 else 128
        n_leaves = -(-n_rows // size)
        order, axes, cuts, ranges = _split(rows, size, n_leaves)
        # The last leaf is filled up with one of its points, which moves away once it has a box.
        order = np.pad(order, (0, n_leaves * size - n_rows), "edge")
        leaves = np.ascontiguousarray(rows[order].reshape(n_leaves, size, width).transpose(0, 2, 1))
        low, high = (np.vstack([ends, ends[:1]]) for ends in (leaves.min(2), leaves.max(2)))
        boxes = [np.minimum.reduceat(low, ranges)[::2], np.maximum.reduceat(high, ranges)[::2]]
        leaves[-1, 0, n_rows - (n_leaves - 1) * size :] = _EMPTY_PLACE
        numbers = points.first + order if numbers is None else numbers[order]
        return cls(leaves, numbers, points.copies[order], np.stack(boxes, axis=1), axes, cuts)

    def nearest(self, queries: Points, count: int) -> Nearest:
        rows, found = _padded(queries.rows), Nearest.empty(len(queries), count)
        homes = _homes(rows, self.axes, self.cuts)
        tree = (self.leaves, self.numbers, self.copies, self.boxes, self.axes, self.cuts)
        order, heaps = np.argsort(homes), (found.distances, found.numbers)
        _search(tree, rows, queries.copies, homes, order, heaps)
        return found


def _split(rows: Array, size: int, n_leaves: int) -> tuple[Array, Array, Array, Array]:
    """The rows in the leaves' order, and each node's axis, cut, and first and last leaf."""
    order, n_nodes = np.arange(len(rows)), 2 * n_leaves - 1
    axes, cuts = np.zeros(n_nodes, np.int64), np.zeros(n_nodes, np.float32)
    ranges, todo = [], [(0, n_leaves)]
    for node in range(n_nodes):
        ranges.append(leaves := todo.pop())
        if (half := (leaves[1] - leaves[0]) // 2) > 0:
            members = order[leaves[0] * size : leaves[1] * size]
            some = rows[members[:: 1 + len(members) // 64]]
            axes[node] = axis = np.abs(some - some.sum(axis=0) / len(some)).sum(axis=0).argmax()
            members[:] = members[np.argpartition(rows[members, axis], half * size)]
            cuts[node] = rows[members[half * size], axis]
            todo += [(leaves[0] + half, leaves[1]), (leaves[0], leaves[0] + half)]
    return order, axes, cuts, np.ravel(ranges)


@compiled
def _homes(queries: Array, axes: Array, cuts: Array) -> Array:
    """The leaf in whose cell each query lies."""
    homes = np.empty(len(queries), np.int64)
    for i in range(len(queries)):
        node, first, count = 0, 0, (len(axes) + 1) // 2
        while count > 1:
            half = count // 2
            if queries[i, axes[node]] < cuts[node]:
                node, count = node + 1, half
            else:
                node, first, count = node + 2 * half, first + half, count - half
        homes[i] = first
    return homes


@compiled_helper
def _measure(leaves: Array, leaf: int, queries: Array, i: int, radius: float, out: Array) -> bool:
    """Squared distances to a leaf's points. False as soon as all are known to exceed `radius`."""
    x0, x1 = queries[i, 0], queries[i, 1]
    least = np.float32(_EMPTY_PLACE**2)
    for j in range(len(out)):
        out[j] = (x0 - leaves[leaf, 0, j]) ** 2 + (x1 - leaves[leaf, 1, j]) ** 2
        least = smaller(least, out[j])
    for step in range(queries.shape[1] // 4):
        if least > radius:
            break
        k, least = np.uint64(4 * step + 2), np.float32(_EMPTY_PLACE**2)
        k1, k2, k3 = k + np.uint64(1), k + np.uint64(2), k + np.uint64(3)
        x0, x1, x2, x3 = queries[i, k], queries[i, k1], queries[i, k2], queries[i, k3]
        for j in range(len(out)):
            out[j] += (
                (x0 - leaves[leaf, k, j]) ** 2
                + (x1 - leaves[leaf, k1, j]) ** 2
                + (x2 - leaves[leaf, k2, j]) ** 2
                + (x3 - leaves[leaf, k3, j]) ** 2
            )
            least = smaller(least, out[j])
    return bool(least <= radius)


@compiled
def _search(tree: Any, queries: Array, own: Array, homes: Array, order: Array, heaps: Any) -> None:
    leaves, numbers, copies, boxes, axes, cuts = tree
    distances, found = heaps
    size, count, zero = leaves.shape[2], distances.shape[1], np.float32(0)
    out, within = np.empty(size, np.float32), np.empty(size, np.int64)
    radii = np.full(len(queries), _EMPTY_PLACE**2 / 100, np.float32)
    # By level, the queries that may still gain from the node that is being visited there.
    active, n_active = np.empty((_MOST_LEVELS, _BATCH), np.int64), np.zeros(_MOST_LEVELS, np.int64)

    def scan(leaf: int, i: int) -> None:
        if _measure(leaves, leaf, queries, i, radii[i], out):
            n_within, radius = 0, radii[i]
            for place in range(size):
                within[n_within] = place
                n_within += out[place] <= radius
            for place in range(n_within):
                j = within[place]
                if out[j] <= distances[i, 0] and copies[leaf * size + j] != own[i]:
                    offer(distances, found, i, count, out[j], numbers[leaf * size + j])
            radii[i] = min(radius, distances[i, 0])

    # In a plane a query meets so few leaves that sharing them gains less than its own order does.
    batch = 1 if queries.shape[1] <= 2 else _BATCH
    for start in range(0, len(order), batch):
        n_active[0] = min(batch, len(order) - start)
        for place in range(n_active[0]):
            active[0, place] = i = order[start + place]
            scan(homes[i], i)
        todo = [(0, 0, len(leaves), 0)]
        while todo:
            node, first, n_leaves, level = todo.pop()
            n_kept, n_before = 0, 0
            for place in range(n_active[level]):
                i, gap = active[level, place], zero
                for k in range(queries.shape[1]):
                    x = queries[i, k]
                    outside = smaller(smaller(x - boxes[node, 0, k], boxes[node, 1, k] - x), zero)
                    gap += outside * outside
                active[level + 1, n_kept] = i
                reaches = gap * np.float32(0.99999) <= radii[i]  # with room for rounding
                n_kept += reaches
                n_before += reaches & (queries[i, axes[node]] < cuts[node])
            n_active[level + 1], half = n_kept, n_leaves // 2
            if n_leaves == 1:
                for place in range(n_kept):
                    i = active[level + 1, place]
                    if homes[i] != first:
                        scan(first, i)
            elif n_kept:
                before = (node + 1, first, half, level + 1)
                after = (node + 2 * half, first + half, n_leaves - half, level + 1)
                todo.append(after if 2 * n_before > n_kept else before)
                todo.append(before if 2 * n_before > n_kept else after)
