"""Nyström features: a view's kernel on landmark rows, whitened."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from distmv._blocks.sources import Source
from distmv._cca.features.base import FeatureSpace
from distmv._kernels.base import Kernel
from distmv._kernels.sampled import SampledKernel
from distmv._linalg.blas import matmul, triangular_multiply
from distmv._linalg.factorisations import centre_gram, scale_free_cholesky
from distmv._projections.base import Projection
from distmv._projections.kernel import kernel_projection
from distmv._utils.arrays import Array, Rows

# A landmark is redundant if the others explain all but this share of it.
_REDUNDANT = {"float32": 1e-5, "float64": 1e-12}
# Passes with less work than this, or with few rows for each landmark, stay in float64.
_FLOAT32_WORK, _FLOAT32_ROWS_PER_LANDMARK = 2e9, 3
# float32 needs a kernel that is not nearly constant.
_LEAST_FLOAT32_SPREAD = 0.01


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

    def projection(self, weights: Array, mean: Array) -> Projection:
        coefficients = matmul(self.whitener.T, weights)
        offset = self.centre @ coefficients + mean @ weights
        return kernel_projection(self.kernel, self.landmarks, coefficients, offset)


class LandmarkSpace(FeatureSpace):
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
            raise ValueError(f"The kernel of {kernel.view_name} has rank 0 on the landmarks.")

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
