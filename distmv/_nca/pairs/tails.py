"""The few sampled rows that stand for all those beyond a row's nearest, in a truncated ascent."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from distmv._knn.boxes import BoxTree
from distmv._knn.heaps import Nearest
from distmv._knn.index import SearchIndex
from distmv._knn.search import uses_tree
from distmv._nca.data.rows import Block
from distmv._utils.arrays import Array, HoldsArrays, tiles

TAIL_NEIGHBORS, _GROWTH = 12, 8
# An ascent's lists go stale at its first step, so it may as well miss their farthest 1 or 2%.
HASTE = 2.5
# If all rows shared a small sample, a map of many columns would push just those few rows away, and
# let the classes merge. So each small group of rows draws its own.
_LEAST_SHARED_SAMPLE, _GROUP = 200, 8


def tail_strides(n_rows: int, count: int) -> list[int]:
    """Each sample takes one row in `stride`, and reaches farther than the one before."""
    strides, covered = [], count
    while covered < n_rows - 1:
        strides.append(math.ceil(min(_GROWTH * covered, n_rows) / TAIL_NEIGHBORS))
        covered = strides[-1] * TAIL_NEIGHBORS
    return strides


@dataclass(frozen=True)
class _Shared(HoldsArrays):
    numbers: Array
    index: BoxTree | SearchIndex

    def nearest(self, embedded: Block, rows: slice) -> tuple[Array, Array]:
        haste = (HASTE,) if isinstance(self.index, BoxTree) else ()
        found = self.index.nearest(embedded.points(rows), TAIL_NEIGHBORS, *haste)
        return found.distances, self.numbers[found.listed()]


@dataclass(frozen=True)
class _ByGroup:
    size: int
    seed: int

    def nearest(self, embedded: Block, rows: slice) -> tuple[Array, Array]:
        points, size = embedded.rows, max(self.size, TAIL_NEIGHBORS)
        n_rows, rng = rows.stop - rows.start, np.random.default_rng([self.seed, rows.start])
        groups = np.resize(np.arange(rows.start, rows.stop), (-(-n_rows // _GROUP), _GROUP))
        distances, numbers = [], []
        for tile in tiles(len(groups), 8 * size * (points.shape[1] + 2 * _GROUP)):
            own = groups[tile][:, :, None]
            drawn = rng.integers(len(points), size=(len(own), size))
            ours, theirs = points[own[:, :, 0]], points[drawn].transpose(0, 2, 1)
            pairs = np.square(theirs).sum(axis=1, keepdims=True) - 2 * ours @ theirs
            pairs += np.square(ours).sum(axis=2, keepdims=True)
            pairs[embedded.copies[own] == embedded.copies[drawn][:, None]] = np.inf
            best = pairs.argpartition(TAIL_NEIGHBORS - 1)[:, :, :TAIL_NEIGHBORS]
            distances.append(np.take_along_axis(pairs, best, axis=2).reshape(-1, TAIL_NEIGHBORS))
            numbers.append(
                np.take_along_axis(drawn[:, None], best, axis=2).reshape(-1, TAIL_NEIGHBORS)
            )
        return np.vstack(distances)[:n_rows], np.vstack(numbers)[:n_rows]


def tail_samples(embedded: Block, strides: list[int], seed: Any, boxed: bool) -> list[Any]:
    (n_rows, n_components), rng = embedded.rows.shape, np.random.default_rng(seed)

    def sample(size: int) -> _Shared | _ByGroup:
        if size < _LEAST_SHARED_SAMPLE:
            return _ByGroup(size, int(rng.integers(2**63)))
        points = embedded.points().take(numbers := rng.choice(n_rows, size, replace=False))
        if boxed:
            return _Shared(numbers, BoxTree.of(points))
        return _Shared(numbers, SearchIndex.of(points, uses_tree(size, n_components)))

    return [sample(round(n_rows / stride)) for stride in strides]


def with_tails(found: Nearest, embedded: Block, samples: list[Any], rows: slice) -> Array:
    """The nearest rows, then those of each sample that lie beyond the last one's radius."""
    lists, radius = [np.sort(found.listed(), axis=1)], found.distances[:, :1]
    for sample in samples:
        distances, numbers = sample.nearest(embedded, rows)
        is_new = (distances > radius) & np.isfinite(distances)
        lists.append(np.sort(np.where(is_new, numbers, -1), axis=1))
        radius = np.maximum(radius, distances.max(axis=1, keepdims=True))
    return np.hstack(lists, dtype=np.int32)
