"""What the solvers need of a view's features."""

from abc import ABC, abstractmethod
from typing import Protocol

from distmv._blocks.sources import Source
from distmv._linalg.moments import FeatureMap
from distmv._projections.base import Projection
from distmv._utils.arrays import Array


class Features(FeatureMap, Protocol):
    """A feature map that is small enough to send to every block."""

    @property
    def row_work(self) -> float:
        """Operations for the features of one row."""

    def projection(self, weights: Array, mean: Array) -> Projection:
        """The map `(φ(x) - mean) @ weights`."""


class FeatureSpace(ABC):
    """One view's feature map, the rows it acts on, and the way from weights to a projection."""

    features: Features
    source: Source  # what the features are computed from
    numbers: Array | None = None  # the landmarks' row numbers

    @abstractmethod
    def mean_diagonal(self, feature_variance: float) -> float:
        """The mean of k(x, x), given the total variance of the features."""

    def projection(self, weights: Array, feature_mean: Array) -> Projection:
        return self.features.projection(weights, feature_mean)

    @abstractmethod
    def sample_scores(self, weights: Array) -> Array: ...

    def left_out(self, feature_variance: float) -> float:
        """The mean of k(x, x) that the features do not carry."""
        return 0.0
