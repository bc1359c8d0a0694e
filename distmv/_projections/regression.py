"""Least squares from scores back to the columns of the views."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from distmv._data.summary import ViewSummary
from distmv._linalg.blas import matmul
from distmv._linalg.columns import Scaling
from distmv._projections.linear import LinearProjection
from distmv._utils.arrays import Array, tiles
from distmv._utils.caching import cached_property


@dataclass(frozen=True)
class Regression:
    """Products over a sample of rows, from which the fit for any set of views follows."""

    score_products: Array  # (n_views, n_components, n_views, n_components)
    column_products: list[Array]  # for each view, (n_views, n_components, n_columns)
    means: list[Array]  # over all rows, over which the scores have mean 0

    @classmethod
    def of(cls, samples: Sequence[ViewSummary | None], scores: list[Array]) -> "Regression | None":
        """None if any view has no columns."""
        summaries = [summary for summary in samples if summary is not None]
        if len(summaries) < len(samples):
            return None
        centred, shape = np.hstack(scores, dtype=np.float64), (len(scores), scores[0].shape[1])
        centred -= centred.mean(axis=0)
        return cls(
            matmul(centred.T, centred).reshape(*shape, *shape),
            [_column_products(centred, summary).reshape(*shape, -1) for summary in summaries],
            [summary.stats.mean for summary in summaries],
        )

    def onto(self, view: int, given: list[int]) -> LinearProjection:
        """The map from the mean of the `given` views' scores to the columns of `view`."""
        if (key := (view, *given)) not in self._maps:
            self._maps[key] = self._solve(view, given)
        return self._maps[key]

    @cached_property
    def _maps(self) -> dict[tuple[int, ...], LinearProjection]:
        return {}

    def _solve(self, view: int, given: list[int]) -> LinearProjection:
        gram = self.score_products[given][:, :, given].mean(axis=(0, 2))
        inverse = np.linalg.pinv(gram, rcond=1e-12, hermitian=True)
        weights = matmul(inverse, self.column_products[view][given].mean(axis=0))
        return LinearProjection(Scaling.identity(len(gram)), weights, -self.means[view])


def _column_products(centred: Array, summary: ViewSummary) -> Array:
    rows, mean = summary.sample, summary.stats.mean
    if sp.issparse(rows):
        return np.asarray((rows.T @ centred).T)
    products = np.zeros((centred.shape[1], len(mean)))
    for tile in tiles(len(rows), 8 * len(mean)):
        matmul(centred[tile].T, rows[tile] - mean, products, add=True)
    return products
