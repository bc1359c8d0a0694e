"""A randomised sketch of the whole kernel: φ(x) = k(x, X) Ω (ΩᵀKΩ)^(-1/2).

Ω spans random columns of K. Those are K times a random selection, so they have had the power
step that a Gaussian Ω would need a second pass over all pairs for.
"""

from dataclasses import dataclass
from operator import add
from typing import Any

import numpy as np
import scipy.linalg

from distmv._blocks.pairs import PairSteps, map_against
from distmv._blocks.progress import stage
from distmv._blocks.runner import gather_rows, kept, map_rows, reduce_rows
from distmv._blocks.sources import Source, as_dask, is_lazy
from distmv._data.views import View, require_finite
from distmv._methods.features import LandmarkFeatures, LandmarkLift, Lift
from distmv._methods.kernel_choice import SampledKernel
from distmv._methods.projections import (
    KernelProjection,
    LinearProjection,
    Projection,
    kernel_projection,
)
from distmv._methods.streamed import stream_moments
from distmv._numerics.arrays import Array, Rows, float_type, spans
from distmv._numerics.blas import matmul
from distmv._numerics.columns import Scaling
from distmv._numerics.kernels import Kernel
from distmv._numerics.linalg import positive_part
from distmv._numerics.moments import feature_tile

_TILE_ROWS = 2048
# Directions with less than this share of the trace would be rounding in KΩ.
_FAINTEST = {"float32": 1e-6, "float64": 1e-12}


@dataclass
class SketchProjection(Projection):
    """`k(x, reference) @ weights - offset`, for a reference of any size, which may be lazy."""

    kernel: Kernel
    reference: Any
    weights: Any
    offset: Array
    float32_kernel: bool

    def apply(self, view: View, dtype: Any = None) -> Any:
        dtype = dtype or float_type(view.source.dtype)
        width = 0 if self.kernel.name == "precomputed" else view.width
        return map_against(
            PairSteps(_finite_rows, _reference_part, _part_times, add, _less_offset),
            [view.source],
            [self.reference, self.weights],
            _Product(self.kernel, self.offset, self.float32_kernel, np.dtype(dtype), view.name),
            row_shape=self.offset.shape,
            dtype=dtype,
            pair_work=50 + 2 * (width + len(self.offset)),
        )


@dataclass(frozen=True)
class _Product:
    kernel: Kernel
    offset: Array
    float32_kernel: bool
    dtype: np.dtype[Any]
    name: str


def _finite_rows(product: _Product, blocks: list[Rows], rows: slice) -> Rows:
    require_finite(blocks[0], product.name, rows.start)
    return blocks[0]


def _reference_part(product: _Product, blocks: list[Rows], rows: slice) -> list[Rows]:
    return blocks


@stage("kernel products")
def _part_times(product: _Product, rows: Rows, part: list[Rows]) -> Array:
    zero = np.zeros_like(product.offset)
    projection = KernelProjection(product.kernel, part[0], part[1], zero, product.float32_kernel)
    return projection(rows, product.dtype if product.float32_kernel else np.float64)


def _less_offset(product: _Product, total: Array) -> Array:
    return (total - product.offset).astype(product.dtype)


class SketchLift(Lift):
    """Holds Y = KΩ, of n × rank numbers, on the workers for as long as the fit lasts."""

    features: LandmarkFeatures

    def __init__(self, view: View, sampled: SampledKernel, landmarks: LandmarkLift) -> None:
        self._kernel, self._landmarks = sampled.kernel, landmarks
        moments = stream_moments([landmarks.features], [view.source])
        covariance, dtype = moments.products[0][0], np.dtype(landmarks.features.precision)
        variance = float(covariance.trace() / view.n_rows)
        self._trace = variance + landmarks.left_out(variance)
        self._float32 = bool(dtype == np.float32)
        # Ω = Φ (ΦᵀΦ)⁻¹ makes ΩᵀKΩ nearly the identity, which spares Y any cancellation.
        values, vectors, _ = positive_part(covariance, _FAINTEST[dtype.name] * covariance.trace())
        state = (landmarks.features, moments.means[0], (vectors / values).astype(dtype))
        self._test = map_rows(
            _test_rows,
            [view.source],
            state,
            row_shape=values.shape,
            dtype=dtype,
            row_work=3 * landmarks.features.row_work,
        )
        self._reference = view.source
        if self._kernel.name == "precomputed":
            self._reference = np.arange(view.n_rows)
        product = SketchProjection(
            self._kernel, self._reference, self._test, np.zeros(len(values)), self._float32
        )
        self.source, test = kept(product.apply(view, dtype), self._test)

        core = reduce_rows(_cross, add, [test, self.source], row_work=4 * len(values) ** 2)
        values, vectors = scipy.linalg.eigh((core + core.T) / 2, driver="evd", check_finite=False)
        clear = values > 1e-3  # they are 1 or more unless the kernel is indefinite
        whitener = (vectors[:, clear] / np.sqrt(values[clear])).T.astype(dtype)
        (self._sample,) = gather_rows([self.source], sampled.numbers)
        columns = Kernel("precomputed", Scaling.identity(0), view.name)
        centre = self._sample.mean(axis=0, dtype=np.float64)
        self.features = LandmarkFeatures(columns, np.arange(len(core)), centre, whitener, False)

    def mean_diagonal(self, feature_variance: float) -> float:
        return self._landmarks.mean_diagonal(feature_variance)

    def left_out(self, feature_variance: float) -> float:
        return max(self._trace - feature_variance, 0)

    def sample_scores(self, weights: Array) -> Array:
        return self.features.projection(weights, np.zeros(len(weights)))(self._sample)

    def projection(self, weights: Array, feature_mean: Array) -> Projection:
        on_sketch: Any = self.features.projection(weights, feature_mean)
        on_rows = map_rows(
            _times, [self._test], on_sketch.weights, row_shape=weights.shape[1:], dtype=np.float64
        )
        if self._kernel.name == "linear":
            on_columns = reduce_rows(_on_columns, add, [self._reference, on_rows], self._kernel)
            return LinearProjection(self._kernel.scaling, on_columns, on_sketch.offset)
        reference: Source = self._reference
        reference = as_dask(reference) if is_lazy(reference) else reference.copy()
        return SketchProjection(self._kernel, reference, on_rows, on_sketch.offset, self._float32)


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
