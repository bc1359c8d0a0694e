"""A view's own columns as its features, which is the linear kernel."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from distmv._blocks.sources import Source
from distmv._cca.features.base import FeatureSpace
from distmv._kernels.sampled import SampledKernel
from distmv._linalg.columns import Scaling
from distmv._projections.base import Projection
from distmv._projections.linear import LinearProjection
from distmv._utils.arrays import Array, Rows
from distmv._utils.caching import cached_property
from distmv._utils.scratch import scratch


class _ColumnValues:
    """Unshifted, which keeps sparse rows sparse. No product squares the offset."""

    dtype, row_work, tile_rows = np.dtype(np.float64), 0.0, None

    def reader(self, purpose: str) -> Callable[[Rows], Rows]:
        def as_float64(rows: Rows) -> Rows:
            if sp.issparse(rows) or rows.dtype == self.dtype:
                return rows.astype(self.dtype, copy=False)
            (values := scratch(purpose, rows.shape, self.dtype))[:] = rows
            return values

        return as_float64


@dataclass(frozen=True)
class ColumnFeatures:
    scaling: Scaling
    precision = "float64"
    row_work = 0.0
    raw = _ColumnValues()

    @property
    def size(self) -> int:
        return len(self.scaling.shift)

    @property
    def origin(self) -> Array:
        return self.scaling.shift

    def transform(self, vectors: Array, *, transpose: bool = False) -> Array:
        return np.asarray(self.scaling.factor[:, None] * vectors)

    def write(self, rows: Rows, out: Array) -> None:
        self.scaling(rows, out=out.T)

    def projection(self, weights: Array, mean: Array) -> Projection:
        """The map `(φ(x) - mean) @ weights`."""
        return LinearProjection(self.scaling, weights, mean @ weights)


class ColumnSpace(FeatureSpace):
    features: ColumnFeatures

    def __init__(self, sampled: SampledKernel, source: Source) -> None:
        self.features, self.source = ColumnFeatures(sampled.kernel.scaling), source
        self._sample, stats = sampled.sample, sampled.summary.stats
        self.variances = stats.products / stats.count * self.features.scaling.factor**2
        self.variance, self._kernel = float(self.variances.sum()), sampled.kernel

    @cached_property
    def sample_spreads(self) -> Array:
        return self._kernel.diagonal(self._sample)

    def mean_diagonal(self, feature_variance: float) -> float:
        return feature_variance
