"""The eigenproblems of CCA and of generalised CCA."""

from dataclasses import dataclass

import numpy as np

from distmv._cca.problem import Criterion, WhitenedViews, too_few_shared
from distmv._linalg.lanczos import leading_eigenpairs
from distmv._utils.arrays import Array, slices_of


@dataclass(frozen=True)
class PairwiseCCA(Criterion):
    """Maximise the sum of covariances between different views: Σⱼ≠ᵢ HᵢᵀHⱼ vⱼ = ρ vᵢ."""

    seed: int

    def coupling(self, n_views: int) -> tuple[Array, bool]:
        return np.ones(n_views), False

    def __call__(self, views: WhitenedViews, count: int) -> list[Array]:
        if len(views.sizes) == 2:
            return _two_view_cca(views, count, self.seed)
        return _all_components(self, views, count, self.seed)


@dataclass(frozen=True)
class GeneralisedCCA(Criterion):
    """Fit each view to the leading eigenvectors T of Q = Σ μᵢ HᵢHᵢᵀ, as vᵢ = HᵢᵀT."""

    seed: int
    view_weights: Array

    def coupling(self, n_views: int) -> tuple[Array, bool]:
        return self.view_weights, True

    def __call__(self, views: WhitenedViews, count: int) -> list[Array]:
        return _all_components(self, views, count, self.seed)


def _all_components(
    criterion: Criterion, views: WhitenedViews, count: int, seed: int
) -> list[Array]:
    values, vectors = joint_eigenpairs(views, count, seed, *criterion.coupling(len(views.sizes)))
    if len(values) < count:
        raise too_few_shared(len(values), count)
    return vectors


def _two_view_cca(views: WhitenedViews, count: int, seed: int) -> list[Array]:
    """Going to the other view and back halves both the size and the number of steps."""
    near, far = sorted((0, 1), key=lambda view: views.sizes[view])

    def apply_metric(coordinates: Array) -> Array:
        return views.apply_metric(near, coordinates)

    def there_and_back(metric_image: Array) -> Array:
        return views.multiply_cross_covariance(
            near,
            far,
            views.apply_metric(far, views.multiply_cross_covariance(far, near, metric_image)),
        )

    values, vectors = leading_eigenpairs(
        there_and_back,
        views.sizes[near],
        count,
        np.random.default_rng(seed),
        None if views.is_euclidean else apply_metric,
        views.tolerance,
    )
    if len(values) < count:
        raise too_few_shared(len(values), count)
    there = views.multiply_cross_covariance(far, near, apply_metric(vectors))
    if not views.is_euclidean:  # one more step clears what the metric cannot see
        vectors = views.multiply_cross_covariance(near, far, views.apply_metric(far, there))
    return [vectors, there] if near == 0 else [there, vectors]


def joint_eigenpairs(
    views: WhitenedViews,
    count: int,
    seed: int,
    view_weights: Array,
    with_itself: bool,
) -> tuple[Array, list[Array]]:
    """Solve Σⱼ μⱼ HᵢᵀHⱼ vⱼ = ρ vᵢ, for all views at once. The sum may leave out j = i."""
    parts, roots = slices_of(views.sizes), np.sqrt(view_weights)

    def apply_metric(stacked: Array) -> Array:
        return np.concatenate(
            [views.apply_metric(i, stacked[part]) for i, part in enumerate(parts)]
        )

    def gathered(metric_image: Array) -> list[Array]:
        return [
            np.sum(
                [
                    roots[j] * views.multiply_cross_covariance(i, j, metric_image[part])
                    for j, part in enumerate(parts)
                    if with_itself or i != j
                ],
                axis=0,
            )
            for i in range(len(parts))
        ]

    def couple(metric_image: Array) -> Array:
        return np.concatenate([r * g for r, g in zip(roots, gathered(metric_image), strict=True)])

    values, vectors = leading_eigenpairs(
        couple,
        parts[-1].stop,
        count,
        np.random.default_rng(seed),
        None if views.is_euclidean else apply_metric,
        views.tolerance,
    )
    # One more step clears what the metric cannot see, and serves views of weight 0.
    return values, gathered(apply_metric(vectors))
