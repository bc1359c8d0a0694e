"""A randomised sketch of the whole kernel: φ(x) = k(x, X) Ω (ΩᵀKΩ)^(-1/2).

Ω spans random columns of K. Those are K times a random selection, so they have had the power
step that a Gaussian Ω would need a second pass over all pairs for.
"""

from operator import add
from typing import Any

import numpy as np
import scipy.linalg

from distmv._blocks.runner import gather_rows, map_rows, persisted, reduce_rows
from distmv._blocks.sources import Source, as_dask, is_lazy
from distmv._cca.features.base import FeatureSpace
from distmv._cca.features.landmarks import LandmarkFeatures, LandmarkSpace
from distmv._cca.solvers.moment_pass import stream_moments
from distmv._data.views import View
from distmv._kernels.base import Kernel
from distmv._kernels.catalogue import Precomputed
from distmv._kernels.sampled import SampledKernel
from distmv._linalg.blas import matmul
from distmv._linalg.columns import Scaling
from distmv._linalg.factorisations import positive_part
from distmv._linalg.moments import feature_tile
from distmv._projections.base import Projection
from distmv._projections.kernel import KernelProjection, kernel_projection
from distmv._projections.linear import LinearProjection
from distmv._utils.arrays import Array, Rows, spans

_TILE_ROWS = 2048
# Directions with less than this share of the trace would be rounding in KΩ.
_FAINTEST = {"float32": 1e-6, "float64": 1e-12}


class SketchSpace(FeatureSpace):
    """Holds Ω and Y = KΩ, each of n × rank numbers, on the workers for as long as the fit lasts."""

    features: LandmarkFeatures

    def __init__(self, view: View, sampled: SampledKernel, landmarks: LandmarkSpace) -> None:
        self._kernel, self._landmarks = sampled.kernel, landmarks
        moments = stream_moments([landmarks.features], [view.source])
        covariance, dtype = moments.products[0][0], np.dtype(landmarks.features.precision)
        variance = float(covariance.trace() / view.n_rows)
        self._trace = variance + landmarks.left_out(variance)
        self._float32 = bool(dtype == np.float32)
        # Ω = Φ (ΦᵀΦ)⁻¹ makes ΩᵀKΩ nearly the identity, which spares Y any cancellation.
        values, vectors, _ = positive_part(covariance, _FAINTEST[dtype.name] * covariance.trace())
        state = (landmarks.features, moments.means[0], (vectors / values).astype(dtype))
        test = map_rows(
            _test_rows,
            [view.source],
            state,
            row_shape=values.shape,
            dtype=dtype,
            row_work=3 * landmarks.features.row_work,
        )
        self._reference = view.source
        if self._kernel.is_precomputed:
            self._reference = np.arange(view.n_rows)
        product = KernelProjection(
            self._kernel, self._reference, test, np.zeros(len(values)), self._float32
        )
        self.source, self._test = persisted(product.apply(view, dtype), test)

        core = reduce_rows(_cross, add, [self._test, self.source], row_work=4 * len(values) ** 2)
        values, vectors = scipy.linalg.eigh((core + core.T) / 2, driver="evd", check_finite=False)
        clear = values > 1e-3  # they are 1 or more unless the kernel is indefinite
        whitener = (vectors[:, clear] / np.sqrt(values[clear])).T.astype(dtype)
        (self._sample,) = gather_rows([self.source], sampled.numbers)
        columns = Precomputed(Scaling.identity(0), view.name)
        centre = self._sample.mean(axis=0, dtype=np.float64)
        self.features = LandmarkFeatures(columns, np.arange(len(core)), centre, whitener, False)

    def mean_diagonal(self, feature_variance: float) -> float:
        return self._landmarks.mean_diagonal(feature_variance)

    def left_out(self, feature_variance: float) -> float:
        return max(self._trace - feature_variance, 0)

    def projection(self, weights: Array, feature_mean: Array) -> Projection:
        on_sketch: Any = self.features.projection(weights, feature_mean)
        on_rows = map_rows(
            _times, [self._test], on_sketch.weights, row_shape=weights.shape[1:], dtype=np.float64
        )
        if self._kernel.is_linear:
            on_columns = reduce_rows(_on_columns, add, [self._reference, on_rows], self._kernel)
            return LinearProjection(self._kernel.scaling, on_columns, on_sketch.offset)
        reference: Source = self._reference
        reference = as_dask(reference) if is_lazy(reference) else reference.copy()
        return KernelProjection(self._kernel, reference, on_rows, on_sketch.offset, self._float32)


def _test_rows(
    state: tuple[LandmarkFeatures, Array, Array], blocks: list[Rows], rows: slice
) -> Array:
    features, mean, mix = state
    out = np.empty((blocks[0].shape[0], mix.shape[1]), mix.dtype)
    for tile in spans(len(out), _TILE_ROWS):
        centred = feature_tile(features, blocks[0][tile])
        centred -= mean[:, None]
        matmul(centred.T, mix, out[tile])
    return out


def _cross(_: None, blocks: list[Array], rows: slice) -> Array:
    return matmul(blocks[0].T, blocks[1]).astype(np.float64)


def _times(matrix: Array, blocks: list[Array], rows: slice) -> Array:
    return matmul(blocks[0], matrix)


def _on_columns(kernel: Kernel, blocks: list[Rows], rows: slice) -> Array:
    return np.asarray(kernel_projection(kernel, blocks[0], blocks[1], np.empty(0)).weights)
