"""Class probabilities by the vote of stochastic neighbours."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from distmv._blocks.pairs import read_pairs, reduce_against
from distmv._blocks.patterns import map_blocks, share
from distmv._blocks.progress import stage
from distmv._blocks.runner import map_rows
from distmv._blocks.snapshots import derived
from distmv._blocks.sources import is_lazy
from distmv._data.labels import encode
from distmv._data.views import View
from distmv._nca.cleaning import Cleaner, after_cleaning
from distmv._nca.softmax import BASE_TWO, as_columns, class_votes
from distmv._projections.base import Projection
from distmv._projections.linear import LinearProjection
from distmv._utils.arrays import Array, Rows

_MOST_FLOAT64_VOTERS = 2000
_FARTHEST = 1e15  # whose square still fits in float32

# Each row's least distance, and each class's votes as multiples of the nearest voter's.
_Votes = tuple[Array, Array]


@dataclass(frozen=True)
class Voters:
    """The embedded training rows and their class numbers, lazy if the training data was."""

    projection: LinearProjection
    points: Any
    labels: Any
    n_classes: int
    cleaner: Cleaner | None

    @classmethod
    def of(
        cls,
        cleaner: Cleaner | None,
        projection: LinearProjection,
        view: View,
        labels: View,
        classes: Array,
    ) -> "Voters":
        numbers = map_rows(_encode_block, [labels.source], classes, row_shape=(), dtype=np.int32)
        embed = after_cleaning(cleaner, projection).apply
        points = derived(lambda rows: embed(View(view.name, rows)), view.source)
        return cls(projection, points, numbers, len(classes), cleaner)

    def probabilities(self, view: View) -> Any:
        return self._poll(view, _shares, (self.n_classes,), np.float64)

    def winners(self, view: View) -> Any:
        """The number of the class with the most votes."""
        return self._poll(view, _winners, (), np.intp)

    def _poll(self, view: View, finish: Any, row_shape: tuple[int, ...], dtype: Any) -> Any:
        n_voters, n_components = self.points.shape
        precision = np.float64 if n_voters <= _MOST_FLOAT64_VOTERS else np.float32
        work = (30 + 3 * n_components) * (4 if precision is np.float64 else 1)
        blocks, voters = read_pairs(
            [view.source],
            [self.points, self.labels],
            pair_work=work + 100 * self.n_classes / n_voters,
            output_bytes=8 * (self.n_classes + math.prod(row_shape)),
        )
        projection = share(blocks.graph, after_cleaning(self.cleaner, self.projection))
        queries = map_blocks(_embed, projection, blocks, blocks.rows, precision)
        voters = map_blocks(_sort_by_class, voters, self.n_classes, precision)
        votes = reduce_against(_vote, _merge_votes, voters, queries, self.n_classes)
        return map_blocks(finish, votes).to_array(row_shape, dtype, lazy=is_lazy(view.source))


def _encode_block(classes: Array, blocks: list[Array], rows: slice) -> Array:
    return encode(classes, blocks[0])


def _embed(projection: Projection, blocks: list[Rows], rows: slice, dtype: Any) -> Array:
    points = np.clip(
        BASE_TWO * projection.checked(blocks[0], "X", rows.start), -_FARTHEST, _FARTHEST
    )
    return np.ascontiguousarray(as_columns(points.astype(dtype)).T)


def _sort_by_class(blocks: list[Array], n_classes: int, dtype: Any) -> tuple[Array, Array]:
    points, labels = blocks
    order = np.argsort(labels, kind="stable")
    edges = np.searchsorted(labels[order], np.arange(n_classes + 1))
    return as_columns((BASE_TWO * points[order]).astype(dtype)), edges


@stage("classifying")
def _vote(voters: tuple[Array, Array], queries: Array, n_classes: int) -> _Votes:
    votes = np.zeros((len(queries), n_classes))
    return class_votes(queries, *voters, votes)[:, None], votes


def _merge_votes(first: _Votes, second: _Votes) -> _Votes:
    nearest = np.minimum(first[0], second[0])
    ours, theirs = (votes * np.exp2(nearest - least) for least, votes in (first, second))
    return nearest, ours + theirs


def _shares(votes: _Votes) -> Array:
    return np.asarray(votes[1] / votes[1].sum(axis=1, keepdims=True))


def _winners(votes: _Votes) -> Array:
    return np.asarray(votes[1].argmax(axis=1))
