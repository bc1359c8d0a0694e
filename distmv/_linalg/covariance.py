"""Correlations between the views' scores."""

from collections.abc import Sequence

import numpy as np

from distmv._linalg.centred_sums import CentredSums
from distmv._utils.arrays import Array


class PairedStats(CentredSums):
    """Means of shape (n_views, n_components), and products of (n_views, n_views, n_components)."""

    @classmethod
    def of(cls, scores: Sequence[Array], weights: Array | None = None) -> "PairedStats":
        # Each component's scores lie together, where NumPy's loops are fast.
        stacked = np.empty((len(scores), *scores[0].shape[::-1]))
        for view, view_scores in enumerate(scores):
            stacked[view] = view_scores.T
        origin = stacked[..., 0].copy()  # a constant score then has no variance at all
        stacked -= origin[..., None]
        count = stacked.shape[2] if weights is None else weights.sum()
        mean = stacked.mean(axis=2) if weights is None else stacked @ weights / count
        stacked -= mean[..., None]
        weighted = stacked if weights is None else stacked * weights
        return cls(count, origin + mean, np.einsum("ikn,jkn->ijk", weighted, stacked))

    def product(self, deviation: Array) -> Array:
        return np.asarray(deviation[:, None] * deviation)


def score_norms(products: Array) -> Array:
    """The length of each view's centred scores, of shape (n_views, n_components)."""
    return np.asarray(np.sqrt(np.maximum(np.einsum("iik->ik", products), 0)))


def pair_correlations(products: Array) -> Array:
    """Of shape (n_pairs, n_components). A constant score correlates 0."""
    norms = score_norms(products)
    norms[norms == 0] = np.inf
    pairs = (products / norms / norms[:, None])[np.triu_indices(len(products), 1)]
    return np.asarray(np.clip(pairs, -1, 1))


def mean_correlations(products: Array) -> Array:
    """The mean pairwise correlation of each component."""
    return np.asarray(pair_correlations(products).mean(axis=0))
