"""A k-d tree in float32, for points that many searches share and that lie near the origin.

Distances are rounded as float32, and are not measured again. Near queries descend together, so a
leaf is read once for all of them, and where the boxes rule nothing out this is still a fast scan.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distmv._knn.heaps import Nearest
from distmv._knn.points import Points
from distmv._utils.arrays import Array, HoldsArrays
from distmv._utils.jit import compiled, compiled_helper, smaller

_FARTHEST = 1e15  # whose square still fits in float32
_EMPTY_PLACE, _NO_RADIUS = 1e19, 1e36
_BATCH, _MOST_LEVELS = 64, 64
_SHORT = 0.99999  # a bound is taken so much shorter, as room for rounding
# A float32 leaves 29 bits of a float64 empty. With a point's position there, one comparison of such
# keys orders by distance and settles ties. A raised exponent keeps those of distance 0 normal.
POSITION_BITS, _RAISED, NO_KEY = 2**29 - 1, 64 << 52, 2**63 - 1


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
    first: int  # the number of the first point
    positions: Array  # among the points, of each place in the leaves; ties go to the lower one
    copies: Array  # a query never finds the points that share this with it
    boxes: Array  # (n_nodes, 2, width)
    axes: Array
    cuts: Array

    @classmethod
    def of(cls, points: Points) -> "BoxTree":
        rows = _padded(points.rows)
        n_rows, width = rows.shape
        size = 64 if width <= 6 else 128
        n_leaves = -(-n_rows // size)
        order, axes, cuts, ranges = _split(rows, size, n_leaves)
        # The last leaf is filled up with one of its points, which moves away once it has a box.
        order = np.pad(order, (0, n_leaves * size - n_rows), "edge")
        leaves = np.ascontiguousarray(rows[order].reshape(n_leaves, size, width).transpose(0, 2, 1))
        low, high = (np.vstack([ends, ends[:1]]) for ends in (leaves.min(2), leaves.max(2)))
        boxes = [np.minimum.reduceat(low, ranges)[::2], np.maximum.reduceat(high, ranges)[::2]]
        leaves[-1, 0, n_rows - (n_leaves - 1) * size :] = _EMPTY_PLACE
        positions, copies = order.astype(np.int32), points.copies[order]
        return cls(leaves, points.first, positions, copies, np.stack(boxes, axis=1), axes, cuts)

    def nearest(self, queries: Points, count: int, haste: float = 1) -> Nearest:
        """Each row of the result is in order, farthest first, which makes it a heap too.

        A box counts as `haste` times its squared distance, so above 1 the last few may be missed.
        """
        keys = self.nearest_keys(queries.rows, count, queries.copies, haste)
        keys.sort(axis=1)
        keys, found = keys[:, ::-1], Nearest.empty(len(queries), count)
        distances = ((keys & ~POSITION_BITS) - _RAISED).view(np.float64)
        np.copyto(found.distances, distances, where=(is_filled := keys != NO_KEY))
        np.copyto(found.numbers, self.first + (keys & POSITION_BITS), where=is_filled)
        return found

    def nearest_keys(
        self, queries: Array, count: int, copies: Array | None = None, haste: float = 1
    ) -> Array:
        """In no order. A key is `NO_KEY`, or has a point's position in its `POSITION_BITS`."""
        rows, keys = _padded(queries), np.empty((len(queries), count), np.int64)
        homes, own = (
            _homes(rows, self.axes, self.cuts),
            self.copies[:0] if copies is None else copies,
        )
        tree = (self.leaves, self.positions, self.copies, self.boxes, self.axes, self.cuts)
        _search(tree, rows, own, homes, np.argsort(homes), np.float32(_SHORT * haste), keys)
        return keys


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
            after = 1 * (queries[i, axes[node]] >= cuts[node])  # a branch would be a guess
            node, first = node + 1 + after * (2 * half - 1), first + after * half
            count = half + after * (count - 2 * half)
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


@compiled_helper
def _larger(first: float, second: float) -> float:
    return float(-smaller(-first, -second))


@compiled_helper
def _keep_least(keys: Array, row: int, size: int, least: int, most: int) -> tuple[int, float]:
    """Move from `least` to `most` of a row's least keys to its front. Gives how many, and the top.

    The cut is guessed by interpolation, and a guess is tried by a count that vectorises. That is
    several times as fast as a heap, whose every step is a branch.
    """
    low, high, n_below, n_kept = np.inf, 0.0, 0, size
    for j in range(size):
        low, high = smaller(low, keys[row, j]), _larger(high, keys[row, j])
    turn = 0
    while n_kept > most:
        share = (
            (0.5 * (least + most) - n_below - 0.5) / (n_kept - n_below - 1) if turn % 3 < 2 else 0.5
        )
        cut = low + share * (high - low)
        cut, count, below, above = cut if cut < high else low, 0, 0.0, np.inf
        for j in range(size):
            key = keys[row, j]
            count += key <= cut
            below = _larger(below, key if key <= cut else 0.0)
            above = smaller(above, high if key <= cut else key)
        if count >= least:
            high, n_kept = below, count
        else:
            low, n_below = above, count
        turn += 1
    place = np.uint64(0)
    for j in range(size):
        keys[row, place] = key = keys[row, j]
        place += np.uint64(key <= high)
    return n_kept, high


@compiled
def _search(
    tree: Any, queries: Array, own: Array, homes: Array, order: Array, factor: Any, found: Array
) -> None:
    leaves, positions, copies, boxes, axes, cuts = tree
    size, count, zero = leaves.shape[2], found.shape[1], np.float32(0)
    # In a plane a query meets so few leaves that sharing them gains less than its own order does.
    batch, spare = 1 if queries.shape[1] <= 2 else _BATCH, count // 2 + 2
    out, within = np.empty(size, np.float32), np.empty(size, np.uint64)
    # For each query of a batch: the keys that may be among its best, and a bound on their distance.
    keys, n_keys = np.empty((batch, count + spare + size)), np.empty(batch, np.int64)
    asked, radii = np.empty((batch, queries.shape[1]), np.float32), np.empty(batch, np.float32)
    # By level, the queries that may still gain from the node that is being visited there.
    active, n_active = np.empty((_MOST_LEVELS, batch), np.uint64), np.zeros(_MOST_LEVELS, np.int64)
    todo = np.empty((_MOST_LEVELS, 4), np.int64)

    def scan(leaf: int, i: int, query: int) -> None:
        if _measure(leaves, leaf, asked, i, radii[i], out):
            n_within, radius, end = np.uint64(0), radii[i], np.uint64(n_keys[i])
            for j in range(size):
                within[n_within] = j
                n_within += np.uint64(out[j] <= radius)
            for entry in range(n_within):
                place = np.uint64(leaf * size) + within[entry]
                bits = np.float64(out[within[entry]]).view(np.int64) + _RAISED
                keys[i, end] = np.int64(bits | positions[place]).view(np.float64)
                end += np.uint64(len(own) == 0 or copies[place] != own[query])
            n_keys[i] = end
            if n_keys[i] >= count + spare * (radius < np.float32(_NO_RADIUS)):
                n_keys[i], top = _keep_least(keys, i, n_keys[i], count, count + spare // 4)
                bits = (np.float64(top).view(np.int64) & ~POSITION_BITS) - _RAISED
                radii[i] = np.int64(bits).view(np.float64)

    for start in range(0, len(order), batch):
        n_active[0] = min(batch, len(order) - start)
        for i in range(n_active[0]):
            active[0, i], radii[i], n_keys[i], query = i, _NO_RADIUS, 0, order[start + i]
            for k in range(asked.shape[1]):
                asked[i, k] = queries[query, k]
            scan(homes[query], i, query)
        todo[0, 0], todo[0, 1], todo[0, 2], todo[0, 3], top = 0, 0, len(leaves), 0, 0
        while top >= 0:
            node, first, n_leaves, level = todo[top, 0], todo[top, 1], todo[top, 2], todo[top, 3]
            n_kept, n_before, n_across, top = 0, 0, 0, top - 1
            for entry in range(n_active[level]):
                q, gap = active[level, entry], zero
                for k in range(asked.shape[1]):
                    x = asked[q, k]
                    outside = smaller(smaller(x - boxes[node, 0, k], boxes[node, 1, k] - x), zero)
                    gap += outside * outside
                active[level + 1, n_kept], offset = q, asked[q, axes[node]] - cuts[node]
                reaches = gap * factor <= radii[q]
                n_kept += reaches
                n_before += reaches & (offset < 0)
                n_across += reaches & (offset * offset * factor <= radii[q])
            n_active[level + 1], half = n_kept, n_leaves // 2
            for entry in range(n_kept if n_leaves == 1 else 0):
                i = int(active[level + 1, entry])
                if homes[order[start + i]] != first:
                    scan(first, i, order[start + i])
            if n_kept and half:  # the half in which most of the queries lie is visited first
                nearer = 1 * (2 * n_before <= n_kept)
                for turn in range(np.int64(n_across == 0 and n_before % n_kept == 0), 2):
                    after, top = nearer ^ (1 - turn), top + 1
                    todo[top, 0], todo[top, 1] = (
                        node + 1 + after * (2 * half - 1),
                        first + after * half,
                    )
                    todo[top, 2], todo[top, 3] = half + after * (n_leaves - 2 * half), level + 1
        for i in range(n_active[0]):
            n_found, query = _keep_least(keys, i, n_keys[i], count, count)[0], order[start + i]
            for rank in range(count):
                key = np.float64(keys[i, rank]).view(np.int64)
                found[query, rank] = key if rank < n_found else NO_KEY
