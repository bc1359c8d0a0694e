"""A few directions in each view, on which the moments of all the rows are known exactly.

The eigenproblem within them is small. Its residuals in the whole feature space, preconditioned,
are the directions to add next: a block Davidson iteration.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.linalg

from distmv._cca.criteria.eigen import joint_eigenpairs
from distmv._cca.features.base import DerivedSpace, FeatureSpace
from distmv._cca.problem import Goal, Ridge, Solution
from distmv._cca.solvers.preconditioners import Inverse
from distmv._cca.solvers.streamed import WhitenedMoments, score_products
from distmv._cca.solvers.thin_pass import Products
from distmv._data.views import RowContext
from distmv._linalg.blas import matmul
from distmv._linalg.covariance import mean_correlations
from distmv._linalg.moments import Centring, Moments
from distmv._projections.base import Projection
from distmv._utils.arrays import Array, Rows

# Beyond the components, so that the last of them converges about as fast as the first.
_LEAST_SPARE = 6
_LEAST_NEW_SHARE = 1e-8


def block_size(goal: Goal) -> int:
    return goal.criterion.subspace_size(goal.count) or goal.count + max(
        _LEAST_SPARE, goal.count // 2
    )


@dataclass(frozen=True)
class Approximation:
    """The best components within a subspace, and the step that would improve them."""

    coordinates: list[Array]  # in the subspace's bases
    steps: list[Array]  # in the feature spaces, to be added to `basis @ coordinates`
    step_grams: list[Array]  # their products in B, as the preconditioner sees it
    correlations: Array
    errors: Array  # for each component, the mean squared angle that its step promises to remove


class Subspace:
    def __init__(self, sizes: Sequence[int]) -> None:
        self.bases = [np.empty((size, 0)) for size in sizes]
        # products[i][j] = ΦᵢᵀΦⱼ bases[j], for centred features
        self.products = [[np.empty((size, 0)) for _ in sizes] for size in sizes]

    def extend(self, vectors: list[Array], products: Products) -> None:
        self.centring, self.count = products.centring, max(products.centring.counts)
        self.bases = list(map(_beside, self.bases, vectors))
        pairs = zip(self.products, products.blocks, strict=True)
        self.products = [list(map(_beside, old, new)) for old, new in pairs]

    def shrink(self, coordinates: list[Array]) -> list[Array]:
        """Keep only these combinations of each basis. Returns the new bases' old coordinates."""
        mixes = [
            scipy.linalg.orth(kept / np.maximum(np.linalg.norm(kept, axis=0), 1e-300), 1e-7)
            for kept in coordinates
        ]
        self.bases = list(map(matmul, self.bases, mixes))
        self.products = [list(map(matmul, row, mixes)) for row in self.products]
        return mixes

    def moments(self) -> list[list[Array]]:
        pairs = zip(self.bases, self.products, strict=True)
        return _symmetrised([[matmul(basis.T, block) for block in row] for basis, row in pairs])

    def approximate(
        self, goal: Goal, ridges: Sequence[Ridge], inverses: Sequence[Inverse], n_rows: float
    ) -> Approximation:
        """For the problem on `n_rows` rows, of which the subspace may have seen only a part."""
        seen, moments = self.count / n_rows, self.moments()
        ridges = [Ridge(seen * ridge.penalty, ridge.variance) for ridge in ridges]
        zeros = [np.zeros(basis.shape[1]) for basis in self.bases]
        blocks = _ridge_blocks(self.bases, moments, ridges)
        small = WhitenedMoments(
            [], Moments(Centring.plain(self.count, zeros), moments, zeros), blocks
        )
        small.tolerance = 1e-9
        weights, with_itself = goal.criterion.coupling(len(self.bases))
        values, vectors = joint_eigenpairs(small, block_size(goal), 0, weights, with_itself)
        coordinates = list(map(small.feature_weights, range(len(vectors)), vectors))
        steps, grams, lengths = [], [], []
        for i, (ridge, inverse) in enumerate(zip(ridges, inverses, strict=True)):
            current = matmul(self.bases[i], coordinates[i])
            images = list(map(matmul, self.products[i], coordinates))
            constrained = ridge.variance * images[i] + ridge.penalty * current
            target = np.sum([weights[j] * m for j, m in enumerate(images) if j != i], axis=0)
            # Σⱼ≠ᵢ μⱼ Cᵢⱼwⱼ = (ρB - μᵢCᵢᵢ) wᵢ, whose right side is about `stiffness` times B wᵢ.
            residual = target - values * constrained + with_itself * weights[i] * images[i]
            length = np.maximum(_dots(current, constrained), 1e-300)
            stiffness = np.maximum(np.abs(_dots(current, target)) / length, 1e-300)
            stiffness = np.maximum(stiffness, 1e-6 * np.abs(values[0]))
            steps.append(inverse(residual / stiffness) / seen)
            grams.append(matmul(steps[-1].T, residual / stiffness))
            lengths.append(length)
        # A view that takes almost no part in a component has no direction in it to get right.
        scales = np.maximum(lengths, 1e-6 * np.max(lengths, axis=0))
        errors = np.mean([gram.diagonal() for gram in grams] / scales, axis=0)
        products = score_products(small.moments, coordinates)
        return Approximation(coordinates, steps, grams, mean_correlations(products), errors)

    def stepped(self, found: Approximation) -> list[Array]:
        pairs = zip(self.bases, found.coordinates, found.steps, strict=True)
        return [matmul(basis, coordinates) + step for basis, coordinates, step in pairs]

    def stepped_moments(self, found: Approximation, covariances: list[Array]) -> list[list[Array]]:
        """The moments of `stepped`, with no pass.

        They are exact but for the products of two steps. Within a view those are taken from a
        sample, and between views they are left out, which errs towards a lower correlation.
        """
        views = range(len(self.bases))
        moments = []
        for i, row in enumerate(self.products):
            outer = matmul(self.bases[i], found.coordinates[i]) + 2 * found.steps[i]
            moments.append([matmul(outer.T, matmul(row[j], found.coordinates[j])) for j in views])
            spread = matmul(covariances[i], found.steps[i])
            moments[i][i] += self.count * matmul(found.steps[i].T, spread)
        return _symmetrised(moments)


def _ridge_blocks(
    bases: list[Array], moments: list[list[Array]], ridges: Sequence[Ridge]
) -> list[Array]:
    return [
        ridge.variance * moments[view][view] + ridge.penalty * matmul(basis.T, basis)
        for view, (basis, ridge) in enumerate(zip(bases, ridges, strict=True))
    ]


@dataclass(frozen=True)
class _ScoresAsFeatures:
    """A view's centred scores along a basis, for a criterion that reads the rows again."""

    scores: Any  # a linear or a kernel projection
    precision = "float64"

    @property
    def size(self) -> int:
        return int(self.scores.n_outputs)

    @property
    def row_work(self) -> float:
        return float(self.scores.row_work)

    def write(self, rows: Rows, out: Array) -> None:
        out[:] = self.scores(rows).T

    def projection(self, weights: Array, mean: Array) -> Projection:
        offset = (self.scores.offset + mean) @ weights
        combined: Projection = replace(
            self.scores, weights=matmul(self.scores.weights, weights), offset=offset
        )
        return combined


class WhitenedSubspace(WhitenedMoments):
    """Whitened views within some bases, whose solution has weights on all the features."""

    def __init__(
        self,
        spaces: Sequence[FeatureSpace],
        bases: list[Array],
        feature_means: list[Array],
        moments: Moments,
        ridges: Sequence[Ridge],
        context: RowContext | None,
    ) -> None:
        self.bases, self.feature_means = bases, feature_means
        within = [
            DerivedSpace(space, _ScoresAsFeatures(space.projection(basis, mean)), space.source)
            for space, basis, mean in zip(spaces, bases, feature_means, strict=True)
        ]
        super().__init__(
            within, moments, _ridge_blocks(bases, moments.products, ridges), context=context
        )

    def solution(self, coordinates: list[Array]) -> Solution:
        found = super().solution(coordinates)
        return replace(found, weights=list(map(matmul, self.bases, found.weights)))


def independent(vectors: Array, gram: Array, most: int) -> Array:
    """At most so many combinations of the vectors, orthonormal in the metric that gave `gram`."""
    if not gram.size or not gram.diagonal().max() > 0:
        return vectors[:, :0]
    lengths = np.sqrt(np.maximum(gram.diagonal(), 1e-30 * gram.diagonal().max()))
    values, mix = scipy.linalg.eigh((gram + gram.T) / 2 / lengths / lengths[:, None])
    kept = np.flatnonzero(values > _LEAST_NEW_SHARE * values[-1])[::-1][:most]
    return matmul(vectors, mix[:, kept] / np.sqrt(values[kept]) / lengths[:, None])


def _beside(left: Array, right: Array) -> Array:
    return np.hstack([left, right])


def _dots(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("jk,jk->k", left, right))


def _symmetrised(blocks: list[list[Array]]) -> list[list[Array]]:
    return [
        [(block + blocks[j][i].T) / 2 for j, block in enumerate(row)]
        for i, row in enumerate(blocks)
    ]
