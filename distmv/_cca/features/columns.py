"""A view's own columns as its features, which is the linear kernel."""

from dataclasses import dataclass

import numpy as np

from distmv._blocks.sources import Source
from distmv._cca.features.base import FeatureSpace
from distmv._kernels.sampled import SampledKernel
from distmv._linalg.columns import Scaling
from distmv._projections.base import Projection
from distmv._projections.linear import LinearProjection
from distmv._utils.arrays import Array, Rows


@dataclass(frozen=True)
class ColumnFeatures:
    scaling: Scaling
    precision = "float64"
    row_work = 0.0

    @property
    def size(self) -> int:
        return len(self.scaling.shift)

    def write(self, rows: Rows, out: Array) -> None:
        self.scaling(rows, out=out.T)

    def projection(self, weights: Array, mean: Array) -> Projection:
        """The map `(φ(x) - mean) @ weights`."""
        return LinearProjection(self.scaling, weights, mean @ weights)


class ColumnSpace(FeatureSpace):
    def __init__(self, sampled: SampledKernel, source: Source) -> None:
        self.features, self.source = ColumnFeatures(sampled.kernel.scaling), source
        self._sample = sampled.sample

    def mean_diagonal(self, feature_variance: float) -> float:
        return feature_variance

    def sample_scores(self, weights: Array) -> Array:
        return self.features.projection(weights, np.zeros(len(weights)))(self._sample)
