"""Class probabilities by the vote of stochastic neighbours."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distmv._blocks.pairs import PairSteps, map_against
from distmv._blocks.runner import map_rows
from distmv._data.labels import encode
from distmv._data.views import View, require_finite
from distmv._methods.projections import LinearProjection
from distmv._numerics.arrays import Array, Rows
from distmv._numerics.softmax import BASE_TWO, as_columns, class_votes

_MOST_FLOAT64_VOTERS = 2000
_FARTHEST = 1e15  # whose square still fits in float32

_State = tuple[LinearProjection, int, Any]


@dataclass(frozen=True)
class Voters:
    """The embedded training rows and their class numbers, lazy if the training data was."""

    projection: LinearProjection
    points: Any
    labels: Any
    n_classes: int

    @classmethod
    def of(cls, projection: LinearProjection, view: View, labels: View, classes: Array) -> "Voters":
        numbers = map_rows(_encode_block, [labels.source], classes, row_shape=(), dtype=np.int32)
        return cls(projection, projection.apply(view), numbers, len(classes))

    def probabilities(self, view: View) -> Any:
        n_voters, depth = self.points.shape
        dtype = np.float64 if n_voters <= _MOST_FLOAT64_VOTERS else np.float32
        return map_against(
            PairSteps(_embed, _sort_by_class, _vote, np.logaddexp2, _normalise),
            [view.source],
            [self.points, self.labels],
            (self.projection, self.n_classes, dtype),
            row_shape=(self.n_classes,),
            dtype=np.float64,
            pair_work=30 + 3 * depth,
        )


def _encode_block(classes: Array, blocks: list[Array], rows: slice) -> Array:
    return encode(classes, blocks[0])


def _embed(state: _State, blocks: list[Rows], rows: slice) -> Array:
    projection, _, dtype = state
    require_finite(blocks[0], "X", rows.start)
    points = np.clip(BASE_TWO * projection(blocks[0]), -_FARTHEST, _FARTHEST)
    return np.ascontiguousarray(as_columns(points.astype(dtype)).T)


def _sort_by_class(state: _State, blocks: list[Array], rows: slice) -> tuple[Array, Array]:
    (_, n_classes, dtype), (points, labels) = state, blocks
    order = np.argsort(labels, kind="stable")
    edges = np.searchsorted(labels[order], np.arange(n_classes + 1))
    return as_columns((BASE_TWO * points[order]).astype(dtype)), edges


def _vote(state: _State, queries: Array, voters: tuple[Array, Array]) -> Array:
    votes = np.empty((len(queries), state[1]))
    class_votes(queries, *voters, votes)
    return votes


def _normalise(state: _State, log_votes: Array) -> Array:
    votes = np.exp2(log_votes - log_votes.max(axis=1, keepdims=True))
    return np.asarray(votes / votes.sum(axis=1, keepdims=True))
