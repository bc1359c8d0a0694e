"""Correlations between the views' scores, one component at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distmv._numerics.arrays import Array


@dataclass(frozen=True)
class PairedStats:
    count: int
    mean: Array  # (n_views, n_components)
    products: Array  # (n_views, n_views, n_components), centred

    @classmethod
    def of(cls, scores: Sequence[Array]) -> "PairedStats":
        # Each component's scores lie together, where NumPy's loops are fast.
        stacked = np.empty((len(scores), *scores[0].shape[::-1]))
        for view, own in enumerate(scores):
            stacked[view] = own.T
        origin = stacked[..., 0].copy()  # a constant score then has no variance at all
        stacked -= origin[..., None]
        mean = stacked.mean(axis=2)
        stacked -= mean[..., None]
        return cls(stacked.shape[2], origin + mean, np.einsum("ikn,jkn->ijk", stacked, stacked))

    def __add__(self, other: "PairedStats") -> "PairedStats":
        count = self.count + other.count
        gap = other.mean - self.mean
        between = gap[:, None] * gap * (self.count * other.count / count)
        mean = self.mean + gap * (other.count / count)
        return PairedStats(count, mean, self.products + other.products + between)


def score_norms(products: Array) -> Array:
    """The length of each view's centred scores, of shape (n_views, n_components)."""
    return np.asarray(np.sqrt(np.maximum(np.einsum("iik->ik", products), 0)))


def mean_correlations(products: Array) -> Array:
    """The mean pairwise correlation of each component. A constant score correlates 0."""
    norms = score_norms(products)
    norms[norms == 0] = np.inf
    pairs = (products / norms / norms[:, None])[np.triu_indices(len(products), 1)]
    return np.asarray(np.clip(pairs, -1, 1).mean(axis=0))
