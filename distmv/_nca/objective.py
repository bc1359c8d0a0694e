"""The NCA objective and its gradient, as one task graph for each evaluation.

With Z = X Aᵀ the gradient is Gᵀ X, where G depends on Z and the labels alone. So the work on
pairs never touches X, and no task holds more than n × n_components numbers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add
from typing import Any

import numpy as np

from distmv._blocks.graph import Graph
from distmv._blocks.patterns import (
    Blocks,
    KeptBlocks,
    Pending,
    gather_blocks,
    map_blocks,
    reduce_blocks,
    row_ranges,
    share,
)
from distmv._blocks.sources import WORK_PER_BYTE, task_count
from distmv._knn.boxes import BoxTree
from distmv._knn.search import PointSet, nearest_blocks
from distmv._linalg.blas import matmul, times
from distmv._nca.data.rows import Block, LabelledRows
from distmv._nca.pairs.listed import as_vectors, listed_pairs, zero_vectors
from distmv._nca.pairs.softmax import BASE_TWO, all_pairs, as_columns
from distmv._nca.pairs.tails import HASTE, TAIL_NEIGHBORS, tail_samples, tail_strides, with_tails
from distmv._utils.arrays import Array, HoldsArrays, spans

AUTO_NEIGHBORS = 30
# Boxes rule out enough rows to beat matrix products only in few dimensions, and among many rows.
_WIDEST_BOXES, _LEAST_BOXED_ROWS, _WORK_PER_NEIGHBOR = 40, 3000, 5e4
# Fewer coordinates than this stay in the cache in any order.
_LEAST_ORDERED_CELLS, _ORDERING_AXES = 2**18, 14


def evaluation_work(n_rows: int, n_components: int, n_neighbors: int | None) -> float:
    """Operations on pairs in one evaluation."""
    if n_neighbors is None:
        return n_rows**2 * (40.0 + 8 * n_components)
    return n_rows * (n_neighbors + 3 * TAIL_NEIGHBORS) * (1000.0 + 30 * n_components)


@dataclass(frozen=True)
class Evaluation(HoldsArrays):
    value: float
    perplexity: float  # summed over the rows
    gradient: Array

    def __add__(self, other: "Evaluation") -> "Evaluation":
        sums = self.value + other.value, self.perplexity + other.perplexity
        return Evaluation(*sums, self.gradient + other.gradient)


# Of the embedded rows, and of one task's range of rows or its lists of their neighbours.
_PairSum = Callable[[Block, slice, list[Array]], Evaluation]
_Layout = Callable[[Array], Array]


class Objective:
    """Σ pᵢ, or Σ log pᵢ with `logarithm`: over all pairs, until `find_neighbors` truncates it."""

    def __init__(self, rows: LabelledRows, *, logarithm: bool, dtype: Any) -> None:
        self.rows, self.logarithm, self.dtype = rows, logarithm, dtype
        self._lists: KeptBlocks | None = None
        self._order: KeptBlocks | None = None  # in which the lists number the rows
        self._n_neighbors: int | None = None

    def _embed(self, graph: Graph, transformation: Array, layout: _Layout) -> Pending:
        shared = share(graph, BASE_TWO * transformation)
        projected = map_blocks(_project, shared, self.rows.blocks(graph))
        return gather_blocks(_assemble, projected, self._order_in(graph), self.dtype, layout)

    def _order_in(self, graph: Graph) -> Pending | None:
        return None if self._order is None else self._order.into(graph).only()

    def find_neighbors(self, transformation: Array, count: int, tail_seed: Any = None) -> None:
        """From now on, sum only over each row's `count` nearest rows under this map.

        With a `tail_seed`, a few sampled rows stand for all the farther ones. An optimiser needs
        them: among fixed near rows alone, it gains by dropping the directions that made them near.
        """
        self._lists, self._order, self._n_neighbors = None, None, count
        graph, n_rows, n_components = self.rows.new_graph(), self.rows.n_rows, len(transformation)
        boxed = n_components <= _WIDEST_BOXES and n_rows >= _LEAST_BOXED_ROWS
        # A turn changes no distance, and lays the boxes along the map's longest axes.
        axes = np.linalg.eigh(matmul(transformation, transformation.T))[1][:, ::-1]
        transformation = matmul(axes.T, transformation)
        if n_rows * n_components >= _LEAST_ORDERED_CELLS:
            rough = self._embed(graph, transformation[:_ORDERING_AXES], np.ascontiguousarray)
            everyone = row_ranges(graph, [slice(0, n_rows)])
            self._order = map_blocks(_near_together, rough, everyone).persist()
            graph = self.rows.new_graph()
        embedded = self._embed(graph, transformation, np.ascontiguousarray)
        points = PointSet(
            n_rows,
            n_components,
            lambda plan: map_blocks(Block.points, embedded, row_ranges(graph, plan)),
        )
        if boxed:
            plan = points.plan(min(task_count(n_rows * count * _WORK_PER_NEIGHBOR), 8), 16 * count)
            tree, haste = gather_blocks(_box_tree, embedded), 1 if tail_seed is None else HASTE
            nearest = map_blocks(BoxTree.nearest, tree, points.blocks(plan), count, haste)
        else:
            nearest = nearest_blocks(points, count)
        strides = [] if tail_seed is None else tail_strides(n_rows, count)
        tails = gather_blocks(tail_samples, embedded, strides, tail_seed, boxed)
        self._lists = map_blocks(with_tails, nearest, embedded, tails, nearest.rows).persist()
        counts = np.repeat([1, *strides], [count] + [TAIL_NEIGHBORS] * len(strides))
        self._log_counts = np.log2(counts).astype(self.dtype)

    def __call__(self, transformation: Array) -> Evaluation:
        graph, n_components = self.rows.new_graph(), len(transformation)
        pair_sum, lists = self._pair_tasks(graph, n_components)
        blocks, layout = self.rows.blocks(graph), as_columns if self._lists is None else as_vectors
        order = self._order_in(graph)
        if len(blocks.ranges) == 1 and self._projection_is_cheap(n_components, len(lists.ranges)):
            # Each task repeats the projection, which saves four hops between workers.
            constants = (pair_sum, BASE_TWO * transformation, order, self.dtype, layout)
            total = reduce_blocks(
                _project_and_sum_pairs, add, blocks.only(), lists.rows, lists, *constants
            )
        else:
            embedded = self._embed(graph, transformation, layout)
            pairs = reduce_blocks(pair_sum, add, embedded, lists.rows, lists)
            total = reduce_blocks(_back_to_columns, add, pairs, blocks, blocks.rows, order)
        result: Evaluation = total.compute()
        return result

    def _pair_tasks(self, graph: Graph, n_components: int) -> tuple[_PairSum, Blocks]:
        """The sum over pairs, and a block for each task, which holds any lists of neighbours."""
        n_rows = self.rows.n_rows
        # Each task returns a whole G, so there are no more of them than the work needs.
        n_tasks = task_count(evaluation_work(n_rows, n_components, self._n_neighbors))
        if self._lists is None:
            ranges = row_ranges(graph, list(spans(n_rows, math.ceil(n_rows / n_tasks))))
            return partial(_sum_all_pairs, n_components, self.logarithm), ranges
        n_lists = len(self._lists.ranges)
        lists = self._lists.into(graph).grouped(list(spans(n_lists, math.ceil(n_lists / n_tasks))))
        return partial(_sum_listed_pairs, n_components, self._log_counts, self.logarithm), lists

    def _projection_is_cheap(self, n_components: int, n_tasks: int) -> bool:
        """Whether one in every task would add at most a third to the work."""
        n_rows = self.rows.n_rows
        once = n_rows * self.rows.row_bytes * (WORK_PER_BYTE + n_components)
        return 3 * n_tasks * once <= evaluation_work(n_rows, n_components, self._n_neighbors)


def _project(transformation: Array, block: Block) -> Block:
    return replace(block, rows=times(block.rows, transformation.T))


def _assemble(parts: list[Block], order: Array | None, dtype: Any, layout: _Layout) -> Block:
    whole = Block(
        np.concatenate([part.rows for part in parts], dtype=dtype),
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.copies for part in parts]),
        np.concatenate([part.log_weights for part in parts], dtype=dtype),
    )
    whole = whole if order is None else whole.take(order[0])
    return replace(whole, rows=layout(whole.rows))


def _near_together(embedded: Block, rows: slice) -> Array:
    """An order in which a row's neighbours are near it in memory too, and then its inverse."""
    order = _box_tree(embedded).positions[rows]
    return np.array([order, np.argsort(order)], np.int32)


def _box_tree(embedded: Block) -> BoxTree:
    return BoxTree.of(embedded.points())


def _project_and_sum_pairs(
    block: Block,
    rows: slice,
    lists: list[Array],
    pair_sum: _PairSum,
    transformation: Array,
    order: Array | None,
    dtype: Any,
    layout: _Layout,
) -> Evaluation:
    embedded = _assemble([_project(transformation, block)], order, dtype, layout)
    return _back_to_columns(pair_sum(embedded, rows, lists), block, slice(0, None), order)


def _sum_all_pairs(
    n_components: int, logarithm: bool, embedded: Block, rows: slice, lists: list[Array]
) -> Evaluation:
    points = embedded.rows, embedded.labels, embedded.copies, embedded.log_weights
    value, perplexity, pulls = all_pairs(*points, rows.start, rows.stop, logarithm, n_components)
    return Evaluation(value, perplexity, pulls.T)


def _sum_listed_pairs(
    n_components: int,
    log_counts: Array,
    logarithm: bool,
    embedded: Block,
    rows: slice,
    lists: list[Array],
) -> Evaluation:
    pulls, sums = zero_vectors(embedded.rows.shape, embedded.rows.dtype), np.zeros(2)
    first, points = rows.start, (embedded.rows, embedded.labels, embedded.log_weights)
    for listed in lists:
        sums += listed_pairs(*points, first, listed, log_counts, logarithm, pulls)
        first += len(listed)
    return Evaluation(sums[0], sums[1], pulls[:, :n_components])


def _back_to_columns(
    pairs: Evaluation, block: Block, rows: slice, order: Array | None
) -> Evaluation:
    """This block's part of Gᵀ X. The first block also carries the value."""
    pulls = pairs.gradient[rows if order is None else order[1, rows]]
    gradient = times(block.rows.T, pulls).T.astype(np.float64) * (2 / BASE_TWO)
    is_first = float(rows.start == 0)
    return Evaluation(is_first * pairs.value, is_first * pairs.perplexity, gradient)
