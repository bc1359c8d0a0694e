"""The passes of tensor CCA: its gradient, and the tensor within a few directions."""

from dataclasses import dataclass
from operator import add
from typing import Any

import numpy as np

from distmv._blocks.progress import stage
from distmv._blocks.runner import resumable_reduce_rows, rows_within
from distmv._blocks.sources import Source
from distmv._cca.features.base import Features
from distmv._cca.solvers.streamed import WhitenedMoments
from distmv._data.views import design_of, with_context
from distmv._linalg.blas import matmul
from distmv._linalg.cp import khatri_rao, others
from distmv._linalg.moments import Centring, feature_tile
from distmv._linalg.partialling import RowDesign
from distmv._projections.base import Projection
from distmv._utils.arrays import Array, Rows, slices_of, spans

_TILE_ROWS = 2048


def joint_sources(views: WhitenedMoments) -> list[Source]:
    return with_context([space.source for space in views.spaces], views.context)


def joint_rows(
    design: RowDesign | None, table: Any, view: int, centred: Array, effects: Array
) -> Array:
    """Without the confounds, and scaled so that a product over the views has the row's weight."""
    if design is None:
        return centred
    return np.asarray(design.joint_roots(table) * design.residual(table, view, centred, effects))


@dataclass(frozen=True)
class JointScores:
    maps: list[Projection]
    effects: list[Array]
    design: RowDesign | None

    def __call__(self, blocks: list[Rows]) -> list[Array]:
        """Each view's scores, one row to a column."""
        return [
            joint_rows(self.design, blocks[-1], view, f(blocks[view]).astype(np.float64), effects).T
            for view, (f, effects) in enumerate(zip(self.maps, self.effects, strict=True))
        ]


_GradientState = tuple[list[Features], list[Array], Centring, RowDesign | None]


def gradient_of(views: WhitenedMoments, factors: list[Array]) -> list[Array]:
    """T times the factors in all modes but one, for each mode, in one pass."""
    maps = [space.features for space in views.spaces]
    weights = list(map(views.feature_weights, range(len(maps)), factors))
    state = maps, weights, views.moments.centring, design_of(views.context)
    sums = resumable_reduce_rows(
        _gradient_block, add, joint_sources(views), state, row_work=sum(m.row_work for m in maps)
    )
    parts = slices_of([feature_map.size for feature_map in maps])
    return [views.whitened(view, sums[part]) for view, part in enumerate(parts)]


@stage("tensor gradient")
def _gradient_block(state: _GradientState, blocks: list[Rows], rows: slice) -> Array:
    maps, weights, centring, design = state
    sums, effects = list(map(np.zeros_like, weights)), centring.along(weights).effects
    for tile in spans(blocks[0].shape[0], _TILE_ROWS):
        table = blocks[-1][tile] if design else None
        features = [feature_tile(f, block[tile]) for f, block in zip(maps, blocks, strict=False)]
        scores = [
            joint_rows(
                design, table, view, matmul(own.T, w.astype(own.dtype)) - mean @ w, effects[view]
            )
            for view, (own, w, mean) in enumerate(
                zip(features, weights, centring.means, strict=True)
            )
        ]
        for view, tile_features in enumerate(features):
            target = others(view, scores)
            if design is not None:
                target = target * design.joint_roots(blocks[-1][tile])
                along = design.regressors(blocks[-1][tile], view)[:, 1:].T @ target
                sums[view] -= centring.effects[view].T @ along
            size = np.abs(target).max() or 1  # a product of many scores would underflow float32
            sums[view] += size * matmul(tile_features, (target / size).astype(tile_features.dtype))
            sums[view] -= np.outer(centring.means[view], target.sum(axis=0))
    return np.vstack(sums)


@stage("compressing the tensor")
def core_block(joint_scores: JointScores, blocks: list[Rows], rows: slice) -> Array:
    half, total = len(joint_scores.maps) // 2, np.zeros(1)
    for tile in spans(blocks[0].shape[0], _TILE_ROWS):
        scores = joint_scores([block[tile] for block in blocks])
        total = total + matmul(khatri_rao(scores[:half]), khatri_rao(scores[half:]).T)
    return total


@stage("compressing the tensor")
def compressed_block(
    state: tuple[JointScores, Array], blocks: list[Rows], rows: slice
) -> list[Array]:
    joint_scores, numbers = state
    return [np.vstack(joint_scores(rows_within(numbers, blocks, rows)))]
