"""Tensor CCA: a CP decomposition of T = Σₙ h₁ₙ ⊗ h₂ₙ ⊗ ..., over the rows of the whitened views.

Rows that do not fit in a small budget are not reread for each sweep. A sample gives a start.
Then one pass finds the gradient on all rows, and a second compresses T exactly onto the few
directions in play, where the sweeps cost nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import add
from typing import Any

import numpy as np
import scipy.linalg

from distmv._blocks.progress import stage
from distmv._blocks.runner import gather_rows, map_in_process, resumable_reduce_rows, rows_within
from distmv._blocks.sources import row_bytes
from distmv._cca.criteria.eigen import GeneralisedCCA, PairwiseCCA
from distmv._cca.features.base import Features
from distmv._cca.problem import Criterion, WhitenedViews, agreeing_signs
from distmv._cca.solvers.exact import SmoothedViews
from distmv._cca.solvers.streamed import WhitenedMoments
from distmv._data.summary import sample_row_numbers
from distmv._linalg.blas import matmul
from distmv._linalg.covariance import PairedStats
from distmv._linalg.cp import (
    Decomposition,
    DenseTensor,
    RowTensor,
    Tensor,
    alternate,
    best_of_pool,
    khatri_rao,
    others,
)
from distmv._linalg.moments import feature_tile
from distmv._projections.base import Projection
from distmv._utils.arrays import Array, Rows, slices_of, spans

_SAMPLE_BYTES = 128 * 2**20
_LARGEST_CORE, _CORE_SIDE = 2**18, 32
_ROW_CANDIDATES, _ROUGH_SWEEPS = 24, 15
# Rounds of two passes go on while the next promises this share of the fit.
_MOST_ROUNDS, _LEAST_ROUND_GAIN = 10, 0.02
_TILE_ROWS = 2048


@dataclass
class _SmoothedTensor(Tensor):
    """The exact solver's factors are vectors over the rows, whose images are their scores."""

    views: WhitenedViews

    def image(self, mode: int, factor: Array) -> Array:
        return self.views.apply_metric(mode, factor)

    def gram(self, factor: Array, image: Array) -> Array:
        return matmul(factor.T, image)

    def contract(self, mode: int, images: Sequence[Array]) -> Array:
        return others(mode, images)


@dataclass
class TensorCCA(Criterion):
    """A criterion that keeps, in `found`, how its last decomposition went."""

    seed: int
    max_iter: int
    tol: float

    def coupling(self, n_views: int) -> tuple[Array, bool]:
        return np.ones(n_views), n_views > 2

    def subspace_size(self, count: int) -> int:
        return max(_CORE_SIDE, 2 * count)

    def needs_rows(self, n_views: int) -> bool:
        return n_views > 2

    def on_rows(self, rows: list[Array], start: list[Array]) -> list[Array]:
        picks = _candidate_rows([np.einsum("ij,ij->j", view, view) for view in rows])[::4]
        pool = [np.hstack([own, view[:, picks]]) for own, view in zip(start, rows, strict=True)]
        best = best_of_pool(tensor := RowTensor(rows), pool, start[0].shape[1])
        factors = alternate(tensor, best, _ROUGH_SWEEPS, 1e-2).factors
        scores = [matmul(view.T, factor) for view, factor in zip(rows, factors, strict=True)]
        return list(map(np.multiply, factors, agreeing_signs(PairedStats.of(scores).products)))

    def __call__(self, views: WhitenedViews, count: int) -> list[Array]:
        if len(views.sizes) == 2:
            self.found = _of_matrix(views, PairwiseCCA(self.seed)(views, count))
            return self.found.factors
        shared = self._shared(views, count)
        if isinstance(views, SmoothedViews):
            picks = _candidate_rows([gram.diagonal for gram in views.grams])
            units = (np.arange(views.sizes[0])[:, None] == picks).astype(np.float64)
            self.found = self._best(_SmoothedTensor(views), shared, [units] * len(shared))
        else:
            assert isinstance(views, WhitenedMoments)
            self.found = self._streamed(views, shared)
        return self.found.factors

    def _best(self, tensor: Tensor, shared: list[Array], rows: list[Array]) -> Decomposition:
        """The better of two starts, neither of which depends on the order of the rows."""
        pool = [np.hstack(pair) for pair in zip(shared, rows, strict=True)]
        starts = (shared, best_of_pool(tensor, pool, shared[0].shape[1]))
        first, second = (alternate(tensor, start, self.max_iter, self.tol) for start in starts)
        return second if second.fit > first.fit * (1 + 1e-6) else first

    def _streamed(self, views: WhitenedMoments, shared: list[Array]) -> Decomposition:
        sources, n_rows = [space.source for space in views.spaces], views.moments.count
        size = max(8 * sum(views.sizes), sum(map(row_bytes, sources)))
        numbers = sample_row_numbers(n_rows, max(int(_SAMPLE_BYTES / size), 1000), self.seed)
        sample = gather_rows(sources, np.sort(numbers))

        def whitened(view: int) -> tuple[Array, Array]:
            centred = feature_tile(views.spaces[view].features, sample[view])
            centred -= views.moments.means[view][:, None]
            return views.whitened(view, centred), np.einsum("ij,ij->j", centred, centred)

        work = len(numbers) * (views.spaces[0].features.row_work + views.sizes[0] ** 2)
        parts = map_in_process(whitened, range(len(sources)), work=work)
        vectors, spreads = map(list, zip(*parts, strict=True))
        del parts
        picks = _candidate_rows(spreads)
        # A sample gives only a start, which needs no polish.
        fitter = self if len(numbers) == n_rows else replace(self, tol=max(self.tol, 1e-3))
        found = fitter._best(RowTensor(vectors), shared, [vector[:, picks] for vector in vectors])
        del vectors
        if len(numbers) == n_rows:
            return found
        # What the pairs of views share gives room in which the sample's optimum can move.
        count = shared[0].shape[1]
        room = min(int(_LARGEST_CORE ** (1 / len(shared))), _CORE_SIDE) - 3 * count
        smooth = self._shared(views, min(max(room, count), sorted(views.sizes)[-2]))
        found = self._within(views, count, found.factors, smooth)
        earlier, last_gain = shared, 0.0
        for _ in range(_MOST_ROUNDS):
            last, gradient = found, _gradient(views, found.factors)
            found = self._within(views, count, last.factors, gradient, earlier, smooth)
            earlier = last.factors
            # The gains fall geometrically, so the last two foretell the next.
            gain = found.fit - last.fit
            if gain**2 <= _LEAST_ROUND_GAIN * found.fit * max(gain, last_gain):
                break
            last_gain = gain
        return found

    def _shared(self, views: WhitenedViews, count: int) -> list[Array]:
        return GeneralisedCCA(self.seed, np.ones(len(views.sizes)))(views, count)

    def _within(self, views: WhitenedMoments, count: int, *parts: list[Array]) -> Decomposition:
        """The decomposition within the directions `parts`, of which the first is the start."""
        directions = list(map(np.hstack, zip(*parts, strict=True)))
        bases = [scipy.linalg.qr(direction, mode="economic")[0] for direction in directions]
        projections = [
            space.features.projection(views.feature_weights(i, bases[i]), views.moments.means[i])
            for i, space in enumerate(views.spaces)
        ]
        sources, sizes = [space.source for space in views.spaces], [b.shape[1] for b in bases]
        work = sum(projection.row_work for projection in projections)
        tensor: Tensor
        if math.prod(sizes) <= _LARGEST_CORE:
            core = resumable_reduce_rows(
                _core, add, sources, projections, row_work=work + 4 * math.prod(sizes)
            )
            tensor = DenseTensor(core.reshape(sizes))
        else:  # too many views for a core: the compressed rows of a far larger sample stand in
            n_rows = views.moments.count
            numbers = np.sort(
                sample_row_numbers(n_rows, _SAMPLE_BYTES // (8 * sum(sizes)), self.seed)
            )
            compressed = resumable_reduce_rows(
                _compressed, add, sources, (projections, numbers), row_work=work
            )
            stacked = np.hstack(compressed) * (n_rows / len(numbers)) ** (1 / len(sizes))
            tensor = RowTensor([stacked[part] for part in slices_of(sizes)])
        inside = [
            matmul(basis.T, direction) for basis, direction in zip(bases, directions, strict=True)
        ]
        found = self._best(tensor, [direction[:, :count] for direction in inside], inside)
        return replace(found, factors=list(map(matmul, bases, found.factors)))


def _of_matrix(views: WhitenedViews, coordinates: list[Array]) -> Decomposition:
    """Two views' tensor is a matrix, whose decomposition is its leading singular vectors."""
    first, second = (views.apply_metric(view, vectors) for view, vectors in enumerate(coordinates))
    overlaps = (views.multiply_cross_covariance(0, 1, second) * first).sum(axis=0)
    squares = (coordinates[0] * first).sum(axis=0) * (coordinates[1] * second).sum(axis=0)
    return Decomposition(coordinates, float((overlaps**2 / squares).sum()), 0, True)


def _candidate_rows(spreads: list[Array]) -> Array:
    """The rows farthest from the views' centres, and some at even steps down that ranking."""
    ranking = np.argsort(-others(-1, [spread / spread.mean() for spread in spreads]))
    steps = np.linspace(0, len(ranking) - 1, _ROW_CANDIDATES).astype(int)
    return np.concatenate([ranking[:_ROW_CANDIDATES], ranking[steps[1:]]])


def _gradient(views: WhitenedMoments, factors: list[Array]) -> list[Array]:
    """T times the factors in all modes but one, for each mode, in one pass."""
    state = [
        (space.features, views.moments.means[i], views.feature_weights(i, factors[i]))
        for i, space in enumerate(views.spaces)
    ]
    sources, maps = (
        [space.source for space in views.spaces],
        [space.features for space in views.spaces],
    )
    sums = resumable_reduce_rows(
        _gradient_block, add, sources, state, row_work=sum(m.row_work for m in maps)
    )
    parts = slices_of([feature_map.size for feature_map in maps])
    return [views.whitened(view, sums[part]) for view, part in enumerate(parts)]


@stage("tensor gradient")
def _gradient_block(
    state: list[tuple[Features, Array, Array]], blocks: list[Rows], rows: slice
) -> Array:
    sums = [np.zeros_like(weights) for _, _, weights in state]
    for tile in spans(blocks[0].shape[0], _TILE_ROWS):
        features = [
            feature_tile(view_state[0], block[tile])
            for view_state, block in zip(state, blocks, strict=True)
        ]
        scores = [
            matmul(tile_features.T, weights.astype(tile_features.dtype)) - mean @ weights
            for tile_features, (_, mean, weights) in zip(features, state, strict=True)
        ]
        for view, tile_features in enumerate(features):
            target = others(view, scores)
            size = np.abs(target).max() or 1  # a product of many scores would underflow float32
            sums[view] += size * matmul(tile_features, (target / size).astype(tile_features.dtype))
            sums[view] -= np.outer(state[view][1], target.sum(axis=0))
    return np.vstack(sums)


def _projected(projections: list[Projection], blocks: list[Rows], rows: Any) -> list[Array]:
    pairs = zip(projections, blocks, strict=True)
    return [projection(block[rows]).T.astype(np.float64) for projection, block in pairs]


@stage("compressing the tensor")
def _core(projections: list[Projection], blocks: list[Rows], rows: slice) -> Array:
    half, total = len(blocks) // 2, np.zeros(1)
    for tile in spans(blocks[0].shape[0], _TILE_ROWS):
        scores = _projected(projections, blocks, tile)
        total = total + matmul(khatri_rao(scores[:half]), khatri_rao(scores[half:]).T)
    return total


@stage("compressing the tensor")
def _compressed(
    state: tuple[list[Projection], Array], blocks: list[Rows], rows: slice
) -> list[Array]:
    projections, numbers = state
    return [np.vstack(_projected(projections, rows_within(numbers, blocks, rows), slice(None)))]
