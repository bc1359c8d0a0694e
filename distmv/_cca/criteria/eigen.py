"""The eigenproblems of CCA and of generalised CCA."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from distmv._cca.problem import Criterion, WhitenedViews, too_few_shared
from distmv._linalg.blas import matmul
from distmv._linalg.factorisations import pivoted_root
from distmv._linalg.lanczos import Operator, leading_eigenpairs
from distmv._utils.arrays import Array, slices_of

# A true residual may be so many times what the iteration took it for.
_SLACK = 10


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

    def there_and_back(metric_image: Array) -> Array:
        return views.multiply_cross_covariance(
            near,
            far,
            views.apply_metric(far, views.multiply_cross_covariance(far, near, metric_image)),
        )

    values, vectors = _leading_images(views, [near], there_and_back, count, seed)
    if len(values) < count:
        raise too_few_shared(len(values), count)
    there = views.multiply_cross_covariance(far, near, vectors)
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

    values, images = _leading_images(views, range(len(parts)), couple, count, seed)
    # One more step clears what the metric cannot see, and serves views of weight 0.
    return values, gathered(images)


def _leading_images(
    views: WhitenedViews, members: Sequence[int], operator: Operator, count: int, seed: int
) -> tuple[Array, Array]:
    """The leading eigenvalues on these views' coordinates, and their vectors' metric images."""
    sizes, rng = [views.sizes[view] for view in members], np.random.default_rng(seed)
    solve = partial(leading_eigenpairs, count=count, rng=rng, tolerance=views.tolerance)
    if views.is_euclidean:
        return solve(operator, sum(sizes))
    metrics = [partial(views.apply_metric, view) for view in members]
    metric = partial(_by_view, metrics, sizes)
    values, vectors = solve(operator, sum(sizes), metric=metric)
    if not len(values):
        return values, vectors
    images = metric(vectors)
    misses = np.linalg.norm(metric(operator(images)) - images * values, axis=0)
    if (misses <= _SLACK * views.tolerance * abs(values[0]) * np.linalg.norm(images, axis=0)).all():
        return values, images
    # If all correlations are near 1, what the metric cannot see grows at each step, and swamps the
    # rest. Roots of the metrics cost several factorisations, but leave none of that.
    roots = [pivoted_root(own(np.eye(size))) for own, size in zip(metrics, sizes, strict=True)]
    ranks = [root.shape[1] for root in roots]
    up = partial(_by_view, [partial(matmul, root) for root in roots], ranks)
    down = partial(_by_view, [partial(matmul, root.T) for root in roots], sizes)
    values, vectors = solve(lambda x: down(operator(up(x))), sum(ranks))
    return values, up(vectors)


def _by_view(maps: Sequence[Operator], sizes: list[int], stacked: Array) -> Array:
    images = [own(stacked[part]) for own, part in zip(maps, slices_of(sizes), strict=True)]
    return images[0] if len(images) == 1 else np.concatenate(images)
