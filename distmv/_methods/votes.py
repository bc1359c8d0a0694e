"""Class probabilities by the vote of stochastic neighbours."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from distmv._blocks.pairs import PairSteps, map_against
from distmv._blocks.progress import stage
from distmv._blocks.runner import map_rows
from distmv._data.labels import encode
from distmv._data.views import View
from distmv._methods.projections import LinearProjection
from distmv._numerics.arrays import Array, Rows
from distmv._numerics.softmax import BASE_TWO, as_columns, class_votes

_MOST_FLOAT64_VOTERS = 2000
_FARTHEST = 1e15  # whose square still fits in float32

_State = tuple[LinearProjection, int, Any]
# Each row's least distance, and each class's votes as multiples of the nearest voter's.
_Votes = tuple[Array, Array]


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
        return self._poll(view, _shares, (self.n_classes,), np.float64)

    def winners(self, view: View) -> Any:
        """The number of the class with the most votes."""
        return self._poll(view, _winners, (), np.intp)

    def _poll(self, view: View, finish: Any, row_shape: tuple[int, ...], dtype: Any) -> Any:
        n_voters, depth = self.points.shape
        precision = np.float64 if n_voters <= _MOST_FLOAT64_VOTERS else np.float32
        work = (30 + 3 * depth) * (4 if precision is np.float64 else 1)
        return map_against(
            PairSteps(_embed, _sort_by_class, _vote, _merge_votes, finish),
            [view.source],
            [self.points, self.labels],
            (self.projection, self.n_classes, precision),
            row_shape=row_shape,
            dtype=dtype,
            pair_work=work + 100 * self.n_classes / n_voters,
            extra_bytes=8 * self.n_classes,
        )


def _encode_block(classes: Array, blocks: list[Array], rows: slice) -> Array:
    return encode(classes, blocks[0])


def _embed(state: _State, blocks: list[Rows], rows: slice) -> Array:
    projection, _, dtype = state
    points = np.clip(
        BASE_TWO * projection.checked(blocks[0], "X", rows.start), -_FARTHEST, _FARTHEST
    )
    return np.ascontiguousarray(as_columns(points.astype(dtype)).T)


def _sort_by_class(state: _State, blocks: list[Array], rows: slice) -> tuple[Array, Array]:
    (_, n_classes, dtype), (points, labels) = state, blocks
    order = np.argsort(labels, kind="stable")
    edges = np.searchsorted(labels[order], np.arange(n_classes + 1))
    return as_columns((BASE_TWO * points[order]).astype(dtype)), edges


@stage("classifying")
def _vote(state: _State, queries: Array, voters: tuple[Array, Array]) -> _Votes:
    votes = np.zeros((len(queries), state[1]))
    return class_votes(queries, *voters, votes)[:, None], votes


def _merge_votes(first: _Votes, second: _Votes) -> _Votes:
    nearest = np.minimum(first[0], second[0])
    ours, theirs = (votes * np.exp2(nearest - own) for own, votes in (first, second))
    return nearest, ours + theirs


def _shares(state: _State, votes: _Votes) -> Array:
    return np.asarray(votes[1] / votes[1].sum(axis=1, keepdims=True))


def _winners(state: _State, votes: _Votes) -> Array:
    return np.asarray(votes[1].argmax(axis=1))
