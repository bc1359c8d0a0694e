"""The NCA objective and its gradient, as one task graph for each evaluation.

With Z = X Aᵀ the gradient is Gᵀ X, where G depends on Z and the labels alone. So the work on
pairs never touches X, and no task holds more than n × n_components numbers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any

import numpy as np
import scipy.sparse as sp

from distmv._blocks.graph import Graph
from distmv._blocks.sources import WORK_PER_BYTE, task_count
from distmv._methods.nca_rows import Block, LabelledRows
from distmv._methods.neighbor_search import PointSet, neighbor_tasks, uses_tree
from distmv._numerics.arrays import Array, HoldsArrays, Rows, spans
from distmv._numerics.blas import matmul
from distmv._numerics.heaps import Nearest
from distmv._numerics.nearest import SearchIndex
from distmv._numerics.points import Points
from distmv._numerics.softmax import BASE_TWO, all_pairs, as_columns, listed_pairs

_TAIL_NEIGHBORS, _TAIL_GROWTH = 12, 8


def evaluation_work(n_rows: int, depth: int, n_neighbors: int | None) -> float:
    """Operations on pairs in one evaluation."""
    if n_neighbors is None:
        return n_rows**2 * (40.0 + 8 * depth)
    return n_rows * (n_neighbors + 3 * _TAIL_NEIGHBORS) * (1000.0 + 30 * depth)


@dataclass(frozen=True)
class Evaluation(HoldsArrays):
    value: float
    perplexity: float  # summed over the rows
    gradient: Array

    def __add__(self, other: "Evaluation") -> "Evaluation":
        sums = self.value + other.value, self.perplexity + other.perplexity
        return Evaluation(*sums, self.gradient + other.gradient)


_Among = Callable[[Block, list[Array]], Evaluation]  # of the embedded rows and neighbour lists


class Objective:
    """Σ pᵢ, or Σ log pᵢ with `logarithm`: over all pairs, until `find_neighbors` truncates it."""

    def __init__(self, rows: LabelledRows, *, logarithm: bool, dtype: Any) -> None:
        self.rows, self.logarithm, self.dtype = rows, logarithm, dtype
        self._lists: list[tuple[list[slice], list[Any]]] = []
        self._n_neighbors: int | None = None

    def _embed(self, graph: Graph, transformation: Array, *, columns: bool) -> Any:
        shared = graph.value(BASE_TWO * transformation)
        parts = [graph.task(_project, shared, block) for block in self.rows.blocks(graph)]
        return graph.task(_assemble, parts, then=(self.dtype, columns))

    def find_neighbors(self, transformation: Array, count: int, tail_seed: Any = None) -> None:
        """From now on, sum only over each row's `count` nearest rows under this map.

        With a `tail_seed`, a few sampled rows stand for all the farther ones. An optimiser needs
        them: among fixed near rows alone, it gains by dropping the directions that made them near.
        """
        self._lists, self._n_neighbors = [], count
        graph, n_rows, depth = self.rows.new_graph(), self.rows.n_rows, len(transformation)
        embedded = self._embed(graph, transformation, columns=False)
        points = PointSet(
            n_rows, depth, lambda plan: [graph.task(_points, embedded, then=(r,)) for r in plan]
        )
        plan, nearest = neighbor_tasks(graph, points, count)
        strides = [] if tail_seed is None else _tail_strides(n_rows, count)
        tails = graph.task(_tail_samples, embedded, then=(strides, tail_seed))
        lists = graph.persist(
            [
                graph.task(_neighbor_numbers, found, embedded, tails, then=(rows,))
                for found, rows in zip(nearest, plan, strict=True)
            ]
        )
        counts = np.repeat([1, *strides], [count] + [_TAIL_NEIGHBORS] * len(strides))
        self._log_counts = np.log2(counts).astype(self.dtype)
        # Each task returns a whole G, so there are no more of them than the work needs.
        tasks = task_count(evaluation_work(n_rows, depth, count))
        groups = spans(len(plan), math.ceil(len(plan) / tasks))
        self._lists = [(plan[group], lists[group]) for group in groups]

    def __call__(self, transformation: Array) -> Evaluation:
        graph, depth = self.rows.new_graph(), len(transformation)
        shares, blocks = self._shares(graph, depth), self.rows.blocks(graph)
        if len(blocks) == 1 and self._projection_is_cheap(depth, len(shares)):
            # Each task repeats the projection, which saves four hops between workers.
            constants = (BASE_TWO * transformation, self.dtype, not self._lists)
            gradients = (
                graph.task(_whole_share, blocks[0], lists, then=(among, *constants))
                for among, lists in shares
            )
        else:
            embedded = self._embed(graph, transformation, columns=not self._lists)
            parts = (graph.task(_share, embedded, lists, then=(among,)) for among, lists in shares)
            pairs = graph.merged(add, parts)
            gradients = (
                graph.task(_back_to_columns, pairs, block, then=(rows,))
                for block, rows in zip(blocks, self.rows.plan, strict=True)
            )
        result: Evaluation = graph.compute(graph.merged(add, gradients))
        return result

    def _shares(self, graph: Graph, depth: int) -> list[tuple[_Among, list[Any]]]:
        """For each task, its sum over pairs, and the nodes of the neighbour lists that it needs."""
        if self._lists:
            return [
                (
                    partial(_among_listed, plan, self._log_counts, self.logarithm),
                    list(map(graph.held, lists)),
                )
                for plan, lists in self._lists
            ]
        n_rows = self.rows.n_rows
        step = math.ceil(n_rows / task_count(evaluation_work(n_rows, depth, None)))
        return [
            (partial(_among_all, rows, depth, self.logarithm), []) for rows in spans(n_rows, step)
        ]

    def _projection_is_cheap(self, depth: int, n_tasks: int) -> bool:
        """Whether one in every task would add at most a third to the work."""
        n_rows = self.rows.n_rows
        once = n_rows * self.rows.row_bytes * (WORK_PER_BYTE + depth)
        return 3 * n_tasks * once <= evaluation_work(n_rows, depth, self._n_neighbors)


def times(rows: Rows, matrix: Array) -> Array:
    """`rows @ matrix`, in the precision of the rows."""
    matrix = matrix.astype(rows.dtype, copy=False)
    return np.asarray(rows @ matrix) if sp.issparse(rows) else matmul(rows, matrix)


def _project(transformation: Array, block: Block) -> Block:
    return Block(times(block.rows, transformation.T), block.labels, block.copies)


def _assemble(parts: list[Block], dtype: Any, columns: bool) -> Block:
    points = np.concatenate([part.rows for part in parts], dtype=dtype)
    return Block(
        as_columns(points) if columns else np.ascontiguousarray(points),
        np.concatenate([part.labels for part in parts]),
        np.concatenate([part.copies for part in parts]),
    )


def _points(embedded: Block, rows: slice) -> Points:
    return Points.of(embedded.rows[rows], rows.start, embedded.copies[rows])


def _tail_strides(n_rows: int, count: int) -> list[int]:
    """Each sample takes one row in `stride`, and reaches farther than the one before."""
    strides, reach = [], count
    while reach < n_rows - 1:
        strides.append(math.ceil(min(_TAIL_GROWTH * reach, n_rows) / _TAIL_NEIGHBORS))
        reach = strides[-1] * _TAIL_NEIGHBORS
    return strides


def _tail_samples(
    embedded: Block, strides: list[int], seed: Any
) -> list[tuple[Array, SearchIndex]]:
    everyone, rng = _points(embedded, slice(0, None)), np.random.default_rng(seed)
    n_rows, depth = everyone.rows.shape
    samples = [rng.choice(n_rows, round(n_rows / stride), replace=False) for stride in strides]
    return [
        (own, SearchIndex.of(everyone.take(own), uses_tree(len(own), depth))) for own in samples
    ]


def _neighbor_numbers(
    found: Nearest, embedded: Block, tails: list[tuple[Array, SearchIndex]], rows: slice
) -> Array:
    """The nearest rows, then those of each sample that lie beyond the last one's reach."""
    lists, reach = [np.sort(found.listed(), axis=1)], found.distances[:, :1]
    for numbers, index in tails:
        farther = index.nearest(_points(embedded, rows), _TAIL_NEIGHBORS)
        is_new = (farther.distances > reach) & np.isfinite(farther.distances)
        lists.append(np.sort(np.where(is_new, numbers[farther.listed()], -1), axis=1))
        reach = np.maximum(reach, farther.distances[:, :1])
    return np.hstack(lists, dtype=np.int32)


def _share(embedded: Block, lists: list[Array], among: _Among) -> Evaluation:
    return among(embedded, lists)


def _whole_share(
    block: Block,
    lists: list[Array],
    among: _Among,
    transformation: Array,
    dtype: Any,
    columns: bool,
) -> Evaluation:
    embedded = _assemble([_project(transformation, block)], dtype, columns)
    return _back_to_columns(among(embedded, lists), block, slice(0, None))


def _among_all(
    rows: slice, depth: int, logarithm: bool, embedded: Block, lists: list[Array]
) -> Evaluation:
    columns, labels, copies = embedded.rows, embedded.labels, embedded.copies
    value, perplexity, pulls = all_pairs(
        columns, labels, copies, rows.start, rows.stop, logarithm, depth
    )
    return Evaluation(value, perplexity, pulls.T)


def _among_listed(
    plan: list[slice], log_counts: Array, logarithm: bool, embedded: Block, lists: list[Array]
) -> Evaluation:
    pulls, sums = np.zeros_like(embedded.rows), np.zeros(2)
    for rows, listed in zip(plan, lists, strict=True):
        sums += listed_pairs(
            embedded.rows, embedded.labels, rows.start, listed, log_counts, logarithm, pulls
        )
    return Evaluation(sums[0], sums[1], pulls)


def _back_to_columns(pairs: Evaluation, block: Block, rows: slice) -> Evaluation:
    """This block's part of Gᵀ X. The first block also carries the value."""
    gradient = times(block.rows.T, pairs.gradient[rows]).T.astype(np.float64) * (2 / BASE_TWO)
    share = float(rows.start == 0)
    return Evaluation(share * pairs.value, share * pairs.perplexity, gradient)
