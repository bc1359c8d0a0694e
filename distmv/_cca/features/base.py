"""What the solvers need of a view's features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from distmv._blocks.sources import Source
from distmv._linalg.moments import FeatureMap
from distmv._projections.base import Projection
from distmv._utils.arrays import Array, Rows


class RawFeatures(Protocol):
    """g(x), the part of a feature map that costs no more than a thin product does."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def row_work(self) -> float: ...

    @property
    def tile_rows(self) -> int | None:
        """The rows to take at a time, or None for any number."""

    def reader(self, purpose: str) -> Callable[[Rows], Rows]:
        """From rows to their values, of shape (n_rows, size), in the scratch array `purpose`."""


class Features(FeatureMap, Protocol):
    """A feature map that is small enough to send to every block."""

    @property
    def row_work(self) -> float:
        """Operations for the features of one row."""

    def projection(self, weights: Array, mean: Array) -> Projection:
        """The map `(φ(x) - mean) @ weights`."""


class FactoredFeatures(Features, Protocol):
    """φ(x) = T (g(x) - origin), of which the iterative solver applies T to thin matrices only."""

    @property
    def raw(self) -> RawFeatures: ...

    @property
    def origin(self) -> Array: ...

    def transform(self, vectors: Array, *, transpose: bool = False) -> Array:
        """T, or Tᵀ, times the vectors."""


class FeatureSpace(ABC):
    """One view's feature map, the rows it acts on, and the way from weights to a projection."""

    features: Features
    source: Source  # what the features are computed from
    numbers: Array | None = None  # the landmarks' row numbers
    _sample: Rows
    sample_spreads: Array  # each sampled row's squared distance from the centre of feature space
    variance: float  # the features' total variance, as far as the first pass tells

    @abstractmethod
    def mean_diagonal(self, feature_variance: float) -> float:
        """The mean of k(x, x), given the total variance of the features."""

    def projection(self, weights: Array, feature_mean: Array) -> Projection:
        return self.features.projection(weights, feature_mean)

    def sample_scores(self, weights: Array) -> Array:
        """The scores of the first pass's sample, up to a constant."""
        return self.features.projection(weights, np.zeros(len(weights)))(self._sample)

    def on_sample(self, most: int) -> Features:
        """The map from sampled rows to the leading features, where some can be told to lead."""
        return self.features

    def left_out(self, feature_variance: float) -> float:
        """The mean of k(x, x) that the features do not carry."""
        return 0.0


class DerivedSpace(FeatureSpace):
    """Other features or other rows of a view, under the same penalty."""

    def __init__(self, whole: FeatureSpace, features: Features, source: Source) -> None:
        self._whole, self.features, self.source = whole, features, source

    def mean_diagonal(self, feature_variance: float) -> float:
        return self._whole.mean_diagonal(self._whole.variance)


def kernel_residuals(spaces: Sequence[FeatureSpace], variances: Sequence[float]) -> Array:
    """The share of each centred kernel's trace that features of these variances leave out."""
    left_out = np.array([space.left_out(v) for space, v in zip(spaces, variances, strict=True)])
    return np.asarray(left_out / (left_out + np.array(variances)))
