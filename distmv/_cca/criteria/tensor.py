"""Tensor CCA: a CP decomposition of T = Σₙ h₁ₙ ⊗ h₂ₙ ⊗ ..., over the rows of the whitened views.

Rows that do not fit in a small budget are not reread for each sweep. A sample gives a start.
Then one pass finds the gradient on all rows, and a second compresses T exactly onto the few
directions in play, where the sweeps cost nothing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import add

import numpy as np
import scipy.linalg

from distmv._blocks.runner import gather_rows, map_in_process, resumable_reduce_rows
from distmv._blocks.sources import row_bytes
from distmv._cca.criteria.eigen import GeneralisedCCA, PairwiseCCA
from distmv._cca.criteria.tensor_passes import (
    JointScores,
    compressed_block,
    core_block,
    gradient_of,
    joint_rows,
    joint_sources,
)
from distmv._cca.plan import CRITERION_SAMPLE_BYTES
from distmv._cca.problem import Criterion, WhitenedViews, agreeing_signs
from distmv._cca.solvers.exact import SmoothedViews
from distmv._cca.solvers.streamed import WhitenedMoments
from distmv._data.summary import sample_row_numbers
from distmv._data.views import design_of
from distmv._linalg.blas import matmul
from distmv._linalg.covariance import PairedStats
from distmv._linalg.cp import (
    Decomposition,
    DenseTensor,
    RowTensor,
    Tensor,
    alternate,
    best_of_pool,
    others,
)
from distmv._linalg.moments import feature_tile
from distmv._utils.arrays import Array, slices_of

_LARGEST_CORE, _CORE_SIDE = 2**18, 32
_ROW_CANDIDATES, _ROUGH_SWEEPS = 24, 15
# Rounds of two passes go on while the next promises this share of the fit.
_MOST_ROUNDS, _LEAST_ROUND_GAIN = 10, 0.02


@dataclass
class _SmoothedTensor(Tensor):
    """The exact solver's factors are vectors over the rows, whose images are their scores."""

    views: WhitenedViews

    def image(self, mode: int, factor: Array) -> Array:
        return self.views.apply_metric(mode, factor)

    def gram(self, factor: Array, image: Array) -> Array:
        return matmul(factor.T, image)

    def contract(self, mode: int, images: Sequence[Array]) -> Array:
        if (context := self.views.context) is None:
            return others(mode, images)
        # Each image has the root of its row's weight, and the product needs that weight once.
        weights = context.design.weights(context.source).min(axis=1, keepdims=True)
        powers = np.where(weights > 0, weights, np.inf) ** (1 - len(images) / 2)
        return np.asarray(powers * others(mode, images))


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
        if views.context and not views.context.has_complete_rows:
            raise ValueError("KTCCA needs rows that have all the views, and there are none.")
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
        sources, n_rows = joint_sources(views), views.spaces[0].source.shape[0]
        size = max(8 * sum(views.sizes), sum(map(row_bytes, sources)))
        numbers = sample_row_numbers(
            n_rows, max(int(CRITERION_SAMPLE_BYTES / size), 1000), self.seed
        )
        sample = gather_rows(sources, np.sort(numbers))

        def whitened(view: int) -> tuple[Array, Array]:
            centred = feature_tile(views.spaces[view].features, sample[view])
            centred -= views.moments.means[view][:, None]
            centred = joint_rows(
                design_of(views.context),
                sample[-1],
                view,
                centred.T,
                views.moments.centring.effects[view],
            ).T
            return views.whitened(view, centred), np.einsum("ij,ij->j", centred, centred)

        work = len(numbers) * (views.spaces[0].features.row_work + views.sizes[0] ** 2)
        parts = map_in_process(whitened, range(len(shared)), work=work)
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
            last, gradient = found, gradient_of(views, found.factors)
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
        weights, centring = (
            list(map(views.feature_weights, range(len(bases)), bases)),
            views.moments.centring,
        )
        triples = zip(views.spaces, weights, centring.means, strict=True)
        projections = JointScores(
            [space.features.projection(own, mean) for space, own, mean in triples],
            centring.along(weights).effects,
            design_of(views.context),
        )
        sources, sizes = joint_sources(views), [basis.shape[1] for basis in bases]
        work = sum(projection.row_work for projection in projections.maps)
        tensor: Tensor
        if math.prod(sizes) <= _LARGEST_CORE:
            core = resumable_reduce_rows(
                core_block, add, sources, projections, row_work=work + 4 * math.prod(sizes)
            )
            tensor = DenseTensor(core.reshape(sizes))
        else:  # too many views for a core: the compressed rows of a far larger sample stand in
            n_rows = sources[0].shape[0]
            numbers = np.sort(
                sample_row_numbers(n_rows, CRITERION_SAMPLE_BYTES // (8 * sum(sizes)), self.seed)
            )
            compressed = resumable_reduce_rows(
                compressed_block, add, sources, (projections, numbers), row_work=work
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
