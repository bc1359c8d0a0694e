"""Feature maps whose moments can be streamed: a view's columns, or its kernel on landmarks."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from distmv._blocks.sources import Source
from distmv._methods.kernel_choice import SampledKernel
from distmv._methods.projections import (
    BlockProjection,
    LinearProjection,
    Projection,
    kernel_projection,
)
from distmv._numerics.arrays import Array, Rows
from distmv._numerics.blas import matmul, triangular_multiply
from distmv._numerics.columns import Scaling
from distmv._numerics.kernels import Kernel
from distmv._numerics.linalg import centre_gram, scale_free_cholesky

# A landmark is redundant if the others explain all but this share of it.
_REDUNDANT = {"float32": 1e-5, "float64": 1e-12}
# Passes with less work than this, or with few rows for each landmark, stay in float64.
_FLOAT32_WORK, _FLOAT32_ROWS_PER_LANDMARK = 2e9, 3
# float32 needs a kernel that is not nearly constant.
_LEAST_FLOAT32_SPREAD = 0.01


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

    def projection(self, weights: Array, mean: Array) -> BlockProjection:
        """The map `(φ(x) - mean) @ weights`."""
        return LinearProjection(self.scaling, weights, mean @ weights)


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

    def write(self, rows: Rows, out: Array) -> None:
        values = self.kernel.against(self.landmarks, out.dtype)(
            rows, out if self.triangular else None
        )
        self.whiten(values, out)

    def whiten(self, values: Array, out: Array | None = None) -> Array:
        """The features of these kernel values, which it overwrites."""
        values -= self.centre.astype(values.dtype)[:, None]
        whitener = self.whitener.astype(values.dtype, copy=False)
        if self.triangular:
            return triangular_multiply(whitener, values)
        return matmul(whitener, values, out)

    def projection(self, weights: Array, mean: Array) -> BlockProjection:
        coefficients = matmul(self.whitener.T, weights)
        offset = self.centre @ coefficients + mean @ weights
        return kernel_projection(self.kernel, self.landmarks, coefficients, offset)


Features = ColumnFeatures | LandmarkFeatures


class Lift(ABC):
    """One view's feature map, and the way back from weights on features to a projection."""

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


class ColumnLift(Lift):
    def __init__(self, sampled: SampledKernel, source: Source) -> None:
        self.features, self.source = ColumnFeatures(sampled.kernel.scaling), source
        self._sample = sampled.sample

    def mean_diagonal(self, feature_variance: float) -> float:
        return feature_variance

    def sample_scores(self, weights: Array) -> Array:
        return self.features.projection(weights, np.zeros(len(weights)))(self._sample)


class LandmarkLift(Lift):
    """Takes the first `rank` sampled rows as landmarks, and checks them on the rest."""

    features: LandmarkFeatures

    def __init__(self, sampled: SampledKernel, source: Source, rank: int) -> None:
        self.source, kernel, n_rows = source, sampled.kernel, source.shape[0]
        large = n_rows * rank**2 >= _FLOAT32_WORK and n_rows >= _FLOAT32_ROWS_PER_LANDMARK * rank
        values = sampled.against_sample(slice(rank))
        gram = values[:, :rank]
        sampled.check(gram)
        diagonal = kernel.diagonal(sampled.sample)
        spread = float(gram.diagonal().mean() - gram.mean())
        self._mean_diagonal = float(diagonal.mean()) if diagonal.mean() > 0 else abs(spread)

        semidefinite = sampled.is_semidefinite(gram)
        if semidefinite:
            single = sampled.rounding > 1e-10 or (
                large
                and spread > _LEAST_FLOAT32_SPREAD
                and kernel.suits_float32(sampled.reference(slice(rank)))
            )
            kept, factor = scale_free_cholesky(gram, _REDUNDANT["float32" if single else "float64"])
            whitener = lapack.dtrtri(factor, lower=True)[0] if len(kept) else factor
            whitener = whitener.astype(np.float32 if single and large else np.float64)
            centre = values.mean(axis=1)[kept]
            # The uncentred features are orthogonal to what the landmarks leave out.
            origin = np.zeros(len(kept))
        else:
            centred = gram.copy()
            centre = origin = centre_gram(centred)
            eigenvalues, vectors = sampled.positive_part(centred, self._mean_diagonal)
            vectors = vectors - vectors.mean(axis=0)  # which centres a new row's values too
            kept, whitener = np.arange(rank), (vectors / np.sqrt(eigenvalues)).T
            diagonal = diagonal - 2 * values.mean(axis=0) + origin.mean()
        if len(whitener) == 0:
            raise ValueError(f"The kernel of {kernel.owner} has rank 0 on the landmarks.")

        self.numbers = sampled.numbers[kept]
        self.features = LandmarkFeatures(
            kernel, sampled.reference(kept), centre, whitener, triangular=semidefinite
        )
        self._values = values[kept]
        self._left_out = 0.0
        if len(diagonal) > rank:
            others = self.features.whiten(self._values[:, rank:] + (centre - origin)[:, None])
            missed = diagonal[rank:] - np.einsum("ij,ij->j", others, others)
            self._left_out = max(float(missed.mean()), 0) * (1 - rank / n_rows)

    def mean_diagonal(self, feature_variance: float) -> float:
        return self._mean_diagonal

    def left_out(self, feature_variance: float) -> float:
        return self._left_out

    def sample_scores(self, weights: Array) -> Array:
        return matmul(self._values.T, matmul(self.features.whitener.T, weights))
