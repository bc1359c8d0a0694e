"""Nyström features: a view's kernel on landmark rows, whitened."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distmv._blocks.sources import Source
from distmv._cca.features.base import FeatureSpace
from distmv._kernels.base import Kernel
from distmv._kernels.sampled import SampledKernel
from distmv._linalg.blas import invert_triangular, matmul, times, triangular_multiply
from distmv._linalg.factorisations import centre_gram, jittered_cholesky, scale_free_cholesky
from distmv._projections.base import Projection
from distmv._projections.kernel import kernel_projection
from distmv._utils.arrays import Array, Rows, tiles
from distmv._utils.scratch import scratch

# A landmark is redundant if the others explain all but this share of it.
_REDUNDANT = {"float32": 1e-5, "float64": 1e-12}
# Passes with less work than this, or with few rows for each landmark, stay in float64.
_FLOAT32_WORK, _FLOAT32_ROWS_PER_LANDMARK = 2e9, 3
# float32 needs a kernel that is not nearly constant.
_LEAST_FLOAT32_SPREAD = 0.01
_RAW_TILE_BYTES = 4 * 2**20
# More landmarks than this are factorised in float32 too, with a jitter in the place of pivoting.
_MOST_FLOAT64_LANDMARKS = 4096


@dataclass(frozen=True)
class _KernelValues:
    kernel: Kernel
    landmarks: Rows
    dtype: np.dtype[Any]

    @property
    def row_work(self) -> float:
        return float(self.landmarks.shape[0] * self.kernel.pair_work(self.landmarks))

    @property
    def tile_rows(self) -> int:
        return int(
            np.clip(_RAW_TILE_BYTES // (self.landmarks.shape[0] * self.dtype.itemsize), 512, 4096)
        )

    def reader(self, purpose: str) -> Callable[[Rows], Rows]:
        against, size = self.kernel.against(self.landmarks, self.dtype), self.landmarks.shape[0]
        return lambda rows: against(rows, scratch(purpose, (size, rows.shape[0]), self.dtype)).T


@dataclass(frozen=True)
class LandmarkFeatures:
    """φ(x) = W (k(L, x) - centre), where W k(L, L) Wᵀ = I.

    Each tile is whitened before it is squared, since the moments of raw kernel values would have
    the square of their condition number.
    """

    kernel: Kernel
    landmarks: Rows
    centre: Array
    whitener: Array
    triangular: bool

    @property
    def size(self) -> int:
        return len(self.whitener)

    @property
    def precision(self) -> str:
        return str(self.whitener.dtype)

    @property
    def row_work(self) -> float:
        return len(self.centre) * (self.kernel.pair_work(self.landmarks) + self.size)

    @property
    def raw(self) -> _KernelValues:
        return _KernelValues(self.kernel, self.landmarks, self.whitener.dtype)

    @property
    def origin(self) -> Array:
        return self.centre

    def transform(self, vectors: Array, *, transpose: bool = False) -> Array:
        """In float64 but for the largest whiteners, a few of whose rows are converted at a time."""
        if self.triangular and self.size > _MOST_FLOAT64_LANDMARKS:
            product = vectors.astype(self.precision)
            return triangular_multiply(self.whitener, product, transpose=transpose).astype(float)
        out = np.zeros((self.whitener.shape[transpose], vectors.shape[1]))
        for part in tiles(self.size, 8 * len(self.centre)):
            used = slice(part.stop if self.triangular else None)
            strip = self.whitener[part, used].astype(np.float64, copy=False)
            if transpose:
                matmul(strip.T, vectors[part], out[used], add=True)
            else:
                matmul(strip, vectors[used], out[part])
        return out

    def write(self, rows: Rows, out: Array, nearest: list[Array] | None = None) -> None:
        """Also adds each row's largest kernel value to the list `nearest`."""
        values = self.kernel.against(self.landmarks, out.dtype)(
            rows, out if self.triangular else None
        )
        if nearest is not None:
            nearest.append(values.max(axis=0))
        self.whiten(values, out)

    def whiten(self, values: Array, out: Array | None = None) -> Array:
        """The features of these kernel values, which it overwrites."""
        values -= self.centre.astype(values.dtype)[:, None]
        whitener = self.whitener.astype(values.dtype, copy=False)
        if self.triangular:
            return triangular_multiply(whitener, values)
        return matmul(whitener, values, out)

    def projection(self, weights: Array, mean: Array) -> Projection:
        coefficients = self.transform(weights, transpose=True)
        offset = self.centre @ coefficients + mean @ weights
        return kernel_projection(self.kernel, self.landmarks, coefficients, offset)


class LandmarkSpace(FeatureSpace):
    """Takes the first `rank` sampled rows as landmarks, and checks them on the rest."""

    features: LandmarkFeatures

    def __init__(self, sampled: SampledKernel, source: Source, rank: int) -> None:
        self.source, kernel, n_rows = source, sampled.kernel, source.shape[0]
        large = n_rows * rank**2 >= _FLOAT32_WORK and n_rows >= _FLOAT32_ROWS_PER_LANDMARK * rank
        single = large and _suits_float32(sampled, rank)
        all_single = single and rank > _MOST_FLOAT64_LANDMARKS
        values = sampled.against_sample(slice(rank), np.float32 if all_single else np.float64)
        gram = values[:, :rank]
        sampled.check(gram)
        diagonal = kernel.diagonal(sampled.sample)
        spread = float(gram.diagonal().mean() - gram.mean())
        self.sample_spreads = diagonal - 2 * values.mean(axis=0) + gram.mean()
        self._mean_diagonal = float(diagonal.mean()) if diagonal.mean() > 0 else abs(spread)

        semidefinite = sampled.is_semidefinite(gram)
        if semidefinite:
            single = single or sampled.rounding > 1e-10
            if all_single:
                kept, factor = np.arange(rank), jittered_cholesky(gram)
            else:
                redundant = _REDUNDANT["float32" if single else "float64"]
                kept, factor = scale_free_cholesky(gram, redundant)
            whitener = invert_triangular(factor)
            whitener = whitener.astype(np.float32 if single and large else np.float64, copy=False)
            centre = values.mean(axis=1, dtype=np.float64)[kept]
            # The uncentred features are orthogonal to what the landmarks leave out.
            origin = np.zeros(len(kept))
        else:
            centred = gram.copy()
            centre = origin = centre_gram(centred)
            eigenvalues, vectors = sampled.positive_part(centred, self._mean_diagonal)
            vectors = vectors - vectors.mean(axis=0)  # which centres a new row's values too
            kept, whitener = np.arange(rank), (vectors / np.sqrt(eigenvalues)).T
            diagonal = self.sample_spreads
        if len(whitener) == 0:
            raise ValueError(f"The kernel of {kernel.view_name} has rank 0 on the landmarks.")

        self.numbers = sampled.numbers[kept]
        self.features = LandmarkFeatures(
            kernel, sampled.reference(kept), centre, whitener, triangular=semidefinite
        )
        self._values, self._kept = (
            values if len(kept) == rank and (kept[1:] > kept[:-1]).all() else values[kept],
            kept,
        )
        self._left_out = 0.0
        if len(diagonal) > rank:
            others = self.features.whiten(
                self._values[:, rank:] + (centre - origin).astype(values.dtype)[:, None]
            )
            missed = diagonal[rank:] - np.einsum("ij,ij->j", others, others)
            self._left_out = max(float(missed.mean()), 0) * (1 - rank / n_rows)
        self.variance = max(abs(spread) - self._left_out, 0)

    def mean_diagonal(self, feature_variance: float) -> float:
        return self._mean_diagonal

    def left_out(self, feature_variance: float) -> float:
        return self._left_out

    def sample_scores(self, weights: Array) -> Array:
        coefficients = self.features.transform(weights, transpose=True)
        return times(self._values.T, coefficients).astype(np.float64, copy=False)

    def sample_features(self) -> Array:
        """Those of the first pass's sample, one row to a column."""
        return self.features.whiten(self._values.copy())

    def landmark_gram(self) -> Array:
        """k(L, L), as a new array."""
        return self._values.take(self._kept, axis=1)

    def on_sample(self, most: int) -> LandmarkFeatures:
        features = self.features
        if features.kernel.is_precomputed:  # the sample has only its own rows' columns
            features = replace(features, landmarks=self._kept)
        if most >= features.size or not features.triangular:
            return features
        # The leading features of a Cholesky factor are those of the first landmarks alone.
        whitener = features.whitener[:most, :most].copy()
        return replace(
            features,
            landmarks=features.landmarks[:most],
            centre=features.centre[:most],
            whitener=whitener,
        )


def _suits_float32(sampled: SampledKernel, rank: int) -> bool:
    kernel, some = sampled.kernel, sampled.sample[:200]
    if not kernel.suits_float32(sampled.reference(slice(rank))):
        return False
    return bool(1 - kernel.against(some)(some).mean() > _LEAST_FLOAT32_SPREAD)
