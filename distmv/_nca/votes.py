"""Class probabilities by the vote of the training rows: all of them, or the nearest few."""

import math
from dataclasses import dataclass
from operator import add, itemgetter
from typing import Any

import numpy as np

from distmv._blocks.graph import Graph
from distmv._blocks.pairs import reduce_against
from distmv._blocks.patterns import Blocks, KeptBlocks, map_blocks, read_blocks, share
from distmv._blocks.progress import stage
from distmv._blocks.runner import gather_rows, graph_for, in_memory
from distmv._blocks.snapshots import is_worth_copying
from distmv._blocks.sources import Source, is_lazy, plan_blocks
from distmv._data.views import View
from distmv._knn.points import Points
from distmv._nca.data.cleaning import Cleaner, after_cleaning
from distmv._nca.data.rows import Block
from distmv._nca.pairs.softmax import BASE_TWO, as_columns, class_votes
from distmv._nca.polls import MOST_POLLED, HeldOut, Poll, VoterIndex, best_vote, tally
from distmv._projections.base import Projection
from distmv._projections.linear import LinearProjection
from distmv._utils.arrays import Array, Rows
from distmv._utils.caching import cached_property

_MOST_FLOAT64_VOTERS = 2000
_FARTHEST = 1e15  # whose square still fits in float32
_WORK_PER_NEIGHBOR = 3e4

# Each row's least distance, and each class's votes as multiples of the nearest voter's.
_Votes = tuple[Array, Array]


@dataclass(frozen=True)
class Voters:
    """The embedded training rows, their class numbers and weights: lazy if the data was."""

    projection: LinearProjection
    points: Any
    labels: Any
    n_classes: int
    cleaner: Cleaner | None
    weights: Any  # None if they are all 1

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_arranged"}

    @cached_property
    def _arranged(self) -> dict[bool, KeptBlocks]:
        """The voters as `_arrange` gives them, for the soft vote or the others, once asked for."""
        return {}

    @property
    def _sources(self) -> list[Source]:
        return [self.points, self.labels, *([] if self.weights is None else [self.weights])]

    @property
    def _fit_in_memory(self) -> bool:
        return not is_lazy(self.points) or is_worth_copying(self.points)

    @property
    def _precision(self) -> Any:
        return np.float64 if self.points.shape[0] <= _MOST_FLOAT64_VOTERS else np.float32

    def probabilities(self, view: View, vote: str | int) -> Any:
        return self._count(view, vote, _shares, (self.n_classes,), np.float64)

    def winners(self, view: View, vote: str | int) -> Any:
        """The number of the class with the most votes."""
        return self._count(view, vote, _winners, (), np.intp)

    def best_vote(self, numbers: Array, *, without_copies: bool) -> str | int:
        """The vote that classifies these training rows best, each without itself."""
        points, labels, *weights = gather_rows(self._sources, numbers)
        row_work = self._row_work(MOST_POLLED)
        graph = self._graph([points], row_work)
        read = read_blocks(graph, [points, numbers], plan_blocks([points], row_work))
        polls = self._polls(map_blocks(_own_points, read), MOST_POLLED).compute()
        poll = Poll(*map(np.vstack, zip(*[vars(part).values() for part in polls], strict=True)))
        if without_copies:
            poll.weights[is_copy := poll.distances < 1e-10], poll.distances[is_copy] = 0, np.inf
        held_out = HeldOut(poll, labels, weights[0] if weights else np.ones(len(labels)))
        return best_vote([held_out], self.points.shape[0])

    def _row_work(self, vote: str | int) -> float:
        n_voters, n_components = self.points.shape
        if isinstance(vote, str):
            work = (30 + 3 * n_components) * (4 if self._precision is np.float64 else 1)
            return float(n_voters * work + 100 * self.n_classes)
        scanned = min(n_voters, 30 * 2.0 ** min(n_components, 20))
        return float(3 * n_components * scanned + _WORK_PER_NEIGHBOR * vote)

    def _graph(self, queries: list[Source], row_work: float) -> Graph:
        sources = queries if self._fit_in_memory else [*queries, *self._sources]
        return graph_for(sources, queries[0].shape[0] * row_work)

    def _blocks(self, graph: Graph, *, soft: bool) -> Blocks:
        """Voters that fit in memory are arranged once. Others are, block by block, in each call."""
        constants = (soft, self.n_classes, self._precision)
        if not self._fit_in_memory:
            read = read_blocks(graph, self._sources, plan_blocks(self._sources, 0))
            return map_blocks(_arrange, read, read.rows, *constants)
        if soft not in self._arranged:
            tables = list(map(in_memory, self._sources))
            # One index rules out more than several, where a scan gains nothing from one block.
            plan = plan_blocks(tables, 0) if soft else [slice(0, len(tables[0]))]
            parts = [_arrange([table[rows] for table in tables], rows, *constants) for rows in plan]
            self._arranged[soft] = KeptBlocks(plan, parts)
        return self._arranged[soft].into(graph)

    def _polls(self, queries: Blocks, count: int) -> Blocks:
        return reduce_against(_poll, add, self._blocks(queries.graph, soft=False), queries, count)

    def _count(
        self, view: View, vote: str | int, finish: Any, row_shape: tuple[int, ...], dtype: Any
    ) -> Any:
        soft, row_work = isinstance(vote, str), self._row_work(vote)
        graph = self._graph([view.source], row_work)
        size = 8 * (self.n_classes + math.prod(row_shape)) + (0 if soft else 64 * int(vote))
        read = read_blocks(
            graph, [view.source], plan_blocks([view.source], row_work, extra_bytes=size)
        )
        projection = share(graph, after_cleaning(self.cleaner, self.projection))
        if soft:
            weighted, voters = self.weights is not None, self._blocks(graph, soft=True)
            queries = map_blocks(
                _soft_queries, projection, read, read.rows, weighted, self._precision
            )
            merged = reduce_against(_soft_vote, _merge_votes, voters, queries, self.n_classes)
            votes = map_blocks(itemgetter(1), merged, inline=True)
        elif self._fit_in_memory:
            index = self._blocks(graph, soft=False).only()
            constants = int(vote), self.n_classes
            votes = map_blocks(_vote, projection, index, read, read.rows, *constants, inline=True)
        else:
            polls = self._polls(map_blocks(_new_points, projection, read, read.rows), int(vote))
            votes = map_blocks(_tally, polls, self.n_classes, inline=True)
        return map_blocks(finish, votes).to_array(row_shape, dtype, lazy=is_lazy(view.source))


def _arrange(tables: list[Array], rows: slice, soft: bool, n_classes: int, dtype: Any) -> Any:
    """An index, or for the soft vote the points by class, the classes' edges and the top weight."""
    points, labels, *weights = tables
    log_weights = np.log2(weights[0] if weights else [])
    if not soft:
        numbers = np.arange(rows.start, rows.stop)
        return VoterIndex.of(Block(points, labels, numbers, log_weights), rows.start)
    points, order = BASE_TWO * points, np.argsort(labels, kind="stable")
    top = float(log_weights.max()) if weights else 0.0
    if weights:  # a lighter voter lies farther off, along a coordinate in which queries are 0
        points = np.column_stack([points, np.sqrt(top - log_weights)])
    edges = np.searchsorted(labels[order], np.arange(n_classes + 1))
    return as_columns(points[order].astype(dtype)), edges, top


def _own_points(blocks: list[Array]) -> Points:
    return Points.of(blocks[0], 0, blocks[1])


def _new_points(projection: Projection, blocks: list[Rows], rows: slice) -> Points:
    points = projection.checked(blocks[0], "X", rows.start)
    return Points.of(points, 0, np.full(len(points), -1))


@stage("classifying")
def _poll(index: VoterIndex, queries: Points, count: int) -> Poll:
    return index.poll(queries, count)


def _tally(poll: Poll, n_classes: int) -> Array:
    return tally(poll.labels, poll.weights, n_classes)


def _vote(
    projection: Projection,
    index: VoterIndex,
    blocks: list[Rows],
    rows: slice,
    count: int,
    n_classes: int,
) -> Array:
    return index.votes(projection.checked(blocks[0], "X", rows.start), count, n_classes)


def _soft_queries(
    projection: Projection, blocks: list[Rows], rows: slice, weighted: bool, dtype: Any
) -> Array:
    points = BASE_TWO * projection.checked(blocks[0], "X", rows.start)
    points = np.column_stack([points, np.zeros(len(points))]) if weighted else points
    return np.ascontiguousarray(as_columns(np.clip(points, -_FARTHEST, _FARTHEST).astype(dtype)).T)


@stage("classifying")
def _soft_vote(voters: tuple[Array, Array, float], queries: Array, n_classes: int) -> _Votes:
    (columns, edges, top), votes = voters, np.zeros((len(queries), n_classes))
    return class_votes(queries, columns, edges, votes)[:, None] - top, votes


def _merge_votes(first: _Votes, second: _Votes) -> _Votes:
    nearest = np.minimum(first[0], second[0])
    ours, theirs = (votes * np.exp2(nearest - least) for least, votes in (first, second))
    return nearest, ours + theirs


@stage("classifying")
def _shares(votes: Array) -> Array:
    return np.asarray(votes / votes.sum(axis=1, keepdims=True))


@stage("classifying")
def _winners(votes: Array) -> Array:
    return np.asarray(votes.argmax(axis=1))
