"""The direct solver, on the moments that one pass has summed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distmv._blocks.sources import Source
from distmv._cca.features.base import FeatureSpace, kernel_residuals
from distmv._cca.features.columns import ColumnSpace
from distmv._cca.problem import Goal, Problem, Ridge, Solution, WhitenedViews
from distmv._data.outliers import Bulk
from distmv._data.summary import ViewSummary
from distmv._data.views import RowContext
from distmv._linalg.blas import matmul, triangular_solve
from distmv._linalg.factorisations import rank_up_to, scale_free_cholesky
from distmv._linalg.moments import Moments
from distmv._projections.base import Projection
from distmv._projections.kernel import KernelProjection, RoughKernelProjection
from distmv._projections.regression import Regression, Scored
from distmv._utils.arrays import Array


def score_products(moments: Moments, weights: Sequence[Array]) -> Array:
    """Σ zᵢzⱼ of the centred scores, of shape (n_views, n_views, n_components)."""
    products = np.empty((len(weights), len(weights), weights[0].shape[1]))
    for i, left in enumerate(weights):
        for j, right in enumerate(weights[: i + 1]):
            carried = matmul(moments.products[i][j], right)
            products[i, j] = products[j, i] = np.einsum("rk,rk->k", left, carried)
    return products


class WhitenedMoments(WhitenedViews):
    """Coordinates v = Lᵀw, for the Cholesky factor L of each view's block B."""

    is_euclidean = True

    def __init__(
        self,
        spaces: Sequence[FeatureSpace],
        moments: Moments,
        blocks: Sequence[Array],
        scored: Moments | None = None,
        context: RowContext | None = None,
    ) -> None:
        """`scored` are the moments of the features that give the scores, if those differ."""
        self.spaces, self.moments, self._scored = spaces, moments, scored or moments
        self.context = context
        self.kept, self.factors = zip(*map(scale_free_cholesky, blocks), strict=True)
        self.sizes = [len(kept) for kept in self.kept]
        self._couplings: dict[tuple[int, int], Array] = {}

    def apply_metric(self, view: int, coordinates: Array) -> Array:
        return coordinates

    def multiply_cross_covariance(self, target: int, view: int, metric_image: Array) -> Array:
        return matmul(self._coupling(target, view), metric_image)

    def _coupling(self, i: int, j: int) -> Array:
        """HᵢᵀHⱼ"""
        if i < j:
            return self._coupling(j, i).T
        if (i, j) not in self._couplings:
            product = self.moments.products[i][j].T[self.kept[j]].take(self.kept[i], axis=1).T
            triangular_solve(self.factors[i], product)
            triangular_solve(self.factors[j], product.T)
            self._couplings[i, j] = product
        return self._couplings[i, j]

    def rank_up_to(self, view: int, limit: int) -> int:
        return rank_up_to(self.moments.products[view][view], limit)

    def whitened(self, view: int, features: Array) -> Array:
        """Centred features, one vector to a column, in these coordinates."""
        return triangular_solve(self.factors[view], features[self.kept[view]].astype(np.float64))

    def feature_weights(self, view: int, coordinates: Array) -> Array:
        weights = np.zeros((len(self.moments.means[view]), coordinates.shape[1]))
        solved = triangular_solve(self.factors[view], coordinates.copy(), transpose=True)
        weights[self.kept[view]] = solved
        return weights

    def solution(self, coordinates: list[Array]) -> Solution:
        weights = [self.feature_weights(view, vectors) for view, vectors in enumerate(coordinates)]
        products = score_products(self._scored, weights)
        skews = np.array([s @ w for s, w in zip(self._scored.skews, weights, strict=True)])
        return Solution.normalised(weights, products, skews, self._scored.centring)


@dataclass
class StreamedProblem(Problem):
    spaces: Sequence[FeatureSpace]
    moments: Moments
    names: list[str]
    samples: list[ViewSummary | None]
    n_passes: int = 2
    context: RowContext | None = None

    def _variance(self, view: int) -> float:
        return float(self.moments.products[view][view].trace() / self.moments.centring.counts[view])

    def residuals(self) -> Array:
        return kernel_residuals(self.spaces, list(map(self._variance, range(len(self.spaces)))))

    def whiten(self, goal: Goal) -> WhitenedMoments:
        blocks = []
        for view, (space, view_c) in enumerate(zip(self.spaces, goal.c, strict=True)):
            ridge = Ridge.of(view_c, space.mean_diagonal(self._variance(view)))
            block = ridge.variance * self.moments.products[view][view].T
            np.fill_diagonal(block, block.diagonal() + ridge.penalty)
            blocks.append(block)
        return WhitenedMoments(self.spaces, self.moments, blocks, context=self.context)

    def projections(self, solution: Solution) -> list[Projection]:
        parts = zip(self.spaces, solution.weights, self.moments.means, strict=True)
        return [space.projection(weights, mean) for space, weights, mean in parts]

    def training_scores(self, solution: Solution) -> list[Scored]:
        return scored_features(self.spaces, solution, self.moments.means)

    def regression(self, solution: Solution, sources: Sequence[Source]) -> Regression | None:
        """The moments of a linear model hold it, unless some rows must be left out."""
        scalings = [s.features.scaling for s in self.spaces if isinstance(s, ColumnSpace)]
        is_uniform = self.context is None or self.context.design.is_uniform
        if len(scalings) == len(sources) and is_uniform:
            bulks = map(Bulk.of, filter(None, self.samples))
            if not any(len(bulk.suspects) for bulk in bulks):
                return Regression.of_moments(self.moments, scalings, solution.weights)
        return super().regression(solution, sources)


def scored_features(
    spaces: Sequence[FeatureSpace], solution: Solution, means: Sequence[Array]
) -> list[Scored]:
    scored = []
    parts = zip(spaces, solution.weights, means, solution.effects, strict=True)
    for space, weights, mean, effects in parts:
        projection = space.features.projection(weights, mean)
        if space.features.precision == "float32" and isinstance(projection, KernelProjection):
            projection = RoughKernelProjection(**vars(projection))
        scored.append(Scored(space.source, projection, effects))
    return scored
